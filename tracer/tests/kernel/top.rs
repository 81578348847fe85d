//! `tracer top` in a real pseudo-terminal, under a shell with job control, and as `--batch`.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use nix::sys::signal::{Signal, kill};
use nix::sys::termios::{Termios, tcgetattr};
use nix::unistd::{Pid, tcgetpgrp};

use crate::support::{Folder, Running, eventually, fixture, target, tracer};

const PROMPT: &str = "ready>";

struct Terminal {
    master: File,
    shell: Child,
    emulator: Arc<Mutex<vt100::Parser>>,
    cooked: Termios,
    folder: Folder,
}

impl Terminal {
    /// Types `line` into a shell in which `$T` is the tracer.
    fn running(line: &str) -> Self {
        let (pty, folder) = (nix::pty::openpty(None, None).unwrap(), Folder::new());
        // A copy, unlike the original, is closed by an exec.
        let (master, slave) =
            (File::from(pty.master).try_clone().unwrap(), pty.slave.try_clone().unwrap());
        drop(pty.slave);
        let mut shell = folder.command("sh -i");
        shell
            .env("T", tracer().get_program())
            .env("PS1", PROMPT)
            .env("TERM", "xterm")
            .env_remove("NO_COLOR");
        shell.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave);
        // SAFETY: the child makes two system calls, with no pointers.
        unsafe {
            shell.pre_exec(|| {
                libc::setsid();
                libc::ioctl(0, libc::TIOCSCTTY, 0);
                Ok(())
            })
        };
        let emulator = Arc::new(Mutex::new(vt100::Parser::new(24, 80, 0)));
        let (mut from, to) = (master.try_clone().unwrap(), emulator.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(len @ 1..) = from.read(&mut bytes) {
                to.lock().unwrap().process(&bytes[..len]);
            }
        });
        let cooked = tcgetattr(&master).unwrap();
        let terminal = Self { master, shell: shell.spawn().unwrap(), emulator, cooked, folder };
        terminal.resize(80, 24);
        terminal.shows(PROMPT).type_in(&format!("{line}\n"));
        terminal
    }

    fn type_in(&self, keys: &str) -> &Self {
        (&self.master).write_all(keys.as_bytes()).unwrap();
        self
    }

    fn resize(&self, ws_col: u16, ws_row: u16) {
        // The emulator cannot be as small as a terminal can.
        self.emulator.lock().unwrap().screen_mut().set_size(ws_row.max(24), ws_col.max(80));
        let size = libc::winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: the pointer is to a live local of the type that the request takes.
        let result =
            unsafe { libc::ioctl(self.master.as_raw_fd(), libc::TIOCSWINSZ, &raw const size) };
        assert_eq!(result, 0);
    }

    fn screen(&self) -> vt100::Screen {
        self.emulator.lock().unwrap().screen().clone()
    }

    fn shows(&self, text: &str) -> &Self {
        eventually(text, || self.screen().contents().contains(text).then_some(()));
        self
    }

    /// The tracer, which leads its job.
    fn foreground(&self) -> Pid {
        tcgetpgrp(&self.master).unwrap()
    }

    /// Waits for the shell to have the terminal back, and checks it and the job's status.
    fn is_restored(&self, status: i32) {
        eventually("the shell", || {
            (self.foreground().as_raw() == self.shell.id() as i32).then_some(())
        });
        assert_eq!(tcgetattr(&self.master).unwrap(), self.cooked);
        self.type_in("echo status=$?=\n");
        let screen = self.shows(&format!("status={status}=")).screen();
        assert!(!screen.alternate_screen() && !screen.hide_cursor());
        // So that no later check is met by this one's text.
        self.emulator.lock().unwrap().process(b"\x1b[H\x1b[J");
    }

    /// The first number on the line that has `text`.
    fn number_beside(&self, text: &str) -> i32 {
        eventually(text, || {
            let contents = self.screen().contents();
            let line = contents.lines().find(|line| line.contains(text))?;
            line.split_whitespace().find_map(|word| word.parse().ok())
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.screen().contents());
        }
        // Its jobs get a hang-up.
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

/// The letter of its state, or `None` once it is dead.
fn state_of(pid: i32) -> Option<char> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|&state| state != 'Z')
}

fn on_deadlock() -> (Terminal, i32) {
    let terminal = Terminal::running(&format!("$T top {} 300", target("deadlock").display()));
    let pid = terminal.number_beside("join left-first");
    (terminal, pid)
}

#[test]
fn keys_and_resizes_are_answered_and_q_ends_the_program() {
    require!(ebpf);
    let (terminal, pid) = on_deadlock();
    // At 80 columns, how much of a file's name fits depends on the width of the tids.
    terminal.shows("finding: deadlock: ").shows("mutex at ");
    assert!(terminal.screen().alternate_screen());
    terminal.type_in("/idle\r\r").shows("guard 4 KiB").shows("# park");
    terminal.type_in("3").shows("WAITED").type_in("4").shows("RESIDENT");
    terminal.type_in("5").shows("is merely idle").type_in("?").shows("choose a screen");
    terminal.resize(1, 1);
    eventually("one cell", || {
        (terminal.screen().contents().trim().chars().count() <= 1).then_some(())
    });
    terminal.type_in("21");
    terminal.resize(140, 40);
    terminal.shows("MIGR").shows("park at deadlock.rs:").type_in("q").is_restored(0);
    assert_eq!(state_of(pid), None);
}

