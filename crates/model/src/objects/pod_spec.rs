//! A pod's spec, and the totals of its requests and limits.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Affinity, Labels, Shared, SpreadConstraint, Toleration, Volume};
use crate::{Bound, Field, Quantity, Resource};

pub type ResourceList = Shared<BTreeMap<String, Quantity>>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct PodSpec {
    pub containers: Shared<Vec<Container>>,
    pub init_containers: Shared<Vec<Container>>,
    /// Pod-level resources.
    pub resources: Resources,
    pub overhead: ResourceList,
    pub node_name: String,
    pub os: Option<Named>,
    pub active_deadline_seconds: Option<i64>,
    /// Its restart policy is not `Always`.
    pub runs_to_completion: bool,
    pub host_network: bool,
    pub host_users: Option<bool>,
    pub runtime_class_name: String,
    pub scheduler_name: String,
    pub scheduling_gates: Vec<Named>,
    /// The field that makes it one of a gang: `schedulingGroup`, or in 1.35 `workloadRef`.
    pub gang_field: Option<&'static str>,
    pub eviction_responders: Vec<Named>,
    pub priority: Option<i32>,
    pub priority_class_name: String,
    pub preemption_policy: String,
    pub node_selector: Labels,
    pub affinity: Shared<Affinity>,
    pub tolerations: Shared<Vec<Toleration>>,
    pub topology_spread_constraints: Shared<Vec<SpreadConstraint>>,
    pub volumes: Shared<Vec<Volume>>,
    pub resource_claims: Vec<DeviceClaim>,
    pub unknown_fields: Vec<String>,
}

