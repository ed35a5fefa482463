//! refit under a real Argo CD that prunes and self-heals, with both of its tracking methods.

/// The shared [`GitOps`], or an announced early return where the test cannot run.
macro_rules! gitops {
    () => {
        if refit_testkit::can_run_kubelets() { crate::gitops::GitOps::get() } else { return }
    };
}

mod expand;
mod flux;
mod resize;
mod sources;
mod suspension;

use std::fmt::Debug;
use std::sync::{Arc, OnceLock};

use refit_testkit::{
    Application, ArgoCd, Cluster, HostedProcess, Namespace, NodeSpec, Repository, Shared, Tracking,
    Version, eventually,
};
use serde_json::Value;

use crate::fixture::TIMEOUT;
use crate::operator::start_operator;
use crate::parallel;

const METHODS: [Tracking; 2] = [Tracking::Label, Tracking::Annotation];

/// Argo CD watches every object, so it gets a cluster without the other tests' traffic.
struct GitOps {
    instances: [OnceLock<ArgoCd>; 2],
    operator: OnceLock<HostedProcess>,
    cluster: Cluster,
}

impl GitOps {
    fn get() -> Arc<Self> {
        static SHARED: Shared<GitOps> = Shared::new();
        SHARED.get_or_start(|| {
            let node = NodeSpec::new("n1", 1000, 2048);
            let cluster = Cluster::builder(Version::V1_34).disks().node(node).start().unwrap();
            Self { instances: Default::default(), operator: OnceLock::new(), cluster }
        })
    }

    /// Runs each case in a namespace of its own.
    fn each<T: Send + Debug>(
        &self,
        cases: impl IntoIterator<Item = T>,
        run: impl Fn(&Namespace, T) + Sync,
    ) {
        parallel::each(cases, |case| run(&Namespace::create(&self.cluster), case));
    }

    /// Deploys from a new Git repository.
    fn deploy<'a>(
        &self,
        here: &'a Namespace,
        tracking: Tracking,
        manifests: &[Value],
    ) -> Application<'a> {
        self.argo_cd(tracking).deploy(here, manifests)
    }

    fn argo_cd(&self, tracking: Tracking) -> &ArgoCd {
        let instance = &self.instances[usize::from(tracking == Tracking::Label)];
        instance.get_or_init(|| ArgoCd::start(&self.cluster, tracking).unwrap())
    }

    /// It acts only on the workloads that opt in, so other tests do not notice it.
    fn start_operator(&self) {
        self.operator.get_or_init(|| start_operator(&self.cluster));
    }
}

/// The flags that write a change to `path` and commit it on the branch that is deployed.
fn committing(repository: &Repository, path: &str) -> String {
    format!("--write {} --commit --branch main", repository.path().join(path).display())
}

/// The only journal here, or null.
fn journal(here: &Namespace) -> Value {
    let stored = here.list("ConfigMap", "refit.dev/journal").pop().unwrap_or_default();
    serde_json::from_str(stored["data"]["journal.json"].as_str().unwrap_or("null")).unwrap()
}

/// Waits until the only operation here waits for its commit, or is past that.
fn await_commit_step(here: &Namespace) {
    eventually("the change to be made", TIMEOUT, || {
        let journal = journal(here);
        let last = journal["tasks"].as_array()?.len() as u64 - 1;
        (journal["position"].as_u64()? >= last).then_some(())
    });
}
