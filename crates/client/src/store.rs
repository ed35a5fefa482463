//! A cache of one resource, kept up to date by a [`ListWatch`], that knows when it is stale.

use std::collections::BTreeMap;
use std::sync::Mutex;

use futures::StreamExt;
use refit_model::Kind;
use refit_model::objects::ParseError;
use serde_json::Value;
use tokio::sync::watch;
use tracing::warn;

use crate::api::{Api, ApiError};
use crate::list_watch::{ListWatch, WatchEvent};
use crate::lock;

/// Holds each object in whatever form its reader needs. Decide nothing on it unless it is synced.
pub struct Store<T> {
    list_watch: ListWatch,
    contents: Mutex<Contents<T>>,
    status: watch::Sender<SyncStatus>,
}

#[derive(Debug, Clone)]
pub enum SyncStatus {
    /// The first list, or a routine relist, is under way.
    Listing,
    Synced,
    /// The watch has failed, and has not yet recovered.
    Stale(ApiError),
}

/// A relist updates the items in place, so that the cache is never in memory twice.
struct Contents<T> {
    /// By `namespace/name`, each with the generation in which it was last seen.
    items: BTreeMap<Box<str>, (T, u32)>,
    /// Counts the lists.
    generation: u32,
}

impl SyncStatus {
    pub fn is_synced(&self) -> bool {
        matches!(self, Self::Synced)
    }
}

impl<T: Clone> Store<T> {
    pub fn new(list_watch: ListWatch) -> Self {
        let contents = Mutex::new(Contents { items: BTreeMap::new(), generation: 0 });
        Self { list_watch, contents, status: watch::Sender::new(SyncStatus::Listing) }
    }

    pub fn of(kind: Kind) -> Self {
        Self::new(ListWatch::of(kind))
    }

    pub fn all(&self) -> Vec<T> {
        lock(&self.contents).items.values().map(|(item, _)| item.clone()).collect()
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<T> {
        lock(&self.contents).items.get(&key(namespace, name)).map(|(item, _)| item.clone())
    }

    /// The receiver also wakes at every change to an object.
    pub fn subscribe(&self) -> watch::Receiver<SyncStatus> {
        self.status.subscribe()
    }

    /// Waits for a list that is under way, but not for a failed watch to recover.
    pub async fn is_synced(&self) -> bool {
        let mut status = self.subscribe();
        let settled = status.wait_for(|status| !matches!(status, SyncStatus::Listing)).await;
        settled.is_ok_and(|status| status.is_synced())
    }

    /// Keeps the store up to date, and never returns. `convert` leaves an object out with `Ok(None)`.
    /// `on_change` gets its old and its new state.
    pub async fn run(
        &self,
        api: &Api,
        convert: impl Fn(Value) -> Result<Option<T>, ParseError>,
        on_change: impl Fn(Option<&T>, Option<&T>),
    ) {
        let mut events = std::pin::pin!(self.list_watch.events(api));
        while let Some(event) = events.next().await {
            self.apply(event, &convert, &on_change);
        }
    }

    fn apply(
        &self,
        event: WatchEvent,
        convert: impl Fn(Value) -> Result<Option<T>, ParseError>,
        on_change: impl Fn(Option<&T>, Option<&T>),
    ) {
        match &event {
            WatchEvent::ListStarted => lock(&self.contents).generation += 1,
            WatchEvent::Applied(object) => {
                let (namespace, name) = (object.namespace(), object.name());
                let new = object.whole().and_then(convert).unwrap_or_else(|problem| {
                    let resource = self.list_watch.plural();
                    warn!(resource, namespace, name, %problem, "cannot read an object");
                    None
                });
                let old = lock(&self.contents).replace(key(namespace, name), new.clone());
                on_change(old.as_ref(), new.as_ref());
            }
            WatchEvent::Deleted(object) => {
                let old =
                    lock(&self.contents).replace(key(object.namespace(), object.name()), None);
                on_change(old.as_ref(), None);
            }
            WatchEvent::ListFinished => {
                let deleted = lock(&self.contents).remove_unlisted();
                deleted.iter().for_each(|old| on_change(Some(old), None));
            }
            WatchEvent::Synced | WatchEvent::Failed(_) => {}
        }
        self.status.send_modify(|status| match event {
            WatchEvent::ListStarted if status.is_synced() => *status = SyncStatus::Listing,
            WatchEvent::Synced => *status = SyncStatus::Synced,
            WatchEvent::Failed(error) => *status = SyncStatus::Stale(error),
            _ => {}
        });
    }
}

impl<T> Contents<T> {
    fn replace(&mut self, key: Box<str>, new: Option<T>) -> Option<T> {
        let old = match new {
            Some(item) => self.items.insert(key, (item, self.generation)),
            None => self.items.remove(&key),
        };
        old.map(|(item, _)| item)
    }

