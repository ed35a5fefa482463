//! Schedules while this replica is the leader, and keeps a warm cache while it is not.

use futures::FutureExt;
use refit_client::{Api, ElectionEvent, LeaderElector, TermEnd};
use refit_model::plan::NODE_NAMESPACE;
use tokio::sync::{Mutex, watch};

use crate::cache::{Cache, features};
use crate::{Replica, StartError, run_loop};

/// Leads whenever it can, until `stop` completes.
pub(crate) async fn campaign(
    api: &Api,
    replica: &Replica,
    stop: impl Future<Output = ()>,
) -> Result<(), StartError> {
    let (configuration, stop) = (&replica.settings.configuration, stop.shared());
    let warm = Mutex::new(None);
    let lead = async |writer: &Api| {
        replica.unreadiness.set(Some("it has not yet read the cluster"));
        let warm = warm.lock().await.take();
        let cache = tokio::select! {
            cache = take_over(api, replica, warm) => cache?,
            () = stop.clone() => return Ok(TermEnd::Flushed),
        };
        Ok(run_loop::serve(writer, replica, cache, stop.clone()).await)
    };
    if !configuration.elects_leader {
        return lead(api).await.map(drop);
    }
    let (is_standby, role) = watch::channel(false);
    let on_event = |event| match event {
        ElectionEvent::StandingBy => {
            replica.unreadiness.set(None);
            is_standby.send_replace(true);
        }
        ElectionEvent::Failed => {
            replica.unreadiness.set(Some("it cannot take part in the election"))
        }
        ElectionEvent::StartedLeading => {
            replica.metrics.set_leading(true);
            is_standby.send_replace(false);
        }
        ElectionEvent::StoppedLeading => replica.metrics.set_leading(false),
    };
    let (namespace, name) = &configuration.lease;
    let elector =
        LeaderElector::new(api, namespace, name).creating_namespace(namespace == NODE_NAMESPACE);
    tokio::select! {
        ended = elector.run(stop.clone(), on_event, lead) => ended,
        failed = stand_by(api, replica, &warm, role) => failed,
    }
}

/// Holds the cache, and keeps it up to date, whenever this replica is a standby.
async fn stand_by<'a>(
    api: &Api,
    replica: &'a Replica,
    warm: &Mutex<Option<Cache<'a>>>,
    mut is_standby: watch::Receiver<bool>,
) -> Result<(), StartError> {
    while is_standby.wait_for(|is_standby| *is_standby).await.is_ok() {
        let follow = async {
            let features = features(api, &replica.settings.gates).await?;
            warm.lock().await.insert(Cache::new(api, replica, features)).keep_warm().await;
            Ok(())
        };
        tokio::select! {
            followed = follow => return followed,
            _ = is_standby.wait_for(|is_standby| !is_standby) => {}
        }
    }
    Ok(())
}

/// The warm cache, unless the cluster has been upgraded since it was made. A leader never hands its own
/// back, as that holds what it only assumed.
async fn take_over<'a>(
    api: &Api,
    replica: &'a Replica,
    mut warm: Option<Cache<'a>>,
) -> Result<Cache<'a>, StartError> {
    let catch_up = async {
        if let Some(cache) = &mut warm {
            cache.catch_up();
            cache.keep_warm().await;
        }
        std::future::pending().await
    };
    let features = tokio::select! {
        biased;
        never = catch_up => never,
        features = features(api, &replica.settings.gates) => features?,
    };
    let warm = warm.filter(|cache| cache.features == features);
    Ok(warm.unwrap_or_else(|| Cache::new(api, replica, features)))
}
