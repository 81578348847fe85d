//! The display's thread, and the terminal, which is put back as it was however the tracer ends.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, Stdout, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal, kill, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::{cursor, execute, style, terminal};

use super::keys::{self, Key};
use super::{App, Link, screen};

/// The model's thread does not wake the display, which looks for a new frame this often. A key
/// does wake it.
const POLL_MILLIS: u8 = 40;

/// Whether the terminal is in raw mode and on the alternate screen. Any thread may restore it, in a
/// panic or an exit, and no frame may be drawn after that. So this changes, and frames are drawn, only
/// under the lock of standard output.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

type Terminal = ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>;

/// The terminal's keys and signals.
pub struct Keyboard {
    tty: File,
    signals: SignalFd,
}

impl Keyboard {
    /// Opens the terminal, unless there is none to draw on and read from. This must come before any
    /// other thread starts, since threads inherit the signal mask.
    pub fn open() -> Result<Option<Self>> {
        let tty = match io::stdin() {
            stdin if stdin.is_terminal() => stdin.as_fd().try_clone_to_owned().map(File::from),
            _ => File::open("/dev/tty"),
        };
        let can_draw = io::stdout().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let Some(tty) = tty.ok().filter(|_| can_draw) else { return Ok(None) };
        let set: SigSet =
            [Signal::SIGTSTP, Signal::SIGCONT, Signal::SIGWINCH].into_iter().collect();
        set.thread_block()?;
        let signals = SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Some(Self { tty, signals }))
    }

    /// Waits a little for keys or a signal. `None` once the terminal is gone.
    fn wait(&mut self) -> Result<Option<Vec<Key>>> {
        let mut ready =
            [self.tty.as_fd(), self.signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        match poll(&mut ready, POLL_MILLIS) {
            Ok(_) if ready[0].any() == Some(true) => {}
            Ok(_) | Err(Errno::EINTR) => return Ok(Some(Vec::new())),
            Err(errno) => return Err(errno.into()),
        }
        let mut bytes = [0; 4096];
        match self.tty.read(&mut bytes) {
            Ok(0) | Err(_) => Ok(None),
            Ok(len) => Ok(Some(keys::parse(&bytes[..len]))),
        }
    }
}

pub struct Display {
    link: Arc<Link>,
    thread: JoinHandle<Result<()>>,
}

impl Display {
    pub fn start(keyboard: Keyboard, app: App) -> Result<Self> {
        struct QuitOnDrop(Arc<Link>);
        impl Drop for QuitOnDrop {
            fn drop(&mut self) {
                restore_terminal();
                self.0.controls().quit = true;
            }
        }

        restore_terminal_on_panic_or_exit();
        // crossterm would obey NO_COLOR even under `--color always`. We have weighed both already.
        style::force_color_output(true);
        let link = app.link.clone();
        let thread = std::thread::Builder::new().name("display".into()).spawn(move || {
            let _quit = QuitOnDrop(app.link.clone());
            run(keyboard, app).context("cannot use the terminal; try --batch")
        });
        Ok(Self { link, thread: thread.context("cannot start a thread")? })
    }

    /// Closes the display, and returns once the terminal is as it was.
    pub fn close(self) -> Result<()> {
        self.link.controls().quit = true;
        self.thread.join().map_err(|_| anyhow!("the display has crashed"))?
    }
}

fn run(mut keyboard: Keyboard, mut app: App) -> Result<()> {
    let mut terminal = take()?;
    let mut is_stale = true;
    while !app.link.controls().quit {
        is_stale |= app.catch_up();
        if is_stale {
            is_stale = false;
            let _drawing = io::stdout().lock();
            if !IS_TAKEN.load(Ordering::Relaxed) {
                break;
            }
            terminal.draw(|canvas| screen::draw(&mut app, canvas.buffer_mut()))?;
        }
        let Some(keys) = keyboard.wait()? else { break };
        let mut must_retake = false;
        for key in keys {
            match key {
                // As the terminal would: a launched program stops with us, and nothing is lost.
                Key::Control('z') => suspend(|| kill(Pid::from_raw(0), Signal::SIGTSTP))?,
                Key::Control('l') => {}
                _ => app.press(key),
            }
            must_retake |= matches!(key, Key::Control('z' | 'l'));
            is_stale = true;
        }
        while let Some(info) = keyboard.signals.read_signal()? {
            if info.ssi_signo == Signal::SIGTSTP as u32 {
                suspend(|| raise(Signal::SIGTSTP))?;
            }
            must_retake |= info.ssi_signo != Signal::SIGWINCH as u32;
            is_stale = true;
        }
        if must_retake {
            drop(terminal);
            restore_terminal();
            terminal = take()?;
        }
    }
    Ok(())
}

/// Restores the terminal and stops the job. This returns once the job is continued.
fn suspend(send: impl FnOnce() -> nix::Result<()>) -> Result<()> {
    restore_terminal();
    send()?;
    let stop = SigSet::from(Signal::SIGTSTP);
    stop.thread_unblock()?;
    Ok(stop.thread_block()?)
}

fn take() -> Result<Terminal> {
    let mut out = io::stdout().lock();
    terminal::enable_raw_mode()?;
    IS_TAKEN.store(true, Ordering::Relaxed);
    execute!(out, terminal::EnterAlternateScreen, terminal::Clear(terminal::ClearType::All))?;
    Ok(Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout())))?)
}

fn restore_terminal() {
    let mut out = io::stdout().lock();
    if IS_TAKEN.swap(false, Ordering::Relaxed) {
        // A terminal that is gone needs nothing put back.
        let _ = execute!(out, style::ResetColor, terminal::LeaveAlternateScreen, cursor::Show);
        let _ = terminal::disable_raw_mode();
        let _ = out.flush();
    }
}

/// A panic's message would vanish with the alternate screen, so the terminal is restored before it
/// is printed. It is also restored when any thread calls `exit`.
fn restore_terminal_on_panic_or_exit() {
    extern "C" fn at_exit() {
        restore_terminal();
    }
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        restore_terminal();
        report(panic);
    }));
    // SAFETY: the function is static, and needs nothing that is torn down before it runs.
    unsafe { libc::atexit(at_exit) };
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use nix::sys::termios::tcgetattr;

    use super::*;

    const IN_CHILD: &str = "TRACER_TEST_PANIC";

    #[test]
    fn a_panic_gives_the_terminal_back_before_its_message() {
        if std::env::var_os(IN_CHILD).is_some() {
            restore_terminal_on_panic_or_exit();
            std::mem::forget(take().unwrap());
            panic!("on purpose");
        }
        let pty = nix::pty::openpty(None, None).unwrap();
        let before = tcgetattr(&pty.master).unwrap();
        let name = std::thread::current().name().unwrap().to_owned();
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", &name, "--nocapture"])
            .env(IN_CHILD, "1")
            .env("RUST_BACKTRACE", "0")
            .stdin(pty.slave.try_clone().unwrap())
            .stdout(pty.slave.try_clone().unwrap())
            .stderr(pty.slave)
            .spawn()
            .unwrap();
        let (mut master, mut written) = (File::from(pty.master), Vec::new());
        // It ends in EIO, once the child has gone.
        let _ = master.read_to_end(&mut written);
        assert!(!child.wait().unwrap().success());
        let written = String::from_utf8_lossy(&written);
        let order = ["\x1b[?1049h", "\x1b[?1049l", "on purpose"].map(|text| written.find(text));
        assert!(order[0].is_some() && order.is_sorted(), "{written:?}");
        assert_eq!(tcgetattr(&master).unwrap(), before);
    }
}
