//! What ends a trace early: a signal, or `--duration`. This has a thread of its own, so it acts
//! on time even while the output is blocked.

mod stall;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
pub use stall::{say_without_blocking, watch_write};
use tokio::io::unix::AsyncFd;
use tokio::sync::oneshot;

use super::Stop;
use super::launch::{Family, Inherited};

/// How long a launched program is still traced after a signal, so that its end is in the trace.
const GRACE: Duration = Duration::from_millis(300);
/// How long a backend has to stop watching before the command is ended at `--duration`.
const HEAD_START: Duration = Duration::from_millis(50);

/// The error of a trace that this signal ended before it had begun.
#[derive(Debug)]
pub struct Interrupted(pub i32);

impl std::fmt::Display for Interrupted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("interrupted before the trace began")
    }
}

impl std::error::Error for Interrupted {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Signal(i32),
    /// The duration ran out, or the user asked for an end.
    Finished,
}

/// The signals that would end the tracer. From its creation they wait here instead.
pub struct Signals(SignalFd);

impl Signals {
    /// Blocks the signals. This must come before any other thread starts, since threads inherit the
    /// mask.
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
    is_trace_over: Arc<AtomicBool>,
    pub stop: Stop,
}

/// Starts the count towards `--duration`. Dropped unused, it leaves the trace without a limit.
pub struct Timer(oneshot::Sender<Duration>);

impl Timer {
    pub fn start(self, duration: Duration) {
        // If the thread has gone, it has ended the trace already.
        let _ = self.0.send(duration);
    }
}

impl Interrupt {
    pub fn cause(&self) -> Option<Cause> {
        self.cause.get().copied()
    }

    pub fn finish(&self) {
        self.cause.get_or_init(|| Cause::Finished);
        self.stop.request();
    }

    /// Every Record has been passed on. What is still written is a result, such as a report.
    pub fn mark_trace_over(&self) {
        self.is_trace_over.store(true, Ordering::Relaxed);
        self.stop.request();
    }

    /// `command` is the one that was launched, if any.
    pub fn watch(&self, signals: Signals, command: Option<Arc<Family>>) -> Result<Timer> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (timer, duration) = oneshot::channel();
        let this = self.clone();
        let watch = move || {
            // Where we may, run before the program does, however many threads it keeps busy.
            // SAFETY: takes no pointers. On Linux it affects this thread alone.
            unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, -10) };
            if let Err(error) = runtime.block_on(this.wait(signals, duration, command.as_deref())) {
                log::error!("cannot wait for signals: {error:#}");
                this.finish();
            }
        };
        std::thread::Builder::new()
            .name("interrupt".into())
            .spawn(watch)
            .context("cannot start a thread")?;
        Ok(Timer(timer))
    }

    /// Ends the trace, and then the tracer too if it does not get to its end by itself.
    async fn wait(
        &self,
        signals: Signals,
        duration: oneshot::Receiver<Duration>,
        command: Option<&Family>,
    ) -> Result<()> {
        let signals = signals.into_stream()?;
        let expiry = async { tokio::time::sleep(duration.await.unwrap_or(Duration::MAX)).await };
        let mut received = None;
        tokio::select! {
            () = expiry => self.end_at_duration(command).await,
            info = signals.next() => {
                let info = info?;
                received = Some(info.ssi_signo as i32);
                self.end_at_signal(&info, command).await;
            }
        }
        // `timeout` signals twice, so only a later signal means that the user will wait no longer.
        tokio::time::sleep(GRACE).await;
        while let Some(info) = signals.0.get_ref().read_signal()? {
            received = Some(info.ssi_signo as i32);
        }
        let signo = tokio::select! {
            info = signals.next() => {
                let info = info?;
                pass_on(&info, command);
                info.ssi_signo as i32
            }
            signo = self.stall_after(received) => {
                say_without_blocking(b"tracer: nothing reads the output, so it is cut short\n");
                signo
            }
        };
        std::process::exit(128 + signo)
    }

    /// The command is ended from here, since the main thread may be far behind it, or blocked.
    async fn end_at_duration(&self, command: Option<&Family>) {
        self.finish();
        if let Some(command) = command.filter(|command| !command.is_ended_by_backend) {
            tokio::time::sleep(HEAD_START).await;
            command.terminate();
        }
    }

    async fn end_at_signal(&self, info: &siginfo, command: Option<&Family>) {
        self.cause.get_or_init(|| Cause::Signal(info.ssi_signo as i32));
        if command.is_some() {
            pass_on(info, command);
            tokio::time::sleep(GRACE).await;
        }
        self.stop.request();
    }

    /// Returns the signal that was `received`, once a stalled output is to be given up for it.
    async fn stall_after(&self, received: Option<i32>) -> i32 {
        if let Some(signo) = received {
            stall::output_stalls().await;
            // Ctrl-C is how one asks for a report, which a pager then takes at its reader's pace.
            let is_paged = signo == libc::SIGINT && self.is_trace_over.load(Ordering::Relaxed);
            if !is_paged {
                return signo;
            }
        }
        std::future::pending().await
    }
}

fn pass_on(info: &siginfo, command: Option<&Family>) {
    // What comes from the terminal has gone to the whole process group already.
    if let Some(command) = command.filter(|_| info.ssi_code != libc::SI_KERNEL) {
        command.root.signal(info.ssi_signo as i32);
    }
}
