//! What replicas share, and what is cached for them, changes no decision.

use std::collections::BTreeMap;

use refit_engine::{Config, Engine, Outcome};
use refit_model::Features;
use refit_model::snapshot::Snapshot;
use refit_testkit::{PodMix, SyntheticCluster};
use serde_json::{Value, json};

/// More pods than the engine counts peers for at once, on several blocks of nodes.
const BACKLOG: SyntheticCluster =
    SyntheticCluster { nodes: 300, pods: 9000, mix: PodMix::Mixed, seed: 1 };

fn outcomes(change_pod: impl Fn(usize, &mut Value)) -> Vec<Outcome> {
    let mut snapshot = Snapshot::default();
    for (index, mut object) in BACKLOG.objects().enumerate() {
        match object["kind"].as_str() {
            Some("Node") => object["status"]["allocatable"]["ephemeral-storage"] = json!("1Ti"),
            Some("Pod") => change_pod(index, &mut object),
            _ => {}
        }
        snapshot.add(&object).unwrap();
    }
    let features = Features::new("1.34.3", &BTreeMap::new()).unwrap();
    let mut engine = Engine::new(&snapshot, features, &Config::default()).unwrap();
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
