//! The Services of a namespace, and which pods are their endpoints.

use std::collections::BTreeSet;

use refit_client::ResourcePath;
use refit_model::Kind;
use refit_model::objects::{Labels, Meta, Pod};
use serde::Deserialize;
use serde_json::Value;

use crate::context::{Context, Failure};

/// GKE sends straight to the pods of a Service that has this annotation, whatever its type.
const NETWORK_ENDPOINT_GROUPS: &str = "cloud.google.com/neg-status";

#[derive(Deserialize)]
pub(super) struct Service {
    metadata: Meta,
    spec: ServiceSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServiceSpec {
    r#type: String,
    selector: Labels,
    #[serde(rename = "clusterIP")]
    cluster_ip: String,
}

impl Service {
    pub(super) async fn list(context: &Context<'_>, namespace: &str) -> Result<Vec<Self>, Failure> {
        Ok(context
            .api
            .list(Kind::Service, ResourcePath::all(Kind::Service, Some(namespace)))
            .await?)
    }

    pub(super) fn name(&self) -> &str {
        &self.metadata.name
    }

    pub(super) fn selector(&self) -> &Labels {
        &self.spec.selector
    }

    pub(super) fn selects(&self, labels: &Labels) -> bool {
        !self.selector().is_empty()
            && self.selector().iter().all(|(key, value)| labels.get(key) == Some(value))
    }

    pub(super) fn is_load_balanced(&self) -> bool {
        self.spec.r#type == "LoadBalancer"
            || self.metadata.annotation(NETWORK_ENDPOINT_GROUPS).is_some()
    }

    pub(super) fn is_headless(&self) -> bool {
        self.spec.cluster_ip == "None"
    }

    /// The UIDs of the pods that are ready endpoints.
    pub(super) async fn endpoints(
        &self,
        context: &Context<'_>,
    ) -> Result<BTreeSet<String>, Failure> {
        let Meta { name, namespace, .. } = &self.metadata;
        let address = ResourcePath::all(Kind::EndpointSlice, Some(namespace))
            .with("labelSelector", format!("kubernetes.io/service-name={name}"));
        let slices: Vec<Value> = context.api.list(Kind::EndpointSlice, address).await?;
        let endpoints = slices.iter().filter_map(|slice| slice["endpoints"].as_array()).flatten();
        let ready = endpoints.filter(|endpoint| endpoint["conditions"]["ready"] != false);
        Ok(ready.filter_map(|found| Some(found["targetRef"]["uid"].as_str()?.to_owned())).collect())
    }
}

/// Load balancer controllers that send straight to pods, as for an Ingress on EKS, add such a gate.
pub(super) fn has_load_balancer_gate(pod: &Pod) -> bool {
    const GATES: [&str; 2] = ["target-health.elbv2.k8s.aws/", "cloud.google.com/load-balancer-neg"];
    let mut conditions = pod.status.conditions.iter();
    conditions.any(|found| GATES.iter().any(|gate| found.name.starts_with(gate)))
}
