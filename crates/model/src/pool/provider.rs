//! The providers of node pools, and how a journal names a cluster at each.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

/// A node that several providers recognise belongs to the last, so one that builds on another
/// comes after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, VariantArray)]
pub enum Provider {
    Aks,
    Eks,
    Gke,
    ClusterApi,
}

/// A cluster at its provider. It holds no endpoint, so a journal cannot redirect a credential.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum CloudRef {
    Aks { subscription: String, resource_group: String, cluster: String },
    Eks { region: String, cluster: String },
    Gke { project: String, location: String, cluster: String },
    ClusterApi { namespace: String, cluster: String },
}

impl Provider {
    pub fn all() -> impl DoubleEndedIterator<Item = Self> {
        Self::VARIANTS.iter().copied()
    }
}

impl CloudRef {
    pub fn provider(&self) -> Provider {
        match self {
            Self::Aks { .. } => Provider::Aks,
            Self::Eks { .. } => Provider::Eks,
            Self::Gke { .. } => Provider::Gke,
            Self::ClusterApi { .. } => Provider::ClusterApi,
        }
    }

    pub fn cluster(&self) -> &str {
        let (Self::Aks { cluster, .. }
        | Self::Eks { cluster, .. }
        | Self::Gke { cluster, .. }
        | Self::ClusterApi { cluster, .. }) = self;
        cluster
    }
}

impl fmt::Display for CloudRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Aks { subscription, resource_group, cluster } => {
                write!(f, "AKS cluster {subscription}/{resource_group}/{cluster}")
            }
            Self::Eks { region, cluster } => write!(f, "EKS cluster {cluster} in {region}"),
            Self::Gke { project, location, cluster } => {
                write!(f, "GKE cluster {project}/{location}/{cluster}")
            }
            Self::ClusterApi { namespace, cluster } => {
                write!(f, "Cluster API cluster {namespace}/{cluster}")
            }
        }
    }
}
