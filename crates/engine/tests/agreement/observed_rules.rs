//! The rules whose effect can be read from kube-scheduler's own decision.

use std::collections::BTreeSet;

use serde_json::Value;

use self::Evidence::{Other, Says, Separates};
use crate::decision::Decision;
use crate::oracle::Answer;

pub(crate) enum Evidence {
    /// The failure message contains this.
    Says(&'static str),
    /// This plugin's score differs between nodes.
    Separates(&'static str),
    /// The second argument is the pod's profile.
    Other(fn(&Decision, &Value) -> bool),
}

pub(crate) const OBSERVED_RULES: &[(&str, Evidence)] = &[
    ("scheduling gates", Says("waiting for scheduling gates")),
    ("cordon", Says("were unschedulable")),
    ("taint", Says("untolerated taint")),
    ("node affinity or selector", Says("Pod's node affinity/selector")),
    ("matchFields", Says("didn't satisfy plugin(s) [NodeAffinity]")),
    ("the profile's added affinity", Says("scheduler-enforced node affinity")),
    ("host ports", Says("free ports")),
    ("pod count", Says("Too many pods")),
    ("cpu", Says("Insufficient cpu")),
    ("memory", Says("Insufficient memory")),
    ("ephemeral storage", Says("Insufficient ephemeral-storage")),
    ("huge pages", Says("Insufficient hugepages-")),
    ("extended resource", Says("Insufficient example.com/")),
    ("inline disk in use", Says("no available disk")),
    ("ReadWriteOncePod", Says("ReadWriteOncePod")),
    ("attach limit", Says("max volume count")),
    ("bound volume's node affinity", Says("PersistentVolume's node affinity")),
    ("no volume to bind", Says("available persistent volumes to bind")),
    ("storage capacity", Says("enough free storage")),
    ("volume zone", Says("no available volume zone")),
    ("unusable volume claim", Says("persistentvolumeclaim \"")),
    ("unbound immediate claim", Says("unbound immediate")),
    (
        "hard spread",
        Other(|decision, _| {
            says(decision, "spread constraints,") || says(decision, "spread constraints.")
        }),
    ),
    ("hard spread: missing label", Says("missing required label")),
    ("pod affinity", Says("match pod affinity rules")),
    ("pod anti-affinity", Says("match pod anti-affinity rules")),
    ("existing pods' anti-affinity", Says("existing pods anti-affinity rules")),
    ("device allocation", Says("cannot allocate all claims")),
    ("allocated device claim", Says("resourceclaim not available on the node")),
    ("missing device claim", Says("could not find ResourceClaim")),
    ("error in a device selector or constraint", Says("\"DynamicResources\" filter plugin")),
    ("missing device class", Says("device class")),
    ("preemption", Other(|decision, _| victims(decision) > 0)),
    ("preemption: several victims", Other(|decision, _| victims(decision) > 1)),
    ("preemption: no victims", Says("No preemption victims")),
    ("preemption: not helpful", Says("Preemption is not helpful")),
    ("preemption: policy Never", Says("preemptionPolicy=Never")),
    ("preemption: victim still terminating", Says("terminating pod on the nominated node")),
    ("score: TaintToleration", Separates("TaintToleration")),
    ("score: NodeAffinity", Separates("NodeAffinity")),
    ("score: PodTopologySpread", Separates("PodTopologySpread")),
    ("score: InterPodAffinity", Separates("InterPodAffinity")),
    ("score: ImageLocality", Separates("ImageLocality")),
    ("score: BalancedAllocation", Separates(BALANCE)),
    ("score: BalancedAllocation skips best-effort pods", Other(skips_balance)),
    (
        "score: LeastAllocated",
        Other(|decision, profile| fit_separates(decision, profile, "LeastAllocated")),
    ),
    (
        "score: MostAllocated",
        Other(|decision, profile| fit_separates(decision, profile, "MostAllocated")),
    ),
    (
        "score: RequestedToCapacityRatio",
        Other(|decision, profile| fit_separates(decision, profile, "RequestedToCapacityRatio")),
    ),
    (
        "score: storage, most free first",
        Other(|decision, profile| storage_separates(decision, profile, 10)),
    ),
    (
        "score: storage, least free first",
        Other(|decision, profile| storage_separates(decision, profile, 0)),
    ),
];

const BALANCE: &str = "NodeResourcesBalancedAllocation";

impl Evidence {
    pub(crate) fn shows_in(&self, answer: &Answer, config: &Value) -> bool {
        match self {
            Says(text) => says(&answer.decision, text),
            Separates(plugin) => separates(&answer.decision, plugin),
            Other(shows) => {
                let scheduler = &answer.pod["spec"]["schedulerName"];
                shows(
                    &answer.decision,
                    find(&config["profiles"], |profile| profile["schedulerName"] == *scheduler),
                )
            }
        }
    }
}

fn says(decision: &Decision, text: &str) -> bool {
    matches!(decision, Decision::Held(message) | Decision::Refused { message, .. } if message.contains(text))
}

fn separates(decision: &Decision, plugin: &str) -> bool {
    let Decision::Ranked(nodes) = decision else { return false };
    nodes.values().map(|(scores, _)| scores.get(plugin)).collect::<BTreeSet<_>>().len() > 1
}

fn victims(decision: &Decision) -> usize {
    match decision {
        Decision::Refused { preemption: Some(preemption), .. } => preemption.victims.len(),
        _ => 0,
    }
}

fn skips_balance(decision: &Decision, profile: &Value) -> bool {
    let Decision::Ranked(nodes) = decision else { return false };
    profile["schedulerName"] == "default-scheduler"
        && nodes.values().all(|(scores, _)| !scores.contains_key(BALANCE))
}

fn fit_separates(decision: &Decision, profile: &Value, strategy: &str) -> bool {
    let configured = args(profile, "NodeResourcesFit")["scoringStrategy"]["type"].as_str();
    configured.unwrap_or("LeastAllocated") == strategy && separates(decision, "NodeResourcesFit")
}

fn storage_separates(decision: &Decision, profile: &Value, score_when_empty: u64) -> bool {
    let configured = args(profile, "VolumeBinding")["shape"][0]["score"].as_u64();
    configured.unwrap_or(10) == score_when_empty && separates(decision, "VolumeBinding")
}

fn args<'a>(profile: &'a Value, plugin: &str) -> &'a Value {
    &find(&profile["pluginConfig"], |entry| entry["name"] == plugin)["args"]
}

fn find(list: &Value, is_wanted: impl Fn(&Value) -> bool) -> &Value {
    list.as_array().into_iter().flatten().find(|item| is_wanted(item)).unwrap_or(&Value::Null)
}
