//! A trace of running processes, whichever backend takes it.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::holders::{self, HolderSource};
use super::interrupt::{Cause, Interrupt, Interrupted, Signals};
use super::launch::{Child, Command};
use super::process::PidFd;
use super::sampler::Sampler;
use super::tasks::{Orders, TaskSource};
use super::{Clock, Collector, Request, Subject, procfs, remote};
use crate::record::{
    Ending, Fact, Flow, Machine, Nanos, Pid, Record, Sample, SampleKind, Session, Sink, Source,
    StackCopy,
};
use crate::symbols::{DebugFiles, Symbolizer};
use crate::syscall::{Capture, nr};

/// After a stop, Records that are still queued this much later are counted as lost.
const DRAIN_TIME: Duration = Duration::from_millis(450);

pub enum Target {
    Launch(Command),
    Attach(Vec<Pid>),
}

pub struct Options {
    pub capture: Capture,
    pub faults: bool,
    pub buffer_bytes: u32,
    pub duration: Option<Duration>,
    /// Whether to look at resident memory, which makes the program's own mmap calls wait.
    pub samples_memory: bool,
    /// Whether to read its memory from outside: for a census of async tasks, long polls, and lock holders.
    pub inspects: bool,
    /// `--polls`
    pub polls: bool,
    /// Where else to look for debug files.
    pub debug_dirs: Vec<PathBuf>,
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
    postprocessor: Postprocessor,
    is_cut: bool,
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
        let mut argv = Vec::new();
        let (mut child, subject, command) = match target {
            Target::Launch(command) => {
                let child = command.spawn_held()?;
                argv.clone_from(&command.argv);
                let subject = Subject::Launched(child.pid());
                (
                    Some(child),
                    subject,
                    command.argv.iter().map(|arg| arg.as_bytes().to_vec()).collect(),
                )
            }
            Target::Attach(ids) => {
                let mut pids = ids
                    .iter()
                    .map(|&id| Ok(PidFd::to_attach(id)?.pid))
                    .collect::<Result<Vec<_>>>()?;
                let command =
                    pids.first().map(|&pid| procfs::command_line(pid)).unwrap_or_default();
                pids.sort_unstable();
                pids.dedup();
                (None, Subject::Attached(pids), command)
            }
        };
        let interrupt = Interrupt::default();
        let mut timer = None;
        // Before the backend starts, which takes as long as a daemon likes.
        if options.takes_signals {
            let family = child.as_ref().map(|child| child.family.clone());
            timer = Some(interrupt.watch(Signals::block()?, family)?);
        }
        let clock = Clock::start();
        let Options {
            capture,
            faults,
            buffer_bytes,
            duration,
            samples_memory,
            inspects,
            polls,
            debug_dirs,
            ..
        } = options;
        let Capture { string_limit, sample_rate, .. } = capture;
        let mut symbolizer = Symbolizer::new(capture.stacks, DebugFiles::new(debug_dirs));
        let task_orders = Orders::default();
        let mut tasks = TaskSource::new(clock, task_orders.clone(), inspects, polls);
        match &child {
            Some(child) => {
                tasks.prepare_to_launch(child.pid(), &child.program, &argv, &mut symbolizer)
            }
            None => {
                for &pid in subject.pids() {
                    tasks.prepare_to_attach(pid, &mut symbolizer);
                }
            }
        }
        let sees_all_calls = capture.calls.has_every_call();
        let attached = if child.is_some() { Vec::new() } else { subject.pids().to_vec() };
        let left_out = existing_children(&attached);
        let collector = collector(Request {
            subject,
            capture,
            faults,
            buffer_bytes,
            clock,
            stop: interrupt.stop.clone(),
            task_orders,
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
            machine: Machine::this(),
            sample_rate: if visibility.samples { sample_rate } else { 0 },
            sees_cpu_samples: visibility.cpu_samples,
            sees_kernel_samples: visibility.kernel_samples,
            sees_tasks: visibility.tasks,
            sees_polls: polls,
            is_redacted: false,
        };
        let postprocessor = Postprocessor {
            before_exec: child.is_some(),
            session: Some(Box::new(session)),
            zero: 0,
            latest: 0,
            end: duration.and_then(|end| end.as_nanos().try_into().ok()).unwrap_or(Nanos::MAX),
            has_overrun: false,
            stopped: None,
            abandoned: 0,
            symbolizer,
            tasks,
            holders: inspects.then(|| HolderSource::new(clock)),
            sampler: Sampler::new(clock, samples_memory, child.as_ref().map(|child| child.pid())),
        };
        if let Some((timer, duration)) = timer.zip(duration) {
            timer.start(duration);
        }
        if let Some(child) = &mut child {
            child.release()?;
        }
        Ok(Self { collector, child, interrupt, postprocessor, is_cut: false })
    }

    pub fn interrupt(&self) -> Interrupt {
        self.interrupt.clone()
    }

