//! Compares an engine that has followed many changes with one built from the resulting objects.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use refit_engine::{Config, Decision, Engine, PluginSet, PodId};
use refit_model::objects::{Node, Pod, parse};
use refit_model::snapshot::Snapshot;
use refit_model::{Features, Kind, ObjectRef};
use refit_testkit::{Scenario, Scope, Topic, Version};
use serde_json::{Value, json};

const SEQUENCES: u64 = 30;
const STEPS: usize = 120;
const STEPS_PER_COMPARISON: usize = 20;
const PROBES: usize = 6;

/// Without images: of two sizes for one image, the engine keeps the first that it heard of.
const SCOPE: Scope = Scope {
    version: Version::V1_34,
    alpha: true,
    topics: &[
        Topic::Taints,
        Topic::NodeAffinity,
        Topic::Ports,
        Topic::PodAffinity,
        Topic::Spread,
        Topic::Owners,
        Topic::Volumes,
        Topic::Devices,
        Topic::Preemption,
    ],
};

struct Follower {
    engine: Engine,
    objects: BTreeMap<ObjectRef, Value>,
}

fn features() -> Features {
    let gates =
        Scope::ALPHA_GATES.iter().map(|&gate| (gate.to_owned(), gate != "StorageCapacityScoring"));
    Features::new(SCOPE.version.release(), &gates.collect()).unwrap()
}

fn fresh_engine<'a>(objects: impl Iterator<Item = &'a Value>) -> Engine {
    let mut snapshot = Snapshot::default();
    objects.for_each(|object| snapshot.add(object).unwrap());
    Engine::new(&snapshot, features(), &Config::default()).unwrap()
}

impl Follower {
    fn change(&mut self, key: &ObjectRef, new: Option<&Value>) {
        let old = match new {
            Some(new) => self.objects.insert(key.clone(), new.clone()),
            None => self.objects.remove(key),
        };
        let Some(kind) = new.or(old.as_ref()).and_then(Kind::of) else { return };
        match kind {
            Kind::Node => {
                let nominees = self
                    .objects
                    .values_mut()
                    .filter(|pod| new.is_none() && pod["status"]["nominatedNodeName"] == key.name);
                nominees.for_each(|pod| pod["status"]["nominatedNodeName"] = "".into());
                let node = new.map(|new| parse::<Node>(new).unwrap().for_scheduling());
                self.engine.change_nodes([(key.name.clone(), node)].into());
            }
            Kind::Pod => {
                match new.map(|new| parse::<Pod>(new).unwrap()).filter(|pod| !pod.is_finished()) {
                    // The engine never unmarks a victim, so replace a pod whose condition may have
                    // gone.
                    Some(pod) if old.is_none_or(|old| old["status"]["conditions"].is_null()) => {
                        _ = self.engine.set_pod(pod)
                    }
                    pod => {
                        self.engine
                            .find_pod(&key.namespace, &key.name)
                            .into_iter()
                            .for_each(|old| self.engine.drop_pod(old));
                        pod.into_iter().for_each(|pod| _ = self.engine.set_pod(pod));
                    }
                }
            }
            Kind::ResourceClaimTemplate | Kind::PriorityClass => {}
            _ => self.engine.change_object(kind, old.as_ref(), new).unwrap(),
        }
    }
}

/// Every node's reasons or scores.
fn judgement(engine: &mut Engine, pod: &ObjectRef) -> Value {
    let explanation = engine.explain(engine.find_pod(&pod.namespace, &pod.name).unwrap());
    let nodes: BTreeMap<_, _> = explanation
        .nodes
        .iter()
        .map(|node| {
            (&node.name, json!([node.reasons.iter().collect::<BTreeSet<_>>(), node.scores]))
        })
        .collect();
    json!([explanation.status.is_some(), explanation.preemption.is_some(), nodes])
}

fn rejected_by(engine: &mut Engine, pod: PodId) -> Option<PluginSet> {
    match engine.decide(pod) {
        Ok(Decision::Fails(failure)) if failure.preemption.is_none() => Some(failure.plugins),
        _ => None,
    }
}

#[test]
fn a_live_engine_decides_as_a_fresh_one_and_wakes_every_pod_that_has_come_to_fit() {
    let woken: usize = (0..SEQUENCES).map(follow).sum();
    assert!(woken > 20, "only {woken} pods came to fit");
}

