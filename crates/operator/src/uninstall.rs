//! Cleans up after an operator that has been stopped for good: its webhook, operations and holds.

use std::time::Duration;

use futures::future::join_all;
use refit_client::{Api, ApiError, forbidden_as_empty};
use refit_executor::{Intent, Outcome};
use tokio::time::timeout;

use crate::leader::Leader;
use crate::leader_election::elector;
use crate::metrics::Metrics;
use crate::operations::{Runner, unfinished};
use crate::{Error, in_place, webhook};

/// For the leader to stop, and for each resize. Helm gives the whole hook five minutes.
const TIMEOUT: Duration = Duration::from_secs(45);

/// The custom resources stay, as they are the user's. The error says what is left.
pub async fn uninstall(api: &Api) -> Result<(), Error> {
    let leadership =
        timeout(TIMEOUT, elector(api).acquire()).await.map_err(|_| Error::StillRunning)??;
    let metrics = Metrics::new();
    let left = clean_up(&Leader::new(&leadership.api, &metrics)).await;
    leadership.release().await;
    let left = left?;
    if left.is_empty() { Ok(()) } else { Err(Error::Leftovers(left)) }
}

async fn clean_up(leader: &Leader<'_>) -> Result<Vec<String>, ApiError> {
    let (api, runner, mut left) = (leader.api, Runner::new(leader, Some(TIMEOUT)), Vec::new());
    // With in-place off there is no permission for this, and no webhook either.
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
    left.extend(in_place::reconcile_all(leader, TIMEOUT).await?);
    Ok(left)
}
