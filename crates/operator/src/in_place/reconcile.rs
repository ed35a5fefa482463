//! Finishes one hold: resizes the pods in place if it can, and releases the workload either way.

use std::time::Duration;

use refit_app::Planning;
use refit_client::{Api, ApiError, ResourcePath, retry_on_conflict};
use refit_executor::release_hold;
use refit_model::objects::Workload;
use refit_model::resize::{FieldChange, HoldRecord};
use tokio::time::{Instant, sleep};

use super::report_rollout;
use crate::events::Subject;
use crate::leader::Leader;
use crate::operations::{OperationResult, Runner, describe};
use crate::webhook::decision::why_not_held;

/// How many timeouts a hold waits for the API server, or for another operation such as a drain.
const MAX_TIMEOUTS: u32 = 5;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(15);

/// A rollout is worse than another try, and what failed may have been the API server.
const MAX_ATTEMPTS: u32 = 3;

/// Why an attempt to resize the pods failed.
enum AttemptError {
    /// The pods cannot be resized in place.
    Permanent(String),
    /// Retried for up to [`MAX_TIMEOUTS`] timeouts.
    Transient(String),
    /// The operation ran and failed. Tried up to [`MAX_ATTEMPTS`] times.
    Failed(String),
}

/// The pods have the new size.
struct Resized {
    problems: Vec<String>,
    notes: Vec<String>,
}

/// Leaves the hold in place if the template no longer matches `observed`, as that needs a new plan.
/// `is_superseded` reports this from the watch cache, to cancel a resize early.
pub(crate) async fn reconcile_workload(
    leader: &Leader<'_>,
    observed: &Workload,
    timeout: Duration,
    is_superseded: impl Fn() -> bool,
) -> Result<(), ApiError> {
    let (_busy, started) = (leader.busy(), Instant::now());
    let subject = Subject::of(observed.kind, &observed.metadata);
    let message = format!(
        "The operator holds rollouts while it resizes the pods. If it is gone for good, run `refit abort {} -n {}`",
        observed.object(),
        observed.metadata.namespace
    );
    leader.normal_event(&subject, "RolloutsHeld", &message).await;
    let mut attempts = 1;
    let result = loop {
        let Some(workload) = still_held(leader.api, observed).await? else { return Ok(()) };
        match attempt(leader, &workload, timeout, &is_superseded).await {
            Err(AttemptError::Transient(_)) if started.elapsed() < timeout * MAX_TIMEOUTS => {}
            Err(AttemptError::Failed(_))
                if started.elapsed() < timeout && attempts < MAX_ATTEMPTS =>
            {
                attempts += 1
            }
            result => break result,
        }
        sleep(MAX_RETRY_DELAY.min(Duration::from_secs(attempts.into()) + started.elapsed() / 10))
            .await;
    };
    let release = || async {
        let Some(workload) = still_held(leader.api, observed).await? else { return Ok(false) };
        release_hold(leader.api, &workload, result.is_ok()).await.map(|()| true)
    };
    if !retry_on_conflict(release).await? {
        return Ok(());
    }
    match result {
        Ok(Resized { problems, .. }) if !problems.is_empty() => {
            leader.warning_event(&subject, "StillFailing", &problems.join("; ")).await
        }
        Ok(Resized { notes, .. }) => {
            let what =
                if notes.is_empty() { "No pod was replaced".to_owned() } else { notes.join("; ") };
            let message = format!("{what} ({})", describe_change(observed).unwrap_or_default());
            leader.normal_event(&subject, "ResizedInPlace", &message).await;
        }
        Err(
            AttemptError::Permanent(why) | AttemptError::Transient(why) | AttemptError::Failed(why),
        ) => report_rollout(leader, &subject, &why).await,
    }
    Ok(())
}

/// `web: cpu limit 500m -> 600m, by alice`
fn describe_change(workload: &Workload) -> Option<String> {
    let held = HoldRecord::of_operator(workload)?;
    let to = held.from.current_in(workload.pod_spec());
    let by = held.user.map(|user| format!(", by {user}")).unwrap_or_default();
    Some(format!("{}{by}", FieldChange::describe(&FieldChange::between(&held.from, &to))))
}

async fn still_held(api: &Api, observed: &Workload) -> Result<Option<Workload>, ApiError> {
    let address = ResourcePath::at(observed.kind, &observed.metadata);
    let found: Option<Workload> = api.get_if_exists(&address).await?;
    Ok(found.filter(|found| {
        HoldRecord::is_held_by_operator(found)
            && found.spec.template.same_as(&observed.spec.template)
    }))
}

async fn attempt(
    leader: &Leader<'_>,
    workload: &Workload,
    timeout: Duration,
    is_superseded: impl Fn() -> bool,
) -> Result<Resized, AttemptError> {
    let fail = |why: &str| Err(AttemptError::Permanent(why.to_owned()));
    let Some(held) = HoldRecord::of_operator(workload) else {
        return fail(
            "its hold cannot be read; check that its rollouts are not left paused or OnDelete",
        );
    };
    if let Some(why) = why_not_held(&held, workload)
        .or((!workload.is_held()).then_some("its rollouts were resumed"))
    {
        return fail(why);
    }
    let plan = Planning::resize_held(leader.api, workload, &held)
        .await
        .map_err(|error| AttemptError::Transient(error.to_string()))?;
    let (Some(operation), []) = (plan.operations.first(), &*plan.findings.blockers) else {
        return fail(&describe(&plan.findings.blockers));
    };
    let mut runner = Runner::new(leader, Some(timeout));
    let interrupter = runner.interrupter();
    let watch = async {
        loop {
            sleep(Duration::from_millis(200)).await;
            if is_superseded() {
                interrupter.send_replace(true);
            }
        }
    };
    let result = tokio::select! {
        result = runner.start(operation) => result,
        never = watch => never,
    };
    match result {
        OperationResult::Done { problems, notes } => Ok(Resized { problems, notes }),
        // After an interruption, the user may have changed it back.
        OperationResult::Failed(why) if !*interrupter.borrow() => Err(AttemptError::Failed(why)),
        OperationResult::Busy(why) | OperationResult::Failed(why) => {
            Err(AttemptError::Transient(why))
        }
    }
}
