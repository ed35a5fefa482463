//! Deserializes a pod spec, and records every field that refit does not know.
//!
//! Such a field may be a new scheduling constraint, so it must not pass unseen. The derived way to
//! collect them, `flatten`, would buffer the whole spec of every pod.

use std::borrow::Cow;
use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::PodSpec;

/// Known fields that affect neither scheduling nor resizing.
const IRRELEVANT: &[&str] = &[
    "automountServiceAccountToken",
    "dnsConfig",
    "dnsPolicy",
    "enableServiceLinks",
    "ephemeralContainers",
    "hostAliases",
    "hostIPC",
    "hostPID",
    "hostname",
    "hostnameOverride",
    "imagePullSecrets",
    "readinessGates",
    "securityContext",
    "serviceAccount",
    "serviceAccountName",
    "setHostnameAsFQDN",
    "shareProcessNamespace",
    "subdomain",
    "terminationGracePeriodSeconds",
];

#[derive(Deserialize)]
#[serde(transparent)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

struct Fields;

impl<'de> Visitor<'de> for Fields {
    type Value = PodSpec;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a pod's spec")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<PodSpec, A::Error> {
        let mut spec = PodSpec::default();
        while let Some(Key(key)) = map.next_key()? {
            match &*key {
                "activeDeadlineSeconds" => spec.active_deadline_seconds = map.next_value()?,
                "affinity" => spec.affinity = map.next_value()?,
                "containers" => spec.containers = map.next_value()?,
                "evictionResponders" => spec.eviction_responders = map.next_value()?,
                "hostNetwork" => spec.host_network = map.next_value()?,
                "hostUsers" => spec.host_users = map.next_value()?,
                "initContainers" => spec.init_containers = map.next_value()?,
                "nodeName" => spec.node_name = map.next_value()?,
                "nodeSelector" => spec.node_selector = map.next_value()?,
                "os" => spec.os = map.next_value()?,
                "overhead" => spec.overhead = map.next_value()?,
                "preemptionPolicy" => spec.preemption_policy = map.next_value()?,
                "priority" => spec.priority = map.next_value()?,
                "priorityClassName" => spec.priority_class_name = map.next_value()?,
                "resourceClaims" => spec.resource_claims = map.next_value()?,
                "resources" => spec.resources = map.next_value()?,
                "restartPolicy" => {
                    spec.runs_to_completion =
                        matches!(&*map.next_value::<Key>()?.0, "Never" | "OnFailure")
                }
                "runtimeClassName" => spec.runtime_class_name = map.next_value()?,
                "schedulerName" => spec.scheduler_name = map.next_value()?,
                "schedulingGates" => spec.scheduling_gates = map.next_value()?,
                "schedulingGroup" => {
                    spec.gang_field =
                        map.next_value::<Option<IgnoredAny>>()?.map(|_| "schedulingGroup")
                }
                "tolerations" => spec.tolerations = map.next_value()?,
                "topologySpreadConstraints" => {
                    spec.topology_spread_constraints = map.next_value()?
                }
                "volumes" => spec.volumes = map.next_value()?,
                "workloadRef" => {
                    spec.gang_field = map.next_value::<Option<IgnoredAny>>()?.map(|_| "workloadRef")
                }
                other => {
                    let is_set = map.next_value::<Option<IgnoredAny>>()?.is_some();
                    if is_set && !IRRELEVANT.contains(&other) {
                        spec.unknown_fields.push(key.into_owned());
                    }
                }
            }
        }
        Ok(spec)
    }
}

impl<'de> Deserialize<'de> for PodSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields)
    }
}
