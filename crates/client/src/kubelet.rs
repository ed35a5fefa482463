//! What only kubelets know: their settings, and how full containers and volumes are.

use std::collections::BTreeMap;
use std::time::Duration;

use refit_model::Quantity;
use refit_model::objects::parse;
use refit_model::snapshot::{KubeletSettings, MemoryUse, PodMemoryUse, VolumeUse};
use serde_json::Value;

use crate::api::{Api, ResourcePath};
use crate::kubelet_access::Kubelets;

const TIMEOUT: Duration = Duration::from_secs(8);

fn summary_under(root: ResourcePath) -> ResourcePath {
    root.join("stats").join("summary")
}

pub async fn settings(kubelets: &Kubelets<'_>, node: &str) -> Option<KubeletSettings> {
    let reply = kubelets.get(node, |root| root.join("configz")).await?;
    let config = reply.get("kubeletconfig")?;
    Some(KubeletSettings {
        static_cpu_manager: config["cpuManagerPolicy"] == "static",
        static_memory_manager: config["memoryManagerPolicy"] == "Static",
        pods_may_swap: config["memorySwap"]["swapBehavior"] == "LimitedSwap",
    })
}

pub async fn memory_use(
    kubelets: &Kubelets<'_>,
    node: &str,
) -> Option<BTreeMap<String, PodMemoryUse>> {
    let summary =
        kubelets.get(node, |root| summary_under(root).with("only_cpu_and_memory", true)).await?;
    Some(by_pod(&summary["pods"], "podRef", |container| {
        let memory = &container["memory"];
        // A container that has only just started reports zeroes.
        let working_set = memory["workingSetBytes"].as_u64().filter(|bytes| *bytes > 0)?;
        Some(MemoryUse { working_set, with_page_cache: memory["usageBytes"].as_u64() })
    }))
}

/// By `namespace/claim`. A block volume has no figures.
pub async fn volume_use(kubelets: &Kubelets<'_>, node: &str) -> Vec<(String, VolumeUse)> {
    let summary = kubelets.get(node, summary_under).await.unwrap_or_default();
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
