//! Adds async tasks to a live trace, whichever backend takes it.
//!
//! At each exec or attach it looks for a runtime in the executable, and tells the backend where to
//! read the running task. It does the same for each [library](libraries). From then on it names those tasks, and merges in what the [census](census)
//! and the watch on [long polls](long_polls) find.
//!
//! The running task is one word of tokio's thread-local context, whose layout is checked against the
//! binary's own code. A worker is itself a blocking task, so its first calls carry that id. A census
//! that the running program has torn is dropped. tokio 1.38 and later are tested, in debug, release
//! and fat LTO builds, with both runtimes, `spawn_blocking`, `LocalSet` and several runtimes in one
//! process.

mod block_on;
mod census;
mod libraries;
mod long_polls;
mod naming;
mod process;
mod programs;
mod relations;
mod timeouts;
mod watched;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use block_on::SeenRegisters;
use libraries::Libraries;
use naming::Naming;
use process::{AsyncProcess, Tokio};
use programs::Programs;
use rustc_hash::FxHashMap;
use tracer_ebpf::tokio::MAX_TOKIOS;
use tracer_procfs as procfs;
use tracer_record::escape::Escaped;
use tracer_record::{
    Area, Backing, Fact, Nanos, Pid, Raw, RawRecord, Record, SampleKind, Sink, Tid,
};
use tracer_symbols::Symbolizer;
pub use watched::Watched;
use watched::{Sighting, Watchers};

use super::{Clock, Orders};
use crate::pace::Pace;
use crate::remote::ThreadMemory;
use crate::runtimes::tokio::{Hidden, RuntimeThread};

pub struct TaskSource {
    clock: Clock,
    /// The pace of the census and of the watch on long polls, if those are wanted.
    pace: Option<Pace>,
    programs: Programs,
    /// The path of each process's executable, from its exec or survey until that file's code is
    /// listed.
    expected: FxHashMap<Pid, Vec<u8>>,
    processes: FxHashMap<Pid, AsyncProcess>,
    libraries: Libraries,
    naming: Naming,
    /// The watchers are started for the first process that needs them.
    watchers: Option<Watchers>,
    /// These wait for the stream, which may lag, to catch up with them.
    held: VecDeque<Sighting>,
    serials: u64,
    /// Those of each thread of a process that has a census.
    registers: FxHashMap<Tid, SeenRegisters>,
}

impl TaskSource {
    pub fn new(clock: Clock, orders: Orders, pace: Option<Pace>, wants_polls: bool) -> Self {
        let (expected, processes, libraries, naming, held) = Default::default();
        let programs = Programs::new(orders, wants_polls);
        Self {
            clock,
            pace,
            programs,
            expected,
            processes,
            libraries,
            naming,
            watchers: None,
            held,
            serials: 0,
            registers: FxHashMap::default(),
        }
    }

