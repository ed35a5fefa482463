//! What a subscription's vCPU quotas and a pool's subnets have left.

use std::collections::BTreeMap;

use refit_model::pool::{CloudLimit, InstanceType, Pool};
use serde_json::Value;

use super::arm::Arm;
use super::catalogue::Region;
use crate::Result;
use crate::common::cores;
use crate::json::{amount, text};

/// A pod subnet hands its addresses to nodes in blocks of this many.
const POD_BLOCK: u64 = 16;

impl Region<'_> {
    pub(super) async fn quotas(
        &self,
        like: &Pool,
        sizes: &[InstanceType],
    ) -> Result<Vec<CloudLimit>> {
        let compute = ["subscriptions", self.subscription, "providers", "Microsoft.Compute"];
        let path = compute.into_iter().chain(["locations", &self.name, "usages"]);
        let usages = self.arm.list(self.arm.url(path, "2026-04-01")).await?.unwrap_or_default();
        let limit = |usage: &Value| {
            let name = text(&usage["name"]["value"]);
            // Spot machines count against one quota of their own, and against no other.
            let counts = |size: &&InstanceType| match &size.quota_family {
                _ if like.is_spot => name == "lowPriorityCores",
                family => {
                    name == "cores"
                        || family.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(&name))
                }
            };
            let per_node: BTreeMap<_, _> =
                sizes.iter().filter(counts).map(|size| (size.name.clone(), cores(size))).collect();
            (!per_node.is_empty()).then_some(CloudLimit {
                name: format!("quota {name}"),
                unit: "vCPUs",
                free: free(usage)?,
                per_node,
                fix: format!("ask for more in {} under Quotas in the Azure portal", self.name),
                ..CloudLimit::default()
            })
        };
        Ok(usages.iter().filter_map(limit).collect())
    }
}

/// `pool` and `cluster` are the resources' properties. A network that AKS manages is left out.
pub(super) async fn subnets(
    arm: &Arm,
    cluster: &Value,
    pool: &Value,
    sizes: &[InstanceType],
) -> Result<Vec<CloudLimit>> {
    let mut limits = Vec::new();
    for (id, per_node, per_pod) in addresses_taken(&cluster["networkProfile"], pool) {
        let path: Vec<&str> = id.trim_matches('/').split('/').collect();
        let [network @ .., _, name] = &path[..] else { continue };
        let url = arm.url(network.iter().copied().chain(["usages"]), "2026-05-01");
        let usages = arm.list(url).await?.unwrap_or_default();
        let usage = usages.iter().find(|usage| text(&usage["id"]).eq_ignore_ascii_case(id));
        limits.extend(usage.and_then(free).map(|free| {
            CloudLimit {
                name: format!("subnet {name}"),
                unit: "addresses",
                free,
                per_node: sizes.iter().map(|size| (size.name.clone(), per_node)).collect(),
                per_pod,
                zone: None,
                fix: "free addresses there, or move with --to-pool to a pool in a larger subnet"
                    .to_owned(),
            }
        }));
    }
    Ok(limits)
}

/// Each subnet's ID, with the addresses that a node and that a pod take from it.
fn addresses_taken<'a>(network: &Value, pool: &'a Value) -> Vec<(&'a str, u64, u64)> {
    let subnet = |field: &str| pool[field].as_str().filter(|id| !id.is_empty());
    let full_node = amount(&pool["maxPods"]).unwrap_or(0) + 1;
    let reserves_for_pods = network["networkPlugin"] == "azure"
        && network["networkPluginMode"] != "overlay"
        && subnet("podSubnetID").is_none();
    let nodes =
        subnet("vnetSubnetID").map(|id| (id, if reserves_for_pods { full_node } else { 1 }, 0));
    let pods = subnet("podSubnetID").map(|id| match pool["podIPAllocationMode"].as_str() {
        Some("StaticBlock") => (id, full_node.next_multiple_of(POD_BLOCK), 0),
        _ => (id, POD_BLOCK, 1),
    });
    nodes.into_iter().chain(pods).collect()
}

fn free(usage: &Value) -> Option<u64> {
    Some(amount(&usage["limit"])?.saturating_sub(amount(&usage["currentValue"])?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_addresses_of_a_node_depend_on_the_network_plugin() {
        let flat = json!({"networkPlugin": "azure"});
        let overlay = json!({"networkPlugin": "azure", "networkPluginMode": "overlay"});
        let mut pool = json!({"vnetSubnetID": "nodes", "maxPods": 40});
        assert_eq!(addresses_taken(&flat, &pool), [("nodes", 41, 0)]);
        assert_eq!(addresses_taken(&overlay, &pool), [("nodes", 1, 0)]);
        pool["podSubnetID"] = "pods".into();
        assert_eq!(addresses_taken(&flat, &pool), [("nodes", 1, 0), ("pods", 16, 1)]);
        pool["podIPAllocationMode"] = "StaticBlock".into();
        assert_eq!(addresses_taken(&flat, &pool)[1], ("pods", 48, 0));
    }

    #[test]
    fn a_use_that_azure_does_not_know_is_no_limit() {
        let free = |used: Value| free(&json!({"limit": 251.0, "currentValue": used}));
        assert_eq!([json!(51.0), json!("51"), json!(-1.0)].map(free), [Some(200), Some(200), None]);
    }
}
