//! One pass of the node autoscaler over all pools.

mod disruptions;
mod scale_down;
mod scale_up;
mod unregistered;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use refit_client::ApiError;
use refit_executor::{JournalStore, NodePoolProvider, ProviderError, StoredJournal};
use refit_model::objects::ParseError;
use refit_model::plan::NODE_NAMESPACE;
use refit_model::pool;
use refit_model::snapshot::Info;
use refit_planner::autoscale::{Assessment, AutoscaleError, Autoscaler};
use refit_planner::pool::Inventory;
use refit_providers::{Access, REGISTRY};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinError;
use tokio::time::Instant;

use super::cluster_cache::{self, BrokenWatch, ClusterCache, ClusterSnapshot};
use super::disruption_queue::{self, Disruption, Job};
use super::pool_state::{MAX_AGE_WHILE_CHANGING, NodePoolState};
use crate::NodeSettings;
use crate::leader::Leader;
use crate::operations::OperationResult;
use crate::resources::Resource;
use crate::resources::fields::now;
use crate::resources::node_autoscaler::NodeAutoscalerSpec;

/// The server's version is read again this often, as the cluster may be upgraded.
const VERSION_MAX_AGE: Duration = Duration::from_hours(1);

#[derive(Debug, thiserror::Error)]
pub(super) enum ReconcileError {
    #[error(transparent)]
    Api(#[from] ApiError),
    /// The pools' Ready conditions have the same message.
    #[error(transparent)]
    NotReady(#[from] NotReady),
}

/// Why no pool can be autoscaled for now.
#[derive(Debug, thiserror::Error)]
pub(super) enum NotReady {
    /// Its operation may be migrating any pool.
    #[error("{0}")]
    UnreadableJournal(String),
    #[error(
        "the nodes point to no provider; start the operator with --aks, --eks, --gke or --cluster-api"
    )]
    NoProvider,
    #[error(transparent)]
    Provider(#[from] ProviderError),
    #[error(transparent)]
    Watch(#[from] BrokenWatch),
    #[error(transparent)]
    Object(#[from] ParseError),
    #[error(transparent)]
    Assessment(#[from] AutoscaleError),
    #[error(transparent)]
    Panicked(#[from] JoinError),
}

impl NotReady {
    /// For the Ready condition.
    fn reason(&self) -> &'static str {
        match self {
            Self::UnreadableJournal(_) => "Busy",
            Self::NoProvider | Self::Provider(_) => "NoProvider",
            Self::Watch(_) | Self::Object(_) | Self::Assessment(_) | Self::Panicked(_) => {
                "CannotTell"
            }
        }
    }
}

pub(super) struct Controller<'a> {
    leader: &'a Leader<'a>,
    settings: &'a NodeSettings,
    cloud: &'a OnceCell<Box<dyn NodePoolProvider>>,
    server_info: Option<(Info, Instant)>,
    /// Oldest resource first.
    pools: Vec<NodePoolState>,
    jobs: mpsc::UnboundedSender<Job>,
    results: mpsc::UnboundedReceiver<OperationResult>,
    /// The one in progress, and the sender that cancels it.
    disruption: Option<(Disruption, watch::Sender<bool>)>,
    /// When to try again to finish an earlier operation.
    resume_at: Timestamp,
    /// Nodes on which no room could be made, each with when to try again.
    stuck: BTreeMap<String, Timestamp>,
    /// The UIDs of the pods that already have a `NotTriggerScaleUp` Event.
    reported_pods: BTreeSet<String>,
}

impl<'a> Controller<'a> {
    pub(super) fn new(
        leader: &'a Leader<'a>,
        settings: &'a NodeSettings,
        cloud: &'a OnceCell<Box<dyn NodePoolProvider>>,
        jobs: mpsc::UnboundedSender<Job>,
        results: mpsc::UnboundedReceiver<OperationResult>,
    ) -> Self {
        Self {
            leader,
            settings,
            cloud,
            jobs,
            results,
            server_info: None,
            pools: Vec::new(),
            disruption: None,
            resume_at: Timestamp::UNIX_EPOCH,
            stuck: BTreeMap::new(),
            reported_pods: BTreeSet::new(),
        }
    }

    /// The time until the next reconcile, unless a change comes first.
    pub(super) fn interval(&self) -> Duration {
        let usual = self.settings.scan_interval;
        if self.pools.iter().any(NodePoolState::is_changing) {
            usual.min(MAX_AGE_WHILE_CHANGING)
        } else {
            usual
        }
    }

    pub(super) async fn reconcile(
        &mut self,
        resources: Vec<Rc<Resource<NodeAutoscalerSpec>>>,
        cache: &ClusterCache,
    ) -> Result<(), ReconcileError> {
        self.finish_disruption().await;
        self.sync_pools(resources);
        let server_info = self.server_info().await?;
        let journals = JournalStore::new(self.leader.api).maybe_unfinished(NODE_NAMESPACE).await?;
        let unreadable = journals.iter().find_map(|found| Some(found.as_ref().err()?.to_string()));
        let records: Vec<StoredJournal> = journals.into_iter().flatten().collect();
        let decided = match unreadable {
            Some(problem) => Err(NotReady::UnreadableJournal(problem)),
            None => self.decide(cache, &server_info, &records).await,
        };
        for state in &mut self.pools {
            if let (Err(error), None) = (&decided, &state.not_ready) {
                state.not_ready = Some((error.reason(), error.to_string()));
            }
        }
        self.report(&records).await;
        Ok(decided?)
    }

    async fn decide(
        &mut self,
        cache: &ClusterCache,
        server_info: &Info,
        records: &[StoredJournal],
    ) -> Result<(), NotReady> {
        let cloud = if let Some(cloud) = self.cloud.get() {
            cloud.as_ref()
        } else {
            let cluster = cache.snapshot(server_info).await?;
            self.connect(cluster).await?
        };
        self.mark_locked_pools(records);
        join_all(
            self.pools
                .iter_mut()
                .filter(|state| state.not_ready.is_none())
                .map(|state| state.refresh(cloud)),
        )
        .await;

        let (cluster, started) = (cache.snapshot(server_info).await?, Instant::now());
        let (autoscaler, mut assessment) = self.assess(cloud, cluster).await?;
        self.leader.metrics.assessment_seconds.observe(started.elapsed().as_secs_f64());
        let nodes_assessed =
            assessment.pools.values().any(|pool| pool.unremovable_reasons.is_some());
        self.scale_up(cloud, &mut assessment, records, autoscaler.now).await;
        self.discard_unregistered(cloud, &autoscaler, records).await;
        if self.disruption.is_none() {
            self.start_disruption(
                &autoscaler,
                assessment.deferred_resizes,
                nodes_assessed,
                records,
            )
            .await;
        }
        self.report_unschedulable(assessment.unschedulable).await;
        Ok(())
    }

    fn sync_pools(&mut self, mut resources: Vec<Rc<Resource<NodeAutoscalerSpec>>>) {
        resources.sort_by_key(|resource| resource.metadata.creation_timestamp.clone());
        let mut earlier = std::mem::take(&mut self.pools);
        for resource in resources {
            let found = earlier
                .iter()
                .position(|state| state.resource.metadata.uid == resource.metadata.uid);
            let mut state = found.map_or_else(
                || NodePoolState::new(Rc::clone(&resource)),
                |index| earlier.swap_remove(index),
            );
            state.not_ready =
                resource.spec.as_ref().err().map(|problem| ("InvalidSpec", problem.clone()));
            state.resource = resource;
            if let Some(older) =
                self.pools.iter().find(|older| older.pool_name() == state.pool_name())
            {
                state.not_ready = Some((
                    "Duplicate",
                    format!("NodeAutoscaler {} has this pool", older.resource.metadata.name),
                ));
            }
            self.pools.push(state);
        }
    }

    /// Leaves a pool alone while a user's operation locks it, or one of ours that has failed.
    fn mark_locked_pools(&mut self, records: &[StoredJournal]) {
        let is_being_handled = |record| {
            disruption_queue::is_ours(record)
                && (self.disruption.is_some() || self.resume_at <= now())
        };
        for state in &mut self.pools {
            if let Some(record) = records
                .iter()
                .find(|record| !is_being_handled(record) && locks_pool(record, state.pool_name()))
            {
                state.not_ready =
                    Some(("Busy", format!("operation {} on it is not finished", record.id)));
                state.invalidate();
            }
        }
    }

    async fn server_info(&mut self) -> Result<Info, ApiError> {
        if let Some((info, _)) =
            self.server_info.as_ref().filter(|(_, at)| at.elapsed() < VERSION_MAX_AGE)
        {
            return Ok(info.clone());
        }
        let info = cluster_cache::server_info(self.leader.api).await?;
        self.server_info = Some((info.clone(), Instant::now()));
        Ok(info)
    }

    async fn connect(
        &self,
        cluster: ClusterSnapshot,
    ) -> Result<&'a dyn NodePoolProvider, NotReady> {
        let snapshot = in_background(move || cluster.parse()).await??;
        let access = Access { workload: self.leader.api, management: &self.settings.management };
        let found = access
            .locate(self.settings.provider.clone(), &snapshot.nodes.values().collect::<Vec<_>>())
            .await;
        let cloud = found?.ok_or(NotReady::NoProvider)?;
        Ok(self.cloud.get_or_init(|| cloud).as_ref())
    }

    async fn assess(
        &self,
        cloud: &dyn NodePoolProvider,
        cluster: ClusterSnapshot,
    ) -> Result<(Arc<Autoscaler>, Assessment), NotReady> {
        let (now, mut inventory) = (now(), Inventory::new(REGISTRY, Some(cloud.reference())));
        let mut policies = BTreeMap::new();
        for state in &self.pools {
            let Some(((_, observed), policy)) =
                state.usable().zip(state.policy(self.settings.chooses_by_price, now))
            else {
                continue;
            };
            inventory.pools.push(observed.pool.clone());
            inventory.machines.insert(observed.pool.name.clone(), observed.machines.clone());
            inventory.sizes.extend(observed.sizes.clone());
            policies.insert(observed.pool.name.clone(), policy);
        }
        // Nodes are not assessed while pods are moving between them.
        let (stuck, assesses_nodes) =
            (self.stuck.keys().cloned().collect(), self.disruption.is_none());
        let assessed = in_background(move || {
            let autoscaler = Autoscaler {
                snapshot: cluster.parse()?,
                pods: cluster.pods,
                inventory,
                policies,
                stuck,
                now,
            };
            let assessment = autoscaler.assess(assesses_nodes)?;
            Ok((Arc::new(autoscaler), assessment))
        });
        assessed.await?
    }

    async fn report(&mut self, records: &[StoredJournal]) {
        let own = records
            .iter()
            .filter(|record| disruption_queue::is_ours(record) && record.journal.cloud().is_some());
        let leaving = own.flat_map(|record| {
            locks(record)
                .filter(|object| object.kind == "Node")
                .map(|node| (node.name, record.id.clone()))
        });
        let (leaving, gauges) = (leaving.collect(), &self.leader.metrics.pool_nodes);
        gauges.clear();
        for state in &mut self.pools {
            let status = state.status(&leaving, now());
            for (label, count) in [
                ("ready", status.ready_nodes),
                ("coming", state.assessment.upcoming),
                ("wanted", status.wanted_nodes),
            ] {
                gauges
                    .get_or_create(&[
                        ("pool", state.pool_name().to_owned()),
                        ("state", label.to_owned()),
                    ])
                    .set(count.into());
            }
            state.resource.report(self.leader.api, &mut state.written, status).await;
        }
    }
}

fn locks(record: &StoredJournal) -> impl Iterator<Item = refit_model::ObjectRef> {
    record.journal.tasks.iter().flat_map(|task| task.locks(NODE_NAMESPACE))
}

fn locks_pool(record: &StoredJournal, name: &str) -> bool {
    locks(record).any(|object| object == pool::object(name))
}

/// Runs on another thread, so that the lease and the webhook do not wait for it.
async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    tokio::task::spawn_blocking(work).await
}
