//! Replays the growth of claims against storage quotas, and the restarts that it takes.

use std::collections::BTreeSet;

use serde_json::Value;

use super::PlanRule;
use super::amounts::{Amounts, millis, text};
use super::cluster::{Cluster, Disruption, is_in_scope};
use super::document::{ClaimOutcome, Expand, Plan};

pub(super) fn replay(cluster: &mut Cluster, plan: &Plan, change: &Expand) {
    let (namespace, mut restarted) = (&change.object.namespace, BTreeSet::new());
    for claim in &change.claims {
        let (name, spec) =
            (&claim.name, &cluster.find("PersistentVolumeClaim", namespace, &claim.name)["spec"]);
        match claim.outcome {
            ClaimOutcome::Unchanged => continue,
            ClaimOutcome::Online | ClaimOutcome::AtNextMount => {}
            ClaimOutcome::PodRestarts => restarted.extend(&claim.pods),
            ClaimOutcome::Blocked => {
                cluster
                    .fault(PlanRule::Understood, format!("{name} is blocked, and the plan is not"));
            }
        }
        let growth = claim.to.millis() - millis(&spec["resources"]["requests"]["storage"]);
        let of_class = format!("{}.storageclass.storage.k8s.io/", text(&spec["storageClassName"]));
        let amounts = ["", &of_class].map(|prefix| (format!("{prefix}requests.storage"), growth));
        cluster.charge(namespace, name, |quota| {
            let is_covered = is_in_scope(quota, |scope| match scope {
                "VolumeAttributesClass" => Some(spec["volumeAttributesClassName"].clone()),
                _ => Some(Value::Null),
            })?;
            Some(Amounts(amounts.iter().filter(|_| is_covered).cloned().collect()))
        });
    }
    for key in restarted.into_iter().map(|name| format!("{namespace}/{name}")) {
        let Some(pod) = cluster.pod(&key) else { continue };
        let waits_for_others = plan.waits_for_budget(&key);
        cluster.disrupt(&pod, Disruption { waits_for_others, ..<_>::default() });
    }
}
