//! Follows the memory maps in a light trace, which sees no call change them.
//!
//! Reading a process's `maps` holds up its own mmap calls, so that is done only when its size has
//! changed, and ever more rarely. But a stack in code that is not known yet cannot wait.

use std::os::unix::ffi::OsStringExt;

use anyhow::Result;
use rustc_hash::FxHashMap;
use tracer_procfs::{self as procfs, Maps};
use tracer_record::{Fact, Nanos, Pid, Raw, RawRecord, Record, Sink, Tid};

use super::{Next, Resolver, Stage};
use crate::survey::memory_map;
use crate::{Clock, TICK};

/// Reading maps may take one part in this many of the time.
const PAUSE_PER_READ_COST: u64 = 500;
const MAX_PAUSE: Nanos = 2_000_000_000;

pub struct Remapper {
    clock: Clock,
    processes: FxHashMap<Pid, MappedProcess>,
    next_round: Nanos,
}

#[derive(Clone, Default)]
struct MappedProcess {
    /// The process's executable, by the stream. We run behind the program, which may be another by now.
    executable: Vec<u8>,
    /// The sizes of all the process's areas and of its data, when its maps were last read.
    sizes: Option<(u64, u64)>,
    /// Whether the process has been looked at since the last tick.
    is_fresh: bool,
    pause: Nanos,
    due: Nanos,
}

impl Stage for Remapper {
    fn record(&mut self, record: &Record<'_>, next: &mut impl Next) -> Result<()> {
        let &Record { ts, pid, ref fact, .. } = record;
        match *fact {
            Fact::Exec { path, .. } => self.watch(pid, path.into()),
            Fact::Survey { .. } => self.watch(pid, executable_of(pid).unwrap_or_default()),
            Fact::Fork { child_pid, .. } if child_pid != pid => {
                let parent = self.processes.get(&pid).cloned().unwrap_or_default();
                self.processes.insert(child_pid, parent);
            }
            Fact::Tick => self.look_at_all(ts, &mut next.resolver())?,
            _ => {}
        }
        next.record(record)
    }

    fn raw(&mut self, raw: &RawRecord<'_>, next: &mut impl Next) -> Result<()> {
        let &RawRecord { ts, pid, tid, ref fact } = raw;
        match fact {
            Raw::Stack { copy, .. } | Raw::Sample { copy, .. } => {
                let mut resolver = next.resolver();
                if !resolver.symbolizer.knows_code_at(pid, copy.registers.ip) {
                    self.look(ts, pid, tid, &mut resolver)?;
                }
            }
            // One library may take the place of another of the same size.
            Raw::CodeTouched(_) => {
                self.processes.entry(pid).and_modify(|watched| watched.sizes = None);
            }
            Raw::Asleep(_)
            | Raw::AsleepIn { .. }
            | Raw::RuntimeThread { .. }
            | Raw::Interrupted { .. }
            | Raw::WholeCall { .. }
            | Raw::Exchange(_)
            | Raw::Panic { .. }
            | Raw::Listed { .. } => {}
        }
        next.raw(raw)
    }
}

impl Remapper {
    pub fn new(clock: Clock) -> Self {
        Self { clock, processes: FxHashMap::default(), next_round: 0 }
    }

    fn watch(&mut self, pid: Pid, executable: Vec<u8>) {
        self.processes.insert(pid, MappedProcess { executable, ..MappedProcess::default() });
    }

    fn look_at_all(&mut self, ts: Nanos, resolver: &mut Resolver<'_>) -> Result<()> {
        self.processes.retain(|&pid, _| resolver.symbolizer.follows(pid));
        let began = self.clock.now();
        if began >= self.next_round {
            let due = self.processes.iter().filter(|(_, watched)| watched.due <= began);
            let mut due: Vec<_> = due.map(|(&pid, _)| pid).collect();
            due.sort_unstable();
            for pid in due {
                self.look(ts, pid, pid, resolver)?;
            }
            self.next_round =
                began + ((self.clock.now() - began) * PAUSE_PER_READ_COST).min(MAX_PAUSE);
        }
        for watched in self.processes.values_mut() {
            watched.is_fresh = false;
        }
        Ok(())
    }

    fn look(&mut self, ts: Nanos, pid: Pid, tid: Tid, resolver: &mut Resolver<'_>) -> Result<()> {
        let Some(watched) = self.processes.get_mut(&pid).filter(|watched| !watched.is_fresh) else {
            return Ok(());
        };
        // A thread that has ended has no memory, though its process may.
        let with_sizes = |tid| Some((tid, procfs::mapped_sizes(tid)?));
        let Some((tid, sizes)) = with_sizes(tid).or_else(|| with_sizes(pid)) else { return Ok(()) };
        watched.is_fresh = true;
        if watched.sizes.replace(sizes) == Some(sizes) {
            return Ok(());
        }
        watched.pause = (2 * watched.pause).clamp(TICK, MAX_PAUSE);
        watched.due = self.clock.now() + watched.pause;

        let maps = Maps::read(tid);
        let map = memory_map(tid, &maps);
        // The kernel adds " (deleted)" to the name of one that has been replaced since.
        let is_the_same =
            executable_of(tid).is_some_and(|now| now.starts_with(&watched.executable));
        if map.areas.is_empty() || !is_the_same {
            return Ok(());
        }
        resolver.record(&Record { ts, pid, tid: pid, fact: Fact::Remapped(map.into()) })
    }
}

fn executable_of(tid: Tid) -> Option<Vec<u8>> {
    Some(std::fs::read_link(tracer_procfs::executable(tid)).ok()?.into_os_string().into_vec())
}
