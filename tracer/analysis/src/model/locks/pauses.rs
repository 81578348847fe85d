//! Stop-the-world pauses, seen from outside.
//!
//! One thread runs while several wait on one word, which we call a gate, and then it wakes them
//! all. An idle pool and its producer look like that too. The difference is that in a pause the
//! threads stop because they are asked to. That shows in one of two ways:
//!
//! - The collector asks, and sleeps until the last thread to stop wakes it.
//! - Some thread wakes the collector, and just afterwards all the others arrive at the gate while it
//!   polls for them. The JVM's safepoints are like this.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use tracer_record::Nanos;

use super::futexes::Crowd;
use crate::model::role::Role;
use crate::model::snapshot::Pause;
use crate::model::thread::{Thread, ThreadKey};

const MAX_GATES: usize = 64;
const MAX_PAUSES: usize = 10_000;
const RECENT_WAKES: usize = 8;
const MIN_PAUSE: Nanos = 100_000;

/// The pauses of one process.
#[derive(Default)]
pub struct Pauses {
    /// The words at which a crowd has been woken.
    gates: BTreeMap<u64, Gate>,
    /// The latest last.
    recent_wakes: VecDeque<PeerWake>,
}

/// One thread has ended another's wait.
#[derive(Clone, Copy)]
struct PeerWake {
    ts: Nanos,
    thread: ThreadKey,
    /// What the thread had been waiting on.
    word: u64,
}

#[derive(Default)]
struct Gate {
    /// When the first of the present waiters came, and who had been woken just before.
    first_stop: Nanos,
    woken_before: Vec<PeerWake>,
    last_broadcast: Nanos,
    broadcasts: u64,
    /// The broadcasts that ended a stop which had been asked for.
    handshakes: u64,
    pauses: Vec<Pause>,
}

impl Pauses {
    pub fn woken_by_peer(&mut self, ts: Nanos, thread: &Thread, word: u64) {
        if self.recent_wakes.len() == RECENT_WAKES {
            self.recent_wakes.pop_front();
        }
        self.recent_wakes.push_back(PeerWake { ts, thread: thread.key, word });
    }

    /// A thread waits on a word that had no waiter.
    #[inline]
    pub fn first_stop(&mut self, ts: Nanos, word: u64) {
        if let Some(gate) = self.gates.get_mut(&word) {
            gate.first_stop = ts;
            gate.woken_before.clear();
            gate.woken_before.extend(&self.recent_wakes);
        }
    }

    /// `thread` is about to wake all who wait on `word`. `told_at` is when one of them last woke it.
    pub fn broadcast(
        &mut self,
        ts: Nanos,
        thread: &Rc<Thread>,
        word: u64,
        crowd: Crowd,
        told_at: Option<Nanos>,
        demand: u32,
    ) {
        if self.gates.len() >= MAX_GATES && !self.gates.contains_key(&word) {
            return;
        }
        let gate = self.gates.entry(word).or_default();
        let asked_at = gate.asked_at(thread, word).filter(|&asked| {
            gate.first_stop.saturating_sub(asked) < ts.saturating_sub(gate.first_stop)
        });
        let all_stopped = crowd.last_arrival.max(told_at.unwrap_or(0));
        let was_told = crowd.role == Role::Condvar
            && told_at.is_some_and(|told| {
                told.abs_diff(crowd.last_arrival) < ts.saturating_sub(all_stopped)
            });
        let start_ns = if asked_at.is_some() && !was_told { gate.first_stop } else { all_stopped };
        let duration_ns = ts.saturating_sub(start_ns);
        gate.broadcasts += 1;
        gate.last_broadcast = ts;
        // A timer thread may well be awake at this moment.
        let is_alone = demand <= 2;
        if is_alone && duration_ns >= MIN_PAUSE {
            gate.handshakes += u64::from(was_told || asked_at.is_some());
            if gate.pauses.len() < MAX_PAUSES {
                let (tid, name) = (thread.tid(), thread.to_string());
                gate.pauses.push(Pause {
                    start_ns,
                    duration_ns,
                    tid,
                    name,
                    stopped: crowd.threads,
                });
            }
        }
    }

    /// The last thread may stop before anyone waits for it, so not every pause has its handshake.
    pub fn found(&self) -> Vec<Pause> {
        let is_for_pauses =
            |gate: &&Gate| gate.handshakes >= 2 && gate.handshakes * 2 >= gate.broadcasts;
        let gates = self.gates.values().filter(is_for_pauses);
        let mut pauses: Vec<_> = gates.flat_map(|gate| gate.pauses.iter().cloned()).collect();
        pauses.sort_by_key(|pause| pause.start_ns);
        pauses
    }
}

impl Gate {
    /// When `thread` was called to act, while the threads that now wait here were still running. One
    /// that was woken at the gate itself is just another party to a barrier.
    fn asked_at(&self, thread: &Thread, word: u64) -> Option<Nanos> {
        let wake = self.woken_before.iter().rfind(|wake| wake.thread == thread.key)?;
        (wake.word != word && wake.ts > self.last_broadcast).then_some(wake.ts)
    }
}
