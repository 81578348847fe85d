//! Adds censuses of each process's [heap](tracer_heap) to a live trace, whichever backend takes it.

mod breakpoints;
mod names;
mod reading;
mod worker;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use tracer_procfs as procfs;
use tracer_record::{Fact, Nanos, Pid, Raw, RawRecord, Record, Registers, StackCopy, Tid};
use worker::{Known, Seen, Sighting, Watched, Worker};

use crate::Clock;
use crate::pace::Pace;
use crate::pipeline::{Next, Resolver, Stage};

/// A smaller process has no heap to speak of.
const MIN_ANONYMOUS_BYTES: u64 = 2 << 20;
/// The steps of a build come and go, and are not worth a census each.
const MIN_AGE_OF_CHILD: Nanos = 500_000_000;

pub struct HeapSource {
    clock: Clock,
    pace: Pace,
    /// No census is taken before this.
    earliest: Nanos,
    processes: FxHashMap<Pid, Tracked>,
    /// It is started for the first process that needs it.
    worker: Option<Running>,
    /// These wait for the stream, which may lag, to catch up with them.
    held: VecDeque<Sighting>,
}

struct Running {
    news: Sender<Arc<Watched>>,
    sightings: Receiver<Sighting>,
    thread: JoinHandle<()>,
}

#[derive(Default)]
struct Tracked {
    due: Nanos,
    threads: FxHashMap<Tid, (Nanos, Registers)>,
    watched: Option<Arc<Watched>>,
}

impl Drop for Tracked {
    fn drop(&mut self) {
        self.watched.iter().for_each(|it| it.known().threads.clear());
    }
}

impl HeapSource {
    pub fn new(clock: Clock, pace: Pace) -> Self {
        Self {
            clock,
            pace,
            earliest: clock.now() + pace.head_start(),
            processes: FxHashMap::default(),
            worker: None,
            held: VecDeque::new(),
        }
    }

    fn track(&mut self, pid: Pid, tid: Option<Tid>, due: Nanos) {
        let threads = tid.map(|tid| (tid, Default::default())).into_iter().collect();
        self.processes.insert(pid, Tracked { due, threads, watched: None });
    }

    /// Brings what the worker knows of a process up to date, and hands it over once it is large enough.
    #[cold]
    fn measured(
        &mut self,
        at: &Record<'_>,
        anonymous_bytes: u64,
        resolver: Resolver<'_>,
    ) -> Result<()> {
        let is_due =
            |it: &&mut Tracked| it.due.max(self.earliest) <= at.ts && !it.threads.is_empty();
        let Some(tracked) = self.processes.get_mut(&at.pid).filter(is_due) else { return Ok(()) };
        let is_new = tracked.watched.is_none();
        if is_new {
            let memory = (anonymous_bytes >= MIN_ANONYMOUS_BYTES)
                .then(|| procfs::memory(at.pid, at.tid).ok());
            let Some(memory) = memory.flatten() else { return Ok(()) };
            let executable = names::executable(at, resolver.symbolizer);
            let thread_local_bytes = executable
                .and_then(|it| it.read(|elf| Ok(elf.thread_local_bytes())).ok())
                .unwrap_or(0);
            let known = Known { thread_local_bytes, ..Known::default() }.into();
            tracked.watched = Some(Arc::new(Watched { pid: at.pid, memory, known }));
        }
        let Some(watched) = tracked.watched.clone() else { return Ok(()) };
        {
            let mut known = watched.known();
            known.anonymous_bytes = anonymous_bytes;
            known.threads.clone_from(&tracked.threads);
            for tokio in resolver
                .tasks
                .watched(at.pid)
                .filter(|_| known.task_vtables.is_empty())
                .collect::<Vec<_>>()
            {
                let name =
                    |future| tokio.program.future(future).map_or("a future".into(), |it| it.name);
                known.task_vtables.extend(
                    tokio
                        .program
                        .vtables
                        .iter()
                        .map(|(addr, it)| (addr.wrapping_add(tokio.bias), name(it.future))),
                );
            }
        }
        if is_new {
            // A worker that has panicked has said so, and has cost only the censuses.
            let _ = self.worker()?.news.send(watched);
        }
        Ok(())
    }

    fn worker(&mut self) -> Result<&Running> {
        Ok(match &mut self.worker {
            Some(running) => running,
            none => {
                let ((news, to_worker), (from_worker, sightings)) = (channel(), channel());
                let worker = Worker {
                    clock: self.clock,
                    pace: self.pace,
                    news: to_worker,
                    sightings: from_worker,
                };
                let thread =
                    std::thread::Builder::new().name("heaps".into()).spawn(|| worker.run());
                none.insert(Running {
                    news,
                    sightings,
                    thread: thread.context("cannot start a thread")?,
                })
            }
        })
    }

