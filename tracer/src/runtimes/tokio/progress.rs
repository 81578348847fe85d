//! Tells whether a thread is still in the same poll.
//!
//! The task's id cannot tell, since a task that yields is polled again at once. But a scheduler counts
//! its turns, in a struct called its core. While that is unchanged up to the count, no poll has ended.

use tracer_ebpf::tokio::{ContextLayout, Tracker};

use super::{Peeker, RuntimeThread};
use crate::emulator::Memory;
use crate::record::TaskId;

const CORE_WORDS: usize = 40;

/// Of one thread.
pub struct Progress {
    tracker: Tracker,
    /// A bit for each word of the core that has always looked like the count. Other allocations follow
    /// the core, and change at any time, so the first of these is where the comparison ends.
    may_be_count: u64,
    core: u64,
    last: Option<(TaskId, [u64; CORE_WORDS])>,
}

impl Default for Progress {
    fn default() -> Self {
        Self { tracker: Tracker::default(), may_be_count: u64::MAX, core: 0, last: None }
    }
}

impl Progress {
    /// The task whose poll has lasted since the last look, if there is one.
    pub fn look(
        &mut self,
        memory: &impl Memory,
        layout: ContextLayout,
        thread: RuntimeThread,
    ) -> Option<TaskId> {
        let before = self.last.take();
        let peeker = Peeker(memory);
        let context = layout.read(&peeker, thread.thread_pointer)?;
        let task = self.tracker.task(&peeker, context, context.scheduler);
        if task == 0 || !context.is_entered || context.scheduler == 0 {
            return None;
        }
        // The core is in a `RefCell`, after any tag and the handle.
        let fields = memory.words::<6>(context.scheduler)?;
        let [_, core] = fields[1..].array_windows().find(|[borrows, _]| *borrows == 0)?;
        let words = memory.words::<CORE_WORDS>(*core)?;
        if *core != self.core {
            self.core = *core;
            self.may_be_count = u64::MAX;
        }
        self.may_be_count &= counts_in(&words);
        let compared = self.may_be_count.trailing_zeros() as usize + 1;
        self.last = Some((task, words));
        let (earlier_task, earlier) = before?;
        (earlier_task == task && earlier.get(..compared)? == &words[..compared]).then_some(task)
    }
}

/// The count has 32 bits. After it come a small interval, of 32 bits too, and then some booleans.
fn counts_in(words: &[u64; CORE_WORDS]) -> u64 {
    const LONGEST_INTERVAL: u64 = 1024;
    let is_count = |&[word, next]: &[u64; 2]| {
        (1..=LONGEST_INTERVAL).contains(&(word >> 32)) && next as u8 <= 1
    };
    words.array_windows().enumerate().map(|(at, pair)| u64::from(is_count(pair)) << at).sum()
}
