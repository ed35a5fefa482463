//! Estimates the skew that a Deployment's rollout can leave in a `DoNotSchedule` topology spread,
//! when old pods count while new ones are placed.
//!
//! Scores change with whatever else is running, so this leaves them out: a new pod may go to any
//! domain that the constraint allows.

use std::collections::BTreeSet;

use fastrand::Rng;
use refit_model::Code;
use refit_model::objects::{SpreadConstraint, TEMPLATE_HASH_LABEL};
use refit_model::plan::Finding;
use refit_model::snapshot::Snapshot;

use super::rolling_update::{PodPlacer, RollingUpdate};
use crate::resize::resize_target::ResizeTarget;

/// The limit over all simulated rollouts.
const MAX_PLACEMENTS: usize = 5_000;

struct Domains {
    max_skew: i32,
    /// The domain of each old pod.
    old: Vec<usize>,
    all_pods: Vec<i32>,
    new_pods: Vec<i32>,
    rng: Rng,
}

impl PodPlacer for Domains {
    fn place(&mut self, _: usize) -> bool {
        let ceiling = self.all_pods.iter().min().unwrap_or(&0).saturating_add(self.max_skew);
        let allowed: Vec<usize> =
            (0..self.all_pods.len()).filter(|domain| self.all_pods[*domain] < ceiling).collect();
        let Some(domain) = self.rng.choice(allowed) else { return false };
        self.all_pods[domain] += 1;
        self.new_pods[domain] += 1;
        true
    }

    fn remove(&mut self, old: usize) {
        self.old.get(old).into_iter().for_each(|domain| self.all_pods[*domain] -= 1);
    }
}

pub(super) fn warnings(
    snapshot: &Snapshot,
    target: &ResizeTarget,
    rolling_update: RollingUpdate,
) -> Vec<Finding> {
    let counts_old_pods = |spread: &&SpreadConstraint| {
        spread.is_hard() && !spread.match_label_keys.iter().any(|key| key == TEMPLATE_HASH_LABEL)
    };
    let spreads = target.spec.topology_spread_constraints.iter().filter(counts_old_pods);
    let warning = |spread: &SpreadConstraint| {
        let SpreadConstraint { topology_key, max_skew, .. } = spread;
        let worst = worst_skew(snapshot, target, spread, rolling_update)
            .filter(|worst| worst > max_skew)?;
        let message = format!(
            "it can end with a skew of {worst} over {topology_key}, above its maxSkew of {max_skew}, as old pods count while new ones are placed"
        );
        Some(
            target
                .finding(Code::Skew, message)
                .fix("add matchLabelKeys: [pod-template-hash] to the constraint"),
        )
    };
    spreads.filter_map(warning).collect()
}

fn worst_skew(
    snapshot: &Snapshot,
    target: &ResizeTarget,
    spread: &SpreadConstraint,
    rolling_update: RollingUpdate,
) -> Option<i32> {
    let eligible = snapshot.nodes.values().filter(|node| target.spec.selects(node));
    let domains: BTreeSet<&str> =
        eligible.filter_map(|node| node.metadata.label(&spread.topology_key)).collect();
    let domains = Vec::from_iter(domains);
    let domain_of = |node: &str| {
        domains.binary_search(&snapshot.nodes.get(node)?.metadata.label(&spread.topology_key)?).ok()
    };
    let old: Vec<usize> =
        target.pods.iter().filter_map(|resize| domain_of(&resize.pod.spec.node_name)).collect();

    let simulate_once = |seed: usize| {
        let none = vec![0; domains.len()];
        let mut placer = Domains {
            max_skew: spread.max_skew,
            old: old.clone(),
            all_pods: none.clone(),
            new_pods: none,
            rng: Rng::with_seed(seed as u64),
        };
        old.iter().for_each(|domain| placer.all_pods[*domain] += 1);
        placer.rng.shuffle(&mut placer.old);
        rolling_update.run(&mut placer, seed % 2 == 1).ok()?;
        Some(placer.new_pods.iter().max()? - placer.new_pods.iter().min()?)
    };
    (0..=MAX_PLACEMENTS / target.pods.len().max(1)).filter_map(simulate_once).max()
}
