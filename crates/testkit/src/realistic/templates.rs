//! Workloads as a Helm chart would render them.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::merge::merge;

pub(super) struct Application {
    name: String,
    namespace: String,
    template: Value,
}

impl Application {
    /// `index` chooses its placement rules, and whether it has a sidecar.
    pub(super) fn new(name: &str, namespace: &str, index: usize, rng: &mut Rng) -> Self {
        let mut app =
            Self { name: name.to_owned(), namespace: namespace.to_owned(), template: Value::Null };
        let mut spec = json!({
            "containers": [container(name, rng)],
            "dnsPolicy": "ClusterFirst",
            "restartPolicy": "Always",
            "schedulerName": "default-scheduler",
            "securityContext": {"fsGroup": 2000, "runAsNonRoot": true},
            "serviceAccountName": name,
            "terminationGracePeriodSeconds": 30,
            "volumes": [{"name": "settings", "configMap": {"defaultMode": 420, "name": name}}],
        });
        if index % 2 == 1 {
            spec["initContainers"] = json!([{
                "name": "mesh-proxy",
                "image": image("mesh-proxy"),
                "args": ["run", "--log-level=warning", "--drain-seconds=5"],
                "restartPolicy": "Always",
                "resources": {"requests": {"cpu": "25m", "memory": "48Mi"}},
                "volumeMounts": [],
            }]);
        }
        let term =
            json!({"labelSelector": app.selector(), "topologyKey": "kubernetes.io/hostname"});
        match index % 6 {
            1 | 2 => {
                spec["topologySpreadConstraints"] = json!([{"labelSelector": app.selector(), "maxSkew": 2, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule"}])
            }
            3 => {
                spec["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
            }
            4 => {
                spec["affinity"] = json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"podAffinityTerm": term, "weight": 50}]}})
            }
            _ => {}
        }
        let annotations = json!({"checksum/settings": format!("{:064x}", rng.u128(..)), "prometheus.io/port": "9090"});
        app.template =
            json!({"metadata": {"annotations": annotations, "labels": app.labels()}, "spec": spec});
        app
    }

    pub(super) fn selector(&self) -> Value {
        json!({"matchLabels": {"app.kubernetes.io/instance": format!("{}-live", self.name), "app.kubernetes.io/name": self.name}})
    }

    fn labels(&self) -> Value {
        let mut labels = json!({
            "app.kubernetes.io/managed-by": "Helm",
            "app.kubernetes.io/part-of": self.namespace,
            "app.kubernetes.io/version": "4.11.2",
            "helm.sh/chart": format!("{}-0.9.1", self.name),
        });
        merge(&mut labels, self.selector()["matchLabels"].take());
        labels
    }

    /// `spec` is merged into its selector and template.
    pub(super) fn workload(&self, kind: &str, name: &str, spec: &Value) -> Value {
        let annotations = json!({"deployment.kubernetes.io/revision": "1", "meta.helm.sh/release-name": self.name});
        let mut workload = json!({
            "apiVersion": "apps/v1",
            "kind": kind,
            "metadata": {"annotations": annotations, "generation": 1, "labels": self.labels(), "name": name, "namespace": self.namespace},
            "spec": {"selector": self.selector(), "template": self.template},
            "status": {"observedGeneration": 1},
        });
        merge(&mut workload["spec"], spec.clone());
        workload
    }
}

pub(super) fn image(name: &str) -> String {
    format!("registry.example.com/platform/{name}:4.11.2")
}

fn container(name: &str, rng: &mut Rng) -> Value {
    let variables = (0..rng.usize(8..32)).map(|number| json!({"name": format!("UPSTREAM_{number}_URL"), "value": format!("http://{name}-{number}.svc.cluster.local:8080")}));
    let probe = json!({"failureThreshold": 3, "httpGet": {"path": "/ready", "port": "http", "scheme": "HTTP"}, "periodSeconds": 5, "successThreshold": 1, "timeoutSeconds": 2});
    let (millicores, mebibytes) = (50 * rng.u32(1..=8), 128 * rng.u32(1..=7));
    json!({
        "name": "app",
        "env": variables.collect::<Vec<_>>(),
        "image": image(name),
        "imagePullPolicy": "IfNotPresent",
        "livenessProbe": probe,
        "ports": [{"containerPort": 8080, "name": "http", "protocol": "TCP"}],
        "readinessProbe": probe,
        "resources": {
            "limits": {"memory": format!("{}Mi", mebibytes + 64)},
            "requests": {"cpu": format!("{millicores}m"), "memory": format!("{mebibytes}Mi")},
        },
        "terminationMessagePath": "/dev/termination-log",
        "volumeMounts": [{"mountPath": "/etc/settings", "name": "settings"}],
    })
}
