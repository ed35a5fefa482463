//! What only kubelets know: their settings, and how full containers and volumes are.

use std::collections::BTreeMap;
use std::time::Duration;

use refit_model::objects::parse;
use refit_model::snapshot::{KubeletSettings, MemoryUse, PodMemoryUse, VolumeUse};
use refit_model::{Kind, Quantity};
use serde_json::Value;

use crate::api::{Api, ResourcePath};

const TIMEOUT: Duration = Duration::from_secs(8);

fn proxy_path(node: &str) -> ResourcePath {
    ResourcePath::one(Kind::Node, "", node).join("proxy")
}

pub async fn settings(api: &Api, node: &str) -> Option<KubeletSettings> {
    let reply = api.get_once(&proxy_path(node).join("configz"), TIMEOUT).await.ok()?;
    let config = reply.get("kubeletconfig")?;
    Some(KubeletSettings {
        static_cpu_manager: config["cpuManagerPolicy"] == "static",
        static_memory_manager: config["memoryManagerPolicy"] == "Static",
        pods_may_swap: config["memorySwap"]["swapBehavior"] == "LimitedSwap",
    })
}

pub async fn memory_use(api: &Api, node: &str) -> Option<BTreeMap<String, PodMemoryUse>> {
    let path = proxy_path(node).join("stats").join("summary").with("only_cpu_and_memory", true);
    let summary = api.get_once(&path, TIMEOUT).await.ok()?;
    Some(by_pod(&summary["pods"], "podRef", |container| {
        let memory = &container["memory"];
        // A container that has only just started reports zeroes.
        let working_set = memory["workingSetBytes"].as_u64().filter(|bytes| *bytes > 0)?;
        Some(MemoryUse { working_set, with_page_cache: memory["usageBytes"].as_u64() })
    }))
}

/// By `namespace/claim`. A block volume has no figures.
pub async fn volume_use(api: &Api, node: &str) -> Vec<(String, VolumeUse)> {
    let path = proxy_path(node).join("stats").join("summary");
    let summary = api.get_once(&path, TIMEOUT).await.unwrap_or_default();
    let pods = summary["pods"].as_array().into_iter().flatten();
    let entry = |volume: &Value| {
        let claim = &volume["pvcRef"];
        let key = format!("{}/{}", claim["namespace"].as_str()?, claim["name"].as_str()?);
        Some((key, parse::<VolumeUse>(volume).ok().filter(|found| found.used_bytes > 0)?))
    };
    pods.filter_map(|pod| pod["volume"].as_array()).flatten().filter_map(entry).collect()
}

/// From the metrics API, which needs rights in the namespace only but leaves out page cache.
pub async fn working_sets(
    api: &Api,
    namespace: Option<&str>,
) -> Option<BTreeMap<String, PodMemoryUse>> {
    let metrics = api
        .get_once(&ResourcePath::resource("metrics.k8s.io/v1beta1", "pods", namespace), TIMEOUT)
        .await
        .ok()?;
    Some(by_pod(&metrics["items"], "metadata", |container| {
        let bytes = parse::<Quantity>(&container["usage"]["memory"]).ok()?.units();
        Some(MemoryUse { working_set: bytes.try_into().ok()?, with_page_cache: None })
    }))
}

fn by_pod(
    pods: &Value,
    identity: &str,
    measure: impl Fn(&Value) -> Option<MemoryUse>,
) -> BTreeMap<String, PodMemoryUse> {
    let entry = |pod: &Value| {
        let key =
            format!("{}/{}", pod[identity]["namespace"].as_str()?, pod[identity]["name"].as_str()?);
        let containers = pod["containers"].as_array()?.iter();
        let measured = containers.filter_map(|container| {
            Some((container["name"].as_str()?.to_owned(), measure(container)?))
        });
        Some((key, measured.collect()))
    };
    pods.as_array().into_iter().flatten().filter_map(entry).collect()
}
