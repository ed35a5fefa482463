//! Why a controller cannot create its pods.
//!
//! The API server's refusal is in the controller's Events or conditions. Where a dump has neither,
//! the template is put through the admission rules that refit models.

use std::collections::BTreeMap;

use refit_model::objects::{Condition, Labels, Meta, Pod, PodSpec, ReplicaSet, Resources};
use refit_model::plan::Finding;
use refit_model::snapshot::Snapshot;
use refit_model::{
    Bound, Code, Features, Field, Kind, ObjectRef, Quantity, Resource, redact, words,
};
use serde_json::json;

use super::commands::{command, kubectl, lasting, patch};
use super::evidence::{Evidence, between, object, timestamp};
use crate::admission::{NotAdmitted, admit, limit_ranges};
use crate::quota::QuotaLedger;

/// A controller that has fewer pods than it wants.
pub(super) struct Creator<'a> {
    /// The workload, as a user would name it.
    pub kind: Kind,
    pub metadata: &'a Meta,
    pub labels: &'a Labels,
    /// For a Deployment, the ReplicaSet that makes its pods.
    set: Option<&'a ReplicaSet>,
    spec: &'a PodSpec,
    conditions: &'a [Condition],
    missing: usize,
}

impl<'a> Creator<'a> {
    pub(super) fn all(snapshot: &'a Snapshot, is_asked: impl Fn(Kind, &Meta) -> bool) -> Vec<Self> {
        let mut sets = BTreeMap::<_, Vec<_>>::new();
        for set in snapshot.replica_sets.iter().filter(|set| set.wants_pods()) {
            let owner = set.metadata.controller().map(|owner| &*owner.name);
            sets.entry((&*set.metadata.namespace, owner)).or_default().push(set);
        }
        let workloads = snapshot.workloads.iter().filter(|it| is_asked(it.kind, &it.metadata));
        let workloads = workloads.map(|workload| {
            let Meta { namespace, name, .. } = &workload.metadata;
            let own = sets.get(&(&**namespace, Some(&**name))).into_iter().flatten().copied();
            let set =
                own.filter(|set| workload.controls(&set.metadata)).max_by_key(|set| set.revision());
            let (wanted, status) =
                set.map_or((workload.desired_replicas(), &workload.status), |set| {
                    (set.spec.replicas.unwrap_or(1).max(workload.desired_replicas()), &set.status)
                });
            let has_all = set.is_some_and(|set| status.replicas >= set.spec.replicas.unwrap_or(1));
            Self {
                kind: workload.kind,
                metadata: &workload.metadata,
                labels: &workload.spec.template.metadata.labels,
                set,
                spec: workload.pod_spec(),
                conditions: &workload.status.conditions,
                missing: if has_all { 0 } else { wanted.saturating_sub(status.replicas) },
            }
        });
        let jobs = snapshot.unfinished_jobs.iter().filter(|job| is_asked(Kind::Job, &job.metadata));
        let jobs = jobs.map(|job| Self {
            kind: Kind::Job,
            metadata: &job.metadata,
            labels: &job.metadata.labels,
            set: None,
            spec: &job.pod_spec,
            conditions: &[],
            missing: job.lacks_pods.into(),
        });
        workloads.chain(jobs).filter(|creator| creator.missing > 0).collect()
    }

    pub(super) fn object(&self) -> ObjectRef {
        self.metadata.object(self.kind)
    }

    /// The object that the Events are about.
    pub(super) fn controller(&self) -> ObjectRef {
        let (kind, meta) = self.controller_meta();
        meta.object(kind)
    }

    fn controller_meta(&self) -> (Kind, &'a Meta) {
        self.set.map_or((self.kind, self.metadata), |set| (Kind::ReplicaSet, &set.metadata))
    }

    /// `pods` are those of its own that are in question.
    pub(super) fn cause(
        &self,
        evidence: &Evidence,
        features: Features,
        pods: &[&Pod],
    ) -> Option<Finding> {
        match self.refusal(evidence, pods) {
            Some(refusal) => {
                Some(self.read(evidence.snapshot, &redact::without_free_text(refusal)))
            }
            None if pods.is_empty() => self.predict(evidence.snapshot, features).filter(|_| {
                // The status of a hand-written workload does not count its pods.
                !evidence.sampled_owners.contains(&self.object())
            }),
            None => None,
        }
    }

