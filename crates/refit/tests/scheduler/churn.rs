//! Pods are created and deleted in a cluster that is too small for them, while nodes are lost, leaders
//! are killed and the API server restarts. Fewer pods do the same while requests fail.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use refit_testkit::{FaultInjector, Proxy, eventually, is_exhaustive};
use serde_json::{Value, json};

use crate::checker::{History, Lifetime, ZONE, version};
use crate::devices::{Gpus, using};
use crate::fixture::{Fixture, HOSTNAME, Replica, TIMEOUT, node, pod_path, pod_with, with};

/// The pods of one round.
const ROUND: usize = 500;
const NODES: usize = 90;
const GPUS: Gpus = Gpus("v1");

/// A pod that is not spread is deleted this many rounds after it is made.
const LIFETIME: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum PodKind {
    Spread,
    Apart,
    Port,
    Device,
    Tolerant,
    Plain,
}

fn kind_of(index: usize) -> PodKind {
    match index % 20 {
        0 | 1 => PodKind::Spread,
        2..=6 => PodKind::Apart,
        7 => PodKind::Port,
        8 => PodKind::Device,
        9..=11 => PodKind::Tolerant,
        _ => PodKind::Plain,
    }
}

/// Every third is `stable`: it is never lost, and spread pods use only those.
fn machine(index: usize) -> Vec<Value> {
    let (name, is_stable) = (format!("node-{index}"), index.is_multiple_of(3) && index < NODES);
    let labels = json!({ZONE: format!("zone-{}", index / 3 % 3), "stable": is_stable.to_string()});
    let taints = (index % 9 == 1).then(|| json!([{"key": "batch", "effect": "NoSchedule"}]));
    let node =
        with(node(&name, 8), json!({"metadata": {"labels": labels}, "spec": {"taints": taints}}));
    [node].into_iter().chain(index.is_multiple_of(2).then(|| GPUS.slice(&name, 2))).collect()
}

