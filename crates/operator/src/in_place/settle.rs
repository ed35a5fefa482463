//! Sees one hold to its end: the pods are resized or found not to be resizable, and it is released.

use std::time::Duration;

use refit_app::Planning;
use refit_client::{Api, ApiError, ResourcePath, retry_on_conflict};
use refit_executor::release_hold;
use refit_model::objects::Workload;
use refit_model::resize::HoldRecord;
use tokio::time::{Instant, sleep};

use super::rolled;
use crate::events::Subject;
use crate::leader::Leader;
use crate::operations::{Ending, Runner, describe};
use crate::webhook::decision::why_not_held;

/// How many timeouts a hold waits for the API server, or for another operation such as a drain.
const PATIENCE: u32 = 5;
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// A rollout is worse than another try, and what failed may have been the API server.
const TRIES: u32 = 3;

/// Why a hold is not finished in place.
enum Obstacle {
    Lasting(String),
    Passing(String),
    Failure(String),
}

/// The pods have the new size.
struct Resized {
    problems: Vec<String>,
    notes: Vec<String>,
}

/// It leaves the hold if the template is no longer that of `seen`, as that takes a new plan.
/// `is_overtaken` says so early.
pub(crate) async fn settle(
    leader: &Leader<'_>,
    seen: &Workload,
    timeout: Duration,
    is_overtaken: impl Fn() -> bool,
) -> Result<(), ApiError> {
    let (_busy, started) = (leader.busy(), Instant::now());
    let subject = Subject::of(seen.kind, &seen.metadata);
    let message = format!(
        "The operator holds rollouts while it resizes the pods. If it is gone for good, run `refit abort {} -n {}`",
        seen.object(),
        seen.metadata.namespace
    );
    leader.announce(&subject, "RolloutsHeld", &message).await;
    let mut tries = 1;
    let ending = loop {
        let Some(workload) = still_held(leader.api, seen).await? else { return Ok(()) };
        match attempt(leader, &workload, timeout, &is_overtaken).await {
            Err(Obstacle::Passing(_)) if started.elapsed() < timeout * PATIENCE => {}
            Err(Obstacle::Failure(_)) if started.elapsed() < timeout && tries < TRIES => tries += 1,
            ending => break ending,
        }
        sleep(LONGEST_PAUSE.min(Duration::from_secs(tries.into()) + started.elapsed() / 10)).await;
    };
    let release = || async {
        let Some(workload) = still_held(leader.api, seen).await? else { return Ok(false) };
        release_hold(leader.api, &workload, ending.is_ok()).await.map(|()| true)
    };
    if !retry_on_conflict(release).await? {
        return Ok(());
    }
    match ending {
        Ok(Resized { problems, .. }) if !problems.is_empty() => {
            leader.complain(&subject, "StillFailing", &problems.join("; ")).await
        }
        Ok(Resized { notes, .. }) => {
            let sizes =
                HoldRecord::of_operator(seen).map(|held| held.from.current_in(seen.pod_spec()));
            let what =
                if notes.is_empty() { "No pod was replaced".to_owned() } else { notes.join("; ") };
            let message = format!("{what} ({})", sizes.unwrap_or_default().describe());
            leader.announce(&subject, "ResizedInPlace", &message).await;
        }
        Err(Obstacle::Lasting(why) | Obstacle::Passing(why) | Obstacle::Failure(why)) => {
            rolled(leader, &subject, &why).await
        }
    }
    Ok(())
}

async fn still_held(api: &Api, seen: &Workload) -> Result<Option<Workload>, ApiError> {
    let address = ResourcePath::at(seen.kind, &seen.metadata);
    let found: Option<Workload> = api.get_if_exists(&address).await?;
    Ok(found.filter(|found| {
        HoldRecord::is_held_by_operator(found) && found.spec.template.same_as(&seen.spec.template)
    }))
}

async fn attempt(
    leader: &Leader<'_>,
    workload: &Workload,
    timeout: Duration,
    is_overtaken: impl Fn() -> bool,
) -> Result<Resized, Obstacle> {
    let fail = |why: &str| Err(Obstacle::Lasting(why.to_owned()));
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
        .map_err(|error| Obstacle::Passing(error.to_string()))?;
    let (Some(operation), []) = (plan.operations.first(), &*plan.findings.blockers) else {
        return fail(&describe(&plan.findings.blockers));
    };
    let mut runner = Runner::new(leader, Some(timeout));
    let interrupter = runner.interrupter();
    let watch = async {
        loop {
            sleep(Duration::from_millis(200)).await;
            if is_overtaken() {
                interrupter.send_replace(true);
            }
        }
    };
    let ending = tokio::select! {
        ending = runner.start(operation) => ending,
        never = watch => never,
    };
    match ending {
        Ending::Done { problems, notes } => Ok(Resized { problems, notes }),
        // After an interruption, the user may have changed it back.
        Ending::Failed(why) if !*interrupter.borrow() => Err(Obstacle::Failure(why)),
        Ending::Busy(why) | Ending::Failed(why) => Err(Obstacle::Passing(why)),
    }
}
