//! One Deployment and its usage.

use jiff::{SignedDuration, Timestamp};
use refit_advisor::sizes::{
    Advice, ContainerAdvice, Scope, Settings, Size, WorkloadAdvice, advise,
};
use refit_model::objects::Selector;
use refit_model::snapshot::{Info, KINDS, KubeletSettings, Snapshot};
use refit_model::usage::{ContainerUsage, Day, Histogram, Source, Usage, Window};
use refit_model::{Code, Field, Kind, ObjectRef, Quantity};
use serde_json::{Value, json};

pub(crate) const PODS: [&str; 2] = ["web-abc-0", "web-abc-1"];

/// A node with 64 cores and 256Gi, and in `shop` a Deployment `web` with two pods on it.
pub(crate) struct Fixture {
    pub info: Info,
    pub objects: Vec<Value>,
    pub usage: Usage,
}

pub(crate) fn hours_ago(hours: i64) -> Timestamp {
    "2026-06-01T00:00:00Z".parse::<Timestamp>().unwrap() - SignedDuration::from_hours(hours)
}

pub(crate) fn web() -> ObjectRef {
    ObjectRef::new(Kind::Deployment, "shop", "web")
}

/// From the cpu and memory requests and then the limits, like `100m 128Mi - 256Mi`.
pub(crate) fn resources(size: &str) -> Value {
    let mut resources = json!({});
    for (field, amount) in Field::ALL.into_iter().zip(size.split(' ')) {
        if amount != "-" {
            resources[field.bound().key()][field.resource().name()] = amount.into();
        }
    }
    resources
}

/// The reverse of [`resources`].
pub(crate) fn text(size: &Size) -> String {
    Field::ALL.map(|field| size.get(field).map_or("-".to_owned(), |it| it.to_string())).join(" ")
}

pub(crate) fn summary(workload: &WorkloadAdvice) -> String {
    let line = |it: &ContainerAdvice| {
        let reasons: Vec<_> = it.reasons.iter().map(|why| (why.resource, why.reason)).collect();
        format!("\n{} -> {} {reasons:?}", text(&it.present), text(&it.advised))
    };
    workload.containers.iter().map(line).collect::<Vec<_>>().concat()
}

pub(crate) fn container(name: &str, size: &str) -> Value {
    json!({"name": name, "resources": resources(size)})
}

pub(crate) fn owner(api_version: &str, kind: &str, name: &str) -> Value {
    json!([{"apiVersion": api_version, "kind": kind, "name": name, "controller": true}])
}

pub(crate) fn day(ago: u32, millicores: u32, mebibytes: u64) -> Day {
    let mut cpu = Histogram::default();
    cpu.add(millicores, 288);
    let memory_peak = Some(Quantity::from_bytes(mebibytes << 20));
    Day { ago, seen_seconds: 86_400, memory_peak, cpu, ..Day::default() }
}

pub(crate) fn steady(days: u32, millicores: u32, mebibytes: u64) -> ContainerUsage {
    let days = (0..days).map(|ago| day(ago, millicores, mebibytes)).collect();
    ContainerUsage { days, ..ContainerUsage::default() }
}

pub(crate) fn advice_on(snapshot: &Snapshot, usage: &Usage) -> Advice {
    let scope = Scope::Matching { namespace: None, selector: &Selector::default() };
    advise(snapshot, usage, scope, &Settings::default())
}

pub(crate) fn warnings(advice: &Advice) -> Vec<Code> {
    advice.findings.warnings.iter().map(|finding| finding.code).collect()
}

impl Fixture {
    /// Its one container is `app`.
    pub(crate) fn new(size: &str) -> Self {
        Self::with_pod_spec(&json!({"containers": [container("app", size)]}))
    }

    pub(crate) fn with_pod_spec(spec: &Value) -> Self {
        let mut fixture = Self::empty();
        fixture.add_deployment("web", spec);
        fixture
    }

