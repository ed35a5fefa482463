//! Cluster API's objects with no controller behind them, for pools too large to have kubelets.

use std::thread;

use serde_json::json;

use super::{CLUSTER_LABEL, Controller, DEPLOYMENT_LABEL, namespace, typed};
use crate::Api;
use crate::clouds::PoolSpec;

const CLUSTER: &str = "still";
const MACHINES_A_THREAD: usize = 1000;

/// A `MachineDeployment` with a Machine for each of some nodes. It can be scaled, but no node follows.
pub struct StaticPool(Controller);

impl StaticPool {
    pub const NAME: &str = "workers";

    pub fn create(api: &Api, nodes: &[String]) -> Self {
        let count = nodes.len().try_into().expect("the pool is not that large");
        let controller =
            Controller::install(api, CLUSTER, &[PoolSpec::new(Self::NAME, "m5.large", count)]);
        let add_machine = |node: &String| {
            let labels = json!({CLUSTER_LABEL: CLUSTER, DEPLOYMENT_LABEL: Self::NAME});
            let spec =
                json!({"clusterName": CLUSTER, "providerID": format!("aws:///us-east-1a/{node}")});
            let machine = json!({"metadata": {"name": node, "labels": labels}, "spec": spec});
            let machine = api.create(&controller.path("machines"), &typed("machines", machine));
            controller.set_status(
                "machines",
                &machine,
                &json!({"phase": "Running", "nodeRef": {"name": node}}),
            );
        };
        thread::scope(|scope| {
            for share in nodes.chunks(MACHINES_A_THREAD) {
                scope.spawn(|| share.iter().for_each(add_machine));
            }
        });
        let deployment = &controller.list("machinedeployments")[Self::NAME];
        let status = json!({"observedGeneration": 1, "replicas": count, "upToDateReplicas": count});
        controller.set_status("machinedeployments", deployment, &status);
        Self(controller)
    }

    /// The option that names its cluster to refit, with its value.
    pub fn flag(&self) -> String {
        format!("--cluster-api={}/{}", namespace(&self.0.cluster), self.0.cluster)
    }

    /// How many machines have been asked for.
    pub fn ordered(&self) -> u64 {
        let deployments = self.0.list("machinedeployments");
        deployments[Self::NAME]["spec"]["replicas"].as_u64().unwrap_or_default()
    }
}
