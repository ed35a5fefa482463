//! Managed instance groups, one for each zone of a pool. They know nothing of GKE's operations.

use serde_json::{Value, json};

use super::operations::STOCKOUT;
use super::{PROJECT, catalog, compute_refusal, page};
use crate::clouds::http::{Answer, Request};
use crate::clouds::state::{Machine, Phase, Pool, State};
use crate::clouds::{items, number, text};

pub(super) fn name(cluster: &str, pool: &Pool, zone: &str) -> String {
    format!("gke-{cluster}-{}-{:x}{}-grp", pool.name, pool.serial, &zone[zone.len() - 1..])
}

pub(super) fn link(zone: &str, name: &str) -> String {
    format!(
        "https://www.googleapis.com/compute/v1/projects/{PROJECT}/zones/{zone}/instanceGroupManagers/{name}"
    )
}

fn target_size(pool: &Pool, zone: &str) -> u32 {
    number(&pool.settings["targetSizes"][zone]).unwrap_or(0).min(pool.desired)
}

/// How many machines the zone's group has still to order.
pub(super) fn lacking(pool: &Pool, zone: &str) -> u32 {
    let live = pool.machines.iter().map(|it| u32::from(it.zone == zone && !it.is_deleting));
    target_size(pool, zone).saturating_sub(live.sum())
}

pub(super) fn operation(name: &str, status: &str) -> Value {
    json!({"kind": "compute#operation", "name": name, "status": status})
}

pub(super) fn answer(
    state: &mut State,
    request: &Request,
    zone: &str,
    group: &str,
    action: &[&str],
) -> Answer<Value> {
    let owns = |pool: &&Pool| {
        pool.zones.iter().any(|own| own == zone) && name(&state.name, pool, zone) == group
    };
    let pool = state.pools.values().find(owns);
    let pool =
        pool.ok_or_else(|| compute_refusal(404, "notFound", "The resource was not found"))?;
    let (name, size, instances) =
        (pool.name.clone(), target_size(pool, zone), instances(state, pool, zone));
    match (request.exchange.method.as_str(), action) {
        ("GET", []) => {
            let doing =
                |action: &str| instances.iter().filter(|it| it["currentAction"] == action).count();
            let actions = json!({"none": doing("NONE"), "creating": doing("CREATING"), "deleting": doing("DELETING")});
            return Ok(json!({"name": group, "targetSize": size, "currentActions": actions}));
        }
        ("POST", ["listManagedInstances"]) => {
            return page(state, request, "managedInstances", instances);
        }
        ("POST", ["resize"]) => {
            let wanted: u32 =
                request.query("size").and_then(|size| size.parse().ok()).ok_or_else(|| {
                    compute_refusal(400, "required", "Required field 'size' not specified")
                })?;
            if !catalog::has_quota_for(state, pool.size, wanted.saturating_sub(size)) {
                return Err(compute_refusal(403, "quotaExceeded", "Quota 'CPUS' exceeded."));
            }
            // When it shrinks, the group chooses which machines go.
            let pool = state.pool_mut(&name);
            let live = pool.machines.iter_mut().filter(|it| it.zone == zone && !it.is_deleting);
            live.skip(wanted as usize).for_each(|machine| machine.is_deleting = true);
            set_target_size(pool, zone, wanted);
        }
        ("POST", ["deleteInstances"]) => {
            delete_instances(state.pool_mut(&name), zone, &request.json().unwrap_or_default())?;
        }
        _ => return Err(compute_refusal(404, "notFound", "The method was not found")),
    }
    Ok(operation(&format!("operation-{:016x}", fastrand::u64(..)), "RUNNING"))
}

fn delete_instances(pool: &mut Pool, zone: &str, body: &Value) -> Answer<()> {
    let mut size = target_size(pool, zone);
    for link in items(&body["instances"]).map(text) {
        let is_named = |it: &&mut Machine| {
            it.zone == zone
                && !it.is_deleting
                && link.ends_with(&format!("zones/{zone}/instances/{}", it.id))
        };
        match pool.machines.iter_mut().find(is_named) {
            Some(machine) => (machine.is_deleting, size) = (true, size - 1),
            None if body["skipInstancesOnValidationError"] == true => {}
            None => return Err(compute_refusal(400, "invalid", "The instance is not a member.")),
        }
        set_target_size(pool, zone, size);
    }
    Ok(())
}

fn set_target_size(pool: &mut Pool, zone: &str, size: u32) {
    pool.desired = pool.desired + size - target_size(pool, zone);
    pool.settings["targetSizes"][zone] = size.into();
}

/// An instance that does not exist yet has a name, and no status.
fn instances(state: &State, pool: &Pool, zone: &str) -> Vec<Value> {
    let existing = pool.machines.iter().filter(|machine| machine.zone == zone).map(|machine| {
        let (action, status) = match machine.phase {
            _ if machine.is_deleting => ("DELETING", "STOPPING"),
            Phase::Running | Phase::Broken => ("NONE", "RUNNING"),
            _ => ("CREATING", "STAGING"),
        };
        json!({"name": machine.id, "currentAction": action, "instanceStatus": status})
    });
    let awaited = (0..lacking(pool, zone)).map(|index| {
        let mut instance =
            json!({"name": format!("gke-{}-next{index}", pool.name), "currentAction": "CREATING"});
        if state.is_starved(pool) {
            let error = json!({"code": "ZONE_RESOURCE_POOL_EXHAUSTED", "message": STOCKOUT});
            instance["lastAttempt"] = json!({"errors": {"errors": [error]}});
        }
        instance
    });
    existing.chain(awaited).collect()
}
