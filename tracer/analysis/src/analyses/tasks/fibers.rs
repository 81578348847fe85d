//! Which threads each fiber has run on. A fiber is known by its stack, so one that reuses a stack is
//! taken for the last that had it.

use std::collections::BTreeMap;
use std::rc::Rc;

use slotmap::SecondaryMap;

use super::FiberRow;
use crate::model::FiberSighting;
use crate::model::snapshot::Addr;
use crate::model::thread::{Process, ProcessKey, Thread};

const MAX_FIBERS: usize = 1 << 14;
const MAX_THREADS: usize = 16;

#[derive(Default)]
pub struct Fibers(pub SecondaryMap<ProcessKey, BTreeMap<u64, Fiber>>);

pub struct Fiber {
    calls: u64,
    samples: u64,
    moves: u64,
    /// The serial of the thread that it was last seen on.
    latest: u64,
    threads: Vec<Rc<Thread>>,
}

impl Fibers {
    pub fn count(&mut self, thread: &Rc<Thread>, stack: u64, how: FiberSighting) {
        let fibers = &mut self.0[thread.process.key];
        if fibers.len() >= MAX_FIBERS && !fibers.contains_key(&stack) {
            return;
        }
        let new =
            || Fiber { calls: 0, samples: 0, moves: 0, latest: thread.serial, threads: Vec::new() };
        let fiber = fibers.entry(stack).or_insert_with(new);
        fiber.calls += u64::from(how == FiberSighting::Call);
        fiber.samples += u64::from(how == FiberSighting::Timer);
        fiber.moves += u64::from(fiber.latest != thread.serial);
        fiber.latest = thread.serial;
        if fiber.threads.len() < MAX_THREADS
            && fiber.threads.iter().all(|known| known.serial != thread.serial)
        {
            fiber.threads.push(thread.clone());
        }
    }

    pub fn describe(&self, process: &Process) -> Vec<FiberRow> {
        let mut rows = Vec::from_iter(self.0[process.key].iter().map(|(&stack, fiber)| FiberRow {
            pid: process.pid,
            fiber: Addr(stack),
            calls: Some(fiber.calls),
            samples: fiber.samples,
            moves: fiber.moves,
            threads: fiber.threads.iter().map(ToString::to_string).collect(),
        }));
        rows.sort_by_key(|row| std::cmp::Reverse((row.samples, row.calls)));
        rows
    }
}
