//! Runs the controllers for as long as this replica holds the lease.

use std::pin::pin;
use std::time::Duration;

use futures::future::OptionFuture;
use refit_client::{Api, LeaderElector, Leadership};
use refit_model::plan::NODE_NAMESPACE;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::leader::Leader;
use crate::{Replica, detached_pods, in_place, nodes, operations, volumes};

const LEASE: &str = "refit-operator";

/// At a shutdown, operations get this long to end. The next leader resumes the others.
const GRACE: Duration = Duration::from_secs(15);

pub(crate) fn candidate(api: &Api) -> LeaderElector {
    LeaderElector::new(api, NODE_NAMESPACE, LEASE)
}

/// Leads whenever it can, until `stop` returns.
pub(crate) async fn campaign(api: &Api, replica: &Replica, stop: impl Future<Output = ()>) {
    let candidate = candidate(api);
    let mut stop = pin!(async {
        stop.await;
        info!("stopping");
        replica.is_stopping.set(true);
    });
    let set_leading = |is_leading: bool| {
        replica.is_leading.set(is_leading);
        replica.metrics.leader.set(is_leading.into());
    };
    while !replica.is_stopping.get() {
        let leadership = tokio::select! {
            leadership = win(&candidate) => leadership,
            () = &mut stop => return,
        };
        info!("leading");
        set_leading(true);
        let leader = Leader::new(&leadership.api, &replica.metrics);
        let wind_down = async {
            stop.as_mut().await;
            let _ = timeout(GRACE, leader.idle()).await;
        };
        tokio::select! {
            biased;
            () = leadership.lease_lost() => warn!("stepping down, as the lease could not be renewed"),
            () = wind_down => {}
            () = Box::pin(control(&leader, replica)) => {}
        }
        set_leading(false);
        leadership.resign().await;
    }
}

async fn win(candidate: &LeaderElector) -> Leadership {
    loop {
        match candidate.win().await {
            Ok(leadership) => return leadership,
            Err(error) => warn!(%error, "cannot take part in the election"),
        }
        sleep(Duration::from_secs(1)).await;
    }
}

async fn control(leader: &Leader<'_>, Replica { settings, permissions, .. }: &Replica) {
    let in_place = async |timeout| {
        permissions.in_place.while_held(async || in_place::control(leader, timeout).await).await
    };
    let nodes = async |settings| {
        permissions
            .nodes
            .while_held(async || Box::pin(nodes::control(leader, settings)).await)
            .await
    };
    let volumes = async |interval| {
        permissions.volumes.while_held(async || volumes::control(leader, interval).await).await
    };
    tokio::join!(
        operations::sweep(leader),
        detached_pods::control(leader),
        OptionFuture::from(settings.in_place.map(in_place)),
        OptionFuture::from(settings.in_place.is_none().then(|| in_place::finish_leftovers(leader))),
        OptionFuture::from(settings.nodes.as_ref().map(nodes)),
        OptionFuture::from(settings.volumes.map(volumes)),
    );
}