#[test]
fn ctrl_c_and_sigterm_restore_the_terminal() {
    require!(ebpf);
    let (terminal, pid) = on_deadlock();
    terminal.type_in("\x03").is_restored(0);
    assert_eq!(state_of(pid), None);

    let (terminal, pid) = on_deadlock();
    kill(terminal.foreground(), Signal::SIGTERM).unwrap();
    terminal.is_restored(128 + libc::SIGTERM);
    eventually("the program to end", || state_of(pid).is_none().then_some(()));
}

/// After `--duration` a signal is taken as the user's second, and exits on the spot.
#[test]
fn a_signal_after_the_trace_restores_the_terminal() {
    require!(ebpf);
    let terminal = Terminal::running("$T top --duration 0.1 sleep 300");
    let tracer = terminal.shows("trace stopped").foreground();
    eventually("the tracer to end", || {
        let is_there = terminal.foreground() == tracer && kill(tracer, Signal::SIGTERM).is_ok();
        (!is_there).then_some(())
    });
    terminal.is_restored(128 + libc::SIGTERM);
}

#[test]
fn ctrl_z_gives_the_terminal_back_until_fg() {
    require!(ebpf);
    let (terminal, pid) = on_deadlock();
    terminal.type_in("\x1a").is_restored(128 + libc::SIGTSTP);
    eventually("the program to stop", || (state_of(pid) == Some('T')).then_some(()));
    terminal.type_in("fg\n").shows("join left-first");
    kill(terminal.foreground(), Signal::SIGTSTP).unwrap();
    terminal.is_restored(128 + libc::SIGTSTP);
    terminal.type_in("fg\n").shows("join left-first").type_in("q").is_restored(0);
}

#[test]
fn output_stays_in_its_pane_and_the_last_state_stays_up() {
    require!(ebpf);
    let terminal = Terminal::running(
        r#"NO_COLOR=1 $T top sh -c 'printf "\033[?1049lout\n"; echo err >&2; exit 3'"#,
    );
    let screen = terminal.shows("exited with 3").shows("a column").screen();
    let mut cells = (0..24).flat_map(|row| (0..80).map(move |column| (row, column)));
    assert!(
        cells
            .all(|(row, column)| screen.cell(row, column).unwrap().fgcolor()
                == vt100::Color::Default)
    );
    terminal.type_in("6").shows("\\x1b[?1049lout").shows("\nerr");
    assert!(terminal.screen().alternate_screen());
    terminal.type_in("q").is_restored(3);
}

#[test]
fn an_attached_program_runs_on_and_its_saved_recording_plays() {
    require!(ebpf);
    let program = Running::start(Command::new(fixture("hostile_names")).arg("300000"));
    let terminal =
        Terminal::running(&format!("echo mine > top-1.trec; $T top -p {}", program.pid()));
    terminal.shows("two\\x0alines").shows("╷2").type_in("w").shows("saved top-2.trec");
    terminal.type_in("q").is_restored(0);
    assert!(state_of(program.pid() as i32).is_some());
    assert_eq!(terminal.folder.read("top-1.trec"), "mine\n");
    let saved = terminal.folder.path().join("top-2.trec");
    assert_eq!(saved.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    terminal.type_in("$T top --from top-2.trec\n").shows("two\\x0alines");
    terminal.type_in(">>>>>>").shows("end of recording");
    terminal.type_in(" <<<<<<0").shows(" 0.0 s (").shows("PAUSED at 1x");
    terminal.type_in("}}}}}}}}}}}}").shows("end of recording").type_in("q").is_restored(0);

    terminal.type_in("cat top-2.trec | $T top --from -\n").shows("two\\x0alines");
    terminal.type_in("[").shows("a pipe cannot be read again").type_in("q").is_restored(0);
}

#[test]
fn with_no_terminal_it_prints_tables_that_agree_with_the_kernel() {
    require!(ebpf);
    let output = tracer()
        .args(["top", "--interval", "50ms"])
        .arg(target("oversub"))
        .args(["4", "100"])
        .env("TRUTH", "1")
        .output()
        .unwrap();
    assert!(output.status.success());
    let tables = String::from_utf8(output.stdout).unwrap();
    assert!(!tables.contains('\x1b') && tables.matches(" 0 lost ").count() > 2, "{tables}");
    let whole = tables.split_once("whole trace of").unwrap().1;

    let truths = String::from_utf8(output.stderr).unwrap();
    let truths: Vec<serde_json::Value> =
        truths.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    assert_eq!(truths.len(), 4);
    for truth in truths {
        let mut rows = whole.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let row = rows.find(|row| row.first().copied() == truth["name"].as_str()).unwrap();
        assert_eq!(row[1], truth["tid"].to_string());
        let [running, runnable] =
            [3, 4].map(|column| row[column].trim_start_matches('<').parse::<f64>().unwrap());
        let [ran, waited] = ["running_ns", "runnable_ns"].map(|key| truth[key].as_f64().unwrap());
        // A thread goes on for a little after its report, and may be preempted then.
        assert!(
            (running / (running + runnable) - ran / (ran + waited)).abs() < 0.15,
            "{row:?} {truth}"
        );
    }
}