fn arrival(index: usize) -> Vec<Value> {
    let (name, app) = (format!("pod-{index}"), format!("{}-{}", kind_of(index) as u8, index / 250));
    let (selector, millicores) =
        (json!({"matchLabels": {"app": app}}), 100 + 50 * (index * 7 % 13));
    let spec = match kind_of(index) {
        PodKind::Spread => {
            json!({"nodeSelector": {"stable": "true"}, "topologySpreadConstraints": [{"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}]})
        }
        PodKind::Apart => {
            json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": HOSTNAME, "labelSelector": selector}]}}})
        }
        PodKind::Device => using(&name),
        PodKind::Tolerant => json!({"tolerations": [{"key": "batch", "operator": "Exists"}]}),
        PodKind::Port | PodKind::Plain => json!({}),
    };
    let millicores =
        if kind_of(index) == PodKind::Spread { 10 } else { millicores.try_into().unwrap() };
    let mut pod =
        with(pod_with(&name, millicores, spec), json!({"metadata": {"labels": {"app": app}}}));
    if kind_of(index) == PodKind::Port {
        pod["spec"]["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80}]);
    }
    [pod]
        .into_iter()
        .chain((kind_of(index) == PodKind::Device).then(|| GPUS.claim(&name, json!({}))))
        .collect()
}

struct Churn {
    fixture: Fixture,
    history: Mutex<History>,
}

#[test]
fn nothing_is_overcommitted_or_allocated_twice_through_churn_and_faults() {
    let churn = Churn::start();
    let fixture = &churn.fixture;
    let start = || {
        fixture.replica(
            fixture.cluster.kubeconfig(),
            json!({}),
            &["--authorization-always-allow-paths=/metrics"],
        )
    };
    let (mut replicas, mut _api_server) = ([start(), start()], None);
    let mut was_ever_full = false;

    // The first eight rounds have every kind of fault.
    let rounds = if is_exhaustive() { 20 } else { 8 };
    for round in 0..rounds {
        let leader = await_leader(&replicas);
        was_ever_full |= replicas[leader]
            .metric(r#"scheduler_unschedulable_pods{plugin="NodeResourcesFit""#)
            > 0;
        churn.run_round(round, || match round {
            4 | 14 => {
                replicas[leader].process.end("KILL");
                replicas[leader] = start();
            }
            5 | 11 | 16 => churn.replace_nodes(round),
            _ => {}
        });
        if round == 6 {
            _api_server = Some(fixture.cluster.restart_api_server(Duration::from_secs(2)));
        }
    }
    churn.check(rounds);
    assert!(was_ever_full, "the test was too easy");
}

#[test]
fn nothing_is_overcommitted_or_allocated_twice_when_replies_are_lost_late_or_errors() {
    let (churn, faults) = (Churn::start(), FaultInjector::new(70));
    let proxy = Proxy::start(&churn.fixture.cluster, faults.clone()).unwrap();
    let scheduler = [churn.fixture.scheduler_at(proxy.kubeconfig(), json!({}))];
    await_leader(&scheduler);
    (0..LIFETIME).for_each(|round| churn.run_round(round, || ()));
    churn.check(LIFETIME);
    assert!(faults.count() > 100);
}

fn await_leader(replicas: &[Replica]) -> usize {
    eventually("a leader", TIMEOUT, || {
        replicas
            .iter()
            .position(|replica| replica.metric(r#"scheduler_cache_size{type="nodes"}"#) > 0)
    })
}

impl Churn {
    fn start() -> Self {
        let churn = Self { fixture: Fixture::start(), history: Mutex::default() };
        churn.fixture.store(&GPUS.class());
        churn.add_nodes(0..NODES);
        churn
    }

    /// The disturbance comes with binds under way.
    fn run_round(&self, round: usize, disturb: impl FnOnce()) {
        let arrivals: Vec<Value> = (round * ROUND..(round + 1) * ROUND).flat_map(arrival).collect();
        thread::scope(|scope| {
            scope.spawn(|| round.checked_sub(LIFETIME).map(|old| self.delete_round(old)));
            let (early, late) = arrivals.split_at(ROUND / 2);
            self.fixture.store_all(early);
            disturb();
            self.fixture.store_all(late);
        });
    }

    /// Makes room for the pods of the last two rounds, and has the checker replay all.
    fn check(&self, rounds: usize) {
        let fixture = &self.fixture;
        (rounds - LIFETIME..rounds - 2).for_each(|round| self.delete_round(round));
        eventually("every pod that is left to be bound", TIMEOUT, || {
            (fixture.get("/api/v1/pods?fieldSelector=spec.nodeName=&limit=1")["items"] == json!([]))
                .then_some(())
        });

        let mut history = self.history.lock().unwrap();
        let survivors = |path| {
            fixture.get(path)["items"]
                .as_array()
                .unwrap()
                .clone()
                .into_iter()
                .map(|object| Lifetime { object, deleted: None })
        };
        history.pods.extend(survivors("/api/v1/pods"));
        history.claims.extend(survivors("/apis/resource.k8s.io/v1/resourceclaims"));
        let bound = history
            .pods
            .iter()
            .filter(|lifetime| lifetime.object["spec"]["nodeName"].is_string())
            .count();
        assert_eq!(history.pods.len(), rounds * ROUND);
        assert!(bound > rounds * ROUND / 2, "the test was too easy: {bound} pods were bound");
        assert_eq!(history.faults(), Vec::<String>::new());
    }

    fn add_nodes(&self, indexes: impl Iterator<Item = usize>) {
        let stored = self.fixture.store_all(&indexes.flat_map(machine).collect::<Vec<_>>());
        self.history
            .lock()
            .unwrap()
            .nodes
            .extend(stored.into_iter().filter(|object| object["kind"] == "Node"));
    }

    /// Their pods are left behind until their time is up, as they are until the garbage collector comes.
    fn replace_nodes(&self, round: usize) {
        let lost = [2, 3, 4].map(|offset| (round + offset) * 3 + 2);
        for object in lost.into_iter().flat_map(machine) {
            self.fixture.remove(&object);
        }
        self.add_nodes((0..3).map(|index| NODES + 3 * round + index));
    }

    fn delete_round(&self, round: usize) {
        let indexes: Vec<usize> = (round * ROUND..(round + 1) * ROUND)
            .filter(|index| kind_of(*index) != PodKind::Spread)
            .collect();
        thread::scope(|scope| {
            for share in indexes.chunks(ROUND / 4) {
                scope.spawn(|| share.iter().for_each(|index| self.delete_pod(*index)));
            }
        });
    }

    /// It also plays the claim controller.
    fn delete_pod(&self, index: usize) {
        let pod = self.delete_recorded(&pod_path(&format!("pod-{index}")));
        self.history.lock().unwrap().pods.push(pod);
        if kind_of(index) == PodKind::Device {
            let path =
                format!("/apis/resource.k8s.io/v1/namespaces/default/resourceclaims/pod-{index}");
            let claim = self.delete_recorded(&path);
            let unprotected = json!({"metadata": {"finalizers": null}});
            drop(
                self.fixture
                    .send("PATCH", &path, "application/merge-patch+json", Some(&unprotected))
                    .unwrap(),
            );
            self.history.lock().unwrap().claims.push(claim);
        }
    }

    /// The precondition makes sure that the object was last written as it is recorded.
    fn delete_recorded(&self, path: &str) -> Lifetime {
        loop {
            let object = self.fixture.get(path);
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"resourceVersion": object["metadata"]["resourceVersion"]}});
            match self.fixture.send("DELETE", path, "application/json", Some(&options)).unwrap() {
                (409, _) => {}
                (200, deleted) => return Lifetime { object, deleted: Some(version(&deleted)) },
                (status, body) => panic!("deleting {path} returned {status}: {body}"),
            }
        }
    }
}
