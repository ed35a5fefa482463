//! EC2's catalogue of instance types.

use serde_json::{Value, json};

use super::REGION;
use super::xml::{field, members, render};
use crate::clouds::Provider;
use crate::clouds::http::{Answer, Fields, Response};
use crate::clouds::sizes::{self, Size};
use crate::clouds::state::State;

pub(super) fn answer(state: &mut State, form: &Fields) -> Answer {
    if state.injects("throttle", "ec2") {
        return Err(refusal(503, "RequestLimitExceeded", "Request limit exceeded."));
    }
    if field(form, "Action") == Some("DescribeInstanceTypeOfferings") {
        return Ok(offerings(form));
    }
    if field(form, "Action") != Some("DescribeInstanceTypes") {
        return Err(refusal(400, "InvalidAction", "The action is not valid for this web service."));
    }
    let names = members(form, "InstanceType");
    if let Some(name) = names.iter().find(|name| sizes::find(Provider::Eks, name).is_none()) {
        let message = format!("The following supplied instance types do not exist: [{name}]");
        return Err(refusal(400, "InvalidInstanceType", &message));
    }
    let wanted =
        sizes::of(Provider::Eks).iter().filter(|it| names.is_empty() || names.contains(&it.name));
    let page = state.page(wanted.map(instance_type).collect(), field(form, "NextToken"));
    let (types, next) =
        page.ok_or_else(|| refusal(400, "InvalidPaginationToken", "The token is not valid."))?;
    let result = json!({"requestId": "1", "instanceTypeSet": types, "nextToken": next});
    Ok(Response::xml(200, render(&json!({"DescribeInstanceTypesResponse": result}), "item")))
}

/// As in the real region, its fifth zone has only old instance types.
fn offerings(form: &Fields) -> Response {
    let size = field(form, "Filter.1.Value.1").and_then(|name| sizes::find(Provider::Eks, name));
    let offered = size.into_iter().flat_map(|size| {
        let zones = ('a'..='f').filter(|zone| *zone != 'e' || size.name.starts_with("m4."));
        zones.map(|zone| json!({"instanceType": size.name, "location": format!("{REGION}{zone}")}))
    });
    let result = json!({"requestId": "1", "instanceTypeOfferingSet": offered.collect::<Value>()});
    Response::xml(200, render(&json!({"DescribeInstanceTypeOfferingsResponse": result}), "item"))
}

fn instance_type(size: &Size) -> Value {
    let (interfaces, addresses) = size.network();
    json!({
        "instanceType": size.name,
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
fn refusal(status: u16, code: &str, message: &str) -> Response {
    let errors = json!({"Error": {"Code": code, "Message": message}});
    Response::xml(status, render(&json!({"Response": {"Errors": errors, "RequestID": "1"}}), ""))
}
