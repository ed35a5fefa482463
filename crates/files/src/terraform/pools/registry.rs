//! The pools in calls of the usual registry modules, which are known by their inputs.

use std::rc::Rc;

use super::layout::{AKS_MODULE_AGENTS, AZAPI_MODULE, AZURERM, EKS_MODULE, GKE_MODULE, Layout};
use super::resources::entries;
use super::{Name, Pool, Renaming};
use crate::terraform::eval::{Evaluation, Instance, Value};
use crate::terraform::{PoolId, Provider, native};

const EKS_GROUPS: &str = "eks_managed_node_groups";

const TIED_TO_NAME: Renaming =
    Renaming::Never("the module ties other resources and labels to the pool's name");

#[derive(Clone, Copy, PartialEq, Eq)]
enum Known {
    Eks,
    EksNodeGroup,
    Aks,
    AksVerified,
    Gke,
}

/// The registry's name for each, and its repository's.
const SOURCES: [(Known, &str, &str); 4] = [
    (Known::Eks, "terraform-aws-modules/eks/aws", "terraform-aws-modules/terraform-aws-eks"),
    (Known::Aks, "azure/aks/azurerm", "azure/terraform-azurerm-aks"),
    (
        Known::AksVerified,
        "azure/avm-res-containerservice-managedcluster/azurerm",
        "azure/terraform-azurerm-avm-res-containerservice-managedcluster",
    ),
    (
        Known::Gke,
        "terraform-google-modules/kubernetes-engine/google",
        "terraform-google-modules/terraform-google-kubernetes-engine",
    ),
];

impl Known {
    fn of(source: &str) -> Option<Self> {
        let source = source.split('?').next()?.to_ascii_lowercase();
        let (module, rest) = SOURCES.iter().find_map(|(module, registry, repository)| {
            let (host, rest) =
                source.split_once(registry).or_else(|| source.split_once(repository))?;
            (host.is_empty() || host.ends_with(['/', ':'])).then_some((*module, rest))
        })?;
        let rest = rest.strip_prefix(".git").unwrap_or(rest);
        if !rest.is_empty() && !rest.starts_with('/') {
            return None;
        }
        match (module, rest.trim_matches(['/', '.'])) {
            (_, "") | (Self::Aks, "v4") => Some(module),
            (Self::Eks, "modules/eks-managed-node-group") => Some(Self::EksNodeGroup),
            (Self::Gke, folder) if folder.contains("-cluster") => Some(module),
            _ => None,
        }
    }

    fn provider(self) -> Provider {
        match self {
            Self::Eks | Self::EksNodeGroup => Provider::Eks,
            Self::Aks | Self::AksVerified => Provider::Aks,
            Self::Gke => Provider::Gke,
        }
    }
}

pub(crate) fn is_known_module(source: &str) -> bool {
    Known::of(source).is_some()
}

/// The cluster that a call creates.
pub(super) fn cluster_name(call: &Instance, source: &str) -> Option<String> {
    let keys: &[_] = match Known::of(source)? {
        // Version 21 shortened it.
        Known::Eks => &["cluster_name", "name"],
        Known::Aks => &["cluster_name"],
        Known::AksVerified | Known::Gke => &["name"],
        Known::EksNodeGroup => &[],
    };
    keys.iter().find_map(|key| call.value.get(&[key]).text())
}

