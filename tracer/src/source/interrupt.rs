//! What ends a trace early: a signal, or `--duration`. This has a thread of its own, so it acts
//! on time even while the output is blocked.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use tokio::io::unix::AsyncFd;

use super::Stop;
use super::launch::Inherited;
use super::process::Process;

/// How long a launched program is still traced after a signal, so that its end is in the trace.
const GRACE: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Signal(i32),
    /// The duration ran out, or the user asked for an end.
    Finished,
}

/// The signals that would end the tracer. From its creation they wait here instead.
pub struct Signals(SignalFd);

impl Signals {
    /// Must come before any other thread starts, since threads inherit the mask.
    pub fn block() -> Result<Self> {
        let mut set: SigSet =
            [Signal::SIGINT, Signal::SIGTERM, Signal::SIGQUIT].into_iter().collect();
        if !Inherited::get().ignores(libc::SIGHUP) {
            set.add(Signal::SIGHUP);
        }
        set.thread_block()?;
        Ok(Self(SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?))
    }

    pub fn into_stream(self) -> Result<SignalStream> {
        // SAFETY: a `SignalFd` owns its descriptor, and keeps the same one until it is dropped.
        Ok(SignalStream(unsafe { AsyncFd::register(self.0) }.map_err(std::io::Error::from)?))
    }
}

/// Unlike tokio's own signal streams, this one tells who sent each signal.
pub struct SignalStream(AsyncFd<SignalFd>);

impl SignalStream {
    pub async fn next(&self) -> Result<siginfo> {
        loop {
            let mut ready = self.0.readable().await?;
            match ready.get_inner().read_signal()? {
                Some(info) => return Ok(info),
                None => ready.clear_ready(),
            }
        }
    }
}

#[derive(Clone, Default)]
pub struct Interrupt {
    cause: Arc<OnceLock<Cause>>,
    pub stop: Stop,
}

impl Interrupt {
    pub fn cause(&self) -> Option<Cause> {
        self.cause.get().copied()
    }

    pub fn finish(&self) {
        self.cause.get_or_init(|| Cause::Finished);
        self.stop.request();
    }

    pub fn watch(
        &self,
        signals: Signals,
        duration: Option<Duration>,
        child: Option<Arc<Process>>,
    ) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let this = self.clone();
        let watch = move || {
            if let Err(error) = runtime.block_on(this.wait(signals, duration, child)) {
                log::error!("cannot wait for signals: {error:#}");
                this.finish();
            }
        };
        std::thread::Builder::new()
            .name("interrupt".into())
            .spawn(watch)
            .context("cannot start a thread")?;
        Ok(())
    }

    async fn wait(
        &self,
        signals: Signals,
        duration: Option<Duration>,
        child: Option<Arc<Process>>,
    ) -> Result<()> {
        let signals = signals.into_stream()?;
        tokio::select! {
            () = tokio::time::sleep(duration.unwrap_or(Duration::MAX)) => self.finish(),
            info = signals.next() => {
                let info = info?;
                self.cause.get_or_init(|| Cause::Signal(info.ssi_signo as i32));
                if let Some(child) = child {
                    // What comes from the terminal has gone to the whole process group already.
                    if info.ssi_code != libc::SI_KERNEL {
                        child.signal(info.ssi_signo as i32);
                    }
                    tokio::time::sleep(GRACE).await;
                }
                self.stop.request();
            }
        }
        // `timeout` signals twice, so only a later signal means that the user will wait no longer.
        tokio::time::sleep(GRACE).await;
        while signals.0.get_ref().read_signal()?.is_some() {}
        std::process::exit(128 + signals.next().await?.ssi_signo as i32)
    }
}
