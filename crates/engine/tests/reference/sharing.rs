//! What replicas share, and what is cached for them, changes no decision.

use std::collections::BTreeMap;

use fastrand::Rng;
use refit_engine::{Config, Engine, Outcome};
use refit_model::Features;
use refit_model::snapshot::Snapshot;
use refit_testkit::{PodMix, SyntheticCluster};
use serde_json::{Value, json};

/// More pods than the engine counts peers for at once, on several blocks of nodes.
const BACKLOG: SyntheticCluster =
    SyntheticCluster { nodes: 300, pods: 9000, mix: PodMix::Mixed, seed: 1 };

fn engine_of(cluster: SyntheticCluster, change_pod: impl Fn(usize, &mut Value)) -> Engine {
    let mut snapshot = Snapshot::default();
    for (index, mut object) in cluster.objects().enumerate() {
        match object["kind"].as_str() {
            Some("Node") => object["status"]["allocatable"]["ephemeral-storage"] = json!("1Ti"),
            Some("Pod") => change_pod(index, &mut object),
            _ => {}
        }
        snapshot.add(&object).unwrap();
    }
    let features = Features::new("1.34.3", &BTreeMap::new()).unwrap();
    Engine::new(&snapshot, features, &Config::default()).unwrap()
}

fn outcomes(change_pod: impl Fn(usize, &mut Value)) -> Vec<Outcome> {
    let mut engine = engine_of(BACKLOG, change_pod);
    engine.pending().into_iter().map(|pod| engine.schedule(pod)).collect()
}

#[test]
fn pods_that_differ_in_nothing_that_matters_go_where_replicas_go() {
    let replicas = outcomes(|_, _| {});
    let distinct = outcomes(|index, pod| {
        pod["metadata"]["labels"]["index"] = json!(index.to_string());
        let requests = &mut pod["spec"]["containers"][0]["resources"]["requests"];
        requests["ephemeral-storage"] = json!(index.to_string());
    });
    let placed = replicas.iter().filter(|outcome| matches!(outcome, Outcome::Placed { .. }));
    assert_eq!(placed.count(), BACKLOG.pods);
    assert_eq!(replicas.iter().zip(&distinct).position(|(one, other)| one != other), None);
}

#[test]
fn looking_ahead_changes_no_decision_whatever_happens_meanwhile() {
    let outcomes = |mix: PodMix, looks_ahead: bool| {
        let cluster = SyntheticCluster { nodes: 700, pods: 4000, mix, ..BACKLOG };
        let (mut engine, mut rng) = (engine_of(cluster, |_, _| {}), Rng::with_seed(1));
        let (queue, nodes): (_, Vec<_>) = (engine.pending(), engine.nodes().collect());
        let mut outcomes = Vec::new();
        for (position, pod) in queue.iter().enumerate() {
            if looks_ahead {
                engine.look_ahead(queue[position + 1..].iter().copied());
            }
            let node = nodes[rng.usize(..nodes.len())];
            match (position % 1000, rng.u8(..20)) {
                // Whole blocks are absent for a while, so no score is computed for them.
                (300, _) => nodes[..200].iter().for_each(|node| drop(engine.remove_node(*node))),
                (600, _) => nodes.iter().for_each(|node| engine.restore_node(*node)),
                (_, 0) => engine.evict(queue[rng.usize(..=position)]),
                (_, 1) => drop(engine.remove_node(node)),
                (_, 2) => {
                    let checkpoint = engine.checkpoint();
                    engine.remove_node(node);
                    engine.rollback(checkpoint);
                }
                _ => {}
            }
            outcomes.push(engine.schedule(*pod));
        }
        outcomes
    };
    for mix in [PodMix::Mixed, PodMix::Distinct] {
        let (ahead, plain) = (outcomes(mix, true), outcomes(mix, false));
        assert!(plain.iter().all(|outcome| matches!(outcome, Outcome::Placed { .. })));
        assert_eq!(ahead.iter().zip(&plain).position(|(one, other)| one != other), None);
    }
}

#[test]
fn a_node_that_comes_back_counts_as_if_it_had_never_left() {
    let cluster = SyntheticCluster { pods: 1, mix: PodMix::Plain, ..BACKLOG };
    let scores = |is_away_at_first: bool, by_rollback: bool| {
        let mut engine = engine_of(cluster, |_, _| {});
        let (pod, away): (_, Vec<_>) = (engine.pending()[0], engine.nodes().skip(100).collect());
        if is_away_at_first {
            let checkpoint = engine.checkpoint();
            away.iter().for_each(|node| drop(engine.remove_node(*node)));
            assert_eq!(engine.all_fits(pod).unwrap().len(), 100);
            if by_rollback {
                engine.rollback(checkpoint);
            } else {
                away.iter().for_each(|node| engine.restore_node(*node));
            }
        }
        engine.explain(pod).nodes.into_iter().map(|report| report.total).collect::<Vec<_>>()
    };
    let expected = scores(false, false);
    assert_eq!(expected.iter().flatten().count(), cluster.nodes);
    assert_eq!(scores(true, false), expected);
    assert_eq!(scores(true, true), expected);
}
