//! Azure's VM sizes, as one subscription may have them in one region.

use refit_model::Quantity;
use refit_model::objects::Labels;
use refit_model::pool::{InstanceType, Pool};
use serde_json::Value;

use super::agent_pool::ENCRYPTION_AT_HOST;
use super::arm::{Arm, literal};
use super::names::{self, MAX_EPHEMERAL_GIB};
use super::prices;
use crate::cache::{self, Key};
use crate::common::no_such_size;
use crate::json::{items, text};
use crate::{Result, http};

/// What AKS labels the nodes of a pool that has no zones.
const NO_ZONE: &str = "0";

/// Where a cluster's machines are.
pub(super) struct Region<'a> {
    pub arm: &'a Arm,
    pub subscription: &'a str,
    pub name: String,
}

impl Region<'_> {
    /// Asks Azure each time, as a plan is about to depend on the answer.
    pub(super) async fn describe(
        &self,
        like: &Pool,
        names: &[String],
    ) -> Result<Vec<InstanceType>> {
        let all = self.fetch_sizes().await?;
        // Every region has sizes, so an empty list says only that this caller sees none.
        if all.is_empty() {
            return Ok(all);
        }
        let describe = |name: &String| {
            let found = all.iter().find(|size| size.name.eq_ignore_ascii_case(name)).cloned();
            found.unwrap_or_else(|| no_such_size(name, all.iter().map(|size| size.name.as_str())))
        };
        let mut sizes: Vec<_> = names.iter().map(describe).collect();
        crate::prices::add_each(&mut sizes, async |size| {
            prices::read(&self.arm.client, &self.name, like, Some(size)).await
        })
        .await;
        Ok(sizes)
    }

    pub(super) async fn catalogue(&self, like: &Pool) -> Result<Vec<InstanceType>> {
        let key = Key::new(&self.arm.base, ["aks", "sizes", self.subscription, &self.name]);
        let fetch = async || {
            let sizes = self.fetch_sizes().await?;
            if sizes.is_empty() { Err(http::unreadable("Azure")) } else { Ok(sizes) }
        };
        let mut sizes = cache::read_through(&key, fetch).await?.value;
        crate::prices::add(
            &mut sizes,
            &prices::read(&self.arm.client, &self.name, like, None).await,
        );
        Ok(sizes)
    }

    async fn fetch_sizes(&self) -> Result<Vec<InstanceType>> {
        let path = ["subscriptions", self.subscription, "providers", "Microsoft.Compute", "skus"];
        let mut url = self.arm.url(path, "2021-07-01");
        url.query_pairs_mut()
            .append_pair("$filter", &format!("location eq {}", literal(&self.name)));
        let skus = self.arm.list(url).await?.unwrap_or_default();
        Ok(skus.iter().filter(|sku| sku["resourceType"] == "virtualMachines").map(read).collect())
    }
}

fn read(sku: &Value) -> InstanceType {
    let capabilities: Labels = items(&sku["capabilities"])
        .map(|pair| (text(&pair["name"]), text(&pair["value"])))
        .collect();
    let amount = |name: &str, unit: &str| {
        format!("{}{unit}", capabilities.get(name)?).parse::<Quantity>().ok()
    };
    let count = |name: &str| capabilities.get(name)?.parse::<u32>().ok();
    let has = |name: &str| capabilities.get(name).map(|value| value == "True");
    let restrictions =
        |kind: &'static str| items(&sku["restrictions"]).filter(move |found| found["type"] == kind);
    let restricted: Vec<&Value> =
        restrictions("Zone").flat_map(|found| items(&found["restrictionInfo"]["zones"])).collect();
    let offered: Vec<&Value> =
        items(&sku["locationInfo"]).flat_map(|location| items(&location["zones"])).collect();
    let name = text(&sku["name"]);
    // An ephemeral disk goes on the largest of these.
    let local_disks =
        [("CachedDiskBytes", ""), ("MaxResourceVolumeMB", "Mi"), ("NvmeDiskSizeInMiB", "Mi")];
    let local_disk = local_disks.into_iter().filter_map(|(name, unit)| amount(name, unit)).max();
    let mut size = InstanceType {
        cpu: amount("vCPUsAvailable", "").or(amount("vCPUs", "")).unwrap_or_default(),
        memory: amount("MemoryGB", "Gi").unwrap_or_default(),
        gpus: count("GPUs").filter(|_| !names::has_amd_gpus(&name)).unwrap_or(0),
        architecture: capabilities
            .get("CpuArchitectureType")
            .map(|found| if found == "Arm64" { "arm64" } else { "amd64" }.to_owned()),
        max_volumes: count("MaxDataDiskCount"),
        unsupported_volume_types: has("PremiumIO")
            .map(names::unsupported_volumes)
            .unwrap_or_default(),
        os_disk_types: has("EphemeralOSDiskSupported")
            .map(names::os_disk_types)
            .unwrap_or_default(),
        max_ephemeral_os_disk_gib: local_disk
            .filter(|disk| disk.is_positive() && has("EphemeralOSDiskSupported") == Some(true))
            .and_then(|disk| u32::try_from(disk.units() >> 30).ok())
            .map(|gib| gib.min(MAX_EPHEMERAL_GIB)),
        zones: offered
            .iter()
            .filter(|zone| !restricted.contains(zone))
            .map(|zone| text(zone))
            .collect(),
        restriction: restrictions("Location").next().map(|found| text(&found["reasonCode"])),
        unsupported: Vec::from_iter(
            (has("EncryptionAtHostSupported") == Some(false))
                .then(|| ENCRYPTION_AT_HOST.to_owned()),
        ),
        is_special: capabilities.contains_key("ConfidentialComputingType"),
        quota_family: sku["family"].as_str().map(str::to_owned),
        name,
        ..InstanceType::default()
    };
    // An empty list alone would read as "not known".
    if size.zones.is_empty() && !offered.is_empty() {
        size.zones.push(NO_ZONE.to_owned());
    }
    names::complete(&mut size);
    size
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn sku(name: &str, capabilities: &[(&str, &str)]) -> InstanceType {
        let capabilities =
            capabilities.iter().map(|(name, value)| json!({"name": name, "value": value}));
        read(&json!({"name": name, "capabilities": capabilities.collect::<Value>()}))
    }

    #[test]
    fn an_ephemeral_disk_may_fill_the_largest_local_disk() {
        let cached = [
            ("EphemeralOSDiskSupported", "True"),
            ("CachedDiskBytes", "107374182400"),
            ("MaxResourceVolumeMB", "32768"),
        ];
        let size = sku("Standard_D4s_v3", &cached);
        assert_eq!((size.max_ephemeral_os_disk_gib, size.os_disk_types.len()), (Some(100), 2));
        let size = sku("Standard_D4_v3", &[("EphemeralOSDiskSupported", "False"), cached[2]]);
        assert_eq!(
            (size.max_ephemeral_os_disk_gib, size.os_disk_types),
            (None, vec!["Managed".into()])
        );
    }

    #[test]
    fn only_nvidia_gpus_count() {
        let [nvidia, amd] =
            ["Standard_NC4as_T4_v3", "Standard_NV4as_v4"].map(|name| sku(name, &[("GPUs", "1")]));
        assert_eq!(
            (nvidia.gpus, &*nvidia.labels["accelerator"], nvidia.is_special),
            (1, "nvidia", false)
        );
        assert_eq!((amd.gpus, amd.labels.len(), amd.is_special), (0, 0, true));
    }
}
