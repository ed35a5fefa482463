//! Runs refit behind a proxy that acts on chosen API requests.

use std::sync::{Arc, Once};

use refit_testkit::{Cluster, Exchange, Interceptor, Namespace, Proxy, Reply, refusal};
use serde_json::Value;

use crate::fixture::Refit;
use crate::run::Run;

/// Calls the function before each request is forwarded; a reply from it takes the server's place.
pub(crate) struct Before<F>(pub F);

impl<F: Fn(&Exchange) -> Option<Reply> + Send + Sync + 'static> Interceptor for Before<F> {
    fn before(&self, request: &Exchange) -> Option<Reply> {
        self.0(request)
    }
}

pub(crate) fn refit_behind(
    here: &Namespace,
    arguments: &str,
    before: impl Fn(&Exchange) -> Option<Reply> + Send + Sync + 'static,
) -> Run {
    let proxy = Proxy::start(here.cluster, Arc::new(Before(before))).unwrap();
    here.start_as(proxy.kubeconfig(), arguments, "").finish()
}

/// Does `act` once, just before the first write whose path contains `part` is forwarded.
pub(crate) fn before_writing(
    part: &'static str,
    act: impl Fn() + Send + Sync + 'static,
) -> impl Fn(&Exchange) -> Option<Reply> + Send + Sync {
    let once = Once::new();
    move |request| {
        if request.is_write() && request.path.contains(part) {
            once.call_once(&act);
        }
        None
    }
}

/// As for a user who may not see nodes, so that the plan cannot know about room.
pub(crate) fn hide_nodes(request: &Exchange) -> Option<Reply> {
    request.path.starts_with("/api/v1/nodes").then(|| refusal(403, "nodes is forbidden"))
}

pub(crate) fn recorded(text: &str) -> Reply {
    let body: Value = serde_json::from_str(text).unwrap();
    Reply { status: body["code"].as_u64().map_or(200, |code| code.try_into().unwrap()), body }
}

/// The phase of the only journal here.
pub(crate) fn phase(here: &Namespace) -> String {
    let [stored] = &here.list("ConfigMap", "refit.dev/journal")[..] else {
        panic!("there is not one journal")
    };
    let journal: Value =
        serde_json::from_str(stored["data"]["journal.json"].as_str().unwrap()).unwrap();
    journal["phase"].as_str().unwrap().to_owned()
}

/// Saves waiting for the lease of a process that is known to be dead.
pub(crate) fn delete_leases(here: &Namespace) {
    here.cluster.api().delete(&here.path("Lease", ""));
}

/// Like [`delete_leases`], for an operation whose journal is in `refit-system`.
pub(crate) fn delete_system_lease(cluster: &Cluster, id: &str) {
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/refit-system/leases/refit-{id}");
    cluster.api().send("DELETE", &lease, "application/json", None).unwrap();
}

pub(crate) fn delete_journals(here: &Namespace) {
    here.cluster
        .api()
        .delete(&format!("{}?labelSelector=refit.dev/journal", here.path("ConfigMap", "")));
}
