//! Scales node pools. A round pictures the cluster, asks the planner, and orders nodes at once. What
//! moves pods runs beside the rounds, one operation at a time.

mod chores;
mod cluster_cache;
mod round;
mod tenure;
mod track;

use std::cell::OnceCell;
use std::time::Duration;

use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, timeout};
use tracing::warn;

use self::cluster_cache::ClusterCache;
use self::round::Controller;
use crate::leader::Leader;
use crate::{NodeSettings, resources};

/// Pods of one workload come together. A round begins once they pause for this long, or at the latest
/// after the second.
const QUIET: Duration = Duration::from_millis(200);
const LONGEST_BATCH: Duration = Duration::from_millis(800);

pub(crate) async fn control(leader: &Leader<'_>, settings: &NodeSettings) {
    let (autoscalers, cache, wake, cloud) =
        (resources::store(), ClusterCache::new(), Notify::new(), OnceCell::new());
    let ((orders, due), (done, results)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let mut controller = Controller::new(leader, settings, &cloud, orders, results);
    let rounds = async {
        loop {
            if autoscalers.is_synced().await
                && let Err(error) = controller.round(autoscalers.all(), &cache).await
            {
                warn!(error, "cannot decide for the node pools");
            }
            if timeout(controller.interval(), wake.notified()).await.is_ok() {
                let started = Instant::now();
                while started.elapsed() < LONGEST_BATCH
                    && timeout(QUIET, wake.notified()).await.is_ok()
                {}
            }
        }
    };
    let work = async {
        // A cluster that autoscales no pool is not cached.
        while autoscalers.all().is_empty() && !chores::any_left(leader).await {
            let _ = timeout(Duration::from_mins(1), wake.notified()).await;
        }
        tokio::join!(
            cache.follow(leader.api, &wake),
            rounds,
            chores::work(leader, &cloud, due, done, &wake)
        );
    };
    tokio::join!(resources::follow(&autoscalers, leader.api, &wake), work);
}
