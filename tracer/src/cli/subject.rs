//! What is traced: a command, running processes or a recording. Every verb takes all three.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufReader, IsTerminal};
use std::os::fd::{AsFd, RawFd};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{ArgAction, Args, ValueEnum};

use super::opened::Opened;
use super::output::Output;
use super::select::Select;
use super::values::{Pids, buffer_size, duration, pids};
use super::{Usage, logger, strace};
use crate::record::Nanos;
use crate::recording::Reader;
use crate::source::ebpf::{Ebpf, Probes, support};
use crate::source::launch::{Command, Identity};
use crate::source::live::{self, Live, Target};
use crate::source::ptrace::{Ptrace, seccomp::Filter};
use crate::source::socket::{self, Connection};

const DEFAULT_BUFFER: u32 = 16 << 20;

#[derive(Args)]
#[command(next_help_heading = "What to trace")]
pub struct Subject {
    /// The command to launch
    #[arg(value_name = "CMD", trailing_var_arg = true, conflicts_with_all = ["pids", "from"])]
    command: Vec<OsString>,
    /// Attach to running processes: 1,2 or "1 2"
    #[arg(short = 'p', long = "attach", value_name = "PID", value_parser = pids, conflicts_with = "from")]
    pids: Vec<Pids>,
    /// Read a recording; - is standard input
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Leave out what came before this time in the trace, such as 1.5s
    #[arg(long, value_name = "TIME", value_parser = duration)]
    since: Option<Duration>,
    /// Leave out what came after this time in the trace
    #[arg(long, value_name = "TIME", value_parser = duration, conflicts_with = "duration")]
    until: Option<Duration>,
    /// Stop after this long, such as 10s; a launched command is then ended
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// Set a variable for the command, or with no value remove it
    #[arg(short = 'E', long = "env", value_name = "VAR[=VALUE]")]
    env: Vec<OsString>,
    /// Run the command as this user [default: the one who ran sudo]
    #[arg(short = 'u', long, value_name = "USER")]
    user: Option<String>,
    /// Follow children and threads (always on)
    #[arg(short = 'f', long = "follow-forks", action = ArgAction::Count)]
    follow: u8,

    /// How to trace
    #[arg(long, default_value = "auto", help_heading = "How to trace")]
    backend: Backend,
    /// Go through the daemon at this socket [default without privileges: $TRACER_SOCKET, or /run/tracer/tracer.sock]
    #[arg(long, value_name = "PATH", conflicts_with = "from", help_heading = "How to trace")]
    socket: Option<PathBuf>,
    /// Under ptrace, stop only at the calls that are needed; the command then cannot outlive the trace
    #[arg(long, help_heading = "How to trace")]
    seccomp_bpf: bool,
    /// The kernel's buffer for events, from 4K to 1G, rounded up to a power of two [default: 16M]
    #[arg(long, value_name = "SIZE", value_parser = buffer_size, help_heading = "How to trace")]
    buffer_size: Option<u32>,
    /// Print the probes' and the tracer's diagnostics
    #[arg(short, long, help_heading = "How to trace")]
    verbose: bool,
    /// Print no notices; twice, no spawns, execs, renames or exits either
    #[arg(short, long, action = ArgAction::Count, help_heading = "How to trace")]
    quiet: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Backend {
    Auto,
    Ebpf,
    Ptrace,
}

/// How a live trace is taken.
enum Route {
    Ebpf,
    Ptrace,
    Daemon(Connection),
}

/// What a verb asks of a live trace, beyond the user's options.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// It wants locks and resident memory for a snapshot, or records them for a later one.
    pub sums_up: bool,
    /// For the command's standard input, output and error.
    pub stdio: Option<[RawFd; 3]>,
}

impl Needs {
    /// Keeps the command's own output out of data that goes to our standard output.
    pub fn keeping_clear(self, output: &Output) -> Self {
        Self { stdio: output.is_stdout().then_some([0, 2, 2]), ..self }
    }
}

impl Subject {
    /// Every verb calls this first.
    pub fn check(&self) -> Result<()> {
        logger::set_verbosity(self.verbose, self.quiet > 0);
        if self.command.is_empty() && self.pids.is_empty() && self.from.is_none() {
            bail!(Usage("there is nothing to trace; give a command, -p PID or --from FILE".into()));
        }
        if self.socket.is_some() && self.backend == Backend::Ptrace {
            bail!(Usage("a daemon traces by eBPF; drop --socket or --backend ptrace".into()));
        }
        if self.follow > 1 {
            bail!(Usage(strace::lacking("-ff")));
        }
        if self.until.is_some_and(|until| self.since > Some(until)) {
            bail!(Usage("--since is later than --until; swap them".into()));
        }
        Ok(())
    }

