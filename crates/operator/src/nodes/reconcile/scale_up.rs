//! Adds nodes to pools, and records Events on the pending pods.

use futures::future::join_all;
use jiff::Timestamp;
use refit_executor::{NodePoolProvider, StoredJournal};
use refit_model::objects::Meta;
use refit_model::{Kind, words};
use refit_planner::autoscale::{Assessment, PoolAssessment};

use super::{Controller, locks_pool};
use crate::events::Subject;
use crate::leader::Leader;
use crate::nodes::pool_state::{NodePoolState, ScaleUp};

/// Per reconcile. A large workload's other pods would only get the same Event.
const MAX_POD_EVENTS: usize = 20;

impl Controller<'_> {
    pub(super) async fn scale_up(
        &mut self,
        cloud: &dyn NodePoolProvider,
        assessment: &mut Assessment,
        records: &[StoredJournal],
        now: Timestamp,
    ) {
        let (leader, disruption) = (self.leader, &self.disruption);
        let pools = self.pools.iter_mut().filter(|state| state.not_ready.is_none());
        let pools =
            pools.filter_map(|state| Some((assessment.pools.remove(state.pool_name())?, state)));
        let each = pools.map(async |(assessed, state)| {
            let removal = disruption.as_ref().filter(|(it, _)| it.shrinks(state.pool_name()));
            if removal.is_none()
                && !records.iter().any(|record| locks_pool(record, state.pool_name()))
            {
                return scale_up_pool(leader, cloud, state, assessed, now).await;
            }
            // Pending pods need the nodes that are being drained, so the scale-down is cancelled.
            if let Some((_, interrupter)) = removal.filter(|_| !assessed.triggering_pods.is_empty())
            {
                interrupter.send_replace(true);
            }
            state.assessment = PoolAssessment { target_size: None, missing: 0, ..assessed };
            state.invalidate();
        });
        join_all(each).await;
    }

    pub(super) async fn report_unschedulable(&mut self, pods: Vec<(Meta, String)>) {
        self.leader.metrics.unhelped_pods.set(pods.len().try_into().unwrap_or(i64::MAX));
        let unreported = pods
            .iter()
            .filter(|(pod, _)| !self.reported_pods.contains(&pod.uid))
            .take(MAX_POD_EVENTS);
        let events = unreported.map(async |(pod, why)| {
            self.leader
                .normal_event(
                    &Subject::of(Kind::Pod, pod),
                    "NotTriggerScaleUp",
                    &format!("No node is added for it: {why}"),
                )
                .await;
        });
        join_all(events).await;
        self.reported_pods = pods.into_iter().map(|(pod, _)| pod.uid).collect();
    }
}

async fn scale_up_pool(
    leader: &Leader<'_>,
    cloud: &dyn NodePoolProvider,
    state: &mut NodePoolState,
    assessed: PoolAssessment,
    now: Timestamp,
) {
    let (subject, earlier_target) = (state.resource.subject(), state.assessment.target_size);
    if let Some(why) = state.update(assessed, now) {
        return leader.warning_event(&subject, "BackingOff", &why).await;
    }
    let Some(count) = state.assessment.target_size else { return };
    let cause = match state.assessment.triggering_pods.len() {
        0 => "which is its minimum".to_owned(),
        pods => format!("for {}", words::count(pods, "pod")),
    };
    let change =
        format!("pool {} to {}, {cause}", state.pool_name(), words::count(count as usize, "node"));
    if !state.acts() {
        if earlier_target != Some(count) {
            leader.normal_event(&subject, "WouldScaleUp", &format!("It would grow {change}")).await;
        }
        return;
    }
    match state.scale_up(cloud, count, now).await {
        ScaleUp::Postponed => {}
        ScaleUp::Accepted => {
            let (message, pods) = (
                format!("Growing {change}"),
                state.assessment.triggering_pods.iter().take(MAX_POD_EVENTS),
            );
            let events = pods.map(async |pod| {
                leader
                    .normal_event(&Subject::of(Kind::Pod, pod), "TriggeredScaleUp", &message)
                    .await
            });
            tokio::join!(leader.normal_event(&subject, "ScaledUp", &message), join_all(events));
        }
        ScaleUp::Failed(why) => leader.warning_event(&subject, "BackingOff", &why).await,
    }
}
