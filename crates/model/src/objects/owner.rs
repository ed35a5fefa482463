//! The workload that a pod belongs to, as a user would name it. Journals store this type.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Pod;
use crate::workload::{ADAPTERS, Adapter, DrainStrategy};
use crate::{Kind, ObjectRef};

/// A pod's controller, except that a ReplicaSet's Deployment stands for it, and a bare pod owns
/// itself.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodOwner {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    /// Set only for a kind that has a known kind's name in another API group, such as the
    /// StatefulSet of `apps.kruise.io`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    api_group: Option<String>,
}

impl PodOwner {
    pub fn of(pod: &Pod) -> Self {
        let controller = pod.metadata.controller();
        let (kind, name) = match (pod.deployment(), controller) {
            (Some(name), _) => (Kind::Deployment.name(), name),
            (None, Some(owner)) => (&*owner.kind, &*owner.name),
            (None, None) => (Kind::Pod.name(), pod.name()),
        };
        let namesake = controller.filter(|owner| {
            Kind::ALL.iter().any(|known| known.name() == owner.kind && !owner.is(*known))
        });
        Self {
            namespace: pod.metadata.namespace.clone(),
            kind: kind.to_owned(),
            name: name.to_owned(),
            api_group: namesake.map(|owner| owner.group().to_owned()),
        }
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.kind == kind.name() && self.api_group.is_none()
    }

    /// Ignores the API group if this has none, because older journals never record it.
    pub fn owns(&self, pod: &Pod) -> bool {
        let mut owner = Self::of(pod);
        owner.api_group.take_if(|_| self.api_group.is_none());
        owner == *self
    }

    pub fn adapter(&self) -> Option<&'static Adapter> {
        ADAPTERS.iter().find(|adapter| self.is(adapter.kind))
    }

    pub fn drain_strategy(&self) -> DrainStrategy {
        // A DaemonSet of any API group stays, as in `Pod::belongs_to_node`.
        let per_node = || Adapter::named(&self.kind).filter(|it| it.drain.stays_on_node());
        self.adapter().or_else(per_node).map_or(DrainStrategy::UNKNOWN_KIND, |it| it.drain)
    }

    pub fn object(&self) -> ObjectRef {
        let Self { namespace, kind, name, .. } = self.clone();
        ObjectRef { kind, namespace, name }
    }
}

impl fmt::Display for PodOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.object(), self.namespace)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::objects::parse;

    fn pod(api_version: &str, kind: &str) -> Pod {
        let owner =
            json!({"apiVersion": api_version, "kind": kind, "name": "db-1", "controller": true});
        let metadata = json!({"labels": {"pod-template-hash": "1"}, "ownerReferences": [owner]});
        parse(&json!({"metadata": metadata})).unwrap()
    }

    #[test]
    fn a_kind_of_another_api_group_has_no_adapter() {
        for (api_version, kind, expected) in [
            ("apps/v1", "StatefulSet", Some(Kind::StatefulSet)),
            ("", "StatefulSet", Some(Kind::StatefulSet)),
            ("apps/v1", "ReplicaSet", Some(Kind::Deployment)),
            ("apps.kruise.io/v1beta1", "StatefulSet", None),
            ("batch.volcano.sh/v1alpha1", "Job", None),
            ("example.com/v1", "ReplicaSet", None),
        ] {
            let adapter = PodOwner::of(&pod(api_version, kind)).adapter();
            assert_eq!(adapter.map(|it| it.kind), expected, "{api_version} {kind}");
        }
    }

    #[test]
    fn a_daemon_set_of_another_api_group_stays_on_its_node() {
        let pod = pod("apps.kruise.io/v1alpha1", "DaemonSet");
        assert!(pod.belongs_to_node());
        assert!(PodOwner::of(&pod).drain_strategy().stays_on_node());
    }

    #[test]
    fn a_journal_records_the_api_group_only_where_the_kind_is_ambiguous() {
        let (built_in, custom) =
            (pod("apps/v1", "StatefulSet"), pod("apps.kruise.io/v1beta1", "StatefulSet"));
        let stored = |pod: &Pod| json!(PodOwner::of(pod));
        assert_eq!(
            stored(&built_in),
            json!({"namespace": "", "kind": "StatefulSet", "name": "db-1"})
        );
        assert_eq!(stored(&custom)["apiGroup"], "apps.kruise.io");
        assert_eq!(stored(&pod("postgresql.cnpg.io/v1", "Cluster")).get("apiGroup"), None);

        let from_older_journal: PodOwner = parse(&stored(&built_in)).unwrap();
        assert!(from_older_journal.owns(&custom));
        assert!(!PodOwner::of(&custom).owns(&built_in));
    }
}
