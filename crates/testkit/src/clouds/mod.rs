//! Stand-ins for the node pool APIs of AKS, EKS, GKE and Cluster API, whose machines are real kubelets.
//!
//! They refuse what the documentation says the real ones refuse. None of them drains a node: a pod
//! that is still there when its machine goes is recorded as lost. A test fails if a request of refit's,
//! or the reply to one, departs from the cloud's published API model.

mod aks;
mod aws;
mod cluster_api;
mod engine;
mod gke;
mod http;
mod schema;
mod server;
mod sizes;
mod spec;
mod state;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

pub use self::aws::AwsAccount;
pub(crate) use self::aws::env as aws_env;
use self::cluster_api::Controller;
pub use self::cluster_api::StaticPool;
pub use self::gke::service_account_key;
pub(crate) use self::http::decode_form;
use self::server::Server;
pub use self::spec::{Faults, PoolSpec, Provider};
use self::state::{AMPLE, Shared, State};
use crate::{Cluster, Interceptor, eventually};

const TIMEOUT: Duration = Duration::from_mins(6);

/// One cluster as its cloud sees it. Several may share a Kubernetes cluster. Dropping it stops its
/// nodes.
pub struct Cloud {
    provider: Provider,
    /// The only root certificate that clients load.
    authority: String,
    /// Where clients cache its catalogue and prices.
    cache: TempDir,
    shared: Shared,
    controller: Option<Controller>,
    servers: Vec<Server>,
    engine: Option<JoinHandle<()>>,
}

impl Cloud {
    /// Returns when the pools' nodes are Ready. The cluster must have been built with
    /// [`crate::ClusterBuilder::elastic`].
    pub fn start(cluster: &Cluster, provider: Provider, pools: &[PoolSpec]) -> Self {
        let elastic_nodes = Arc::clone(cluster.elastic_nodes().expect("a cloud adds nodes"));
        let name = format!("shop-{:08x}", fastrand::u32(..));
        let shared = Shared::new(State::new(provider, &name));
        let (mut controller, mut servers) = (None, Vec::new());
        if provider == Provider::ClusterApi {
            controller = Some(Controller::install(cluster.api(), &name, pools));
        } else {
            let start = |is_foreign| Server::start(&shared, is_foreign).expect("loopback works");
            servers = vec![start(false), start(true)];
            let mut state = shared.lock();
            state.origin.clone_from(&servers[0].origin);
            state.foreign_origin.clone_from(&servers[1].origin);
            let seed = match provider {
                Provider::Aks => aks::seed,
                Provider::Gke => gke::seed,
                _ => aws::seed,
            };
            for pool in pools {
                if let Err(refusal) = seed(&mut state, pool) {
                    panic!("pool {} is refused: {}", pool.name, refusal.body);
                }
            }
        }
        let engine = thread::spawn({
            let (shared, controller) = (shared.clone(), controller.clone());
            move || engine::run(&shared, &elastic_nodes, controller.as_ref())
        });
        let plane = cluster.control_plane().expect("the harness started the cluster");
        let authority = plane.pki.authority.display().to_string();
        let cache = tempfile::tempdir().expect("there is a temporary folder");
        let cloud =
            Self { provider, authority, cache, shared, controller, servers, engine: Some(engine) };
        eventually("the cloud's first nodes", TIMEOUT, || {
            let state = cloud.state();
            let is_idle = state.pools.values().all(|pool| pool.operation.is_none());
            (is_idle && state.pools.len() == pools.len()).then_some(())
        });
        cloud.state().creations.clear();
        cloud
    }

    /// The variables that aim a client at this cloud, and at nothing else.
    pub fn env(&self) -> Vec<(String, String)> {
        let mut env = match self.provider {
            Provider::Aks => aks::env(&self.servers[0].origin),
            Provider::Eks => aws::env(&self.servers[0].origin),
            Provider::Gke => gke::env(&self.servers[0].origin),
            Provider::ClusterApi => Vec::new(),
        };
        // The stand-ins use no TLS. On a busy machine, a debug build can take so long to parse the
        // system's root certificates that the operator loses its lease.
        env.extend(variables(&[("SSL_CERT_FILE", &self.authority), ("SSL_CERT_DIR", "")]));
        env.push(cache_variable(self.cache.path()));
        env
    }

