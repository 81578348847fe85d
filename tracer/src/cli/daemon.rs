//! `tracer daemon`: its options.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::{Args, value_parser};
use nix::unistd::Group;
use tracer_analysis::findings::Kinds;
use tracer_analysis::model::snapshot::RecentStall;
use tracer_analysis::model::{Snapshot, Visibility};
use tracer_capture::launch::Command;
use tracer_capture::live::{Options, Target, TracerExit};
use tracer_capture::socket;
use tracer_record::units::Span;
use tracer_syscall::CaptureSpec;

use super::kind::{self, Allow};
use super::running::Running;
use super::select::Select;
use super::subject::{DebugDirs, nanos};
use super::values::{buffer_size, duration, size};
use super::{Usage, descriptors, logger};
use crate::daemon::{self, Config, Plan, Watch};

/// Samples keep finding new stacks for hours, and each takes about this much memory with its names. They get as
/// much as the flight recorder has.
const BYTES_PER_STACK: usize = 4096;
const MIN_STACKS: usize = 1024;

#[derive(Args)]
pub struct Daemon {
    /// Where to listen [default: $TRACER_SOCKET, or /run/tracer/tracer.sock]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Let only this group connect [default: anyone]
    #[arg(long, value_name = "GROUP", value_parser = group)]
    group: Option<u32>,
    /// How many clients may trace at once
    #[arg(long, value_name = "COUNT", default_value = "16", value_parser = value_parser!(u16).range(1..=256))]
    max_clients: u16,
    /// How many of them may be one user's [default: half, or 1]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u16).range(1..=256))]
    max_clients_per_user: Option<u16>,
    /// The kernel's buffer for each client, and for the workload
    #[arg(long, value_name = "SIZE", default_value = "8M", value_parser = buffer_size)]
    buffer_size: u32,
    /// Serve the workload's metrics at PORT on loopback, or at IP:PORT
    #[arg(long, value_name = "ADDR", value_parser = address)]
    metrics: Option<SocketAddr>,
    /// Also log refusals, and the probes' diagnostics
    #[arg(short, long)]
    verbose: bool,

    /// A command to launch and keep a flight recorder of
    #[arg(value_name = "CMD", trailing_var_arg = true, help_heading = "Workload")]
    command: Vec<OsString>,
    #[command(flatten, next_help_heading = "Workload")]
    running: Running,
    /// Run the command as this user [default: the one who ran sudo]
    #[arg(short = 'u', long, value_name = "USER", help_heading = "Workload")]
    user: Option<String>,
    /// How much the flight recorder keeps, compressed
    #[arg(long, value_name = "SIZE", default_value = "16M", value_parser = size, help_heading = "Workload")]
    flight_size: u32,
    /// Where the flight recorder is saved at a crash, a deadlock, an outage, or as the next three ask
    #[arg(long, value_name = "DIR", default_value = ".", help_heading = "Workload")]
    dump_dir: PathBuf,
    /// Also save it at a new finding of one of these kinds, or with `any` at any fault
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = kind::parser(), ignore_case = true, hide_possible_values = true, help_heading = "Workload")]
    dump_on: Vec<Kinds>,
    /// Also save it when an async worker is held up, or a thread waits for a lock, for this long
    #[arg(long, value_name = "TIME", value_parser = stall_time, help_heading = "Workload")]
    dump_on_stall: Option<Duration>,
    /// Also save it when a request has taken, or has been open for, this long
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "Workload")]
    dump_on_slow: Option<Duration>,
    /// How much of the run findings are made from, for --dump-on and the metrics
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = window_time, help_heading = "Workload")]
    findings_window: Duration,
    #[command(flatten, next_help_heading = "Workload")]
    allow: Allow,
    #[command(flatten)]
    debug_dirs: DebugDirs,
    #[command(flatten)]
    select: Select,
}

