//! The use of the subscription's vCPU quotas, and of the nodes' subnet.

use serde_json::{Value, json};

use super::catalog::family;
use super::{GROUP, SUBSCRIPTION};
use crate::clouds::http::Response;
use crate::clouds::state::{AMPLE, State};
use crate::clouds::{Provider, sizes};

pub(super) fn subnet_id() -> String {
    format!(
        "/subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}/providers/Microsoft.Network/virtualNetworks/shop/subnets/nodes"
    )
}

/// Only the regional quota is ever scarce.
pub(super) fn quotas(state: &State) -> Response {
    let usage = |name: &str, used: u64, limit: u64| json!({"unit": "Count", "currentValue": used, "limit": limit, "name": {"value": name}});
    let mut families: Vec<_> = sizes::of(Provider::Aks).iter().map(family).collect();
    families.dedup();
    let others = families.into_iter().chain(["lowPriorityCores".to_owned()]);
    let regional = usage("cores", state.cores(), state.core_limit);
    let all: Value = others.map(|name| usage(&name, 0, AMPLE)).chain([regional]).collect();
    Response::json(200, &json!({"value": all}))
}

pub(super) fn subnets(state: &State) -> Response {
    let free = state.faults.free_addresses.map_or(AMPLE, u64::from);
    let usage =
        json!({"id": subnet_id(), "unit": "Count", "currentValue": 100, "limit": 100 + free});
    Response::json(200, &json!({"value": [usage]}))
}
