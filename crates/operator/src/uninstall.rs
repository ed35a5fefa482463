//! Leaves nothing waiting for an operator that has been stopped for good.

use std::time::Duration;

use futures::future::join_all;
use refit_client::{Api, ApiError, forbidden_as_empty};
use refit_executor::{Intent, Outcome};
use tokio::time::timeout;

use crate::leader::Leader;
use crate::leader_election::elector;
use crate::metrics::Metrics;
use crate::operations::{Runner, unfinished};
use crate::{in_place, webhook};

/// For the leader to stop, and for each resize. Helm waits five minutes for the whole.
const PATIENCE: Duration = Duration::from_secs(45);

/// The custom resources stay, as they are the user's. The error says what is left.
pub async fn uninstall(api: &Api) -> Result<(), String> {
    let won = timeout(PATIENCE, elector(api).acquire()).await;
    let leadership = won
        .map_err(|_| "an operator is still running; stop it first")?
        .map_err(|error| error.to_string())?;
    let metrics = Metrics::new();
    let left = clear(&Leader::new(&leadership.api, &metrics)).await;
    leadership.release().await;
    match &left.map_err(|error| error.to_string())?[..] {
        [] => Ok(()),
        left => Err(left.join("; ")),
    }
}

async fn clear(leader: &Leader<'_>) -> Result<Vec<String>, ApiError> {
    let (api, runner, mut left) = (leader.api, Runner::new(leader, Some(PATIENCE)), Vec::new());
    // A feature that is off has no rights, and has left nothing.
    forbidden_as_empty(webhook::unregister(api).await)?;

    let own = unfinished(api).await?.into_iter().filter(|record| record.journal.by_operator);
    let aborts = own.map(async |record| {
        (record.id.clone(), runner.executor.resume(record, Intent::ForceAbort).await)
    });
    for (id, report) in join_all(aborts).await {
        if !report.is_ok_and(|report| matches!(report.outcome, Outcome::Finished)) {
            left.push(format!("operation {id} is unfinished; end it with `refit resume {id}` or `refit abort {id}`"));
        }
    }
    left.extend(in_place::settle_all(leader, PATIENCE).await?);
    Ok(left)
}
