//! One pod under diagnosis, and the causes that are not in any one of its containers or claims.

use jiff::SignedDuration;
use refit_model::objects::{ContainerStatus, Pod, WarningEvent, Workload};
use refit_model::plan::Finding;
use refit_model::{Code, Kind, ObjectRef, redact, words};
use serde_json::json;

use super::commands::{command, kubectl, lasting, patch};
use super::evidence::{Cause, Evidence, PATIENCE, timestamp};

const DEFAULT_SCHEDULERS: [&str; 2] = ["", "default-scheduler"];
/// How long a kubelet or a finalizer's controller may lag behind a deletion.
const DELETION_SLACK: SignedDuration = SignedDuration::from_secs(10);

pub(super) struct Case<'a> {
    pub evidence: &'a Evidence<'a>,
    pub pod: &'a Pod,
    /// The latest first.
    pub events: Vec<&'a WarningEvent>,
    workload: Option<&'a Workload>,
}

impl<'a> Case<'a> {
    pub(super) fn new(evidence: &'a Evidence<'a>, pod: &'a Pod) -> Self {
        let events = evidence.events(Kind::Pod, &pod.metadata);
        Self { evidence, pod, events, workload: evidence.workload_of(pod) }
    }

    /// Whether a pod fits any node is not judged here.
    pub(super) fn causes(&self) -> Vec<Cause> {
        let pod = self.pod;
        // What a dead node last said of its pods is out of date.
        if let Some(only) =
            self.dead_node().or_else(|| self.terminating()).or_else(|| self.failed())
        {
            return vec![only];
        }
        let mut causes = self.claims();
        if pod.is_scheduled() {
            causes.extend(self.containers());
            if causes.is_empty() {
                causes.extend(self.start_up().or_else(|| self.readiness_gates()));
            }
            causes.extend(self.resize());
        } else {
            causes.extend(self.gates().or_else(|| self.no_scheduler()).map(Cause::from));
        }
        if causes.iter().any(|cause| cause.is_lasting) {
            causes.extend(self.outdated().map(Cause::from));
        }
        causes
    }

    /// What a user would change: the pod's workload, or else the pod.
    pub(super) fn target(&self) -> ObjectRef {
        match (self.workload, self.pod.deployment()) {
            (Some(workload), _) => workload.object(),
            (None, Some(name)) => self.neighbour(Kind::Deployment, name),
            (None, None) => self.pod.object(),
        }
    }

    pub(super) fn neighbour(&self, kind: Kind, name: &str) -> ObjectRef {
        ObjectRef::new(kind, &self.pod.metadata.namespace, name)
    }

    /// Completes a fix that changes the template of [`Self::target`].
    pub(super) fn rolled_out(&self, fix: String) -> String {
        let Some(workload) = self.workload else { return fix };
        let waits = workload.adapter.replicas.has_ordinals() || workload.is_on_delete();
        let fix = if waits { format!("{fix}, then {}", self.delete()) } else { fix };
        lasting(fix, &workload.object(), &workload.metadata)
    }

    /// A fix for a field that a pod cannot change, where only the user knows the right value.
    pub(super) fn edit(&self, what: &str) -> String {
        match self.target() {
            pod if pod == self.pod.object() => {
                format!("{what} in its manifest, and create it again")
            }
            workload => self.rolled_out(format!("{what} with {}", kubectl("edit", &workload, &[]))),
        }
    }

    /// Another program's words, without secrets, and without the pod's name so that replicas agree.
    pub(super) fn quote(&self, message: &str) -> String {
        let text = redact::message_about(message, &self.pod.spec);
        let (name, uid) = (self.pod.name(), &self.pod.metadata.uid);
        let has_generated_name = self.pod.metadata.controller().is_some() && name.contains('-');
        let text = if has_generated_name { text.replace(name, "POD") } else { text };
        if uid.len() > 8 { text.replace(uid, "UID") } else { text }
    }

    /// A cause that counts only once the pod has had time to start.
    pub(super) fn once_overdue(&self, finding: Finding) -> Cause {
        let started = Some(&*self.pod.status.start_time).filter(|time| !time.is_empty());
        let since = started.or(self.pod.metadata.creation_timestamp.as_deref());
        Cause { finding, is_lasting: self.evidence.is_older_than(PATIENCE, since) }
    }

