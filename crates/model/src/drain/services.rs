//! Chooses the labels whose removal takes a running pod out of its Services.

use std::time::Duration;

use super::DETACH_LABEL;
use crate::objects::{Labels, NetworkPolicy, Pod, PodDisruptionBudget};

/// Several of kube-proxy's sync periods, which are 1s unless configured otherwise.
pub const PROXY_DELAY: Duration = Duration::from_secs(5);

/// For cloud load balancers and DNS caches, which follow endpoints more slowly.
pub const LOAD_BALANCER_DELAY: Duration = Duration::from_secs(30);

/// The first policy that would treat the pod differently with these labels, like `NetworkPolicy
/// shop/web`.
pub fn affected_policy(policies: &[NetworkPolicy], pod: &Pod, labels: &Labels) -> Option<String> {
    let meta = &pod.metadata;
    let mut policies = policies.iter();
    let found =
        policies.find(|found| found.distinguishes(&meta.namespace, &meta.labels, labels))?;
    Some(format!("NetworkPolicy {}/{}", found.metadata.namespace, found.metadata.name))
}

/// Removing any of a Service's selector labels would change which policies apply to the pod.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{policy} selects it by label {key}")]
pub struct LabelInUse {
    policy: String,
    key: String,
}

/// Picks one label from each of the Services' `selectors`. `affected` names a policy that would
/// treat the pod differently with the given labels.
pub fn labels_to_remove<'a>(
    pod: &Pod,
    selectors: impl IntoIterator<Item = &'a Labels>,
    budgets: &[&PodDisruptionBudget],
    affected: impl Fn(&Labels) -> Option<String>,
) -> Result<Labels, LabelInUse> {
    let mut budget_keys = Vec::new();
    for selector in budgets.iter().filter_map(|budget| budget.spec.selector.as_ref()) {
        budget_keys.extend(selector.exact_labels().map(|(key, _)| key));
    }
    let (mut removed, mut remaining) = (Labels::new(), pod.metadata.labels.clone());
    remaining.remove(DETACH_LABEL);
    for selector in selectors {
        if selector.keys().any(|key| removed.contains_key(key)) {
            continue;
        }
        // Prefer a label that the PodDisruptionBudget selects by, so it stops counting the pod.
        let mut candidates = Vec::from_iter(selector);
        candidates.sort_by_key(|(key, _)| !budget_keys.contains(&key.as_str()));
        let mut obstacle = None;
        for (key, value) in candidates {
            let mut labels = remaining.clone();
            labels.remove(key);
            obstacle = affected(&labels).map(|policy| LabelInUse { policy, key: key.clone() });
            if obstacle.is_none() {
                remaining = labels;
                removed.insert(key.clone(), value.clone());
                break;
            }
        }
        obstacle.map_or(Ok(()), Err)?;
    }
    Ok(removed)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::objects::parse;

    /// The pod's Service selects by `app` and `tier`, and its budget by `tier`.
    fn choose(policies: &[(&str, Value)]) -> Result<Vec<String>, LabelInUse> {
        let labels = json!({"app": "web", "tier": "front"});
        let pod: Pod =
            parse(&json!({"metadata": {"namespace": "shop", "labels": labels}})).unwrap();
        let budget = json!({"spec": {"selector": {"matchLabels": {"tier": "front"}}}});
        let policies = policies.iter().map(|(namespace, spec)| {
            parse(&json!({"metadata": {"name": "p", "namespace": namespace}, "spec": spec}))
                .unwrap()
        });
        let policies: Vec<NetworkPolicy> = policies.collect();
        labels_to_remove(&pod, [&pod.metadata.labels], &[&parse(&budget).unwrap()], |labels| {
            affected_policy(&policies, &pod, labels)
        })
        .map(|removed| removed.into_keys().collect())
    }

    fn selecting(key: &str, value: &str) -> Value {
        json!({"podSelector": {"matchLabels": {key: value}}})
    }

    #[test]
    fn the_budgets_label_goes_unless_a_policy_needs_it() {
        assert_eq!(choose(&[]).unwrap(), ["tier"]);
        assert_eq!(choose(&[("shop", json!({"podSelector": {}}))]).unwrap(), ["tier"]);
        assert_eq!(choose(&[("shop", selecting("tier", "back"))]).unwrap(), ["tier"]);
        assert_eq!(choose(&[("other", selecting("tier", "front"))]).unwrap(), ["tier"]);
        assert_eq!(choose(&[("shop", selecting("tier", "front"))]).unwrap(), ["app"]);
    }

    #[test]
    fn a_policy_counts_wherever_it_names_the_pod_as_a_peer() {
        let mut peer = selecting("app", "web");
        peer["namespaceSelector"] = json!({});
        for rules in [json!({"ingress": [{"from": [peer]}]}), json!({"egress": [{"to": [peer]}]})] {
            assert_eq!(
                choose(&[("shop", selecting("tier", "front")), ("db", rules)])
                    .unwrap_err()
                    .to_string(),
                "NetworkPolicy db/p selects it by label app"
            );
        }
    }

    #[test]
    fn no_policy_starts_to_apply_either() {
        let unlabelled = json!([{"key": "tier", "operator": "DoesNotExist"}]);
        let policy = json!({"podSelector": {"matchExpressions": unlabelled}});
        assert_eq!(choose(&[("shop", policy)]).unwrap(), ["app"]);
    }
}
