//! The Price List and Service Quotas APIs.

use serde_json::{Value, json};

use super::REGION;
use crate::clouds::http::{Answer, Request, Response};
use crate::clouds::sizes::{self, Size};
use crate::clouds::state::State;
use crate::clouds::{Provider, items, text};

/// On demand, for Linux, in the order of the sizes.
const DOLLARS_PER_HOUR: [f64; 4] = [0.1, 0.096, 0.192, 0.077];

const STANDARD_QUOTAS: [&str; 2] = ["L-1216C47A", "L-34B43A08"];

pub(super) fn priced_sizes() -> impl Iterator<Item = (&'static Size, f64)> {
    sizes::of(Provider::Eks).iter().zip(DOLLARS_PER_HOUR)
}

pub(super) fn answer(state: &mut State, request: &Request) -> Answer {
    if state.injects("throttle", "billing") {
        return Err(refusal("ThrottlingException", "Rate exceeded"));
    }
    let body: Value = serde_json::from_slice(&request.exchange.body).unwrap_or_default();
    let reply = match request.header("x-amz-target") {
        Some("AWSPriceListService.GetProducts") => products(state, &body)?,
        Some("ServiceQuotasV20190624.GetServiceQuota") => {
            if !STANDARD_QUOTAS.contains(&text(&body["QuotaCode"])) {
                return Err(refusal("NoSuchResourceException", "There is no such quota."));
            }
            let limit = f64::from(u32::try_from(state.core_limit).unwrap_or(u32::MAX));
            json!({"Quota": {"ServiceCode": "ec2", "QuotaCode": body["QuotaCode"], "Value": limit}})
        }
        _ => return Err(refusal("UnknownOperationException", "No such operation.")),
    };
    Ok(Response::json(200, &reply))
}

/// Each size also has products that only the right filters leave out.
fn products(state: &mut State, request: &Value) -> Answer<Value> {
    let variants = [
        ("operatingSystem", "Linux", 1.0),
        ("operatingSystem", "Windows", 1.9),
        ("tenancy", "Dedicated", 1.1),
        ("preInstalledSw", "SQL Web", 1.7),
        ("capacitystatus", "UnusedCapacityReservation", 0.9),
    ];
    let all = priced_sizes().flat_map(|(size, price)| {
        variants.map(|(attribute, value, factor)| {
            let mut attributes = json!({
                "instanceType": size.name,
                "regionCode": REGION,
                "operatingSystem": "Linux",
                "licenseModel": "No License required",
                "tenancy": "Shared",
                "preInstalledSw": "NA",
                "capacitystatus": "Used",
                "marketoption": "OnDemand",
            });
            attributes[attribute] = value.into();
            let rate = json!({"unit": "Hrs", "pricePerUnit": {"USD": format!("{:.10}", price * factor)}});
            json!({"product": {"attributes": attributes}, "terms": {"OnDemand": {"A.B": {"priceDimensions": {"A.B.C": rate}}}}})
        })
    });
    let is_wanted = |product: &Value| {
        items(&request["Filters"])
            .all(|it| product["product"]["attributes"][text(&it["Field"])] == it["Value"])
    };
    let wanted = all.filter(is_wanted).map(|product| product.to_string()).collect();
    let page = state.page(wanted, request["NextToken"].as_str());
    let (products, next) =
        page.ok_or_else(|| refusal("InvalidNextTokenException", "Not a token."))?;
    Ok(json!({"FormatVersion": "aws_v1", "PriceList": products, "NextToken": next}))
}

fn refusal(code: &str, message: &str) -> Response {
    Response::json(400, &json!({"__type": format!("com.amazonaws#{code}"), "Message": message}))
}
