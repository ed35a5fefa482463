//! Finds the one block that defines a pool.

use super::module::{Blocker, File, Module};
use super::syntax::{Block, Value};
use super::trace::Origin;
use super::{PoolChange, PoolId, Provider, fields};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PoolKind {
    AksDefault,
    AksExtra,
    Eks,
}

impl PoolKind {
    pub(super) fn resource_type(self) -> &'static str {
        match self {
            Self::AksDefault => "azurerm_kubernetes_cluster",
            Self::AksExtra => "azurerm_kubernetes_cluster_node_pool",
            Self::Eks => "aws_eks_node_group",
        }
    }
}

pub(super) struct Pool<'a> {
    pub kind: PoolKind,
    pub file: &'a File,
    pub resource: &'a Block,
    /// The block with the pool's settings: the resource, or its `default_node_pool`.
    pub block: &'a Block,
    pub name: String,
    pub cluster: Option<String>,
}

impl<'a> Pool<'a> {
    /// Also finds a pool that already has its `new_name`.
    pub(super) fn find(module: &'a Module, id: PoolId, new_name: &str) -> Result<Self, Blocker> {
        let (mut matches, mut unreadable) = (Vec::new(), None);
        for candidate in candidates(module, id) {
            match candidate {
                Ok(pool) if [id.name, new_name].contains(&&*pool.name) => {
                    matches.push(pool);
                }
                Ok(_) => {}
                Err(blocker) => unreadable = unreadable.or(Some(blocker)),
            }
        }
        let mut matches = matches.into_iter();
        match (matches.next(), matches.next()) {
            (Some(pool), None) => Ok(pool),
            (Some(first), Some(second)) => Err(second.blocker(format!(
                "both {} and {} define a pool of the old or the new name",
                first.address(),
                second.address()
            ))),
            (None, _) => Err(unreadable.unwrap_or_else(|| not_found(module, id))),
        }
    }

    pub(super) fn check_new_name(
        &self,
        module: &Module,
        change: &PoolChange,
    ) -> Result<(), Blocker> {
        if self.setting(module, "temporary_name_for_rotation").as_ref() == Some(&change.new_name) {
            return Err(self.blocker(
                "the new name is the temporary_name_for_rotation, a pool that azurerm may take \
                 for its own leftover and delete; choose another name",
            ));
        }
        if self.kind != PoolKind::AksDefault || self.name == change.new_name {
            return Ok(());
        }
        let may_share_cluster = |block: &Block| {
            let id = block.body.get("kubernetes_cluster_id");
            let cluster_type = self.kind.resource_type();
            id.is_none_or(|id| {
                !id.refers_to(&[cluster_type]) || id.refers_to(&[cluster_type, self.label()])
            })
        };
        for (file, block) in module.blocks("resource", &[PoolKind::AksExtra.resource_type()]) {
            if text_of(module, file, block, "mode").is_some_and(|mode| mode == "System")
                && may_share_cluster(block)
            {
                return Err(file.blocker(
                    block.span.start,
                    "azurerm may take this System pool for the renamed default pool, and replace \
                     the cluster; use --keep-name",
                ));
            }
        }
        Ok(())
    }

    pub(super) fn unverified_cluster_note(&self, wanted: Option<&str>) -> Option<String> {
        let (cluster, address) = (wanted.filter(|_| self.cluster.is_none())?, self.address());
        Some(format!(
            "{address} was chosen by the pool's name alone; check that it belongs to cluster {cluster}"
        ))
    }

    pub(super) fn setting(&self, module: &Module, key: &str) -> Option<String> {
        text_of(module, self.file, self.block, key)
    }

    pub(super) fn label(&self) -> &'a str {
        self.resource.labels.last().map_or("", String::as_str)
    }

    pub(super) fn address(&self) -> String {
        let nested = if self.kind == PoolKind::AksDefault { ".default_node_pool" } else { "" };
        format!("{}.{}{nested}", self.kind.resource_type(), self.label().escape_debug())
    }

    pub(super) fn blocker(&self, reason: impl Into<String>) -> Blocker {
        self.file.blocker(self.block.span.start, reason)
    }
}

