//! A trace of running processes, whichever backend takes it.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tracer_procfs as procfs;
use tracer_record::{Backend, Ending, Fact, Flow, OnlyStored, Pid, Record, Session, Sink, Source};
use tracer_symbols::{DebugFiles, Symbolizer};
use tracer_syscall::CaptureSpec;

use super::injection::Arbiter;
use super::interrupt::{Cause, Interrupt, Interrupted, Signals};
use super::launch::{Child, Command};
use super::members::{Members, Scope};
use super::pace::Pace;
use super::pipeline::{PanicProbes, Pipeline};
use super::process::PidFd;
use super::tasks::TaskSource;
use super::{Clock, Collector, Orders, Request, Tracees};

/// After a stop, Records that are still queued this much later are counted as lost.
const DRAIN_TIME: Duration = Duration::from_millis(450);

pub enum Target {
    Launch(Command),
    Attach { pids: Vec<Pid>, with_children: bool },
    Cgroup(PathBuf),
}

pub struct Options {
    pub capture: CaptureSpec,
    pub duration: Option<Duration>,
    /// Whether to count the resident pages of each area.
    pub samples_memory: bool,
    /// Whether to read its memory from outside: for a census of async tasks, long polls, and lock holders.
    pub inspects: bool,
    /// `--polls`
    pub polls: bool,
    /// Where else to look for debug files.
    pub debug_dirs: Vec<PathBuf>,
    /// How many distinct stacks are remembered, where that is to be fewer than usual.
    pub max_stacks: Option<usize>,
    /// Whether signals and `duration` end the trace. A daemon sees to its own signals.
    pub takes_signals: bool,
}

/// How the tracer is to exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TracerExit {
    Status(u8),
    Signal(i32),
}

pub struct Live {
    collector: Box<dyn Collector>,
    child: Option<Child>,
    interrupt: Interrupt,
    pipeline: Pipeline,
    members: Option<Members>,
    /// eBPF follows children though they are not wanted, so the command's end has to stop it.
    ends_with_command: bool,
    is_cut: bool,
    /// When a signal told us to stop, and how many events there was then no time for.
    stopped: Option<Instant>,
    abandoned: u64,
}

