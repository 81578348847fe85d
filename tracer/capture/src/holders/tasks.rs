//! Guards that are held across an await.
//!
//! A suspended task is on no thread's stack. It matters only once every worker of its runtime waits for
//! a lock, since until then it may be polled at any moment.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tracer_ebpf::tokio::distinct_id;
use tracer_emulator::Loaded;
use tracer_record::{Release, TaskHold, TaskState, Tid};

use super::releases::Releases;
use crate::runtimes::tokio::{Lists, RuntimeThread, begin_drop};
use crate::tasks::Watched;

const BUDGET: Duration = Duration::from_millis(200);
const MAX_HOLDS: usize = 64;
/// A lock's words, and its keys in parking_lot's table, lie at most this far past its address.
pub const LOCK_BYTES: u64 = 4;

/// What each worker's suspended tasks hold. `waiters` has the address at which each thread waits for a
/// lock.
pub fn holds(process: &Watched, waiters: &FxHashMap<Tid, u64>) -> FxHashMap<Tid, Vec<TaskHold>> {
    let Watched { memory, program, .. } = process;
    let mut runtimes: FxHashMap<u64, Vec<(Tid, RuntimeThread)>> = FxHashMap::default();
    for (tid, thread) in process.threads().clone() {
        if thread.is_worker(memory, program)
            && let Some(handle) = thread.runtime(memory, program)
        {
            runtimes.entry(handle).or_default().push((tid, thread));
        }
    }

    let mut by_worker = FxHashMap::default();
    for workers in runtimes.into_values() {
        let awaited: Option<Vec<_>> =
            workers.iter().map(|(tid, _)| waiters.get(tid).copied()).collect();
        let Some(awaited) = awaited else { continue };
        let threads: Vec<_> = workers.iter().map(|&(_, thread)| thread).collect();
        let holds = of_runtime(process, &threads, &awaited);
        by_worker.extend(workers.iter().map(|&(tid, _)| (tid, holds.clone())));
    }
    by_worker
}

fn of_runtime(process: &Watched, threads: &[RuntimeThread], awaited: &[u64]) -> Vec<TaskHold> {
    let Watched { memory, program, bias, .. } = process;
    let mut code = Loaded::new(program.executable.clone(), *bias, memory);
    let is_awaited = |release: &Release| {
        awaited.iter().any(|addr| addr.wrapping_sub(release.addr) <= LOCK_BYTES)
    };
    let (mut holds, deadline) = (Vec::new(), Instant::now() + BUDGET);
    Lists::default().walk(memory, (program, *bias), threads, |cell| {
        // What a running task holds is on its thread's stack, and its own state is out of date.
        if matches!(cell.state(), Some(TaskState::Idle | TaskState::Scheduled))
            && let Ok(mut run) = begin_drop(&mut code, memory, cell)
        {
            for release in Releases::default().of(&mut run).into_iter().filter(is_awaited) {
                let hold = TaskHold {
                    release,
                    task: distinct_id(cell.id(), process.index),
                    workers: threads.len() as u32,
                };
                if !holds.contains(&hold) {
                    holds.push(hold);
                }
            }
        }
        holds.len() < MAX_HOLDS && Instant::now() < deadline
    });
    holds
}
