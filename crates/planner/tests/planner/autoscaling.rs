//! What the operator decides for node pools.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use refit_model::objects::PackedPod;
use refit_model::pool::{AutoscalingLimits, InstanceType, Machine, Pool, Price, Provider, ZONE};
use refit_model::{Code, Kind, Quantity};
use refit_planner::autoscale::{Assessment, Autoscaler, NodeTemplate, Policy};
use refit_planner::pool::Inventory;
use refit_providers::REGISTRY;
use serde_json::{Value, json};

use crate::fixture::{Fixture, asking, pod};

struct Scenario {
    fixture: Fixture,
    inventory: Inventory,
    policies: BTreeMap<String, Policy>,
}

impl Scenario {
    fn new() -> Self {
        let size = |cores: i64| InstanceType {
            name: format!("cores{cores}"),
            cpu: Quantity::from_millis(cores * 1000),
            memory: format!("{}Gi", cores * 2).parse().unwrap(),
            ..InstanceType::default()
        };
        let inventory = Inventory {
            provider: Some(Provider::Aks),
            sizes: [2, 8].map(size).into(),
            ..Inventory::new(REGISTRY, None)
        };
        Self { fixture: Fixture::empty(), inventory, policies: BTreeMap::new() }
    }

    /// Of 0 to 5 nodes, which are named like `small0`. Those that it has are of two cores.
    fn pool(&mut self, name: &str, size: &str, count: u32) -> (&mut Pool, &mut Policy) {
        for number in 0..count {
            let node = format!("{name}{number}");
            let status = &mut self
                .fixture
                .add_node(&node, json!({"agentpool": name}))
                .object(&node)["status"];
            status["conditions"] = json!([{"type": "Ready", "status": "True"}]);
        }
        let pool = Pool { name: name.into(), size: size.into(), count, ..Pool::default() };
        self.inventory.pools.push(pool);
        let policy = Policy {
            bounds: AutoscalingLimits { min: 0, max: 5 },
            acts: true,
            may_grow: true,
            expects_nodes: true,
            price: None,
            provision_timeout: Duration::from_mins(15),
            utilization_percent: 50,
            unneeded: BTreeSet::new(),
            failed_drains: BTreeSet::new(),
            observed_template: None,
            declared_template: NodeTemplate::default(),
        };
        (
            self.inventory.pools.last_mut().unwrap(),
            self.policies.entry(name.into()).or_insert(policy),
        )
    }

    fn policy(&mut self, pool: &str) -> &mut Policy {
        self.policies.get_mut(pool).unwrap()
    }

    fn pending(&mut self, count: usize, spec: &Value) -> &mut Self {
        let refused = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
        for _ in 0..count {
            let (name, mut object) = (format!("p{}", self.fixture.objects.len()), pod("p", spec));
            object["status"] = json!({"conditions": [refused]});
            self.fixture.add(Kind::Pod, &name, object);
        }
        self
    }

    fn assess(&self) -> Assessment {
        let (mut snapshot, objects) = (self.fixture.snapshot(), self.fixture.objects.iter());
        snapshot.pods.clear();
        let pods = objects.filter(|object| object["kind"] == "Pod");
        let autoscaler = Autoscaler {
            snapshot,
            pods: pods.map(|pod| PackedPod::new(pod.clone()).unwrap().into()).collect(),
            inventory: self.inventory.clone(),
            policies: self.policies.clone(),
            stuck: BTreeSet::new(),
            now: "2026-01-01T12:00:00Z".parse().unwrap(),
        };
        autoscaler.assess(true).unwrap()
    }

    /// Like `small=3`.
    fn scale_ups(&self) -> String {
        let pools = self.assess().pools.into_iter();
        let scale_ups =
            pools.filter_map(|(name, pool)| Some(format!("{name}={}", pool.target_size?)));
        scale_ups.collect::<Vec<_>>().join(" ")
    }

    /// The first reason why each node of the pool stays, in the order of their names.
    fn unremovable_codes(&self, pool: &str) -> Vec<&'static str> {
        let mut unremovable_reasons =
            self.assess().pools.remove(pool).unwrap().unremovable_reasons.unwrap();
        unremovable_reasons.sort_by_key(|(name, _)| name.clone());
        unremovable_reasons
            .iter()
            .map(|(_, why)| why.first().map_or("", |first| first.code.into()))
            .collect()
    }
}

