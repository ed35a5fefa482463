//! ResourceQuotas, and what their scopes cover.

use serde::Deserialize;

use super::{Meta, PersistentVolumeClaim, PodSpec, Qos, ResourceList};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct ResourceQuota {
    pub metadata: Meta,
    pub spec: QuotaSpec,
    pub status: QuotaStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaSpec {
    pub hard: ResourceList,
    scopes: Vec<String>,
    scope_selector: ScopeSelector,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct QuotaStatus {
    pub used: ResourceList,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: Vec<Scope>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Scope {
    #[serde(rename = "scopeName")]
    name: String,
    operator: String,
    values: Vec<String>,
}

impl ResourceQuota {
    pub fn covers(&self, pod: &PodSpec) -> bool {
        self.scopes().all(|scope| scope.covers(pod))
    }

    pub fn covers_claim(&self, claim: &PersistentVolumeClaim) -> bool {
        let class = &claim.spec.volume_attributes_class_name;
        self.scopes().all(|scope| scope.name == "VolumeAttributesClass" && scope.selects(class))
    }

    fn scopes(&self) -> impl Iterator<Item = Scope> {
        let named =
            self.spec.scopes.iter().map(|name| Scope { name: name.clone(), ..Scope::default() });
        named.chain(self.spec.scope_selector.match_expressions.clone())
    }
}

impl Scope {
    fn selects(&self, class: &String) -> bool {
        match self.operator.as_str() {
            "In" => self.values.contains(class),
            "NotIn" => !self.values.contains(class),
            "DoesNotExist" => class.is_empty(),
            _ => !class.is_empty(),
        }
    }

    fn covers(&self, pod: &PodSpec) -> bool {
        match self.name.as_str() {
            "Terminating" => pod.active_deadline_seconds.is_some(),
            "NotTerminating" => pod.active_deadline_seconds.is_none(),
            "BestEffort" => pod.qos() == Qos::BestEffort,
            "NotBestEffort" => pod.qos() != Qos::BestEffort,
            "PriorityClass" => self.selects(&pod.priority_class_name),
            "CrossNamespacePodAffinity" => pod
                .affinity
                .pod_terms()
                .any(|term| !term.namespaces.is_empty() || term.namespace_selector.is_some()),
            _ => false,
        }
    }
}
