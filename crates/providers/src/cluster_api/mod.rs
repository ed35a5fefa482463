//! Cluster API, whose node pools are MachineDeployments.

mod client;
mod objects;
mod rules;

pub(crate) use client::Client;

use async_trait::async_trait;
use refit_model::objects::Node;
use refit_model::pool::{CloudRef, ProviderRules};

use crate::Result;
use crate::connect::{Access, ClusterName, Flag, Locator};

pub(crate) struct ClusterApi;

#[async_trait(?Send)]
impl Locator for ClusterApi {
    fn flag(&self) -> Flag {
        Flag {
            title: "Cluster API",
            long: "cluster-api",
            value_name: "NAMESPACE/NAME",
            help: "A Cluster API cluster",
        }
    }

    fn parse(&self, text: &str) -> std::result::Result<ClusterName, &'static str> {
        let (namespace, cluster) = text.split_once('/').ok_or("write it like NAMESPACE/NAME")?;
        Ok(ClusterName::Full(reference(namespace, cluster)))
    }

    async fn locate(
        &self,
        _: &Access<'_>,
        _: Option<&str>,
        nodes: &[&Node],
    ) -> Result<Option<CloudRef>> {
        Ok(nodes.iter().find(|node| self.recognises(node)).and_then(|node| {
            let namespace = node.metadata.annotation("cluster.x-k8s.io/cluster-namespace")?;
            Some(reference(namespace, node.metadata.annotation("cluster.x-k8s.io/cluster-name")?))
        }))
    }
}

fn reference(namespace: &str, cluster: &str) -> CloudRef {
    CloudRef::ClusterApi { namespace: namespace.to_owned(), cluster: cluster.to_owned() }
}
