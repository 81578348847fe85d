//! Stop-the-world pauses, seen from outside.
//!
//! One thread runs while several wait on one condvar, and then it wakes them all. An idle pool and
//! its producer look like that too. The difference is the handshake: before a pause, the thread
//! waits until the others tell it that they have stopped.

use std::collections::BTreeMap;

use crate::model::snapshot::Pause;
use crate::model::{Model, Role, View};
use crate::record::{Nanos, Record};

const MAX_CONDVARS: usize = 64;
const MAX_PAUSES: usize = 10_000;
const SHORTEST: Nanos = 100_000;

#[derive(Default)]
pub struct Broadcasts(BTreeMap<u64, Condvar>);

#[derive(Default)]
struct Condvar {
    broadcasts: u64,
    handshakes: u64,
    pauses: Vec<Pause>,
}

impl Broadcasts {
    /// The last thread may stop before anyone waits for it, so not every pause has its handshake.
    pub fn pauses(&self) -> Vec<Pause> {
        let is_for_pauses = |condvar: &&Condvar| {
            condvar.handshakes >= 2 && condvar.handshakes * 2 >= condvar.broadcasts
        };
        let mut pauses: Vec<_> = self
            .0
            .values()
            .filter(is_for_pauses)
            .flat_map(|condvar| condvar.pauses.clone())
            .collect();
        pauses.sort_by_key(|pause| pause.start_ns);
        pauses
    }
}

impl<V: View> Model<V> {
    /// The thread of `record` is about to wake all who wait at `addr`.
    pub(in crate::model) fn note_broadcast(
        &mut self,
        record: &Record<'_>,
        addr: u64,
    ) -> Option<()> {
        let task = self.tasks.get(&record.tid)?;
        let futexes = &task.image.borrow().futexes;
        let stopped = Some(futexes.waiters(addr))
            .filter(|&waiters| waiters >= 2 && futexes.role(addr) == Some(Role::Condvar))?;
        let (last_stopped, woken) = (futexes.last_change(addr)?, task.sched.last_wake);
        let start_ns = last_stopped.max(woken.map_or(0, |wake| wake.ts));
        let duration_ns = record.ts.saturating_sub(start_ns);
        let was_told =
            woken.filter(|wake| wake.ts.abs_diff(last_stopped) < duration_ns).and_then(|wake| {
                let (wait, _) = self.tasks.get(&wake.by?)?.call.as_ref()?.futex_wait()?;
                (wait.addr == addr).then_some(())
            });
        let stats = &mut task.process.borrow_mut().stats;
        // A timer thread may well be awake at this moment.
        let is_alone = stats.demand <= 2;
        let condvars = &mut stats.broadcasts.0;
        let condvar = (condvars.len() < MAX_CONDVARS || condvars.contains_key(&addr))
            .then(|| condvars.entry(addr).or_default())?;
        condvar.broadcasts += 1;
        if is_alone && duration_ns >= SHORTEST {
            condvar.handshakes += u64::from(was_told.is_some());
            let pause = Pause {
                start_ns,
                duration_ns,
                tid: record.tid,
                name: task.thread.to_string(),
                stopped,
            };
            condvar.pauses.extend((condvar.pauses.len() < MAX_PAUSES).then_some(pause));
        }
        Some(())
    }
}