    /// The option that names this cluster to refit, with its value.
    pub fn flag(&self) -> String {
        let name = self.state().name.clone();
        match self.provider {
            Provider::Aks => format!("--aks {}", aks::cluster_id(&name)),
            Provider::Eks => format!("--eks {name}"),
            Provider::Gke => format!("--gke {}", gke::cluster_id(&name)),
            Provider::ClusterApi => {
                format!("--cluster-api {}/{name}", cluster_api::namespace(&name))
            }
        }
    }

    /// An old size, and the new one to move to.
    pub fn sizes(&self) -> [&'static str; 2] {
        let sizes = sizes::of(self.provider);
        [sizes[0].name, sizes[1].name]
    }

    /// Each as the cloud's API shows it.
    pub fn pools(&self) -> BTreeMap<String, Value> {
        let state = self.state();
        if let Some(controller) = &self.controller {
            return controller.list("machinedeployments");
        }
        let view = match self.provider {
            Provider::Aks => aks::view,
            Provider::Gke => gke::view,
            _ => aws::view,
        };
        state.pools.iter().map(|(name, pool)| (name.clone(), view(&state, pool))).collect()
    }

    /// With those that are starting or stopping. Empty if there is no such pool.
    pub fn nodes(&self, pool: &str) -> Vec<String> {
        let state = self.state();
        let machines = state.pools.get(pool).into_iter().flat_map(|pool| &pool.machines);
        machines.map(|machine| machine.node.name.clone()).collect()
    }

    /// The name of every pool created through the API.
    pub fn creations(&self) -> Vec<String> {
        self.state().creations.clone()
    }

    /// `namespace/name` of the pods that were on a node when it was stopped, other than finished
    /// ones and DaemonSets'. Also any `MachineDeployment` that selects another's machines.
    pub fn lost_pods(&self) -> Vec<String> {
        self.state().lost_pods.iter().cloned().collect()
    }

    pub fn set_faults(&self, faults: Faults) {
        let mut state = self.state();
        state.core_limit = faults.free_cores.map_or(AMPLE, |free| state.cores() + u64::from(free));
        state.faults = faults;
    }

    pub fn aws_account(&self) -> AwsAccount {
        self.state().aws.clone()
    }

    /// Of `busy`, `etag`, `throttle`, `expired` and `page`, which is any page after a first.
    pub fn faults_served(&self) -> BTreeSet<&'static str> {
        self.state().faults_served.iter().map(|(fault, _)| *fault).collect()
    }

    /// How many requests took an `Authorization` header to the origin of [`Faults::foreign_links`].
    pub fn foreign_requests(&self) -> usize {
        self.state().foreign_requests
    }

    /// A reply whose body is a string is sent as it is, which suits XML. Cluster API has no server
    /// of its own, so use a [`crate::Proxy`] there.
    pub fn intercept(&self, interceptor: Arc<dyn Interceptor>) {
        self.state().interceptor = Some(interceptor);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let state = self.shared.lock();
        assert!(state.failures.is_empty(), "the cloud is broken: {}", state.failures.join("\n"));
        state
    }
}

impl Drop for Cloud {
    fn drop(&mut self) {
        self.servers.clear();
        self.shared.lock().is_closing = true;
        drop(self.engine.take().map(JoinHandle::join));
        if let Some(controller) = &self.controller {
            controller.uninstall();
        }
        let departures = &self.shared.lock().departures;
        assert!(departures.is_empty() || thread::panicking(), "not as published: {departures:#?}");
    }
}

/// Keeps refit's cache out of the user's home folder.
pub(crate) fn cache_variable(folder: &Path) -> (String, String) {
    ("XDG_CACHE_HOME".to_owned(), folder.display().to_string())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn number(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn pairs(value: &Value) -> impl Iterator<Item = (&str, &str)> {
    value.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), text(value)))
}

fn variables(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}