#[test]
fn a_pod_at_an_attach_limit_is_woken_when_another_pods_claim_goes() {
    let object = |kind: Kind, name: &str, mut fields: Value| {
        (fields["apiVersion"], fields["kind"]) = (json!(kind.api_version()), json!(kind.name()));
        (fields["metadata"]["name"], fields["metadata"]["namespace"]) =
            (json!(name), json!("shop"));
        fields
    };
    let with_disk = |name: &str, node: &str| {
        let bound = json!({"annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
        let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
        [
            object(
                Kind::PersistentVolumeClaim,
                name,
                json!({"metadata": bound, "spec": {"volumeName": name}}),
            ),
            object(
                Kind::PersistentVolume,
                name,
                json!({"spec": {"csi": {"driver": "disks", "volumeHandle": name}}}),
            ),
            object(Kind::Pod, name, json!({"spec": {"nodeName": node, "volumes": volumes}})),
        ]
    };
    let drivers = json!([{"name": "disks", "allocatable": {"count": 1}}]);
    let node = [
        object(Kind::Node, "a", json!({"status": {"allocatable": {"pods": "9"}}})),
        object(Kind::CSINode, "a", json!({"spec": {"drivers": drivers}})),
    ];
    let (holder, waiter) = (with_disk("holder", "a"), with_disk("waiter", ""));
    let mut follower = Follower { engine: fresh_engine([].iter()), objects: BTreeMap::new() };
    node.iter()
        .chain(&holder)
        .chain(&waiter)
        .for_each(|one| follower.change(&ObjectRef::of(one), Some(one)));
    let pod = follower.engine.find_pod("shop", "waiter").unwrap();
    let plugins = rejected_by(&mut follower.engine, pod).unwrap();
    follower.engine.take_events();

    follower.change(&ObjectRef::of(&holder[0]), None);
    let engine = &mut follower.engine;
    assert!(engine.best_fit(pod).is_some());
    assert!(engine.take_events().iter().any(|event| engine.may_help(event, pod, plugins)));
}

/// The objects of two scenarios share their names, so one's are updates of the other's.
fn follow(seed: u64) -> usize {
    let ([one, other], mut rng) = (
        [seed, seed + SEQUENCES].map(|seed| Scenario::generate(SCOPE, seed)),
        Rng::with_seed(seed),
    );
    let mut follower = Follower { engine: fresh_engine([].iter()), objects: BTreeMap::new() };
    let mut start = [&Scenario::namespaces(), &one.objects, &one.arrivals[..PROBES]].concat();
    rng.shuffle(&mut start);
    start.iter().for_each(|object| follower.change(&ObjectRef::of(object), Some(object)));

    let probes: Vec<ObjectRef> = one.arrivals[..PROBES].iter().map(ObjectRef::of).collect();
    let relabelled = Scenario::namespaces().into_iter().map(|mut namespace| {
        namespace["metadata"].as_object_mut().unwrap().remove("labels");
        namespace
    });
    let mut changes =
        [Scenario::namespaces(), relabelled.collect(), one.objects, other.objects].concat();
    changes.retain(|object| !probes.contains(&ObjectRef::of(object)));
    let mut woken = 0;
    for step in 0..STEPS {
        let engine = &mut follower.engine;
        let ids: Vec<PodId> =
            probes.iter().filter_map(|pod| engine.find_pod(&pod.namespace, &pod.name)).collect();
        let unschedulable: Vec<_> =
            ids.into_iter().filter_map(|pod| Some((pod, rejected_by(engine, pod)?))).collect();
        engine.take_events();

        let object = &changes[rng.usize(..changes.len())];
        follower.change(&ObjectRef::of(object), (rng.u8(..3) > 0).then_some(object));
        let context = format!("seed {seed}, step {step}, after {}", ObjectRef::of(object));

        let engine = &mut follower.engine;
        let events = engine.take_events();
        for (pod, plugins) in unschedulable {
            if engine.best_fit(pod).is_some() {
                let is_woken = events
                    .iter()
                    .any(|event| event.concerns(plugins) && engine.may_help(event, pod, plugins));
                assert!(
                    is_woken,
                    "{} sleeps on, rejected by {:?}: {context}",
                    engine.pod_name(pod),
                    plugins.names().collect::<Vec<_>>()
                );
                woken += 1;
            }
        }
        if (step + 1).is_multiple_of(STEPS_PER_COMPARISON) {
            let mut fresh = fresh_engine(follower.objects.values());
            for probe in &probes {
                assert_eq!(
                    judgement(engine, probe),
                    judgement(&mut fresh, probe),
                    "{probe}: {context}"
                );
            }
        }
    }
    woken
}
