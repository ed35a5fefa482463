//! Container requests and limits to apply to a pod or a pod template.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::objects::{Pod, PodSpec, Shared};
use crate::{Bound, Field, Quantity, Resource, Version};

/// By container and field. A field that is listed with no amount is to be absent; a field that is
/// not listed is left alone.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Sizes(Shared<BTreeMap<String, BTreeMap<Field, Option<Quantity>>>>);

/// A container's name, one of its fields, and the amount.
type Entry<'a> = (&'a str, Field, Option<Quantity>);

impl Sizes {
    /// Every cpu and memory field of every container, absent ones too.
    pub fn all_in(spec: &PodSpec) -> Self {
        let fields = spec.all_containers().flat_map(|container| {
            Field::ALL.map(|field| (container.name.as_str(), field, container.resources.get(field)))
        });
        fields.collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn containers(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn of(&self, container: &str) -> impl Iterator<Item = (Field, Option<Quantity>)> {
        self.0.get(container).into_iter().flatten().map(|(field, amount)| (*field, *amount))
    }

    pub fn iter(&self) -> impl Iterator<Item = Entry<'_>> {
        self.containers()
            .flat_map(|name| self.of(name).map(move |(field, amount)| (name, field, amount)))
    }

    pub fn has(&self, container: &str, field: Field) -> bool {
        self.0.get(container).is_some_and(|fields| fields.contains_key(&field))
    }

    /// The amounts that `spec` has now in these same fields.
    pub fn current_in(&self, spec: &PodSpec) -> Self {
        self.iter()
            .map(|(container, field, _)| (container, field, spec.get(container, field)))
            .collect()
    }

    /// The part that would change `spec`.
    pub fn changes_to(&self, spec: &PodSpec) -> Self {
        let differs = |(container, field, amount): &Entry| {
            spec.container(container).is_some_and(|found| found.resources.get(*field) != *amount)
        };
        let changes: Self = self.iter().filter(differs).collect();
        // A clone shares the memory, and a plan keeps one of these for every pod.
        if changes == *self { self.clone() } else { changes }
    }

    pub fn are_set_in(&self, spec: &PodSpec) -> bool {
        self.changes_to(spec).is_empty()
    }

    /// Whether the pod's kubelet has put off or refused one of these requests.
    pub fn are_pending_in(&self, pod: &Pod) -> bool {
        let is_unallocated = |(name, field, amount): Entry| {
            let allocated = pod.status_of(name).map(|status| &status.allocated_resources);
            let allocated = allocated.and_then(|all| all.get(field.resource().name()));
            field.bound() == Bound::Requests && allocated.copied() != amount
        };
        pod.condition("PodResizePending").is_some() && self.iter().any(is_unallocated)
    }

    pub fn applied_to(&self, spec: &PodSpec) -> PodSpec {
        let mut resized = spec.clone();
        for container in resized.all_containers_mut() {
            for (field, amount) in self.of(&container.name.clone()) {
                container.resources.set(field, amount);
            }
        }
        resized
    }

    /// Whether the pod would need more of its node.
    pub fn grow(&self, spec: &PodSpec) -> bool {
        let resized = self.applied_to(spec);
        Field::ALL.into_iter().any(|field| resized.total(field) > spec.total(field))
    }

    /// The containers that the kubelet would restart to apply this.
    pub fn restarted_in<'a>(&self, spec: &'a PodSpec) -> Vec<&'a str> {
        let changes = self.changes_to(spec);
        spec.all_containers()
            .filter(|container| !spec.is_plain_init(&container.name))
            .filter(|container| {
                changes
                    .of(&container.name)
                    .any(|(field, _)| container.restarts_to_resize(field.resource()))
            })
            .map(|container| container.name.as_str())
            .collect()
    }

    /// Those of [`Self::restarted_in`] that are running with other values. Reverting a resize that
    /// was never applied restarts nothing.
    pub fn restarts_due<'a>(&self, pod: &'a Pod) -> Vec<&'a str> {
        let mut due = self.restarted_in(&pod.spec);
        due.retain(|name| {
            let (Some(container), Some(status)) = (pod.spec.container(name), pod.status_of(name))
            else {
                return false;
            };
            let applied = status.resources.as_ref().unwrap_or(&container.resources);
            status.is_running()
                && self.of(name).any(|(field, amount)| {
                    container.restarts_to_resize(field.resource()) && applied.get(field) != amount
                })
        });
        due
    }

    /// The containers whose memory limit this lowers or adds while they keep running.
    pub fn tightened_in<'a>(
        &'a self,
        spec: &'a PodSpec,
    ) -> impl Iterator<Item = (&'a str, Quantity)> {
        self.iter().filter_map(|(name, field, amount)| {
            let (container, limit) = (spec.container(name)?, amount?);
            let tightens = field == Field::MemoryLimit
                && !container.restarts_to_resize(Resource::Memory)
                && container.resources.get(field).is_none_or(|old| limit < old);
            tightens.then_some((name, limit))
        })
    }

    /// As much of this as the API server would accept for a running pod. It is what a rollback can
    /// do, as no field can be removed and 1.33 cannot lower a memory limit.
    pub fn reachable_from(&self, spec: &PodSpec, server: Version) -> Self {
        let is_stuck = |name: &str, field: Field| {
            field == Field::MemoryLimit
                && server < Version::V1_34
                && self.tightened_in(spec).any(|(tightened, _)| tightened == name)
        };
        let reachable: Self = self
            .iter()
            .filter_map(|(name, field, amount)| match (field.bound(), amount) {
                (Bound::Requests, None) => {
                    spec.get(name, field).map(|_| (name, field, Some(Quantity::ZERO)))
                }
                (Bound::Limits, None) => {
                    // The limit stays, and must make way for the old request.
                    let request =
                        self.0[name].get(&Field::request(field.resource())).copied()??;
                    (request > spec.get(name, field)?).then_some((name, field, Some(request)))
                }
                _ => (!is_stuck(name, field)).then_some((name, field, amount)),
            })
            .collect();
        if reachable.applied_to(spec).qos() == spec.qos() {
            return reachable;
        }
        // A Guaranteed pod's request must stay with its limit.
        let keeps_class =
            |(name, field, _): &Entry| !is_stuck(name, Field::limit(field.resource()));
        reachable.iter().filter(keeps_class).collect()
    }

    /// The `spec` of a strategic merge patch that applies this to `spec`.
    pub fn to_patch(&self, spec: &PodSpec) -> Value {
        let mut patch = json!({});
        for name in self.containers() {
            let mut container = json!({"name": name});
            for (field, amount) in self.of(name) {
                container["resources"][field.bound().key()][field.resource().name()] =
                    json!(amount);
            }
            match &mut patch[if spec.is_init(name) { "initContainers" } else { "containers" }] {
                Value::Array(containers) => containers.push(container),
                empty => *empty = json!([container]),
            }
        }
        patch
    }

    /// `web: cpu request 250m, memory limit none`.
    pub fn describe(&self) -> String {
        let container = |name| {
            let fields = self.of(name).map(|(field, amount)| match amount {
                Some(amount) => format!("{field} {amount}"),
                None => format!("no {field}"),
            });
            format!("{name}: {}", fields.collect::<Vec<_>>().join(", "))
        };
        self.containers().map(container).collect::<Vec<_>>().join("; ")
    }
}

