//! The generator: from a seed, a small untidy cluster and one drain or resize of it.
//!
//! Nodes and quotas are sized by what they have to spare, so that they are as tight as the seed says
//! whatever admission adds to the pods.

use std::fmt::Write;

use refit_model::Quantity;
use refit_testkit::Rng;
use serde_json::{Value, json};

use crate::pod::quantity;
use crate::workload::{Health, Kind, Workload};

/// On nodes and in every pod's node selector. Its value is the scenario's namespace.
pub(crate) const SCENARIO_LABEL: &str = "scenario.test/name";
pub(crate) const HOSTNAME: &str = "kubernetes.io/hostname";
pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";
pub(crate) const TAINT: &str = "dedicated";

pub(crate) struct Scenario {
    pub namespace: String,
    pub nodes: Vec<Node>,
    pub workloads: Vec<Workload>,
    pub budgets: Vec<Value>,
    /// The keys of its ResourceQuota, with what each has to spare.
    pub quota: Vec<(&'static str, Quantity)>,
    pub limit_range: Option<LimitRange>,
    pub operation: Operation,
    pub flags: Vec<&'static str>,
}

pub(crate) struct Node {
    pub name: String,
    pub zone: String,
    /// Cpu and memory.
    pub spare: [Quantity; 2],
    /// Its pods came before the taint, so they need not tolerate it.
    pub is_tainted: bool,
    pub is_cordoned: bool,
}

pub(crate) struct LimitRange {
    pub limits: Value,
    /// Whether it came after the pods, which then need not obey it.
    pub is_late: bool,
}

pub(crate) enum Operation {
    Drain(Vec<String>),
    /// The index of a workload, and the new `resources` of its container `app`.
    Resize(usize, Value),
}

impl Scenario {
    pub(crate) fn generate(seed: u64) -> Self {
        let (rng, namespace) = (&Rng::new(seed), format!("s{seed}"));
        let nodes = random_nodes(rng, &namespace);
        let mut workloads = Vec::new();
        for name in &["web", "db", "api", "cache"][..rng.in_range(2..=4)] {
            workloads.push(Workload::random(rng, &namespace, name, &nodes, &workloads));
        }
        let budgets = random_budgets(rng, &mut workloads);
        workloads.extend(rng.maybe(35, || daemon_set(&namespace)));
        let (operation, flags) = if rng.chance(55) {
            random_drain(rng, &nodes, &workloads)
        } else {
            random_resize(rng, &workloads)
        };
        let limit_range = rng.maybe(22, || random_limit_range(rng));
        if limit_range.as_ref().is_none_or(|range| range.is_late) {
            workloads.extend(rng.maybe(12, || too_large_for(&nodes, &namespace)));
        }
        let quota = rng.maybe(30, || random_quota(rng, &workloads)).unwrap_or_default();
        Self { namespace, nodes, workloads, budgets, quota, limit_range, operation, flags }
    }

    pub(crate) fn workload(&self, name: &str) -> &Workload {
        self.workloads.iter().find(|workload| workload.name == name).unwrap()
    }

    pub(crate) fn has_flag(&self, flag: &str) -> bool {
        self.flags.contains(&flag)
    }

    /// refit's arguments.
    pub(crate) fn command(&self) -> String {
        let operation = match &self.operation {
            Operation::Drain(nodes) => format!("drain {}", nodes.join(",")),
            Operation::Resize(target, resources) => {
                format!("resize {}", self.resize_arguments(*target, resources))
            }
        };
        format!("{operation} {}", self.flags.join(" "))
    }

