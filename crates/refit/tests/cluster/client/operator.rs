//! What the node autoscaler decides on, and what it does when it cannot see or write.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;

use refit_testkit::{Cluster, HostedProcess, Proxy, StaticPool, Version, eventually, free_port};
use serde_json::{Value, json};

use super::{is_cordoned, node, store_web};
use crate::fixture::TIMEOUT;
use crate::intercept::Before;

const AUTOSCALERS: &str = "/apis/refit.dev/v1/nodeautoscalers";
const VERBS: [&str; 6] = ["get", "list", "watch", "create", "patch", "delete"];

/// An operator for a pool of one node, `old`, whose pod would fit on another.
struct Fixture {
    operator: HostedProcess,
    proxy: Proxy,
    port: u16,
    cluster: Cluster,
}

impl Fixture {
    fn start(arrange: impl FnOnce(&Cluster)) -> Self {
        let cluster = Cluster::builder(Version::V1_34).api_server_only().start().unwrap();
        cluster.api().store_all(&[node("old"), node("spare")]);
        arrange(&cluster);
        cluster.api().grant("operator", &VERBS);
        let (pool, port) = (StaticPool::create(cluster.api(), &["old".to_owned()]), free_port());
        let proxy = Proxy::start(&cluster, Arc::new(Before(|_: &_| None))).unwrap();
        let arguments = format!(
            "operator --features=nodes --scan-interval=1s --as=operator --metrics-address=127.0.0.1:{port} --kubeconfig={} {}",
            proxy.kubeconfig().display(),
            pool.flag(),
        );
        let arguments: Vec<_> = arguments.split(' ').collect();
        let operator = cluster.host(env!("CARGO_BIN_EXE_refit").as_ref(), &arguments);
        eventually("the definitions", TIMEOUT, || cluster.api().try_get(AUTOSCALERS));
        let spec = json!({"minNodes": 1, "maxNodes": 3, "scaleDown": {"unneededFor": "1s", "delayAfterGrowth": "0"}});
        let metadata = json!({"name": StaticPool::NAME});
        cluster.api().create(AUTOSCALERS, &json!({"apiVersion": "refit.dev/v1", "kind": "NodeAutoscaler", "metadata": metadata, "spec": spec}));
        let fixture = Self { operator, proxy, port, cluster };
        fixture.await_status(r#""name":"old""#);
        fixture
    }

    fn allow_scale_down(&self) {
        let path = format!("{AUTOSCALERS}/{}", StaticPool::NAME);
        self.cluster.api().merge_patch(&path, &json!({"spec": {"minNodes": 0}}));
    }

    fn await_drain(&self) {
        eventually("a drain", TIMEOUT, || is_cordoned(&self.cluster, "old").then_some(()));
    }

    #[track_caller]
    fn await_status(&self, words: &str) {
        eventually(&format!("a status with {words}"), TIMEOUT, || {
            let status = self.cluster.api().get(AUTOSCALERS)["items"][0]["status"].to_string();
            status.contains(words).then_some(())
        });
    }

    #[track_caller]
    fn await_probes(&self, words: &str) {
        for path in ["/healthz", "/readyz"] {
            eventually(&format!("{path} to say {words}"), TIMEOUT, || {
                let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).ok()?;
                let mut reply = String::new();
                write!(stream, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
                stream.read_to_string(&mut reply).ok().filter(|_| reply.contains(words))
            });
        }
    }
}

impl Drop for Fixture {
    #[expect(clippy::print_stderr, reason = "it goes with the failure")]
    fn drop(&mut self) {
        if std::thread::panicking() {
            let status = &self.cluster.api().get(AUTOSCALERS)["items"][0]["status"];
            eprintln!("{}\n{status:#}", self.operator.log());
        }
    }
}

fn store_vpa(cluster: &Cluster) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "metadata": {"name": "verticalpodautoscalers.autoscaling.k8s.io", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": "autoscaling.k8s.io",
            "scope": "Namespaced",
            "names": {"kind": "VerticalPodAutoscaler", "plural": "verticalpodautoscalers"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    cluster.api().create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition);
    let all = "/apis/autoscaling.k8s.io/v1/namespaces/default/verticalpodautoscalers";
    let _: Value = eventually("the definition", TIMEOUT, || cluster.api().try_get(all));
    let spec = json!({"targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}});
    cluster.api().create(all, &json!({"apiVersion": "autoscaling.k8s.io/v1", "kind": "VerticalPodAutoscaler", "metadata": {"name": "web"}, "spec": spec}));
}

#[test]
fn a_node_is_drained_if_its_pod_fits_elsewhere_at_the_size_that_its_vpa_gives_it() {
    let fixture = Fixture::start(|cluster| {
        store_web(cluster, "4");
        store_vpa(cluster);
    });
    fixture.allow_scale_down();
    fixture.await_drain();
}

#[test]
fn the_operator_decides_nothing_while_it_cannot_watch_write_or_read_a_journal() {
    let fixture = Fixture::start(|cluster| store_web(cluster, "100m"));
    let api = fixture.cluster.api();
    fixture.await_probes("200 OK");

    let all_but = |verb| VERBS.into_iter().filter(|other| *other != verb).collect::<Vec<_>>();
    api.grant("operator", &all_but("create"));
    fixture.await_probes("lacks an RBAC right");
    api.grant("operator", &VERBS);
    fixture.await_probes("200 OK");

    fixture.proxy.refuse_watches(Some("/pods"));
    fixture.await_probes("cannot watch pods");
    fixture.allow_scale_down();
    fixture.await_status("cannot watch pods");

    let journals = "/api/v1/namespaces/refit-system/configmaps";
    let text = json!({"formatVersion": 99, "phase": "running"}).to_string();
    let metadata = json!({"name": "refit-later", "labels": {"refit.dev/journal": "later"}});
    api.create(journals, &json!({"metadata": metadata, "data": {"journal.json": text}}));
    fixture.await_status("format version 99");
    fixture.proxy.refuse_watches(None);
    fixture.await_probes("200 OK");
    assert!(!is_cordoned(&fixture.cluster, "old"));

    api.delete(&format!("{journals}/refit-later"));
    fixture.await_drain();
}
