//! Orders nodes, and tells pending pods what comes of them.

use futures::future::join_all;
use jiff::Timestamp;
use refit_executor::{NodePoolProvider, StoredJournal};
use refit_model::objects::Meta;
use refit_model::{Kind, words};
use refit_planner::autoscale::{Assessment, PoolAssessment};

use super::{Controller, locks_pool};
use crate::events::Subject;
use crate::leader::Leader;
use crate::nodes::chores::Chore;
use crate::nodes::track::Track;

/// In one round. The others of a large workload would only hear the same.
const MOST_PODS_TOLD: usize = 20;

impl Controller<'_> {
    pub(super) async fn grow(
        &mut self,
        cloud: &dyn NodePoolProvider,
        assessment: &mut Assessment,
        records: &[StoredJournal],
        now: Timestamp,
    ) {
        let (leader, chore) = (self.leader, &self.chore);
        let tracks = self.tracks.iter_mut().filter(|track| track.obstacle.is_none());
        let each = tracks.filter_map(|track| Some((assessment.pools.remove(track.pool_name())?, track))).map(async |(outlook, track)| {
            let removal = chore.as_ref().filter(|(chore, _)| matches!(chore, Chore::Remove { pool, .. } if pool == track.pool_name()));
            if removal.is_none() && !records.iter().any(|record| locks_pool(record, track.pool_name())) {
                return follow(leader, cloud, track, outlook, now).await;
            }
            // The nodes that are being emptied are needed after all.
            if let Some((_, interrupter)) = removal.filter(|_| !outlook.triggering_pods.is_empty()) {
                interrupter.send_replace(true);
            }
            track.outlook = PoolAssessment { target_size: None, missing: 0, ..outlook };
            track.expire();
        });
        join_all(each).await;
    }

    pub(super) async fn tell_unhelped(&mut self, pods: Vec<(Meta, String)>) {
        self.leader.metrics.unhelped_pods.set(pods.len().try_into().unwrap_or(i64::MAX));
        let news =
            pods.iter().filter(|(pod, _)| !self.told.contains(&pod.uid)).take(MOST_PODS_TOLD);
        let events = news.map(async |(pod, why)| {
            self.leader
                .announce(
                    &Subject::of(Kind::Pod, pod),
                    "NotTriggerScaleUp",
                    &format!("No node is added for it: {why}"),
                )
                .await;
        });
        join_all(events).await;
        self.told = pods.into_iter().map(|(pod, _)| pod.uid).collect();
    }
}

async fn follow(
    leader: &Leader<'_>,
    cloud: &dyn NodePoolProvider,
    track: &mut Track,
    outlook: PoolAssessment,
    now: Timestamp,
) {
    let (subject, earlier_order) = (track.resource.subject(), track.outlook.target_size);
    if let Some(why) = track.learn(outlook, now) {
        return leader.complain(&subject, "BackingOff", &why).await;
    }
    let Some(count) = track.outlook.target_size else { return };
    let cause = match track.outlook.triggering_pods.len() {
        0 => "which is its minimum".to_owned(),
        pods => format!("for {}", words::count(pods, "pod")),
    };
    let change =
        format!("pool {} to {}, {cause}", track.pool_name(), words::count(count as usize, "node"));
    if !track.acts() {
        if earlier_order != Some(count) {
            leader.announce(&subject, "WouldScaleUp", &format!("It would grow {change}")).await;
        }
        return;
    }
    match track.order(cloud, count, now).await {
        Ok(false) => {}
        Ok(true) => {
            let (message, pods) = (
                format!("Growing {change}"),
                track.outlook.triggering_pods.iter().take(MOST_PODS_TOLD),
            );
            let events = pods.map(async |pod| {
                leader.announce(&Subject::of(Kind::Pod, pod), "TriggeredScaleUp", &message).await
            });
            tokio::join!(leader.announce(&subject, "ScaledUp", &message), join_all(events));
        }
        Err(why) => leader.complain(&subject, "BackingOff", &why).await,
    }
}
