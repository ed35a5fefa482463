//! Stops the operator or the scheduler on a signal.

use std::fmt::Display;
use std::pin::Pin;

use crate::exit::{Error, Exit, Result};
use crate::interrupt::Interrupts;

/// `run` is given a future that completes at the first signal. A second signal cancels `run`.
pub(crate) async fn until_stopped<F, E: Display>(
    run: impl FnOnce(Pin<Box<dyn Future<Output = ()>>>) -> F,
) -> Result
where
    F: Future<Output = std::result::Result<(), E>>,
{
    let Interrupts { mut first, second } = Interrupts::catch(|| {}).map_err(Error::failed)?;
    let stop = Box::pin(async move {
        drop(first.wait_for(|stopped| *stopped).await);
        tracing::info!("stopping");
    });
    tokio::select! {
        ended = Box::pin(run(stop)) => ended.map(|()| Exit::Done).map_err(Error::failed),
        _ = second => Err(Error::failed("stopped at once; the next leader resumes its work")),
    }
}
