//! EC2's instance types, instances and subnets.

use serde_json::{Value, json};

use super::node_groups::SUBNET_PREFIX;
use super::xml::{field, members, render};
use super::{REGION, billing, launch_templates};
use crate::clouds::Provider;
use crate::clouds::http::{Answer, Fields, Response};
use crate::clouds::sizes::{self, Size};
use crate::clouds::state::{AMPLE, State};

pub(super) fn answer(state: &mut State, form: &Fields) -> Answer {
    if state.injects("throttle", "ec2") {
        return Err(refusal(503, "RequestLimitExceeded", "Request limit exceeded."));
    }
    let action = field(form, "Action").unwrap_or_default();
    let mut result = match action {
        "DescribeInstanceTypes" => instance_types(state, form)?,
        "DescribeInstanceTypeOfferings" => offerings(form),
        "DescribeSpotPriceHistory" => spot_prices(form),
        "DescribeInstances" => instances(state, form),
        "DescribeSubnets" => subnets(state, form),
        "DescribeLaunchTemplateVersions" => launch_templates::describe(state, form)?,
        "CreateLaunchTemplateVersion" => launch_templates::create(state, form)?,
        "DeleteLaunchTemplateVersions" => launch_templates::delete(state, form)?,
        "CreateTags" => {
            let keys = (1..).map_while(|index: u32| field(form, &format!("Tag.{index}.Key")));
            for id in members(form, "ResourceId") {
                let tags = state.aws.instance_tags.entry(id.to_owned()).or_default();
                tags.extend(keys.clone().map(str::to_owned));
            }
            json!({"return": true})
        }
        _ => {
            return Err(refusal(
                400,
                "InvalidAction",
                "The action is not valid for this web service.",
            ));
        }
    };
    result["requestId"] = "1".into();
    Ok(Response::xml(200, render(&json!({format!("{action}Response"): result}), "item")))
}

fn instance_types(state: &mut State, form: &Fields) -> Answer<Value> {
    let names = members(form, "InstanceType");
    if let Some(name) = names.iter().find(|name| sizes::find(Provider::Eks, name).is_none()) {
        let message = format!("The following supplied instance types do not exist: [{name}]");
        return Err(refusal(400, "InvalidInstanceType", &message));
    }
    let wanted = sizes::of(Provider::Eks).iter().filter(|it| admits(&names, it.name));
    let page = state.page(wanted.map(instance_type).collect(), field(form, "NextToken"));
    let (types, next) =
        page.ok_or_else(|| refusal(400, "InvalidPaginationToken", "The token is not valid."))?;
    Ok(json!({"instanceTypeSet": types, "nextToken": next}))
}

/// An empty list admits all.
fn admits(names: &[&str], name: &str) -> bool {
    names.is_empty() || names.contains(&name)
}

/// As in the real region, its fifth zone has only old instance types.
fn offerings(form: &Fields) -> Value {
    let names = members(form, "Filter.1.Value");
    let wanted = sizes::of(Provider::Eks).iter().filter(|size| admits(&names, size.name));
    let offered = wanted.flat_map(|size| {
        let zones = ('a'..='f').filter(|zone| *zone != 'e' || size.name.starts_with("m4."));
        zones.map(|zone| json!({"instanceType": size.name, "location": format!("{REGION}{zone}")}))
    });
    json!({"instanceTypeOfferingSet": offered.collect::<Value>()})
}

/// The dearest zone asks half the price on demand.
fn spot_prices(form: &Fields) -> Value {
    let names = members(form, "InstanceType");
    let wanted = billing::priced_sizes().filter(|(size, _)| admits(&names, size.name));
    let rows = wanted.flat_map(|(size, price)| {
        [('a', 0.3), ('b', 0.5), ('c', 0.4)].map(|(zone, factor)| {
            json!({"instanceType": size.name, "availabilityZone": format!("{REGION}{zone}"), "spotPrice": format!("{:.6}", price * factor)})
        })
    });
    json!({"spotPriceHistorySet": rows.collect::<Value>()})
}

/// Each has secondary addresses, as under the VPC CNI's defaults.
fn instances(state: &State, form: &Fields) -> Value {
    let is_by_id = field(form, "Filter.1.Name") == Some("instance-id");
    let ids = if is_by_id { members(form, "Filter.1.Value") } else { Vec::new() };
    let all = state.pools.values().flat_map(|pool| pool.machines.iter().map(move |it| (pool, it)));
    let instances = all.filter(|(_, machine)| admits(&ids, &machine.id)).map(|(pool, machine)| {
        let addresses = [true, false].map(|is_primary| json!({"primary": is_primary}));
        let interface = json!({"subnetId": format!("{SUBNET_PREFIX}{}", machine.zone), "privateIpAddressesSet": addresses});
        json!({"instancesSet": [{
            "instanceId": machine.id,
            "instanceType": pool.size.name,
            "instanceLifecycle": (pool.settings["capacityType"] == "SPOT").then_some("spot"),
            "cpuOptions": {"coreCount": pool.size.cores / 2, "threadsPerCore": 2},
            "networkInterfaceSet": [interface],
        }]})
    });
    json!({"reservationSet": instances.collect::<Value>()})
}

fn subnets(state: &State, form: &Fields) -> Value {
    let free = state.faults.free_addresses.map_or(AMPLE, u64::from);
    let subnets = members(form, "SubnetId").into_iter().map(|id| {
        json!({"subnetId": id, "availabilityZone": id.strip_prefix(SUBNET_PREFIX), "availableIpAddressCount": free})
    });
    json!({"subnetSet": subnets.collect::<Value>()})
}

fn instance_type(size: &Size) -> Value {
    let (interfaces, addresses) = size.network();
    json!({
        "instanceType": size.name,
        "currentGeneration": !size.name.starts_with("m4."),
        "ebsInfo": {"maximumEbsAttachments": 27, "attachmentLimitType": "shared"},
        "vCpuInfo": {"defaultVCpus": size.cores},
        "memoryInfo": {"sizeInMiB": size.gibibytes * 1024},
        "processorInfo": {"supportedArchitectures": [if size.is_arm { "arm64" } else { "x86_64" }]},
        "networkInfo": {
            "maximumNetworkInterfaces": interfaces,
            "ipv4AddressesPerInterface": addresses,
            "defaultNetworkCardIndex": 0,
            "networkCards": [{"networkCardIndex": 0, "maximumNetworkInterfaces": interfaces}],
        },
    })
}

/// EC2 wraps its errors differently from the other query services.
pub(super) fn refusal(status: u16, code: &str, message: &str) -> Response {
    let errors = json!({"Error": {"Code": code, "Message": message}});
    Response::xml(status, render(&json!({"Response": {"Errors": errors, "RequestID": "1"}}), ""))
}
