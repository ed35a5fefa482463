//! A scenario's workloads: their random traits, and their manifests.

use refit_testkit::{Rng, merge};
use serde_json::{Value, json};

use crate::pod::WORKLOAD;
use crate::scenario::{HOSTNAME, Node, SCENARIO_LABEL, TAINT, ZONE};

pub(crate) const MESH_LABEL: &str = "mesh";
pub(crate) const PLACEHOLDER: &str = "placeholder";
pub(crate) const PRIORITIES: [(&str, i32); 2] = [(PLACEHOLDER, -10), ("high", 1000)];
pub(crate) const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Deployment,
    StatefulSet,
    DaemonSet,
    Pod,
}

impl Kind {
    pub(crate) fn plural(self) -> String {
        format!("{self:?}s").to_lowercase()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Health {
    Ready,
    /// The probe of that replica fails.
    OneUnready(usize),
    NeverReady,
}

pub(crate) struct Workload {
    pub name: String,
    pub kind: Kind,
    /// Its pods' labels, annotations and spec.
    pub template: Value,
    /// The rest of its spec, but for its selector and replicas.
    pub spec: Value,
    /// The index of the node that each replica starts on.
    pub homes: Vec<usize>,
    /// How many more replicas it has, which fit nowhere.
    pub pending: usize,
    /// The node label that ties each replica's volume to its home, if it has volumes.
    pub volume_topology: Option<&'static str>,
    pub has_service: bool,
    pub health: Health,
}

impl Workload {
    /// One container `app` with these resources, and no other trait.
    pub(crate) fn plain(namespace: &str, name: &str, kind: Kind, resources: &Value) -> Self {
        let template = json!({
            "metadata": {"labels": {"app": name}, "annotations": {WORKLOAD: name}},
            "spec": {
                "nodeSelector": {SCENARIO_LABEL: namespace},
                "containers": [{"name": "app", "image": "app", "resources": resources}],
            },
        });
        Self {
            name: name.to_owned(),
            kind,
            template,
            spec: json!({}),
            homes: Vec::new(),
            pending: 0,
            volume_topology: None,
            has_service: false,
            health: Health::Ready,
        }
    }

    pub(crate) fn random(
        rng: &Rng,
        namespace: &str,
        name: &str,
        nodes: &[Node],
        earlier: &[Self],
    ) -> Self {
        let kind = match rng.in_range(1..=100) {
            ..=64 => Kind::Deployment,
            65..=95 => Kind::StatefulSet,
            _ => Kind::Pod,
        };
        let mut this = Self::plain(namespace, name, kind, &random_resources(rng));
        let replicas = if kind == Kind::Pod { 1 } else { rng.pick(&[1, 1, 2, 2, 2, 3, 3, 4]) };
        this.choose_strategy(rng);
        this.choose_placement(rng, replicas, nodes, earlier);
        this.choose_storage(rng);
        this.choose_pod_traits(rng);
        this.has_service = kind != Kind::Pod && rng.chance(25);
        this.health = match rng.in_range(1..=100) {
            ..=14 => Health::OneUnready(rng.in_range(0..=this.homes.len() - 1)),
            15..=18 if kind == Kind::Deployment => Health::NeverReady,
            _ => Health::Ready,
        };
        this
    }

    fn choose_strategy(&mut self, rng: &Rng) {
        let rolling = |surge, unavailable| json!({"strategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}});
        self.spec = match (self.kind, rng.in_range(1..=100)) {
            (Kind::Deployment, ..=10) => json!({"strategy": {"type": "Recreate"}}),
            (Kind::Deployment, 11..=20) => rolling(0, 1),
            (Kind::Deployment, 21..=30) => rolling(1, 1),
            (Kind::Deployment, 31..=35) => json!({"paused": true}),
            (Kind::StatefulSet, ..=35) => json!({"podManagementPolicy": "Parallel"}),
            (Kind::StatefulSet, 36..=45) => json!({"updateStrategy": {"type": "OnDelete"}}),
            (Kind::StatefulSet, 46..=55) => {
                json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}})
            }
            _ => json!({}),
        };
    }

    /// The homes follow the rule, as far as a scheduler would have had to.
    fn choose_placement(&mut self, rng: &Rng, replicas: usize, nodes: &[Node], earlier: &[Self]) {
        let all: Vec<usize> = (0..nodes.len()).collect();
        let shuffled = rng.distinct(all.len()..=all.len(), &all);
        let apart: Vec<usize> = shuffled.iter().copied().take(replicas).collect();
        let among = |homes: &[usize]| rng.several(replicas..=replicas, |_| rng.pick(homes));
        let term = |app: &str, key: &str| json!([{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}]);
        let required = |kind: &str, terms: Value| json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": terms}}});
        let other = earlier.first();
        let (homes, rule) = match rng.in_range(1..=100) {
            ..=12 => {
                self.pending = usize::from(self.kind == Kind::Deployment && replicas > nodes.len());
                (apart, required("podAntiAffinity", term(&self.name, HOSTNAME)))
            }
            13..=18 => {
                let port = 8000 + earlier.len();
                self.container()["ports"] = json!([{"containerPort": port, "hostPort": port}]);
                (apart, json!({}))
            }
            19..=38 => {
                let spread = json!({
                    "maxSkew": 1,
                    "topologyKey": rng.pick(&[ZONE, HOSTNAME]),
                    "whenUnsatisfiable": rng.pick(&["DoNotSchedule", "DoNotSchedule", "ScheduleAnyway"]),
                    "labelSelector": {"matchLabels": {"app": self.name}},
                    "nodeTaintsPolicy": rng.maybe_pick(30, &["Honor"]),
                    "matchLabelKeys": rng.maybe(30, || ["pod-template-hash"]),
                });
                // Neighbouring nodes are in different zones.
                let first = rng.pick(&all);
                let homes = (first..first + replicas).map(|node| node % nodes.len());
                (homes.collect(), json!({"topologySpreadConstraints": [spread]}))
            }
            39..=46 => {
                let zone = &nodes[rng.pick(&all)].zone;
                let homes: Vec<_> = all.into_iter().filter(|it| nodes[*it].zone == *zone).collect();
                (among(&homes), json!({"nodeSelector": {ZONE: zone}}))
            }
            47..=54 if let Some(other) = other => {
                let terms = term(&other.name, rng.pick(&[ZONE, HOSTNAME]));
                (among(&other.homes), required("podAffinity", terms))
            }
            55..=60 if let Some(other) = other.filter(|it| it.homes.len() < nodes.len()) => {
                let free: Vec<_> = all.into_iter().filter(|it| !other.homes.contains(it)).collect();
                (among(&free), required("podAntiAffinity", term(&other.name, HOSTNAME)))
            }
            _ => (among(&all), json!({})),
        };
        self.homes = homes;
        merge(&mut self.template["spec"], rule);
    }

    fn choose_storage(&mut self, rng: &Rng) {
        let has_claims = match self.kind {
            Kind::StatefulSet => rng.chance(55),
            Kind::Deployment => self.homes.len() == 1 && self.pending == 0 && rng.chance(20),
            Kind::DaemonSet | Kind::Pod => false,
        };
        let source = if has_claims {
            self.volume_topology = Some(rng.pick(&[ZONE, ZONE, ZONE, HOSTNAME]));
            json!({"persistentVolumeClaim": {"claimName": self.claim_name(0)}})
        } else if rng.chance(10) {
            rng.pick(&[json!({"emptyDir": {}}), json!({"hostPath": {"path": "/srv/data"}})])
        } else {
            return;
        };
        self.container()["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
        let mut volume = json!({"name": "data"});
        merge(&mut volume, source);
        self.template["spec"]["volumes"] = json!([volume]);
    }

    fn choose_pod_traits(&mut self, rng: &Rng) {
        if rng.chance(15) {
            self.container()["resizePolicy"] =
                json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]);
        }
        let template = &mut self.template;
        if let Some(style) = rng.maybe_pick(30, &["container", "native"]) {
            template["metadata"]["labels"][MESH_LABEL] = style.into();
        }
        if rng.chance(4) {
            template["metadata"]["annotations"][SAFE_TO_EVICT] = "false".into();
        }
        if rng.chance(40) {
            template["spec"]["tolerations"] = json!([{"key": TAINT, "operator": "Exists"}]);
        }
        if let Some((class, _)) = rng.maybe_pick(12, &PRIORITIES) {
            template["spec"]["priorityClassName"] = class.into();
        }
    }

