//! Azure Kubernetes Service, whose node pools are agent pools.

mod agent_pool;
mod arm;
mod catalogue;
mod client;
mod cloud;
mod credential;
mod limits;
mod names;
mod prices;
mod rules;

pub(crate) use client::Client;
pub(crate) use credential::Credential;

use async_trait::async_trait;
use refit_model::objects::Node;
use refit_model::pool::{CloudRef, ProviderRules};
use serde_json::Value;

use self::arm::Arm;
use crate::Result;
use crate::connect::{Access, ClusterName, Flag, Locator};
use crate::json::text;

/// A copy loses the settings that this version does not know, so keep it at the latest.
const API_VERSION: &str = "2026-09-01";
const PROVIDER: [&str; 3] = ["providers", "Microsoft.ContainerService", "managedClusters"];

pub(crate) struct Aks;

#[async_trait(?Send)]
impl Locator for Aks {
    fn flag(&self) -> Flag {
        Flag {
            title: "AKS",
            long: "aks",
            value_name: "CLUSTER",
            help: "An AKS cluster: its resource ID, or SUBSCRIPTION/GROUP/NAME",
        }
    }

    fn parse(&self, text: &str) -> std::result::Result<ClusterName, &'static str> {
        parse_id(text)
            .map(ClusterName::Full)
            .ok_or("give its resource ID, or SUBSCRIPTION/RESOURCE_GROUP/NAME")
    }

    async fn locate(
        &self,
        _: &Access<'_>,
        _: Option<&str>,
        nodes: &[&Node],
    ) -> Result<Option<CloudRef>> {
        // A provider ID names only the node resource group, which leads to its cluster.
        let node = nodes.iter().find(|node| self.recognises(node));
        let provider_id = node.map_or("", |node| &node.spec.provider_id);
        let ["azure:", "", "", _, subscription, _, group, ..] =
            provider_id.split('/').collect::<Vec<_>>()[..]
        else {
            return Ok(None);
        };
        let arm = Arm::from_environment(subscription)?;
        let url = arm.url(["subscriptions", subscription].into_iter().chain(PROVIDER), API_VERSION);
        let owns_group = |cluster: &Value| {
            text(&cluster["properties"]["nodeResourceGroup"]).eq_ignore_ascii_case(group)
        };
        let cluster = arm.list(url).await?.into_iter().flatten().find(owns_group);
        Ok(cluster.and_then(|cluster| parse_id(&text(&cluster["id"]))))
    }
}

/// Reads `/subscriptions/S/resourceGroups/G/.../managedClusters/C`, or `S/G/C`.
fn parse_id(text: &str) -> Option<CloudRef> {
    let ([subscription, resource_group, cluster]
    | [_, subscription, _, resource_group, _, _, _, cluster]) =
        text.trim_matches('/').split('/').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let [subscription, resource_group, cluster] =
        [subscription, resource_group, cluster].map(str::to_owned);
    Some(CloudRef::Aks { subscription, resource_group, cluster })
}
