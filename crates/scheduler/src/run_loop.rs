//! The leader's main loop: feeds watch events to the state, and sends the writes that it returns.
//!
//! Each new leader starts empty and lists everything, so it sees all that the last one wrote.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures::stream::select_all;
use futures::{FutureExt, StreamExt};
use refit_client::{Api, ListWatch, SnapshotLoader, TermEnd, WatchEvent};
use refit_model::{Features, Kind};
use tokio::task::{JoinError, JoinSet, yield_now};
use tokio::time::sleep;
use tracing::{info, warn};

use crate::rate_limiter::WritePriority;
use crate::state::{State, WatchState};
use crate::writes::WriteResult;
use crate::{Replica, StartError};

const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// Keeps a flood of watch events from delaying the next step.
const MAX_EVENTS_PER_STEP: usize = 512;

/// A write that keeps failing, as behind a broken webhook, must soon make way for other pods'.
const RETRY_TIMEOUT: Duration = Duration::from_millis(300);

/// At a shutdown, writes get this long to go out.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

pub(crate) async fn serve(
    api: &Api,
    replica: &Replica,
    stop: impl Future<Output = ()>,
) -> Result<TermEnd, StartError> {
    let mut stop = pin!(stop);
    replica.unreadiness.set(Some("it has not yet read the cluster"));
    let features = tokio::select! {
        features = features(api, &replica.settings.gates) => features?,
        () = &mut stop => return Ok(TermEnd::Flushed),
    };
    let mut run_loop = RunLoop {
        state: State::new(
            &replica.settings.configuration,
            features,
            &replica.metrics,
            Instant::now(),
        ),
        binds: api.with_own_queue().retrying_for(RETRY_TIMEOUT),
        reports: api.with_own_queue().retrying_for(RETRY_TIMEOUT),
        writes: JoinSet::new(),
    };
    let mut watches = select_all(run_loop.state.kinds().map(|kind| {
        let list_watch = if kind == Kind::Pod {
            ListWatch::of(kind).fields(UNFINISHED)
        } else {
            ListWatch::of(kind)
        };
        list_watch.events(api).map(move |event| (kind, event)).boxed()
    }));
    loop {
        run_loop.state.set_may_bind(replica.permissions.are_held());
        let pause = run_loop.step();
        if run_loop.state.is_deciding() && replica.unreadiness.take().is_some() {
            info!("scheduling");
        }
        tokio::select! {
            biased;
            () = &mut stop => return Ok(run_loop.shut_down().await),
            // Even with work to do, it must let the connections run.
            () = yield_now(), if pause.is_zero() => {}
            Some(written) = run_loop.writes.join_next(), if !pause.is_zero() => run_loop.on_write_result(written),
            Some((kind, event)) = watches.next(), if !pause.is_zero() => {
                run_loop.on_watch_event(kind, event);
                yield_now().await;
            }
            () = sleep(pause), if !pause.is_zero() => {}
        }
        while let Some(written) = run_loop.writes.try_join_next() {
            run_loop.on_write_result(written);
        }
        let buffered = std::iter::from_fn(|| watches.next().now_or_never().flatten());
        buffered
            .take(MAX_EVENTS_PER_STEP)
            .for_each(|(kind, event)| run_loop.on_watch_event(kind, event));
    }
}

struct RunLoop<'a> {
    state: State<'a>,
    binds: Api,
    reports: Api,
    writes: JoinSet<WriteResult>,
}

impl RunLoop<'_> {
    fn step(&mut self) -> Duration {
        let (writes, pause) = self.state.step(Instant::now());
        for write in writes {
            let api = if write.priority() == WritePriority::Binds {
                self.binds.clone()
            } else {
                self.reports.clone()
            };
            self.writes.spawn(async move { write.send(&api).await });
        }
        pause
    }

    fn on_write_result(&mut self, written: Result<WriteResult, JoinError>) {
        // No write is ever aborted, and the state could not go on without one's result.
        self.state.on_write_result(
            written.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())),
        );
    }

    fn on_watch_event(&mut self, kind: Kind, event: WatchEvent) {
        match event {
            WatchEvent::ListStarted => self.state.begin_list(kind),
            WatchEvent::Applied(object) => self.state.on_update(kind, &object),
            WatchEvent::Deleted(object) => {
                self.state.on_delete(kind, object.namespace(), object.name())
            }
            WatchEvent::ListFinished => self.state.end_list(kind),
            WatchEvent::Synced => self.state.set_watch(kind, WatchState::Current),
            WatchEvent::Failed(_) => self.state.set_watch(kind, WatchState::Broken),
        }
    }

    async fn shut_down(mut self) -> TermEnd {
        self.state.stop();
        let drain = async {
            self.step();
            while let Some(written) = self.writes.join_next().await {
                self.on_write_result(written);
                self.step();
            }
        };
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, drain).await;
        if self.state.is_binding() { TermEnd::WritesInFlight } else { TermEnd::Flushed }
    }
}

/// Reads the API server's version and feature gates, which decide how the plugins behave.
async fn features(api: &Api, overrides: &BTreeMap<String, bool>) -> Result<Features, StartError> {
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