    pub fn pace(&self) -> Option<Pace> {
        self.pace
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
                self.programs.prepare(pid, &file, Some(&path));
            }
        }
    }

    pub fn prepare_to_attach(&mut self, pid: Pid, symbolizer: &mut Symbolizer) {
        if let Some(file) = symbolizer.program_at_path(pid, &procfs::executable(pid)) {
            self.programs.prepare(pid, &file, Some(&procfs::executable(pid)));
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
                self.expected.insert(record.pid, path.to_vec());
            }
            Fact::Survey { .. } if !self.processes.contains_key(&record.pid) => {
                let path = procfs::executable(record.pid).read_link().unwrap_or_default();
                self.expected.insert(record.pid, path.into_os_string().into_vec());
            }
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
            Fact::Tick => {
                self.programs.expire(symbolizer);
                for (pid, _, addr) in self.libraries.unseen(symbolizer) {
                    self.look_at_library(
                        &Record { pid, tid: pid, fact: Fact::Tick, ..*record },
                        addr,
                        symbolizer,
                        sink,
                    )?;
                }
            }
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
            Fact::Fork { child_pid, .. } if child_pid != pid => {
                let child = self.processes.get(&pid).and_then(AsyncProcess::forked);
                self.processes.extend(child.map(|child| (child_pid, child)));
            }
            Fact::End { .. } => {
                self.registers.remove(&tid);
                self.processes.get_mut(&pid).into_iter().for_each(|it| it.thread_ended(tid));
                symbolizer.pass(record, sink)?;
                if !symbolizer.follows(pid) {
                    self.forget(pid);
                }
                return Ok(());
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

    #[inline]
    pub fn note_registers(&mut self, raw: &RawRecord<'_>) {
        let seen = match raw.fact {
            Raw::Stack { copy, saved } => (copy.registers, saved),
            Raw::Sample { copy, sample } if sample.kind == SampleKind::Call => {
                (copy.registers, None)
            }
            Raw::Asleep(registers) => (registers, None),
            _ => return,
        };
        if self.pace.is_some() && self.processes.contains_key(&raw.pid) {
            let known = self.registers.entry(raw.tid).or_insert(seen);
            if seen.1.is_some() || known.0 != seen.0 {
                *known = seen;
            }
        }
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
            || self.expected.get(&pid).is_none_or(|expected| expected != path)
        {
            return Ok(());
        }
        self.expected.remove(&pid);
        let Some((file, bias)) = symbolizer.program_at(record, area.range.start) else {
            return Ok(());
        };
        let module = file.binary.id;
        self.libraries.mark_seen(pid, module);
        match self.programs.prepare(pid, &file, Some(&procfs::executable(pid))) {
            Some(Ok(program)) => {
                let tokio = Tokio { module, program, bias, watched: None };
                self.processes.insert(pid, AsyncProcess::new(tokio));
                Ok(())
            }
            Some(Err(hidden)) => self.tell_hidden(record, path, hidden, sink),
            None => Ok(()),
        }
    }

    fn tell_hidden(
        &self,
        record: &Record<'_>,
        path: &[u8],
        hidden: Hidden,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        // A Record of this would hide the tasks that are seen.
        let has_others = self.processes.contains_key(&record.pid);
        if self.pace.is_none() || has_others {
            log::info!("tasks are not visible in {}: {}", Escaped(path), hidden.why);
        }
        if has_others {
            Ok(())
        } else {
            sink.record(&Record { fact: process::hidden(hidden), ..*record })
        }
    }

    /// The process of `at` has Rust code at `addr` that has not been looked at.
    fn look_at_library(
        &mut self,
        at: &Record<'_>,
        addr: u64,
        symbolizer: &mut Symbolizer,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let Some((file, bias)) = symbolizer.program_at(at, addr) else { return Ok(()) };
        let (pid, module, path) = (at.pid, file.binary.id, &file.binary.path);
        let index = self.processes.get(&pid).map_or(0, |process| process.tokios.len());
        // Probes of polls do not tell one tokio from another.
        let to_probe = (index == 0).then(|| {
            PathBuf::from(OsString::from_vec(
                [format!("/proc/{pid}/root").as_bytes(), path].concat(),
            ))
        });
        let program = match self.programs.prepare(pid, &file, to_probe.as_deref()) {
            Some(Ok(program)) if program.is_library() && index < MAX_TOKIOS => program,
            other => {
                self.libraries.mark_seen(pid, module);
                let too_many = || Hidden {
                    why: format!("the process has more than {MAX_TOKIOS} copies of tokio"),
                };
                let hidden =
                    other.and_then(|it| it.map_or_else(Some, |it| it.is_library().then(too_many)));
                return hidden.map_or(Ok(()), |hidden| self.tell_hidden(at, path, hidden, sink));
            }
        };
        // Until the loader has linked it, it is looked at again at each tick.
        let Some(program) = program.in_process(bias, &ThreadMemory(pid)) else { return Ok(()) };
        self.libraries.mark_seen(pid, module);
        self.programs.set_library(pid, index, Some(program.layout));

        let (tokio, threads) = (
            Tokio { module, program: program.into(), bias, watched: None },
            libraries::sleeping_threads(pid),
        );
        match self.processes.get_mut(&pid) {
            Some(process) => process.tokios.push(tokio),
            None => drop(self.processes.insert(pid, AsyncProcess::new(tokio))),
        }
        for (tid, thread) in threads {
            if let (_, true) = self.processes[&pid].task_of(tid, thread) {
                self.entered(&Record { tid, fact: Fact::Tick, ..*at }, thread, sink)?;
            }
        }
        Ok(())
    }

    /// The thread of `record` has entered a runtime.
    pub fn entered(
        &mut self,
        record: &Record<'_>,
        thread: RuntimeThread,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let Some(process) = self.processes.get_mut(&record.pid) else { return Ok(()) };
        while let Some(pace) = self.pace
            && let Some(watched) = process.watch(self.serials, record)
        {
            self.serials += 1;
            let watchers = match &mut self.watchers {
                Some(watchers) => watchers,
                none => none.insert(Watchers::start(self.clock, pace)?),
            };
            watchers.change(|all| all.push(watched));
        }
        process.entered(record, thread, sink)
    }

    fn forget(&mut self, pid: Pid) {
        self.libraries.forget(pid);
        if let Some(process) = self.processes.remove(&pid) {
            for (index, _) in
                process.tokios.iter().enumerate().filter(|(_, it)| it.program.is_library())
            {
                self.programs.set_library(pid, index, None);
            }
            self.programs.process_gone(pid);
            if let Some(watchers) = &self.watchers {
                watchers.change(|all| all.retain(|watched| watched.pid != pid));
            }
        }
    }

    /// What it takes to read the tasks of a process, if a census is taken of them.
    pub fn watched(&self, pid: Pid) -> impl Iterator<Item = &Arc<Watched>> {
        self.processes.get(&pid).into_iter().flat_map(AsyncProcess::watched)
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
            if sighting.is_census() {
                block_on::unwind_sleepers(
                    &sighting.process,
                    &self.registers,
                    &Record::global(ts, Fact::Tick),
                    symbolizer,
                );
            }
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
