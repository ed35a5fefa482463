//! AKS's labels, VM size names, reservations and limits on agent pools.

use refit_model::objects::{Node, PodOwner};
use refit_model::plan::Findings;
use refit_model::pool::{
    AutoscalingLimits, CreateRequest, DiskDriver, InstanceType, Mode, NameRule, Overhead, Pool,
    ProviderRules, finding,
};
use refit_model::{Code, Quantity};

use super::{Aks, names};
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
        names::guess(name)
    }

    fn guess_architecture(&self, name: &str) -> Option<&'static str> {
        names::architecture(name)
    }

    fn complete_instance_type(&self, size: &mut InstanceType) {
        names::complete(size);
    }

    fn core_speed(&self, name: &str) -> Option<u8> {
        names::core_speed(name)
    }

    fn suggest_instance_type(&self, name: &str) -> Option<String> {
        names::suggest(name)
    }

    fn disk_driver(&self) -> Option<DiskDriver> {
        Some(DiskDriver {
            name: "disk.csi.azure.com",
            type_parameters: &["skuName", "storageAccountType"],
            default_type: "StandardSSD_LRS",
        })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_overhead_is_as_documented() {
        let cpu = [2, 4, 8, 16, 32, 64].map(|cores| {
            let size = Aks.guess_instance_type(&format!("Standard_D{cores}s_v5")).unwrap();
            Aks.overhead(&size, 30, false).unwrap().cpu.millis()
        });
        assert_eq!(cpu, [100, 140, 180, 260, 420, 740]);
    }
}
