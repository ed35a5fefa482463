//! List prices from the Cloud Billing catalogue. A machine costs its cores at one rate and its
//! memory at another, and only a SKU's description says which series it is for.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use refit_executor::ProviderError;
use refit_model::pool::Price;
use reqwest::Method;
use serde_json::Value;
use tokio::time::timeout;

use super::api::{Api, incomplete};
use super::machine_type::{self, SHARED_CORE};
use crate::cache::{self, Dated, Key};
use crate::json::items;
use crate::{Result, http};

const COMPUTE_ENGINE: &str = "6F81-5844-456A";

/// The catalogue cannot be filtered, and has tens of thousands of SKUs.
const FIELDS: &str = "nextPageToken,skus(description,serviceRegions,category/usageType,pricingInfo/pricingExpression(usageUnit,tieredRates/unitPrice))";

/// Below the time that the operator gives a provider, so that it goes on without prices.
const TIMEOUT: Duration = Duration::from_secs(20);

/// Words in a description that do not change what is sold.
const FILLERS: [&str; 7] = ["spot", "preemptible", "instance", "predefined", "amd", "arm", "intel"];

const GIGABYTES_IN_A_GIBIBYTE: f64 = 1.073_741_824;

/// Dollars per hour, by keys like `OnDemand n2 core` and `Preemptible n2 custom ram`.
type Rates = BTreeMap<String, f64>;

pub(super) struct Prices(Dated<Rates>);

impl Prices {
    /// Many projects have not enabled this API, so a failure only leaves the prices unknown.
    pub(super) async fn read(api: &Api, region: &str) -> Option<Self> {
        let fetch = async || {
            let late = || Err(ProviderError::Busy("the list takes too long".to_owned()));
            timeout(TIMEOUT, list(api, region)).await.unwrap_or_else(|_| late())
        };
        let rates =
            cache::read_through(&Key::new(&api.billing, ["gke", "prices", region]), fetch).await;
        rates.inspect_err(|error| tracing::debug!(%error, "no prices")).ok().map(Self)
    }

    pub(super) fn date(&self) -> Timestamp {
        self.0.date
    }

    pub(super) fn of(
        &self,
        name: &str,
        cores: u32,
        mebibytes: u32,
        is_spot: bool,
    ) -> Option<Price> {
        // Extended memory has a rate of its own, for a share that depends on the series.
        let series = machine_type::series(name).filter(|_| !name.ends_with("-ext"))?;
        let usage = if is_spot { "Preemptible" } else { "OnDemand" };
        let custom = if machine_type::custom(name).is_some() { " custom" } else { "" };
        let rate = |resource| self.0.value.get(&format!("{usage} {series}{custom} {resource}"));
        let shared = SHARED_CORE.iter().find(|(own, ..)| *own == name);
        let cores = shared.map_or(f64::from(cores), |(.., billed)| *billed);
        Price::of_dollars(cores * rate("core")? + f64::from(mebibytes) / 1024.0 * rate("ram")?)
    }
}

async fn list(api: &Api, region: &str) -> Result<Rates> {
    let mut url = http::under(&api.billing, ["v1", "services", COMPUTE_ENGINE, "skus"]);
    url.query_pairs_mut().extend_pairs([("fields", FIELDS), ("prettyPrint", "false")]);
    let rates = api.list(Method::GET, url, "skus", |sku| rate(sku, region)).await?;
    let rates = rates.filter(|rates| !rates.is_empty());
    Ok(rates.ok_or_else(|| incomplete(&format!("the prices in {region}")))?.into_iter().collect())
}

fn rate(sku: &Value, region: &str) -> Option<(String, f64)> {
    items(&sku["serviceRegions"]).find(|own| *own == region)?;
    let description = sku["description"].as_str()?.to_lowercase();
    let (product, _) = description.split_once(" running in ")?;
    let words: Vec<&str> = product.split(' ').filter(|word| !FILLERS.contains(word)).collect();
    // The oldest series are not named.
    let product = match words[..] {
        ["compute", "optimized", resource] => format!("c2 {resource}"),
        ["custom", resource] => format!("n1 custom {resource}"),
        [series, "memory-optimized", resource] => format!("{series} {resource}"),
        [_, "core" | "ram"] | [_, "custom", "core" | "ram"] => words.join(" "),
        _ => return None,
    };
    let pricing = &items(&sku["pricingInfo"]).last()?["pricingExpression"];
    let price = &items(&pricing["tieredRates"]).last()?["unitPrice"];
    let units: f64 = price["units"].as_str().unwrap_or("0").parse().ok()?;
    let dollars = units + price["nanos"].as_f64().unwrap_or(0.0) / 1e9;
    let scale = if pricing["usageUnit"] == "GBy.h" { GIGABYTES_IN_A_GIBIBYTE } else { 1.0 };
    let usage = sku["category"]["usageType"].as_str()?;
    (dollars > 0.0).then(|| (format!("{usage} {product}"), dollars * scale))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_machine_costs_its_cores_and_its_memory_at_the_rates_of_its_series() {
        let skus = [
            ("N2 Instance Core", "OnDemand", "here", 30),
            ("N2 Instance Ram", "OnDemand", "here", 4),
            ("N2 Instance Core", "OnDemand", "elsewhere", 900),
            ("N2 Sole Tenancy Instance Core", "OnDemand", "here", 900),
            ("N2 Custom Extended Instance Ram", "OnDemand", "here", 900),
            ("N2 Custom Instance Core", "OnDemand", "here", 33),
            ("N2 Custom Instance Ram", "OnDemand", "here", 5),
            ("Spot Preemptible N2D AMD Instance Core", "Preemptible", "here", 7),
            ("Spot Preemptible N2D AMD Instance Ram", "Preemptible", "here", 1),
            ("Compute optimized Core", "OnDemand", "here", 40),
            ("Compute optimized Ram", "OnDemand", "here", 5),
            ("E2 Instance Core", "OnDemand", "here", 20),
            ("E2 Instance Ram", "OnDemand", "here", 3),
        ];
        let rates = skus.into_iter().filter_map(|(product, usage, region, thousandths)| {
            let price = json!({"unitPrice": {"units": "0", "nanos": thousandths * 1_000_000}});
            let sku = json!({
                "description": format!("{product} running in Somewhere"),
                "category": {"usageType": usage},
                "serviceRegions": [region],
                "pricingInfo": [{"pricingExpression": {"tieredRates": [price]}}],
            });
            rate(&sku, "here")
        });
        let prices = Prices(Dated { value: rates.collect(), date: Timestamp::UNIX_EPOCH });
        for (name, cores, gibibytes, is_spot, thousandths) in [
            ("n2-standard-2", 2, 8, false, Some(92)),
            ("n2-custom-2-4096", 2, 4, false, Some(86)),
            ("n2d-standard-2", 2, 8, true, Some(22)),
            ("c2-standard-4", 4, 16, false, Some(240)),
            ("e2-small", 2, 2, false, Some(16)),
            ("n2d-standard-2", 2, 8, false, None),
            ("n2-custom-2-32768-ext", 2, 32, false, None),
        ] {
            let expected = thousandths.map(|thousandths| Price(thousandths * 1000));
            assert_eq!(prices.of(name, cores, gibibytes * 1024, is_spot), expected, "{name}");
        }
    }
}
