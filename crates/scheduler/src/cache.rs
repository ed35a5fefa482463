//! The state, and the watches that keep it up to date on the leader and on a standby alike.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::stream::{select_all, unfold};
use futures::{FutureExt, Stream, StreamExt};
use refit_client::{Api, ListWatch, Reflector, SnapshotLoader, WatchEvent};
use refit_model::{Features, Kind};
use tokio::task::yield_now;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::state::{State, WatchState};
use crate::{Replica, StartError};

const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// Keeps a flood of watch events from delaying the next step.
const MAX_EVENTS_PER_STEP: usize = 512;

/// What a leader writes and later decides on.
const WRITTEN: [Kind; 4] =
    [Kind::Pod, Kind::PersistentVolumeClaim, Kind::PersistentVolume, Kind::ResourceClaim];

pub(crate) struct Cache<'a> {
    pub state: State<'a>,
    pub watches: Watches,
    pub features: Features,
}

pub(crate) struct Watches(Vec<(Kind, Reflector)>);

impl<'a> Cache<'a> {
    pub(crate) fn new(api: &Api, replica: &'a Replica, features: Features) -> Self {
        let configuration = &replica.settings.configuration;
        let state = State::new(configuration, features, &replica.metrics, Instant::now());
        let watches = state.kinds().map(|kind| {
            let all = ListWatch::of(kind);
            (kind, if kind == Kind::Pod { all.fields(UNFINISHED) } else { all }.reflector(api))
        });
        Self { watches: Watches(watches.collect()), state, features }
    }

    /// Follows the cluster and decides nothing, until it is cancelled.
    pub(crate) async fn keep_warm(&mut self) {
        let (mut events, mut was_warm) = (self.watches.events(), false);
        while let Some(first) = events.next().await {
            apply(&mut self.state, first);
            apply_buffered(&mut self.state, &mut events);
            self.state.stand_by(Instant::now());
            let is_warm = self.state.is_current();
            if is_warm && !was_warm {
                info!("the cache is warm");
            }
            was_warm = is_warm;
            yield_now().await;
        }
    }

    /// Nothing is decided until all that the last leader wrote has been seen.
    pub(crate) fn catch_up(&mut self) {
        for (kind, reflector) in
            self.watches.0.iter_mut().filter(|(kind, _)| WRITTEN.contains(kind))
        {
            self.state.mark_stale(*kind);
            reflector.catch_up();
        }
    }
}

impl Watches {
    pub(crate) fn events(&mut self) -> impl Stream<Item = (Kind, WatchEvent)> + Unpin {
        select_all(self.0.iter_mut().map(|watch| {
            unfold(watch, |watch| async move { Some(((watch.0, watch.1.next().await), watch)) })
                .boxed_local()
        }))
    }
}

pub(crate) fn apply(state: &mut State, (kind, event): (Kind, WatchEvent)) {
    match event {
        WatchEvent::ListStarted => state.begin_list(kind),
        WatchEvent::Applied(object) => state.on_update(kind, &object),
        WatchEvent::Deleted(object) => state.on_delete(kind, object.namespace(), object.name()),
        WatchEvent::ListFinished => state.end_list(kind),
        WatchEvent::Synced => state.set_watch(kind, WatchState::Current),
        WatchEvent::Failed(_) => state.set_watch(kind, WatchState::Broken),
    }
}

pub(crate) fn apply_buffered(
    state: &mut State,
    events: &mut (impl Stream<Item = (Kind, WatchEvent)> + Unpin),
) {
    let buffered = std::iter::from_fn(|| events.next().now_or_never().flatten());
    buffered.take(MAX_EVENTS_PER_STEP).for_each(|event| apply(state, event));
}

/// Reads the API server's version and feature gates, which decide how the plugins behave.
pub(crate) async fn features(
    api: &Api,
    overrides: &BTreeMap<String, bool>,
) -> Result<Features, StartError> {
    let (release, mut gates) = loop {
        let read = async {
            let mut loader = SnapshotLoader::new(api).await?;
            match loader.read_feature_gates().await {
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => {
                    warn!(%error, "cannot read the feature gates, so they are taken to be the release's defaults")
                }
                Ok(()) => {}
            }
            Ok((loader.info().server_version.clone(), loader.info().feature_gates.clone()))
        };
        match read.await {
            Ok(found) => break found,
            Err(error) => warn!(%error, "cannot read the cluster's version and feature gates"),
        }
        sleep(Duration::from_secs(1)).await;
    };
    gates.extend(overrides.clone());
    Features::new(&release, &gates).ok_or(StartError::ServerVersion(release))
}