    pub(super) fn node(&self) -> ObjectRef {
        ObjectRef::new(Kind::Node, "", &self.pod.spec.node_name)
    }

    pub(super) fn delete(&self) -> String {
        kubectl("delete", &self.pod.object(), &[])
    }

    fn dead_node(&self) -> Option<Cause> {
        let (snapshot, node) = (self.evidence.snapshot, self.node());
        let is_down = self.pod.is_scheduled() && !self.pod.is_finished();
        let condition = snapshot.nodes.get(&node.name).filter(|_| is_down)?.unreadiness()?;
        let finding = if condition.status == "Unknown" {
            let taint = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute";
            let release = command("kubectl taint node", &[&node.name, taint], "");
            let fix = format!(
                "start the machine or its kubelet; or, only once it is powered off, release its pods and volumes with {release}"
            );
            Finding::new(Code::NodeUnreachable, node, "its kubelet has stopped reporting").fix(fix)
        } else {
            let message = format!("it is not ready: {}", self.quote(&condition.message));
            let drain = command("refit drain", &[&node.name], "");
            Finding::new(Code::NodeUnreachable, node, message)
                .fix(format!("mend that on the node, or move its pods with {drain}"))
        };
        Some(finding.into())
    }

    fn terminating(&self) -> Option<Cause> {
        let (pod, meta) = (self.pod.object(), &self.pod.metadata);
        // The timestamp is the end of the grace period.
        let is_lasting =
            self.evidence.is_older_than(DELETION_SLACK, Some(meta.deletion_timestamp.as_deref()?));
        let is_running = self.pod.statuses().any(|status| status.is_running());
        let (message, fix) = if !meta.finalizers.is_empty() && !is_running {
            let remove = patch(&pod, &json!({"metadata": {"finalizers": null}}));
            (
                format!("its deletion waits for the finalizer {}", words::list(&meta.finalizers)),
                format!("start the controller that owns it; or, to skip its clean-up, {remove}"),
            )
        } else if is_lasting {
            let failure = self.events.iter().find(|event| event.reason == "FailedKillPod");
            let why = failure.map(|event| format!(": {}", self.quote(&event.message)));
            let force = kubectl("delete", &pod, &["--force", "--grace-period=0"]);
            (
                format!(
                    "it is deleted, and its kubelet has not stopped it{}",
                    why.unwrap_or_default()
                ),
                format!(
                    "check the kubelet of {}; or, though it may still run, {force}",
                    self.node()
                ),
            )
        } else {
            ("it is stopping, within its grace period".to_owned(), String::new())
        };
        Some(Cause { finding: Finding::new(Code::Terminating, pod, message).fix(fix), is_lasting })
    }

    /// A pod that failed because a container did is explained by that container.
    fn failed(&self) -> Option<Cause> {
        let status = &self.pod.status;
        let has_exit =
            self.pod.statuses().any(|it| it.latest_exit().is_some_and(|it| it.exit_code != 0));
        if status.phase != "Failed" || (status.reason.is_empty() && has_exit) {
            return None;
        }
        let said = [status.reason.clone(), self.quote(&status.message)];
        let said: Vec<_> = said.into_iter().filter(|part| !part.is_empty()).collect();
        let message = [vec!["it has failed".to_owned()], said].concat().join(": ");
        let fix = match self.pod.metadata.controller() {
            Some(_) => format!("it will not run again, so {}", self.delete()),
            None => format!("{}, and create it again", self.delete()),
        };
        Some(Finding::new(Code::PodFailed, self.pod.object(), message).fix(fix).into())
    }

    fn gates(&self) -> Option<Finding> {
        let gates = &self.pod.spec.scheduling_gates;
        let names = words::list(gates.iter().map(|gate| &gate.name));
        let open = patch(&self.pod.object(), &json!({"spec": {"schedulingGates": null}}));
        (!gates.is_empty()).then(|| {
            let message = format!("no scheduler sees it until the gate {names} is removed");
            Finding::new(Code::SchedulingGated, self.pod.object(), message)
                .fix(format!("see why the gate's controller waits; or, to overrule it, {open}"))
        })
    }

