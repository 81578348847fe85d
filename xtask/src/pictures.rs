//! `cargo xtask pictures`: the README's pictures, taken of a real trace.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use nix::poll::{PollFd, PollFlags, poll};
use nix::pty::{Winsize, openpty};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{cargo, chromium};

const PAGE_SIZE: (u32, u32) = (1100, 1260);
const ROWS: u16 = 22;
const COLUMNS: u16 = 110;
/// A light terminal, and the size of its cells in pixels.
const TERMINAL: &str = "<!doctype html><meta charset=utf-8><style>body { margin: 10px; background: #fff; \
    font: 15px/18px 'DejaVu Sans Mono', monospace; white-space: pre } \
    i { display: inline-block; width: 9px; height: 18px; font-style: normal; vertical-align: top }</style>";
const CELL: (u32, u32) = (9, 18);
/// The first eight of a terminal's colours, as xterm has them.
const COLORS: [&str; 8] =
    ["#000", "#cd0000", "#00a000", "#cdcd00", "#00e", "#cd00cd", "#00cdcd", "#e5e5e5"];

#[derive(Args)]
pub struct Pictures {
    /// Use this binary instead of a release build of the tracer
    #[arg(long, value_name = "FILE")]
    tracer: Option<PathBuf>,
}

impl Pictures {
    pub fn run(self) -> Result<()> {
        ensure!(nix::unistd::Uid::effective().is_root(), "the pictures need root, for eBPF");
        let tracer = match self.tracer {
            Some(tracer) => std::path::absolute(tracer)?,
            None => cargo::build_release()?.join("tracer"),
        };
        let built = cargo::build_targets()?;
        let scratch = cargo::target_dir().join("pictures");
        fs::create_dir_all(&scratch)?;
        let recording = scratch.join("run.trec");
        let verb = |verb: &str| {
            let mut command = Command::new(&tracer);
            command.arg(verb).current_dir(&built).env_remove("SUDO_UID");
            command
        };

        record_service(verb("record").arg("-o").arg(&recording))?;
        cargo::run(verb("report").arg("--from").arg(&recording))?;
        let page = scratch.join("page.html");
        cargo::run(verb("export").arg("-o").arg(page).arg("--from").arg(&recording))?;
        photograph(&scratch, "page", PAGE_SIZE)?;

        let screen = screen_after(
            verb("top").args(["./green_threads", "3", "12", "200"]),
            Duration::from_secs(5),
        )?;
        fs::write(scratch.join("top.html"), as_html(&screen))?;
        let size = (u32::from(COLUMNS) * CELL.0 + 20, u32::from(ROWS) * CELL.1 + 20);
        photograph(&scratch, "top", size)
    }
}

/// Has `record` run the axum service, and loads the route whose lock is held during a sleep.
fn record_service(record: &mut Command) -> Result<()> {
    let mut tracer = record.args(["./axum_service", "0", "1"]).stdout(Stdio::piped()).spawn()?;
    let mut line = String::new();
    BufReader::new(tracer.stdout.as_mut().context("no output")?).read_line(&mut line)?;
    let url = line.trim().strip_prefix("listening at ").context("the service has not started")?;
    cargo::output(Command::new("wrk").args(["-t1", "-c2", "-d1s", &format!("{url}/lock")]))?;
    ensure!(tracer.wait()?.success(), "the service has failed");
    Ok(())
}

/// Writes `docs/NAME.png`, of `NAME.html`.
fn photograph(scratch: &Path, name: &str, size: (u32, u32)) -> Result<()> {
    let picture = cargo::workspace().join(format!("docs/{name}.png"));
    let mut chromium = chromium::command(scratch, &format!("{name}.html"), size);
    cargo::run(
        chromium
            .arg("--virtual-time-budget=2000")
            .arg(format!("--screenshot={}", picture.display())),
    )
}

/// What `command` shows in a terminal of its own at that time.
fn screen_after(command: &Command, time: Duration) -> Result<vt100::Screen> {
    let pty =
        openpty(&Winsize { ws_row: ROWS, ws_col: COLUMNS, ws_xpixel: 0, ws_ypixel: 0 }, None)?;
    let mut child = Command::new("setsid")
        .arg("--ctty")
        .arg(command.get_program())
        .args(command.get_args())
        .current_dir(command.get_current_dir().context("no folder")?)
        .envs([("TERM", "xterm-256color"), ("LANG", "C.UTF-8")])
        .env_remove("NO_COLOR")
        .stdin(pty.slave.try_clone()?)
        .stdout(pty.slave.try_clone()?)
        .stderr(pty.slave)
        .spawn()?;
    let (mut master, mut terminal) = (File::from(pty.master), vt100::Parser::new(ROWS, COLUMNS, 0));
    let (began, mut bytes) = (Instant::now(), vec![0; 1 << 16]);
    // A frame takes several reads, and is whole once nothing more comes.
    while began.elapsed() < time || has_more(&master)? {
        let len = master.read(&mut bytes).context("top has ended")?;
        terminal.process(&bytes[..len]);
    }
    kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM)?;
    child.wait()?;
    Ok(terminal.screen().clone())
}

fn has_more(master: &File) -> Result<bool> {
    const QUIET_MS: u8 = 20;
    Ok(poll(&mut [PollFd::new(master.as_fd(), PollFlags::POLLIN)], QUIET_MS)? > 0)
}

fn as_html(screen: &vt100::Screen) -> String {
    let cell = |cell: &vt100::Cell| {
        let ink = match cell.fgcolor() {
            vt100::Color::Idx(index) => COLORS[usize::from(index) % COLORS.len()],
            _ => COLORS[0],
        };
        let (ink, paper) = if cell.inverse() { ("#fff", ink) } else { (ink, "none") };
        let weight = if cell.bold() { "bold" } else { "normal" };
        let opacity = if cell.dim() { 0.55 } else { 1.0 };
        let text: String =
            cell.contents().chars().map(|letter| format!("&#{};", letter as u32)).collect();
        format!(
            "<i style='color:{ink};background:{paper};font-weight:{weight};opacity:{opacity}'>{text}</i>"
        )
    };
    let line = |row| {
        (0..COLUMNS).filter_map(|column| screen.cell(row, column)).map(cell).collect::<String>()
    };
    TERMINAL.to_owned() + &(0..ROWS).map(line).collect::<Vec<_>>().join("\n")
}
