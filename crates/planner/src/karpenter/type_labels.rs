//! The node labels that Karpenter's providers derive from the instance type.

use refit_model::karpenter::node_pool_of;
use refit_model::objects::Node;
use refit_model::pool::{ARCHITECTURE, INSTANCE_TYPE, InstanceType};
use refit_model::snapshot::Snapshot;

const PREFIXES: [&str; 5] = [
    "karpenter.k8s.aws/instance-",
    "eks.amazonaws.com/instance-",
    "karpenter.azure.com/sku-",
    "kubernetes.azure.com/sku-",
    "karpenter.k8s.gcp/instance-",
];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Label {
    Is(String),
    Absent,
    Unknown,
}

pub(super) struct TypeLabels<'a> {
    pub size: InstanceType,
    /// A node of this type that Karpenter has labelled.
    pub live: Option<&'a Node>,
}

pub(super) fn depends_on_type(key: &str) -> bool {
    attribute(key).is_some()
}

/// What the label tells, like `family`.
fn attribute(key: &str) -> Option<&str> {
    match key {
        INSTANCE_TYPE | "beta.kubernetes.io/instance-type" => Some("name"),
        ARCHITECTURE | "beta.kubernetes.io/arch" => Some("arch"),
        _ => PREFIXES.iter().find_map(|prefix| key.strip_prefix(prefix)),
    }
}

impl<'a> TypeLabels<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, size: InstanceType) -> Self {
        let is_alike = |node: &&Node| {
            node_pool_of(node).is_some() && node.metadata.label(INSTANCE_TYPE) == Some(&size.name)
        };
        Self { live: snapshot.nodes.values().find(is_alike), size }
    }

    pub(super) fn get(&self, key: &str) -> Label {
        let live = self.live.and_then(|node| node.metadata.label(key)).map(str::to_owned);
        match live.or_else(|| self.derive(attribute(key)?)) {
            Some(value) => Label::Is(value),
            None if self.live.is_some() => Label::Absent,
            None => Label::Unknown,
        }
    }

    fn derive(&self, attribute: &str) -> Option<String> {
        let InstanceType { name, cpu, memory, architecture, .. } = &self.size;
        match attribute {
            "name" => Some(name.clone()),
            "arch" => architecture.clone(),
            "cpu" => cpu.is_positive().then(|| cpu.units().to_string()),
            "memory" => memory.is_positive().then(|| (memory.units() >> 20).to_string()),
            _ => of_azure(name, attribute).or_else(|| of_aws(name, attribute)).map(str::to_owned),
        }
    }
}

/// For a name like `m6i.large`.
fn of_aws<'a>(name: &'a str, attribute: &str) -> Option<&'a str> {
    let (family, size) = name.split_once('.')?;
    let (category, rest) = family.split_at(family.find(|c: char| !c.is_ascii_lowercase())?);
    let generation = rest.split(|c: char| !c.is_ascii_digit()).next().filter(|it| !it.is_empty());
    match attribute {
        "family" => Some(family),
        "size" => Some(size),
        "category" => generation.and(Some(category)),
        "generation" => generation,
        _ => None,
    }
}

/// For a name like `Standard_D4s_v5`.
fn of_azure<'a>(name: &'a str, attribute: &str) -> Option<&'a str> {
    let rest = name.strip_prefix("Standard_")?;
    match attribute {
        "family" => rest.get(..1),
        "version" => Some(rest.rsplit_once("_v").map_or("1", |(_, version)| version)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_tell_some_labels_and_not_others() {
        let label = |name: &str, key| {
            let size = InstanceType { name: name.to_owned(), ..InstanceType::default() };
            TypeLabels { size, live: None }.get(key)
        };
        for (name, key, value) in [
            ("m7i-flex.large", "karpenter.k8s.aws/instance-family", "m7i-flex"),
            ("inf2.xlarge", "eks.amazonaws.com/instance-category", "inf"),
            ("c7gn.metal", "eks.amazonaws.com/instance-generation", "7"),
            ("Standard_E8ds_v5", "karpenter.azure.com/sku-family", "E"),
            ("Standard_E8ds_v5", "karpenter.azure.com/sku-version", "5"),
        ] {
            assert_eq!(label(name, key), Label::Is(value.to_owned()), "{key} of {name}");
        }
        assert_eq!(label("m5.large", "karpenter.k8s.aws/instance-hypervisor"), Label::Unknown);
        assert_eq!(label("u-6tb1.metal", "karpenter.k8s.aws/instance-category"), Label::Unknown);
    }
}
