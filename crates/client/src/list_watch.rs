//! Lists a resource and then watches it, as one endless stream of events that recovers from failures.

use std::collections::VecDeque;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, stream};
use kube::core::WatchEvent as WireEvent;
use refit_model::Kind;
use refit_model::objects::ParseError;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::api::{Api, ApiError, HealthCheck, PAGE_SIZE, ResourcePath, from_json};
use crate::fence::Moment;
use crate::retry::wait;

const SECOND: Duration = Duration::from_secs(1);
const RETRY_REFUSAL_AFTER: Duration = Duration::from_secs(5);

/// How often to ask again for a resource that is not installed.
const REDISCOVERY_INTERVAL: Duration = Duration::from_secs(15);

/// The server ends each watch after this long. HTTP/1.1 has no pings, so a longer silence is the only
/// sign of a dead connection.
const WATCH_TIMEOUT: Duration = Duration::from_secs(45);
const MAX_SILENCE: Duration = Duration::from_secs(55);

#[derive(Clone)]
pub struct ListWatch {
    /// In order of preference.
    api_versions: Vec<&'static str>,
    kind: &'static str,
    plural: &'static str,
    namespace: Option<String>,
    /// Query parameters.
    selectors: Vec<(&'static str, String)>,
    is_optional: bool,
}

pub enum WatchEvent {
    /// The reader's copy is out of date until [`Self::Synced`].
    ListStarted,
    /// An object was listed, added or modified.
    Applied(Object),
    /// Any object that the list did not include has been deleted.
    ListFinished,
    /// Changes now arrive as they happen.
    Synced,
    Deleted(Object),
    /// The reader's copy is out of date until [`Self::Synced`].
    Failed(ApiError),
}

/// An object as JSON text. Its reader pays only for the fields that it wants, and an unreadable object
/// does not fail its whole list.
#[derive(Debug, Clone)]
pub struct Object {
    metadata: Box<Identity>,
    text: Box<RawValue>,
    /// Its API version and kind, which a list leaves out.
    type_meta: [&'static str; 2],
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    name: String,
    namespace: String,
    resource_version: String,
}

#[derive(Deserialize)]
struct Page {
    metadata: PageMeta,
    items: Option<Vec<Object>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMeta {
    resource_version: String,
    #[serde(rename = "continue")]
    token: String,
}

/// kube's watcher does not say when a broken watch works again, and cannot renew its credential.
pub struct Reflector {
    list_watch: ListWatch,
    api: Api,
    health: HealthCheck,
    state: State,
    /// The version that the server has.
    api_version: &'static str,
    /// Where the next watch starts.
    resource_version: String,
    is_synced: bool,
    barrier: Option<Barrier>,
    /// The error that was last logged, until the watch recovers.
    failure: Option<String>,
    /// The delay before the next request.
    delay: Duration,
    pending: VecDeque<WatchEvent>,
}

/// The writes that must have been seen before the reader's copy counts as synced.
enum Barrier {
    AllUntilNow,
    UpTo(String),
}

enum State {
    Unlisted,
    Listing {
        token: String,
    },
    Listed,
    Watching {
        events: BoxStream<'static, std::io::Result<String>>,
        opened: Moment,
        last_event: Option<Moment>,
        /// It lasts a second, to show whether any change is outstanding.
        is_brief: bool,
    },
}

impl ListWatch {
    pub fn of(kind: Kind) -> Self {
        let list_watch = Self::custom(kind.api_version(), kind.name(), kind.plural());
        Self { api_versions: kind.api_versions(), is_optional: kind.is_optional(), ..list_watch }
    }

    pub fn custom(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self {
            api_versions: vec![api_version],
            kind,
            plural,
            namespace: None,
            selectors: Vec::new(),
            is_optional: false,
        }
    }

    /// An object that stops matching counts as deleted.
    pub fn fields(mut self, field_selector: &str) -> Self {
        self.selectors.push(("fieldSelector", field_selector.to_owned()));
        self
    }

    pub fn labels(mut self, label_selector: &str) -> Self {
        self.selectors.push(("labelSelector", label_selector.to_owned()));
        self
    }

    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self }
    }

    pub(crate) fn plural(&self) -> &'static str {
        self.plural
    }

    /// Never ends. A resource that is not installed has no objects. Failures are logged, and show in
    /// [`Api::problem`] unless the kind is optional.
    pub fn events(&self, api: &Api) -> impl Stream<Item = WatchEvent> + use<> {
        stream::unfold(self.reflector(api), |mut reflector| async move {
            Some((reflector.next().await, reflector))
        })
    }

