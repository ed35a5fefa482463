//! What the cluster itself tells of usage: the targets of VerticalPodAutoscalers, and the latest
//! readings. They can show that a container is too small, and never that it is too large.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use refit_client::{Api, ApiError, ResourcePath, decode};
use refit_model::objects::Meta;
use refit_model::snapshot::Snapshot;
use refit_model::usage::{Owners, Reading, Usage};
use refit_model::{ObjectRef, Quantity};
use serde::Deserialize;

#[derive(Deserialize)]
struct PodMetrics {
    metadata: Meta,
    containers: Option<Vec<ContainerMetrics>>,
}

#[derive(Deserialize)]
struct ContainerMetrics {
    name: String,
    usage: Reading,
}

/// By `namespace/pod`, and then by container.
type Readings = BTreeMap<String, BTreeMap<String, Reading>>;

pub(crate) async fn add_to(
    usage: &mut Usage,
    api: Option<&Api>,
    snapshot: &Snapshot,
    namespace: Option<&str>,
) {
    let mut readings = stored_readings(snapshot);
    if let Some(api) = api
        && let Err(error) = read_metrics(api, namespace, &mut readings).await
    {
        usage.notes.push(if error.is_not_found() {
            "the cluster has no metrics API".to_owned()
        } else if error.is_forbidden() {
            "you may not list pods.metrics.k8s.io, which tells the present use".to_owned()
        } else {
            format!("the metrics API cannot be read: {error}")
        });
    }
    summarize(usage, snapshot, namespace, &readings);
}

/// `refit snapshot` keeps the working sets that the kubelets report.
fn stored_readings(snapshot: &Snapshot) -> Readings {
    let mut readings = Readings::new();
    for (pod, containers) in snapshot.info.iter().flat_map(|info| &info.memory_use) {
        readings.entry(pod.clone()).or_default().extend(containers.iter().map(|(name, used)| {
            let memory = Some(Quantity::from_bytes(used.working_set));
            (name.clone(), Reading { cpu: None, memory })
        }));
    }
    readings
}

async fn read_metrics(
    api: &Api,
    namespace: Option<&str>,
    readings: &mut Readings,
) -> Result<(), ApiError> {
    let path = ResourcePath::resource("metrics.k8s.io/v1beta1", "pods", namespace);
    let api = api.retrying_unavailable_for(Duration::from_secs(1));
    api.for_each(None, path, |item| {
        let PodMetrics { metadata, containers } = decode(&item)?;
        let containers = containers.into_iter().flatten().map(|it| (it.name, it.usage));
        readings.insert(format!("{}/{}", metadata.namespace, metadata.name), containers.collect());
        Ok(())
    })
    .await
}

fn summarize(usage: &mut Usage, snapshot: &Snapshot, namespace: Option<&str>, readings: &Readings) {
    let (owners, mut seen) = (Owners::new(snapshot), BTreeSet::new());
    let pods =
        snapshot.pods.iter().filter(|pod| namespace.is_none_or(|it| it == pod.metadata.namespace));
    for pod in pods {
        let (workload, of_pod) = (owners.of(pod), readings.get(&pod.key()));
        for name in pod.spec.all_containers().map(|container| container.name.as_str()) {
            if let Some(reading) = of_pod.and_then(|containers| containers.get(name)) {
                let container = usage.container_mut(workload.clone(), name);
                container.latest.get_or_insert_default().raise(*reading);
            }
            if seen.insert((workload.clone(), name))
                && let Some(target) = vpa_target(snapshot, &workload, name)
            {
                usage.container_mut(workload.clone(), name).vpa_target = Some(target);
            }
        }
    }
}

fn vpa_target(snapshot: &Snapshot, workload: &ObjectRef, container: &str) -> Option<Reading> {
    let all = snapshot.vertical_autoscalers.iter();
    let nearby = all.filter(|vpa| vpa.metadata.namespace == workload.namespace);
    let highest = |resource| {
        nearby.clone().filter_map(|vpa| vpa.recommendation(workload, container, resource)).max()
    };
    Some(Reading { cpu: highest("cpu"), memory: highest("memory") })
        .filter(|target| *target != Reading::default())
}
