//! Adds async tasks to a live trace, whichever backend takes it.
//!
//! At each exec or attach it looks for a runtime in the executable, and tells the backend where to
//! read the running task. From then on it names those tasks, and merges in what the [census](census)
//! and the watch on [long polls](long_polls) find.
//!
//! The running task is one word of tokio's thread-local context, whose layout is checked against the
//! binary's own code. A worker is itself a blocking task, so its first calls carry that id. A census
//! that the running program has torn is dropped. tokio 1.38 and later are tested, in debug, release
//! and fat LTO builds, with both runtimes, `spawn_blocking`, `LocalSet` and several runtimes in one
//! process.

mod census;
mod long_polls;
mod naming;
mod process;
mod programs;
mod timeouts;
mod watched;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use naming::Naming;
use process::AsyncProcess;
use programs::Programs;
use rustc_hash::FxHashMap;
use tracer_record::escape::Escaped;
use tracer_record::{Area, Backing, Fact, Nanos, Pid, Record, Sink};
use tracer_symbols::Symbolizer;
pub use watched::{Pace, Watched};
use watched::{Sighting, Watchers};

use super::{Clock, Orders};
use crate::runtimes::tokio::RuntimeThread;

pub struct TaskSource {
    clock: Clock,
    /// The pace of the census and of the watch on long polls, if those are wanted.
    pace: Option<Pace>,
    programs: Programs,
    /// The path of each process's executable, from its exec or survey until that file's code is
    /// listed. With it is how many threads are known so far.
    expected: FxHashMap<Pid, (Vec<u8>, u32)>,
    processes: FxHashMap<Pid, AsyncProcess>,
    naming: Naming,
    /// The watchers are started for the first process that needs them.
    watchers: Option<Watchers>,
    /// These wait for the stream, which may lag, to catch up with them.
    held: VecDeque<Sighting>,
    serials: u64,
}

impl TaskSource {
    pub fn new(clock: Clock, orders: Orders, pace: Option<Pace>, wants_polls: bool) -> Self {
        let (expected, processes, naming, held) = Default::default();
        let programs = Programs::new(orders, wants_polls);
        Self {
            clock,
            pace,
            programs,
            expected,
            processes,
            naming,
            watchers: None,
            held,
            serials: 0,
        }
    }

    /// Studies the program before the backend starts, so that even the first event has its task.
    pub fn prepare_to_launch(
        &mut self,
        pid: Pid,
        program: &Path,
        argv: &[OsString],
        symbolizer: &mut Symbolizer,
    ) {
        for path in std::iter::once(program.into()).chain(programs::named_in(argv)) {
            if let Some(file) = symbolizer.program_at_path(std::process::id(), &path) {
                self.programs.prepare(pid, &file, &path);
            }
        }
    }

    pub fn prepare_to_attach(&mut self, pid: Pid, symbolizer: &mut Symbolizer) {
        if let Some(file) = symbolizer.program_at_path(pid, &executable_of(pid)) {
            self.programs.prepare(pid, &file, &executable_of(pid));
        }
    }

    /// Gives `record` to the symbolizer, with all that is to be said of tasks before and after it.
    #[inline]
    pub fn pass(
        &mut self,
        record: &Record<'_>,
        symbolizer: &mut Symbolizer,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        match &record.fact {
            Fact::Exec { path, .. } => {
                self.forget(record.pid);
                self.expected.insert(record.pid, (path.to_vec(), 1));
            }
            Fact::Survey { .. } => match self.processes.get_mut(&record.pid) {
                Some(process) => process.live_threads = 0,
                None => {
                    let path = executable_of(record.pid).read_link().unwrap_or_default();
                    self.expected.insert(record.pid, (path.into_os_string().into_vec(), 0));
                }
            },
            Fact::Mapped(area) => {
                symbolizer.pass(record, sink)?;
                return self.mapped(record, area, symbolizer, sink);
            }
            // What a forked child has in its thread-locals is its parent's.
            Fact::InTask { .. } | Fact::TaskStep { .. }
                if !self.processes.contains_key(&record.pid) =>
            {
                return Ok(());
            }
            Fact::Tick => self.programs.expire(symbolizer),
            Fact::End { .. } if record.tid == record.pid => drop(self.expected.remove(&record.pid)),
            _ => {}
        }
        if self.processes.is_empty() {
            return symbolizer.pass(record, sink);
        }
        self.pass_among_tasks(record, symbolizer, sink)
    }

