//! Azure's retail prices, which need no login.

use refit_executor::ProviderError;
use refit_model::pool::{Pool, Price};
use reqwest::{Client, Url};
use serde_json::Value;

use super::arm::literal;
use crate::Result;
use crate::cache::Dated;
use crate::http::{self, MAX_PAGES, unreachable};
use crate::json::text;
use crate::prices::PriceList;

/// Of one size, or with `None` of all, for a pool `like` that one.
pub(super) async fn read(
    client: &Client,
    region: &str,
    like: &Pool,
    size: Option<&str>,
) -> Result<Dated<PriceList>> {
    let base = http::endpoint("REFIT_AZURE_PRICES_ENDPOINT", "https://prices.azure.com")?;
    let of_size =
        size.map(|size| format!(" and armSkuName eq {}", literal(size))).unwrap_or_default();
    let filter = format!(
        "serviceName eq 'Virtual Machines' and priceType eq 'Consumption' and armRegionName eq {}{of_size}",
        literal(region)
    );
    let mut url = http::under(&base, ["api", "retail", "prices"]);
    url.query_pairs_mut()
        .extend_pairs([("api-version", "2023-01-01-preview"), ("$filter", &filter)]);
    let fetch = async || fetch(client, url, like).await;
    crate::prices::cached(&base, ["aks", region], like, size, fetch).await
}

async fn fetch(client: &Client, mut url: Url, like: &Pool) -> Result<PriceList> {
    let mut prices = PriceList::new();
    for _ in 0..MAX_PAGES {
        http::log_request("GET", &url);
        let response = client.get(url.clone()).send().await.and_then(|it| it.error_for_status());
        let page: Value = response.map_err(unreachable)?.json().await.map_err(unreachable)?;
        for row in page["Items"].as_array().ok_or_else(|| http::unreadable("Azure"))? {
            if let Some(price) = price_for(like, row) {
                prices.entry(text(&row["armSkuName"])).or_insert(price);
            }
        }
        let Some(link) = page["NextPageLink"].as_str().filter(|link| !link.is_empty()) else {
            return Ok(prices);
        };
        let next = Url::parse(link).ok().filter(|next| next.origin() == url.origin());
        url = next.ok_or_else(|| {
            ProviderError::Refused("the price list links to another origin".to_owned())
        })?;
    }
    Err(http::endless("Azure"))
}

/// One size has many rows. Those of Cloud Services cost what Windows does, without saying so.
fn price_for(like: &Pool, row: &Value) -> Option<Price> {
    let (product, sku) = (text(&row["productName"]), text(&row["skuName"]));
    let applies = product.ends_with(" Windows") == like.is_windows
        && !product.replace(' ', "").contains("CloudServices")
        && sku.ends_with(" Spot") == like.is_spot
        && !text(&row["meterName"]).ends_with(" Low Priority");
    Price::of_dollars(row["retailPrice"].as_f64()?).filter(|price| applies && price.0 > 0)
}
