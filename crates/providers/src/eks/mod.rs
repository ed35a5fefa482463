//! Amazon EKS, whose node pools are managed node groups.

mod auto_mode;
mod client;
mod error;
mod node_group;
mod query;
mod request_log;
mod rules;

pub(crate) use client::Client;

use async_trait::async_trait;
use refit_executor::{NodePoolProvider, ProviderError};
use refit_model::objects::Node;
use refit_model::pool::{CloudRef, Provider, ProviderRules, REGION};

use crate::Result;
use crate::connect::{Access, ClusterName, Flag, Locator};

const NODE_GROUP_LABEL: &str = "eks.amazonaws.com/nodegroup";

pub(crate) struct Eks;

#[async_trait(?Send)]
impl Locator for Eks {
    fn flag(&self) -> Flag {
        Flag {
            title: "EKS",
            long: "eks",
            value_name: "CLUSTER",
            help: "An EKS cluster: its name or ARN",
        }
    }

    fn parse(&self, text: &str) -> std::result::Result<ClusterName, &'static str> {
        Ok(parse_arn(text)
            .map_or_else(|| ClusterName::Short(Provider::Eks, text.to_owned()), ClusterName::Full))
    }

    async fn locate(
        &self,
        access: &Access<'_>,
        short_name: Option<&str>,
        nodes: &[&Node],
    ) -> Result<Option<CloudRef>> {
        let is_on_aws = |node: &&&Node| node.spec.provider_id.starts_with("aws:");
        let name = if let Some(name) = short_name {
            name
        } else {
            let Some(node) = nodes.iter().find(|node| self.recognises(node)).filter(is_on_aws)
            else {
                return Ok(None);
            };
            // `aws eks update-kubeconfig` names the context after the cluster's ARN.
            if let Some(reference) = parse_arn(access.workload.context()) {
                return Ok(Some(reference));
            }
            node.metadata.label("alpha.eksctl.io/cluster-name").ok_or_else(|| {
                let problem = "nothing says which EKS cluster this is; name it with --eks";
                ProviderError::NoCredentials(problem.to_owned())
            })?
        };
        let region = nodes.iter().filter(is_on_aws).find_map(|node| node.metadata.label(REGION));
        Ok(Some(Client::new(region, name.to_owned()).await?.reference()))
    }
}

fn parse_arn(text: &str) -> Option<CloudRef> {
    let ["arn", _, "eks", region, _, resource] = text.split(':').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some(CloudRef::Eks {
        region: region.to_owned(),
        cluster: resource.strip_prefix("cluster/")?.to_owned(),
    })
}