impl Daemon {
    pub fn run(self) -> Result<TracerExit> {
        logger::set_verbosity(self.verbose, false);
        self.select.check()?;
        self.select.warn_of_filters();
        ensure!(
            self.select.injections().is_empty(),
            Usage("only ptrace can tamper with calls, and a daemon traces by eBPF".into())
        );
        descriptors::check_spare()?;
        let capture = self.select.capture_for_daemon();
        let watch = self.watch(&capture)?;
        let workload = self.target()?.map(|target| Plan {
            target,
            options: Options {
                capture,
                duration: None,
                samples_memory: false,
                inspects: true,
                polls: self.select.polls,
                debug_dirs: self.debug_dirs.dirs,
                max_stacks: Some((self.flight_size as usize / BYTES_PER_STACK).max(MIN_STACKS)),
                takes_signals: false,
            },
            flight_bytes: self.flight_size as usize,
            dump_dir: self.dump_dir,
            watch,
        });
        let half_of_the_seats = (self.max_clients / 2).max(1);
        daemon::run(Config {
            socket: self.socket.unwrap_or_else(socket::default_path),
            group: self.group,
            max_clients: self.max_clients.into(),
            max_clients_per_user: self.max_clients_per_user.unwrap_or(half_of_the_seats).into(),
            buffer_bytes: self.buffer_size,
            metrics: self.metrics,
            workload,
        })?;
        Ok(TracerExit::Status(0))
    }

    /// Refuses a trigger that could never fire, since its silence would pass for health.
    fn watch(&self, capture: &CaptureSpec) -> Result<Watch> {
        let has_workload = !self.command.is_empty() || self.running.target().is_some();
        for (option, is_given) in [
            ("--dump-on", !self.dump_on.is_empty()),
            ("--dump-on-stall", self.dump_on_stall.is_some()),
            ("--dump-on-slow", self.dump_on_slow.is_some()),
        ] {
            ensure!(
                has_workload || !is_given,
                Usage(format!(
                    "{option} needs a workload to watch; give a command, -p or --cgroup"
                ))
            );
            if is_given && capture.sample_rate == 0 {
                log::warn!("{option}: with --sample-rate 0, a dump may not name the code to blame");
            }
        }
        let visibility = Visibility::at_best(capture.calls.has_every_call(), capture.is_light);
        if self.dump_on_slow.is_some() {
            ensure!(
                capture.calls.has_every_call(),
                Usage(
                    "--dump-on-slow: requests cannot be followed, since -e has left calls out"
                        .into()
                )
            );
            if capture.is_light {
                log::warn!("--dump-on-slow: --light sees requests only in brief bursts");
            }
        }
        let empty = Snapshot { visibility, ..Snapshot::default() };
        for &kind in &self.dump_on {
            match kind.hidden_because(&empty, &self.allow.allowed) {
                Some(why) if kind == Kinds::AnyFault => {
                    log::warn!("--dump-on any: some kinds cannot be found, since {why}");
                }
                Some(why) => {
                    bail!(Usage(format!("--dump-on {kind}: it cannot be found, since {why}")))
                }
                None => {}
            }
        }
        Ok(Watch {
            kinds: self.dump_on.clone(),
            allowed: self.allow.allowed.clone(),
            stall: self.dump_on_stall.map(nanos),
            slow_request: self.dump_on_slow.map(nanos),
            window: nanos(self.findings_window),
        })
    }

    fn target(&self) -> Result<Option<Target>> {
        if self.command.is_empty() {
            return Ok(self.running.target());
        }
        Ok(Some(Target::Launch(Command::new(self.command.clone(), self.user.as_deref())?)))
    }
}

fn group(text: &str) -> Result<u32, &'static str> {
    let named = Group::from_name(text).ok().flatten().map(|group| group.gid.as_raw());
    named.or_else(|| text.parse().ok()).ok_or("there is no such group; give a name or a gid")
}

fn stall_time(text: &str) -> Result<Duration, String> {
    let time = duration(text)?;
    if nanos(time) < RecentStall::MIN_LENGTH {
        return Err(format!(
            "the shortest stall that is seen is {}",
            Span(RecentStall::MIN_LENGTH)
        ));
    }
    Ok(time)
}

fn window_time(text: &str) -> Result<Duration, String> {
    let time = duration(text)?;
    if time < Duration::from_secs(1) {
        return Err("findings take a window of 1s or more".into());
    }
    Ok(time)
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.trim_start_matches("localhost").trim_start_matches(':').parse::<u16>();
    let on_loopback = port.map(|port| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback.or_else(|_| text.parse()).map_err(|_| "write a port such as 9464, or IP:PORT")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metrics_are_on_loopback_unless_an_address_is_given() {
        let read = |text| address(text).map(|addr| addr.to_string());
        for text in ["9464", ":9464", "localhost:9464"] {
            assert_eq!(read(text).unwrap(), "127.0.0.1:9464");
        }
        assert_eq!(read("[::]:80").unwrap(), "[::]:80");
        assert!(["", "70000", "host:80"].into_iter().all(|text| read(text).is_err()));
    }
}