impl Live {
    /// Returns with the processes watched, and a launched command running.
    pub fn start(
        target: Target,
        options: Options,
        collector: impl FnOnce(Request) -> Result<Box<dyn Collector>>,
    ) -> Result<Self> {
        ensure!(
            procfs::is_of_our_namespace(),
            "/proc is missing, or belongs to another pid namespace; \
             run the tracer under `unshare --mount-proc`"
        );
        let (mut argv, mut child) = (Vec::new(), None);
        let (attached, scope) = match target {
            Target::Launch(command) => {
                child = Some(command.spawn_held()?);
                argv = command.argv;
                (Vec::new(), None)
            }
            Target::Attach { pids, with_children } => {
                let pids = processes_meant_by(&pids)?;
                (pids.clone(), with_children.then_some(Scope::DescendantsOf(pids)))
            }
            Target::Cgroup(folder) => {
                (vec![first_process_of(&folder)?], Some(Scope::Cgroup(folder)))
            }
        };
        let (tracees, command) = match &child {
            Some(child) => {
                let command = argv.iter().map(|arg| arg.as_bytes().to_vec()).collect();
                (Tracees::Launched(child.pid()), command)
            }
            None => {
                let command = attached.first().map(|&pid| procfs::command_line(pid));
                (Tracees::Attached(attached.clone()), command.unwrap_or_default())
            }
        };
        let interrupt = Interrupt::default();
        let mut timer = None;
        // Watch for signals before the backend starts, which takes as long as a daemon likes.
        if options.takes_signals {
            let family = child.as_ref().map(|child| child.family.clone());
            timer = Some(interrupt.watch(Signals::block()?, family)?);
        }
        let clock = Clock::start();
        let Options { ref capture, inspects, polls, .. } = options;
        let CaptureSpec { string_limit, sample_rate, is_light, .. } = *capture;
        let debug_files = DebugFiles::new(options.debug_dirs.clone());
        let mut symbolizer = Symbolizer::new(capture.stacks, debug_files);
        symbolizer.limit_stacks(options.max_stacks);
        let orders = Orders::default();
        let pace = inspects.then_some(Pace::of(capture));
        let mut tasks = TaskSource::new(clock, orders.clone(), pace, polls);
        match &child {
            Some(child) => {
                tasks.prepare_to_launch(child.pid(), &child.program, &argv, &mut symbolizer)
            }
            None => {
                for &pid in tracees.pids() {
                    tasks.prepare_to_attach(pid, &mut symbolizer);
                }
            }
        }
        let mut panics = (is_light && inspects).then(|| PanicProbes::new(orders.clone()));
        if let Some(panics) = &mut panics {
            for &pid in tracees.pids() {
                let path = child.as_ref().map_or(procfs::executable(pid), |it| it.program.clone());
                panics.probe(pid, &path, &mut symbolizer);
            }
        }
        let sees_all_calls = capture.calls.has_every_call() && !is_light;
        let awaits_more = matches!(scope, Some(Scope::Cgroup(_)));
        let left_out =
            Scope::DescendantsOf(if scope.is_none() { attached.clone() } else { Vec::new() })
                .list();
        let members = scope.map(|scope| Members::new(scope, &attached, orders.clone()));
        let collector = collector(Request {
            tracees,
            capture: capture.clone(),
            clock,
            stop: interrupt.stop.clone(),
            orders: orders.clone(),
            awaits_more,
        });
        let collector = collector.map_err(|error| match interrupt.cause() {
            Some(Cause::Signal(signo)) => Interrupted(signo).into(),
            _ => error,
        })?;
        note_left_out(&left_out);
        let visibility = collector.visibility();
        let session = Session {
            backend: visibility.backend,
            command,
            attached,
            started: clock.started,
            utc_offset: clock.utc_offset(),
            kernel: procfs::kernel_release(),
            cpus: procfs::online_cpus(),
            sees_all_calls,
            sees_switches: visibility.switches,
            sees_wakes: visibility.wakes,
            sees_faults: visibility.faults,
            string_limit,
            machine: tracer_syscall::abi::host_machine(),
            sample_rate: if visibility.samples { sample_rate } else { 0 },
            sees_cpu_samples: visibility.cpu_samples,
            sees_kernel_samples: visibility.kernel_samples,
            sees_tasks: visibility.tasks,
            sees_polls: polls,
            is_redacted: false,
            is_light,
            has_details: capture.details,
            has_callers: capture.callers,
            is_unabridged: capture.unabridged,
            has_dumps: !capture.dumps.is_empty(),
            folds_calls: capture.folds_calls && visibility.backend == Backend::Ebpf,
            has_bursts: capture.has_bursts(),
            probes_panics: is_light && visibility.uprobes,
        };
        let launched = child.as_ref().map(|child| child.pid());
        let pipeline = Pipeline::new(
            session,
            &options,
            (clock, orders),
            launched,
            (tasks, panics, symbolizer),
        );
        if let Some((timer, duration)) = timer.zip(options.duration) {
            timer.start(duration);
        }
        if let Some(child) = &mut child {
            child.release()?;
        }
        Ok(Self {
            collector,
            child,
            interrupt,
            pipeline,
            members,
            ends_with_command: !capture.follows_births && visibility.backend == Backend::Ebpf,
            is_cut: false,
            stopped: None,
            abandoned: 0,
        })
    }

    /// Injections that [need a verdict](crate::injection::Injections::need_verdict) take one.
    pub fn set_arbiter(&mut self, arbiter: Box<dyn Arbiter>) {
        self.pipeline.set_arbiter(arbiter);
    }

    pub fn interrupt(&self) -> Interrupt {
        self.interrupt.clone()
    }

