//! The providers of node pools. Each has a folder with its rules, which the planner follows, and
//! its client, which the executor calls.
//!
//! Endpoints and credentials come only from the user's environment and files, never from a cluster
//! or a journal.

mod aks;
mod cache;
mod cluster_api;
mod common;
mod connect;
mod eks;
mod gke;
mod http;
mod json;
mod managed_prometheus;
mod prices;
mod unknown;

pub use connect::{Access, ClusterName, Flag, flag_list, provider_list};
pub use managed_prometheus::ManagedPrometheus;

use refit_executor::{NodePoolProvider, ProviderError};
use refit_model::pool::{CloudRef, Provider, Registry};

use self::connect::Locator;

type Result<T = ()> = std::result::Result<T, ProviderError>;

/// The rules of every provider, for the planner.
pub const REGISTRY: Registry = Registry(|provider| match provider {
    Some(provider) => locator(provider),
    None => &unknown::Unknown,
});

fn locator(provider: Provider) -> &'static dyn Locator {
    match provider {
        Provider::Aks => &aks::Aks,
        Provider::Eks => &eks::Eks,
        Provider::Gke => &gke::Gke,
        Provider::ClusterApi => &cluster_api::ClusterApi,
    }
}

impl Access<'_> {
    pub async fn connect(&self, reference: CloudRef) -> Result<Box<dyn NodePoolProvider>> {
        Ok(match reference {
            CloudRef::Aks { subscription, resource_group, cluster } => {
                Box::new(aks::Client::new(subscription, resource_group, cluster)?)
            }
            CloudRef::Eks { region, cluster } => {
                Box::new(eks::Client::new(self, Some(&region), cluster).await?)
            }
            CloudRef::Gke { project, location, cluster } => {
                Box::new(gke::Client::new(&project, location, cluster)?)
            }
            CloudRef::ClusterApi { namespace, cluster } => Box::new(
                cluster_api::Client::new(self.management.clone(), namespace, cluster).await?,
            ),
        })
    }
}
