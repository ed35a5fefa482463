//! Finds a Kubernetes cluster at its provider, from the user's flag or from the nodes.

use async_trait::async_trait;
use refit_client::Api;
use refit_executor::NodePoolProvider;
use refit_model::objects::Node;
use refit_model::pool::{CloudRef, Provider, ProviderRules};

use crate::{REGISTRY, Result, eks, locator};

/// How a provider's clusters are named and found.
#[async_trait(?Send)]
pub(crate) trait Locator: ProviderRules {
    fn flag(&self) -> Flag;

    /// Reads the flag's value. The error says how to write it.
    fn parse(&self, text: &str) -> std::result::Result<ClusterName, &'static str>;

    /// The cluster of a [`ClusterName::Short`], or else the one that the `nodes` point to.
    async fn locate(
        &self,
        access: &Access<'_>,
        short_name: Option<&str>,
        nodes: &[&Node],
    ) -> Result<Option<CloudRef>>;
}

/// The command-line flag that names a cluster at one provider.
pub struct Flag {
    /// The provider's name in messages.
    pub title: &'static str,
    pub long: &'static str,
    pub value_name: &'static str,
    pub help: &'static str,
}

impl Flag {
    pub fn of(provider: Provider) -> Self {
        locator(provider).flag()
    }
}

/// Like `--aks, --eks, --gke or --cluster-api`.
pub fn flag_list() -> String {
    alternatives(|flag| format!("--{}", flag.long))
}

/// Like `AKS, EKS, GKE or Cluster API`.
pub fn provider_list() -> String {
    alternatives(|flag| flag.title.to_owned())
}

fn alternatives(name: impl Fn(Flag) -> String) -> String {
    let mut names: Vec<String> = Provider::all().map(Flag::of).map(name).collect();
    let last = names.pop().unwrap_or_default();
    format!("{} or {last}", names.join(", "))
}

/// A cluster as the user has named it.
#[derive(Debug, Clone)]
pub enum ClusterName {
    Full(CloudRef),
    /// With the account that the credentials must be for, which a [`CloudRef`] does not hold.
    InAccount(CloudRef, String),
    /// The provider completes it from the nodes or its own configuration.
    Short(Provider, String),
}

impl ClusterName {
    pub fn parse(provider: Provider, text: &str) -> std::result::Result<Self, &'static str> {
        locator(provider).parse(text)
    }
}

/// The Kubernetes clusters that a provider may need to read.
pub struct Access<'a> {
    pub workload: &'a Api,
    /// Where Cluster API's objects are.
    pub management: &'a Api,
}

impl Access<'_> {
    /// Connects to the cluster of that `name`, or else to the one that the nodes point to, if any.
    pub async fn locate(
        &self,
        name: Option<ClusterName>,
        nodes: &[&Node],
    ) -> Result<Option<Box<dyn NodePoolProvider>>> {
        let reference = match (name, REGISTRY.detect(nodes.iter().copied())) {
            (Some(ClusterName::InAccount(CloudRef::Eks { region, cluster }, account)), _) => {
                let client = eks::Client::new(self, Some(&region), cluster).await?;
                return Ok(Some(Box::new(client.in_account(account))));
            }
            (Some(ClusterName::Full(reference) | ClusterName::InAccount(reference, _)), _) => {
                Some(reference)
            }
            (Some(ClusterName::Short(provider, name)), _) => {
                locator(provider).locate(self, Some(&name), nodes).await?
            }
            (None, Some(provider)) => locator(provider).locate(self, None, nodes).await?,
            (None, None) => None,
        };
        let Some(reference) = reference else { return Ok(None) };
        self.connect(reference).await.map(Some)
    }
}
