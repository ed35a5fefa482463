//! Checks "blocked": does the same with kubectl, and looks for the harm that each blocker foretells.

use std::collections::BTreeSet;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::harm::{Harm, Harms, harms_between};
use crate::pod::{Pod, count, items, name, named, text};
use crate::scenario::Operation;
use crate::settle::AtRest;
use crate::stage::{Stage, of};
use crate::workload::Workload;

/// The blockers that hold whatever else happens to other pods, and whatever the scheduler draws.
const UNCONDITIONAL: [&str; 6] =
    ["Downtime", "LocalData", "BarePod", "DoNotEvict", "SeveralBudgets", "Pinned"];

/// It is killed when dropped, as `kubectl drain` retries a refused eviction for ever.
struct Background(Child);

impl Drop for Background {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

/// Returns the codes whose harm was seen. One blocker can hide another's harm, as a refused pod
/// does a lack of room, so not all need be.
pub(crate) fn check(
    stage: &Stage,
    before: &AtRest,
    plan: &Value,
) -> Result<BTreeSet<String>, String> {
    let harms = match &stage.scenario.operation {
        Operation::Drain(nodes) => drain(stage, before, nodes)?,
        Operation::Resize(target, resources) => {
            let is_rollout = items(&plan["changes"]).any(|change| change["method"] == "rollout");
            let resize = if is_rollout { roll_out } else { resize_in_place };
            resize(stage, before, *target, resources)?
        }
    };
    let mut shown = BTreeSet::new();
    for blocker in items(&plan["blockers"]) {
        let (code, object) = (text(&blocker["code"]), &blocker["object"]);
        // Pods race for room and quota, and another than the planned one may lose.
        let is_shared = ["NoRoom", "NodeRoom", "Quota"].contains(&code);
        let suffers = |harm: &Harm| {
            harms.iter().any(|(workload, seen)| {
                let is_race = is_shared && *harm != Harm::Outage;
                let is_victim = *harm == Harm::Preempted;
                seen == harm && (object["name"] == *workload || is_race || is_victim)
            })
        };
        let says_outage = text(&blocker["message"]).contains("last ready pod");
        let mut foretold = Harm::foretold_by(code).iter();
        if foretold.any(|harm| (*harm == Harm::Outage) == says_outage && suffers(harm)) {
            shown.insert(code.to_owned());
        } else if UNCONDITIONAL.contains(&code)
            && !suffers(&Harm::CreationRefused)
            && !suffers(&Harm::NotRecreated)
        {
            return Err(format!("kubectl did not cause the harm of {blocker}, only {harms:?}"));
        }
    }
    if shown.is_empty() {
        return Err(format!("kubectl caused the harm of no blocker, only {harms:?}"));
    }
    Ok(shown)
}

/// Returns its errors.
fn kubectl<'a>(stage: &Stage, arguments: impl IntoIterator<Item = &'a str>) -> String {
    let output = stage.plane.cluster.kubectl().args(arguments).output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr).into_owned();
    if output.status.success() { String::new() } else { errors }
}

fn drain(stage: &Stage, before: &AtRest, nodes: &[String]) -> Result<Harms, String> {
    // One kubectl would not begin the second node while the first is stuck.
    for node in nodes {
        stage.patch("Node", node, &json!({"spec": {"unschedulable": true}}));
    }
    let mut harms = drain_with(stage, before, nodes, &[])?;
    // Whoever forces a stuck drain meets the harms that the budget hid.
    if harms.iter().any(|(_, harm)| *harm == Harm::EvictionRefused) {
        let forced = drain_with(stage, before, nodes, &["--disable-eviction"])?;
        harms.extend(forced.into_iter().filter(|(_, harm)| *harm != Harm::BudgetBroken));
    }
    Ok(harms)
}

