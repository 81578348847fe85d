//! Which threads each fiber has run on. A fiber is known by its stack, so one that reuses a stack is
//! taken for the last that had it.

use std::collections::BTreeMap;
use std::rc::Rc;

use slotmap::SecondaryMap;
use tracer_record::Nanos;

use super::part::Part;
use super::snapshot::{Addr, FiberRow, ProcessSnapshot};
use super::thread::{Process, ProcessKey, Thread};

const MAX_FIBERS: usize = 1 << 14;
const MAX_THREADS: usize = 16;

#[derive(Default)]
pub struct Fibers(SecondaryMap<ProcessKey, BTreeMap<u64, Fiber>>);

struct Fiber {
    calls: u64,
    samples: u64,
    moves: u64,
    /// The serial of the thread that it was last seen on.
    latest: u64,
    threads: Vec<Rc<Thread>>,
}

/// How a thread has shown which stack it is on.
#[derive(Clone, Copy, PartialEq)]
pub enum Glimpse {
    Call,
    Timer,
    Other,
}

impl Fibers {
    pub fn count(&mut self, thread: &Rc<Thread>, stack: u64, glimpse: Glimpse) {
        let fibers = &mut self.0[thread.process.key];
        if fibers.len() >= MAX_FIBERS && !fibers.contains_key(&stack) {
            return;
        }
        let new =
            || Fiber { calls: 0, samples: 0, moves: 0, latest: thread.serial, threads: Vec::new() };
        let fiber = fibers.entry(stack).or_insert_with(new);
        fiber.calls += u64::from(glimpse == Glimpse::Call);
        fiber.samples += u64::from(glimpse == Glimpse::Timer);
        fiber.moves += u64::from(fiber.latest != thread.serial);
        fiber.latest = thread.serial;
        if fiber.threads.len() < MAX_THREADS
            && fiber.threads.iter().all(|known| known.serial != thread.serial)
        {
            fiber.threads.push(thread.clone());
        }
    }
}

impl Part for Fibers {
    fn process_began(&mut self, process: &Process, _: Nanos) {
        self.0.insert(process.key, BTreeMap::new());
    }

    fn process_gone(&mut self, process: &Process) {
        self.0.remove(process.key);
    }

    fn restart_totals(&mut self, _: Nanos) {
        self.0.values_mut().for_each(BTreeMap::clear);
    }

    fn describe_process(&self, process: &Process, _: Nanos, out: &mut ProcessSnapshot) {
        let rows = &mut out.asynchronous.fibers;
        rows.extend(self.0[process.key].iter().map(|(&stack, fiber)| FiberRow {
            pid: process.pid,
            fiber: Addr(stack),
            calls: Some(fiber.calls),
            samples: fiber.samples,
            moves: fiber.moves,
            threads: fiber.threads.iter().map(ToString::to_string).collect(),
        }));
        rows.sort_by_key(|row| std::cmp::Reverse((row.samples, row.calls)));
    }
}