    /// A scheduler binds a pod or gives it a condition within moments.
    fn no_scheduler(&self) -> Option<Finding> {
        let (pod, name) = (self.pod, &*self.pod.spec.scheduler_name);
        let created = timestamp(pod.metadata.creation_timestamp.as_deref())?;
        let is_default = DEFAULT_SCHEDULERS.contains(&name);
        let limit = SignedDuration::from_secs(if is_default { 60 } else { 5 });
        let is_overdue = self.evidence.since(Some(created)).map_or(!is_default, |age| age > limit);
        if !is_overdue || pod.status.conditions.iter().any(|found| found.name == "PodScheduled") {
            return None;
        }
        let target = self.target();
        let default =
            json!({"spec": {"template": {"spec": {"schedulerName": "default-scheduler"}}}});
        let (name, fix) = if is_default {
            let lease =
                command("kubectl get lease", &["kube-scheduler", "-o", "yaml"], "kube-system");
            ("kube-scheduler", format!("start it; {lease} shows when it last ran"))
        } else if target == pod.object() {
            (name, format!("start it, or {}", self.edit("leave out schedulerName")))
        } else {
            (name, format!("start it, or {}", self.rolled_out(patch(&target, &default))))
        };
        let message = format!("scheduler {name} has not looked at it, so it may not be running");
        Some(Finding::new(Code::NoScheduler, target, message).fix(fix))
    }

    fn readiness_gates(&self) -> Option<Cause> {
        let mut conditions = self.pod.status.conditions.iter();
        let ready = conditions.find(|found| found.name == "Ready" && found.status == "False")?;
        let (why, fix) = if ready.reason == "ReadinessGatesNotReady" {
            (
                self.quote(&ready.message),
                "check the gate's controller, such as a load balancer's".into(),
            )
        } else {
            let fix =
                format!("see whether its node reports: {}", kubectl("describe", &self.node(), &[]));
            ("its containers show no fault".to_owned(), fix)
        };
        let finding = Finding::new(Code::Unready, self.target(), format!("it is not ready: {why}"));
        Some(self.once_overdue(finding.fix(fix)))
    }

    fn resize(&self) -> Option<Cause> {
        let failing =
            || self.pod.condition("PodResizeInProgress").filter(|it| it.reason == "Error");
        let condition = self.pod.condition("PodResizePending").or_else(failing)?;
        let applied = |list: &[ContainerStatus]| -> Vec<_> {
            let sized = list.iter().filter_map(|status| Some((status, status.resources.as_ref()?)));
            let sizes = sized.filter(|(status, _)| !self.pod.spec.is_plain_init(&status.name));
            let entries = sizes.map(|(status, resources)| {
                let resources = json!({"requests": resources.requests, "limits": resources.limits});
                json!({"name": status.name, "resources": resources})
            });
            entries.collect()
        };
        let mut spec = json!({"containers": applied(&self.pod.status.container_statuses)});
        let sidecars = applied(&self.pod.status.init_container_statuses);
        if !sidecars.is_empty() {
            spec["initContainers"] = sidecars.into();
        }
        let changes = json!({"spec": spec}).to_string();
        let back = kubectl("patch", &self.pod.object(), &["--subresource=resize", "-p", &changes]);
        let (state, forward) = match &*condition.reason {
            "Deferred" => ("waits for room on", "move other pods off that node"),
            "Infeasible" => ("is impossible on", "replace the pod at the new size on another node"),
            _ => ("has failed on", "remove that obstacle"),
        };
        let message =
            format!("its resize {state} {}: {}", self.node(), self.quote(&condition.message));
        let fix = format!("{forward}, or take the resize back with {back}");
        Some(Finding::new(Code::ResizePending, self.pod.object(), message).fix(fix).into())
    }

    fn outdated(&self) -> Option<Finding> {
        let set = self.workload.filter(|it| it.adapter.replicas.has_ordinals())?;
        let is_due = self.pod.ordinal().is_some_and(|ordinal| ordinal >= set.partition());
        (is_due && set.is_outdated(self.pod) && !self.pod.is_ready()).then(|| {
            let message =
                format!("it is on an older template of {}, and is not replaced", set.object());
            Finding::new(Code::OutdatedPod, self.pod.object(), message)
                .fix(format!("if the new template mends it, {}", self.delete()))
        })
    }
}