/// An entry of `resourceClaims`, or of the status that names the claims made from templates.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceClaim {
    pub name: String,
    pub resource_claim_name: Option<String>,
    pub resource_claim_template_name: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub container_port: u16,
    pub host_port: u16,
    #[serde(rename = "hostIP")]
    pub host_ip: String,
    pub protocol: String,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Named {
    pub name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: String,
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub env: Shared<Vec<EnvVar>>,
    env_from: Vec<IgnoredAny>,
    pub ports: Vec<Port>,
    pub(super) volume_mounts: Vec<VolumeMount>,
    pub resources: Resources,
    pub readiness_probe: Option<IgnoredAny>,
    pub lifecycle: Lifecycle,
    resize_policy: Vec<ResizePolicy>,
    restart_policy: String,
    restart_policy_rules: Vec<RestartRule>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct RestartRule {
    action: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VolumeMount {
    pub name: String,
    read_only: bool,
    bind_mount_options: Vec<IgnoredAny>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lifecycle {
    pub pre_stop: Option<IgnoredAny>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvVar {
    pub name: String,
    pub value: String,
    pub value_from: Value,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResizePolicy {
    resource_name: String,
    restart_policy: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: ResourceList,
    pub limits: ResourceList,
    pub claims: Vec<IgnoredAny>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Qos {
    BestEffort,
    Burstable,
    Guaranteed,
}

impl fmt::Display for Qos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl Resources {
    pub fn get(&self, field: Field) -> Option<Quantity> {
        let list = match field.bound() {
            Bound::Requests => &self.requests,
            Bound::Limits => &self.limits,
        };
        list.get(field.resource().name()).copied()
    }

    pub fn set(&mut self, field: Field, amount: Option<Quantity>) {
        let list = match field.bound() {
            Bound::Requests => &mut self.requests,
            Bound::Limits => &mut self.limits,
        };
        match amount {
            Some(amount) => list.insert(field.resource().name().to_owned(), amount),
            None => list.remove(field.resource().name()),
        };
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.limits.is_empty()
    }
}

impl Container {
    pub fn mounts(&self, volume: &Volume) -> bool {
        self.volume_mounts.iter().any(|mount| mount.name == volume.name)
    }

    /// Whether it takes variables from a ConfigMap or a Secret without naming them.
    pub fn has_env_from(&self) -> bool {
        !self.env_from.is_empty()
    }

    pub fn has_bind_mount_options(&self) -> bool {
        self.volume_mounts.iter().any(|mount| !mount.bind_mount_options.is_empty())
    }

    /// Whether its exit can restart every container of the pod.
    pub fn may_restart_all(&self) -> bool {
        self.restart_policy_rules.iter().any(|rule| rule.action == "RestartAllContainers")
    }

    /// Meaningful for an init container only.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }

    pub fn restarts_to_resize(&self, resource: Resource) -> bool {
        self.resize_policy.iter().any(|policy| {
            policy.resource_name == resource.name() && policy.restart_policy == "RestartContainer"
        })
    }
}

impl PodSpec {
    /// A mesh proxy's hook does not keep the application up, so each container that may serve needs one.
    pub fn has_pre_stop(&self) -> bool {
        let has_hook = |container: &Container| container.lifecycle.pre_stop.is_some();
        let may_serve = |container: &&Container| {
            !container.ports.is_empty() || container.readiness_probe.is_some()
        };
        self.containers.iter().any(has_hook)
            && self.containers.iter().filter(may_serve).all(has_hook)
    }

    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().chain(&self.init_containers)
    }

    pub fn all_containers_mut(&mut self) -> impl Iterator<Item = &mut Container> {
        self.containers.iter_mut().chain(&mut self.init_containers)
    }

    pub fn container(&self, name: &str) -> Option<&Container> {
        self.all_containers().find(|container| container.name == name)
    }

    pub fn is_init(&self, name: &str) -> bool {
        self.init_containers.iter().any(|container| container.name == name)
    }

    /// An init container that runs to completion before the pod starts.
    pub fn is_plain_init(&self, name: &str) -> bool {
        self.init_containers.iter().any(|init| init.name == name && !init.is_sidecar())
    }

    /// The volume is mounted, and no container can write to it.
    pub fn only_reads(&self, volume: &Volume) -> bool {
        let mounts = self.all_containers().flat_map(|container| &container.volume_mounts);
        let mut own = mounts.filter(|mount| mount.name == volume.name).peekable();
        volume.persistent_volume_claim.as_ref().is_some_and(|claim| claim.read_only)
            || (own.peek().is_some() && own.all(|mount| mount.read_only))
    }

    pub fn get(&self, container: &str, field: Field) -> Option<Quantity> {
        self.container(container)?.resources.get(field)
    }

    /// The pod's total for one field, as nodes and quotas count it.
    pub fn total(&self, field: Field) -> Quantity {
        self.total_by(field, |container| container.resources.get(field))
    }

    pub(super) fn total_by(
        &self,
        field: Field,
        of: impl Fn(&Container) -> Option<Quantity>,
    ) -> Quantity {
        let total = self.resources.get(field).unwrap_or_else(|| self.peak(of));
        let overhead = self.overhead.get(field.resource().name()).copied().unwrap_or_default();
        // Overhead does not turn "no limit" into a limit.
        if field.bound() == Bound::Requests || total.is_positive() {
            total + overhead
        } else {
            total
        }
    }

    /// The most that the containers need at once: all of them running, or an init container beside
    /// the sidecars that started before it.
    pub fn peak(&self, of: impl Fn(&Container) -> Option<Quantity>) -> Quantity {
        let (mut sidecars, mut init_peak) = (Quantity::ZERO, Quantity::ZERO);
        for init in &self.init_containers {
            let amount = of(init).unwrap_or_default();
            init_peak = init_peak.max(sidecars + amount);
            if init.is_sidecar() {
                sidecars += amount;
            }
        }
        let steady = sidecars + self.containers.iter().filter_map(&of).sum();
        steady.max(init_peak)
    }

    /// By its node selector and required node affinity.
    pub fn selects(&self, node: &super::Node) -> bool {
        self.node_selector.iter().all(|(key, value)| node.metadata.label(key) == Some(value))
            && self
                .affinity
                .node_affinity
                .required
                .as_ref()
                .is_none_or(|required| required.matches(node))
    }

    pub fn qos(&self) -> Qos {
        let deciding: Vec<&Resources> = if self.resources.is_empty() {
            self.all_containers().map(|container| &container.resources).collect()
        } else {
            vec![&self.resources]
        };
        let pairs = || {
            deciding.iter().flat_map(|resources| {
                let set = |field| resources.get(field).filter(|amount| amount.is_positive());
                Resource::ALL
                    .map(|resource| (set(Field::request(resource)), set(Field::limit(resource))))
            })
        };
        if pairs().all(|pair| pair == (None, None)) {
            Qos::BestEffort
        } else if pairs().all(|(request, limit)| limit.is_some() && request == limit) {
            Qos::Guaranteed
        } else {
            Qos::Burstable
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn spec(spec: Value) -> PodSpec {
        serde_json::from_value(spec).unwrap()
    }

    #[test]
    fn an_init_container_counts_beside_the_sidecars_before_it() {
        let cpu = |amount| json!({"requests": {"cpu": amount}});
        let spec = spec(json!({
            "overhead": {"cpu": "10m"},
            "containers": [{"resources": cpu("100m")}],
            "initContainers": [
                {"restartPolicy": "Always", "resources": cpu("50m")},
                {"resources": cpu("400m")},
                {"restartPolicy": "Always", "resources": cpu("70m")},
            ],
        }));
        assert_eq!(spec.total(Field::CpuRequest), Quantity::from_millis(460));
        assert_eq!(spec.total(Field::CpuLimit), Quantity::ZERO);
    }

    #[test]
    fn qos_follows_every_container_unless_the_pod_sets_its_own() {
        let both = json!({"cpu": 1, "memory": "1Gi"});
        let fixed = json!({"requests": both, "limits": both});
        for (pod, expected) in [
            (json!({"containers": [{"resources": {"requests": {"cpu": 0}}}]}), Qos::BestEffort),
            (json!({"containers": [{"resources": fixed}]}), Qos::Guaranteed),
            (json!({"containers": [{"resources": fixed}], "initContainers": [{}]}), Qos::Burstable),
            (json!({"containers": [{}], "resources": fixed}), Qos::Guaranteed),
        ] {
            assert_eq!(spec(pod).qos(), expected);
        }
    }
}