    /// As [`Self::events`], for a reader that may need to [catch up](Reflector::catch_up).
    pub fn reflector(&self, api: &Api) -> Reflector {
        Reflector {
            list_watch: self.clone(),
            api: api.failing_fast().with_own_queue(),
            health: api.health_check(),
            state: State::Unlisted,
            api_version: "",
            resource_version: String::new(),
            is_synced: false,
            failure: None,
            delay: Duration::ZERO,
            pending: VecDeque::new(),
            barrier: None,
        }
    }
}

impl Reflector {
    /// The next [`WatchEvent::Synced`] comes only after the events of every write made so far.
    pub fn catch_up(&mut self) {
        (self.is_synced, self.barrier) = (false, Some(Barrier::AllUntilNow));
        self.pending.retain(|event| !matches!(event, WatchEvent::Synced));
        if matches!(self.state, State::Watching { .. }) {
            self.state = State::Listed;
        }
    }

    /// Cancelling it loses no event.
    pub async fn next(&mut self) -> WatchEvent {
        loop {
            if let Some(event) = self.pending.pop_front() {
                return event;
            }
            if !self.delay.is_zero() {
                let awaited = format!("another try at watching {}", self.list_watch.plural);
                wait(std::mem::take(&mut self.delay), &awaited).await;
            }
            match self.step().await {
                Ok(()) => {}
                Err(error) if error.needs_relist() => {
                    self.state = State::Unlisted;
                    // One relist is routine. If the new list does not help, the watch is broken.
                    if std::mem::take(&mut self.is_synced) {
                        self.pending.push_back(WatchEvent::ListStarted);
                    } else {
                        self.fail(error);
                    }
                    self.delay = SECOND;
                }
                Err(error) => self.fail(error),
            }
        }
    }

    async fn step(&mut self) -> Result<(), ApiError> {
        match &mut self.state {
            State::Unlisted => return self.begin_list().await,
            State::Listing { token } => {
                let token = token.clone();
                let path = self.path().with("limit", PAGE_SIZE).with("continue", token);
                let page = self.api.get_unparsed(&path).await?;
                self.on_page(page);
            }
            State::Listed => self.open_watch().await?,
            State::Watching { events, opened, last_event, is_brief } => {
                let event = timeout(SECOND, events.next()).await;
                let has_lasted = opened.elapsed() >= if *is_brief { SECOND / 2 } else { SECOND };
                let silence = last_event.as_ref().unwrap_or(opened).elapsed();
                match event {
                    Ok(Some(Ok(line))) => {
                        *last_event = Some(Moment::now());
                        self.on_watch_line(&line).inspect_err(|_| self.state = State::Unlisted)?;
                        self.check_barrier();
                    }
                    Err(_) if silence < MAX_SILENCE => {}
                    // The server had a second to send any change that was outstanding.
                    Ok(None) if has_lasted && *is_brief && last_event.is_none() => {
                        (self.state, self.barrier) = (State::Listed, None);
                    }
                    Ok(_) if has_lasted => {
                        self.state = State::Listed;
                        return Ok(());
                    }
                    _ => {
                        self.state = State::Listed;
                        return Err(ApiError::Unreachable("a watch was cut off".to_owned()));
                    }
                }
                // After a failure, a watch must last a second before it counts as synced.
                if has_lasted {
                    self.mark_synced();
                }
            }
        }
        Ok(())
    }

    async fn open_watch(&mut self) -> Result<(), ApiError> {
        if matches!(self.barrier, Some(Barrier::AllUntilNow)) {
            let page: Page = self.api.get_unparsed(&self.path().with("limit", 1)).await?;
            self.barrier = Some(Barrier::UpTo(page.metadata.resource_version));
        }
        let is_brief = self.barrier.is_some();
        let path = self
            .path()
            .with("resourceVersion", &self.resource_version)
            .with("allowWatchBookmarks", true)
            .with("timeoutSeconds", if is_brief { SECOND } else { WATCH_TIMEOUT }.as_secs());
        let events = self.api.watch(path).await?.boxed();
        self.state = State::Watching { events, opened: Moment::now(), last_event: None, is_brief };
        if self.failure.is_none() {
            self.mark_synced();
        }
        Ok(())
    }

    fn check_barrier(&mut self) {
        if let Some(Barrier::UpTo(version)) = &self.barrier
            && !is_older_version(&self.resource_version, version)
        {
            self.barrier = None;
            self.mark_synced();
        }
    }

