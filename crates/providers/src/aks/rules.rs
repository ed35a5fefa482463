//! AKS's labels, VM size names, reservations and limits on agent pools.

use refit_model::objects::{Node, PodOwner};
use refit_model::plan::Findings;
use refit_model::pool::{
    AutoscalingLimits, CreateRequest, InstanceType, Mode, NameRule, Overhead, Pool, ProviderRules,
    finding,
};
use refit_model::{Code, Quantity};

use super::Aks;
use crate::common::{self, EVICTION_THRESHOLD, has_label_under, mebibytes};

impl ProviderRules for Aks {
    fn recognises(&self, node: &Node) -> bool {
        has_label_under(node, "kubernetes.azure.com/") || has_label_under(node, "agentpool")
    }

    fn read_pool_labels(&self, node: &Node, pool: &mut Pool) {
        if let Some(mode) = node.metadata.label("kubernetes.azure.com/mode") {
            pool.mode = Some(if mode == "system" { Mode::System } else { Mode::User });
        }
        pool.is_spot |=
            node.metadata.label("kubernetes.azure.com/scalesetpriority") == Some("spot");
    }

    fn guess_instance_type(&self, name: &str) -> Option<InstanceType> {
        let (cores, mib_per_core, is_arm) = parse_size(&name.to_lowercase())?;
        Some(common::instance_type(name, cores, mib_per_core, is_arm))
    }

    fn guess_architecture(&self, _: &str) -> Option<&'static str> {
        None
    }

    /// Restores a missing `Standard_`, or the underscore before the version.
    fn suggest_instance_type(&self, name: &str) -> Option<String> {
        let versioned = name.rsplit_once('v').map(|(start, version)| format!("{start}_v{version}"));
        let names = versioned.into_iter().chain([name.to_owned()]);
        names
            .flat_map(|name| [format!("Standard_{name}"), name])
            .find(|name| self.guess_instance_type(name).is_some())
    }

    fn overhead(&self, size: &InstanceType, max_pods: u32, is_windows: bool) -> Option<Overhead> {
        let kube_reserved = mebibytes(20 * u64::from(max_pods) + 50).min(size.memory.scaled(1, 4));
        let system_reserved = mebibytes(if is_windows { 2048 } else { 0 });
        Some(Overhead {
            cpu: common::reserved_cpu(size, [600, 400, 200, 200], 100),
            memory: kube_reserved + system_reserved + EVICTION_THRESHOLD,
        })
    }

    fn overhead_varies_by_pool(&self) -> bool {
        true
    }

    fn pool_labels(&self) -> &'static [&'static str] {
        &["agentpool", "kubernetes.azure.com/agentpool"]
    }

    /// A pool lists zone `1`, and its nodes are labelled `westeurope-1`.
    fn zone_label(&self, zone: &str, region: Option<&str>) -> String {
        region.map_or_else(|| zone.to_owned(), |region| format!("{region}-{zone}"))
    }

    fn reports_all_taints(&self) -> bool {
        true
    }

    fn name_rule(&self, source: &Pool) -> NameRule {
        NameRule {
            max_length: if source.is_windows { 6 } else { 12 },
            description: "lower-case letters and digits, starting with a letter",
            accepts: |name| {
                name.starts_with(|c: char| c.is_ascii_lowercase())
                    && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
            },
        }
    }

    fn has_modes(&self) -> bool {
        true
    }

    fn rebalances_new_pools(&self) -> bool {
        false
    }

    /// AKS chooses the image for the size.
    fn choose_image_type(&self, _: &CreateRequest, _: &mut Findings) -> Option<String> {
        None
    }

    fn check_create(&self, request: &CreateRequest, findings: &mut Findings) {
        common::check_single_type(request, findings);
        if request.mode == Some(Mode::System) {
            check_system_pool(request, findings);
        }
    }

    fn check_scale(&self, pool: &Pool, count: u32, findings: &mut Findings) {
        if count == 0 && pool.mode == Some(Mode::System) {
            let message = "a System pool needs at least one node";
            findings.blockers.push(finding(&pool.name, Code::SystemPool, message));
        }
    }

    fn check_delete(&self, pool: &Pool, pools: &[Pool], findings: &mut Findings) {
        let is_system = |pool: &Pool| pool.mode == Some(Mode::System);
        if is_system(pool) && !pools.iter().any(|other| is_system(other) && other.name != pool.name)
        {
            let message = "it is the only System pool, and AKS needs one";
            let fix = "add another with --mode system first, or migrate it to a new size";
            findings.blockers.push(finding(&pool.name, Code::SystemPool, message).fix(fix));
        }
    }

    fn other_autoscaler(
        &self,
        limits: AutoscalingLimits,
        _: &mut dyn Iterator<Item = &PodOwner>,
    ) -> Option<String> {
        Some(format!(
            "AKS autoscales it from {limits}; turn that off with `az aks nodepool update --disable-cluster-autoscaler`"
        ))
    }
}

