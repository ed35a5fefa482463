//! Compares the allocator with trying every set of devices, over a run of pods and back again.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use refit_devices::{Devices, Rejection};
use serde_json::{Value, json};

use crate::fixtures::{attempt, claim_of, cluster, exact_request, index_is, slice};

const BUDGET: u32 = 6;

#[derive(Debug, Clone)]
struct Gpu {
    group: u8,
    draw: u32,
    tainted: bool,
}

#[derive(Debug, Clone)]
struct Choice {
    /// Zero asks for all.
    count: usize,
    /// A bit for each device that the selector accepts.
    accepted: u8,
    tolerant: bool,
}

#[derive(Debug, Clone)]
struct Claim {
    requests: Vec<Vec<Choice>>,
    same_group: bool,
}

fn gpu() -> impl Strategy<Value = Gpu> {
    (0..2_u8, 0..3_u32, prop::bool::weighted(0.2)).prop_map(|(group, draw, tainted)| Gpu {
        group,
        draw,
        tainted,
    })
}

fn claim() -> impl Strategy<Value = Claim> {
    let choice = (0..3_usize, any::<u8>(), any::<bool>())
        .prop_map(|(count, accepted, tolerant)| Choice { count, accepted, tolerant });
    let requests = prop::collection::vec(prop::collection::vec(choice, 1..4), 1..4);
    (requests, any::<bool>()).prop_map(|(requests, same_group)| {
        // Asking for all under a constraint can be an error, which is tested elsewhere.
        let same_group = same_group && requests.iter().flatten().all(|choice| choice.count > 0);
        Claim { requests, same_group }
    })
}

fn members(set: u8) -> Vec<usize> {
    (0..8).filter(|index| set & (1 << index) != 0).collect()
}

/// The first set of devices that completes `chosen`, and the score of the remaining requests.
fn solve(gpus: &[Gpu; 8], claim: &Claim, held: u8, chosen: u8, next: usize) -> Option<(u8, i32)> {
    let Some(choices) = claim.requests.get(next) else {
        let drawn: u32 = members(held | chosen).iter().map(|at| gpus[*at].draw).sum();
        let same = members(chosen).windows(2).all(|two| gpus[two[0]].group == gpus[two[1]].group);
        return (drawn <= BUDGET && (same || !claim.same_group)).then_some((chosen, 0));
    };
    choices.iter().zip([8, 7, 6]).find_map(|(choice, score)| {
        let mut sets: Vec<u8> = (1..=u8::MAX)
            .filter(|set| set & (held | chosen | !choice.accepted) == 0)
            .filter(|set| match choice.count {
                0 => *set == choice.accepted,
                count => members(*set).len() == count,
            })
            .filter(|set| choice.tolerant || members(*set).iter().all(|at| !gpus[*at].tainted))
            .collect();
        sets.sort_by_key(|set| members(*set));
        let (all, rest) =
            sets.iter().find_map(|it| solve(gpus, claim, held, chosen | it, next + 1))?;
        Some((all, score + rest))
    })
}

fn slice_object(gpus: &[Gpu]) -> Value {
    let device = |(index, gpu): (usize, &Gpu)| {
        json!({
            "name": format!("gpu-{index}"),
            "attributes": {"index": {"int": index}, "group": {"int": gpu.group}},
            "consumesCounters": [{"counterSet": "set", "counters": {"n": {"value": gpu.draw}}}],
            "taints": gpu.tainted.then(|| json!([{"key": "hot", "effect": "NoSchedule"}])),
        })
    };
    let devices: Vec<_> = gpus.iter().enumerate().map(device).collect();
    let counters = json!([{"name": "set", "counters": {"n": {"value": BUDGET}}}]);
    slice("s", json!({"devices": devices, "sharedCounters": counters}))
}

fn claim_object(name: &str, claim: &Claim) -> Value {
    let entry = |(index, choice): (usize, &Choice)| {
        exact_request(json!({
            "name": format!("choice-{index}"),
            "allocationMode": if choice.count == 0 { "All" } else { "ExactCount" },
            "count": choice.count,
            "selectors": index_is(&format!("in {:?}", members(choice.accepted))),
            "tolerations": choice.tolerant.then(|| json!([{"operator": "Exists"}])),
        }))
    };
    let request = |(index, choices): (usize, &Vec<Choice>)| {
        let entries: Vec<_> = choices.iter().enumerate().map(entry).collect();
        json!({"name": format!("request-{index}"), "firstAvailable": entries})
    };
    let requests: Vec<_> = claim.requests.iter().enumerate().map(request).collect();
    let constraints =
        claim.same_group.then(|| json!([{"matchAttribute": "gpu.example.com/group"}]));
    claim_of(name, json!({"requests": requests, "constraints": constraints}))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn agrees_with_brute_force(
        gpus in prop::array::uniform8(gpu()),
        claims in prop::collection::vec(claim(), 1..5),
    ) {
        let names: Vec<_> = (0..claims.len()).map(|index| format!("claim-{index}")).collect();
        // Earlier releases can miss a solution.
        let mut devices = cluster(37, &[slice_object(&gpus)]);
        for (name, claim) in names.iter().zip(&claims) {
            devices.add(&claim_object(name, claim)).unwrap();
        }
        let observe = |devices: &Devices| -> Vec<_> {
            names.iter().map(|name| attempt(devices, name, "a")).collect()
        };

        let (mut held, mut history) = (0, Vec::new());
        for (name, claim) in names.iter().zip(&claims) {
            match (attempt(&devices, name, "a"), solve(&gpus, claim, held, 0, 0)) {
                (Ok(allocation), Some((chosen, score))) => {
                    prop_assert_eq!(allocation.preference(), score);
                    held |= chosen;
                    history.push((observe(&devices), devices.reserve(name, allocation)));
                }
                (Err(Rejection::Unfit { .. }), None) => {}
                disagreement => prop_assert!(false, "{disagreement:?}"),
            }
        }
        for name in &names {
            let before = observe(&devices);
            history.push((before, devices.release("ns", name, std::slice::from_ref(name))));
        }
        prop_assert_eq!(&observe(&devices), &history[0].0);
        for (before, undo) in history.into_iter().rev() {
            devices.undo(undo);
            prop_assert_eq!(observe(&devices), before);
        }
    }
}
