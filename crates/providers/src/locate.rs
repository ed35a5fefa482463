//! Finds out which cluster of which provider a Kubernetes cluster is, and connects to it.

use refit_client::Api;
use refit_executor::{NodePoolProvider, ProviderError};
use refit_model::objects::Node;
use refit_model::pool::{CloudRef, Provider};

use crate::Result;
use crate::aks::{self, Aks};
use crate::cluster_api::ClusterApi;
use crate::eks::Eks;

/// The cluster as the user has named it.
#[derive(Debug, Clone)]
pub enum ClusterName {
    Known(CloudRef),
    /// In whichever region its nodes or the AWS configuration say.
    EksCluster(String),
}

impl ClusterName {
    pub fn aks(text: &str) -> std::result::Result<Self, &'static str> {
        aks::parse(text)
            .map(Self::Known)
            .ok_or("give its resource ID, or SUBSCRIPTION/RESOURCE_GROUP/NAME")
    }

    /// A name, or an ARN.
    pub fn eks(text: &str) -> Self {
        eks_arn(text).map_or_else(|| Self::EksCluster(text.to_owned()), Self::Known)
    }

    pub fn cluster_api(text: &str) -> std::result::Result<Self, &'static str> {
        let (namespace, cluster) = text.split_once('/').ok_or("write it like NAMESPACE/NAME")?;
        Ok(Self::Known(CloudRef::ClusterApi {
            namespace: namespace.to_owned(),
            cluster: cluster.to_owned(),
        }))
    }
}

fn eks_arn(text: &str) -> Option<CloudRef> {
    let ["arn", _, "eks", region, _, resource] = text.split(':').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some(CloudRef::Eks {
        region: region.to_owned(),
        cluster: resource.strip_prefix("cluster/")?.to_owned(),
    })
}

/// The Kubernetes clusters that reaching a provider can take.
pub struct Access<'a> {
    pub workload: &'a Api,
    /// Where Cluster API's objects are.
    pub management: &'a Api,
}

impl Access<'_> {
    pub async fn connect(&self, reference: CloudRef) -> Result<Box<dyn NodePoolProvider>> {
        Ok(match reference {
            CloudRef::Aks { subscription, resource_group, cluster } => {
                Box::new(Aks::new(subscription, resource_group, cluster)?)
            }
            CloudRef::Eks { region, cluster } => Box::new(Eks::new(Some(&region), cluster).await?),
            CloudRef::ClusterApi { namespace, cluster } => {
                Box::new(ClusterApi::new(self.management.clone(), namespace, cluster).await?)
            }
        })
    }

    /// With no `choice`, the cluster that the nodes point to. `None` if they point to none.
    pub async fn locate(
        &self,
        choice: Option<ClusterName>,
        nodes: &[&Node],
    ) -> Result<Option<Box<dyn NodePoolProvider>>> {
        let choice = match (choice, nodes.iter().find_map(|node| Some((Provider::of(node)?, node))))
        {
            (Some(choice), _) => Some(choice),
            (None, Some((provider, node))) => self.deduce(provider, node).await?,
            (None, None) => None,
        };
        match choice {
            None => Ok(None),
            Some(ClusterName::Known(reference)) => self.connect(reference).await.map(Some),
            Some(ClusterName::EksCluster(cluster)) => {
                let on_aws = nodes.iter().filter(|node| node.spec.provider_id.starts_with("aws:"));
                let region = on_aws
                    .into_iter()
                    .find_map(|node| node.metadata.label("topology.kubernetes.io/region"));
                Ok(Some(Box::new(Eks::new(region, cluster).await?)))
            }
        }
    }

    async fn deduce(&self, provider: Provider, node: &Node) -> Result<Option<ClusterName>> {
        let annotation = |key| node.metadata.annotation(key).map(str::to_owned);
        Ok(match provider {
            Provider::Aks => aks::locate(&node.spec.provider_id).await?.map(ClusterName::Known),
            Provider::Eks if node.spec.provider_id.starts_with("aws:") => {
                // `aws eks update-kubeconfig` names the context after the cluster's ARN.
                let named = node
                    .metadata
                    .label("alpha.eksctl.io/cluster-name")
                    .map(|name| ClusterName::EksCluster(name.to_owned()));
                let found = eks_arn(self.workload.context()).map(ClusterName::Known).or(named);
                Some(found.ok_or_else(|| {
                    ProviderError::NoCredentials(
                        "nothing says which EKS cluster this is; name it with --eks".to_owned(),
                    )
                })?)
            }
            Provider::Eks => None,
            Provider::ClusterApi => annotation("cluster.x-k8s.io/cluster-namespace")
                .zip(annotation("cluster.x-k8s.io/cluster-name"))
                .map(|(namespace, cluster)| {
                    ClusterName::Known(CloudRef::ClusterApi { namespace, cluster })
                }),
        })
    }
}
