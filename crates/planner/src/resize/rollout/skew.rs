//! How uneven a Deployment's rollout can leave a hard spread, when old pods count while new ones
//! are placed.
//!
//! Scores change with whatever else is running, so this leaves them out: a new pod may go to any
//! domain that the constraint allows.

use std::collections::BTreeSet;

use fastrand::Rng;
use refit_model::Code;
use refit_model::objects::{SpreadConstraint, TEMPLATE_HASH_LABEL};
use refit_model::plan::Finding;
use refit_model::snapshot::Snapshot;

use super::pace::{Pace, Stage};
use crate::resize::subject::Subject;

/// In placements, over all trials.
const EFFORT: usize = 5_000;

struct Domains {
    max_skew: i32,
    /// The domain of each old pod.
    old: Vec<usize>,
    all_pods: Vec<i32>,
    new_pods: Vec<i32>,
    rng: Rng,
}

impl Stage for Domains {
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

pub(super) fn warnings(snapshot: &Snapshot, subject: &Subject, pace: Pace) -> Vec<Finding> {
    let counts_old_pods = |spread: &&SpreadConstraint| {
        spread.is_hard() && !spread.match_label_keys.iter().any(|key| key == TEMPLATE_HASH_LABEL)
    };
    let spreads = subject.spec.topology_spread_constraints.iter().filter(counts_old_pods);
    let warning = |spread: &SpreadConstraint| {
        let SpreadConstraint { topology_key, max_skew, .. } = spread;
        let worst = worst_skew(snapshot, subject, spread, pace).filter(|worst| worst > max_skew)?;
        let message = format!(
            "it can end with a skew of {worst} over {topology_key}, above its maxSkew of {max_skew}, as old pods count while new ones are placed"
        );
        Some(
            subject
                .finding(Code::Skew, message)
                .fix("add matchLabelKeys: [pod-template-hash] to the constraint"),
        )
    };
    spreads.filter_map(warning).collect()
}

fn worst_skew(
    snapshot: &Snapshot,
    subject: &Subject,
    spread: &SpreadConstraint,
    pace: Pace,
) -> Option<i32> {
    let eligible = snapshot.nodes.values().filter(|node| subject.spec.selects(node));
    let domains: BTreeSet<&str> =
        eligible.filter_map(|node| node.metadata.label(&spread.topology_key)).collect();
    let domains = Vec::from_iter(domains);
    let domain_of = |node: &str| {
        domains.binary_search(&snapshot.nodes.get(node)?.metadata.label(&spread.topology_key)?).ok()
    };
    let old: Vec<usize> =
        subject.pods.iter().filter_map(|resize| domain_of(&resize.pod.spec.node_name)).collect();

    let trial = |seed: usize| {
        let none = vec![0; domains.len()];
        let mut stage = Domains {
            max_skew: spread.max_skew,
            old: old.clone(),
            all_pods: none.clone(),
            new_pods: none,
            rng: Rng::with_seed(seed as u64),
        };
        old.iter().for_each(|domain| stage.all_pods[*domain] += 1);
        stage.rng.shuffle(&mut stage.old);
        pace.play(&mut stage, seed % 2 == 1).ok()?;
        Some(stage.new_pods.iter().max()? - stage.new_pods.iter().min()?)
    };
    (0..=EFFORT / subject.pods.len().max(1)).filter_map(trial).max()
}
