//! refit under a real Argo CD that prunes and self-heals, with both of its tracking methods.

/// The shared [`GitOps`], or an announced early return where the test cannot run.
macro_rules! gitops {
    () => {
        if refit_testkit::can_run_kubelets() { crate::gitops::GitOps::get() } else { return }
    };
}

mod expand;
mod resize;

use std::fmt::Debug;
use std::sync::{Arc, OnceLock};

use refit_testkit::{Application, ArgoCd, Cluster, Namespace, NodeSpec, Shared, Tracking, Version};
use serde_json::Value;

use crate::parallel;

const METHODS: [Tracking; 2] = [Tracking::Label, Tracking::Annotation];

/// Argo CD watches every object, so it gets a cluster without the other tests' traffic.
struct GitOps {
    instances: [OnceLock<ArgoCd>; 2],
    cluster: Cluster,
}

impl GitOps {
    fn get() -> Arc<Self> {
        static SHARED: Shared<GitOps> = Shared::new();
        SHARED.get_or_start(|| {
            let node = NodeSpec::new("n1", 1000, 2048);
            let cluster = Cluster::builder(Version::V1_34).disks().node(node).start().unwrap();
            Self { instances: Default::default(), cluster }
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
        let instance = &self.instances[usize::from(tracking == Tracking::Label)];
        instance
            .get_or_init(|| ArgoCd::start(&self.cluster, tracking).unwrap())
            .deploy(here, manifests)
    }
}