    /// Passes on what was seen up to the time `until`, and dates it `ts`.
    fn release(&mut self, until: Nanos, ts: Nanos, next: &mut impl Next) -> Result<()> {
        self.held.extend(self.worker.iter().flat_map(|it| it.sightings.try_iter()));
        while let Some(Sighting { process, what, .. }) = self.held.pop_front_if(|it| it.ts <= until)
        {
            // It may be of what the process was before an exec.
            let present = self.processes.get(&process.pid).and_then(|it| it.watched.as_ref());
            if !present.is_some_and(|it| Arc::ptr_eq(it, &process)) {
                continue;
            }
            let (at, resolver) = (
                Record { ts, pid: process.pid, tid: process.pid, fact: Fact::Tick },
                next.resolver(),
            );
            match what {
                Seen::Census(census) => {
                    if let Some(allocator) =
                        census.allocator().filter(|_| process.known().allocating.is_none())
                    {
                        let functions =
                            names::allocating_functions(&at, resolver.symbolizer, allocator);
                        process.known().allocating = Some(functions);
                    }
                    names::tell(&at, &process, census, resolver)?
                }
                Seen::Hit { owner, hit } => {
                    let at = Record { tid: hit.tid, ..at };
                    let copy = at.with(StackCopy { registers: hit.registers, bytes: &hit.stack });
                    let stack = resolver.symbolizer.define_sampled(&copy, resolver.sink)?;
                    resolver.sink.record(&at.with(Fact::HeapSite {
                        owner,
                        site: hit.site,
                        stack,
                    }))?
                }
            }
        }
        Ok(())
    }

    /// Waits for the last census.
    pub fn finish(&mut self, ts: Nanos, mut resolver: Resolver<'_>) -> Result<()> {
        let Some(Running { news, sightings, thread }) = self.worker.take() else { return Ok(()) };
        drop(news);
        // A panic there has been printed already.
        let _ = thread.join();
        self.held.extend(sightings.try_iter());
        self.release(Nanos::MAX, ts, &mut resolver)
    }
}

impl Stage for HeapSource {
    #[inline]
    fn record(&mut self, record: &Record<'_>, next: &mut impl Next) -> Result<()> {
        let &Record { ts, pid, tid, .. } = record;
        if matches!(record.fact, Fact::Tick)
            || (matches!(record.fact, Fact::End { .. }) && tid == pid)
        {
            self.release(ts, ts, next)?;
        }
        next.record(record)?;
        match record.fact {
            Fact::Exec { .. } => {
                let is_child = self.processes.get(&pid).is_some_and(|it| it.due > 0);
                self.track(pid, Some(pid), if is_child { ts + MIN_AGE_OF_CHILD } else { 0 })
            }
            Fact::Survey { .. } if !self.processes.contains_key(&pid) => self.track(pid, None, 0),
            Fact::Fork { child_pid, .. } if child_pid != pid => {
                self.track(child_pid, Some(child_pid), ts + MIN_AGE_OF_CHILD)
            }
            Fact::Fork { child_tid: tid, .. } if let Some(it) = self.processes.get_mut(&pid) => {
                _ = it.threads.entry(tid).or_default()
            }
            Fact::Found(_) if let Some(it) = self.processes.get_mut(&pid) => {
                _ = it.threads.entry(tid).or_default()
            }
            Fact::End { .. } if let Some(it) = self.processes.get_mut(&pid) => {
                it.threads.remove(&tid);
                if it.threads.is_empty() {
                    self.processes.remove(&pid);
                }
            }
            Fact::Released => drop(self.processes.remove(&pid)),
            Fact::Footprint(footprint) => {
                self.measured(record, footprint.anonymous_bytes, next.resolver())?
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn raw(&mut self, raw: &RawRecord<'_>, next: &mut impl Next) -> Result<()> {
        if let Raw::Stack { copy, .. } | Raw::Sample { copy, .. } = raw.fact
            && let Some(Tracked { threads, .. }) = self.processes.get_mut(&raw.pid)
            // A survey's stack comes before its thread, and a sample may come after its thread's end.
            && (matches!(raw.fact, Raw::Stack { .. }) || threads.contains_key(&raw.tid))
        {
            threads.insert(raw.tid, (raw.ts, copy.registers));
        }
        next.raw(raw)
    }
}
