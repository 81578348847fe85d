//! What is traced: a command, running processes or a recording. Every verb takes all three.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufReader, IsTerminal};
use std::os::fd::{AsFd, RawFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{ArgAction, Args};
use tracer_analysis::model::{Model, ModelOptions, Snapshot, ThreadFilter};
use tracer_capture::injection::Injections;
use tracer_capture::launch::{Command, Identity};
use tracer_capture::live::{self, Live, Target};
use tracer_record::units::Span;
use tracer_record::{Nanos, Pid};
use tracer_recording::Reader;
use tracer_recording::redact::Redaction;
use tracer_symbols::{DebugFiles, Renamer};
use tracer_views::Filter;

use super::arbiter::ByFilter;
use super::backend_choice::BackendChoice;
use super::coverage::{Asked, Coverage};
use super::opened::Opened;
use super::output::Output;
use super::running::Running;
use super::select::Select;
use super::values::duration;
use super::{Usage, logger};

#[derive(Args)]
#[command(next_help_heading = "What to trace")]
pub struct Subject {
    /// The command to launch
    #[arg(value_name = "CMD", trailing_var_arg = true, conflicts_with = "from")]
    command: Vec<OsString>,
    #[command(flatten)]
    running: Running,
    /// Read a recording; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["pids", "cgroup"])]
    from: Option<PathBuf>,
    /// Leave out what came before this time in the trace, such as 1.5s
    #[arg(long, value_name = "TIME", value_parser = duration)]
    since: Option<Duration>,
    /// Leave out what came after this time in the trace
    #[arg(long, value_name = "TIME", value_parser = duration, conflicts_with = "duration")]
    until: Option<Duration>,
    /// Stop this long after the start or --since, such as 10s; a launched command is then ended
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// Set a variable for the command, or with no value remove it
    #[arg(short = 'E', long = "env", value_name = "VAR[=VALUE]")]
    env: Vec<OsString>,
    /// Run the command as this user [default: the one who ran sudo]
    #[arg(short = 'u', long, value_name = "USER")]
    user: Option<String>,
    /// Follow children and threads (always on); twice, with a stream's events in a file for each
    #[arg(short = 'f', short_alias = 'F', long = "follow-forks", action = ArgAction::Count)]
    pub follow: u8,
    #[command(flatten)]
    debug_dirs: DebugDirs,

    #[command(flatten)]
    backend: BackendChoice,
    /// Print the probes' and the tracer's diagnostics. For what strace's -v does, see --no-abbrev
    #[arg(short, long, help_heading = "How to trace")]
    verbose: bool,
    /// Print no notices; twice, no spawns, execs, renames or exits either
    #[arg(short, long, action = ArgAction::Count, help_heading = "How to trace")]
    quiet: u8,
}

#[derive(Args)]
pub struct DebugDirs {
    /// Where else to look for binaries and debug files; may be given several times
    #[arg(long = "debug-dir", value_name = "DIR", value_parser = folder)]
    pub dirs: Vec<PathBuf>,
}

fn folder(text: &str) -> Result<PathBuf, String> {
    std::fs::read_dir(text)
        .map(|_| text.into())
        .map_err(|error| format!("{error}; give a folder that can be read"))
}

/// What a verb asks of a live trace, beyond the user's options.
#[derive(Default)]
pub struct Needs {
    /// Whether the verb wants locks and resident memory for a snapshot, or records them for a later
    /// one.
    pub sums_up: bool,
    /// Whether it shows no single call, so that the kernel may add them up.
    pub only_totals: bool,
    /// The descriptors for the command's standard input, output and error.
    pub stdio: Option<[RawFd; 3]>,
    /// The threads, roles and paths that injections are limited to.
    pub scope: Filter,
    /// Whether new threads and children go untraced, as under strace without `-f`.
    pub ignores_births: bool,
    /// Whether the verb can write a file for each thread.
    pub separates_threads: bool,
}

impl Needs {
    /// The needs of a verb that shows totals of these threads.
    pub fn summing_up(threads: ThreadFilter) -> Self {
        // The kernel does not add up calls by task.
        let only_totals = !threads.chooses_work();
        Self {
            sums_up: true,
            only_totals,
            scope: Filter { threads, ..Filter::default() },
            ..Self::default()
        }
    }

    /// Keeps the command's own output out of data that goes to our standard output.
    pub fn keeping_clear(self, output: &Output) -> Self {
        Self { stdio: output.is_stdout().then_some([0, 2, 2]), ..self }
    }
}

impl Subject {
    /// Refuses options that do not fit together, and sets the log's level. Every verb calls this first.
    pub fn check(&self) -> Result<()> {
        logger::set_verbosity(self.verbose, self.quiet > 0);
        if self.command.is_empty() && self.running.target().is_none() && self.from.is_none() {
            bail!(Usage("there is nothing to trace; give a command, -p PID or --from FILE".into()));
        }
        self.backend.check(self.is_replay())?;
        if !self.is_launch() && (self.user.is_some() || !self.env.is_empty()) {
            log::warn!("-E and -u have no effect, since no command is launched");
        }
        if self.until.is_some_and(|until| self.since > Some(until)) {
            bail!(Usage("--since is later than --until; swap them".into()));
        }
        Ok(())
    }

    pub fn is_replay(&self) -> bool {
        self.from.is_some()
    }

    pub fn attached_ids(&self) -> Vec<Pid> {
        self.running.ids()
    }

    pub fn is_quiet(&self) -> bool {
        self.quiet > 0
    }

    /// strace runs its command as whoever it runs as, and never loses a call.
    pub fn do_as_strace(&mut self) {
        if self.is_launch() && Identity::behind_sudo().is_some() {
            self.user.get_or_insert("root".into());
        }
        if !self.is_replay() {
            self.backend.prefer_ptrace();
        }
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
        select.check()?;
        if self.follow > 1 && !needs.separates_threads {
            log::warn!(
                "-ff has no effect here; only a stream of events can have a file for each thread"
            );
        }
        let Some(path) = &self.from else {
            return Ok(Opened::Live(Box::new(self.start(select, needs)?)));
        };
        if !select.injections().is_empty() {
            bail!(Usage(
                "a recording cannot be tampered with; give -e inject= a command or -p".into()
            ));
        }
        self.replay(path, select.asked(self.since.map(nanos), self.end().map(nanos)))
    }

    /// Opens the baseline, over the same stretch of time as the subject.
    pub fn open_baseline(&self, path: &Path) -> Result<Opened> {
        if path.as_os_str() == "-" && self.reads_stdin() {
            bail!(Usage(
                "--baseline and --from cannot both be standard input; give one a file".into()
            ));
        }
        self.replay(path, Select::default().asked(None, None)).context("cannot read the baseline")
    }

    pub fn sum_up_baseline(
        &self,
        path: &Path,
        wants: &ModelOptions,
        redaction: Option<Redaction>,
    ) -> Result<Snapshot> {
        let mut model = Model::new(wants.clone(), ());
        self.open_baseline(path)?.redacted(redaction).drain(&mut model, |_, _| {})?;
        Ok(model.snapshot())
    }

    /// The window of time in words, unless it is the whole trace. For a live one, `--duration` leaves
    /// nothing out.
    pub fn describe_window(&self) -> Option<String> {
        let end = self.end().filter(|_| self.is_replay() || self.since.is_some());
        let until = end.map_or("the end".into(), |end| Span(nanos(end)).to_string());
        (self.since.is_some() || end.is_some())
            .then(|| format!("time: only from {} to {until}", Span(self.since())))
    }

    fn replay(&self, path: &Path, asked: Asked) -> Result<Opened> {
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
        reader.until = self.end().map_or(Nanos::MAX, nanos);

        Ok(Opened::Replay {
            reader,
            size,
            renamer: Box::new(self.renamer()),
            coverage: Box::new(Coverage::new(asked)),
        })
    }

    pub fn renamer(&self) -> Renamer {
        Renamer::new(DebugFiles::new(self.debug_dirs.dirs.clone()))
    }

    fn start(&self, select: &Select, needs: Needs) -> Result<Live> {
        let rules = select.injections();
        let scope = Filter { paths: select.paths(), ..needs.scope };
        let mut capture = select.capture(needs.sums_up);
        if !rules.is_empty() && !scope.roles.is_empty() {
            // A wake-up has the role of the waits at its address.
            capture.calls = capture.calls.with_futexes();
        }
        let arbiter = ByFilter::new(scope).filter(|_| !rules.is_empty());
        let injections = Injections { rules, need_verdict: arbiter.is_some() };
        capture.folds_calls = needs.only_totals && select.can_fold_calls();
        capture.follows_births = !needs.ignores_births;
        let options = live::Options {
            capture,
            duration: self.end(),
            samples_memory: needs.sums_up,
            inspects: needs.sums_up,
            polls: select.polls,
            debug_dirs: self.debug_dirs.dirs.clone(),
            max_stacks: None,
            takes_signals: true,
        };
        let target = if let Some(running) = self.running.target() {
            running
        } else {
            Target::Launch(Command {
                env_changes: self.env.clone(),
                stdio: needs.stdio,
                ..Command::new(self.command.clone(), self.user.as_deref())?
            })
        };
        let mut live = self.backend.start(target, options, injections, needs.sums_up)?;
        if let Some(arbiter) = arbiter {
            live.set_arbiter(Box::new(arbiter));
        }
        Ok(live)
    }

    /// The time in the trace at which to stop.
    fn end(&self) -> Option<Duration> {
        let since = self.since.unwrap_or_default();
        self.until.or(self.duration.map(|duration| since.saturating_add(duration)))
    }
}

pub fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}