    /// Ends or leaves the command, and says how the tracer is to exit. Call this once the trace has
    /// ended, or its output has failed.
    pub fn conclude(self) -> TracerExit {
        let Self { collector, child, interrupt, is_cut, .. } = self;
        interrupt.mark_trace_over();
        let reaped = collector.reaped();
        drop(collector);
        // The program is not to suffer for a failure of ours.
        if is_cut && interrupt.cause().is_none() {
            if let Some(child) = child.filter(|child| !child.has_exited()) {
                log::warn!("process {} runs on untraced", child.pid());
            }
            return TracerExit::Status(1);
        }
        let Some(child) = child else { return TracerExit::Status(0) };
        // A command that we have had to end has no status of its own to pass on.
        if interrupt.cause() == Some(Cause::Finished) && child.family.terminate() {
            return TracerExit::Status(0);
        }
        match (reaped.or_else(|| child.reap()), interrupt.cause()) {
            (Some(status), _) if libc::WIFSIGNALED(status) => {
                TracerExit::Signal(libc::WTERMSIG(status))
            }
            (Some(status), _) => TracerExit::Status(libc::WEXITSTATUS(status) as u8),
            (None, Some(Cause::Signal(signo))) if child.has_exited() => TracerExit::Signal(signo),
            (None, Some(Cause::Signal(signo))) => {
                log::warn!("process {} outlived the signal, and runs on untraced", child.pid());
                TracerExit::Signal(signo)
            }
            (None, _) => {
                child.family.terminate();
                TracerExit::Status(0)
            }
        }
    }
}

/// The processes that `ids` stand for, each of which may be a thread's. The first stays first.
fn processes_meant_by(ids: &[Pid]) -> Result<Vec<Pid>> {
    let mut pids = Vec::new();
    for &id in ids {
        let pid = PidFd::to_attach(id)?.pid;
        if !pids.contains(&pid) {
            pids.push(pid);
        }
    }
    Ok(pids)
}

fn first_process_of(cgroup: &Path) -> Result<Pid> {
    let mut pids = Scope::Cgroup(cgroup.into()).list().into_iter();
    pids.find(|&pid| PidFd::to_attach(pid).is_ok()).with_context(|| {
        format!("the cgroup {} has no process that we can see; start it first", cgroup.display())
    })
}

fn note_left_out(children: &BTreeSet<Pid>) {
    const MOST_LISTED: usize = 16;
    if children.is_empty() {
        return;
    }
    let count = match children.len() {
        1 => "1 existing child process".into(),
        count => format!("{count} existing child processes"),
    };
    let mut listed: Vec<_> = children.iter().take(MOST_LISTED).map(Pid::to_string).collect();
    if children.len() > MOST_LISTED {
        listed.push("...".into());
    }
    log::info!(
        "-p leaves out {count}; to trace those too, add --children, or -p {}",
        listed.join(",")
    );
}

impl Source for Live {
    fn pump(&mut self, sink: &mut dyn Sink) -> Result<Flow> {
        let pipeline = &mut self.pipeline;
        if matches!(self.interrupt.cause(), Some(Cause::Signal(_))) {
            self.stopped.get_or_insert_with(Instant::now);
        }
        if self.ends_with_command && self.child.as_ref().is_some_and(|child| child.has_exited()) {
            self.interrupt.stop.request();
        }
        if let Some(members) = &mut self.members {
            members.look_if_due(|pid| pipeline.follows(pid));
        }
        let flow = if self.stopped.is_some_and(|since| since.elapsed() > DRAIN_TIME) {
            self.collector.pump(&mut OnlyStored(EventCounter(&mut self.abandoned)))
        } else {
            self.collector.pump(&mut pipeline.before(sink))
        };
        let flow = match flow? {
            Flow::Ended(Ending::Exited) if pipeline.has_overrun() => Flow::Ended(Ending::Stopped),
            flow => flow,
        };
        if let Flow::Ended(ending) = flow {
            self.is_cut = ending == Ending::Cut;
            pipeline.finish(ending, self.abandoned, sink)?;
        }
        Ok(flow)
    }
}

struct EventCounter<'a>(&'a mut u64);

impl Sink for EventCounter<'_> {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        *self.0 += match record.fact {
            Fact::Lost { count, .. } => count,
            ref fact => fact.is_event().into(),
        };
        Ok(())
    }
}