impl<'a> FromIterator<Entry<'a>> for Sizes {
    /// Of two entries for one field, the later wins.
    fn from_iter<I: IntoIterator<Item = Entry<'a>>>(entries: I) -> Self {
        let mut sizes = Self::default();
        for (container, field, amount) in entries {
            sizes.0.entry(container.to_owned()).or_default().insert(field, amount);
        }
        sizes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::objects::parse;

    fn spec(resources: &Value) -> PodSpec {
        parse(&json!({"containers": [{"name": "app", "resources": resources}]})).unwrap()
    }

    fn sizes(fields: &Value) -> Sizes {
        parse(&json!({"app": fields})).unwrap()
    }

    #[test]
    fn a_rollback_zeroes_an_added_request_and_keeps_an_added_limit() {
        let pod = spec(&json!({"requests": {"cpu": "1", "memory": "1Gi"}, "limits": {"cpu": "2"}}));
        let old = sizes(&json!({"requests.memory": null, "limits.cpu": null}));
        assert_eq!(
            old.reachable_from(&pod, Version::V1_34),
            sizes(&json!({"requests.memory": "0"}))
        );
    }

    #[test]
    fn on_1_33_a_guaranteed_pod_keeps_its_raised_memory() {
        let new = json!({"cpu": "2", "memory": "2Gi"});
        let pod = spec(&json!({"requests": new, "limits": new}));
        let old = sizes(&json!({
            "requests.cpu": "1", "limits.cpu": "1", "requests.memory": "1Gi", "limits.memory": "1Gi",
        }));
        assert_eq!(old.reachable_from(&pod, Version::V1_34), old);
        assert_eq!(
            old.reachable_from(&pod, Version::V1_33),
            sizes(&json!({"requests.cpu": "1", "limits.cpu": "1"}))
        );
    }
}
