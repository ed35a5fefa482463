//! The VM sizes and their retail prices.

use serde_json::{Value, json};

use super::{LOCATION, list, page};
use crate::clouds::http::{Answer, Request, Response};
use crate::clouds::sizes::{self, Size};
use crate::clouds::state::State;
use crate::clouds::{Provider, text};

/// In the order of the sizes.
const DOLLARS_PER_HOUR: [f64; 4] = [0.146, 0.096, 0.192, 0.077];

pub(super) fn skus(state: &mut State, request: &Request) -> Answer {
    let disk = json!({"resourceType": "disks", "name": "Premium_LRS", "locations": [LOCATION]});
    let mut all = vec![disk];
    all.extend(sizes::of(Provider::Aks).iter().map(sku));
    all.retain(|_| filter_admits(request, "location", LOCATION));
    list(state, request, all)
}

/// The quota that the size counts against, like `standardDv3Family`.
pub(super) fn family(size: &Size) -> String {
    let series = size.name.trim_start_matches("Standard_").replacen(char::is_numeric, "", 1);
    format!("standard{}Family", series.replace('_', ""))
}

fn sku(size: &Size) -> Value {
    let capabilities = [
        ("vCPUs", size.cores.to_string()),
        ("vCPUsAvailable", size.cores.to_string()),
        ("MemoryGB", size.gibibytes.to_string()),
        ("MaxDataDiskCount", (size.cores * 2).to_string()),
        ("CpuArchitectureType", if size.is_arm { "Arm64" } else { "x64" }.to_owned()),
        ("HyperVGenerations", if size.is_arm { "V2" } else { "V1" }.to_owned()),
        ("PremiumIO", if size.is_arm { "True" } else { "False" }.to_owned()),
        ("EphemeralOSDiskSupported", "False".to_owned()),
    ];
    json!({
        "resourceType": "virtualMachines",
        "name": size.name,
        "family": family(size),
        "tier": "Standard",
        "size": size.name.trim_start_matches("Standard_"),
        "locations": [LOCATION],
        "locationInfo": [{"location": LOCATION, "zones": ["1", "2", "3"]}],
        "capabilities": capabilities.map(|(name, value)| json!({"name": name, "value": value})),
        "restrictions": [],
    })
}

pub(super) fn prices(state: &mut State, request: &Request) -> Answer {
    let sizes = sizes::of(Provider::Aks).iter().zip(DOLLARS_PER_HOUR);
    let mut all: Vec<_> = sizes.flat_map(|(size, price)| price_rows(size, price)).collect();
    all.retain(|row| {
        let fields = ["armSkuName", "armRegionName", "serviceName"];
        fields.iter().all(|field| filter_admits(request, field, text(&row[field])))
            && filter_admits(request, "priceType", text(&row["type"]))
    });
    let (rows, next) = page(state, request, all)?;
    let next = next.map(|next| format!("{}{next}", state.origin));
    let body =
        json!({"BillingCurrency": "USD", "Count": rows.len(), "Items": rows, "NextPageLink": next});
    Ok(Response::json(200, &body))
}

/// The plain Linux row is neither the first, the last, the cheapest nor the dearest.
fn price_rows(size: &Size, price: f64) -> [Value; 6] {
    let short = size.name.trim_start_matches("Standard_").replace('_', " ");
    let variants = [
        ("", " Spot", 0.15),
        (" Windows", "", 1.9),
        (" Cloud Services", "", 1.9),
        (" CloudServices", "", 1.9),
        ("", "", 1.0),
        ("", " Low Priority", 0.2),
    ];
    variants.map(|(system, priority, factor)| {
        json!({
            "currencyCode": "USD",
            "retailPrice": price * factor,
            "unitPrice": price * factor,
            "unitOfMeasure": "1 Hour",
            "armRegionName": LOCATION,
            "armSkuName": size.name,
            "serviceName": "Virtual Machines",
            "productName": format!("Virtual Machines D Series{system}"),
            "skuName": format!("{short}{priority}"),
            "meterName": format!("{short}{priority}"),
            "type": "Consumption",
        })
    })
}

/// Understands only `field eq 'value'`, and takes several for one field as alternatives.
fn filter_admits(request: &Request, field: &str, value: &str) -> bool {
    let filter = request.query("$filter").unwrap_or_default();
    !filter.contains(&format!("{field} eq ")) || filter.contains(&format!("{field} eq '{value}'"))
}