#[test]
fn upcoming_nodes_count_until_they_time_out() {
    let mut scenario = Scenario::new();
    scenario.pool("small", "cores2", 1);
    scenario.pending(4, &asking("1500m", json!({})));
    assert_eq!(scenario.scale_ups(), "small=4");
    scenario.inventory.pools[0].count = 4;
    assert_eq!(scenario.scale_ups(), "");

    scenario.pool("large", "cores8", 0);
    assert_eq!(scenario.scale_ups(), "");
    (scenario.policy("small").expects_nodes, scenario.policy("small").may_grow) = (false, false);
    assert_eq!(scenario.scale_ups(), "large=1");
}

#[test]
fn a_pool_stays_within_its_bounds_and_says_so() {
    let mut scenario = Scenario::new();
    scenario.pool("small", "cores2", 1).1.bounds.min = 2;
    assert_eq!(scenario.scale_ups(), "small=2");
    scenario.pending(7, &asking("1500m", json!({})));
    assert_eq!(
        (scenario.scale_ups(), scenario.assess().unschedulable.len()),
        ("small=5".into(), 2)
    );
    scenario.inventory.pools[0].count = 5;
    assert_eq!(scenario.assess().unschedulable[0].1, "pool small is at its maximum of 5");
}

#[test]
fn the_pool_that_wastes_least_is_chosen_or_else_the_cheapest() {
    let mut scenario = Scenario::new();
    scenario.pool("large", "cores8", 0);
    scenario.pool("small", "cores2", 0);
    scenario.pending(1, &asking("1500m", json!({})));
    assert_eq!(scenario.scale_ups(), "small=1");
    (scenario.policy("small").price, scenario.policy("large").price) =
        (Some(Price(9)), Some(Price(3)));
    assert_eq!(scenario.scale_ups(), "large=1");
    scenario.policy("large").acts = false;
    assert_eq!(scenario.scale_ups(), "small=1");
}

#[test]
fn an_empty_pool_is_known_by_its_labels_taints_zones_and_devices() {
    let scale_ups = |spec: Value| {
        let mut scenario = Scenario::new();
        scenario.pool("plain", "cores8", 0).0.zones = vec!["east".into()];
        let (pool, policy) = scenario.pool("special", "cores2", 0);
        pool.zones = vec!["west".into()];
        pool.labels.insert("kind".into(), String::new());
        pool.taints
            .push(serde_json::from_value(json!({"key": "kind", "effect": "NoSchedule"})).unwrap());
        policy.declared_template.allocatable.insert("example.com/gpu".into(), "1".parse().unwrap());
        scenario.pending(2, &spec).scale_ups()
    };
    let tolerant = |mut spec: Value| {
        spec["tolerations"] = json!([{"key": "kind", "operator": "Exists"}]);
        spec
    };
    let selecting = |labels: Value| asking("500m", json!({"nodeSelector": labels}));
    let gpu = json!({"example.com/gpu": "1"});
    let with_gpu =
        json!({"containers": [{"name": "app", "resources": {"requests": gpu, "limits": gpu}}]});
    assert_eq!(scale_ups(selecting(json!({}))), "plain=1");
    assert_eq!(scale_ups(selecting(json!({"kind": ""}))), "");
    assert_eq!(scale_ups(tolerant(selecting(json!({"kind": ""})))), "special=1");
    assert_eq!(scale_ups(tolerant(selecting(json!({ZONE: "east"})))), "plain=1");
    assert_eq!(scale_ups(tolerant(with_gpu)), "special=2");
}

#[test]
fn a_daemon_set_takes_its_share_of_each_new_node() {
    let mut scenario = Scenario::new();
    scenario.pool("small", "cores2", 1);
    scenario.fixture.add_deployment("full", &asking("2", json!({})), &["small0"]);
    assert_eq!(scenario.pending(2, &asking("1", json!({}))).scale_ups(), "small=2");
    let template = json!({"spec": asking("100m", json!({}))});
    scenario.fixture.add(Kind::DaemonSet, "agent", json!({"spec": {"template": template}}));
    assert_eq!(scenario.scale_ups(), "small=3");
}

