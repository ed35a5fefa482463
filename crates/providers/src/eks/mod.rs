//! Amazon EKS, whose node pools are managed node groups.

mod auto_mode;
mod catalogue;
mod client;
mod credentials;
mod error;
mod launch_template;
mod limits;
mod names;
mod node_group;
mod prices;
mod query;
mod request_log;
mod rules;
mod scaling_group;
mod service;
mod session;

pub(crate) use client::Client;
pub(crate) use credentials::CachedCredentials;
pub(crate) use session::kubeconfig_profile;

use async_trait::async_trait;
use refit_executor::{NodePoolProvider, ProviderError};
use refit_model::objects::Node;
use refit_model::pool::{CloudRef, Provider, ProviderRules, REGION};

use crate::Result;
use crate::connect::{Access, ClusterName, Flag, Locator};

const NODE_GROUP_LABEL: &str = "eks.amazonaws.com/nodegroup";

/// How `aws eks get-token` and `aws-iam-authenticator` are told the cluster's name.
const CLUSTER_OPTIONS: [&str; 2] = ["--cluster-name", "-i"];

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
        Ok(match parse_arn(text) {
            Some((reference, account)) => ClusterName::InAccount(reference, account.to_owned()),
            None => ClusterName::Short(Provider::Eks, text.to_owned()),
        })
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
            if let Some((reference, _)) = parse_arn(access.workload.context()) {
                return Ok(Some(reference));
            }
            let signed_in_to =
                CLUSTER_OPTIONS.iter().find_map(|it| access.workload.plugin_option(it));
            node.metadata.label("alpha.eksctl.io/cluster-name").or(signed_in_to).ok_or_else(
                || {
                    let problem = "nothing says which EKS cluster this is; name it with --eks";
                    ProviderError::NoCredentials(problem.to_owned())
                },
            )?
        };
        let region = nodes.iter().filter(is_on_aws).find_map(|node| node.metadata.label(REGION));
        Ok(Some(Client::new(access, region, name.to_owned()).await?.reference()))
    }
}

/// The cluster and its account.
fn parse_arn(text: &str) -> Option<(CloudRef, &str)> {
    let ["arn", _, "eks", region, account, resource] = text.split(':').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let cluster = resource.strip_prefix("cluster/")?.to_owned();
    Some((CloudRef::Eks { region: region.to_owned(), cluster }, account))
}