    pub(crate) fn empty() -> Self {
        let info = Info {
            server_version: "v1.34.3".into(),
            kinds: KINDS.map(|kind| kind.name().to_owned()).into(),
            all_namespaces: true,
            kubelets: [("n1".to_owned(), KubeletSettings::default())].into(),
            ..Info::default()
        };
        let usage = Usage::new(Source::Prometheus, Window::of_days(hours_ago(0), 14));
        let mut fixture = Self { info, objects: Vec::new(), usage };
        let allocatable = json!({"cpu": "64", "memory": "256Gi", "pods": "110"});
        fixture.add(Kind::Node, "n1", json!({"status": {"allocatable": allocatable}}));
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

    pub(crate) fn add_deployment(&mut self, name: &str, spec: &Value) {
        let labels = json!({"app": name, "pod-template-hash": "abc"});
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": spec});
        let own = json!({"replicas": 2, "selector": {"matchLabels": {"app": name}}, "template": template});
        self.add(
            Kind::Deployment,
            name,
            json!({"metadata": {"labels": {"app": name}}, "spec": own}),
        );
        let metadata = json!({"ownerReferences": owner("apps/v1", "Deployment", name)});
        let set = format!("{name}-abc");
        self.add(Kind::ReplicaSet, &set, json!({"metadata": metadata, "spec": own}));
        for index in 0..2 {
            let pod = format!("{set}-{index}");
            self.add_pod(&pod, spec, &owner("apps/v1", "ReplicaSet", &set));
            self.object(&pod)["metadata"]["labels"] = labels.clone();
        }
    }

    pub(crate) fn add_pod(&mut self, name: &str, spec: &Value, owners: &Value) {
        let status =
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        let mut pod =
            json!({"metadata": {"ownerReferences": owners}, "spec": spec, "status": status});
        pod["spec"]["nodeName"] = "n1".into();
        self.add(Kind::Pod, name, pod);
    }

    /// `metric` is one entry of its `metrics`.
    pub(crate) fn add_hpa(&mut self, metric: &Value) -> &mut Self {
        let target = json!({"kind": "Deployment", "name": "web"});
        let spec = json!({"scaleTargetRef": target, "metrics": [metric]});
        self.add(Kind::HorizontalPodAutoscaler, "scaler", json!({"spec": spec}))
    }

    pub(crate) fn add_range(&mut self, item: &Value) -> &mut Self {
        self.add(Kind::LimitRange, "range", json!({"spec": {"limits": [item]}}))
    }

    pub(crate) fn add_quota(&mut self, key: &str, used: &str, hard: &str) -> &mut Self {
        let quota = json!({"spec": {"hard": {key: hard}}, "status": {"used": {key: used}}});
        self.add(Kind::ResourceQuota, "quota", quota)
    }

    pub(crate) fn object(&mut self, name: &str) -> &mut Value {
        self.objects.iter_mut().find(|object| object["metadata"]["name"] == name).unwrap()
    }

    /// Gives `app` two weeks of steady use.
    pub(crate) fn using(mut self, millicores: u32, mebibytes: u64) -> Self {
        *self.history() = steady(14, millicores, mebibytes);
        self
    }

    pub(crate) fn history(&mut self) -> &mut ContainerUsage {
        self.usage.container_mut(web(), "app")
    }

    /// The first pod's `app` was OOM-killed two hours ago.
    pub(crate) fn killed(mut self) -> Self {
        let exit = json!({"reason": "OOMKilled", "exitCode": 137, "finishedAt": hours_ago(2)});
        self.object(PODS[0])["status"]["containerStatuses"] =
            json!([{"name": "app", "restartCount": 1, "lastState": {"terminated": exit}}]);
        self
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        for object in self.objects.iter().chain([&self.info.to_object()]) {
            snapshot.add(object).unwrap();
        }
        snapshot
    }

    /// Checks that the advice settles.
    pub(crate) fn advice(&self) -> Advice {
        let snapshot = self.snapshot();
        let advice = advice_on(&snapshot, &self.usage);
        let later = advice_on(&advice.applied_to(&snapshot), &self.usage).workloads;
        for (first, again) in advice.workloads.iter().zip(later) {
            assert!(!again.is_changed(), "{} follows {}", summary(&again), summary(first));
        }
        advice
    }

    pub(crate) fn app(&self) -> ContainerAdvice {
        self.advice().workloads.remove(0).containers.remove(0)
    }

    pub(crate) fn advised(&self) -> String {
        text(&self.app().advised)
    }
}

pub(crate) fn utilization(resource: &str, percent: u64) -> Value {
    let target = json!({"type": "Utilization", "averageUtilization": percent});
    json!({"type": "Resource", "resource": {"name": resource, "target": target}})
}
