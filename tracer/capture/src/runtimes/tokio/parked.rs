//! The future that a thread has given to `block_on`.
//!
//! It is on no list, and its poll is usually inlined into the loop that parks the thread. So the emulator
//! takes up the thread itself where it sleeps, as if it had been woken, and runs until it would park again.
//!
//! That loop polls only if a flag says that its waker was called. The flag is found by a first run, as the
//! one that it clears in vain. This also shows that the thread is parked by tokio, and in no other wait.

use std::ops::Range;

use tracer_ebpf::tokio::task_at;
use tracer_emulator::{
    Access, Atomic, AtomicKind, Loaded, Memory, Run, Step, Stop, readable_words,
};
use tracer_symbols::LiveFrame;

use super::trail::Touch;
use super::waits::BUDGET;
use super::{Peeker, Program, RuntimeThread};

/// The loop is among this many of the innermost frames, even in a debug build.
const MAX_PARKING_FRAMES: usize = 24;
const BUDGET_TO_FLAG: u64 = 30_000;
const MAX_STACK_WORDS: u64 = 16 << 10;
/// The states of a thread that parks on a condvar.
const PARKED: u64 = 1;
const NOTIFIED: u64 = 2;

#[derive(Clone)]
pub struct Parked {
    /// Innermost first.
    pub frames: Vec<LiveFrame>,
    /// The handle of its runtime.
    pub handle: u64,
    thread_pointer: u64,
    stack: Range<u64>,
    /// Where its return addresses lie, and their values. While those stay, it is at the same place.
    returns: Vec<(usize, u64)>,
    /// The frame to go on in, and the flag that says that it was woken.
    frame: usize,
    flag: Atomic,
    /// The data of its waker, and the addresses on its stack of all copies of that.
    wakers: Vec<u64>,
    copies: Vec<u64>,
}

impl Parked {
    /// `None` unless `frames` are of a thread that `block_on` has parked.
    pub fn find(
        (code, program): (&mut Loaded, &Program),
        memory: &impl Memory,
        thread: RuntimeThread,
        frames: Vec<LiveFrame>,
    ) -> Option<Self> {
        let mut candidates = 0..frames.len().min(MAX_PARKING_FRAMES);
        let (frame, flag) = candidates
            .find_map(|at| Some((at, flag(code, memory, thread.thread_pointer, &frames[at..])?)))?;
        let start = frames[0].sp & !7;
        let words = readable_words(
            memory,
            start,
            (frames.last()?.sp.saturating_sub(start) / 8).min(MAX_STACK_WORDS),
        );
        let is_return =
            |(_, word): &(usize, u64)| frames.iter().any(|frame| frame.resumes_at == *word);
        let mut parked = Self {
            handle: thread.runtime(memory, program)?,
            thread_pointer: thread.thread_pointer,
            stack: start..start + 8 * words.len() as u64,
            returns: words.iter().copied().enumerate().filter(is_return).collect(),
            frames,
            frame,
            flag,
            wakers: Vec::new(),
            copies: Vec::new(),
        };
        parked.refresh(code, memory).then_some(parked)
    }

    /// Reads its stack anew, and says whether the thread is still parked in the same place.
    pub fn refresh(&mut self, code: &Loaded, memory: &impl Memory) -> bool {
        let words =
            readable_words(memory, self.stack.start, (self.stack.end - self.stack.start) / 8);
        if self.returns.iter().any(|&(at, word)| words.get(at) != Some(&word)) {
            return false;
        }
        let is_vtable = |word: u64| {
            code.contains(word)
                && !code.has_code_at(word)
                && memory
                    .words::<4>(word)
                    .is_some_and(|all| all.iter().all(|&it| code.has_code_at(it)))
        };
        // Its waker points into the struct that has the flag.
        let may_be_data = |word: u64| {
            self.flag.addr.wrapping_sub(word) < 2048 && task_at(&Peeker(memory), word).is_none()
        };
        (self.wakers, self.copies) = Default::default();
        for (at, &[one, other]) in (self.stack.start..).step_by(8).zip(words.array_windows()) {
            for (addr, data, vtable) in [(at, one, other), (at + 8, other, one)] {
                if may_be_data(data) && is_vtable(vtable) {
                    self.wakers.push(data);
                    self.copies.push(addr);
                }
            }
        }
        true
    }

