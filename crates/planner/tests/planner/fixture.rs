//! Small clusters to plan against.

use refit_model::plan::{FindingList, Plan};
use refit_model::snapshot::{Info, KINDS, KubeletSettings, MemoryUse, Snapshot};
use refit_model::{Field, Kind};
use refit_planner::Target;
use refit_planner::resize::{self, Amount, Options, Request};
use refit_planner::scheduling::Cluster;
use refit_testkit::{PlanRule, assert_plan_holds};
use serde_json::{Value, json};

pub(crate) const ALLOW_RESTART: Options = Options {
    allow_restart: true,
    make_room: false,
    delete_local_data: false,
    force_template: false,
    adjust_hpa: false,
    canary: None,
    soak_seconds: 0,
    is_batch: false,
};

/// One node `n1` with 2 cores and 4Gi, and in `shop` a StatefulSet `web` with two pods on it.
pub(crate) struct Fixture {
    pub info: Info,
    pub objects: Vec<Value>,
}

pub(crate) fn burstable() -> Value {
    json!({"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"cpu": "2", "memory": "256Mi"}})
}

impl Fixture {
    pub(crate) fn new(resources: &Value) -> Self {
        Self::with_pod_spec(&json!({"containers": [{"name": "app", "resources": resources}]}))
    }

    pub(crate) fn with_pod_spec(spec: &Value) -> Self {
        let info = Info {
            server_version: "v1.34.3".into(),
            kinds: KINDS.map(|kind| kind.name().to_owned()).into(),
            all_namespaces: true,
            kubelets: [("n1".to_owned(), KubeletSettings::default())].into(),
            ..Info::default()
        };
        let mut fixture = Self { info, objects: Vec::new() };
        fixture.add(
            Kind::Node,
            "n1",
            json!({"status": {"allocatable": {"cpu": "2", "memory": "4Gi", "pods": "110"}}}),
        );
        fixture.add_workload("web", spec, &["n1", "n1"]);
        fixture
    }

    pub(crate) fn add(&mut self, kind: Kind, name: &str, mut object: Value) -> &mut Self {
        object["apiVersion"] = kind.api_version().into();
        object["kind"] = kind.name().into();
        object["metadata"]["name"] = name.into();
        object["metadata"]["namespace"] = "shop".into();
        self.objects.push(object);
        self
    }

    pub(crate) fn add_workload(&mut self, name: &str, spec: &Value, nodes: &[&str]) -> &mut Self {
        let workload = json!({"spec": {"replicas": nodes.len(), "template": {"spec": spec}}, "status": {"updateRevision": "r1"}});
        self.add(Kind::StatefulSet, name, workload);
        for (ordinal, node) in nodes.iter().enumerate() {
            let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "controller": true});
            let mut pod = json!({
                "metadata": {"ownerReferences": [owner], "labels": {"controller-revision-hash": "r1"}},
                "spec": spec,
                "status": {
                    "conditions": [{"type": "Ready", "status": "True"}],
                    "containerStatuses": [{"name": "app", "state": {"running": {}}, "resources": {}}],
                },
            });
            pod["spec"]["nodeName"] = (*node).into();
            self.add(Kind::Pod, &format!("{name}-{ordinal}"), pod);
        }
        self
    }

    pub(crate) fn object(&mut self, name: &str) -> &mut Value {
        self.objects.iter_mut().find(|object| object["metadata"]["name"] == name).unwrap()
    }

    pub(crate) fn version(mut self, version: &str) -> Self {
        self.info.server_version = version.into();
        self
    }

    pub(crate) fn using(mut self, working_set_mi: u64, with_page_cache_mi: Option<u64>) -> Self {
        let used = MemoryUse {
            working_set: working_set_mi << 20,
            with_page_cache: with_page_cache_mi.map(|mi| mi << 20),
        };
        self.info.memory_use = ["shop/web-0", "shop/web-1"]
            .map(|pod| (pod.into(), [("app".into(), used)].into()))
            .into();
        self
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        for object in self.objects.iter().chain([&self.info.to_object()]) {
            snapshot.add(object).unwrap();
        }
        snapshot
    }

    /// Two cores and 4Gi.
    pub(crate) fn add_node(&mut self, name: &str, mut labels: Value) -> &mut Self {
        labels["kubernetes.io/hostname"] = name.into();
        let allocatable = json!({"cpu": "2", "memory": "4Gi", "pods": "110"});
        self.add(
            Kind::Node,
            name,
            json!({"metadata": {"labels": labels}, "status": {"allocatable": allocatable}}),
        )
    }

    /// A Deployment with its ReplicaSet, and a pod on each of `nodes`.
    pub(crate) fn add_deployment(&mut self, name: &str, spec: &Value, nodes: &[&str]) -> &mut Self {
        let owner = |kind, name: &str| json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": true}]);
        let (set, labels) =
            (format!("{name}-abc"), json!({"app": name, "pod-template-hash": "abc"}));
        self.objects.push(deployment(name, nodes.len(), spec));
        let template = json!({"metadata": {"labels": labels}, "spec": spec});
        let set_spec = json!({"selector": {"matchLabels": labels}, "template": template});
        self.add(
            Kind::ReplicaSet,
            &set,
            json!({"metadata": {"ownerReferences": owner("Deployment", name)}, "spec": set_spec}),
        );
        for (index, node) in nodes.iter().enumerate() {
            let mut pod = template.clone();
            pod["metadata"]["ownerReferences"] = owner("ReplicaSet", &set);
            pod["spec"]["nodeName"] = (*node).into();
            pod["status"] = json!({"conditions": [{"type": "Ready", "status": "True"}]});
            self.add(Kind::Pod, &format!("{set}-{index}"), pod);
        }
        self
    }

    /// No nodes and no pods.
    pub(crate) fn empty() -> Self {
        Self { objects: Vec::new(), ..Self::new(&burstable()) }
    }

    pub(crate) fn cluster(&self) -> Cluster {
        Cluster { snapshot: self.snapshot(), ..Cluster::default() }
    }

    /// `amounts` is like `requests.cpu=1 limits.cpu=2`, for container `app` of `web`.
    pub(crate) fn plan(&self, amounts: &str) -> Plan {
        self.plan_with(amounts, Options::default())
    }

    pub(crate) fn plan_with(&self, amounts: &str, options: Options) -> Plan {
        self.plan_all(&[(Kind::StatefulSet, "web", "app", amounts)], options)
    }

    pub(crate) fn plan_all(&self, requests: &[(Kind, &str, &str, &str)], options: Options) -> Plan {
        let snapshot = self.snapshot();
        let requests = requests.iter().map(|(kind, name, container, amounts)| {
            let target = Target { kind: *kind, namespace: "shop".into(), name: (*name).into() };
            let amounts = parse_amounts(amounts);
            Request::for_containers(&snapshot, target, &[(*container).into()], &amounts).unwrap()
        });
        self.checked(resize::plan(&snapshot, &requests.collect::<Vec<_>>(), options))
    }

    /// Every plan that a test makes goes through this or [`Self::checked_but_for`].
    #[track_caller]
    pub(crate) fn checked(&self, plan: Plan) -> Plan {
        self.checked_but_for(&[], plan)
    }

    #[track_caller]
    pub(crate) fn checked_but_for(&self, waived: &[PlanRule], plan: Plan) -> Plan {
        assert_plan_holds(&self.objects, &document(&plan), waived);
        plan
    }
}

