//! A storage back end for one namespace: XFS on loop devices, which real kubelets mount and grow.
//!
//! It stands in for a CSI driver's provisioner and resizer. To make a kubelet fail to grow a file
//! system, put a file named `refuse-growth` in its root.

mod back_end;
mod resizer;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use self::back_end::BackEnd;
pub(crate) use self::back_end::install_programs;
use crate::{Api, App, Namespace};

const POLL: Duration = Duration::from_millis(400);

/// How the driver answers a request to grow a volume.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Driver {
    Online,
    DetachedOnly,
    RateLimited,
    Failing,
    /// It refuses sizes of more than this many gibibytes.
    AtMost(u64),
}

/// A StorageClass named after the namespace, served until this is dropped.
pub struct Disks {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    api: Api,
    namespace: String,
    back_end: BackEnd,
    driver: Mutex<Driver>,
    is_stopped: AtomicBool,
}

impl Disks {
    /// The cluster must have been built with [`crate::ClusterBuilder::disks`].
    pub fn start(here: &Namespace, driver: Driver) -> Self {
        let api = here.cluster.api().clone();
        let class = json!({
            "metadata": {"name": here.name},
            "provisioner": "refit.test/disks",
            "volumeBindingMode": "WaitForFirstConsumer",
            "allowVolumeExpansion": true,
        });
        api.create("/apis/storage.k8s.io/v1/storageclasses", &class);
        let shared = Arc::new(Shared {
            api,
            namespace: here.name.clone(),
            back_end: BackEnd::in_folder(here.cluster.state().path()),
            driver: Mutex::new(driver),
            is_stopped: AtomicBool::new(false),
        });
        let served = Arc::clone(&shared);
        let thread = thread::spawn(move || {
            while !served.is_stopped.load(Ordering::Relaxed) {
                served.reconcile().expect("the storage back end works");
                thread::sleep(POLL);
            }
        });
        Self { shared, thread: Some(thread) }
    }

    pub fn set_driver(&self, driver: Driver) {
        *self.shared.driver.lock().expect("no holder panics") = driver;
    }

    /// A claim, or a claim template. XFS needs 300Mi.
    pub fn claim(&self, name: &str, size: &str) -> Value {
        json!({"metadata": {"name": name}, "spec": {
            "storageClassName": self.shared.namespace,
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": size}},
        }})
    }

    /// Gives the app a volume at `/data`: from a claim template for a StatefulSet, and otherwise a
    /// claim `data` that is made here.
    pub fn mount(&self, app: App, size: &str) -> App {
        let app = app.container(json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]}));
        if app.kind == "StatefulSet" {
            return app.spec(json!({"volumeClaimTemplates": [self.claim("data", size)]}));
        }
        self.shared
            .api
            .create(&self.shared.path("persistentvolumeclaims"), &self.claim("data", size));
        app.pod(
            json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}),
        )
    }
}

impl Drop for Disks {
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, Ordering::Relaxed);
        drop(self.thread.take().map(JoinHandle::join));
    }
}

impl Shared {
    fn path(&self, plural: &str) -> String {
        format!("/api/v1/namespaces/{}/{plural}", self.namespace)
    }

    fn list(&self, plural: &str) -> Vec<Value> {
        self.api.get(&self.path(plural))["items"].as_array().cloned().unwrap_or_default()
    }

    fn reconcile(&self) -> Result<()> {
        for claim in self.list("persistentvolumeclaims") {
            match claim["status"]["phase"].as_str() {
                Some("Bound") => resizer::reconcile(self, &claim)?,
                _ => self.provision(&claim)?,
            }
        }
        Ok(())
    }

    fn provision(&self, claim: &Value) -> Result<()> {
        let metadata = &claim["metadata"];
        let node = &metadata["annotations"]["volume.kubernetes.io/selected-node"];
        let name = format!("pvc-{}", metadata["uid"].as_str().unwrap_or_default());
        if node.is_null() || self.back_end.has(&name) {
            return Ok(());
        }
        let size = &claim["spec"]["resources"]["requests"]["storage"];
        let device = self.back_end.create(&name, resizer::bytes(size))?;
        let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
        let volume = json!({"metadata": {"name": name}, "spec": {
            "storageClassName": self.namespace,
            "capacity": {"storage": size},
            "accessModes": claim["spec"]["accessModes"],
            "claimRef": {"namespace": self.namespace, "name": metadata["name"], "uid": metadata["uid"]},
            "local": {"path": device, "fsType": "xfs"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
        }});
        self.api.create("/api/v1/persistentvolumes", &volume);
        Ok(())
    }
}
