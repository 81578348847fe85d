//! The screen on a running program.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::{OpenptyResult, Winsize, openpty};
use tracer_analysis::model::Trailing;
use tracer_capture::interrupt::{Cause, Interrupt};
use tracer_capture::live::{Live, TracerExit};
use tracer_record::{Ending, Flow, Record, Sink, Source};
use tracer_recording::FlightRecorder;
use tracer_syscall::signal_name;
use tracer_views::top::{Keyboard, Link, Origin, Publisher, SECOND, Stage};

use super::{IDLE_POLL_INTERVAL, Top};
use crate::cli::opened::Opened;
use crate::cli::output::{Access, Output, Standard};
use crate::cli::subject::{Needs, nanos};

/// The size of the flight recorder that the save key writes out.
const RECORDER_BYTES: usize = 8 << 20;

struct Watch {
    link: Arc<Link>,
    publisher: Publisher,
    recorder: FlightRecorder<Trailing>,
    interrupt: Interrupt,
}

pub fn run(top: &Top, keyboard: Keyboard) -> Result<TracerExit> {
    let (pty, nothing) = (program_terminal()?, File::open("/dev/null")?);
    let stdio = Some([nothing.as_raw_fd(), pty.slave.as_raw_fd(), pty.slave.as_raw_fd()]);
    let recorder = FlightRecorder::<Trailing>::new(RECORDER_BYTES);
    let Opened::Live(live) = top.subject.open(&top.select, Needs { stdio, ..top.needs() })? else {
        bail!("a recording is not a running program");
    };
    drop(pty.slave);
    // Where we may, come before the program: with thousands of its threads in the run queue, a key
    // would wait behind them all. It has been forked, so it does not inherit this.
    // SAFETY: takes no pointers. On Linux it affects this thread, and those that it goes on to start.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, -10) };

    let link = Link::new();
    let origin = if top.subject.is_launch() { Origin::Launched } else { Origin::Attached };
    let mut watch = Watch {
        link: link.clone(),
        publisher: top.publisher(&link),
        recorder,
        interrupt: live.interrupt(),
    };
    let (mut live, mut exit) = (Some(live), TracerExit::Status(0));
    let outcome = top.on_screen(keyboard, origin, &link, || {
        copy_output(pty.master, link.clone())?;
        let ending = live.as_deref_mut().map(|live| watch.follow(live)).transpose()?.flatten();
        if let Some((ending, live)) = ending.and_then(|ending| Some((ending, live.take()?))) {
            exit = live.conclude();
            watch.linger(end_message(origin, ending, exit));
        }
        Ok(())
    });
    // Conclude even after a failure, so that a launched command is not left behind.
    if let Some(live) = live {
        watch.interrupt.finish();
        exit = live.conclude();
    }
    outcome.map(|()| exit)
}

impl Watch {
    /// Follows the trace until it ends. Returns `None` if the user quits first.
    fn follow(&mut self, live: &mut Live) -> Result<Option<Ending>> {
        let began = Instant::now();
        while self.serve() {
            let lag = nanos(began.elapsed()).saturating_sub(self.publisher.feed.now()) / SECOND;
            self.link.set_stage(if lag > 0 { Stage::Behind(lag * SECOND) } else { Stage::Live });
            if let Flow::Ended(ending) = live.pump(self)? {
                return Ok(Some(ending));
            }
        }
        Ok(None)
    }

    /// Keeps the last state up for reading, unless it was a signal that ended the trace.
    fn linger(&mut self, end_message: String) {
        self.link.set_stage(Stage::Over(end_message));
        self.publisher.hurry();
        while !matches!(self.interrupt.cause(), Some(Cause::Signal(_))) && self.serve() {
            std::thread::sleep(IDLE_POLL_INTERVAL);
        }
    }

    /// Does what the user has asked for, and says whether to go on.
    fn serve(&mut self) -> bool {
        let controls = self.link.take_controls();
        if controls.save {
            match self.save() {
                Ok(path) => {
                    log::warn!("saved {0}; see it with `tracer top --from {0}`", path.display())
                }
                Err(error) => {
                    log::error!("cannot save a recording in this folder: {}", error.root_cause())
                }
            }
        }
        self.publisher.update(controls.paused, controls.focus);
        !controls.quit
    }

    fn save(&self) -> Result<PathBuf> {
        let mut names = (1..).map(|number: u32| PathBuf::from(format!("top-{number}.trec")));
        let path =
            names.find(|path| path.symlink_metadata().is_err()).context("every name is taken")?;
        let mut output = Output::open(Some(&path), Standard::Out, Access::Private, None)?;
        self.recorder.save(output.writer())?;
        output.publish_as_new().map(|()| path)
    }
}

impl Sink for Watch {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.recorder.record(record)?;
        self.publisher.feed.record(record)
    }
}

fn end_message(origin: Origin, ending: Ending, exit: TracerExit) -> String {
    match (ending, exit) {
        (Ending::Stopped | Ending::Cut, _) => "trace stopped".into(),
        _ if origin == Origin::Attached => "exited".into(),
        (_, TracerExit::Status(status)) => format!("exited with {status}"),
        (_, TracerExit::Signal(signo)) => format!("killed by {}", signal_name(signo)),
    }
}

/// Makes a pseudo-terminal for the program. On a pipe it would hold its lines back, as it does not when
/// it runs untraced.
fn program_terminal() -> Result<OpenptyResult> {
    let (ws_col, ws_row) = ratatui::crossterm::terminal::size().unwrap_or((80, 24));
    let size = Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 };
    let pty = openpty(&size, None)
        .context("cannot open a terminal for the program's output; try --batch")?;
    for end in [&pty.master, &pty.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    Ok(pty)
}

fn copy_output(from: OwnedFd, to: Arc<Link>) -> Result<()> {
    let copy = move || {
        let (mut from, mut bytes) = (File::from(from), [0; 4096]);
        // The read fails once the last writer has gone.
        while let Ok(len @ 1..) = from.read(&mut bytes) {
            to.print(&bytes[..len]);
        }
    };
    std::thread::Builder::new()
        .name("output".into())
        .spawn(copy)
        .context("cannot start a thread")?;
    Ok(())
}
