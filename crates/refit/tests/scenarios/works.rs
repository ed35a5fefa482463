//! Checks "works": refit's run must succeed, and the cluster must have gone as its plan promised.

use serde_json::{Value, json};

use crate::control_plane::Run;
use crate::harm::{Harm, harms_between};
use crate::pod::{Pod, items, name, named, quantity, serving, text};
use crate::scenario::Operation;
use crate::settle::{AtRest, WORKLOAD_KINDS};
use crate::stage::{Stage, of};
use crate::workload::{Kind, Workload};

/// What a drain leaves on its nodes, so that `refit undo` knows its own cordon.
const CORDON_MARK: &str = "refit.dev/cordoned-by";

macro_rules! require {
    ($holds:expr, $($otherwise:tt)+) => {
        if !$holds {
            return Err(format!($($otherwise)+));
        }
    };
}

/// Reads what a plan's JSON promises.
struct Promises<'a>(&'a Value);

impl Promises<'_> {
    /// The pod's entry in a drain or a resize, or null.
    fn of(&self, pod: &Pod) -> &Value {
        let key = format!("{}/{}", text(&pod["metadata"]["namespace"]), pod.name());
        let mut entries = items(&self.0["changes"]).flat_map(|change| items(&change["pods"]));
        entries.find(|it| it["name"] == pod.name() || it["pod"] == key).unwrap_or(&Value::Null)
    }

    fn warning(&self, code: &str) -> impl Iterator<Item = &Value> {
        items(&self.0["warnings"]).filter(move |warning| warning["code"] == code)
    }

    fn may_go(&self, pod: &Pod) -> bool {
        let entry = self.of(pod);
        entry["outcome"] == "replaced" || entry["method"].as_str().is_some_and(|it| it != "stay")
    }
}

/// `objects` are all of the scenario's, from before the run.
pub(crate) fn check(
    stage: &Stage,
    before: &AtRest,
    objects: &[Value],
    run: &Run,
) -> Result<(), String> {
    require!(run.code == Some(0), "the plan works, and the run failed");
    let promises = Promises(&run.plan);
    check_at_exit(stage, objects)?;
    let after = stage.wait(|_| stage.at_rest(Some(before.moment)))?;
    let (states, harms) =
        (stage.history.since(before.moment), harms_between(&stage.history, before, &after));
    // The scheduler may pick other victims than the plan did.
    let is_victim = |it: &Workload| {
        promises.warning("Preempts").count() > 0
            && (it.is_placeholder() || harms.contains(&(it.name.clone(), Harm::Preempted)))
    };
    for (name, harm) in &harms {
        let workload = stage.scenario.workload(name);
        let is_old = before.harms.contains(&(name.clone(), *harm));
        let is_told = is_victim(workload) || was_told(stage, &promises, before, workload, *harm);
        require!(is_old || is_told, "{name} suffered {harm:?}, which the plan did not tell of");
    }

    let kept = stage.scenario.workloads.iter().filter(|it| it.kind != Kind::Pod && !is_victim(it));
    let kept: Vec<&Workload> = kept.collect();
    for workload in &kept {
        let (name, own) = (&workload.name, of(&before.pods, workload).collect::<Vec<_>>());
        for pod in own.iter().filter(|pod| !promises.may_go(pod)) {
            require!(pod.is_among(&after.pods), "pod {} was to stay, and has gone", pod.name());
        }
        let ready = || own.iter().filter(|pod| pod.is_ready()).map(|pod| promises.of(pod));
        let is_seamless = ready()
            .all(|it| it.is_null() || it["method"] == "startFirst" || it["outcome"] == "inPlace");
        let fewest = states.iter().map(|pods| serving(pods, name)).min().unwrap();
        require!(!is_seamless || fewest >= ready().count(), "{name} fell to {fewest} ready pods");
        let (now, waiting) =
            (serving(&after.pods, name), ready().filter(|it| it["pending"] == true));
        require!(now + waiting.count() >= ready().count(), "{name} ends with {now} ready pods");
    }

    match &stage.scenario.operation {
        Operation::Resize(target, resources) => {
            check_sizes(&after, &stage.scenario.workloads[*target], resources)
        }
        Operation::Drain(nodes) if promises.warning("WaitsForNode").count() > 0 => {
            for node in nodes {
                stage.patch("Node", node, &json!({"spec": {"unschedulable": false}}));
            }
            stage.wait(|pods| {
                for Workload { name, .. } in &kept {
                    let is_back = serving(pods, name) >= serving(&before.pods, name);
                    require!(is_back, "{name} has not returned to its uncordoned node");
                }
                Ok(())
            })
        }
        Operation::Drain(_) => Ok(()),
    }
}