    /// A ReplicaSet's condition keeps the first refusal, so an Event is preferred.
    fn refusal(&self, evidence: &Evidence<'a>, pods: &[&Pod]) -> Option<&'a str> {
        let conditions = self.set.iter().flat_map(|set| &set.status.conditions);
        let failure = conditions
            .chain(self.conditions)
            .find(|found| found.name == "ReplicaFailure" && found.status == "True");
        let created = pods.iter().map(|pod| timestamp(pod.metadata.creation_timestamp.as_deref()));
        let (newest_pod, (kind, meta)) = (created.max().flatten(), self.controller_meta());
        let event = evidence.events(kind, meta).into_iter().find(|event| {
            event.reason == "FailedCreate" && (failure.is_some() || event.last_seen >= newest_pod)
        });
        event.map(|event| &*event.message).or(failure.map(|failure| &*failure.message))
    }

    fn predict(&self, snapshot: &Snapshot, features: Features) -> Option<Finding> {
        let pod =
            Pod { metadata: self.metadata.clone(), spec: self.spec.clone(), ..Pod::default() };
        if let Some(over) = QuotaLedger::default().charge_pod(snapshot, &pod) {
            return Some(Finding { object: self.object(), ..over });
        }
        let NotAdmitted::Refused(why) = admit(snapshot, features, pod).err()? else { return None };
        let message = format!("the API server would refuse its pods: {why}");
        Some(Finding::new(Code::Refused, self.object(), message).fix(self.edit("correct that")))
    }

    /// `refusal` must have no free text, or a webhook's own words could pass for the API server's.
    fn read(&self, snapshot: &Snapshot, refusal: &str) -> Finding {
        // What comes before names a pod that was never made, and differs with each try.
        let reason = ["is forbidden: ", "is invalid: ", " error: ", "Error creating: "]
            .iter()
            .find_map(|start| Some(refusal.split_once(start)?.1))
            .unwrap_or(refusal);
        let shown = redact::message_about(reason, self.spec);
        let known = (self.exceeded_quota(reason))
            .or_else(|| self.unset_resources(reason))
            .or_else(|| self.limit_range(snapshot, reason, &shown))
            .or_else(|| self.pod_security(reason, &shown))
            .or_else(|| self.webhook(reason, &shown))
            .or_else(|| self.missing_object(snapshot, reason));
        known.unwrap_or_else(|| {
            let message = format!("the API server refuses its pods: {shown}");
            Finding::new(Code::Refused, self.object(), message).fix(self.edit("correct that"))
        })
    }

    fn exceeded_quota(&self, reason: &str) -> Option<Finding> {
        let quota = self.neighbour(Kind::ResourceQuota, between(reason, "exceeded quota: ", ",")?);
        let amounts = |label| -> Option<BTreeMap<&str, Quantity>> {
            let pairs = between(reason, label, ", ")?.split(',').map(|pair| pair.split_once('='));
            pairs.map(|pair| Some((pair?.0, pair?.1.parse().ok()?))).collect()
        };
        let (each, used, hard) =
            (amounts("requested: ")?, amounts("used: ")?, amounts("limited: ")?);
        let (mut shortfalls, mut enough) = (Vec::new(), BTreeMap::new());
        for (key, each) in each {
            let (used, hard) = (*used.get(key)?, hard.get(key)?);
            let needed = each.scaled(self.missing.try_into().unwrap_or(u32::MAX), 1);
            shortfalls.push(format!("{needed} more {key} with {used} of {hard} used"));
            enough.insert(key, (used + needed).to_string());
        }
        let message = format!("{} needs {}", self.object(), words::list(shortfalls));
        let raise = patch(&quota, &json!({"spec": {"hard": enough}}));
        Some(Finding::new(Code::Quota, quota, message).fix(self.then_retry(&raise)))
    }

    fn unset_resources(&self, reason: &str) -> Option<Finding> {
        let quota = self.neighbour(Kind::ResourceQuota, between(reason, "failed quota: ", ":")?);
        let keys = between(reason, "must specify ", "\n")?.split("; ");
        let keys: Vec<&str> =
            keys.filter_map(|entry| entry.split(' ').next()).flat_map(|it| it.split(',')).collect();
        let fields = crate::quota::COMPUTE_KEYS.iter().filter(|(key, _)| keys.contains(key));
        let fields: Vec<Field> = fields.map(|(_, field)| *field).collect();
        let set = self.set_resources(|field, resources| {
            let (modest, roomy) = match field.resource() {
                Resource::Cpu => (Quantity::from_millis(100), Quantity::from_millis(500)),
                Resource::Memory => {
                    (Quantity::from_bytes(128 << 20), Quantity::from_bytes(512 << 20))
                }
            };
            // A request that is left out follows its limit, and a limit may not be under its request.
            let request = resources.get(Field::request(field.resource()));
            let amount = match (field.bound(), resources.get(Field::limit(field.resource()))) {
                (_, Some(_)) => None,
                (Bound::Requests, None) => request.is_none().then_some(modest),
                (Bound::Limits, None) => Some(roomy.max(request.unwrap_or_default())),
            };
            amount.filter(|_| fields.contains(&field))
        });
        let message =
            format!("it requires {}, which {} does not set", words::list(keys), self.object());
        let fix = set.map(|set| format!("with amounts that suit it, {set}"));
        Some(Finding::new(Code::Quota, quota, message).fix(fix.unwrap_or(self.edit("set them"))))
    }

    fn limit_range(&self, snapshot: &Snapshot, reason: &str, shown: &str) -> Option<Finding> {
        if !["usage per ", "request ratio per "].iter().any(|words| reason.contains(words)) {
            return None;
        }
        let ranges = || limit_ranges(snapshot, &self.metadata.namespace);
        let range =
            ranges().find(|range| !range.breaches(self.spec).is_empty()).or(ranges().next());
        let set = self.set_resources(|field, resources| {
            let (amount, name) = (resources.get(field)?, field.resource().name());
            let items = || ranges().flat_map(|range| range.items("Container"));
            let raised =
                items().filter_map(|item| item.min.get(name)).fold(amount, |a, b| a.max(*b));
            let within =
                items().filter_map(|item| item.max.get(name)).fold(raised, |a, b| a.min(*b));
            (within != amount).then_some(within)
        });
        let name = range.map_or("", |range| &range.metadata.name);
        let message = format!("it refuses the pods of {}: {shown}", self.object());
        let fix = set.unwrap_or_else(|| self.edit("bring its resources within that"));
        Some(
            Finding::new(Code::LimitRange, self.neighbour(Kind::LimitRange, name), message)
                .fix(fix),
        )
    }

    fn pod_security(&self, reason: &str, shown: &str) -> Option<Finding> {
        const BEYOND_BASELINE: [&str; 11] = [
            "privileged (",
            "host namespaces",
            "hostPath",
            "hostPort",
            "hostProcess",
            "non-default capabilities",
            "procMount",
            "seLinuxOptions",
            "forbidden ",
            "Unconfined",
            "probe or lifecycle host",
        ];
        let level = between(reason, "violates PodSecurity \"", ":")?;
        let is_baseline =
            level == "restricted" && !BEYOND_BASELINE.iter().any(|it| reason.contains(it));
        let looser = if is_baseline { "baseline" } else { "privileged" };
        let namespace = ObjectRef::new(Kind::Namespace, "", &self.metadata.namespace);
        let label = format!("pod-security.kubernetes.io/enforce={looser}");
        let loosen = self.then_retry(&kubectl("label", &namespace, &[&label, "--overwrite"]));
        let fix = format!(
            "{}; or, which weakens the whole namespace, {loosen}",
            self.edit("set what it asks for")
        );
        let message = format!("{} {shown}", self.object());
        Some(Finding::new(Code::PodSecurity, namespace, message).fix(fix))
    }

    fn webhook(&self, reason: &str, shown: &str) -> Option<Finding> {
        let message = format!("it stops the pods of {}: {shown}", self.object());
        let (object, fix) = if let Some(name) = between(reason, "failed calling webhook \"", "\"") {
            let kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations";
            let find = command("kubectl get", &[kinds, "-o", "yaml"], "");
            let fix = format!("bring back the Service that it calls, which {find} names");
            (object("Webhook", "", name), self.then_retry(&fix))
        } else {
            let denier = between(reason, "admission webhook \"", "\"")
                .map(|name| object("Webhook", "", name))
                .or_else(|| {
                    let name = between(reason, "ValidatingAdmissionPolicy '", "'")?;
                    Some(object("ValidatingAdmissionPolicy", "", name))
                })?;
            let describe = kubectl("describe", &self.controller(), &[]);
            (denier, format!("read its reason with {describe}, and {}", self.edit("meet its rule")))
        };
        Some(Finding::new(Code::Webhook, object, message).fix(fix))
    }

    fn missing_object(&self, snapshot: &Snapshot, reason: &str) -> Option<Finding> {
        let message = format!("it does not exist, and {} needs it", self.object());
        let namespace = &self.metadata.namespace;
        if let Some(name) = between(reason, "serviceaccount \"", "\" not found") {
            let create = command("kubectl create serviceaccount", &[name], namespace);
            let account = object("ServiceAccount", namespace, name);
            let finding = Finding::new(Code::MissingServiceAccount, account, message);
            return Some(finding.fix(self.then_retry(&create)));
        }
        let (kind, name, hint, create) =
            if let Some(name) = between(reason, "no PriorityClass with name ", " ") {
                let known = snapshot.priority_classes.iter().map(|class| &*class.metadata.name);
                let create = command("kubectl create priorityclass", &[name, "--value=0"], "");
                (Kind::PriorityClass, name, words::suggestion(name, known), create)
            } else {
                let name = between(reason, "RuntimeClass \"", "\" not found")?;
                let known = snapshot.runtime_classes.iter().map(|class| &*class.metadata.name);
                (Kind::RuntimeClass, name, words::suggestion(name, known), "create it".to_owned())
            };
        let fix = format!("{}; or {}", self.then_retry(&create), self.edit("name another"));
        let class = ObjectRef::new(kind, "", name);
        Some(Finding::new(Code::MissingClass, class, message + &hint).fix(fix))
    }

    /// Commands that give each container the amounts that `change` returns, if it returns any.
    fn set_resources(
        &self,
        change: impl Fn(Field, &Resources) -> Option<Quantity>,
    ) -> Option<String> {
        let mut spec = json!({});
        for (list, containers) in
            [("containers", &self.spec.containers), ("initContainers", &self.spec.init_containers)]
        {
            let changed = containers.iter().filter_map(|container| {
                let mut resources = serde_json::Value::Null;
                for field in Field::ALL {
                    if let Some(amount) = change(field, &container.resources) {
                        resources[field.bound().key()][field.resource().name()] =
                            amount.to_string().into();
                    }
                }
                (!resources.is_null())
                    .then(|| json!({"name": container.name, "resources": resources}))
            });
            let changed: Vec<_> = changed.collect();
            if !changed.is_empty() {
                spec[list] = changed.into();
            }
        }
        // A Job's template cannot be changed.
        (spec != json!({}) && self.kind != Kind::Job).then(|| {
            let fix = patch(&self.object(), &json!({"spec": {"template": {"spec": spec}}}));
            lasting(fix, &self.object(), self.metadata)
        })
    }

    fn edit(&self, what: &str) -> String {
        if self.kind == Kind::Job {
            return format!("{what} in the manifest of {}, and create it again", self.object());
        }
        let fix = format!("{what} with {}", kubectl("edit", &self.object(), &[]));
        lasting(fix, &self.object(), self.metadata)
    }

    /// A controller waits up to 17 minutes between tries, unless its object changes.
    fn then_retry(&self, fix: &str) -> String {
        let note = format!("retried-after={}", self.controller_meta().1.resource_version);
        let retry = kubectl("annotate", &self.controller(), &[&note, "--overwrite"]);
        format!("{fix}, then to retry at once {retry}")
    }

    fn neighbour(&self, kind: Kind, name: &str) -> ObjectRef {
        ObjectRef::new(kind, &self.metadata.namespace, name)
    }
}
