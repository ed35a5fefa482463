//! Puts prices on instance types. A price is never needed, so a failure only leaves it unknown.

use std::collections::BTreeMap;
use std::time::Duration;

use refit_executor::ProviderError;
use refit_model::pool::{InstanceType, Pool, Price};
use reqwest::Url;
use tokio::time::timeout;

use crate::Result;
use crate::cache::{self, Dated, Key};

/// For one instance type. Price lists are on the internet, which a private network may not reach.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(8);

/// By instance type.
pub(crate) type PriceList = BTreeMap<String, Price>;

/// The prices of one `size`, or with `None` of all, for a pool `like` that one.
pub(crate) async fn cached(
    endpoint: &Url,
    [provider, region]: [&str; 2],
    like: &Pool,
    size: Option<&str>,
    fetch: impl AsyncFnOnce() -> Result<PriceList>,
) -> Result<Dated<PriceList>> {
    let system = if like.is_windows { "windows" } else { "linux" };
    let market = if like.is_spot { "spot" } else { "on-demand" };
    let parts = [provider, "prices", region, system, market].into_iter().chain(size);
    let fetch = async || {
        let limit = if size.is_some() { LOOKUP_TIMEOUT } else { Duration::from_mins(2) };
        let silent = |_| ProviderError::Busy("the price list does not answer".to_owned());
        let prices = timeout(limit, fetch()).await.map_err(silent)??;
        let empty = || ProviderError::Refused("the price list is empty".to_owned());
        Some(prices).filter(|prices| !prices.is_empty()).ok_or_else(empty)
    };
    cache::read_through(&Key::new(endpoint, parts), fetch).await
}

pub(crate) fn add(sizes: &mut [InstanceType], prices: &Result<Dated<PriceList>>) {
    match prices {
        Ok(Dated { date, value }) => {
            for size in sizes {
                size.price = value.get(&size.name).copied();
                size.priced_at = size.price.map(|_| *date);
            }
        }
        Err(error) => tracing::debug!(%error, "no prices"),
    }
}

/// Asks for each size's price in turn, until the list is found to be out of reach.
pub(crate) async fn add_each(
    sizes: &mut [InstanceType],
    read: impl AsyncFn(&str) -> Result<Dated<PriceList>>,
) {
    for size in sizes.iter_mut().filter(|size| size.restriction.is_none()) {
        let prices = read(&size.name).await;
        add(std::slice::from_mut(size), &prices);
        if matches!(prices, Err(ProviderError::Busy(_))) {
            break;
        }
    }
}