    pub(super) fn wake<'a>(
        &self,
        code: &'a mut Loaded,
        memory: &'a dyn Memory,
    ) -> Result<Run<'a>, Stop> {
        let mut run =
            resume(code, memory, self.thread_pointer, &self.frames[self.frame..], BUDGET)?;
        let woken = if self.flag.width == 1 { 1 } else { NOTIFIED };
        run.memory.store(self.flag.addr, self.flag.width, Some(woken.into()))?;
        while !matches!(run.step()?, Step::Atomic)
            || run.last_atomic().is_none_or(|it| it.addr != self.flag.addr)
        {}
        Ok(run)
    }

    pub(super) fn has_on_stack(&self, addr: u64) -> bool {
        self.stack.contains(&addr) || self.stack.start.wrapping_sub(addr) < 1 << 20
    }

    /// The stack also has the run's own temporaries, which are no stored wakers.
    pub(super) fn is_waker(&self, access: &Access, words: [u64; 2]) -> bool {
        let mut at = [access.addr, access.addr + 8].into_iter().zip(words);
        at.any(|(addr, word)| {
            self.wakers.contains(&word) && (!self.has_on_stack(addr) || self.copies.contains(&addr))
        })
    }

    pub(super) fn parks_again(&self, run: &Run<'_>, step: &Step) -> bool {
        let is_at_flag =
            run.memory.accesses.iter().any(|it| it.addr == self.flag.addr && it.is_write);
        let is_inner =
            || self.frames[..=self.frame].iter().any(|frame| frame.function == run.cpu.ip);
        let is_sleep = matches!(step, Step::Skipped(Some(name), _) if name.starts_with("epoll_"));
        match self.flag.width {
            1 => is_sleep || is_inner(),
            _ => is_at_flag,
        }
    }

    /// An awaited future compares the waker that it has stored with the thread's own, which is on the
    /// stack. So the first two touches may be of one wait.
    pub(super) fn without_own_copy(&self, mut touches: Vec<Touch>) -> Vec<Touch> {
        const MAX_INSTRUCTIONS_APART: u64 = 60;
        let Some([one, other]) = touches.first_chunk_mut() else { return touches };
        if one.budget - other.budget <= MAX_INSTRUCTIONS_APART
            && (self.has_on_stack(one.waker) || self.has_on_stack(other.waker))
        {
            // The thread's own is where the context points.
            let is_own = |touch: &Touch| {
                let mut pointers = other.pointers.iter().filter(|it| self.has_on_stack(it.from));
                pointers.any(|pointer| touch.waker.wrapping_sub(pointer.to) < 16)
            };
            let keeps_first =
                self.has_on_stack(other.waker) && (!self.has_on_stack(one.waker) || !is_own(one));
            let (kept, dropped) = if keeps_first { (one, other) } else { (other, one) };
            kept.states.splice(..0, dropped.states.drain(..));
            (kept.joined, kept.mutex) =
                (kept.joined.or(dropped.joined), kept.mutex.or(dropped.mutex));
            touches.remove(keeps_first.into());
        }
        touches
    }
}

fn resume<'a>(
    code: &'a mut Loaded,
    memory: &'a dyn Memory,
    thread_pointer: u64,
    frames: &[LiveFrame],
    budget: u64,
) -> Result<Run<'a>, Stop> {
    if !frames.first().is_some_and(|frame| code.has_code_at(frame.pc)) {
        return Err(Stop::Unknown);
    }
    let mut run = Run::on_thread(code, memory, thread_pointer, budget);
    run.resume(frames, None)?;
    Ok(run)
}

/// The multi-threaded runtime's `block_on` swaps "notified" for "empty", and the other one's "woken" for false.
fn flag(
    code: &mut Loaded,
    memory: &dyn Memory,
    thread_pointer: u64,
    frames: &[LiveFrame],
) -> Option<Atomic> {
    let mut run = resume(code, memory, thread_pointer, frames, BUDGET_TO_FLAG).ok()?;
    run.stop_clock();
    loop {
        match run.step().ok()? {
            Step::Skipped(..) => return None,
            Step::Atomic => match run.last_atomic()? {
                it @ Atomic {
                    kind: AtomicKind::CompareAndSwap,
                    width: 8,
                    old: PARKED,
                    new: 0,
                    ..
                } => return Some(it),
                it @ Atomic { kind: AtomicKind::Swap, width: 1, old: 0, new: 0, .. } => {
                    return Some(it);
                }
                _ => {}
            },
            Step::Instruction | Step::Entering(_) => {}
        }
    }
}