    /// Call once the trace has ended, or its output has failed.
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

/// The live descendants of `attached` that are not attached to themselves.
fn existing_children(attached: &[Pid]) -> Vec<Pid> {
    let mut children: Vec<_> = attached.iter().flat_map(|&pid| procfs::descendants(pid)).collect();
    children.sort_unstable();
    children.dedup();
    children.retain(|&pid| !attached.contains(&pid) && PidFd::to_attach(pid).is_ok());
    children
}

fn note_left_out(children: &[Pid]) {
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
    log::info!("-p leaves out {count}; to trace those too, add -p {}", listed.join(","));
}

impl Source for Live {
    fn pump(&mut self, sink: &mut dyn Sink) -> Result<Flow> {
        let postprocessor = &mut self.postprocessor;
        if matches!(self.interrupt.cause(), Some(Cause::Signal(_))) {
            postprocessor.stopped.get_or_insert_with(Instant::now);
        }
        postprocessor.tasks.collect();
        let is_late = postprocessor.stopped.is_some_and(|since| since.elapsed() > DRAIN_TIME);
        let flow = if is_late {
            self.collector.pump(&mut EventCounter(&mut postprocessor.abandoned))
        } else {
            self.collector.pump(&mut PostprocessingSink { postprocessor, sink })
        };
        let flow = match flow? {
            Flow::Ended(Ending::Exited) if postprocessor.has_overrun => {
                Flow::Ended(Ending::Stopped)
            }
            flow => flow,
        };
        if let Flow::Ended(ending) = flow {
            self.is_cut = ending == Ending::Cut;
            postprocessor.finish(ending, sink)?;
        }
        Ok(flow)
    }
}

/// Stands between a backend and the rest. It drops what came before the command's `execve` or after
/// `--duration`, counts time from the first Record, and adds symbols, tasks and samples from `/proc`.
struct Postprocessor {
    before_exec: bool,
    /// Until the first Record.
    session: Option<Box<Session>>,
    /// The backend's time of that Record. Loading the probes is no part of the trace.
    zero: Nanos,
    latest: Nanos,
    /// Where `--duration` ends the trace. A backend that is busy or blocked stops later than that.
    end: Nanos,
    /// Something happened after `end`, and was left out.
    has_overrun: bool,
    stopped: Option<Instant>,
    abandoned: u64,
    symbolizer: Symbolizer,
    tasks: TaskSource,
    holders: Option<HolderSource>,
    sampler: Sampler,
}

impl Postprocessor {
    #[cold]
    fn begin(&mut self, ts: Nanos, sink: &mut dyn Sink) -> Result<()> {
        let Some(mut session) = self.session.take() else { return Ok(()) };
        self.zero = ts;
        session.started += ts;
        self.symbolizer.pass(&Record::global(0, Fact::Begin(session)), sink)
    }

    fn finish(&mut self, ending: Ending, sink: &mut dyn Sink) -> Result<()> {
        self.begin(0, sink)?;
        self.tasks.finish(self.latest, &mut self.symbolizer, sink)?;
        if self.abandoned > 0 {
            sink.record(&Record::global(
                self.latest,
                Fact::Lost { count: self.abandoned, vital: false },
            ))?;
        }
        sink.record(&Record::global(self.latest, Fact::Finish(ending)))
    }
}

struct PostprocessingSink<'a> {
    postprocessor: &'a mut Postprocessor,
    sink: &'a mut dyn Sink,
}

impl Sink for PostprocessingSink<'_> {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        let postprocessor = &mut *self.postprocessor;
        if postprocessor.before_exec {
            match record.fact {
                Fact::Enter { nr: nr::EXECVE, .. } | Fact::Lost { .. } => {
                    postprocessor.before_exec = false
                }
                _ => return Ok(()),
            }
        }
        if postprocessor.session.is_some() {
            postprocessor.begin(record.ts, self.sink)?;
        }
        let mut ts = record.ts.saturating_sub(postprocessor.zero);
        if ts > postprocessor.end {
            // A loss is reported after the fact, so it may be of events from before the end.
            if !matches!(record.fact, Fact::Tick | Fact::Lost { .. }) {
                postprocessor.has_overrun = true;
                return Ok(());
            }
            ts = postprocessor.end;
        }
        postprocessor.latest = postprocessor.latest.max(ts);
        let Postprocessor { tasks, holders, symbolizer, .. } = postprocessor;
        if let Some(holders) = holders {
            holders.follow(record);
        }
        let shifted = Record { ts, ..record.clone() };
        if let Fact::Asleep { ip, sp, fp } = shifted.fact {
            let Some(bytes) = remote::stack_of_sleeper(record.tid, sp) else { return Ok(()) };
            let sample = Sample { kind: SampleKind::Asleep, call: None, weight: 1 };
            let fact = Fact::RawSample { copy: StackCopy { ip, sp, fp, bytes: &bytes }, sample };
            return tasks.pass(&Record { fact, ..shifted }, symbolizer, self.sink);
        }
        tasks.pass(&shifted, symbolizer, self.sink)?;
        // Other Records come in groups that must stay together.
        if matches!(record.fact, Fact::Tick | Fact::Exit { .. } | Fact::RawSample { .. }) {
            tasks.release(record.ts, ts, symbolizer, self.sink)?;
        }
        // Past the end, the stream no longer shows whether a thread has stayed in its call.
        if let (Fact::Tick, Some(holders), false) =
            (&record.fact, holders, postprocessor.has_overrun)
        {
            holders.tick(
                record.ts,
                tasks,
                &mut holders::Output { ts, symbolizer, sink: self.sink },
            )?;
        }
        postprocessor.sampler.observe(record, ts, self.sink)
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
