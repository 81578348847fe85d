//! Counts the future that each thread blocks on among the tasks of a census.
//!
//! Unwinding takes the symbolizer, which only the pipeline's thread has. So that thread passes on the
//! frames of a sleeper, and the census keeps them for as long as the thread parks in the same place.

use rustc_hash::FxHashMap;
use tracer_procfs as procfs;
use tracer_record::{Fact, OtherRegisters, Record, Registers, TaskId, TaskState, Tid};
use tracer_symbols::{Symbolizer, arch};

use super::census::{KnownTask, Status, TaskTable};
use super::watched::Watched;
use crate::remote;
use crate::runtimes::tokio::{Parked, Suspended};

/// Such a future has no id of tokio's. Its own is this and its thread's.
const FIRST_ID: TaskId = 900_000_000_000;
const QUICK_TRIES: u32 = 4;
const STACK_BYTES: usize = 128 << 10;

pub type SeenRegisters = (Registers, Option<OtherRegisters>);

#[derive(Default)]
pub struct BlockOn {
    pub parked: Option<Parked>,
    /// How often the thread had been given a CPU when it was last examined.
    runs: Option<u64>,
    failures: u32,
}

/// Unwinds the threads that the census has asked for, where they sleep.
/// `/proc` has only two registers, so `seen` has the rest as they were at each thread's latest stack.
pub fn unwind_sleepers(
    process: &Watched,
    seen: &FxHashMap<Tid, SeenRegisters>,
    at: &Record<'_>,
    symbolizer: &mut Symbolizer,
) {
    let wanted = std::mem::take(&mut process.sleepers().wanted);
    for tid in wanted {
        let Some([sp, ip]) = remote::sleeping_at(tid) else { continue };
        let same = seen
            .get(&tid)
            .copied()
            .filter(|(registers, _)| (registers.sp, registers.ip) == (sp, ip));
        let (registers, others) =
            same.unwrap_or((Registers { ip, sp, ..Registers::default() }, None));
        let stack = remote::read(tid, sp, STACK_BYTES);
        let at = Record { pid: process.pid, tid, fact: Fact::Tick, ..*at };
        if remote::is_asleep_at(tid, sp) {
            let frames =
                symbolizer.live_frames(&at, registers, arch::saved(registers, others), &stack);
            process.sleepers().unwound.insert(tid, frames);
        }
    }
}

impl TaskTable {
    pub(super) fn look_at_block_on(&mut self) {
        let Self { process, examiner, tasks, block_on, number, .. } = self;
        let Watched { memory, program, bias, pid, .. } = &**process;
        let (threads, mut unwound) =
            (process.threads().clone(), std::mem::take(&mut process.sleepers().unwound));
        block_on
            .retain(|tid, _| threads.get(tid).is_some_and(|it| it.is_in_runtime(memory, program)));
        for (&tid, &thread) in &threads {
            let id = FIRST_ID + TaskId::from(tid);
            if let Some(known) = tasks.get_mut(&id).filter(|_| block_on.contains_key(&tid)) {
                known.listed = *number;
            }
            if !thread.is_in_block_on(memory, program) {
                continue;
            }
            let (state, runs, frames) =
                (block_on.entry(tid).or_default(), runs_if_asleep(*pid, tid), unwound.remove(&tid));
            if runs.is_none() || (runs == state.runs && frames.is_none()) {
                continue;
            }
            let is_unwound = frames.is_some();
            state.parked = match frames {
                Some(frames) => Parked::find((examiner.code(), program), memory, thread, frames),
                None => state
                    .parked
                    .take()
                    .and_then(|mut it| it.refresh(examiner.code(), memory).then_some(it)),
            };
            let Some(parked) = &state.parked else {
                // Its registers may be yet to come. After a few tries, it is asked for again once it has run.
                state.failures += u32::from(is_unwound);
                state.runs = runs.filter(|_| is_unwound && state.failures > QUICK_TRIES);
                process.sleepers().wanted.extend(state.runs.is_none().then_some(tid));
                if let Some(known) = tasks.get_mut(&id) {
                    known.see(Status {
                        thread: Some(tid),
                        ..Status::unexamined(known.status.future, TaskState::Running)
                    });
                }
                continue;
            };
            let waits = examiner.waits(memory, Suspended::BlockOn(parked));
            if runs_if_asleep(*pid, tid) != runs {
                continue;
            }
            state.runs = runs;
            let known = tasks.entry(id).or_insert_with(|| {
                let future = program.future_in_block_on(
                    parked.frames.iter().map(|it| it.function.wrapping_sub(*bias)),
                );
                KnownTask::new(
                    0,
                    Status { thread: Some(tid), ..Status::unexamined(future, TaskState::Idle) },
                )
            });
            let unknown = Status {
                thread: Some(tid),
                ..Status::unexamined(known.status.future, TaskState::Idle)
            };
            let status = waits.map_or(unknown, |waits| known.waiting(memory, None, waits));
            known.see(status);
            known.listed = *number;
        }
    }
}

fn runs_if_asleep(pid: Tid, tid: Tid) -> Option<u64> {
    procfs::runs(pid, tid).filter(|_| procfs::is_asleep(pid, tid))
}
