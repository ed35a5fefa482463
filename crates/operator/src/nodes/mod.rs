//! The node autoscaler.
//!
//! Each reconcile takes a snapshot of the cluster, asks the planner, and scales pools up at once.
//! Work that moves pods goes through the disruption queue, which runs one operation at a time.

mod cluster_cache;
mod disruption_queue;
mod pool_state;
mod reconcile;
mod unneeded;
mod unregistered;

use std::cell::OnceCell;
use std::time::Duration;

use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, timeout};
use tracing::warn;

use self::cluster_cache::ClusterCache;
use self::reconcile::Controller;
use crate::leader::Leader;
use crate::{NodeSettings, resources};

/// A workload's pods arrive together. A reconcile starts once none has arrived for `BATCH_IDLE`,
/// and at the latest after `BATCH_MAX`.
const BATCH_IDLE: Duration = Duration::from_millis(200);
const BATCH_MAX: Duration = Duration::from_millis(800);

pub(crate) async fn run(leader: &Leader<'_>, settings: &NodeSettings) {
    let (autoscalers, cache, wake, cloud) =
        (resources::store(), ClusterCache::new(), Notify::new(), OnceCell::new());
    let ((jobs, due), (done, results)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let mut controller = Controller::new(leader, settings, &cloud, jobs, results);
    let reconcile_loop = async {
        loop {
            if autoscalers.is_synced().await
                && let Err(error) = controller.reconcile(autoscalers.all(), &cache).await
            {
                warn!(%error, "cannot decide for the node pools");
            }
            if timeout(controller.interval(), wake.notified()).await.is_ok() {
                let started = Instant::now();
                while started.elapsed() < BATCH_MAX
                    && timeout(BATCH_IDLE, wake.notified()).await.is_ok()
                {}
            }
        }
    };
    let work = async {
        // A cluster that autoscales no pool is not cached.
        while autoscalers.all().is_empty() && !disruption_queue::any_unfinished(leader).await {
            let _ = timeout(Duration::from_mins(1), wake.notified()).await;
        }
        tokio::join!(
            cache.follow(leader.api, &wake),
            reconcile_loop,
            disruption_queue::run(leader, &cloud, due, done, &wake)
        );
    };
    tokio::join!(resources::follow(&autoscalers, leader.api, &wake), work);
}
