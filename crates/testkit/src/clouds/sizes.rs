//! The machine sizes on offer, and what each provider leaves of them for pods.

use serde_json::json;

use super::Provider;
use crate::NodeSpec;

const EVICTION_MEBIBYTES: u64 = 100;
const ADDRESSES_PER_INTERFACE: [u64; 2] = [10, 15];

pub(super) struct Size {
    pub(super) name: &'static str,
    /// Two or four.
    pub(super) cores: u64,
    pub(super) gibibytes: u64,
    pub(super) is_arm: bool,
}

const fn size(name: &'static str, cores: u64, gibibytes: u64, is_arm: bool) -> Size {
    Size { name, cores, gibibytes, is_arm }
}

const AZURE: [Size; 4] = [
    size("Standard_D2_v2", 2, 7, false),
    size("Standard_D2_v3", 2, 8, false),
    size("Standard_D4_v3", 4, 16, false),
    size("Standard_D2ps_v5", 2, 8, true),
];
const AWS: [Size; 4] = [
    size("m4.large", 2, 8, false),
    size("m5.large", 2, 8, false),
    size("m5.xlarge", 4, 16, false),
    size("m6g.large", 2, 8, true),
];
/// N1 has 7.5 GiB, which is rounded down here.
const GOOGLE: [Size; 5] = [
    size("n1-standard-2", 2, 7, false),
    size("n2-standard-2", 2, 8, false),
    size("n2-standard-4", 4, 16, false),
    size("n4-standard-2", 2, 8, false),
    size("t2a-standard-2", 2, 8, true),
];
const CLUSTER_API: [Size; 2] = [size("small", 2, 2, false), size("large", 2, 4, false)];

pub(super) fn of(provider: Provider) -> &'static [Size] {
    match provider {
        Provider::Aks => &AZURE,
        Provider::Eks => &AWS,
        Provider::Gke => &GOOGLE,
        Provider::ClusterApi => &CLUSTER_API,
    }
}

pub(super) fn find(provider: Provider, name: &str) -> Option<&'static Size> {
    of(provider).iter().find(|size| size.name == name)
}

impl Size {
    /// On AWS: the network interfaces, and the IPv4 addresses of each.
    pub(super) fn network(&self) -> (u64, u64) {
        let interfaces = if self.name == "m4.large" { 2 } else { self.cores / 2 + 2 };
        (interfaces, ADDRESSES_PER_INTERFACE[usize::from(self.cores > 2)])
    }

    pub(super) fn cluster_api_millicores(&self) -> u64 {
        if self.name == "small" { 1000 } else { 1800 }
    }

    pub(super) fn aks_node(&self, name: &str, max_pods: u64) -> NodeSpec {
        let reserved = (20 * max_pods + 50).min(self.gibibytes * 1024 / 4) + EVICTION_MEBIBYTES;
        self.node(name, self.cores * 1000 - (60 + 20 * self.cores), reserved, max_pods)
    }

    pub(super) fn eks_node(&self, name: &str) -> NodeSpec {
        let (interfaces, addresses) = self.network();
        let max_pods = interfaces * (addresses - 1) + 2;
        let reserved = 11 * max_pods + 255 + EVICTION_MEBIBYTES;
        self.node(name, self.cores * 1000 - (60 + 5 * self.cores), reserved, max_pods)
    }

    pub(super) fn gke_node(&self, name: &str, max_pods: u64) -> NodeSpec {
        let percents = (0..self.gibibytes).map(|gibibyte| match gibibyte {
            0..4 => 25,
            4..8 => 20,
            _ => 10,
        });
        let reserved = percents.sum::<u64>() * 1024 / 100 + EVICTION_MEBIBYTES;
        self.node(name, self.cores * 1000 - (60 + 5 * self.cores), reserved, max_pods)
    }

    pub(super) fn cluster_api_node(&self, name: &str) -> NodeSpec {
        self.node(name, self.cluster_api_millicores(), 0, 110)
    }

    /// The kubelet adds the labels for the architecture, which is always this machine's.
    fn node(
        &self,
        name: &str,
        millicores: u64,
        reserved_mebibytes: u64,
        max_pods: u64,
    ) -> NodeSpec {
        NodeSpec::new(name, millicores, self.gibibytes * 1024 - reserved_mebibytes)
            .label("node.kubernetes.io/instance-type", self.name)
            .label("beta.kubernetes.io/instance-type", self.name)
            .kubelet_config(json!({"maxPods": max_pods}))
    }
}
