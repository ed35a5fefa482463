//! The objects of one resource, kept current by a watch, in whatever form their reader needs.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use refit_client::{Api, ListWatch, WatchEvent};
use refit_model::Kind;
use serde_json::Value;
use tokio::time::sleep;
use tracing::{info, warn};

pub(crate) struct Shelf<T> {
    feed: ListWatch,
    /// By `namespace/name`, each with the number of the last list that it was known to.
    items: RefCell<BTreeMap<Box<str>, (T, u32)>>,
    state: Cell<State>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Listing,
    Current,
    Broken,
}

impl<T: Clone> Shelf<T> {
    pub(crate) fn new(feed: ListWatch) -> Self {
        Self { feed, items: RefCell::default(), state: Cell::new(State::Listing) }
    }

    pub(crate) fn of(kind: Kind) -> Self {
        Self::new(ListWatch::of(kind))
    }

    pub(crate) fn all(&self) -> Vec<T> {
        self.items.borrow().values().map(|(item, _)| item.clone()).collect()
    }

    pub(crate) fn get(&self, namespace: &str, name: &str) -> Option<T> {
        self.items.borrow().get(&key(namespace, name)).map(|(item, _)| item.clone())
    }

    /// Waits for a list that is under way. Nothing may be decided on a shelf whose watch is broken.
    pub(crate) async fn is_current(&self) -> bool {
        while self.state.get() == State::Listing {
            sleep(Duration::from_millis(50)).await;
        }
        self.state.get() == State::Current
    }

    /// It never returns. `convert` leaves out an object with `Ok(None)`, and `changed` is given each
    /// as it was and as it is.
    pub(crate) async fn follow(
        &self,
        api: &Api,
        convert: impl Fn(Value) -> Result<Option<T>, String>,
        changed: impl Fn(Option<&T>, Option<&T>),
    ) {
        let (mut list, mut last_trouble) = (0, String::new());
        let put = |key: Box<str>, new: Option<T>, list| {
            let old = match &new {
                Some(item) => self.items.borrow_mut().insert(key, (item.clone(), list)),
                None => self.items.borrow_mut().remove(&key),
            };
            changed(old.as_ref().map(|(item, _)| item), new.as_ref());
        };
        let take = |news| match news {
            WatchEvent::Listing => {
                list += 1;
                self.state
                    .update(|state| if state == State::Broken { state } else { State::Listing });
            }
            WatchEvent::Present(object) => {
                let (namespace, name) = (object.namespace(), object.name());
                let item = object.whole().and_then(&convert).unwrap_or_else(|problem| {
                    warn!(
                        resource = self.feed.plural(),
                        namespace, name, problem, "cannot read an object"
                    );
                    None
                });
                put(key(namespace, name), item, list);
            }
            WatchEvent::Gone(object) => put(key(object.namespace(), object.name()), None, list),
            WatchEvent::Listed => {
                let gone: Vec<_> =
                    self.items.borrow_mut().extract_if(.., |_, (_, seen)| *seen != list).collect();
                gone.iter().for_each(|(_, (item, _))| changed(Some(item), None));
            }
            WatchEvent::Current => {
                if self.state.replace(State::Current) == State::Broken {
                    last_trouble.clear();
                    info!(resource = self.feed.plural(), "watching again");
                }
            }
            WatchEvent::Trouble(error) => {
                self.state.set(State::Broken);
                if std::mem::replace(&mut last_trouble, error.to_string()) != last_trouble {
                    warn!(resource = self.feed.plural(), %error, "cannot watch");
                }
            }
        };
        self.feed.news(api).map(take).collect::<()>().await;
    }
}

fn key(namespace: &str, name: &str) -> Box<str> {
    [namespace, "/", name].concat().into()
}
