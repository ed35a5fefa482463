//! One round of decisions for all pools.

mod growth;
mod moves;
mod removal;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use refit_executor::{JournalStore, NodePoolProvider, StoredJournal};
use refit_model::plan::NODE_NAMESPACE;
use refit_model::pool;
use refit_model::snapshot::Info;
use refit_planner::autoscale::{Assessment, Autoscaler};
use refit_planner::pool::Inventory;
use refit_providers::{Access, REGISTRY};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::chores::{self, Chore, Order};
use super::cluster_cache::{self, ClusterCache, ClusterSnapshot};
use super::track::{FRESH_WHILE_CHANGING, Track};
use crate::NodeSettings;
use crate::leader::Leader;
use crate::operations::Ending;
use crate::resources::Resource;
use crate::resources::fields::now;
use crate::resources::node_autoscaler::NodeAutoscalerSpec;

/// The cluster may be upgraded meanwhile.
const RELEASE_KNOWN_FOR: Duration = Duration::from_hours(1);

pub(super) struct Controller<'a> {
    leader: &'a Leader<'a>,
    settings: &'a NodeSettings,
    cloud: &'a OnceCell<Box<dyn NodePoolProvider>>,
    release: Option<(Info, Instant)>,
    /// The oldest first.
    tracks: Vec<Track>,
    orders: mpsc::UnboundedSender<Order>,
    results: mpsc::UnboundedReceiver<Ending>,
    /// The one under way, with what calls it off.
    chore: Option<(Chore, watch::Sender<bool>)>,
    /// When to try again to finish an earlier operation.
    resume_at: Timestamp,
    /// Nodes on which no room could be made, each with when to try again.
    stuck: BTreeMap<String, Timestamp>,
    /// The UIDs of the pods that have been told that no node would help.
    told: BTreeSet<String>,
}

impl<'a> Controller<'a> {
    pub(super) fn new(
        leader: &'a Leader<'a>,
        settings: &'a NodeSettings,
        cloud: &'a OnceCell<Box<dyn NodePoolProvider>>,
        orders: mpsc::UnboundedSender<Order>,
        results: mpsc::UnboundedReceiver<Ending>,
    ) -> Self {
        Self {
            leader,
            settings,
            cloud,
            orders,
            results,
            release: None,
            tracks: Vec::new(),
            chore: None,
            resume_at: Timestamp::UNIX_EPOCH,
            stuck: BTreeMap::new(),
            told: BTreeSet::new(),
        }
    }

    /// Until the next round, if nothing happens.
    pub(super) fn interval(&self) -> Duration {
        let usual = self.settings.scan_interval;
        if self.tracks.iter().any(Track::is_changing) {
            usual.min(FRESH_WHILE_CHANGING)
        } else {
            usual
        }
    }

    pub(super) async fn round(
        &mut self,
        resources: Vec<Rc<Resource<NodeAutoscalerSpec>>>,
        cache: &ClusterCache,
    ) -> Result<(), String> {
        self.close_chore().await;
        self.keep_track_of(resources);
        let release = self.release().await?;
        let journals = JournalStore::new(self.leader.api).maybe_unfinished(NODE_NAMESPACE).await;
        let journals = journals.map_err(|error| error.to_string())?;
        let unreadable = journals.iter().find_map(|found| Some(found.as_ref().err()?.to_string()));
        let records: Vec<StoredJournal> = journals.into_iter().flatten().collect();
        let decided = match unreadable {
            // Its operation may be migrating any pool.
            Some(problem) => Err(("Busy", problem)),
            None => self.decide(cache, &release, &records).await,
        };
        for track in &mut self.tracks {
            if let (Err((reason, problem)), None) = (&decided, &track.obstacle) {
                track.obstacle = Some((reason, problem.clone()));
            }
        }
        self.report(&records).await;
        decided.map_err(|(_, problem)| problem)
    }

    /// The error is a reason for the status, and its message.
    async fn decide(
        &mut self,
        cache: &ClusterCache,
        release: &Info,
        records: &[StoredJournal],
    ) -> Result<(), (&'static str, String)> {
        let cannot_tell = |problem| ("CannotTell", problem);
        let cloud = if let Some(cloud) = self.cloud.get() {
            cloud.as_ref()
        } else {
            let cluster = cache.snapshot(release).await.map_err(cannot_tell)?;
            self.connect(cluster).await.map_err(|problem| ("NoProvider", problem))?
        };
        self.find_obstacles(records);
        join_all(
            self.tracks
                .iter_mut()
                .filter(|track| track.obstacle.is_none())
                .map(|track| track.look(cloud)),
        )
        .await;

        let (cluster, started) =
            (cache.snapshot(release).await.map_err(cannot_tell)?, Instant::now());
        let (fleet, mut assessment) = self.assess(cloud, cluster).await.map_err(cannot_tell)?;
        self.leader.metrics.round_seconds.observe(started.elapsed().as_secs_f64());
        let has_judged =
            assessment.pools.values().any(|outlook| outlook.unremovable_reasons.is_some());
        self.grow(cloud, &mut assessment, records, fleet.now).await;
        if self.chore.is_none() {
            self.begin_chore(&fleet, assessment.deferred_resizes, has_judged, records).await;
        }
        self.tell_unhelped(assessment.unschedulable).await;
        Ok(())
    }