    async fn begin_list(&mut self) -> Result<(), ApiError> {
        // A list has every earlier write.
        self.barrier = None;
        for version in self.list_watch.api_versions.clone() {
            self.api_version = version;
            match self.api.get_unparsed(&self.path().with("limit", PAGE_SIZE)).await {
                Err(error) if error.is_not_found() => {}
                page => {
                    let page = page?;
                    self.pending.push_back(WatchEvent::ListStarted);
                    self.is_synced = false;
                    self.on_page(page);
                    return Ok(());
                }
            }
        }
        if !self.is_synced {
            self.pending.extend([WatchEvent::ListStarted, WatchEvent::ListFinished]);
        }
        self.mark_synced();
        self.delay = REDISCOVERY_INTERVAL;
        Ok(())
    }

    fn on_page(&mut self, Page { metadata, items }: Page) {
        let type_meta = [self.api_version, self.list_watch.kind];
        let objects = items.into_iter().flatten().map(|object| Object { type_meta, ..object });
        self.pending.extend(objects.map(WatchEvent::Applied));
        if metadata.token.is_empty() {
            (self.state, self.resource_version) = (State::Listed, metadata.resource_version);
            self.pending.push_back(WatchEvent::ListFinished);
        } else {
            self.state = State::Listing { token: metadata.token };
        }
    }

    fn on_watch_line(&mut self, line: &str) -> Result<(), ApiError> {
        let (object, event): (Object, fn(Object) -> WatchEvent) = match from_json(line.as_bytes())?
        {
            WireEvent::Added(object) | WireEvent::Modified(object) => (object, WatchEvent::Applied),
            WireEvent::Deleted(object) => (object, WatchEvent::Deleted),
            WireEvent::Bookmark(bookmark) => {
                self.resource_version = bookmark.metadata.resource_version;
                return Ok(());
            }
            WireEvent::Error(status) => return Err(ApiError::Refused(status)),
        };
        self.resource_version.clone_from(&object.metadata.resource_version);
        self.pending.push_back(event(Object {
            type_meta: [self.api_version, self.list_watch.kind],
            ..object
        }));
        Ok(())
    }

    fn mark_synced(&mut self) {
        if !self.is_synced && self.barrier.is_none() {
            self.is_synced = true;
            if self.failure.take().is_some() {
                info!(resource = self.list_watch.plural, "watching again");
            }
            self.health.pass();
            self.pending.push_back(WatchEvent::Synced);
        }
    }

    fn fail(&mut self, error: ApiError) {
        if !self.list_watch.is_optional {
            self.health.fail(format!("it cannot watch {}", self.list_watch.plural));
        }
        self.is_synced = false;
        if self.failure.replace(error.to_string()) != self.failure {
            warn!(resource = self.list_watch.plural, %error, "cannot watch");
        }
        let usual = if error.is_transient() { SECOND } else { RETRY_REFUSAL_AFTER };
        self.delay = error.retry_after().unwrap_or(usual);
        self.pending.push_back(WatchEvent::Failed(error));
    }

    fn path(&self) -> ResourcePath {
        let ListWatch { plural, namespace, selectors, .. } = &self.list_watch;
        let all = ResourcePath::resource(self.api_version, plural, namespace.as_deref());
        selectors.iter().fold(all, |path, (key, selector)| path.with(key, selector))
    }
}

impl Object {
    pub fn namespace(&self) -> &str {
        &self.metadata.namespace
    }

    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// Reads a typed object straight from the text, which is faster than going through a `Value`.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, ParseError> {
        Ok(serde_json::from_str(self.text.get())?)
    }

    /// Every field, including `apiVersion` and `kind`.
    pub fn whole(&self) -> Result<Value, ParseError> {
        let mut fields: serde_json::Map<_, _> = self.read()?;
        fields.extend(
            ["apiVersion", "kind"]
                .map(String::from)
                .into_iter()
                .zip(self.type_meta.map(Value::from)),
        );
        Ok(fields.into())
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Box<Identity>,
        }

        let text = Box::<RawValue>::deserialize(deserializer)?;
        let Head { metadata } = serde_json::from_str(text.get()).map_err(de::Error::custom)?;
        Ok(Self { metadata, text, type_meta: [""; 2] })
    }
}

/// Compares two resource versions of one resource, which are rising integers of any length.
pub fn is_older_version(version: &str, other: &str) -> bool {
    (version.len(), version) < (other.len(), other)
}

#[cfg(test)]
mod tests {
    use refit_model::objects::Node;

    use super::Object;

    #[test]
    fn a_list_that_is_null_is_empty() {
        let text = r#"{"metadata": {"name": "n1"}, "status": {"images": [{"names": null, "sizeBytes": 7}]}}"#;
        let node: Node = serde_json::from_str::<Object>(text).unwrap().read().unwrap();
        assert_eq!((node.status.images[0].names.len(), node.status.images[0].size_bytes), (0, 7));
    }
}