    fn remove_unlisted(&mut self) -> Vec<T> {
        let unlisted = self.items.extract_if(.., |_, (_, seen)| *seen != self.generation);
        unlisted.map(|(_, (item, _))| item).collect()
    }
}

fn key(namespace: &str, name: &str) -> Box<str> {
    [namespace, "/", name].concat().into()
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::time::Duration;

    use serde_json::json;
    use tokio::time::timeout;

    use super::WatchEvent::{Applied, Deleted, Failed, ListFinished, ListStarted, Synced};
    use super::*;
    use crate::Object;

    fn object(name: &str, value: impl Into<Value>) -> Object {
        let object =
            json!({"metadata": {"namespace": "shop", "name": name}, "value": value.into()});
        serde_json::from_str(&object.to_string()).unwrap()
    }

    /// Returns the changes that the store reports.
    fn apply<const N: usize>(
        store: &Store<u8>,
        events: [WatchEvent; N],
    ) -> Vec<(Option<u8>, Option<u8>)> {
        let changes = RefCell::new(Vec::new());
        for event in events {
            store.apply(
                event,
                |object| refit_model::objects::parse(&object["value"]),
                |old, new| changes.borrow_mut().push((old.copied(), new.copied())),
            );
        }
        changes.into_inner()
    }

    /// `None` if the store keeps its reader waiting.
    async fn is_synced(store: &Store<u8>) -> Option<bool> {
        timeout(Duration::from_hours(1), store.is_synced()).await.ok()
    }

    #[tokio::test(start_paused = true)]
    async fn a_reader_waits_for_a_list_and_for_the_watch_that_follows_it() {
        let store = Store::of(Kind::Pod);
        for _first_list_then_relist in 0..2 {
            apply(&store, [ListStarted, Applied(object("a", 1)), ListFinished]);
            assert_eq!(is_synced(&store).await, None);
            let (woken, _) = tokio::join!(is_synced(&store), async { apply(&store, [Synced]) });
            assert_eq!(woken, Some(true));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_failed_watch_leaves_the_store_stale_until_a_watch_works_again() {
        let store = Store::of(Kind::Pod);
        apply(&store, [ListStarted, ListFinished, Synced, Failed(ApiError::LeaseLost)]);
        assert_eq!(is_synced(&store).await, Some(false));
        // A user who may list but not watch gets this far again and again.
        apply(&store, [ListStarted, ListFinished]);
        assert_eq!(is_synced(&store).await, Some(false));
        apply(&store, [Synced]);
        assert_eq!(is_synced(&store).await, Some(true));
    }

    #[test]
    fn a_relist_drops_what_was_deleted_unseen() {
        let store = Store::of(Kind::Pod);
        apply(
            &store,
            [ListStarted, Applied(object("a", 1)), Applied(object("b", 2)), ListFinished],
        );
        let changes = apply(&store, [ListStarted, Applied(object("b", 3)), ListFinished]);
        assert_eq!(changes, [(Some(2), Some(3)), (Some(1), None)]);
        assert_eq!((store.all(), store.get("shop", "b")), (vec![3], Some(3)));
        assert_eq!(apply(&store, [Deleted(object("b", 3))]), [(Some(3), None)]);
    }

    #[test]
    fn an_object_that_becomes_unreadable_is_dropped_alone() {
        let store = Store::of(Kind::Pod);
        apply(
            &store,
            [Applied(object("a", 1)), Applied(object("b", 2)), Applied(object("a", "x"))],
        );
        assert_eq!(store.all(), [2]);
    }
}
