//! The engine against a slow, obvious one, over random sequences of changes.
//!
//! The engine keeps counts and cached scores up to date as things move, and takes changes back on
//! a rollback. The slow one recomputes everything, and its checkpoint is a copy.
//! `REFIT_REFERENCE_SEED` runs one sequence alone.

#![expect(
    clippy::cast_possible_truncation,
    clippy::cast_precision_loss,
    reason = "the scores are defined by these conversions"
)]

mod live;
mod pair;
mod sharing;
mod slow;

use std::{env, panic};

use fastrand::Rng;
use refit_testkit::{Scenario, Scope, Topic, Version};

use crate::pair::Pair;

const SEED_VARIABLE: &str = "REFIT_REFERENCE_SEED";
const SEQUENCES: u64 = 40;
const STEPS: usize = 80;
/// Few, so that each comes up again after the cluster has changed under its cached results.
const TEMPLATES: usize = 8;
const SCOPE: Scope = Scope {
    version: Version::V1_34,
    alpha: false,
    topics: &[
        Topic::Taints,
        Topic::NodeAffinity,
        Topic::Ports,
        Topic::PodAffinity,
        Topic::Spread,
        Topic::Owners,
    ],
};

#[test]
fn the_engine_ranks_nodes_as_the_slow_one_does_after_any_changes() {
    let seeds = env::var(SEED_VARIABLE).map_or(0..=SEQUENCES - 1, |seed| {
        let seed = seed.parse().expect("the seed must be a whole number");
        seed..=seed
    });
    for seed in seeds {
        let outcome = panic::catch_unwind(|| run_sequence(seed));
        assert!(
            outcome.is_ok(),
            "to repeat: {SEED_VARIABLE}={seed} cargo test -p refit-engine --test reference"
        );
    }
}

fn run_sequence(seed: u64) {
    let scenario = Scenario::generate(SCOPE, seed);
    let mut pair = Pair::new(&[Scenario::namespaces(), scenario.objects].concat(), SCOPE.version);
    let mut rng = Rng::with_seed(seed);
    for step in 0..STEPS {
        let mut replica = scenario.arrivals[rng.usize(..TEMPLATES)].clone();
        replica["metadata"]["name"] = format!("replica-{step}").into();
        let node = rng.choice(pair.node_names()).expect("the last node is never removed");
        let placed = rng.choice(pair.placed_pods().to_vec());
        match (rng.u8(..20), placed) {
            (0..=1, _) => pair.place(&replica, &node),
            (2..=3, Some(pod)) => pair.evict(&pod),
            (4..=5, Some(pod)) => pair.reschedule(&pod),
            (6, _) => pair.set_cordon(&node, rng.u8(..3) == 0),
            (7, _) if pair.node_names().len() > 1 && rng.bool() => pair.remove_node(&node),
            (8..=9, _) => pair.checkpoint(),
            (10..=11, _) => pair.roll_back(),
            _ => pair.schedule(&replica),
        }
    }
}
