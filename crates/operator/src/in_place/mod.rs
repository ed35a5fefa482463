//! Resizes the workloads that the webhook has held, and records an Event when a change of size became
//! a rollout instead.

mod claims;
mod reconcile;

pub(crate) use claims::{lasting_obstacle, plan_growth};

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use refit_client::{ApiError, ResourcePath, Store, forbidden_as_empty};
use refit_model::Kind;
use refit_model::objects::{ParseError, Workload, parse};
use refit_model::resize::HoldRecord;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tracing::warn;

use self::reconcile::reconcile_workload;
use crate::events::Subject;
use crate::leader::Leader;
use crate::webhook::decision::{AdmissionDecision, UNFINISHED_ROLLOUT, Write};

/// Each resize lists its namespace, and the pods on its nodes.
const MAX_CONCURRENT_RESIZES: usize = 8;
const LEFTOVER_TIMEOUT: Duration = Duration::from_mins(2);
const RETRY_AFTER: Duration = Duration::from_secs(5);

type Workloads = Store<Rc<Workload>>;

pub(crate) async fn run(leader: &Leader<'_>, timeout: Duration, grows_claims: bool) {
    let stores = Kind::WORKLOADS.map(Workloads::of);
    let (sender, mut changes) = mpsc::unbounded_channel();
    let changed = |old: Option<&Rc<Workload>>, new: Option<&Rc<Workload>>| {
        let rolls = old.zip(new).and_then(|(old, new)| {
            Some((Subject::of(new.kind, &new.metadata), rollout_reason(old, new)?))
        });
        if rolls.is_some()
            || old.into_iter().chain(new).any(|workload| HoldRecord::is_held_by_operator(workload))
        {
            let _ = sender.send(rolls);
        }
    };
    let watches = join_all(stores.iter().map(|store| store.run(leader.api, opted_in, changed)));

    let work = async {
        let (mut jobs, mut running, mut events) =
            (FuturesUnordered::new(), BTreeSet::new(), FuturesUnordered::new());
        loop {
            tokio::select! {
                Some(rolls) = changes.recv() => events.extend(rolls.map(async |(subject, why)| report_rollout(leader, &subject, why).await)),
                Some(uid) = jobs.next() => drop(running.remove(&uid)),
                Some(()) = events.next() => {}
            }
            let mut holds = 0;
            for store in &stores {
                for workload in store
                    .all()
                    .into_iter()
                    .filter(|workload| HoldRecord::is_held_by_operator(workload))
                {
                    holds += 1;
                    if running.len() < MAX_CONCURRENT_RESIZES
                        && running.insert(workload.metadata.uid.clone())
                    {
                        jobs.push(reconcile_once(leader, store, workload, timeout));
                    }
                }
            }
            leader.metrics.holds.set(holds);
        }
    };
    let sets = Kind::WORKLOADS
        .iter()
        .zip(&stores)
        .filter(|(kind, _)| grows_claims && **kind == Kind::StatefulSet);
    tokio::join!(watches, work, join_all(sets.map(|(_, sets)| claims::run(leader, sets))));
}

/// With the feature off, finishes the holds that are left from when it was on.
pub(crate) async fn finish_leftovers(leader: &Leader<'_>) {
    // An older replica's webhook may make holds for as long as an upgrade takes.
    for pause in [0, 15, 60, 600].map(Duration::from_secs) {
        sleep(pause).await;
        loop {
            match reconcile_all(leader, LEFTOVER_TIMEOUT).await {
                Ok(left) if left.is_empty() => break,
                Ok(left) => warn!("{}", left.join("; ")),
                Err(error) => warn!(%error, "cannot look for holds"),
            }
            sleep(RETRY_AFTER).await;
        }
    }
}

/// Finishes every hold of the operator's. Returns a message for each that remains.
pub(crate) async fn reconcile_all(
    leader: &Leader<'_>,
    timeout: Duration,
) -> Result<Vec<String>, ApiError> {
    let mut left = Vec::new();
    for kind in Kind::WORKLOADS {
        let workloads: Vec<Workload> =
            forbidden_as_empty(leader.api.list(kind, ResourcePath::all(kind, None)).await)?;
        for workload in
            workloads.iter().filter(|workload| HoldRecord::is_held_by_operator(workload))
        {
            if let Err(error) = reconcile_workload(leader, workload, timeout, || false).await {
                let (object, namespace) = (workload.object(), &workload.metadata.namespace);
                left.push(format!("{object} in {namespace} is still held: {error}"));
            }
        }
    }
    Ok(left)
}

#[expect(clippy::needless_pass_by_value, reason = "the store hands objects over")]
fn opted_in(object: Value) -> Result<Option<Rc<Workload>>, ParseError> {
    let workload: Workload = parse(&object)?;
    Ok((HoldRecord::is_opted_in(&workload) || HoldRecord::is_held_by_operator(&workload))
        .then(|| workload.into()))
}

/// Returns the workload's UID.
async fn reconcile_once(
    leader: &Leader<'_>,
    store: &Workloads,
    workload: Rc<Workload>,
    timeout: Duration,
) -> String {
    let metadata = &workload.metadata;
    let is_superseded = || {
        let latest = store.get(&metadata.namespace, &metadata.name);
        latest.is_none_or(|latest| {
            !latest.spec.template.same_as(&workload.spec.template) || !latest.is_held()
        })
    };
    match reconcile_workload(leader, &workload, timeout, is_superseded).await {
        // Let the watch see the release, or the workload would be picked up again.
        Ok(()) => sleep(Duration::from_millis(100)).await,
        Err(error) => {
            warn!(object = %workload.object(), namespace = metadata.namespace, %error, "cannot finish a hold yet");
            sleep(RETRY_AFTER).await;
        }
    }
    metadata.uid.clone()
}

/// Why a change of size was not held. The webhook cannot record this Event itself, as it does not
/// know whether the write will be stored.
fn rollout_reason(old: &Workload, new: &Workload) -> Option<&'static str> {
    let is_held = new.metadata.annotation(refit_model::resize::HOLD_ANNOTATION).is_some();
    if is_held || old.metadata.uid != new.metadata.uid {
        return None;
    }
    let status = &old.status;
    match (Write { old, new, manager: "", managed_fields: &Value::Null }).decide() {
        AdmissionDecision::Begin(_)
            if !old.is_observed() || status.updated_replicas < status.replicas =>
        {
            Some(UNFINISHED_ROLLOUT)
        }
        AdmissionDecision::Begin(_) => Some("the webhook did not hold it; was it reachable?"),
        decision => decision.rollout_reason(),
    }
}

async fn report_rollout(leader: &Leader<'_>, subject: &Subject, why: &str) {
    leader
        .warning_event(subject, "NotInPlace", &format!("This is an ordinary rollout, as {why}"))
        .await;
}
