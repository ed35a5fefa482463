//! EC2's prices: on demand from the Price List API, and for Spot from its price history.

use jiff::Timestamp;
use refit_executor::ProviderError;
use refit_model::pool::{Pool, Price};
use roxmltree::Node;
use serde_json::{Value, json};

use super::query::{self, Form, Service, field, parsed};
use super::session::Session;
use crate::Result;
use crate::cache::Dated;
use crate::http::{self, MAX_PAGES};
use crate::json::{items, text};
use crate::prices::PriceList;

/// Of one instance type, or with `None` of all, for a pool `like` that one.
pub(super) async fn read(
    session: &Session,
    like: &Pool,
    size: Option<&str>,
) -> Result<Dated<PriceList>> {
    let region = &session.region;
    // China's prices are not in dollars, and GovCloud has no Price List API.
    if region.starts_with("cn-") || (region.starts_with("us-gov-") && !like.is_spot) {
        return Err(ProviderError::Refused(format!("{region} has no prices in US dollars")));
    }
    let endpoint = if like.is_spot { Service::Ec2 } else { Service::Pricing }.endpoint(session)?;
    let fetch = async || {
        if like.is_spot {
            spot(session, like, size).await
        } else {
            on_demand(session, like, size).await
        }
    };
    crate::prices::cached(&endpoint, ["eks", region], like, size, fetch).await
}

async fn on_demand(session: &Session, like: &Pool, size: Option<&str>) -> Result<PriceList> {
    let terms = [
        ("regionCode", session.region.as_str()),
        ("operatingSystem", if like.is_windows { "Windows" } else { "Linux" }),
        ("licenseModel", "No License required"),
        ("tenancy", "Shared"),
        ("preInstalledSw", "NA"),
        ("capacitystatus", "Used"),
        ("marketoption", "OnDemand"),
    ];
    let filters = terms.into_iter().chain(size.map(|name| ("instanceType", name)));
    let filters =
        filters.map(|(name, value)| json!({"Type": "TERM_MATCH", "Field": name, "Value": value}));
    let mut request = json!({"ServiceCode": "AmazonEC2", "Filters": filters.collect::<Value>()});
    let mut prices = PriceList::new();
    for _ in 0..MAX_PAGES {
        let page = query::call_json(session, Service::Pricing, "GetProducts", &request).await?;
        prices.extend(items(&page["PriceList"]).filter_map(product_price));
        match page["NextToken"].as_str().filter(|token| !token.is_empty()) {
            Some(token) => request["NextToken"] = token.into(),
            None => return Ok(prices),
        }
    }
    Err(http::endless("AWS"))
}

/// Each product is JSON in a string.
fn product_price(product: &Value) -> Option<(String, Price)> {
    let product: Value = serde_json::from_str(product.as_str()?).ok()?;
    let term = product["terms"]["OnDemand"].as_object()?.values().next()?;
    let rate = term["priceDimensions"].as_object()?.values().next()?;
    let price = Price::of_dollars(rate["pricePerUnit"]["USD"].as_str()?.parse().ok()?)?;
    (price.0 > 0).then(|| (text(&product["product"]["attributes"]["instanceType"]), price))
}

/// The present price in the region's dearest zone, as a group spreads over zones whatever they cost.
async fn spot(session: &Session, like: &Pool, size: Option<&str>) -> Result<PriceList> {
    let form = Form::of("DescribeSpotPriceHistory")
        .with("StartTime", &format!("{:.0}", Timestamp::now()))
        .with("ProductDescription.1", if like.is_windows { "Windows" } else { "Linux/UNIX" })
        .with_list("InstanceType", size);
    let read = |item: Node| {
        Some((
            field(item, "instanceType").to_owned(),
            Price::of_dollars(parsed(item, "spotPrice")?)?,
        ))
    };
    let rows = query::list(session, &form.parameters(), "spotPriceHistorySet", read).await?;
    let mut prices = PriceList::new();
    for (name, price) in rows.into_iter().flatten() {
        prices.entry(name).and_modify(|known| *known = price.max(*known)).or_insert(price);
    }
    Ok(prices)
}
