//! Schedules for as long as this replica holds the lease.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use refit_client::{Api, LeaderElector, Leadership};
use refit_model::plan::NODE_NAMESPACE;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::Replica;
use crate::run_loop::{self, End};

/// A replica counts as standing by once it has met no error for this long.
const QUIET: Duration = Duration::from_secs(5);

/// Leads whenever it can, until `stop` returns.
pub(crate) async fn campaign(
    api: &Api,
    replica: &Replica,
    stop: impl Future<Output = ()>,
) -> Result<(), String> {
    let (configuration, is_stopping) = (&replica.settings.configuration, Cell::new(false));
    let mut stop = pin!(async {
        stop.await;
        info!("stopping");
        is_stopping.set(true);
    });
    if !configuration.elects_leader {
        return run_loop::serve(api, replica, stop).await.map(drop);
    }
    let candidate = LeaderElector::new(api, &configuration.lease.0, &configuration.lease.1);
    while !is_stopping.get() {
        let leadership = tokio::select! {
            leadership = win(api, &candidate, replica) => leadership,
            () = &mut stop => break,
        };
        info!("leading");
        replica.metrics.set_leading(true);
        let end = tokio::select! {
            biased;
            () = leadership.lease_lost() => {
                warn!("stepping down, as the lease could not be renewed");
                Ok(End::Unsettled)
            }
            end = Box::pin(run_loop::serve(&leadership.api, replica, stop.as_mut())) => end,
        };
        replica.metrics.set_leading(false);
        if end != Ok(End::Unsettled) {
            leadership.resign().await;
        }
        end?;
    }
    Ok(())
}

async fn win(api: &Api, candidate: &LeaderElector, replica: &Replica) -> Leadership {
    let (namespace, name) = &replica.settings.configuration.lease;
    let mut last_error = String::new();
    loop {
        let stand_by = async {
            sleep(QUIET).await;
            info!(namespace, lease = name, "standing by");
            replica.unreadiness.set(None);
            std::future::pending().await
        };
        let error = match tokio::select! { won = candidate.win() => won, never = stand_by => never }
        {
            Ok(leadership) => return leadership,
            Err(error) => error,
        };
        if error.is_not_found()
            && namespace == NODE_NAMESPACE
            && api.ensure_namespace(namespace).await.is_ok()
            && last_error.is_empty()
        {
            last_error = error.to_string();
            continue;
        }
        replica.unreadiness.set(Some("it cannot take part in the election"));
        if std::mem::replace(&mut last_error, error.to_string()) != last_error {
            warn!(namespace, lease = name, %error, "cannot take part in the election");
        }
        sleep(Duration::from_secs(1)).await;
    }
}
