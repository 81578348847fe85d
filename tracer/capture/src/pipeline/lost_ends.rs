//! Ends the threads whose own `End` was lost.
//!
//! The survey that follows a loss lists only the processes that are still there, and waits for a calm
//! that may never come. So after a vital loss, the kernel is asked about each thread that the stream
//! has not shown to end. A thread's `End` comes before it goes, so once the stream has caught up with
//! that question, a thread that had gone and has had no `End` never will.

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::signal::kill;
use rustc_hash::FxHashMap;
use tracer_procfs as procfs;
use tracer_record::{Fact, LOST_STATUS, Nanos, Pid, Record, Tid};

use super::{Next, Stage};
use crate::Clock;

/// While a loss goes on, asking may take one part in this many of the time.
const PAUSE_PER_SCAN_COST: u64 = 100;
/// A thread's `End` may be lost a while before the thread has gone, as it frees its memory.
const MAX_EXIT_DURATION: Nanos = 3_000_000_000;
/// The field of `/proc/PID/stat`.
const STATE: usize = 3;

pub struct LostEnds {
    clock: Clock,
    /// The threads that have not been seen to end, with the process of each.
    live: FxHashMap<Tid, Pid>,
    /// Until this time there is reason to ask the kernel.
    suspect_until: Nanos,
    next_look: Nanos,
    /// The threads that had gone by `looked`.
    gone: Vec<Tid>,
    looked: Nanos,
}

impl Stage for LostEnds {
    #[inline]
    fn record(&mut self, record: &Record<'_>, next: &mut impl Next) -> Result<()> {
        for end in self.follow(record) {
            next.record(&end)?;
        }
        next.record(record)
    }
}

impl LostEnds {
    pub fn new(clock: Clock) -> Self {
        let (live, gone) = Default::default();
        Self { clock, live, suspect_until: 0, next_look: 0, gone, looked: 0 }
    }

    /// Returns the Records that must come before `record`.
    #[inline]
    fn follow(&mut self, record: &Record<'_>) -> Vec<Record<'static>> {
        let &Record { ts, pid, tid, ref fact } = record;
        match *fact {
            Fact::Fork { child_pid, child_tid } => self.add(child_pid, child_tid),
            Fact::Found(_) => self.add(pid, tid),
            // Its birth may have been lost too.
            Fact::Enter { .. } if ts < self.suspect_until => drop(self.live.insert(tid, pid)),
            Fact::Exec { .. } => {
                self.live.retain(|_, of| *of != pid);
                self.add(pid, pid);
            }
            Fact::End { .. } => drop(self.live.remove(&tid)),
            Fact::Released => self.live.retain(|_, of| *of != pid),
            Fact::Lost { vital: true, .. } => {
                self.suspect_until = ts.saturating_add(MAX_EXIT_DURATION)
            }
            Fact::Survey { .. } => return self.before_survey(ts, pid),
            Fact::Tick => return self.tick(ts),
            _ => {}
        }
        Vec::new()
    }

    fn add(&mut self, pid: Pid, tid: Tid) {
        self.live.insert(tid, pid);
        self.gone.retain(|&gone| gone != tid);
    }

    /// Those who count a process's threads start again at its survey, so none may end after that which
    /// it does not list. One that it does list, and that has gone since, is simply found anew.
    #[cold]
    fn before_survey(&mut self, ts: Nanos, pid: Pid) -> Vec<Record<'static>> {
        let known = self.live.extract_if(|_, of| *of == pid);
        let mut gone: Vec<_> =
            known.map(|(tid, _)| tid).filter(|&tid| has_gone(pid, tid)).collect();
        // The process has lived on, and must not seem to end for a moment.
        gone.retain(|&tid| tid != pid);
        gone.sort_unstable();
        gone.into_iter().map(|tid| end(ts, pid, tid)).collect()
    }

    fn tick(&mut self, ts: Nanos) -> Vec<Record<'static>> {
        if ts < self.looked {
            return Vec::new();
        }
        let unended = self.gone.drain(..).filter_map(|tid| Some((self.live.remove(&tid)?, tid)));
        let ends = unended.map(|(pid, tid)| end(ts, pid, tid)).collect();
        // A stream that lags is looked after once more when it has caught up with the loss.
        if self.looked < self.suspect_until && ts >= self.next_look {
            let began = self.clock.now();
            let gone = self.live.iter().filter(|&(&tid, &pid)| has_gone(pid, tid));
            self.gone.extend(gone.map(|(&tid, _)| tid));
            self.gone.sort_unstable();
            self.looked = self.clock.now();
            self.next_look = self.looked + (self.looked - began) * PAUSE_PER_SCAN_COST;
        }
        ends
    }
}

fn end(ts: Nanos, pid: Pid, tid: Tid) -> Record<'static> {
    Record { ts, pid, tid, fact: Fact::End { status: LOST_STATUS } }
}

/// A leader stays as a zombie until it is reaped. The null signal finds any thread, whatever `/proc` hides.
fn has_gone(pid: Pid, tid: Tid) -> bool {
    kill(nix::unistd::Pid::from_raw(tid as i32), None) == Err(Errno::ESRCH)
        || (tid == pid && procfs::stat::<char>(pid, STATE) == Some('Z'))
}
