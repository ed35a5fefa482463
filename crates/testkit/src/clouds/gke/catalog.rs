//! Machine types, their prices, quotas and the subnet.

use serde_json::{Value, json};

use super::{REGION, ZONES, page};
use crate::clouds::Provider;
use crate::clouds::http::{Answer, Request, Response};
use crate::clouds::sizes::{self, Size};
use crate::clouds::state::State;

/// Each product with its price for a core and for a GiB, in thousandths of a dollar per hour.
const RATES: [(&str, u32, u32); 3] = [("N1 Predefined", 32, 4), ("N2", 30, 4), ("T2A Arm", 25, 3)];

pub(super) fn series(size: &Size) -> &str {
    size.name.split('-').next().unwrap_or_default()
}

/// The last zone has no Arm machines.
pub(super) fn is_offered(size: &Size, zone: &str) -> bool {
    ZONES.contains(&zone) && !(size.is_arm && zone == ZONES[2])
}

pub(super) fn machine_types(zone: &str) -> Vec<Value> {
    let offered = sizes::of(Provider::Gke).iter().filter(|size| is_offered(size, zone));
    let describe = |size: &Size| {
        json!({
            "name": size.name,
            "zone": zone,
            "guestCpus": size.cores,
            "memoryMb": size.gibibytes * 1024,
            "architecture": if size.is_arm { "ARM64" } else { "X86_64" },
            "isSharedCpu": false,
            "maximumPersistentDisks": 128,
        })
    };
    offered.map(describe).collect()
}

pub(super) fn skus(state: &mut State, request: &Request) -> Answer {
    let sku = |product: &str, resource: &str, unit: &str, thousandths: u32| {
        let price = json!({"currencyCode": "USD", "units": "0", "nanos": thousandths * 1_000_000});
        json!({
            "description": format!("{product} Instance {resource} running in Americas"),
            "category": {"usageType": "OnDemand"},
            "serviceRegions": [REGION, "us-east1"],
            "pricingInfo": [{"pricingExpression": {"usageUnit": unit, "tieredRates": [{"unitPrice": price}]}}],
        })
    };
    let all = RATES.into_iter().flat_map(|(product, core, ram)| {
        [sku(product, "Core", "h", core), sku(product, "Ram", "GiBy.h", ram)]
    });
    Ok(Response::json(200, &page(state, request, "skus", all.collect())?))
}

pub(super) fn has_quota_for(state: &State, size: &Size, count: u32) -> bool {
    state.cores() + size.cores * u64::from(count) <= state.core_limit
}

pub(super) fn region_quotas() -> Value {
    let quota = |metric| json!({"metric": metric, "limit": 5000.0, "usage": 4.0});
    let quotas = ["CPUS", "N2_CPUS", "T2A_CPUS", "INSTANCES", "SSD_TOTAL_GB"].map(quota);
    json!({"quotas": quotas})
}

pub(super) fn project_quotas(state: &State) -> Value {
    let quota =
        json!({"metric": "CPUS_ALL_REGIONS", "limit": state.core_limit, "usage": state.cores()});
    json!({"quotas": [quota]})
}

/// It is the pods' range that runs out, as on most clusters.
pub(super) fn subnet(state: &State, request: &Request) -> Value {
    let mut subnet = json!({"name": "nodes", "ipCidrRange": "10.0.0.0/20"});
    if request.query("views").as_deref() == Some("WITH_UTILIZATION") {
        let free = state.faults.free_addresses.unwrap_or(1 << 18);
        let pods = json!({"rangeName": "pods", "totalFreeIp": free.to_string()});
        subnet["utilizationDetails"] = json!({"ipv4Utilizations": [{"totalFreeIp": "4000"}, pods]});
    }
    subnet
}
