//! Network policies, as far as they select pods by label.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Labels, Meta, Selector};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct NetworkPolicy {
    pub metadata: Meta,
    spec: PolicySpec,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PolicySpec {
    pod_selector: Selector,
    ingress: Vec<Rule>,
    egress: Vec<Rule>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Rule {
    #[serde(alias = "from", alias = "to")]
    peers: Vec<Peer>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Peer {
    pod_selector: Selector,
    namespace_selector: Option<IgnoredAny>,
}

impl NetworkPolicy {
    /// Whether it would treat a pod of that namespace differently once its labels change, as its
    /// subject or as a peer. A peer's `namespaceSelector` is taken to match every namespace.
    pub fn distinguishes(&self, namespace: &str, before: &Labels, after: &Labels) -> bool {
        let is_local = self.metadata.namespace == namespace;
        let rules = self.spec.ingress.iter().chain(&self.spec.egress);
        let peers = rules.flat_map(|rule| &rule.peers);
        let peers = peers.filter(|peer| is_local || peer.namespace_selector.is_some());
        let own = is_local.then_some(&self.spec.pod_selector);
        own.into_iter()
            .chain(peers.map(|peer| &peer.pod_selector))
            .any(|selector| selector.matches(before) != selector.matches(after))
    }
}
