//! Azure's machine sizes, and their retail prices.

use refit_model::Quantity;
use refit_model::objects::Labels;
use refit_model::pool::{InstanceType, Pool, Price};
use reqwest::Client;
use serde_json::Value;

use super::agent_pool::{ENCRYPTION_AT_HOST, EPHEMERAL_DISK};
use super::arm::Arm;
use crate::common::no_such_size;
use crate::json::{items, text};
use crate::{Result, http};

/// The list for one size in one region has a page or two.
const MAX_PRICE_PAGES: usize = 50;

pub(super) async fn describe(
    arm: &Arm,
    subscription: &str,
    region: &str,
    like: &Pool,
    names: &[String],
) -> Result<Vec<InstanceType>> {
    let mut url = arm.url(
        ["subscriptions", subscription, "providers", "Microsoft.Compute", "skus"],
        "2021-07-01",
    );
    url.query_pairs_mut().append_pair("$filter", &format!("location eq {}", literal(region)));
    let mut skus = arm.list(url).await?.unwrap_or_default();
    skus.retain(|sku| sku["resourceType"] == "virtualMachines");
    let mut sizes = Vec::new();
    // Every region has sizes, so an empty list says only that this caller sees none.
    if skus.is_empty() {
        return Ok(sizes);
    }
    for name in names {
        let Some(sku) = skus.iter().find(|sku| text(&sku["name"]).eq_ignore_ascii_case(name))
        else {
            sizes.push(no_such_size(name, skus.iter().filter_map(|sku| sku["name"].as_str())));
            continue;
        };
        let size = read(sku);
        sizes.push(InstanceType {
            price: price(&arm.client, region, &size.name, like).await,
            ..size
        });
    }
    Ok(sizes)
}

fn read(sku: &Value) -> InstanceType {
    let capabilities: Labels = items(&sku["capabilities"])
        .map(|pair| (text(&pair["name"]), text(&pair["value"])))
        .collect();
    let amount = |name: &str, unit: &str| {
        format!("{}{unit}", capabilities.get(name)?).parse::<Quantity>().ok()
    };
    let restrictions =
        |kind: &'static str| items(&sku["restrictions"]).filter(move |found| found["type"] == kind);
    let restricted: Vec<&Value> =
        restrictions("Zone").flat_map(|found| items(&found["restrictionInfo"]["zones"])).collect();
    let zones = items(&sku["locationInfo"]).flat_map(|location| items(&location["zones"]));
    let optional = [
        ("EphemeralOSDiskSupported", EPHEMERAL_DISK),
        ("EncryptionAtHostSupported", ENCRYPTION_AT_HOST),
    ];
    let unsupported = optional
        .into_iter()
        .filter(|(name, _)| capabilities.get(*name).is_some_and(|has| has == "False"));
    InstanceType {
        unsupported: unsupported.map(|(_, setting)| setting.to_owned()).collect(),
        name: text(&sku["name"]),
        cpu: amount("vCPUsAvailable", "").or(amount("vCPUs", "")).unwrap_or_default(),
        memory: amount("MemoryGB", "Gi").unwrap_or_default(),
        gpus: capabilities.get("GPUs").and_then(|count| count.parse().ok()).unwrap_or(0),
        architecture: capabilities
            .get("CpuArchitectureType")
            .map(|found| if found == "Arm64" { "arm64" } else { "amd64" }.to_owned()),
        zones: zones.filter(|zone| !restricted.contains(zone)).map(text).collect(),
        restriction: restrictions("Location").next().map(|found| text(&found["reasonCode"])),
        ..InstanceType::default()
    }
}

/// Any failure only leaves the price unknown, as national clouds have no public price list.
async fn price(client: &Client, region: &str, size: &str, like: &Pool) -> Option<Price> {
    let base = http::endpoint("REFIT_AZURE_PRICES_ENDPOINT", "https://prices.azure.com").ok()?;
    let (region, size) = (literal(region), literal(size));
    let filter = format!(
        "serviceName eq 'Virtual Machines' and priceType eq 'Consumption' and armRegionName eq {region} and armSkuName eq {size}"
    );
    let mut url = http::under(&base, ["api", "retail", "prices"]);
    url.query_pairs_mut()
        .extend_pairs([("api-version", "2023-01-01-preview"), ("$filter", &filter)]);
    for _ in 0..MAX_PRICE_PAGES {
        let page: Value = client.get(url).send().await.ok()?.json().await.ok()?;
        let matches_pool = |row: &&Value| {
            text(&row["productName"]).ends_with(" Windows") == like.is_windows
                && text(&row["skuName"]).ends_with(" Spot") == like.is_spot
                && !text(&row["meterName"]).ends_with(" Low Priority")
                && literal(&text(&row["armSkuName"])) == size
        };
        if let Some(row) = items(&page["Items"]).find(matches_pool) {
            return Price::of_dollars(row["retailPrice"].as_f64()?);
        }
        url = page["NextPageLink"]
            .as_str()?
            .parse()
            .ok()
            .filter(|next: &reqwest::Url| next.origin() == base.origin())?;
    }
    None
}

/// Quotes a string for an OData filter.
fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
