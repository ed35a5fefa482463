//! Reads a release from the Secret in which Helm stores it.

use std::io::{BufReader, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use refit_model::Kind;
use refit_model::gitops::Release;
use serde::Deserialize;
use serde_json::Value;

use crate::api::{Api, ResourcePath};

/// A Secret holds 1 MiB, which a real release expands to a few times that.
const MAX_RELEASE_BYTES: u64 = 64 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    chart: Chart,
    config: Value,
    manifest: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chart {
    values: Value,
}

/// The deployed revision. `None` if the caller may not list Secrets, or Helm stores it elsewhere.
pub async fn read_release(api: &Api, namespace: &str, name: &str) -> Option<Release> {
    let selector = format!("owner=helm,status=deployed,name={name}");
    let path = ResourcePath::all(Kind::Secret, Some(namespace)).with("labelSelector", selector);
    let revision = |it: &Value| it["metadata"]["labels"]["version"].as_str()?.parse::<u64>().ok();
    let secret = api.list_raw(path).await.ok()?.into_iter().max_by_key(revision)?;

    // Helm's own base64 is inside the Secret's.
    let encoded = BASE64_STANDARD.decode(secret["data"]["release"].as_str()?).ok()?;
    let compressed = BASE64_STANDARD.decode(encoded).ok()?;
    let json = BufReader::new(GzDecoder::new(&compressed[..]).take(MAX_RELEASE_BYTES));
    let Stored { chart, config, manifest } = serde_json::from_reader(json).ok()?;
    // One document that cannot be read does not hide the others.
    let manifests = manifest.split("\n---\n").filter_map(|it| serde_saphyr::from_str(it).ok());
    Some(Release::new(chart.values, config, manifests.collect()))
}
