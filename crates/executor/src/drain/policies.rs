//! The network policies that must go on applying to a pod for as long as it runs.

use std::collections::BTreeSet;

use refit_client::{Api, ApiError, ResourcePath, absent_as_none};
use refit_model::Kind;
use refit_model::drain::{DETACH_LABEL, affected_policy};
use refit_model::objects::{Labels, NetworkPolicy, Pod};
use serde_json::Value;

/// The policies of network plugins and service meshes that select pods by label, by API group.
const CUSTOM_POLICIES: [(&str, &[&str]); 6] = [
    ("cilium.io", &["ciliumnetworkpolicies", "ciliumclusterwidenetworkpolicies"]),
    ("crd.antrea.io", &["networkpolicies", "clusternetworkpolicies", "groups", "clustergroups"]),
    ("crd.projectcalico.org", &["networkpolicies", "globalnetworkpolicies"]),
    ("policy.linkerd.io", &["servers"]),
    (
        "policy.networking.k8s.io",
        &["adminnetworkpolicies", "baselineadminnetworkpolicies", "clusternetworkpolicies"],
    ),
    (
        "security.istio.io",
        &["authorizationpolicies", "peerauthentications", "requestauthentications"],
    ),
];

/// Selector operators that can match a label without naming its whole value.
const OPEN_OPERATORS: [&str; 6] = ["Exists", "DoesNotExist", "has", "contains", "starts", "ends"];

pub(super) struct Policies {
    standard: Vec<NetworkPolicy>,
    custom: Vec<CustomPolicy>,
}

/// Each project has its own selector syntax, so any mention of a label counts as selecting by it.
struct CustomPolicy {
    name: String,
    words: BTreeSet<String>,
}

impl Policies {
    /// Lists every namespace, since a policy can name a pod of another namespace as a peer.
    pub(super) async fn list(api: &Api) -> Result<Self, ApiError> {
        let all = ResourcePath::all(Kind::NetworkPolicy, None);
        let (standard, mut custom) = (api.list(Kind::NetworkPolicy, all).await?, Vec::new());
        let discovery: Value = api.get(&ResourcePath::of("/apis")).await?;
        for group in discovery["groups"].as_array().into_iter().flatten() {
            let known = CUSTOM_POLICIES.iter().filter(|(name, _)| group["name"] == *name);
            for plural in known.flat_map(|(_, plurals)| *plurals) {
                // The resources of one group need not share a version.
                for version in group["versions"].as_array().into_iter().flatten() {
                    let version = version["groupVersion"].as_str().unwrap_or_default();
                    if let Some(listed) = absent_as_none(
                        api.list_raw(ResourcePath::resource(version, plural, None)).await,
                    )? {
                        custom.extend(listed.iter().map(CustomPolicy::new));
                        break;
                    }
                }
            }
        }
        Ok(Self { standard, custom })
    }

    /// The first policy that would treat the pod differently with these labels.
    pub(super) fn affected(&self, pod: &Pod, labels: &Labels) -> Option<String> {
        affected_policy(&self.standard, pod, labels).or_else(|| {
            let before = pod.metadata.labels.iter();
            let mut removed =
                before.filter(|(key, _)| *key != DETACH_LABEL && !labels.contains_key(*key));
            let found = removed.find_map(|(key, value)| {
                self.custom.iter().find(|policy| policy.mentions(key, value))
            });
            found.map(|policy| policy.name.clone())
        })
    }
}

impl CustomPolicy {
    fn new(object: &Value) -> Self {
        let rules = format!("{} {}", object["spec"], object["specs"]);
        let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && !"-_./".contains(c));
        let named = refit_model::ObjectRef::of(object);
        Self {
            name: format!("{} {}", named.kind, named.name),
            words: words.map(str::to_owned).collect(),
        }
    }

    fn mentions(&self, key: &str, value: &str) -> bool {
        self.words.contains(key)
            && OPEN_OPERATORS.iter().chain([&value]).any(|word| self.words.contains(*word))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_label_is_found_in_each_projects_syntax() {
        for (spec, expected) in [
            (json!({"endpointSelector": {"matchLabels": {"k8s:app": "web"}}}), true),
            (json!({"selector": "app == 'web'"}), true),
            (json!({"selector": "has(app)"}), true),
            (json!({"selector": {"matchLabels": {"app": "db"}}}), false),
            (json!({"selector": {"matchLabels": {"example.com/app": "web"}}}), false),
        ] {
            let policy = CustomPolicy::new(&json!({"spec": spec}));
            assert_eq!(policy.mentions("app", "web"), expected, "{spec}");
        }
    }
}
