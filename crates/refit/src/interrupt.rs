//! Handles SIGINT, SIGTERM and SIGHUP. The first asks for a rollback, and the second exits at once.

use std::io;

use tokio::sync::watch;

pub(crate) struct Interrupts {
    /// Turns true at the first signal.
    pub first: watch::Receiver<bool>,
    pub second: tokio::task::JoinHandle<()>,
}

impl Interrupts {
    /// From here on a signal no longer ends the process.
    pub(crate) fn catch(on_first: fn()) -> io::Result<Self> {
        let mut signals = Signals::new()?;
        let (sender, first) = watch::channel(false);
        let second = tokio::spawn(async move {
            signals.next().await;
            on_first();
            sender.send_replace(true);
            signals.next().await;
        });
        Ok(Self { first, second })
    }
}

#[cfg(unix)]
struct Signals {
    stops: [tokio::signal::unix::Signal; 2],
    hangup: Option<tokio::signal::unix::Signal>,
}

#[cfg(unix)]
impl Signals {
    fn new() -> io::Result<Self> {
        use std::io::IsTerminal;

        use tokio::signal::unix::{SignalKind, signal};
        // Under nohup there is no terminal, and a hangup must stay ignored.
        let hangup =
            io::stderr().is_terminal().then(|| signal(SignalKind::hangup())).transpose()?;
        Ok(Self {
            stops: [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?],
            hangup,
        })
    }

    /// A closing terminal sends several hangups, so only the first signal can be one.
    async fn next(&mut self) {
        let ([interrupt, terminate], mut hangup) = (&mut self.stops, self.hangup.take());
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            Some(()) = async { hangup.as_mut()?.recv().await } => {}
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn new() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
