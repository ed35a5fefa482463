//! The machine types on offer in a pool's zones, described for a copy of that pool.

use std::collections::BTreeMap;

use refit_model::Quantity;
use refit_model::pool::{InstanceType, Pool};
use reqwest::Method;
use serde_json::Value;

use super::api::{Api, incomplete};
use super::machine_type;
use super::node_pool::{self, GPUS, LOCAL_SSDS, MIN_CPU_PLATFORM};
use super::prices::Prices;
use crate::Result;
use crate::cache::{self, Key};
use crate::common::{mebibytes, no_such_size};
use crate::json::{number, text};

/// General-purpose and compute-optimized series that are still current.
const ORDINARY_SERIES: [char; 4] = ['c', 'e', 'n', 't'];

pub(super) struct Catalogue<'a> {
    api: &'a Api,
    /// The pool to copy, as GKE has it and as refit reads it.
    resource: Value,
    like: Pool,
    offers: BTreeMap<String, Offer>,
    prices: Option<Prices>,
}

#[derive(Default)]
struct Offer {
    machine_type: Value,
    zones: Vec<String>,
}

impl<'a> Catalogue<'a> {
    pub(super) async fn read(api: &'a Api, resource: Value) -> Result<Self> {
        let (like, mut offers) = (node_pool::read(&resource), BTreeMap::<String, Offer>::new());
        for zone in &like.zones {
            let key = Key::new(&api.compute, ["gke", "machine-types", &api.project, zone]);
            for machine_type in
                cache::read_through(&key, async || list(api, zone).await).await?.value
            {
                offers.entry(text(&machine_type["name"])).or_default().add(zone, machine_type);
            }
        }
        let prices = match region(&like) {
            // The list does not say what a licence adds.
            Some(region) if !like.is_windows => Prices::read(api, region).await,
            _ => None,
        };
        Ok(Self { api, resource, like, offers, prices })
    }

    pub(super) fn all(&self) -> Vec<InstanceType> {
        self.offers.values().map(|offer| self.describe(offer)).collect()
    }

    pub(super) async fn find(&self, name: &str) -> Result<InstanceType> {
        if let Some(offer) = self.offers.get(&name.to_lowercase()) {
            return Ok(self.describe(offer));
        }
        // Custom types are not listed, but each can be asked for.
        let mut offer = Offer::default();
        for zone in self.like.zones.iter().filter(|_| name.contains("custom-")) {
            let found =
                self.api.get(self.api.compute(&["zones", zone, "machineTypes", name])).await?;
            found.into_iter().for_each(|machine_type| offer.add(zone, machine_type));
        }
        Ok(if offer.zones.is_empty() {
            no_such_size(name, self.offers.keys().map(String::as_str))
        } else {
            self.describe(&offer)
        })
    }

    fn describe(&self, Offer { machine_type: raw, zones }: &Offer) -> InstanceType {
        let name = text(&raw["name"]);
        let series = machine_type::series(&name).unwrap_or_default();
        let (cores, memory) =
            (number(&raw["guestCpus"]).unwrap_or(0), number(&raw["memoryMb"]).unwrap_or(0));
        let bundled_gpus = number(&raw["accelerators"][0]["guestAcceleratorCount"]);
        // Only N1 takes GPUs that it does not come with.
        let attached_gpus = node_pool::gpus(&self.resource).filter(|_| series == "n1");
        let gpus = bundled_gpus.or(attached_gpus.map(|(_, count)| count)).unwrap_or(0);
        let has_extras = gpus > 0 || raw["bundledLocalSsds"].is_object();
        let unsupported = [
            (GPUS, gpus == 0),
            (LOCAL_SSDS, ["e2", "n4", "t2a", "t2d"].contains(&series)),
            (MIN_CPU_PLATFORM, series == "e2"),
        ];
        let is_arm = raw["architecture"] == "ARM64" || machine_type::is_arm(&name);
        let prices = self.prices.as_ref().filter(|_| !has_extras);
        let price = prices.and_then(|prices| prices.of(&name, cores, memory, self.like.is_spot));
        let state = text(&raw["deprecated"]["state"]);
        let mut size = InstanceType {
            cpu: Quantity::from_millis(1000 * i64::from(cores)),
            memory: mebibytes(memory.into()),
            gpus,
            architecture: Some(if is_arm { "arm64" } else { "amd64" }.to_owned()),
            zones: zones.clone(),
            restriction: ["OBSOLETE", "DELETED"]
                .contains(&&*state)
                .then(|| "Google has retired it".to_owned()),
            unsupported: unsupported
                .into_iter()
                .filter(|(_, lacks)| *lacks)
                .map(|(it, _)| it.to_owned())
                .collect(),
            is_special: raw["isSharedCpu"] == true
                || raw["bundledLocalSsds"].is_object()
                || state == "DEPRECATED"
                || name.ends_with("-metal")
                || (gpus == 0 && (series == "n1" || !series.starts_with(ORDINARY_SERIES))),
            price,
            priced_at: price.and(prices).map(Prices::date),
            name: name.clone(),
            ..InstanceType::default()
        };
        machine_type::complete(&mut size);
        size.taints.retain(|_| node_pool::taints_arm_nodes(&self.resource));
        size
    }
}

impl Offer {
    fn add(&mut self, zone: &str, machine_type: Value) {
        self.machine_type = machine_type;
        self.zones.push(zone.to_owned());
    }
}

/// Zone `europe-west1-b` is in region `europe-west1`.
pub(super) fn region(pool: &Pool) -> Option<&str> {
    Some(pool.zones.first()?.rsplit_once('-')?.0)
}

async fn list(api: &Api, zone: &str) -> Result<Vec<Value>> {
    let url = api.compute(&["zones", zone, "machineTypes"]);
    let listed = api.list(Method::GET, url, "items", |item| Some(item.clone())).await?;
    listed
        .filter(|all| !all.is_empty())
        .ok_or_else(|| incomplete(&format!("the machine types of {zone}")))
}
