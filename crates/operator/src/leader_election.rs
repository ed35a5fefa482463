//! Runs the controllers while this replica is the leader.

use std::convert::Infallible;
use std::time::Duration;

use futures::future::OptionFuture;
use refit_client::{Api, ElectionEvent, LeaderElector, TermEnd};
use refit_model::plan::NODE_NAMESPACE;
use tokio::time::timeout;

use crate::leader::Leader;
use crate::{Replica, detached_pods, flux_expiry, in_place, nodes, operations, volumes};

const LEASE: &str = "refit-operator";

/// At a shutdown, operations get this long to end. The next leader resumes the others.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(15);

pub(crate) fn elector(api: &Api) -> LeaderElector {
    LeaderElector::new(api, NODE_NAMESPACE, LEASE)
}

/// Leads whenever it can, until `stop` completes.
pub(crate) async fn run(api: &Api, replica: &Replica, stop: impl Future<Output = ()> + Clone) {
    let on_event = |event| {
        let is_leading = event == ElectionEvent::StartedLeading;
        replica.is_leading.set(is_leading);
        replica.metrics.leader.set(is_leading.into());
    };
    let lead = async |api: &Api| {
        let leader = Leader::new(api, &replica.metrics);
        let shut_down = async {
            stop.clone().await;
            timeout(SHUTDOWN_GRACE, leader.idle()).await
        };
        Ok::<_, Infallible>(tokio::select! {
            biased;
            idle = shut_down => idle.map_or(TermEnd::WritesInFlight, |()| TermEnd::Flushed),
            () = Box::pin(run_controllers(&leader, replica)) => TermEnd::Flushed,
        })
    };
    let Ok(()) = elector(api).run(stop.clone(), on_event, lead).await;
}

async fn run_controllers(leader: &Leader<'_>, Replica { settings, permissions, .. }: &Replica) {
    let in_place = async |timeout| {
        let grows = settings.grows_claim_templates;
        permissions.in_place.while_held(async || in_place::run(leader, timeout, grows).await).await
    };
    let nodes = async |settings| {
        permissions.nodes.while_held(async || Box::pin(nodes::run(leader, settings)).await).await
    };
    let volumes = async |interval| {
        permissions.volumes.while_held(async || volumes::run(leader, interval).await).await
    };
    tokio::join!(
        operations::resume_abandoned(leader),
        detached_pods::run(leader),
        OptionFuture::from(settings.in_place.map(in_place)),
        OptionFuture::from(settings.in_place.is_none().then(|| in_place::finish_leftovers(leader))),
        OptionFuture::from(settings.expires_flux_suspensions.then(|| flux_expiry::run(leader))),
        OptionFuture::from(settings.nodes.as_ref().map(nodes)),
        OptionFuture::from(settings.volumes.map(volumes)),
    );
}
