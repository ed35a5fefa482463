//! What every cloud has: pools, their machines, and the operations that change them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use serde_json::Value;

use super::sizes::Size;
use super::{AwsAccount, Faults, Provider};
use crate::{Interceptor, NodeSpec};

/// More vCPUs or addresses than any test takes.
pub(super) const AMPLE: u64 = 10_000;

#[derive(Clone)]
pub(super) struct Shared(Arc<Mutex<State>>);

pub(super) struct State {
    pub(super) provider: Provider,
    pub(super) name: String,
    pub(super) origin: String,
    pub(super) foreign_origin: String,
    pub(super) pools: BTreeMap<String, Pool>,
    /// An operation's id is its index.
    pub(super) operations: Vec<Operation>,
    /// Azure's access tokens, and whether each is still good.
    pub(super) tokens: BTreeMap<String, bool>,
    /// The request and the answer that each of AWS's idempotency tokens stands for.
    pub(super) replays: BTreeMap<String, (Value, Value)>,
    pub(super) aws: AwsAccount,
    /// The quota of vCPUs.
    pub(super) core_limit: u64,
    /// How requests and replies have departed from the published API model.
    pub(super) departures: BTreeSet<String>,
    pub(super) interceptor: Option<Arc<dyn Interceptor>>,
    pub(super) faults: Faults,
    /// Each with the service that served it.
    pub(super) faults_served: BTreeSet<(&'static str, &'static str)>,
    pub(super) foreign_requests: usize,
    pub(super) creations: Vec<String>,
    pub(super) lost_pods: BTreeSet<String>,
    /// The harness's own, such as a kubelet that did not start.
    pub(super) failures: Vec<String>,
    pub(super) is_closing: bool,
}

pub(super) struct Pool {
    pub(super) name: String,
    /// Eight digits that tell this pool from an earlier one of its name.
    pub(super) serial: u32,
    pub(super) size: &'static Size,
    /// In the provider's own terms.
    pub(super) settings: Value,
    pub(super) zones: Vec<String>,
    pub(super) desired: u32,
    pub(super) machines: Vec<Machine>,
    pub(super) machines_made: u32,
    /// The one that is running.
    pub(super) operation: Option<usize>,
    pub(super) revision: u32,
    pub(super) was_aborted: bool,
    pub(super) is_rationed: bool,
    pub(super) suspended_processes: BTreeSet<String>,
}

pub(super) struct Machine {
    /// The scale set's index, the instance's id, or the Machine's name.
    pub(super) id: String,
    pub(super) provider_id: String,
    pub(super) zone: String,
    pub(super) node: NodeSpec,
    pub(super) phase: Phase,
    pub(super) is_deleting: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Ordered,
    Starting,
    Running,
    Stopping,
    /// It runs, with no kubelet.
    Broken,
}

pub(super) struct Operation {
    pub(super) pool: String,
    pub(super) kind: Kind,
    pub(super) outcome: Option<Outcome>,
    /// When the machines were first as they should be.
    pub(super) settled: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Create,
    Update,
    Scale,
    Abort,
    Delete,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    Succeeded,
    Canceled,
    Failed,
}

impl Shared {
    pub(super) fn new(state: State) -> Self {
        Self(Arc::new(Mutex::new(state)))
    }

    /// A test that has failed must still be able to stop the nodes.
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    pub(super) fn new(provider: Provider, name: &str) -> Self {
        Self {
            provider,
            name: name.to_owned(),
            origin: String::new(),
            foreign_origin: String::new(),
            pools: BTreeMap::new(),
            operations: Vec::new(),
            tokens: BTreeMap::new(),
            replays: BTreeMap::new(),
            aws: AwsAccount::default(),
            core_limit: AMPLE,
            departures: BTreeSet::new(),
            interceptor: None,
            faults: Faults::default(),
            faults_served: BTreeSet::new(),
            foreign_requests: 0,
            creations: Vec::new(),
            lost_pods: BTreeSet::new(),
            failures: Vec::new(),
            is_closing: false,
        }
    }

