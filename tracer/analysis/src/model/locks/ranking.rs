//! Threads by the time that they have waited for one lock, or have made others wait.

use std::cmp::Reverse;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tracer_record::Nanos;

use crate::model::snapshot::Peer;
use crate::model::thread::Thread;

/// At this many threads, the half with the least time is forgotten.
const MAX_THREADS: usize = 512;
const LISTED: usize = 16;

#[derive(Clone, Default)]
pub struct Ranking {
    /// The rows are keyed by serial, where zero stands for timers and untraced tasks.
    rows: FxHashMap<u64, Row>,
    forgotten: u64,
}

#[derive(Clone)]
struct Row {
    thread: Option<Rc<Thread>>,
    waits: u64,
    time: Nanos,
}

impl Ranking {
    pub fn add(&mut self, thread: Option<&Rc<Thread>>, waits: u64, time: Nanos) {
        let serial = thread.map_or(0, |thread| thread.serial);
        if self.rows.len() >= MAX_THREADS && !self.rows.contains_key(&serial) {
            for (least, _) in self.ranked().split_off(MAX_THREADS / 2) {
                self.rows.remove(&least);
                self.forgotten += 1;
            }
        }
        let row = self.rows.entry(serial).or_insert_with(|| Row {
            thread: thread.cloned(),
            waits: 0,
            time: 0,
        });
        row.waits += waits;
        row.time = row.time.saturating_add(time);
    }

    /// Each serial with its time, the most first.
    fn ranked(&self) -> Vec<(u64, Nanos)> {
        let mut ranked: Vec<_> =
            self.rows.iter().map(|(&serial, row)| (serial, row.time)).collect();
        ranked.sort_unstable_by_key(|&(serial, time)| (Reverse(time), serial));
        ranked
    }

    /// The first few, and how many others there are.
    pub fn top(&self) -> (Vec<Peer>, u64) {
        let peer = |(serial, time)| {
            let Row { thread, waits, .. } = &self.rows[&serial];
            Peer {
                tid: thread.as_ref().map(|thread| thread.tid()),
                name: thread.as_ref().and_then(|thread| thread.name()).map(|name| name.to_string()),
                count: *waits,
                wait_ns: Some(time),
            }
        };
        let peers: Vec<_> = self.ranked().into_iter().take(LISTED).map(peer).collect();
        let omitted = self.forgotten + (self.rows.len() - peers.len()) as u64;
        (peers, omitted)
    }
}
