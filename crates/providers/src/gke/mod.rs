//! Google Kubernetes Engine. A node pool has one managed instance group in each of its zones.
//!
//! GKE states counts per zone, and refit states totals. They are converted here and nowhere else.

mod api;
mod catalogue;
mod client;
mod credential;
mod instance_group;
mod limits;
mod machine_type;
mod node_pool;
mod operation;
mod prices;
mod rules;

pub(crate) use client::Client;
pub(crate) use credential::Credential;

use async_trait::async_trait;
use refit_executor::ProviderError;
use refit_model::objects::Node;
use refit_model::pool::{CloudRef, ProviderRules};
use serde_json::Value;

use self::api::Api;
use self::instance_group::InstanceGroup;
use crate::Result;
use crate::connect::{Access, ClusterName, Flag, Locator};
use crate::json::{items, text};

const AUTOPILOT: &str = "in an Autopilot cluster GKE alone chooses the nodes, from the pods' requests; change those with `refit resize`";

pub(crate) struct Gke;

#[async_trait(?Send)]
impl Locator for Gke {
    fn flag(&self) -> Flag {
        Flag {
            title: "GKE",
            long: "gke",
            value_name: "CLUSTER",
            help: "A GKE cluster: PROJECT/LOCATION/NAME, or its resource name",
        }
    }

    fn parse(&self, text: &str) -> std::result::Result<ClusterName, &'static str> {
        (parse_name(text).or_else(|| parse_context(text)).map(ClusterName::Full))
            .ok_or("give PROJECT/LOCATION/NAME, where LOCATION is the cluster's zone or region")
    }

    async fn locate(
        &self,
        access: &Access<'_>,
        _: Option<&str>,
        nodes: &[&Node],
    ) -> Result<Option<CloudRef>> {
        if let Some(reference) = parse_context(access.workload.context()) {
            return Ok(Some(reference));
        }
        let instances: Vec<Instance> = nodes
            .iter()
            .filter(|node| self.recognises(node))
            .filter_map(|node| instance(node))
            .collect();
        let Some(project) = instances.first().map(|instance| instance.project) else {
            return Ok(None);
        };
        // No label names the cluster, so look for the one that has a node's instance group.
        let api = Api::from_environment(project)?;
        let listed = api.get(api.container("-", &["clusters"])).await?.unwrap_or_default();
        let owns_a_node = |cluster: &&Value| {
            let mut groups = items(&cluster["nodePools"]).flat_map(InstanceGroup::all_of);
            groups.any(|group| instances.iter().any(|it| group.has_named(it.zone, it.name)))
        };
        let cluster = items(&listed["clusters"]).find(owns_a_node).ok_or_else(|| {
            ProviderError::Refused(format!(
                "no GKE cluster in project {project} is seen to have these nodes; name it with --gke"
            ))
        })?;
        Ok(reference([project, &text(&cluster["location"]), &text(&cluster["name"])]))
    }
}

struct Instance<'a> {
    project: &'a str,
    zone: &'a str,
    name: &'a str,
}

fn instance(node: &Node) -> Option<Instance<'_>> {
    let path = node.spec.provider_id.strip_prefix("gce://")?;
    let [project, zone, name] = path.split('/').collect::<Vec<_>>()[..] else { return None };
    Some(Instance { project, zone, name })
}

/// Reads `P/L/C`, or `projects/P/locations/L/clusters/C`.
fn parse_name(text: &str) -> Option<CloudRef> {
    match text.trim_matches('/').split('/').collect::<Vec<_>>()[..] {
        [project, location, cluster]
        | ["projects", project, "locations" | "zones", location, "clusters", cluster] => {
            reference([project, location, cluster])
        }
        _ => None,
    }
}

/// `gcloud container clusters get-credentials` names the context `gke_P_L_C`.
fn parse_context(text: &str) -> Option<CloudRef> {
    reference(text.strip_prefix("gke_")?.split('_').collect::<Vec<_>>().try_into().ok()?)
}

fn reference(parts: [&str; 3]) -> Option<CloudRef> {
    let is_valid = parts.iter().all(|part| part.starts_with(|c: char| c.is_ascii_alphanumeric()));
    let [project, location, cluster] = parts.map(str::to_owned);
    is_valid.then_some(CloudRef::Gke { project, location, cluster })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_is_named_in_any_of_three_ways() {
        let read = |text| match Gke.parse(text) {
            Ok(ClusterName::Full(reference)) => Some(reference.to_string()),
            _ => None,
        };
        for text in [
            "acme/europe-west1/shop",
            "projects/acme/locations/europe-west1/clusters/shop",
            "gke_acme_europe-west1_shop",
        ] {
            assert_eq!(read(text).as_deref(), Some("GKE cluster acme/europe-west1/shop"), "{text}");
        }
        for text in ["shop", "acme/shop", "acme//shop", "acme/-/shop", "acme/../shop", "gke_a_b"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