    /// These mean the same to `refit resize` and to `kubectl set resources`.
    pub(crate) fn resize_arguments(&self, target: usize, resources: &Value) -> String {
        let Workload { kind, name, .. } = &self.workloads[target];
        let mut arguments = format!("{}/{name} -n {} -c app", kind.plural(), self.namespace);
        for (bound, amounts) in resources.as_object().unwrap() {
            let each = amounts.as_object().unwrap().iter();
            let each: Vec<_> = each.map(|(key, it)| format!("{key}={}", quantity(it))).collect();
            write!(arguments, " --{bound} {}", each.join(",")).unwrap();
        }
        arguments
    }
}

fn amount(text: &str) -> Quantity {
    text.parse().unwrap()
}

fn random_nodes(rng: &Rng, namespace: &str) -> Vec<Node> {
    let (count, zones) = (rng.pick(&[2, 3, 3, 3, 4, 4]), rng.pick(&[1, 2, 2, 3]));
    let cpu: &[&str] = if rng.chance(45) {
        &["0", "100m", "200m", "300m", "500m", "800m"]
    } else {
        &["300m", "1", "2", "3"]
    };
    let node = |index| Node {
        name: format!("{namespace}-n{index}"),
        zone: format!("{namespace}-z{}", index % zones),
        spare: [amount(rng.pick(cpu)), amount(rng.pick(&["128Mi", "512Mi", "2Gi", "2Gi", "4Gi"]))],
        is_tainted: rng.chance(12),
        is_cordoned: rng.chance(4),
    };
    (0..count).map(node).collect()
}

fn daemon_set(namespace: &str) -> Workload {
    let resources = json!({"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"cpu": "400m", "memory": "128Mi"}});
    let mut agent = Workload::plain(namespace, "agent", Kind::DaemonSet, &resources);
    agent.template["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    agent
}

/// Its pod is Pending, and takes the first room that is freed.
fn too_large_for(nodes: &[Node], namespace: &str) -> Workload {
    let cpu = nodes.iter().map(|node| node.spare[0]).max().unwrap() + amount("100m");
    let resources = json!({"requests": {"cpu": cpu}});
    Workload { pending: 1, ..Workload::plain(namespace, "batch", Kind::Deployment, &resources) }
}

/// One for a workload here and there, and sometimes one that two workloads share.
fn random_budgets(rng: &Rng, workloads: &mut [Workload]) -> Vec<Value> {
    let budget = |name: &str, selector: Value, replicas: usize| {
        let (field, value) = rng.pick(&[
            ("maxUnavailable", json!(1)),
            ("maxUnavailable", json!(1)),
            ("maxUnavailable", json!("34%")),
            ("maxUnavailable", json!(0)),
            ("minAvailable", json!(1)),
            ("minAvailable", json!("50%")),
            ("minAvailable", json!(replicas - 1)),
            ("minAvailable", json!(replicas)),
        ]);
        json!({"metadata": {"name": name}, "spec": {
            "selector": {"matchLabels": selector},
            field: value,
            "unhealthyPodEvictionPolicy": rng.maybe_pick(30, &["AlwaysAllow"]),
        }})
    };
    let mut covered: Vec<_> = workloads.iter_mut().filter(|it| !it.is_placeholder()).collect();
    let is_shared = covered.len() >= 2 && rng.chance(18);
    let mut budgets = Vec::new();
    for workload in &covered {
        let own = || budget(&workload.name, json!({"app": workload.name}), workload.homes.len());
        budgets.extend(rng.maybe(if is_shared { 15 } else { 35 }, own));
    }
    if is_shared {
        let mut replicas = 0;
        for workload in &mut covered[..2] {
            workload.template["metadata"]["labels"]["tier"] = "front".into();
            replicas += workload.homes.len();
        }
        budgets.push(budget("front", json!({"tier": "front"}), replicas));
    }
    budgets
}

fn random_quota(rng: &Rng, workloads: &[Workload]) -> Vec<(&'static str, Quantity)> {
    let keys: [(&str, &[&str]); 4] = [
        ("pods", &["0", "1", "2"]),
        ("requests.cpu", &["0", "200m", "500m", "2"]),
        ("requests.memory", &["0", "256Mi", "2Gi"]),
        ("limits.cpu", &["0", "500m", "4"]),
    ];
    // A key that some pods do not set would hide most else, so it is rare.
    let is_set = |key: &str| {
        let Some((bound, resource)) = key.split_once('.') else { return true };
        workloads.iter().all(|it| !it.resources()[bound][resource].is_null())
    };
    let keys: Vec<_> = keys.into_iter().filter(|(key, _)| rng.chance(15) || is_set(key)).collect();
    let chosen = rng.distinct(1..=keys.len().min(2), &keys).into_iter();
    chosen.map(|(key, spare)| (key, amount(rng.pick(spare)))).collect()
}

fn random_limit_range(rng: &Rng) -> LimitRange {
    let is_late = rng.chance(45);
    let most = if is_late { rng.pick(&["400m", "1", "2"]) } else { "1" };
    let limits = json!([{
        "type": "Container",
        "max": {"cpu": most},
        "defaultRequest": {"cpu": "100m", "memory": "64Mi"},
        "default": {"cpu": most, "memory": "512Mi"},
    }]);
    LimitRange { limits, is_late }
}

fn some_of(rng: &Rng, flags: &[(usize, &'static str)]) -> Vec<&'static str> {
    flags.iter().filter(|(percent, _)| rng.chance(*percent)).map(|(_, flag)| *flag).collect()
}

fn random_drain(
    rng: &Rng,
    nodes: &[Node],
    workloads: &[Workload],
) -> (Operation, Vec<&'static str>) {
    let first = rng.pick(&workloads[0].homes);
    let second = (nodes.len() > 3 && rng.chance(25)).then_some((first + 1) % nodes.len());
    let names = [first].into_iter().chain(second).map(|index| nodes[index].name.clone());
    let mut flags = some_of(
        rng,
        &[
            (55, "--allow-downtime"),
            (25, "--allow-pending"),
            (50, "--delete-emptydir-data"),
            (50, "--force"),
            (40, "--ignore-do-not-evict"),
        ],
    );
    flags.push(rng.pick(&["--deregistration-delay=0", "--deregistration-delay=1s"]));
    (Operation::Drain(names.collect()), flags)
}

fn random_resize(rng: &Rng, workloads: &[Workload]) -> (Operation, Vec<&'static str>) {
    let target = rng.in_range(0..=workloads.len() - 1);
    let workload = &workloads[target];
    let resource = rng.pick(&["cpu", "cpu", "memory"]);
    let old = &workload.resources()["requests"][resource];
    let old = quantity(old).max(amount(if resource == "cpu" { "100m" } else { "64Mi" }));
    let request = old.scaled(rng.pick(&[1, 3, 3, 4, 4, 6, 12]), 2);
    let is_guaranteed = workload.resources()["requests"] == workload.resources()["limits"];
    let limit = match rng.in_range(1..=100) {
        ..=25 => None,
        26..=85 if is_guaranteed => Some(request),
        26..=35 => Some(request),
        _ => Some(request.scaled(2, 1)),
    };
    let mut resources = json!({"requests": {resource: request}});
    if let Some(limit) = limit {
        resources["limits"] = json!({resource: limit});
    }
    // No rollout of pods that never get ready ends, whatever their size.
    let may_restart = if workload.health == Health::NeverReady { 0 } else { 45 };
    let flags = some_of(rng, &[(may_restart, "--allow-restart"), (25, "--make-room")]);
    (Operation::Resize(target, resources), flags)
}
