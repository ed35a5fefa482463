//! A Helm release with an over-sized web server and a worker that is OOM-killed, for `refit advise`.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};

use crate::{App, Cluster, History, Namespace, NodeSpec, Prometheus, Tool, Version, eventually};

const VALUES: &str = "\
web:
  resources:
    requests: {cpu: 700m, memory: 256Mi}
worker:
  resources:
    requests: {cpu: 50m, memory: 24Mi}
    limits: {memory: 32Mi}
";

/// It runs in a namespace of [`Shop::cluster`], where a Prometheus has eight days of its history.
pub struct Shop {
    /// Three replicas, which need a node each and use a tenth of what they request.
    pub web: App,
    /// It needs 64Mi to start.
    pub worker: App,
    /// It holds `chart` and `values.yaml`.
    pub folder: PathBuf,
    _prometheus: Prometheus,
}

impl Shop {
    /// Three nodes of one core.
    pub fn cluster() -> anyhow::Result<Cluster> {
        let node = |number| {
            NodeSpec::new(&format!("node-{number}"), 1000, 1024)
                .label("agentpool", "general")
                .label("node.kubernetes.io/instance-type", "small")
        };
        (1..=3)
            .map(node)
            .fold(Cluster::builder(Version::V1_34), crate::ClusterBuilder::node)
            .start()
    }

    /// Returns once the web server serves and the worker has been killed.
    pub fn install(here: &Namespace) -> anyhow::Result<Self> {
        let script = "dd if=/dev/zero of=/dev/null bs=64M count=1 || exit 137";
        let web = App::new("Deployment", "web").replicas(3).web_server();
        let worker = App::new("Deployment", "worker").replicas(1).running(script);
        let folder = here.cluster.state().fresh_path("shop");
        fs::create_dir_all(folder.join("chart/templates"))?;
        fs::write(folder.join("chart/Chart.yaml"), "apiVersion: v2\nname: shop\nversion: 1.0.0\n")?;
        fs::write(folder.join("values.yaml"), VALUES)?;
        for app @ App { name, .. } in [&web, &worker] {
            let manifest = here.manifest(&app.clone().resources(json!("RESOURCES")));
            let from_values = format!("{{{{ toJson .Values.{name}.resources }}}}");
            let template = format!("{manifest:#}").replace("\"RESOURCES\"", &from_values);
            fs::write(folder.join(format!("chart/templates/{name}.yaml")), template)?;
        }
        here.run(
            Tool::Helm,
            &format!("install shop {0}/chart -f {0}/values.yaml", folder.display()),
        );
        here.await_ready(&web);
        let is_killed = |pod: &Value| {
            pod["status"]["containerStatuses"][0]["lastState"]["terminated"]["reason"]
                == "OOMKilled"
        };
        eventually("an OOM kill", Duration::from_mins(4), || {
            here.pods(&worker).values().any(is_killed).then_some(())
        });

        let mut history = History::default();
        history.steady(here, &web, 70, 40).steady(here, &worker, 40, 30);
        let prometheus = Prometheus::in_cluster(here.cluster, "monitoring", &history)?;
        Ok(Self { web, worker, folder, _prometheus: prometheus })
    }
}

impl History {
    /// Eight days of the same use, up to now, by each of the app's pods.
    pub fn steady(
        &mut self,
        here: &Namespace,
        app: &App,
        millicores: u32,
        mebibytes: u32,
    ) -> &mut Self {
        let now = jiff::Timestamp::now().as_second();
        let usage = (f64::from(millicores) / 1000.0, f64::from(mebibytes) * f64::from(1 << 20));
        for pod in here.pods(app).keys() {
            self.container(
                [&here.name, pod, "app"],
                (now - 8 * 86_400 - 1..now).step_by(300),
                |_| usage,
            );
        }
        self
    }
}
