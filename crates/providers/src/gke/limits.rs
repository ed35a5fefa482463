//! What Compute Engine has left for more nodes: quotas, and addresses for nodes and for pods.

use refit_model::pool::{CloudLimit, InstanceType, Pool};
use serde_json::Value;

use super::api::{Api, incomplete};
use super::catalogue::region;
use super::{machine_type, node_pool};
use crate::common::cores;
use crate::json::{amount, items, number, text};
use crate::{Result, http};

/// Compute Engine lists no quota for its newer series, so theirs stay unknown.
pub(super) async fn quotas(
    api: &Api,
    cluster: &Value,
    resource: &Value,
    sizes: &[InstanceType],
) -> Result<Vec<CloudLimit>> {
    let pool = node_pool::read(resource);
    let Some(region) = region(&pool) else { return Ok(Vec::new()) };
    let mut listed = Vec::new();
    for (path, scope) in [(&["regions", region][..], region), (&[], "the project")] {
        let mut url = api.compute(path);
        url.query_pairs_mut().append_pair("fields", "quotas");
        let reply = api.get(url).await?.unwrap_or_default();
        let quotas = reply["quotas"]
            .as_array()
            .ok_or_else(|| incomplete(&format!("the quotas of {scope}")))?;
        // The project's list repeats some of the regions' metrics, with another meaning.
        let applies =
            |quota: &&Value| !path.is_empty() || text(&quota["metric"]).ends_with("_ALL_REGIONS");
        listed.extend(quotas.iter().filter(applies).cloned());
    }
    let usage = Usage { cluster, resource, pool: &pool, quotas: &listed };
    let limits = listed.iter().filter_map(|quota| {
        let metric = text(&quota["metric"]);
        let taken =
            sizes.iter().filter_map(|size| Some((size.name.clone(), usage.of(size, &metric)?)));
        let limit = CloudLimit {
            name: format!("quota {metric}"),
            unit: unit(&metric),
            free: free(quota)?,
            per_node: taken.filter(|(_, taken)| *taken > 0).collect(),
            fix: format!(
                "ask for more at https://console.cloud.google.com/iam-admin/quotas?project={}",
                api.project
            ),
            ..CloudLimit::default()
        };
        (!limit.per_node.is_empty()).then_some(limit)
    });
    Ok(limits.collect())
}

/// `None` for a quota with no limit.
fn free(quota: &Value) -> Option<u64> {
    Some(amount(&quota["limit"])?.saturating_sub(amount(&quota["usage"]).unwrap_or(0)))
}

fn unit(metric: &str) -> &'static str {
    let units = [("CPUS", "vCPUs"), ("GPUS", "GPUs"), ("_GB", "GiB"), ("ADDRESSES", "addresses")];
    units.into_iter().find(|(sign, _)| metric.contains(sign)).map_or("instances", |(_, unit)| unit)
}

/// What one node of a copy of the pool takes of each quota.
struct Usage<'a> {
    cluster: &'a Value,
    resource: &'a Value,
    pool: &'a Pool,
    quotas: &'a [Value],
}

impl Usage<'_> {
    fn of(&self, size: &InstanceType, metric: &str) -> Option<u64> {
        // A type that cannot boot from the pool's type of disk gets another.
        let disk = self.pool.disk_type.as_deref().filter(|own| {
            size.os_disk_types.is_empty() || size.os_disk_types.iter().any(|it| it == own)
        });
        match (metric, disk) {
            ("INSTANCES", _) => Some(1),
            ("IN_USE_ADDRESSES", _) => Some(u64::from(!self.has_private_nodes())),
            ("DISKS_TOTAL_GB", Some("pd-standard"))
            | ("SSD_TOTAL_GB", Some("pd-balanced" | "pd-ssd")) => self.pool.disk_gib.map(u64::from),
            ("CPUS_ALL_REGIONS", _) => Some(cores(size)),
            ("GPUS_ALL_REGIONS", _) => Some(size.gpus.into()),
            _ if Some(metric) == self.cpu_metric(size).as_deref() => Some(cores(size)),
            _ if Some(metric) == self.gpu_metric().as_deref() => Some(size.gpus.into()),
            _ => None,
        }
    }

    fn cpu_metric(&self, size: &InstanceType) -> Option<String> {
        let standard = match machine_type::series(&size.name)? {
            "e2" | "n1" => "CPUS".to_owned(),
            series => format!("{}_CPUS", series.to_uppercase()),
        };
        Some(self.for_spot("CPUS").unwrap_or(standard))
    }

    /// Like `NVIDIA_T4_GPUS` for `nvidia-tesla-t4`.
    fn gpu_metric(&self) -> Option<String> {
        let (name, _) = node_pool::gpus(self.resource)?;
        let standard =
            format!("{}_GPUS", name.replace("tesla-", "").replace('-', "_").to_uppercase());
        Some(self.for_spot(&standard).unwrap_or(standard))
    }

    /// Spot machines count against the standard quota until the project is granted one for them.
    fn for_spot(&self, metric: &str) -> Option<String> {
        let metric = format!("PREEMPTIBLE_{metric}");
        let is_granted =
            |quota: &Value| quota["metric"] == *metric && quota["limit"].as_f64() != Some(0.0);
        (self.pool.is_spot && self.quotas.iter().any(is_granted)).then_some(metric)
    }

    fn has_private_nodes(&self) -> bool {
        let settings = [
            &self.resource["networkConfig"]["enablePrivateNodes"],
            &self.cluster["networkConfig"]["defaultEnablePrivateNodes"],
            &self.cluster["privateClusterConfig"]["enablePrivateNodes"],
        ];
        settings.into_iter().find_map(Value::as_bool).unwrap_or(false)
    }
}

