//! Notices the threads that stay asleep.
//!
//! A call gets its stack when it returns, which a stuck one never does. But a sleeping thread's stack
//! does not change, so with its registers from the switch it can be read from outside at any time.

use rustc_hash::FxHashMap;
use tracer_ebpf::budget::LONG_SLEEP;
use tracer_ebpf::wire::Ids;
use tracer_record::{Nanos, Pid, Raw, RawRecord, Tid};

/// With more threads than this, reading each long sleep's stack would take much of a CPU.
const MANY_THREADS: usize = 256;

#[derive(Default)]
pub struct Sleepers(FxHashMap<Tid, Sleep>);

/// A thread's present sleep, or else its last.
struct Sleep {
    pid: Pid,
    since: Nanos,
    registers: [u64; 4],
    state: State,
    /// How long its sleep before has lasted, if that was at the same place.
    usual: Nanos,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unread,
    Read,
    Over { lasted: Nanos },
}

impl Sleepers {
    /// `registers` are zeros unless it goes to sleep.
    #[inline]
    pub fn left_cpu(&mut self, ts: Nanos, Ids { pid, tid }: Ids, registers: [u64; 4]) {
        if let [_, 0, ..] = registers {
            self.0.remove(&tid);
            return;
        }
        let usual = match self.0.get(&tid).filter(|last| last.registers == registers) {
            Some(&Sleep { state: State::Over { lasted }, .. }) => lasted,
            _ => 0,
        };
        self.0.insert(tid, Sleep { pid, since: ts, registers, state: State::Unread, usual });
    }

    #[inline]
    pub fn woken(&mut self, ts: Nanos, tid: Tid) {
        if let Some(sleep) = self.0.get_mut(&tid) {
            sleep.state = State::Over { lasted: ts.saturating_sub(sleep.since) };
        }
    }

    /// An `Asleep` for each sleep that has now become long. Among many threads, one that keeps to its rhythm
    /// is left to get its stack as it wakes.
    pub fn take_long(&mut self, ts: Nanos) -> impl Iterator<Item = RawRecord<'static>> {
        let are_many = self.0.len() > MANY_THREADS;
        self.0.iter_mut().filter_map(move |(&tid, sleep)| {
            let long = if are_many { LONG_SLEEP.max(2 * sleep.usual) } else { LONG_SLEEP };
            (sleep.state == State::Unread && ts.saturating_sub(sleep.since) >= long).then(|| {
                sleep.state = State::Read;
                RawRecord { ts, pid: sleep.pid, tid, fact: Raw::Asleep(sleep.registers.into()) }
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn among_many_threads_only_a_sleep_that_breaks_its_rhythm_is_read() {
        const SECOND: Nanos = 1_000_000_000;
        for (threads, read_early) in [(10, 10), (1000, 0)] {
            let mut sleepers = Sleepers::default();
            for tid in 0..threads {
                sleepers.left_cpu(0, Ids { pid: 1, tid }, [1; 4]);
                sleepers.woken(SECOND, tid);
                sleepers.left_cpu(SECOND, Ids { pid: 1, tid }, [1; 4]);
            }
            assert_eq!(sleepers.take_long(2 * SECOND).count(), read_early);
            assert_eq!(sleepers.take_long(3 * SECOND).count(), threads as usize - read_early);
        }
    }
}
