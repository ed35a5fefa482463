//! Waits for changes to a task's pods. All its waits share one watch.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use refit_client::{ApiError, ListWatch, Store, SyncStatus, lock};
use refit_model::objects::{Pod, parse};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tracing::debug;

use crate::context::Context;

const FIRST_LIST_TIMEOUT: Duration = Duration::from_mins(1);

/// Conditions may depend on the time, so they are checked this often even if nothing changes.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Its waits pause while the store is stale, so that nothing is decided on old pods.
pub(crate) struct PodWatch {
    store: Arc<Store<Arc<Pod>>>,
    changes: watch::Receiver<SyncStatus>,
    last_complete: Mutex<Vec<Arc<Pod>>>,
    task: JoinHandle<()>,
}

impl PodWatch {
    /// Returns once the store is synced.
    pub(crate) async fn start(context: &Context<'_>, pods: ListWatch) -> Result<Self, ApiError> {
        let store = Arc::new(Store::new(pods));
        let (api, writer) = (context.api.clone(), Arc::clone(&store));
        let convert = |object| Ok(Some(Arc::new(parse::<Pod>(&object)?)));
        let task = tokio::spawn(async move { writer.run(&api, convert, |_, _| {}).await });
        let mut watch =
            Self { changes: store.subscribe(), store, last_complete: Mutex::default(), task };
        let fence = context.lease.fence();
        while timeout(FIRST_LIST_TIMEOUT, synced(&mut watch.changes)).await.is_err() {
            if fence.is_open() {
                return Err(match &*watch.changes.borrow() {
                    SyncStatus::Stale(error) => error.clone(),
                    _ => ApiError::Unreachable("pods could not be listed".to_owned()),
                });
            }
            fence.opened().await?;
        }
        *lock(&watch.last_complete) = watch.store.all();
        Ok(watch)
    }

    /// Never a half-finished relist, in which a deleted pod would count beside its replacement.
    pub(crate) fn all(&self) -> Vec<Arc<Pod>> {
        let mut pods = lock(&self.last_complete);
        if self.changes.borrow().is_synced() {
            *pods = self.store.all();
        }
        pods.clone()
    }

    /// The pod's latest state. `None` if it is terminating, is gone, or was recreated under its name.
    pub(crate) fn latest(&self, pod: &Pod) -> Option<Arc<Pod>> {
        let latest = self.store.get(&pod.metadata.namespace, pod.name())?;
        (latest.metadata.uid == pod.metadata.uid && !latest.metadata.is_terminating())
            .then_some(latest)
    }

    /// Returns at the next change, or after a second.
    pub(crate) async fn tick(&mut self) {
        debug!("waiting for pods to change");
        let _ = timeout(RECHECK_INTERVAL, self.changes.changed()).await;
        synced(&mut self.changes).await;
    }

    /// Calls `check` at every change, and each second, until it gives a value. `None` if the pod goes.
    pub(crate) async fn until<T>(
        &self,
        pod: &Pod,
        mut check: impl FnMut(&Pod) -> Option<T>,
    ) -> Option<T> {
        debug!(name = pod.name(), "waiting for a pod to change");
        let mut changes = self.store.subscribe();
        loop {
            synced(&mut changes).await;
            if let Some(value) = check(&*self.latest(pod)?) {
                return Some(value);
            }
            let _ = timeout(RECHECK_INTERVAL, changes.changed()).await;
        }
    }
}

impl Drop for PodWatch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn synced(changes: &mut watch::Receiver<SyncStatus>) {
    drop(changes.wait_for(SyncStatus::is_synced).await);
}
