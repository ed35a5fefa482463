//! Schedules while this replica is the leader.

use futures::FutureExt;
use refit_client::{Api, ElectionEvent, LeaderElector};
use refit_model::plan::NODE_NAMESPACE;

use crate::{Replica, StartError, run_loop};

/// Leads whenever it can, until `stop` completes.
pub(crate) async fn campaign(
    api: &Api,
    replica: &Replica,
    stop: impl Future<Output = ()>,
) -> Result<(), StartError> {
    let (configuration, stop) = (&replica.settings.configuration, stop.shared());
    let lead = async |api: &Api| run_loop::serve(api, replica, stop.clone()).await;
    if !configuration.elects_leader {
        return lead(api).await.map(drop);
    }
    let on_event = |event| match event {
        ElectionEvent::StandingBy => replica.unreadiness.set(None),
        ElectionEvent::Failed => {
            replica.unreadiness.set(Some("it cannot take part in the election"))
        }
        ElectionEvent::StartedLeading => replica.metrics.set_leading(true),
        ElectionEvent::StoppedLeading => replica.metrics.set_leading(false),
    };
    let (namespace, name) = &configuration.lease;
    LeaderElector::new(api, namespace, name)
        .creating_namespace(namespace == NODE_NAMESPACE)
        .run(stop.clone(), on_event, lead)
        .await
}