    pub fn is_replay(&self) -> bool {
        self.from.is_some()
    }

    pub fn is_launch(&self) -> bool {
        !self.command.is_empty()
    }

    pub fn reads_stdin(&self) -> bool {
        self.from.as_ref().is_some_and(|path| path.as_os_str() == "-")
    }

    pub fn since(&self) -> Nanos {
        self.since.map_or(0, nanos)
    }

    pub fn shows_lifecycle(&self) -> bool {
        self.quiet < 2
    }

    /// The file that an output must not overwrite: the recording, or the program.
    pub fn input(&self) -> Option<PathBuf> {
        let recording = self
            .from
            .clone()
            .map(|path| if path.as_os_str() == "-" { "/dev/stdin".into() } else { path });
        recording.or_else(|| {
            self.command.first().map(PathBuf::from).filter(|path| path.components().count() > 1)
        })
    }

    pub fn open(&self, select: &Select, needs: Needs) -> Result<Opened> {
        let Some(path) = &self.from else {
            return Ok(Opened::Live(Box::new(self.start(select, needs)?)));
        };
        let (file, name) = match path.to_str() {
            Some("-") if std::io::stdin().is_terminal() => {
                bail!(Usage("--from - reads a recording from a pipe, not from a terminal".into()))
            }
            Some("-") => (
                std::io::stdin().as_fd().try_clone_to_owned().map(File::from),
                "standard input".into(),
            ),
            _ => (File::open(path), path.display().to_string()),
        };
        let file = file.with_context(|| format!("cannot open the recording {name}"))?;
        let size = file
            .metadata()
            .ok()
            .filter(|metadata| metadata.is_file())
            .map(|metadata| metadata.len());
        let mut reader = Box::new(Reader::new(BufReader::new(file), name)?);
        let after_duration =
            self.duration.map(|duration| self.since().saturating_add(nanos(duration)));
        reader.until = self.until.map(nanos).or(after_duration).unwrap_or(Nanos::MAX);
        Ok(Opened::Replay { reader, size })
    }

    fn start(&self, select: &Select, needs: Needs) -> Result<Live> {
        let route = self.route()?;
        let uses_ptrace = matches!(route, Route::Ptrace);
        let filtered = uses_ptrace && self.seccomp_bpf && !self.command.is_empty();
        if uses_ptrace && self.seccomp_bpf && !filtered {
            log::warn!("--seccomp-bpf has no effect on a process that is already running");
        }
        let target = if self.command.is_empty() {
            Pids::target(&self.pids)
        } else {
            let identity = self
                .user
                .as_deref()
                .map(Identity::named)
                .transpose()?
                .or_else(Identity::behind_sudo);
            Target::Launch(Command {
                argv: self.command.clone(),
                env_changes: self.env.clone(),
                identity,
                stdio: needs.stdio,
                seccomp: filtered.then(|| Filter::new(&select.capture(needs.sums_up))),
            })
        };
        let options = live::Options {
            capture: select.capture(needs.sums_up),
            faults: select.faults(),
            buffer_bytes: self.buffer_size.unwrap_or(DEFAULT_BUFFER),
            duration: self.duration.or(self.until),
            samples_memory: needs.sums_up,
            takes_signals: true,
        };
        Live::start(target, options, |request| {
            Ok(match route {
                Route::Ptrace => Box::new(Ptrace::start(request, filtered)?),
                Route::Ebpf => {
                    let probes = Probes::load(request.buffer_bytes, request.faults)?;
                    Box::new(Ebpf::start(probes, request)?)
                }
                Route::Daemon(daemon) => match daemon.trace(&request, self.buffer_size) {
                    Ok(client) => Box::new(client),
                    Err(why) if self.backend == Backend::Auto && self.socket.is_none() => {
                        note_ptrace(&why);
                        Box::new(Ptrace::start(request, false)?)
                    }
                    Err(why) => return Err(why),
                },
            })
        })
    }

    fn route(&self) -> Result<Route> {
        if let Some(path) = &self.socket {
            return Connection::open(path).map(Route::Daemon);
        }
        if self.backend == Backend::Ptrace {
            return Ok(Route::Ptrace);
        }
        let Err(why) = support::check() else { return Ok(Route::Ebpf) };
        match Connection::open(&socket::default_path()) {
            Ok(daemon) => Ok(Route::Daemon(daemon)),
            Err(_) if self.backend == Backend::Ebpf => Err(why.into()),
            Err(_) => {
                note_ptrace(&why);
                Ok(Route::Ptrace)
            }
        }
    }
}

fn note_ptrace(why: &dyn std::fmt::Display) {
    log::info!("using ptrace, which distorts lock and scheduler figures: {why:#}");
}

pub fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}
