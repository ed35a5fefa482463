//! GKE's labels, reservations and limits on node pools.

use refit_model::objects::{Node, PodOwner};
use refit_model::plan::Findings;
use refit_model::pool::{
    AutoscalingLimits, CreateRequest, DiskDriver, InstanceType, NameRule, Overhead, Pool,
    ProviderRules, finding,
};
use refit_model::{Code, Quantity};

use super::{AUTOPILOT, Gke, machine_type};
use crate::common::{self, DNS_LABEL, EVICTION_THRESHOLD, mebibytes};

const POOL_LABEL: &str = "cloud.google.com/gke-nodepool";
const MIN_DISK_GIB: u32 = 12;
const DEFAULT_MAX_PODS: u32 = 110;

/// The percentage that is reserved of each next so many GiB.
const MEMORY_TIERS: [(u64, u32); 5] = [(4, 25), (4, 20), (8, 10), (112, 6), (1 << 20, 2)];

impl ProviderRules for Gke {
    fn recognises(&self, node: &Node) -> bool {
        node.metadata.label(POOL_LABEL).is_some()
    }

    fn read_pool_labels(&self, node: &Node, pool: &mut Pool) {
        if !self.recognises(node) {
            return;
        }
        let label = |name: &str| node.metadata.label(&format!("cloud.google.com/{name}"));
        pool.counts_per_zone = true;
        pool.is_spot |=
            ["gke-spot", "gke-preemptible"].into_iter().any(|name| label(name) == Some("true"));
        pool.disk_type = label("gke-boot-disk").map(str::to_owned);
        // A Standard cluster's nodes start with `gke-`.
        if node.metadata.name.starts_with("gk3-") {
            pool.unsupported_reason = Some(AUTOPILOT.to_owned());
        }
    }

    fn guess_instance_type(&self, name: &str) -> Option<InstanceType> {
        machine_type::guess(name)
    }

    fn guess_architecture(&self, name: &str) -> Option<&'static str> {
        machine_type::series(name)
            .map(|_| if machine_type::is_arm(name) { "arm64" } else { "amd64" })
    }

    fn complete_instance_type(&self, size: &mut InstanceType) {
        machine_type::complete(size);
    }

    fn core_speed(&self, name: &str) -> Option<u8> {
        machine_type::core_speed(name)
    }

    fn disk_driver(&self) -> Option<DiskDriver> {
        Some(DiskDriver {
            name: "pd.csi.storage.gke.io",
            type_parameters: &["type"],
            default_type: "pd-standard",
        })
    }

    fn suggest_instance_type(&self, name: &str) -> Option<String> {
        machine_type::suggest(name)
    }

    /// From 1.37 on GKE reserves less memory, so there this errs on the safe side. It publishes no
    /// formula for Windows.
    fn overhead(&self, size: &InstanceType, max_pods: u32, is_windows: bool) -> Option<Overhead> {
        let for_cores = if machine_type::is_shared_core(&size.name) {
            Quantity::from_millis(1060)
        } else {
            common::reserved_cpu(size, [600, 100, 50, 50], 25)
        };
        let for_pods = Quantity::from_millis(if max_pods > DEFAULT_MAX_PODS { 400 } else { 0 });
        (!is_windows).then(|| Overhead {
            cpu: for_cores + for_pods,
            memory: reserved_memory(size.memory) + EVICTION_THRESHOLD,
        })
    }

    fn overhead_varies_by_pool(&self) -> bool {
        true
    }

    fn pool_labels(&self) -> &'static [&'static str] {
        &[POOL_LABEL]
    }

    fn reports_all_taints(&self) -> bool {
        true
    }

    fn name_rule(&self, _: &Pool) -> NameRule {
        NameRule {
            max_length: 40,
            description: "lower-case letters, digits and -, starting with a letter",
            accepts: |name| {
                name.starts_with(|c: char| c.is_ascii_lowercase()) && (DNS_LABEL.accepts)(name)
            },
        }
    }

    fn check_create(&self, request: &CreateRequest, findings: &mut Findings) {
        common::check_single_type(request, findings);
        let mut block = |message: String, fix: &str| {
            findings.blockers.push(finding(request.name, Code::Size, message).fix(fix));
        };
        if request.disk_gib.is_some_and(|size| size < MIN_DISK_GIB) {
            block(
                format!("a boot disk needs at least {MIN_DISK_GIB} GiB"),
                "give a larger --disk-size",
            );
        }
        if request.source.is_windows && machine_type::is_arm(&request.size.name) {
            block("GKE has no Windows image for Arm".to_owned(), "choose another size");
        }
    }

    /// Any pool may be empty.
    fn check_scale(&self, _: &Pool, _: u32, _: &mut Findings) {}

    /// A cluster may have no pool.
    fn check_delete(&self, _: &Pool, _: &[Pool], _: &mut Findings) {}

    fn other_autoscaler(
        &self,
        limits: AutoscalingLimits,
        _: &mut dyn Iterator<Item = &PodOwner>,
    ) -> Option<String> {
        Some(format!(
            "GKE autoscales it from {limits}; turn that off with `gcloud container node-pools update --no-enable-autoscaling`"
        ))
    }
}

fn reserved_memory(memory: Quantity) -> Quantity {
    if memory < mebibytes(1024) {
        return mebibytes(255);
    }
    let mut left = memory;
    let shares = MEMORY_TIERS.map(|(gibibytes, percent)| {
        let within = left.min(mebibytes(gibibytes * 1024));
        left = left - within;
        within.scaled(percent, 100)
    });
    shares.into_iter().sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_overhead_is_as_documented() {
        for (name, max_pods, millicores, mebibytes) in [
            ("e2-medium", 110, 1060, 1124),
            ("n2-standard-2", 110, 70, 1943),
            ("n2-standard-4", 110, 80, 2762),
            ("n2-standard-16", 256, 510, 5711),
            ("n2-highmem-32", 110, 150, 12265),
        ] {
            let size = machine_type::guess(name).unwrap();
            let Overhead { cpu, memory } = Gke.overhead(&size, max_pods, false).unwrap();
            assert_eq!((cpu.millis(), memory.units() >> 20), (millicores, mebibytes), "{name}");
        }
    }
}