    fn container(&mut self) -> &mut Value {
        &mut self.template["spec"]["containers"][0]
    }

    pub(crate) fn resources(&self) -> &Value {
        &self.template["spec"]["containers"][0]["resources"]
    }

    /// Such pods exist to be preempted.
    pub(crate) fn is_placeholder(&self) -> bool {
        self.template["spec"]["priorityClassName"] == PLACEHOLDER
    }

    pub(crate) fn claim_name(&self, replica: usize) -> String {
        format!("data-{}-{replica}", self.name)
    }

    /// With only the replicas that have homes, and not yet paused, which would keep it from starting.
    pub(crate) fn manifest(&self) -> Value {
        let mut template = self.template.clone();
        if self.kind == Kind::Pod {
            template["metadata"]["name"] = self.name.as_str().into();
            return template;
        }
        let mut spec = self.spec.clone();
        spec.as_object_mut().unwrap().remove("paused");
        if self.kind == Kind::StatefulSet && self.volume_topology.is_some() {
            template["spec"]["volumes"].take();
            spec["volumeClaimTemplates"] =
                json!([{"metadata": {"name": "data"}, "spec": claim_spec()}]);
        }
        if self.kind != Kind::DaemonSet {
            spec["replicas"] = self.homes.len().into();
        }
        merge(&mut spec, json!({"selector": {"matchLabels": {"app": self.name}}}));
        spec["template"] = template;
        json!({"metadata": {"name": self.name}, "spec": spec})
    }
}

pub(crate) fn claim_spec() -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "", "resources": {"requests": {"storage": "1Gi"}}})
}

fn random_resources(rng: &Rng) -> Value {
    let sizes = |cpu: usize, memory: usize| json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")});
    let (cpu, memory) = (rng.pick(&[100, 100, 200, 300, 500]), rng.pick(&[64, 128, 256]));
    match rng.in_range(1..=100) {
        ..=8 => json!({}),
        9..=40 => json!({"requests": sizes(cpu, memory)}),
        41..=55 => json!({"requests": sizes(cpu, memory), "limits": sizes(cpu, memory)}),
        _ => json!({"requests": sizes(cpu, memory), "limits": sizes(2 * cpu, 2 * memory)}),
    }
}
