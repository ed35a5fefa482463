//! Growth of real XFS file systems under real kubelets.

mod crashes;
mod drivers;
mod faults;
mod online;
mod restarts;
mod sets;

use std::collections::BTreeMap;

use refit_model::Quantity;
use refit_testkit::{App, Disks, Namespace};
use serde_json::{Value, json};

pub(crate) const CLAIM: &str = "PersistentVolumeClaim";

/// Keeps writing files, each with its checksum.
const WRITER: &str = "cd /data; (while true; do f=$(mktemp -p .); head -c 4096 /dev/urandom >$f; \
    sha256sum $f >$f.new; mv $f.new $f.sum; sleep 0.5; done) & true";

/// `db`, with a volume of 320Mi that it has written to.
pub(crate) fn small_app(disks: &Disks, kind: &'static str, replicas: usize) -> App {
    let app = App::new(kind, "db")
        .running("[ -e /data/born ] || cat /proc/sys/kernel/random/uuid >/data/born");
    let app = disks.mount(app, "320Mi").replicas(replicas);
    if kind == "StatefulSet" { app.spec(json!({"podManagementPolicy": "Parallel"})) } else { app }
}

/// Sizes for growing a [`small_app`] again and again.
pub(crate) fn growing_sizes() -> impl Iterator<Item = String> {
    (400..).step_by(80).map(|size| format!("{size}Mi"))
}

pub(crate) trait Volumes {
    fn claim(&self, name: &str) -> Value;

    /// The UIDs of all objects of the kind, by name.
    fn uids(&self, kind: &str) -> BTreeMap<String, String>;

    /// What each pod of a [`small_app`] first wrote to its volume.
    fn first_writes(&self, app: &App) -> Vec<String>;

    /// In each pod, `df` shows that size less the file system's own 64Mi.
    fn assert_df(&self, app: &App, size: &str);

    fn assert_template(&self, app: &App, size: &str);

    /// No copy is left in a journal, and no mark of refit on an object.
    fn assert_no_leftovers(&self);
}

impl Volumes for Namespace<'_> {
    fn claim(&self, name: &str) -> Value {
        self.cluster.api().get(&self.path(CLAIM, name))
    }

    fn uids(&self, kind: &str) -> BTreeMap<String, String> {
        let text = |object: &Value, key: &str| object["metadata"][key].as_str().unwrap().to_owned();
        let objects = self.list(kind, "");
        let staying =
            objects.iter().filter(|object| object["metadata"]["deletionTimestamp"].is_null());
        staying.map(|object| (text(object, "name"), text(object, "uid"))).collect()
    }

    fn first_writes(&self, app: &App) -> Vec<String> {
        self.pods(app).keys().map(|pod| self.exec(pod, "cat /data/born")).collect()
    }

    #[track_caller]
    fn assert_df(&self, app: &App, size: &str) {
        let expected = (size.parse::<Quantity>().unwrap().units() >> 20) - 64;
        let pods = self.pods(app);
        assert!(!pods.is_empty());
        for pod in pods.keys() {
            let shown = self.exec(pod, "df -Pm /data | tail -1");
            assert_eq!(
                shown.split_whitespace().nth(1),
                Some(&*expected.to_string()),
                "{pod}: {shown}"
            );
        }
    }

    #[track_caller]
    fn assert_template(&self, app: &App, size: &str) {
        let set = self.get(app);
        assert_eq!(
            set["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"],
            size
        );
    }

    #[track_caller]
    fn assert_no_leftovers(&self) {
        for journal in self.list("ConfigMap", "refit.dev/journal") {
            assert!(!journal["data"].to_string().contains("saved"), "{journal}");
        }
        assert_eq!(self.list("Secret", ""), [] as [Value; 0]);
        for object in [CLAIM, "StatefulSet", "Deployment", "Pod", "ControllerRevision"]
            .iter()
            .flat_map(|kind| self.list(kind, ""))
        {
            let metadata = object["metadata"].to_string();
            assert!(
                !metadata.contains(r#""manager":"refit""#) && !metadata.contains("refit.dev/"),
                "{metadata}"
            );
        }
    }
}
