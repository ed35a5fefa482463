//! The operator: outside the cluster with its own webhook, and inside from its chart. The tests of
//! node autoscaling are with those of pools.

mod chart;
mod faults;
mod holds;

use std::path::Path;

use refit_testkit::{App, Cluster, HostedProcess, Namespace, eventually};
use serde_json::{Value, json};

use crate::fixture::TIMEOUT;

pub(crate) const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/refit");

const METRICS_PORT: u16 = 9090;

/// Runs it beside the cluster. Its certificate is replaced every 20 s, so tests run across rotations.
pub(crate) fn start_operator(cluster: &Cluster) -> HostedProcess {
    let arguments = format!(
        "operator --features in-place,claim-templates,flux-expiry \
         --webhook-url https://127.0.0.1:9443 --certificate-lifetime 40s \
         --metrics-address 127.0.0.1:{METRICS_PORT} -o json"
    );
    let process = cluster
        .host(Path::new(env!("CARGO_BIN_EXE_refit")), &arguments.split(' ').collect::<Vec<_>>());
    eventually("the operator", TIMEOUT, || {
        cluster.fetch(METRICS_PORT, "/readyz").filter(|reply| reply.contains("200 OK"))
    });
    process
}

pub(crate) trait OperatorChecks {
    /// The app's manifest, with the label that opts it in.
    fn opted_in(&self, app: &App) -> Value;

    /// Returns its message.
    fn await_event(&self, name: &str, reason: &str) -> String;

    fn await_release(&self, app: &App);
}

impl OperatorChecks for Namespace<'_> {
    fn opted_in(&self, app: &App) -> Value {
        let mut manifest = self.manifest(app);
        manifest["metadata"]["labels"]["refit.dev/in-place"] = json!("true");
        manifest
    }

    #[track_caller]
    fn await_event(&self, name: &str, reason: &str) -> String {
        let events = format!(
            "{}?fieldSelector=reason={reason},involvedObject.name={name}",
            self.path("Event", "")
        );
        eventually(&format!("an Event {reason} of {name}"), TIMEOUT, || {
            Some(self.cluster.api().get(&events)["items"][0]["message"].as_str()?.to_owned())
        })
    }

    #[track_caller]
    fn await_release(&self, app: &App) {
        eventually("every trace of the hold to go", TIMEOUT, || {
            let sets = self.list("ReplicaSet", &format!("app={}", app.name));
            let workload = self.get(app);
            let has = |object: &Value, text: &str| object["metadata"].to_string().contains(text);
            let is_marked =
                sets.iter().chain([&workload]).any(|object| has(object, r#""refit.dev/h"#));
            (!is_marked && !has(&workload, r#""manager":"refit""#)).then_some(())
        });
    }
}
