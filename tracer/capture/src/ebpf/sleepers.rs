//! Notices the threads that stay asleep.
//!
//! A call gets its stack when it returns, which a stuck one never does. But a sleeping thread's stack
//! does not change, so with its registers from the switch it can be read from outside at any time.

use rustc_hash::FxHashMap;
use tracer_ebpf::budget::LONG_SLEEP;
use tracer_ebpf::wire::Ids;
use tracer_record::{Nanos, Pid, Raw, RawRecord, Tid};

#[derive(Default)]
pub struct Sleepers(FxHashMap<Tid, Sleep>);

struct Sleep {
    pid: Pid,
    since: Nanos,
    registers: [u64; 4],
}

impl Sleepers {
    /// `registers` are zeros unless it goes to sleep.
    #[inline]
    pub fn left_cpu(&mut self, ts: Nanos, Ids { pid, tid }: Ids, registers: [u64; 4]) {
        match registers {
            [_, 0, ..] => self.woken(tid),
            _ => drop(self.0.insert(tid, Sleep { pid, since: ts, registers })),
        }
    }

    #[inline]
    pub fn woken(&mut self, tid: Tid) {
        self.0.remove(&tid);
    }

    /// An `Asleep` for each sleep that has now become long.
    pub fn take_long(&mut self, ts: Nanos) -> impl Iterator<Item = RawRecord<'static>> {
        let long = self.0.extract_if(move |_, sleep| ts.saturating_sub(sleep.since) >= LONG_SLEEP);
        long.map(move |(tid, Sleep { pid, registers, .. })| RawRecord {
            ts,
            pid,
            tid,
            fact: Raw::Asleep(registers.into()),
        })
    }
}
