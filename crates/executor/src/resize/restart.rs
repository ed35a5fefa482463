//! Replaces resized pods one at a time, to renew the values that they fixed at their start.
//!
//! The task names them by UID, so a resumed run replaces none twice.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use refit_model::drain::Eviction;
use refit_model::objects::Pod;
use refit_model::words;

use super::pods::PodResizer;
use super::recovery::needs_more;
use super::workload::WorkloadPatcher;
use crate::context::{Failure, poll_until};
use crate::eviction;
use crate::pod_watch::PodWatch;

pub(super) async fn one_at_a_time(
    pods: &PodResizer<'_>,
    patcher: &WorkloadPatcher<'_>,
) -> Result<(), Failure> {
    let (context, (watch, mut stale)) = (pods.context, pods.watch().await?);
    stale.retain(|pod| pods.change.renewed.contains(&pod.metadata.uid));
    if needs_more(context) {
        if !stale.is_empty() {
            let names = words::list(stale.iter().map(|pod| pod.name()));
            context
                .note_problem(format!("refit did not replace {names}, as new pods do not stay up"));
        }
        return Ok(());
    }
    // Replacing a pod that is down disrupts nothing. A StatefulSet's first pod is often its leader.
    stale.sort_by_key(|pod| (pod.is_ready(), Reverse(pod.ordinal())));
    for pod in stale {
        // Checked before each try, as another pod may fail while a budget holds this one back.
        poll_until(async || {
            let is_down = watch.latest(&pod).is_none_or(|latest| !latest.is_ready());
            let may_go = is_down || is_whole(pods, patcher, &watch).await?;
            let how = Eviction::default();
            Ok((may_go && eviction::try_to_evict(context, &pod.metadata, how).await?).then_some(()))
        })
        .await?;
        eviction::await_gone(context, &pod.metadata).await?;
        watch.until(&pod, |_| None::<()>).await;
        context.pod_finished(pod.name(), "replaced");
    }
    poll_until(async || Ok(is_whole(pods, patcher, &watch).await?.then_some(()))).await?;
    context.pod_finished(&pods.object().to_string(), "every pod is back");
    Ok(())
}

/// Whether every replica is available, but for those that were down before the resize and still are.
async fn is_whole(
    pods: &PodResizer<'_>,
    patcher: &WorkloadPatcher<'_>,
    watch: &PodWatch,
) -> Result<bool, Failure> {
    let (workload, all) = (patcher.get().await?, watch.all());
    let is_own = |pod: &&Pod| pod.is_active() && workload.owns(pod, &[]);
    let (ready, down): (Vec<&Pod>, Vec<&Pod>) =
        all.iter().map(|pod| &**pod).filter(is_own).partition(|pod| pod.is_ready());
    let excused = down.iter().filter(|pod| was_down_before(pod, &pods.change.unready)).count();
    let needed = workload.desired_replicas().saturating_sub(excused);
    // The status also waits for `minReadySeconds`, but lags behind an eviction.
    let available = ready.len().min(workload.status.available_replicas);
    if available < needed {
        let state = format!("waiting until {needed} pods are available");
        pods.context.pod_waits(&pods.object().to_string(), state);
    }
    Ok(available >= needed)
}

/// A StatefulSet gives a replacement the same name, but only the original has been resized.
fn was_down_before(pod: &Pod, unready: &BTreeSet<String>) -> bool {
    unready.contains(pod.name()) && pod.metadata.generation > 1
}
