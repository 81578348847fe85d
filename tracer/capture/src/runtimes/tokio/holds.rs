//! The locks and permits that a suspended future holds: those that it would release if it were dropped.

use tracer_emulator::{Loaded, Memory, Run, Step, Stop};

use super::Cell;
use super::trail::mutex_taken;
use super::waits::{BUDGET, Suspended};
use crate::holders::landing_pads;

/// Semaphores, each by the mutex of its queue.
#[derive(Clone, Default, PartialEq)]
pub struct Holds {
    pub held: Vec<u64>,
    /// Those that have given a permit to a future which has yet to be polled and take it.
    pub unpolled: Vec<u64>,
}

/// A run that cannot go on to the end gives what it has found so far.
pub fn of(code: &mut Loaded, memory: &dyn Memory, future: Suspended<'_>) -> Holds {
    let mut holds = Holds::default();
    match future {
        Suspended::Task(cell) => {
            let _ = begin_drop(code, memory, cell).and_then(|mut run| holds.follow(&mut run));
        }
        // The future is a local of some frame, and a panic would drop it.
        Suspended::BlockOn(parked) => {
            let Ok(mut run) = Run::on_new_thread(code, memory, 0) else { return holds };
            for frame in &parked.frames {
                let table = frame.exception_table.filter(|_| run.code.has_code_at(frame.pc));
                if let Some(pad) =
                    table.and_then(|it| landing_pads::find(memory, it, frame.function, frame.pc))
                {
                    run.land(
                        pad.addr,
                        frame.sp.wrapping_add(frame.pushed_argument_bytes),
                        frame.saved,
                        BUDGET / 8,
                    );
                    let _ = holds.follow(&mut run);
                }
            }
        }
    }
    for list in [&mut holds.held, &mut holds.unpolled] {
        list.sort_unstable();
        list.dedup();
    }
    holds
}

/// A run that drops the task, with all that its future owns.
pub fn begin_drop<'a>(
    code: &'a mut Loaded,
    memory: &'a dyn Memory,
    cell: &Cell,
) -> Result<Run<'a>, Stop> {
    let function = cell.vtable.dealloc.wrapping_add(code.bias);
    let mut run = Run::on_new_thread(code, memory, BUDGET)?;
    run.call(function, cell.addr)?;
    Ok(run)
}

impl Holds {
    fn follow(&mut self, run: &mut Run<'_>) -> Result<(), Stop> {
        /// A writer takes all the permits of a `RwLock`. While it waits it has those that readers have left.
        const SOME_OF_A_WRITERS: std::ops::Range<u64> = 1 << 28..(1 << 29) - 1;
        let (mut lock, mut giving_up) = (None, None);
        loop {
            match run.step()? {
                Step::Atomic => lock = mutex_taken(&run.memory.accesses).or(lock),
                Step::Entering(name) if name.contains("batch_semaphore::Acquire as ") => {
                    giving_up = Some(run.depth());
                }
                Step::Entering(name)
                    if name.ends_with("Semaphore>::add_permits_locked")
                        || name.ends_with("Semaphore::add_permits_locked") =>
                {
                    match (giving_up, run.cpu.arguments()[1]) {
                        (None, Some(permits)) if !SOME_OF_A_WRITERS.contains(&permits) => {
                            self.held.extend(lock)
                        }
                        (Some(_), Some(1)) => self.unpolled.extend(lock),
                        _ => {}
                    }
                    // It would wake the next task. All that matters of it is that it unlocks.
                    run.memory.store(lock.ok_or(Stop::Unknown)?, 1, Some(0))?;
                    run.return_with(None)?;
                }
                Step::Skipped(Some(name), _) if &*name == "_Unwind_Resume" => return Ok(()),
                _ => giving_up = giving_up.filter(|&depth| run.depth() >= depth),
            }
        }
    }
}