#[test]
fn an_expendable_or_delayed_pod_gets_no_node() {
    let mut scenario = Scenario::new();
    scenario.pool("small", "cores2", 0);
    assert_eq!(scenario.pending(1, &asking("1", json!({"priority": -11}))).scale_ups(), "");
    scenario.pending(1, &asking("1", json!({})));
    for (delay, scale_ups) in [("61s", ""), ("60s", "small=1")] {
        let metadata = &mut scenario.fixture.object("p1")["metadata"];
        metadata["creationTimestamp"] = "2026-01-01T11:59:00Z".into();
        metadata["annotations"] =
            json!({"cluster-autoscaler.kubernetes.io/pod-scale-up-delay": delay});
        assert_eq!(scenario.scale_ups(), scale_ups);
    }
}

#[test]
fn two_nodes_do_not_count_on_the_same_room() {
    let mut scenario = Scenario::new();
    scenario.pool("small", "cores2", 3);
    scenario.fixture.add_deployment(
        "web",
        &asking("900m", json!({})),
        &["small0", "small1", "small2"],
    );
    assert_eq!(scenario.unremovable_codes("small"), ["", "NoPlaceToMovePods", "NoPlaceToMovePods"]);
    scenario.policy("small").unneeded.insert("small2".into());
    assert_eq!(scenario.unremovable_codes("small"), ["NoPlaceToMovePods", "NoPlaceToMovePods", ""]);
    scenario.policy("small").failed_drains = ["small0".into(), "small2".into()].into();
    assert_eq!(scenario.unremovable_codes("small"), ["NoPlaceToMovePods", "", "NoPlaceToMovePods"]);
    scenario.policy("small").bounds.min = 3;
    assert_eq!(scenario.unremovable_codes("small"), ["NodeGroupMinSizeReached"; 3]);
}

#[test]
fn a_pool_that_another_autoscaler_has_is_refused() {
    let mut scenario = Scenario::new();
    scenario.pool("small", "cores2", 1);
    let refusal =
        |scenario: &Scenario| scenario.assess().pools["small"].refusal.as_ref().map(|why| why.code);
    assert_eq!(refusal(&scenario), None);
    let taint =
        json!({"key": "DeletionCandidateOfClusterAutoscaler", "effect": "PreferNoSchedule"});
    scenario.fixture.object("small0")["spec"] = json!({"taints": [taint]});
    assert_eq!(refusal(&scenario), Some(Code::ManagedElsewhere));
}

#[test]
fn a_label_on_only_one_node_triggers_no_scale_up() {
    let mut scenario = Scenario::new();
    scenario.pool("small", "cores2", 2);
    scenario.fixture.object("small1")["metadata"]["labels"]["special"] = "yes".into();
    scenario.policy("small").declared_template.labels.insert("special".into(), "yes".into());
    scenario.pending(2, &asking("2", json!({"nodeSelector": {"special": "yes"}})));
    assert_eq!((scenario.scale_ups(), scenario.assess().unschedulable.len()), (String::new(), 1));
}

#[test]
fn a_scale_up_adds_to_the_existing_machines() {
    let mut scenario = Scenario::new();
    scenario.pool("small", "cores2", 3).1.expects_nodes = false;
    scenario.fixture.add_deployment(
        "full",
        &asking("2", json!({})),
        &["small0", "small1", "small2"],
    );
    scenario.pending(1, &asking("1", json!({})));
    for (count, nodes, target_size) in [
        (1, &["small0"][..], "small=2"),
        (4, &["small0", "small1", "small2"], "small=4"),
        (4, &["small0", "small1", "small2", "never-joined"], "small=5"),
    ] {
        let machine =
            |node: &&str| Machine { name: (*node).into(), node: (*node).into(), provider_id: None };
        scenario.inventory.machines.insert("small".into(), nodes.iter().map(machine).collect());
        scenario.inventory.pools[0].count = count;
        assert_eq!(scenario.scale_ups(), target_size);
    }
}