    fn pass_among_tasks(
        &mut self,
        record: &Record<'_>,
        symbolizer: &mut Symbolizer,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let &Record { pid, tid, .. } = record;
        match record.fact {
            Fact::Found(ref found) => {
                let process = self.processes.get_mut(&pid);
                if let Some((thread, task)) = process.and_then(|process| process.found(tid, found))
                {
                    self.entered(record, thread, sink)?;
                    if let Some(fact) = task {
                        symbolizer.pass(record, sink)?;
                        return self.pass_among_tasks(
                            &Record { fact, ..*record },
                            symbolizer,
                            sink,
                        );
                    }
                }
            }
            Fact::Fork { child_pid, .. } => self.forked(pid, child_pid),
            Fact::End { .. }
                if self.processes.get_mut(&pid).is_some_and(|it| it.thread_ended(tid)) =>
            {
                self.forget(pid);
            }
            Fact::Released => self.forget(pid),
            Fact::InTask { .. } | Fact::TaskStep { .. } => {
                if let Some(process) = self.processes.get_mut(&pid) {
                    process.announce(record, sink)?;
                }
            }
            _ => {}
        }
        symbolizer.pass(record, &mut self.naming(sink))
    }

    /// Returns what takes the symbolizer's Records, and learns from their stacks which future a task is.
    pub fn naming<'a>(&'a mut self, sink: &'a mut dyn Sink) -> impl Sink {
        self.naming.before(&self.programs, &mut self.processes, sink)
    }

    fn mapped(
        &mut self,
        record: &Record<'_>,
        area: &Area<'_>,
        symbolizer: &mut Symbolizer,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let (pid, Backing::File { path, .. }) = (record.pid, area.backing) else { return Ok(()) };
        if !area.prot.executable()
            || self.expected.get(&pid).is_none_or(|(expected, _)| expected != path)
        {
            return Ok(());
        }
        let live_threads = self.expected.remove(&pid).map_or(0, |(_, threads)| threads);
        let Some((file, bias)) = symbolizer.program_at(record, area.range.start) else {
            return Ok(());
        };
        match self.programs.prepare(pid, &file, &executable_of(pid)) {
            Some(Ok(program)) => {
                self.processes.insert(pid, AsyncProcess::new(program, bias, live_threads));
                Ok(())
            }
            Some(Err(hidden)) => {
                if self.pace.is_none() {
                    log::info!("tasks are not visible in {}: {}", Escaped(path), hidden.why);
                }
                sink.record(&Record { fact: process::hidden(hidden), ..*record })
            }
            None => Ok(()),
        }
    }

    /// The thread of `record` has entered a runtime.
    pub fn entered(
        &mut self,
        record: &Record<'_>,
        thread: RuntimeThread,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let Some(process) = self.processes.get_mut(&record.pid) else { return Ok(()) };
        if let Some(pace) = self.pace
            && !process.has_runtime
        {
            self.serials += 1;
            if let Some(watched) = process.watch(self.serials, record) {
                let watchers = match &mut self.watchers {
                    Some(watchers) => watchers,
                    none => none.insert(Watchers::start(self.clock, pace)?),
                };
                watchers.change(|all| all.push(watched));
            }
        }
        process.entered(record, thread, sink)
    }

    fn forked(&mut self, pid: Pid, child_pid: Pid) {
        let Some(parent) = self.processes.get_mut(&pid) else { return };
        if child_pid == pid {
            parent.live_threads += 1;
        } else if let Some(child) = parent.forked() {
            self.processes.insert(child_pid, child);
        }
    }

    fn forget(&mut self, pid: Pid) {
        if self.processes.remove(&pid).is_some() {
            self.programs.process_gone(pid);
            if let Some(watchers) = &self.watchers {
                watchers.change(|all| all.retain(|watched| watched.pid != pid));
            }
        }
    }

    /// What it takes to read the tasks of a process, if a census is taken of them.
    pub fn watched(&self, pid: Pid) -> Option<&Arc<Watched>> {
        self.processes.get(&pid)?.watched.as_ref()
    }

    /// Takes in what the watchers have seen. Call this between batches of the backend's Records.
    pub fn collect(&mut self) {
        self.held.extend(self.watchers.iter().flat_map(|watchers| watchers.sightings.try_iter()));
    }

    /// Passes on what was seen up to the time `until`, and dates it `ts`.
    #[inline]
    pub fn release(
        &mut self,
        until: Nanos,
        ts: Nanos,
        symbolizer: &mut Symbolizer,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        while let Some(sighting) = self.held.pop_front_if(|sighting| sighting.ts <= until) {
            if let Some(process) = self.processes.get_mut(&sighting.process.pid) {
                process.tell(sighting, ts, symbolizer, sink)?;
            }
        }
        Ok(())
    }

    /// Takes the last census.
    pub fn finish(
        &mut self,
        ts: Nanos,
        symbolizer: &mut Symbolizer,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        if let Some(watchers) = &mut self.watchers {
            watchers.stop();
        }
        self.collect();
        self.held.retain(Sighting::is_census);
        self.release(Nanos::MAX, ts, symbolizer, sink)
    }
}

fn executable_of(pid: Pid) -> PathBuf {
    format!("/proc/{pid}/exe").into()
}