/// The plan as `-o json` has it.
pub(crate) fn document(plan: &Plan) -> Value {
    let mut document = json!(plan.findings);
    document["verdict"] = json!(plan.verdict());
    document["changes"] = json!(plan.changes);
    document["steps"] = json!(plan.steps());
    document
}

pub(crate) fn parse_amounts(text: &str) -> Vec<(Field, Amount)> {
    let parse = |pair: &str| {
        let (field, amount) = pair.split_once('=').unwrap();
        let field: Field = serde_json::from_value(field.into()).unwrap();
        let exact = || Amount::To(amount.parse().unwrap());
        (field, Amount::parse(field.resource(), amount).unwrap_or_else(|_| exact()))
    };
    text.split(' ').map(parse).collect()
}

pub(crate) fn actions(plan: &Plan) -> Vec<&str> {
    plan.steps().iter().map(|step| step.action).collect()
}

pub(crate) fn resizes(plan: &Plan) -> impl Iterator<Item = &refit_model::resize::Change> {
    plan.changes.iter().map(|change| match change {
        refit_model::Change::Resize(change) => change,
        other => panic!("{other:?} is no resize"),
    })
}

pub(crate) fn methods(plan: &Plan) -> Vec<refit_model::resize::Method> {
    resizes(plan).map(|change| change.method).collect()
}

pub(crate) fn outcomes(plan: &Plan) -> Vec<refit_model::resize::PodOutcome> {
    resizes(plan).flat_map(|change| &change.pods).map(|pod| pod.outcome).collect()
}

pub(crate) fn codes(findings: &FindingList) -> Vec<&str> {
    findings.iter().map(|finding| finding.code.into()).collect()
}

/// The one finding in the list, as `Code: message | fix`.
#[track_caller]
pub(crate) fn only(findings: &FindingList) -> String {
    let [finding] = &findings[..] else { panic!("expected one finding: {:#?}", &findings[..]) };
    format!("{}: {} | {}", finding.code, finding.message, finding.fix)
}

#[track_caller]
pub(crate) fn assert_works(plan: &Plan) {
    assert_eq!(plan.verdict(), refit_model::plan::Verdict::Works, "{:#?}", plan.findings);
}

/// A pod's spec with one container, `app`, and whatever `more` adds.
pub(crate) fn asking(cpu: &str, mut more: Value) -> Value {
    more["containers"] = json!([{"name": "app", "resources": {"requests": {"cpu": cpu}}}]);
    more
}

pub(crate) fn deployment(name: &str, replicas: usize, spec: &Value) -> Value {
    let labels = json!({"app": name});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": "shop"},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}},
    })
}

pub(crate) fn pod(name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec})
}
