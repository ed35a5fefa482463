//! One watch on a task's pods, which every wait for one of them shares.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt};
use kube::runtime::watcher;
use refit_client::{ApiError, ListWatch, WatchEvent};
use refit_model::Kind;
use refit_model::objects::Pod;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::context::Context;

const FIRST_LIST_TIMEOUT: Duration = Duration::from_mins(1);

/// By name.
type Pods = BTreeMap<String, Arc<Pod>>;

/// Its waits stand still while the watch is broken, so that nothing is judged on old pods.
pub(crate) struct PodWatch {
    cache: watch::Receiver<Cache>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct Cache {
    pods: Pods,
    is_current: bool,
    last_error: Option<ApiError>,
}

impl PodWatch {
    /// Returns once it holds a consistent list.
    pub(crate) async fn start(
        context: &Context<'_>,
        namespace: &str,
        config: watcher::Config,
    ) -> Result<Self, ApiError> {
        let mut feed = ListWatch::of(Kind::Pod).in_namespace(namespace);
        feed = config.label_selector.as_deref().into_iter().fold(feed, ListWatch::labelled);
        feed = config.field_selector.as_deref().into_iter().fold(feed, ListWatch::matching);
        let (sender, cache) = watch::channel(Cache::default());
        let watch = Self { cache, task: tokio::spawn(follow(feed.news(&context.api), sender)) };
        let fence = context.lease.fence();
        while timeout(FIRST_LIST_TIMEOUT, watch.current()).await.is_err() {
            if fence.is_open() {
                let late = ApiError::Unreachable("pods could not be listed".to_owned());
                return Err(watch.cache.borrow().last_error.clone().unwrap_or(late));
            }
            fence.opened().await?;
        }
        Ok(watch)
    }

    pub(crate) fn all(&self) -> Vec<Arc<Pod>> {
        self.cache.borrow().pods.values().cloned().collect()
    }

    /// The latest state of a pod that is not on its way out. One recreated under its name is another pod.
    pub(crate) fn latest(&self, pod: &Pod) -> Option<Arc<Pod>> {
        let latest = self.cache.borrow().pods.get(&pod.metadata.name).cloned()?;
        (latest.metadata.uid == pod.metadata.uid && !latest.metadata.is_terminating())
            .then_some(latest)
    }

    /// Returns at the next change, or after a second.
    pub(crate) async fn tick(&mut self) {
        let _ = timeout(Duration::from_secs(1), self.cache.changed()).await;
        self.current().await;
    }

    /// Calls `judge` at every change, and each second, until it decides. `None` if the pod goes.
    pub(crate) async fn until<T>(
        &self,
        pod: &Pod,
        mut judge: impl FnMut(&Pod) -> Option<T>,
    ) -> Option<T> {
        let mut changes = self.cache.clone();
        loop {
            drop(changes.wait_for(|cache| cache.is_current).await);
            if let Some(decision) = judge(&*self.latest(pod)?) {
                return Some(decision);
            }
            let _ = timeout(Duration::from_secs(1), changes.changed()).await;
        }
    }

    async fn current(&self) {
        drop(self.cache.clone().wait_for(|cache| cache.is_current).await);
    }
}

impl Drop for PodWatch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn follow(feed: impl Stream<Item = WatchEvent>, cache: watch::Sender<Cache>) {
    let mut feed = std::pin::pin!(feed);
    // It replaces the cache once it is complete.
    let mut list = None::<Pods>;
    while let Some(news) = feed.next().await {
        cache.send_modify(|cache| match news {
            WatchEvent::Listing => (list, cache.is_current) = (Some(Pods::new()), false),
            WatchEvent::Present(object) => {
                let entry = object.read().map(|pod| (object.name().to_owned(), Arc::new(pod)));
                list.as_mut().unwrap_or(&mut cache.pods).extend(entry);
            }
            WatchEvent::Listed => cache.pods = list.take().unwrap_or_default(),
            WatchEvent::Current => cache.is_current = true,
            WatchEvent::Gone(object) => drop(cache.pods.remove(object.name())),
            WatchEvent::Trouble(error) => {
                (cache.is_current, cache.last_error) = (false, Some(error))
            }
        });
    }
}
