//! Cluster API's rules. Instance types and overhead depend on the infrastructure provider, so it
//! has none of its own.

use refit_model::Code;
use refit_model::objects::{Node, PodOwner};
use refit_model::plan::Findings;
use refit_model::pool::{AutoscalingLimits, CreateRequest, NameRule, Pool, ProviderRules, finding};

use super::ClusterApi;
use crate::common::{self, DNS_LABEL};

impl ProviderRules for ClusterApi {
    fn recognises(&self, node: &Node) -> bool {
        node.metadata.annotation("cluster.x-k8s.io/machine").is_some()
    }

    /// A bootstrap configuration may add taints that only a node shows.
    fn reports_all_taints(&self) -> bool {
        false
    }

    fn name_rule(&self, _: &Pool) -> NameRule {
        DNS_LABEL
    }

    fn check_create(&self, request: &CreateRequest, findings: &mut Findings) {
        common::check_single_type(request, findings);
        common::check_version_skew(request, findings);
        common::forbid_disk_size(request, findings);
        common::forbid_disk_type(request, findings);
        for key in request.labels.keys().filter(|key| !is_synced_to_nodes(key)) {
            let message = format!("Cluster API does not by default copy label {key} to nodes");
            let warning = finding(request.name, Code::Label, message);
            findings.warnings.push(warning.fix("put it under node.cluster.x-k8s.io"));
        }
    }

    /// Any MachineDeployment may be scaled to zero.
    fn check_scale(&self, _: &Pool, _: u32, _: &mut Findings) {}

    /// A cluster needs no MachineDeployment.
    fn check_delete(&self, _: &Pool, _: &[Pool], _: &mut Findings) {}

    fn other_autoscaler(
        &self,
        limits: AutoscalingLimits,
        _: &mut dyn Iterator<Item = &PodOwner>,
    ) -> Option<String> {
        Some(format!("its annotations let cluster-autoscaler scale it from {limits}; remove them"))
    }
}

fn is_synced_to_nodes(label: &str) -> bool {
    let domain = label.split_once('/').map_or("", |(domain, _)| domain);
    ["node.cluster.x-k8s.io", "node-role.kubernetes.io", "node-restriction.kubernetes.io"]
        .iter()
        .any(|known| domain.ends_with(known))
}