fn check_system_pool(request: &CreateRequest, findings: &mut Findings) {
    let &CreateRequest { name, source, size, count, .. } = request;
    let (cores, is_known) = (size.cpu.units(), size.cpu.is_positive());
    if size.name.to_lowercase().starts_with("standard_b") || source.is_spot || source.is_windows {
        let message = "a System pool cannot be of the B series, Spot or Windows";
        findings
            .blockers
            .push(finding(name, Code::Size, message).fix("choose another size or mode"));
    } else if count == 0
        || (is_known && (cores < 2 || size.memory < Quantity::from_bytes(4_000_000_000)))
    {
        let message = "a System pool needs a node of at least 2 vCPUs and 4 GB";
        findings.blockers.push(finding(name, Code::Size, message).fix("choose a larger size"));
    } else if count < 2 || (is_known && cores < 4) {
        let message = "AKS advises at least 2 nodes of 4 vCPUs for a System pool";
        findings.warnings.push(finding(name, Code::SystemPool, message));
    }
}

/// The cores, MiB per core and whether it is Arm, of a size like `standard_d4ps_v5`.
fn parse_size(name: &str) -> Option<(u16, u64, bool)> {
    let (body, version) = name.strip_prefix("standard_")?.split_once("_v")?;
    let (family, rest) = body.split_at(body.find(|c: char| c.is_ascii_digit())?);
    let (number, features) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    let (number, version) = (number.parse::<u16>().ok()?, version.parse::<u8>().ok()?);
    let (cores, memory) = match (family, version) {
        (_, 10..) => return None,
        _ if !features.chars().all(|feature| "adlps".contains(feature)) => return None,
        // In these families the number is a model, not a count of cores.
        ("d" | "ds", 2) if (1..=5).contains(&number) => (1 << (number - 1), 3584),
        ("d", 3..) if features.contains('l') => (number, 2048),
        ("d", 3..) => (number, 4096),
        ("e", 3..) if number <= 48 => (number, 8192),
        ("f", 2) => (number, 2048),
        _ => return None,
    };
    Some((cores, memory, features.contains('p')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_regular_names_are_read() {
        let read = |name| {
            let size = Aks.guess_instance_type(name)?;
            Some(format!("{} {} {}", size.cpu, size.memory, size.architecture?))
        };
        for (name, expected) in [
            ("Standard_D2_v2", "2 7Gi amd64"),
            ("Standard_DS3_v2", "4 14Gi amd64"),
            ("Standard_D2_v3", "2 8Gi amd64"),
            ("Standard_D8plds_v5", "8 16Gi arm64"),
            ("Standard_E4as_v5", "4 32Gi amd64"),
        ] {
            assert_eq!(read(name).as_deref(), Some(expected), "{name}");
        }
        for name in
            ["Standard_D11_v2", "Standard_E8-2s_v5", "Standard_B2ms", "Standard_D4s_v55", "é", ""]
        {
            assert_eq!(read(name), None, "{name}");
        }
    }

    #[test]
    fn the_overhead_is_as_documented() {
        let cpu = [2, 4, 8, 16, 32, 64].map(|cores| {
            let size = Aks.guess_instance_type(&format!("Standard_D{cores}s_v5")).unwrap();
            Aks.overhead(&size, 30, false).unwrap().cpu.millis()
        });
        assert_eq!(cpu, [100, 140, 180, 260, 420, 740]);
    }
}