/// The pools that are not known to belong to another cluster.
fn candidates<'a>(module: &'a Module, id: PoolId) -> Vec<Result<Pool<'a>, Blocker>> {
    let kinds: &[_] = match id.provider {
        Provider::Aks => &[PoolKind::AksDefault, PoolKind::AksExtra],
        Provider::Eks => &[PoolKind::Eks],
    };
    let mut pools = Vec::new();
    for &kind in kinds {
        for (file, resource) in module.blocks("resource", &[kind.resource_type()]) {
            let cluster = cluster_name(module, kind, file, resource);
            let is_elsewhere = match (&cluster, id.cluster) {
                (Some(found), Some(wanted)) if kind == PoolKind::Eks => found != wanted,
                (Some(found), Some(wanted)) => !found.eq_ignore_ascii_case(wanted),
                _ => false,
            };
            if !is_elsewhere {
                let read = block_and_name(module, id.provider, kind, file, resource);
                pools.push(read.map(|(block, name)| Pool {
                    kind,
                    file,
                    resource,
                    block,
                    name,
                    cluster,
                }));
            }
        }
    }
    pools
}

fn block_and_name<'a>(
    module: &Module,
    provider: Provider,
    kind: PoolKind,
    file: &File,
    resource: &'a Block,
) -> Result<(&'a Block, String), Blocker> {
    let maybe =
        |offset, why: &str| file.blocker(offset, format!("the pool may be here, but {why}"));
    for key in ["for_each", "count"] {
        if let Some(node) = resource.body.get(key) {
            return Err(maybe(node.span.start, &format!("a resource with {key} is not edited")));
        }
    }
    let block = match kind {
        PoolKind::AksDefault => resource
            .body
            .block("default_node_pool")
            .ok_or_else(|| maybe(resource.span.start, "default_node_pool is dynamic or missing"))?,
        PoolKind::AksExtra | PoolKind::Eks => resource,
    };
    let node = (block.body.get(fields::keys(provider).name))
        .ok_or_else(|| maybe(block.span.start, "its name is generated"))?;
    let name = Origin::of(module, file, node, &[])?.text(module);
    Ok((block, name.ok_or_else(|| maybe(node.span.start, "its name is computed"))?))
}

fn cluster_name(module: &Module, kind: PoolKind, file: &File, resource: &Block) -> Option<String> {
    let (key, cluster_type) = match kind {
        PoolKind::AksDefault => return text_of(module, file, resource, "name"),
        PoolKind::AksExtra => ("kubernetes_cluster_id", PoolKind::AksDefault.resource_type()),
        PoolKind::Eks => ("cluster_name", "aws_eks_cluster"),
    };
    let origin = Origin::of(module, file, resource.body.get(key)?, &[]).ok()?;
    let Value::Reference(reference) = &origin.node.value else {
        return origin.text(module)?.rsplit('/').next().map(str::to_owned);
    };
    let path: Vec<_> = reference.path.iter().map(String::as_str).collect();
    let clusters = match path[..] {
        ["data", found, label, "id" | "name"] if found == cluster_type => {
            module.blocks("data", &[found, label])
        }
        [found, label, "id" | "name"] if found == cluster_type => {
            module.blocks("resource", &[found, label])
        }
        _ => return None,
    };
    let (file, cluster) = clusters.first()?;
    text_of(module, file, cluster, "name")
}

fn text_of(module: &Module, file: &File, block: &Block, key: &str) -> Option<String> {
    Origin::of(module, file, block.body.get(key)?, &[]).ok()?.text(module)
}

fn not_found(module: &Module, id: PoolId) -> Blocker {
    let cluster = id.cluster.map(|name| format!(" of cluster {name}"));
    let missing =
        format!("no resource here defines pool {}{}", id.name, cluster.unwrap_or_default());
    match module.blocks("module", &[]).first() {
        Some((file, call)) => file.blocker(
            call.span.start,
            format!("{missing}; it may be inside a module, and modules are not edited"),
        ),
        None => Blocker { place: module.dir.display().to_string(), reason: missing },
    }
}