/// A node takes one address of its subnet, and a whole block of the pods' secondary range.
pub(super) async fn address_ranges(
    api: &Api,
    cluster: &Value,
    resource: &Value,
    sizes: &[InstanceType],
) -> Result<Vec<CloudLimit>> {
    let network = &resource["networkConfig"];
    // With a Shared VPC, the subnet is another project's.
    let paths = [network, &cluster["networkConfig"]].map(|config| text(&config["subnetwork"]));
    let subnet = paths.iter().find_map(|path| match path.split('/').collect::<Vec<_>>()[..] {
        [.., "projects", project, "regions", region, "subnetworks", name] => {
            Some((project, region, name))
        }
        _ => None,
    });
    let Some((project, region, name)) = subnet else { return Ok(Vec::new()) };
    let mut url =
        http::under(&api.compute, ["projects", project, "regions", region, "subnetworks", name]);
    url.query_pairs_mut().append_pair("views", "WITH_UTILIZATION");
    let subnet = api.get(url).await?.unwrap_or_default();

    let limit = |range: &str, title: String, per_node: u64, fix: String| {
        let mut ranges = items(&subnet["utilizationDetails"]["ipv4Utilizations"]);
        let range = ranges.find(|own| text(&own["rangeName"]) == range)?;
        Some(CloudLimit {
            name: title,
            unit: "addresses",
            free: amount(&range["totalFreeIp"]).unwrap_or(0),
            per_node: sizes.iter().map(|size| (size.name.clone(), per_node)).collect(),
            fix,
            ..CloudLimit::default()
        })
    };
    let widen = "widen it with `gcloud compute networks subnets expand-ip-range`".to_owned();
    let nodes = limit("", format!("subnet {name}"), 1, widen);
    let nodes = nodes.ok_or_else(|| incomplete(&format!("subnet {name}")))?;
    let default_range = &cluster["ipAllocationPolicy"]["clusterSecondaryRangeName"];
    let range = network["podRange"].as_str().or(default_range.as_str());
    let block = number(&resource["podIpv4CidrSize"])
        .and_then(|prefix| Some(1 << 32_u32.checked_sub(prefix)?));
    let pods = range.zip(block).and_then(|(range, block)| {
        let fix = "create a pool on another pod range with gcloud, and move to it with --to-pool";
        limit(range, format!("pod range {range}"), block, fix.to_owned())
    });
    Ok([nodes].into_iter().chain(pods).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What a node of that type takes, of a pool with this config.
    fn taken(size: &str, config: &Value, spot_limit: u32) -> Vec<String> {
        let metrics = ["CPUS", "N2_CPUS", "PREEMPTIBLE_CPUS", "SSD_TOTAL_GB", "NVIDIA_T4_GPUS"];
        let quotas = metrics.map(|metric| json!({"metric": metric, "limit": spot_limit}));
        let resource = json!({"config": config});
        let pool = node_pool::read(&resource);
        let usage =
            Usage { cluster: &Value::Null, resource: &resource, pool: &pool, quotas: &quotas };
        let mut size = InstanceType { gpus: 2, ..machine_type::guess(size).unwrap() };
        machine_type::complete(&mut size);
        metrics
            .iter()
            .filter_map(|metric| Some(format!("{metric}={}", usage.of(&size, metric)?)))
            .collect()
    }

    #[test]
    fn a_node_counts_against_the_quotas_of_its_series_its_disk_and_its_gpus() {
        let disk = json!({"diskType": "pd-balanced", "diskSizeGb": 50});
        assert_eq!(taken("e2-standard-4", &disk, 0), ["CPUS=4", "SSD_TOTAL_GB=50"]);
        assert_eq!(taken("n4-standard-4", &disk, 0), [""; 0]);
        let spot = json!({"spot": true});
        assert_eq!(taken("n2-standard-8", &spot, 0), ["N2_CPUS=8"]);
        assert_eq!(taken("n2-standard-8", &spot, 100), ["PREEMPTIBLE_CPUS=8"]);
        let gpus = json!({"accelerators": [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": "2"}]});
        assert_eq!(taken("n1-standard-4", &gpus, 0), ["CPUS=4", "NVIDIA_T4_GPUS=2"]);
    }
}
