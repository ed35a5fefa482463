//! One term as leader: feeds the state with news, and sends the writes that it hands out.
//!
//! A term starts from nothing and lists everything, so it sees all that the last leader wrote.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures::stream::select_all;
use futures::{FutureExt, StreamExt};
use refit_client::{Api, ListWatch, SnapshotLoader, WatchEvent};
use refit_model::{Features, Kind};
use tokio::task::{JoinError, JoinSet, yield_now};
use tokio::time::sleep;
use tracing::{info, warn};

use crate::Replica;
use crate::rate_limiter::WritePriority;
use crate::state::{State, Watch};
use crate::writes::Written;

const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// Bounds how long news keeps the state from its next turn.
const NEWS_PER_TURN: usize = 512;

/// A write that keeps failing, as behind a broken webhook, must soon make way for other pods'.
const RETRIES: Duration = Duration::from_millis(300);

/// At a shutdown, writes get this long to go out.
const GRACE: Duration = Duration::from_secs(5);

/// How a term ended once it was told to stop.
#[derive(PartialEq, Eq)]
pub(crate) enum End {
    Settled,
    /// A bind may yet land, so the next leader had better not start at once.
    Unsettled,
}

pub(crate) async fn serve(
    api: &Api,
    replica: &Replica,
    stop: impl Future<Output = ()>,
) -> Result<End, String> {
    let mut stop = pin!(stop);
    replica.unreadiness.set(Some("it has not yet read the cluster"));
    let features = tokio::select! {
        features = features(api, &replica.settings.gates) => features?,
        () = &mut stop => return Ok(End::Settled),
    };
    let mut term = Term {
        state: State::new(
            &replica.settings.configuration,
            features,
            &replica.metrics,
            Instant::now(),
        ),
        binds: api.with_own_queue().retrying_for(RETRIES),
        reports: api.with_own_queue().retrying_for(RETRIES),
        writes: JoinSet::new(),
        troubles: BTreeMap::new(),
    };
    let mut feeds = select_all(term.state.kinds().map(|kind| {
        let feed = if kind == Kind::Pod {
            ListWatch::of(kind).matching(UNFINISHED)
        } else {
            ListWatch::of(kind)
        };
        feed.news(api).map(move |news| (kind, news)).boxed()
    }));
    loop {
        term.state.set_may_bind(replica.permissions.are_held());
        let pause = term.turn();
        if term.state.is_deciding() && replica.unreadiness.take().is_some() {
            info!("scheduling");
        }
        tokio::select! {
            biased;
            () = &mut stop => return Ok(term.wind_down().await),
            // With work in hand it must still let the connections run.
            () = yield_now(), if pause.is_zero() => {}
            Some(written) = term.writes.join_next(), if !pause.is_zero() => term.conclude(written),
            Some((kind, news)) = feeds.next(), if !pause.is_zero() => {
                term.hear(kind, news);
                yield_now().await;
            }
            () = sleep(pause), if !pause.is_zero() => {}
        }
        while let Some(written) = term.writes.try_join_next() {
            term.conclude(written);
        }
        let at_hand = std::iter::from_fn(|| feeds.next().now_or_never().flatten());
        at_hand.take(NEWS_PER_TURN).for_each(|(kind, news)| term.hear(kind, news));
    }
}

struct Term<'a> {
    state: State<'a>,
    binds: Api,
    reports: Api,
    writes: JoinSet<Written>,
    /// The last of each watch, so that it is logged once.
    troubles: BTreeMap<Kind, String>,
}

impl Term<'_> {
    fn turn(&mut self) -> Duration {
        let (writes, pause) = self.state.turn(Instant::now());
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

    fn conclude(&mut self, written: Result<Written, JoinError>) {
        // No write is ever aborted, and the state could not go on without one's result.
        self.state.conclude(
            written.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())),
        );
    }

    fn hear(&mut self, kind: Kind, news: WatchEvent) {
        match news {
            WatchEvent::Listing => self.state.begin_list(kind),
            WatchEvent::Present(object) => self.state.see(kind, &object),
            WatchEvent::Gone(object) => {
                self.state.see_gone(kind, object.namespace(), object.name())
            }
            WatchEvent::Listed => self.state.end_list(kind),
            WatchEvent::Current => {
                if self.troubles.remove(&kind).is_some() {
                    info!(resource = kind.plural(), "watching again");
                }
                self.state.set_watch(kind, Watch::Current);
            }
            WatchEvent::Trouble(error) => {
                self.state.set_watch(kind, Watch::Broken);
                if self.troubles.insert(kind, error.to_string()) != Some(error.to_string()) {
                    warn!(resource = kind.plural(), %error, "cannot watch");
                }
            }
        }
    }

    async fn wind_down(mut self) -> End {
        self.state.stop();
        let drain = async {
            self.turn();
            while let Some(written) = self.writes.join_next().await {
                self.conclude(written);
                self.turn();
            }
        };
        let _ = tokio::time::timeout(GRACE, drain).await;
        if self.state.is_binding() { End::Unsettled } else { End::Settled }
    }
}

/// The API server's release and gates say which rules hold.
async fn features(api: &Api, overrides: &BTreeMap<String, bool>) -> Result<Features, String> {
    let (release, mut gates) = loop {
        let read = async {
            let mut gatherer = SnapshotLoader::new(api).await?;
            match gatherer.read_feature_gates().await {
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => {
                    warn!(%error, "cannot read the feature gates, so they are taken to be the release's defaults")
                }
                Ok(()) => {}
            }
            Ok((gatherer.info().server_version.clone(), gatherer.info().feature_gates.clone()))
        };
        match read.await {
            Ok(found) => break found,
            Err(error) => warn!(%error, "cannot read the cluster's version and feature gates"),
        }
        sleep(Duration::from_secs(1)).await;
    };
    gates.extend(overrides.clone());
    Features::new(&release, &gates)
        .ok_or_else(|| format!("the API server's version {release:?} is not one of Kubernetes"))
}