    fn keep_track_of(&mut self, mut resources: Vec<Rc<Resource<NodeAutoscalerSpec>>>) {
        resources.sort_by_key(|resource| resource.metadata.creation_timestamp.clone());
        let mut earlier = std::mem::take(&mut self.tracks);
        for resource in resources {
            let found = earlier
                .iter()
                .position(|track| track.resource.metadata.uid == resource.metadata.uid);
            let mut track = found.map_or_else(
                || Track::new(Rc::clone(&resource)),
                |index| earlier.swap_remove(index),
            );
            track.obstacle =
                resource.spec.as_ref().err().map(|problem| ("InvalidSpec", problem.clone()));
            track.resource = resource;
            if let Some(older) =
                self.tracks.iter().find(|older| older.pool_name() == track.pool_name())
            {
                track.obstacle = Some((
                    "Duplicate",
                    format!("NodeAutoscaler {} has this pool", older.resource.metadata.name),
                ));
            }
            self.tracks.push(track);
        }
    }

    /// A pool that someone is migrating or scaling by hand is theirs meanwhile. One that a failed
    /// operation of its own has locked must not be counted on either.
    fn find_obstacles(&mut self, records: &[StoredJournal]) {
        let is_in_hand =
            |record| chores::is_ours(record) && (self.chore.is_some() || self.resume_at <= now());
        for track in &mut self.tracks {
            if let Some(record) = records
                .iter()
                .find(|record| !is_in_hand(record) && locks_pool(record, track.pool_name()))
            {
                track.obstacle =
                    Some(("Busy", format!("operation {} on it is not finished", record.id)));
                track.expire();
            }
        }
    }

    async fn release(&mut self) -> Result<Info, String> {
        if let Some((info, _)) =
            self.release.as_ref().filter(|(_, at)| at.elapsed() < RELEASE_KNOWN_FOR)
        {
            return Ok(info.clone());
        }
        let info =
            cluster_cache::server_info(self.leader.api).await.map_err(|error| error.to_string())?;
        self.release = Some((info.clone(), Instant::now()));
        Ok(info)
    }

    async fn connect(&self, cluster: ClusterSnapshot) -> Result<&'a dyn NodePoolProvider, String> {
        let snapshot = compute(move || cluster.parse()).await??;
        let access = Access { workload: self.leader.api, management: &self.settings.management };
        let found = access
            .locate(self.settings.provider.clone(), &snapshot.nodes.values().collect::<Vec<_>>())
            .await;
        let cloud = found.map_err(|error| error.to_string())?;
        let cloud = cloud.ok_or(
            "the nodes point to no provider; start the operator with --aks, --eks or --cluster-api",
        )?;
        Ok(self.cloud.get_or_init(|| cloud).as_ref())
    }

    async fn assess(
        &self,
        cloud: &dyn NodePoolProvider,
        cluster: ClusterSnapshot,
    ) -> Result<(Arc<Autoscaler>, Assessment), String> {
        let (now, mut inventory) = (now(), Inventory::new(REGISTRY, Some(cloud.reference())));
        let mut policies = BTreeMap::new();
        for track in &self.tracks {
            let Some(((_, seen), policy)) =
                track.usable().zip(track.policy(self.settings.chooses_by_price, now))
            else {
                continue;
            };
            inventory.pools.push(seen.pool.clone());
            inventory.machines.insert(seen.pool.name.clone(), seen.machines.clone());
            inventory.sizes.extend(seen.size.clone());
            policies.insert(seen.pool.name.clone(), policy);
        }
        // While pods move, what holds a node is in flux.
        let (stuck, judges_nodes) = (self.stuck.keys().cloned().collect(), self.chore.is_none());
        let assessed = compute(move || {
            let fleet = Autoscaler {
                snapshot: cluster.parse()?,
                pods: cluster.pods,
                inventory,
                policies,
                stuck,
                now,
            };
            let assessment = fleet.assess(judges_nodes).map_err(|error| error.to_string())?;
            Ok((Arc::new(fleet), assessment))
        });
        assessed.await?
    }

    async fn report(&mut self, records: &[StoredJournal]) {
        let own = records
            .iter()
            .filter(|record| chores::is_ours(record) && record.journal.cloud().is_some());
        let leaving = own.flat_map(|record| {
            locks(record)
                .filter(|object| object.kind == "Node")
                .map(|node| (node.name, record.id.clone()))
        });
        let (leaving, gauges) = (leaving.collect(), &self.leader.metrics.pool_nodes);
        gauges.clear();
        for track in &mut self.tracks {
            let status = track.status(&leaving, now());
            for (state, count) in [
                ("ready", status.ready_nodes),
                ("coming", track.outlook.upcoming),
                ("wanted", status.wanted_nodes),
            ] {
                gauges
                    .get_or_create(&[
                        ("pool", track.pool_name().to_owned()),
                        ("state", state.to_owned()),
                    ])
                    .set(count.into());
            }
            track.resource.report(self.leader.api, &mut track.written, status).await;
        }
    }
}

fn locks(record: &StoredJournal) -> impl Iterator<Item = refit_model::ObjectRef> {
    record.journal.tasks.iter().flat_map(|task| task.locks(NODE_NAMESPACE))
}

fn locks_pool(record: &StoredJournal, name: &str) -> bool {
    locks(record).any(|object| object == pool::object(name))
}

/// On another thread, so that the lease and the webhook do not wait for it.
async fn compute<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())
}
