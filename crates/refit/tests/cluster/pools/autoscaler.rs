//! An operator for one pool fixture, with the rights that the chart gives it and no others.

use std::fs::{self, File};
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use refit_testkit::{Exchange, Interceptor, Proxy, Tool, eventually};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::fixture::PoolFixture;
use crate::fixture::TIMEOUT;
use crate::intercept::Before;
use crate::operator::CHART;
use crate::run::signal;

const AUTOSCALERS: &str = "/apis/refit.dev/v1/nodeautoscalers";

/// A cluster has one leading operator, so the test needs a cluster of its own.
pub(super) struct Autoscaler<'a> {
    fixture: &'a PoolFixture<'a>,
    process: Option<Child>,
    proxy: Proxy,
    log: NamedTempFile,
    writes: Arc<AtomicUsize>,
}

impl<'a> Autoscaler<'a> {
    pub(super) fn new(fixture: &'a PoolFixture<'a>) -> Self {
        let writes = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&writes);
        let count = move |request: &Exchange| {
            counted.fetch_add(
                usize::from(request.method != "GET" && !request.path.contains("/leases")),
                Ordering::SeqCst,
            );
            None
        };
        let mut autoscaler = Self::behind(fixture, Arc::new(Before(count)));
        autoscaler.writes = writes;
        autoscaler
    }

    pub(super) fn behind(fixture: &'a PoolFixture<'a>, interceptor: Arc<dyn Interceptor>) -> Self {
        let (here, flag) = (&fixture.here, fixture.cloud.flag());
        let machines = flag.strip_prefix("--cluster-api ").unwrap_or_default();
        let values = format!(
            "image.repository=none,inPlace.enabled=false,nodes.enabled=true,nodes.clusterApi={machines}"
        );
        let rights = here.run(Tool::Helm, &format!(
                "template {CHART} --set {values} -s templates/namespace.yaml -s templates/rights.yaml"
            ),
        );
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("rights.yaml"), rights).unwrap();
        let mut apply = here.cluster.kubectl();
        apply
            .args(["apply", "--server-side", "-f", &format!("{CHART}/crds"), "-f"])
            .arg(folder.path());
        let applied = apply.output().unwrap();
        assert!(applied.status.success(), "{}", String::from_utf8_lossy(&applied.stderr));
        eventually("the definitions", TIMEOUT, || here.cluster.api().try_get(AUTOSCALERS));

        let proxy = Proxy::start(here.cluster, interceptor).unwrap();
        let mut autoscaler = Self {
            fixture,
            process: None,
            proxy,
            log: NamedTempFile::new().unwrap(),
            writes: Arc::default(),
        };
        autoscaler.start();
        autoscaler
    }

    pub(super) fn start(&mut self) {
        let PoolFixture { here, cloud, .. } = self.fixture;
        let arguments = format!(
            "operator --features nodes --skip-crds --scan-interval 2s --as system:serviceaccount:{}:refit {}",
            here.name,
            cloud.flag()
        );
        let mut command = Command::new(env!("CARGO_BIN_EXE_refit"));
        command
            .args(arguments.split(' '))
            .envs(cloud.env())
            .env("AWS_EC2_METADATA_DISABLED", "true");
        command
            .env("KUBECONFIG", self.proxy.kubeconfig())
            .stderr(File::options().append(true).open(&self.log).unwrap());
        self.process = Some(command.spawn().unwrap());
    }

    /// Returns whether it exited 0.
    pub(super) fn stop(&mut self, signal_name: &str) -> bool {
        self.process.take().is_some_and(|mut process| {
            signal(signal_name, process.id());
            process.wait().unwrap().success()
        })
    }

    /// Counts its writes, other than those to its Lease.
    pub(super) fn writes(&self) -> usize {
        self.writes.load(Ordering::SeqCst)
    }

    /// With timings of seconds, unless `spec` has others.
    pub(super) fn autoscale(&self, pool: &str, spec: &Value) {
        let quick = json!({"minNodes": 0, "maxNodes": 1, "backoff": "10s", "scaleDown": {"unneededFor": "2s", "delayAfterGrowth": "0"}});
        let object = json!({"apiVersion": "refit.dev/v1", "kind": "NodeAutoscaler", "metadata": {"name": pool}, "spec": quick});
        let (api, mut object) = (self.fixture.here.cluster.api(), object);
        spec.as_object()
            .unwrap()
            .iter()
            .for_each(|(key, value)| object["spec"][key] = value.clone());
        let path = format!("{AUTOSCALERS}/{pool}?fieldManager=test");
        let (code, reply) =
            api.send("PATCH", &path, "application/apply-patch+yaml", Some(&object)).unwrap();
        assert!(code < 300, "{reply}");
    }

    #[track_caller]
    pub(super) fn await_status(
        &self,
        pool: &str,
        what: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> Value {
        let read = || {
            self.fixture.here.cluster.api().get(&format!("{AUTOSCALERS}/{pool}"))["status"].take()
        };
        eventually(what, TIMEOUT, || Some(read()).filter(&holds))
    }
}

impl Drop for Autoscaler<'_> {
    #[expect(clippy::print_stderr, reason = "it goes with the failure")]
    fn drop(&mut self) {
        self.stop("TERM");
        let api = self.fixture.here.cluster.api();
        if std::thread::panicking() {
            eprintln!(
                "{}\n{:#}",
                fs::read_to_string(&self.log).unwrap_or_default(),
                api.get(AUTOSCALERS)["items"][0]["status"]
            );
        }
    }
}