    /// Returns the operation's id.
    pub(super) fn create(
        &mut self,
        name: &str,
        size: &'static Size,
        desired: u32,
        zones: Vec<String>,
        settings: Value,
    ) -> usize {
        let pool = Pool {
            name: name.to_owned(),
            serial: fastrand::u32(10_000_000..100_000_000),
            size,
            settings,
            zones,
            desired,
            machines: Vec::new(),
            machines_made: 0,
            operation: None,
            revision: 0,
            was_aborted: false,
            is_rationed: self.faults.delivers_at_most.is_some(),
            suspended_processes: BTreeSet::new(),
        };
        self.pools.insert(name.to_owned(), pool);
        self.creations.push(name.to_owned());
        self.begin(name, Kind::Create)
    }

    /// Cancels any operation that the pool is running, and returns the new one's id.
    pub(super) fn begin(&mut self, name: &str, kind: Kind) -> usize {
        let id = self.operations.len();
        self.operations.push(Operation {
            pool: name.to_owned(),
            kind,
            outcome: None,
            settled: None,
        });
        let pool = self.pool_mut(name);
        pool.revision += 1;
        pool.was_aborted = kind == Kind::Abort;
        if kind == Kind::Delete {
            pool.desired = 0;
        }
        if let Some(previous) = pool.operation.replace(id) {
            self.operations[previous].outcome = Some(Outcome::Canceled);
        }
        id
    }

    pub(super) fn pool_mut(&mut self, name: &str) -> &mut Pool {
        self.pools.get_mut(name).expect("the caller has found the pool")
    }

    pub(super) fn running(&self, pool: &Pool) -> Option<Kind> {
        pool.operation.map(|id| self.operations[id].kind)
    }

    /// Whether the pool has all the nodes that it will get, and wants more.
    pub(super) fn is_starved(&self, pool: &Pool) -> bool {
        pool.deliverable(&self.faults) < pool.desired
            && pool.ready() >= pool.deliverable(&self.faults)
    }

    /// The vCPUs of all machines.
    pub(super) fn cores(&self) -> u64 {
        self.pools.values().map(|pool| pool.size.cores * pool.machines.len() as u64).sum()
    }

    /// True once for each fault and service, while transient faults are on.
    pub(super) fn injects(&mut self, fault: &'static str, service: &'static str) -> bool {
        self.faults.transient && self.faults_served.insert((fault, service))
    }

    /// The one item of the page that `token` asks for, and the next page's token. `None` if the
    /// token is not one of these.
    pub(super) fn page<T>(
        &mut self,
        all: Vec<T>,
        token: Option<&str>,
    ) -> Option<(Vec<T>, Option<String>)> {
        let mut index = 0;
        if let Some(token) = token {
            index = token.strip_prefix("page-")?.parse().ok()?;
            self.faults_served.insert(("page", "any"));
        }
        let next = (index + 1 < all.len()).then(|| format!("page-{}", index + 1));
        Some((all.into_iter().skip(index).take(1).collect(), next))
    }
}

impl Pool {
    pub(super) fn live(&self) -> u32 {
        self.machines.iter().map(|machine| u32::from(!machine.is_deleting)).sum()
    }

    pub(super) fn ready(&self) -> u32 {
        self.machines.iter().map(|machine| u32::from(machine.is_ready())).sum()
    }

    pub(super) fn deliverable(&self, faults: &Faults) -> u32 {
        let dry = (faults.exhausted_pool.as_ref() == Some(&self.name)).then(|| self.live());
        let ration = faults.delivers_at_most.filter(|_| self.is_rationed).or(dry);
        self.desired.min(ration.unwrap_or(u32::MAX))
    }
}

impl Machine {
    pub(super) fn new(id: String, provider_id: String, zone: String, node: NodeSpec) -> Self {
        let node = node.provider_id(&provider_id).label("topology.kubernetes.io/zone", &zone);
        Self { id, provider_id, zone, node, phase: Phase::Ordered, is_deleting: false }
    }

    pub(super) fn is_ready(&self) -> bool {
        self.phase == Phase::Running && !self.is_deleting
    }
}
