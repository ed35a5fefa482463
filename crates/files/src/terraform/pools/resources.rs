//! The pools of the providers' own resources, and of an eksctl config.

use std::rc::Rc;

use super::layout::{AWS, AZURERM, EKSCTL, EKSCTL_ONE_TYPE, GOOGLE};
use super::{Name, Pool, Renaming, cluster_name};
use crate::terraform::Provider;
use crate::terraform::eval::{Evaluation, Instance, Kind};

pub(super) const CLUSTERS: [&str; 3] =
    ["aws_eks_cluster", "azurerm_kubernetes_cluster", "google_container_cluster"];

/// What a provider calls a resource that has no name and no prefix.
const DEFAULT_PREFIX: &str = "terraform-";

pub(super) fn pools(
    evaluation: &Evaluation,
    instance: &Rc<Instance>,
    provider: Provider,
) -> Vec<Pool> {
    let kind = match &instance.kind {
        Kind::Resource(kind) => kind,
        Kind::Eksctl if provider == Provider::Eks => return eksctl(instance),
        _ => return Vec::new(),
    };
    let cluster = |key| cluster_name(evaluation, &instance.value.get(&[key]));
    let pool = match (provider, &**kind) {
        (Provider::Aks, "azurerm_kubernetes_cluster") => Pool {
            cluster: cluster("name"),
            renaming: Renaming::Free,
            is_default: true,
            ..Pool::new(instance, &["default_node_pool", "0"], &AZURERM)
        },
        (Provider::Aks, "azurerm_kubernetes_cluster_node_pool") => {
            Pool { cluster: cluster("kubernetes_cluster_id"), ..Pool::new(instance, &[], &AZURERM) }
        }
        (Provider::Eks, "aws_eks_node_group") => {
            let pool = Pool { cluster: cluster("cluster_name"), ..Pool::new(instance, &[], &AWS) };
            with_prefix(pool, "node_group_name_prefix")
        }
        (Provider::Gke, "google_container_node_pool") => {
            let pool = Pool { cluster: cluster("cluster"), ..Pool::new(instance, &[], &GOOGLE) };
            let mut pool = with_prefix(pool, "name_prefix");
            if matches!(pool.name, Name::Prefixed(_)) {
                pool.renaming = Renaming::Never("an import does not restore a pool's name_prefix");
            }
            pool
        }
        (Provider::Gke, "google_container_cluster") => {
            let renaming =
                Renaming::Never("another name in a node_pool block replaces the cluster");
            let inline = entries(instance, "node_pool").into_iter().map(|step| Pool {
                cluster: cluster("name"),
                renaming: renaming.clone(),
                is_default: true,
                ..Pool::new(instance, &["node_pool", &step], &GOOGLE)
            });
            return inline.collect();
        }
        _ => return Vec::new(),
    };
    vec![pool]
}

fn with_prefix(mut pool: Pool, key: &str) -> Pool {
    if pool.get(pool.layout.name).is_null() {
        let prefix = Some(pool.get(key)).filter(|prefix| !prefix.is_null());
        pool.name = Name::of(&prefix.unwrap_or_else(|| DEFAULT_PREFIX.into()), Name::Prefixed);
    }
    pool
}

/// The keys or indexes of a collection. One that is unknown has a single, empty key.
pub(super) fn entries(instance: &Instance, key: &str) -> Vec<String> {
    let collection = instance.value.get(&[key]);
    if collection.as_unknown().is_some() {
        return vec![String::new()];
    }
    let elements = collection.elements().unwrap_or_default();
    elements.iter().filter_map(|element| element.key.text()).collect()
}

fn eksctl(config: &Rc<Instance>) -> Vec<Pool> {
    const GROUPS: &str = "managedNodeGroups";
    let group = |index: String| {
        let has_list = !config.value.get(&[GROUPS, &index, EKSCTL.size]).is_null();
        Pool {
            cluster: config.value.get(&["metadata", "name"]).text(),
            renaming: Renaming::Free,
            ..Pool::new(
                config,
                &[GROUPS, &index],
                if has_list { &EKSCTL } else { &EKSCTL_ONE_TYPE },
            )
        }
    };
    entries(config, GROUPS).into_iter().map(group).collect()
}
