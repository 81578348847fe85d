//! Which locks a blocked thread holds.
//!
//! A Rust lock does not record its holder. But the compiler has written down what each frame owns, as
//! the code that would drop it in a panic. So we run that code in the emulator, frame by frame, and see
//! what it would release.

use tracer_emulator::{Loaded, Memory, Run, Step, Stop};
use tracer_record::{Release, ReleaseKind};
use tracer_symbols::LiveFrame;

use super::landing_pads;
use super::releases::{self, Releases};

/// The most instructions that are run for one frame. Dropping a large collection uses it up, and hides
/// what that frame drops afterwards.
const FRAME_BUDGET: u64 = 20_000;
const THREAD_BUDGET: u64 = 100_000;
pub const MAX_RELEASES: usize = 64;

/// What the thread's frames would release, each with the index of its frame. `word` is the futex that
/// the thread waits on.
pub fn releases(
    code: &mut Loaded,
    memory: &dyn Memory,
    frames: &[LiveFrame],
    word: Option<u64>,
) -> Vec<(Release, usize)> {
    let mut found = Vec::new();
    // However it ends, what was found until then stands.
    let _ = run_pads(code, memory, frames, &mut found);

    let is_awaited =
        |release: &Release| release.kind == ReleaseKind::Mutex && Some(release.addr) == word;
    if let Some(index) = found.iter().position(|(release, _)| is_awaited(release)) {
        let (_, owner) = found[index];
        if frames[..owner].iter().any(|frame| is_condvar_wait(code, memory, frame.function)) {
            found.remove(index);
        }
    }
    found.truncate(MAX_RELEASES);
    found
}

fn run_pads(
    code: &mut Loaded,
    memory: &dyn Memory,
    frames: &[LiveFrame],
    found: &mut Vec<(Release, usize)>,
) -> Result<(), Stop> {
    let mut run = Run::on_new_thread(code, memory, 0)?;
    let (mut releases, mut budget, mut is_past_a_catch) =
        (Releases::default(), THREAD_BUDGET, false);
    for (index, frame) in frames.iter().enumerate() {
        let table = frame.exception_table.filter(|_| run.code.has_code_at(frame.pc));
        let pad =
            table.and_then(|table| landing_pads::find(memory, table, frame.function, frame.pc));
        let Some(pad) = pad else { continue };
        let allowed = budget.min(FRAME_BUDGET);
        run.land(
            pad.addr,
            frame.sp.wrapping_add(frame.pushed_argument_bytes),
            frame.saved,
            allowed,
        );
        // `thread::scope` catches. What is owned outside of it may be lent to a thread that reads it.
        let counts =
            |release: &Release| !(is_past_a_catch && release.kind == ReleaseKind::Descriptor);
        found.extend(releases.of(&mut run).into_iter().filter(counts).map(|it| (it, index)));
        is_past_a_catch |= pad.catches;
        budget -= allowed - run.budget();
    }
    Ok(())
}

/// A thread that a condvar has woken waits for the mutex while its caller still has the guard, and so
/// seems to lock it twice. The condvar's function gives itself away, as it begins with an unlock.
fn is_condvar_wait(code: &mut Loaded, memory: &dyn Memory, function: u64) -> bool {
    const BUDGET: u64 = 300;
    let mut begins_with_unlock = || -> Result<bool, Stop> {
        let mut run = Run::on_new_thread(code, memory, BUDGET)?;
        let locked = run.memory.allocate(128)?;
        run.memory.store_word(locked, 1)?;
        run.call(function, locked)?;
        run.cpu.set_all_arguments(locked);
        while !matches!(run.step()?, Step::Atomic) {}
        Ok(run.last_atomic().and_then(releases::kind_of) == Some(ReleaseKind::Mutex))
    };
    begins_with_unlock().unwrap_or(false)
}
