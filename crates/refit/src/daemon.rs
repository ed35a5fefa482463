//! What the commands that keep running share: their logs, and how they stop.

use std::pin::Pin;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::exit::{Error, Exit, Result};
use crate::flags::Format;
use crate::interrupt::Interrupts;

/// Libraries are left out: at their finer levels they log requests, with their tokens.
pub(crate) fn start_logging(format: Format, is_verbose: bool) {
    let level = if is_verbose { LevelFilter::DEBUG } else { LevelFilter::INFO };
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = if format == Format::Json {
        lines.json().flatten_event(true).boxed()
    } else {
        lines.boxed()
    };
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("refit", level))
        .init();
}

/// `run` is given a future that returns at the first signal. The second does not wait for it.
pub(crate) async fn until_stopped<F>(
    run: impl FnOnce(Pin<Box<dyn Future<Output = ()>>>) -> F,
) -> Result
where
    F: Future<Output = std::result::Result<(), String>>,
{
    let Interrupts { mut first, second } = Interrupts::catch(|| {}).map_err(Error::failed)?;
    let stop = Box::pin(async move { drop(first.wait_for(|stopped| *stopped).await) });
    tokio::select! {
        ended = Box::pin(run(stop)) => ended.map(|()| Exit::Done).map_err(Error::failed),
        _ = second => Err(Error::failed("stopped at once; the next leader resumes its work")),
    }
}