fn drain_with(
    stage: &Stage,
    before: &AtRest,
    nodes: &[String],
    flags: &[&str],
) -> Result<Harms, String> {
    let start = |node: &String| {
        let mut command = stage.plane.cluster.kubectl();
        command.args(["drain", node, "--ignore-daemonsets", "--force", "--delete-emptydir-data"]);
        Background(command.args(flags).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    };
    let _running: Vec<_> = nodes.iter().map(start).collect();
    let must_leave = |pod: &&Pod| {
        pod.owner_kind() != Some("DaemonSet") && nodes.iter().any(|it| pod.node() == Some(it))
    };
    stage.wait(|_| {
        let mut after = stage.at_rest(Some(before.moment))?;
        for pod in after.pods.iter().filter(must_leave) {
            if !flags.is_empty() || !refuses_eviction(stage, pod) {
                return Err(format!("kubectl has not evicted {}", pod.name()));
            }
            after.harms.insert((pod.workload().to_owned(), Harm::EvictionRefused));
        }
        if stage.history.latest().0 != after.moment {
            return Err("pods keep changing".to_owned());
        }
        Ok(harms_between(&stage.history, before, &after))
    })
}

fn refuses_eviction(stage: &Stage, pod: &Pod) -> bool {
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name()}});
    let path = format!("{}/{}/eviction?dryRun=All", stage.path("Pod"), pod.name());
    let (status, reply) =
        stage.api.send("POST", &path, "application/json", Some(&eviction)).unwrap();
    status == 429 || text(&reply["message"]).contains("more than one PodDisruptionBudget")
}

fn resize_in_place(
    stage: &Stage,
    before: &AtRest,
    target: usize,
    resources: &Value,
) -> Result<Harms, String> {
    let workload = &stage.scenario.workloads[target];
    let patch = json!({"spec": {"containers": [{"name": "app", "resources": resources}]}});
    let (patch, namespace) = (patch.to_string(), &stage.scenario.namespace);
    let command = ["patch", "pod", "--subresource=resize", "-n", namespace, "-p", &patch];
    // kubectl stops at the first pod that is refused.
    let errors =
        of(&before.pods, workload).map(|it| kubectl(stage, command.into_iter().chain([it.name()])));
    let errors: String = errors.collect();
    let after = stage.wait(|_| stage.at_rest(Some(before.moment)))?;
    let mut harms = harms_between(&stage.history, before, &after);
    let mut own: Vec<Harm> = Harm::of_refusals(&errors).collect();
    let fields = |resources: &Value| -> BTreeSet<String> {
        let bounds = resources.as_object().into_iter().flatten();
        let each = bounds.flat_map(|(bound, amounts)| {
            amounts.as_object().unwrap().keys().map(move |resource| format!("{bound}.{resource}"))
        });
        each.collect()
    };
    let set_in = |pods: &[Pod]| -> BTreeSet<String> {
        let each = of(pods, workload).map(|pod| named(&pod["spec"]["containers"], "app"));
        each.flat_map(|container| fields(&container["resources"])).collect()
    };
    if !set_in(&after.pods).is_subset(&(&set_in(&before.pods) | &fields(resources))) {
        own.push(Harm::GainedDefaults);
    }
    harms.extend(own.into_iter().map(|harm| (workload.name.clone(), harm)));
    Ok(harms)
}

fn roll_out(
    stage: &Stage,
    before: &AtRest,
    target: usize,
    resources: &Value,
) -> Result<Harms, String> {
    let workload = &stage.scenario.workloads[target];
    let arguments = format!("set resources {}", stage.scenario.resize_arguments(target, resources));
    let errors = kubectl(stage, arguments.split(' '));
    if !errors.is_empty() {
        return Ok(Harm::of_refusals(&errors).map(|harm| (workload.name.clone(), harm)).collect());
    }
    stage.wait(|_| {
        let mut after = stage.at_rest(Some(before.moment))?;
        let is_stuck = after.harms.iter().any(|(name, _)| *name == workload.name);
        let old: Vec<&Pod> =
            of(&after.pods, workload).filter(|it| it.is_among(&before.pods)).collect();
        if !is_stuck && !old.is_empty() {
            if !is_held(&after, workload, &old) {
                return Err(format!("the rollout of {} goes on", workload.name));
            }
            after.harms.insert((workload.name.clone(), Harm::NotRolledOut));
        }
        Ok(harms_between(&stage.history, before, &after))
    })
}

/// Whether the controller, which has seen the new template, is not to replace these old pods.
fn is_held(state: &AtRest, workload: &Workload, old: &[&Pod]) -> bool {
    let is_it = |it: &&Value| name(it) == workload.name && it["spec"]["template"].is_object();
    let spec = &state.objects.iter().find(is_it).unwrap()["spec"];
    spec["paused"] == true
        || spec["updateStrategy"]["type"] == "OnDelete"
        || old.len() <= count(&spec["updateStrategy"]["rollingUpdate"]["partition"])
}