/// Whether the plan or a flag announced this harm to the workload.
fn was_told(
    stage: &Stage,
    promises: &Promises,
    before: &AtRest,
    workload: &Workload,
    harm: Harm,
) -> bool {
    let any = |field: &str, value: Value| {
        of(&before.pods, workload).any(|pod| promises.of(pod)[field] == value)
    };
    let warns = |code| promises.warning(code).any(|it| it["object"]["name"] == workload.name);
    let is_rolled_out = any("outcome", "replaced".into());
    match harm {
        Harm::Pending | Harm::NotRecreated => any("pending", true.into()),
        Harm::Outage => any("downtime", true.into()) || warns("Downtime") || warns("BarePod"),
        Harm::ContainerRestarted => any("outcome", "containerRestarts".into()),
        Harm::DataLost => is_rolled_out || stage.scenario.has_flag("--delete-emptydir-data"),
        Harm::ProtectedPodEvicted => {
            is_rolled_out || stage.scenario.has_flag("--ignore-do-not-evict")
        }
        Harm::BarePodLost => stage.scenario.has_flag("--force"),
        // A rollout is paced by its workload's strategy, and by no budget.
        Harm::BudgetBroken => items(&promises.0["changes"]).any(|it| it["method"] == "rollout"),
        _ => false,
    }
}

/// What must hold as soon as refit has exited: the nodes are empty, and nothing is left behind.
fn check_at_exit(stage: &Stage, before: &[Value]) -> Result<(), String> {
    let drained = match &stage.scenario.operation {
        Operation::Drain(nodes) => &nodes[..],
        Operation::Resize(..) => &[],
    };
    for object in stage.list(&[&WORKLOAD_KINDS[..], &["ReplicaSet", "Node", "Pod"]].concat()) {
        let (kind, name) = (text(&object["kind"]), name(&object));
        let is_drained = |node: &str| drained.iter().any(|it| it == node);
        let marks = ["labels", "annotations"].map(|it| object["metadata"][it].as_object());
        for key in marks.into_iter().flatten().flat_map(|marks| marks.keys()) {
            let is_expected =
                !key.starts_with("refit.dev/") || (key == CORDON_MARK && is_drained(name));
            require!(is_expected, "{kind} {name} is left with {key}");
        }
        let is_same = |it: &&Value| it["metadata"]["uid"] == object["metadata"]["uid"];
        match (kind, before.iter().find(is_same)) {
            ("Pod", _) => {
                let pod = Pod::new(object.clone());
                let stays =
                    pod.owner_kind() == Some("DaemonSet") || !pod.node().is_some_and(is_drained);
                require!(stays, "pod {name} is still on a drained node");
                require!(pod.owner_kind() != Some("Deployment"), "pod {name} is left detached");
            }
            ("Node", Some(old)) => {
                let is_cordoned = |node: &Value| node["spec"]["unschedulable"] == true;
                let should_be = is_drained(name) || is_cordoned(old);
                require!(is_cordoned(&object) == should_be, "node {name} has the wrong cordon");
                let mut annotations =
                    object["metadata"]["annotations"].as_object().into_iter().flatten();
                let other = annotations.find(|(key, _)| *key != CORDON_MARK);
                require!(other.is_none(), "node {name} is left with {other:?}");
            }
            (_, Some(old)) if kind != "ReplicaSet" => {
                let is_kept = without_sizes(&object) == without_sizes(old);
                require!(is_kept, "{kind} {name} is left with the spec {}", object["spec"]);
            }
            _ => {}
        }
    }
    Ok(())
}

fn without_sizes(workload: &Value) -> Value {
    let mut spec = workload["spec"].clone();
    spec["template"]["spec"]["containers"][0]["resources"].take();
    spec
}

fn check_sizes(after: &AtRest, workload: &Workload, wanted: &Value) -> Result<(), String> {
    let has_sizes = |containers: &Value| {
        let found = &named(containers, "app")["resources"];
        wanted.as_object().unwrap().iter().all(|(bound, amounts)| {
            let mut each = amounts.as_object().unwrap().iter();
            each.all(|(resource, amount)| quantity(&found[bound][resource]) == quantity(amount))
        })
    };
    for pod in of(&after.pods, workload) {
        let is_applied = pod.node().is_none() || has_sizes(&pod["status"]["containerStatuses"]);
        require!(
            has_sizes(&pod["spec"]["containers"]) && is_applied,
            "pod {} lacks the size",
            pod.name()
        );
    }
    let is_it = |it: &&Value| name(it) == workload.name && it["spec"]["template"].is_object();
    if let Some(object) = after.objects.iter().find(is_it) {
        let containers = &object["spec"]["template"]["spec"]["containers"];
        require!(has_sizes(containers), "the template of {} lacks the size", workload.name);
    }
    Ok(())
}
