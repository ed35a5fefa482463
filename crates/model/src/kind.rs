//! The kinds that refit reads or writes, and how an object is named in a plan.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

enum Scope {
    Cluster,
    Namespaced,
}

macro_rules! kinds {
    ($($kind:ident: $api_version:literal, $plural:literal, $short:literal, $scope:ident;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Kind {
            $($kind,)*
        }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind,)*];

            pub const fn name(self) -> &'static str {
                match self { $(Self::$kind => stringify!($kind),)* }
            }

            pub const fn api_version(self) -> &'static str {
                match self { $(Self::$kind => $api_version,)* }
            }

            pub const fn plural(self) -> &'static str {
                match self { $(Self::$kind => $plural,)* }
            }

            pub const fn is_namespaced(self) -> bool {
                matches!(match self { $(Self::$kind => Scope::$scope,)* }, Scope::Namespaced)
            }

            const fn short_name(self) -> &'static str {
                match self { $(Self::$kind => $short,)* }
            }
        }
    };
}

kinds! {
    Node: "v1", "nodes", "no", Cluster;
    Pod: "v1", "pods", "po", Namespaced;
    Deployment: "apps/v1", "deployments", "deploy", Namespaced;
    StatefulSet: "apps/v1", "statefulsets", "sts", Namespaced;
    DaemonSet: "apps/v1", "daemonsets", "ds", Namespaced;
    ReplicaSet: "apps/v1", "replicasets", "rs", Namespaced;
    ControllerRevision: "apps/v1", "controllerrevisions", "controllerrevision", Namespaced;
    LimitRange: "v1", "limitranges", "limits", Namespaced;
    ResourceQuota: "v1", "resourcequotas", "quota", Namespaced;
    PodDisruptionBudget: "policy/v1", "poddisruptionbudgets", "pdb", Namespaced;
    HorizontalPodAutoscaler: "autoscaling/v2", "horizontalpodautoscalers", "hpa", Namespaced;
    VerticalPodAutoscaler: "autoscaling.k8s.io/v1", "verticalpodautoscalers", "vpa", Namespaced;
    Namespace: "v1", "namespaces", "ns", Cluster;
    Service: "v1", "services", "svc", Namespaced;
    ReplicationController: "v1", "replicationcontrollers", "rc", Namespaced;
    Job: "batch/v1", "jobs", "job", Namespaced;
    CronJob: "batch/v1", "cronjobs", "cj", Namespaced;
    PriorityClass: "scheduling.k8s.io/v1", "priorityclasses", "pc", Cluster;
    RuntimeClass: "node.k8s.io/v1", "runtimeclasses", "runtimeclass", Cluster;
    PersistentVolumeClaim: "v1", "persistentvolumeclaims", "pvc", Namespaced;
    PersistentVolume: "v1", "persistentvolumes", "pv", Cluster;
    StorageClass: "storage.k8s.io/v1", "storageclasses", "sc", Cluster;
    CSIDriver: "storage.k8s.io/v1", "csidrivers", "csidriver", Cluster;
    CSINode: "storage.k8s.io/v1", "csinodes", "csinode", Cluster;
    CSIStorageCapacity: "storage.k8s.io/v1", "csistoragecapacities", "csistoragecapacity", Namespaced;
    VolumeAttachment: "storage.k8s.io/v1", "volumeattachments", "volumeattachment", Cluster;
    DeviceClass: "resource.k8s.io/v1", "deviceclasses", "deviceclass", Cluster;
    DeviceTaintRule: "resource.k8s.io/v1", "devicetaintrules", "devicetaintrule", Cluster;
    ResourceClaim: "resource.k8s.io/v1", "resourceclaims", "resourceclaim", Namespaced;
    ResourceClaimTemplate: "resource.k8s.io/v1", "resourceclaimtemplates", "resourceclaimtemplate", Namespaced;
    ResourceSlice: "resource.k8s.io/v1", "resourceslices", "resourceslice", Cluster;
    NodePool: "karpenter.sh/v1", "nodepools", "nodepool", Cluster;
    NodeClaim: "karpenter.sh/v1", "nodeclaims", "nodeclaim", Cluster;
    EndpointSlice: "discovery.k8s.io/v1", "endpointslices", "endpointslice", Namespaced;
    NetworkPolicy: "networking.k8s.io/v1", "networkpolicies", "netpol", Namespaced;
    Event: "v1", "events", "ev", Namespaced;
    ConfigMap: "v1", "configmaps", "cm", Namespaced;
    Secret: "v1", "secrets", "secret", Namespaced;
    Lease: "coordination.k8s.io/v1", "leases", "lease", Namespaced;
}

impl Kind {
    pub fn group(self) -> &'static str {
        group_of(self.api_version())
    }

    /// The API versions to try, newest first. Only the device API differs between our releases.
    pub fn api_versions(self) -> Vec<&'static str> {
        let older =
            ["resource.k8s.io/v1beta2", "resource.k8s.io/v1beta1", "resource.k8s.io/v1alpha3"];
        let older = older.into_iter().filter(|version| group_of(version) == self.group());
        [self.api_version()].into_iter().chain(older).collect()
    }

    /// Whether refit can go on while this kind's API is down. What depends on it is then unknown.
    pub fn is_optional(self) -> bool {
        ["autoscaling", "autoscaling.k8s.io", "karpenter.sh", "resource.k8s.io"]
            .contains(&self.group())
    }

    /// The kind of a raw object. The group counts: other projects have a `StatefulSet` too.
    pub fn of(object: &Value) -> Option<Self> {
        Self::find(object["apiVersion"].as_str()?, object["kind"].as_str()?)
    }

    pub fn find(api_version: &str, name: &str) -> Option<Self> {
        let group = group_of(api_version);
        Self::ALL.iter().copied().find(|kind| kind.name() == name && kind.group() == group)
    }

    /// Reads a kind as kubectl does: `deploy`, `Deployment`, `deployments.apps`, `deploy.v1.apps`.
    pub fn from_argument(word: &str) -> Option<Self> {
        let word = word.to_lowercase();
        let (name, group) = word.split_once('.').unwrap_or((&word, ""));
        Self::ALL.iter().copied().find(|kind| {
            [kind.name(), kind.plural(), kind.short_name()]
                .iter()
                .any(|known| known.eq_ignore_ascii_case(name))
                && ["", kind.group()].contains(&group.trim_start_matches("v1."))
        })
    }
}

pub(crate) fn group_of(api_version: &str) -> &str {
    api_version.rsplit_once('/').map_or("", |(group, _)| group)
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Names an object of any kind. It prints as kubectl prints it: `deployment/web`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ObjectRef {
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
}

impl ObjectRef {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self {
            kind: kind.name().to_owned(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    pub fn of(object: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Self {
            kind: text(&object["kind"]),
            namespace: text(&object["metadata"]["namespace"]),
            name: text(&object["metadata"]["name"]),
        }
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.name.is_empty() { "" } else { "/" };
        write!(f, "{}{separator}{}", self.kind.to_lowercase(), self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_are_read_as_kubectl_reads_them() {
        for word in ["deploy", "Deployment", "deployments.apps", "deployment.v1.apps"] {
            assert_eq!(Kind::from_argument(word), Some(Kind::Deployment), "{word}");
        }
        assert_eq!(Kind::from_argument("statefulsets.apps.kruise.io"), None);
        assert_eq!(Kind::find("apps.kruise.io/v1beta1", "StatefulSet"), None);
    }
}
