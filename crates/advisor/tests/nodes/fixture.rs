//! Small clusters written by hand, and what tests ask of the advice on them.

use refit_advisor::nodes::{self, NodeAdvice, Request, Spare};
use refit_model::Code;
use refit_model::plan::Finding;
use refit_model::pool::{CloudRef, InstanceType, Price};
use refit_model::snapshot::Snapshot;
use refit_planner::pool::Inventory;
use refit_planner::scheduling::Cluster;
use refit_providers::REGISTRY;
use refit_testkit::merge;
use serde_json::{Value, json};

pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";
pub(crate) const HOSTNAME: &str = "kubernetes.io/hostname";

pub(crate) fn with(mut object: Value, changes: Value) -> Value {
    merge(&mut object, changes);
    object
}

#[derive(Default)]
pub(crate) struct Setup {
    pub objects: Vec<Value>,
    pub catalogue: Vec<InstanceType>,
}

impl Setup {
    /// Nodes `POOL-0` and on, with 4 GiB a core and nothing reserved. `changes` gets each number.
    pub(crate) fn pool_with(
        mut self,
        (name, size): (&str, &str),
        (count, cores): (usize, u32),
        changes: impl Fn(usize) -> Value,
    ) -> Self {
        let room =
            json!({"cpu": cores.to_string(), "memory": format!("{}Gi", 4 * cores), "pods": "110"});
        self.objects.extend((0..count).map(|number| {
            let node = format!("{name}-{number}");
            let labels = json!({HOSTNAME: node, "agentpool": name, "kubernetes.io/arch": "amd64", "node.kubernetes.io/instance-type": size});
            let status = json!({"capacity": room, "allocatable": room, "nodeInfo": {"kubeletVersion": "v1.34.3"}});
            with(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node, "labels": labels}, "status": status}), changes(number))
        }));
        self
    }

    /// Of `m6i.xlarge`, which has 4 cores.
    pub(crate) fn pool(self, name: &str, count: usize) -> Self {
        self.pool_with((name, "m6i.xlarge"), (count, 4), |_| json!({}))
    }

    /// Like [`Self::pool`], in the zones `a`, `b` and `c` in turn.
    pub(crate) fn zonal_pool(self, name: &str, count: usize) -> Self {
        self.pool_with((name, "m6i.xlarge"), (count, 4), |it| {
            labels(json!({ZONE: (["a", "b", "c"][it % 3])}))
        })
    }

    /// A Deployment with a pod on each of the `nodes`. An empty name is a pending pod.
    pub(crate) fn app_with(mut self, name: &str, cpu: &str, nodes: &[&str], spec: Value) -> Self {
        let container =
            json!({"name": "app", "resources": {"requests": {"cpu": cpu, "memory": "256Mi"}}});
        let spec = with(json!({"containers": [container]}), spec);
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": spec});
        let strategy = json!({"rollingUpdate": {"maxSurge": 0}});
        self.objects.push(json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": name, "name": name},
            "spec": {"replicas": nodes.len(), "selector": {"matchLabels": {"app": name}}, "template": template, "strategy": strategy},
        }));
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{name}-1"), "controller": true});
        self.objects.extend(nodes.iter().enumerate().map(|(number, node)| {
            let metadata = json!({"namespace": name, "name": format!("{name}-1-{number}"), "ownerReferences": [owner]});
            with(template.clone(), json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": node}}))
        }));
        self
    }

    /// Its replicas go round the first `nodes` of the `pool`.
    pub(crate) fn app(
        self,
        name: &str,
        cpu: &str,
        replicas: usize,
        (pool, nodes): (&str, usize),
    ) -> Self {
        let names: Vec<_> = (0..replicas).map(|it| format!("{pool}-{}", it % nodes)).collect();
        self.app_with(name, cpu, &names.iter().map(String::as_str).collect::<Vec<_>>(), json!({}))
    }

    pub(crate) fn add(mut self, object: Value) -> Self {
        self.objects.push(object);
        self
    }

    pub(crate) fn edit(mut self, kind: &str, name: &str, changes: Value) -> Self {
        let found =
            self.objects.iter_mut().find(|it| it["kind"] == kind && it["metadata"]["name"] == name);
        merge(found.unwrap(), changes);
        self
    }

    pub(crate) fn price(mut self, size: &str, dollars: f64) -> Self {
        let price = Price::of_dollars(dollars);
        self.catalogue.push(InstanceType { name: size.to_owned(), price, ..<_>::default() });
        self
    }

    pub(crate) fn cluster(&self) -> Cluster {
        let mut snapshot = Snapshot::default();
        snapshot.note_seen(refit_model::Kind::Pod);
        self.objects.iter().for_each(|object| snapshot.add(object).unwrap());
        Cluster { snapshot, ..Cluster::default() }
    }

    pub(crate) fn inventory(&self) -> Inventory {
        let inventory = Inventory::from_nodes(REGISTRY, &self.cluster().snapshot, None);
        Inventory { sizes: self.catalogue.clone(), ..inventory }
    }

    /// As if a provider had listed the pools.
    pub(crate) fn listed(&self) -> Inventory {
        let cloud = CloudRef::Eks { region: "r".to_owned(), cluster: "c".to_owned() };
        Inventory { cloud: Some(cloud), ..self.inventory() }
    }

    pub(crate) fn advise(&self, spare: Spare) -> NodeAdvice {
        self.advise_on(&self.inventory(), &request(spare))
    }

    pub(crate) fn advise_on(&self, inventory: &Inventory, request: &Request) -> NodeAdvice {
        nodes::advise(&self.cluster(), inventory, request).unwrap()
    }
}

pub(crate) fn request(spare: Spare) -> Request<'static> {
    Request { spare, ..Request::default() }
}

pub(crate) fn labels(labels: Value) -> Value {
    Value::from_iter([("metadata", Value::from_iter([("labels", labels)]))])
}

/// Like `main: 2 x m6i.xlarge`.
pub(crate) fn pools(advice: &NodeAdvice) -> Vec<String> {
    advice.pools.iter().map(|it| format!("{}: {} x {}", it.name, it.count, it.size)).collect()
}

#[track_caller]
pub(crate) fn warning(advice: &NodeAdvice, code: Code) -> &Finding {
    let warnings = &advice.findings.warnings;
    warnings.iter().find(|it| it.code == code).unwrap_or_else(|| panic!("no {code}: {warnings:#?}"))
}
