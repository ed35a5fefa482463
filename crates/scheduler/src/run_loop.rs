//! The leader's main loop: feeds watch events to the state, and sends the writes that it returns.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures::StreamExt;
use refit_client::{Api, TermEnd};
use tokio::task::{JoinError, JoinSet, yield_now};
use tokio::time::sleep;
use tracing::info;

use crate::Replica;
use crate::cache::{self, Cache};
use crate::rate_limiter::WritePriority;
use crate::state::State;
use crate::writes::WriteResult;

/// A write that keeps failing, as behind a broken webhook, must soon make way for other pods'.
const RETRY_TIMEOUT: Duration = Duration::from_millis(300);

/// At a shutdown, writes get this long to go out.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

pub(crate) async fn serve(
    api: &Api,
    replica: &Replica,
    Cache { state, mut watches, .. }: Cache<'_>,
    stop: impl Future<Output = ()>,
) -> TermEnd {
    let (mut stop, mut events) = (pin!(stop), watches.events());
    let mut run_loop = RunLoop {
        state,
        binds: api.with_own_queue().retrying_for(RETRY_TIMEOUT),
        reports: api.with_own_queue().retrying_for(RETRY_TIMEOUT),
        writes: JoinSet::new(),
    };
    loop {
        run_loop.state.set_may_bind(replica.permissions.are_held());
        let pause = run_loop.step();
        if run_loop.state.is_deciding() && replica.unreadiness.take().is_some() {
            info!("scheduling");
        }
        tokio::select! {
            biased;
            () = &mut stop => return run_loop.shut_down().await,
            // Even with work to do, it must let the connections run.
            () = yield_now(), if pause.is_zero() => {}
            Some(written) = run_loop.writes.join_next(), if !pause.is_zero() => run_loop.on_write_result(written),
            Some(event) = events.next(), if !pause.is_zero() => {
                cache::apply(&mut run_loop.state, event);
                yield_now().await;
            }
            () = sleep(pause), if !pause.is_zero() => {}
        }
        while let Some(written) = run_loop.writes.try_join_next() {
            run_loop.on_write_result(written);
        }
        cache::apply_buffered(&mut run_loop.state, &mut events);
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