pub(super) fn pools(
    evaluation: &Evaluation,
    call: &Rc<Instance>,
    source: &str,
    provider: Provider,
) -> Vec<Pool> {
    let Some(module) = Known::of(source).filter(|module| module.provider() == provider) else {
        return Vec::new();
    };
    let each = |key: &str, layout: &'static Layout| -> Vec<Pool> {
        entries(call, key).iter().map(|step| suffixed(call, &[key, step], layout, None)).collect()
    };
    let default = |path: &[&str], layout, name| Pool {
        is_default: true,
        ..suffixed(call, path, layout, name)
    };
    let has = |key: &str| !call.value.get(&[key]).is_null();
    let mut pools = match module {
        Known::Eks => {
            entries(call, EKS_GROUPS).iter().map(|key| node_group(call, Some(key))).collect()
        }
        Known::EksNodeGroup => {
            let cluster = super::cluster_name(evaluation, &call.value.get(&["cluster_name"]));
            vec![Pool { cluster, ..node_group(call, None) }]
        }
        Known::Aks => {
            [vec![default(&[], &AKS_MODULE_AGENTS, Some("nodepool"))], each("node_pools", &AZURERM)]
                .concat()
        }
        Known::AksVerified if has("default_node_pool") => {
            [vec![default(&["default_node_pool"], &AZURERM, None)], each("node_pools", &AZURERM)]
                .concat()
        }
        Known::AksVerified => {
            let system = default(&["default_agent_pool"], &AZAPI_MODULE, Some("systempool"));
            [vec![system], each("agent_pools", &AZAPI_MODULE)].concat()
        }
        Known::Gke => {
            [each("node_pools", &GKE_MODULE), each("windows_node_pools", &GKE_MODULE)].concat()
        }
    };
    let is_off = |value: Value| value.flag() == Some(false);
    pools.retain(|pool| !is_off(call.value.get(&["create"])) && !is_off(pool.get("create")));
    for pool in &mut pools {
        pool.cluster = pool.cluster.take().or_else(|| cluster_name(call, source));
    }
    pools
}

fn suffixed(
    call: &Rc<Instance>,
    path: &[&str],
    layout: &'static Layout,
    default: Option<&str>,
) -> Pool {
    let pool = Pool::new(call, path, layout);
    let name = match (pool.get(layout.name), default) {
        (name, Some(default)) if name.is_null() => default.into(),
        (name, _) => name,
    };
    Pool { name: Name::of(&name, Name::Suffixed), renaming: TIED_TO_NAME, ..pool }
}

/// `key` is the group's in the whole module, or `None` in the module for one group.
fn node_group(call: &Rc<Instance>, key: Option<&str>) -> Pool {
    let path: Vec<_> = key.iter().flat_map(|key| [EKS_GROUPS, key]).collect();
    let defaults = call.value.get(&["eks_managed_node_group_defaults"]);
    let pool = Pool { defaults, ..Pool::new(call, &path, &EKS_MODULE) };
    let name = match (call.value.get(&pool.path_of("name")), key) {
        (name, Some(key)) if name.is_null() => key.into(),
        (name, _) => name,
    };
    let name = if pool.get("use_name_prefix").flag() == Some(false) {
        Name::of(&name, Name::Exact)
    } else {
        Name::of(&name, |name| Name::Prefixed(name + "-"))
    };
    let inner = key.map(|key| format!("module.eks_managed_node_group[{}]", native::quote(key)));
    let outer = Some(call.address.clone()).filter(|address| !address.is_empty());
    let steps: Vec<_> =
        outer.into_iter().chain(inner).chain(["aws_eks_node_group.this[0]".into()]).collect();
    let renaming = match name {
        Name::Prefixed(_) => Renaming::Reimport(steps.join(".")),
        // The name is also that of the role, and in the launch template's tags.
        _ => TIED_TO_NAME,
    };
    Pool { name, renaming, ..pool }
}

/// How likely a module that cannot be read is to hold the pool, or `None` if nothing points to it.
pub(super) fn likelihood(call: &Instance, source: &str, id: PoolId) -> Option<usize> {
    let own = match id.provider {
        Provider::Aks => "aks",
        Provider::Eks => "eks",
        Provider::Gke => "gke",
    };
    let inputs = call.value.entries().into_iter().flat_map(|entries| entries.keys());
    let is_about_pools = |input: &&String| {
        ["node_pool", "node_group", "nodepool", "instance_type", "vm_size", "machine_type"]
            .iter()
            .any(|word| input.contains(word))
    };
    let names = format!("{source} {}", call.address).to_ascii_lowercase();
    let words =
        [own, "kubernetes", "k8s", "cluster"].into_iter().filter(|word| names.contains(word));
    let likelihood = 4 * inputs.filter(is_about_pools).count() + words.count();
    // A Terragrunt unit has only the one module.
    (likelihood > 0 || call.declaration.is_none()).then_some(likelihood)
}
