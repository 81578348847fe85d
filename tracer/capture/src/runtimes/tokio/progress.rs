//! Tells whether a thread is still in the same poll.
//!
//! The task's id cannot tell, since a task that yields is polled again at once. But a scheduler counts
//! its turns, in a struct called its core. While that is unchanged up to the count, no poll has ended.

use tracer_ebpf::tokio::Tracker;
use tracer_emulator::{Memory, readable_words};
use tracer_record::TaskId;

use super::lists::HANDLE_WORDS;
use super::{Peeker, Program, RuntimeThread};

const CORE_WORDS: usize = 40;

/// Follows one thread's polls.
pub struct Progress {
    tracker: Tracker,
    /// A bit for each word of the core that has always looked like the count. Other allocations follow
    /// the core, and change at any time, so the first of these is where the comparison ends.
    may_be_count: u64,
    core: u64,
    /// What its runtime's `global_queue_interval` may have been set to.
    intervals: Vec<u32>,
    last: Option<(TaskId, [u64; CORE_WORDS])>,
}

impl Default for Progress {
    fn default() -> Self {
        Self {
            tracker: Tracker::default(),
            may_be_count: u64::MAX,
            core: 0,
            intervals: Vec::new(),
            last: None,
        }
    }
}

impl Progress {
    /// The task whose poll has lasted since the last look, if there is one.
    pub fn look(
        &mut self,
        memory: &impl Memory,
        program: &Program,
        thread: RuntimeThread,
    ) -> Option<TaskId> {
        let before = self.last.take();
        let peeker = Peeker(memory);
        let context = program.layout.read(&peeker, thread.thread_pointer)?;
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
            let handle = thread.runtime(memory, program);
            self.intervals = handle.map(|it| optional_numbers(memory, it)).unwrap_or_default();
        }
        self.may_be_count &= counts_in(&words, &self.intervals);
        let compared = self.may_be_count.trailing_zeros() as usize + 1;
        self.last = Some((task, words));
        let (earlier_task, earlier) = before?;
        (earlier_task == task && earlier.get(..compared)? == &words[..compared]).then_some(task)
    }
}

/// The handle has the runtime's configuration, in which an interval that was set is a `Some(u32)`.
fn optional_numbers(memory: &impl Memory, handle: u64) -> Vec<u32> {
    let words = readable_words(memory, handle, HANDLE_WORDS);
    let halves: Vec<_> =
        words.iter().flat_map(|&word| [word as u32, (word >> 32) as u32]).collect();
    let is_some = |&&[tag, number]: &&[u32; 2]| tag == 1 && number != 0;
    halves.array_windows().filter(is_some).map(|&[_, number]| number).collect()
}

/// The count has 32 bits. After it come the interval, of 32 bits too, and then some booleans.
///
/// An interval that tokio has chosen is small. One that was `configured` may be any number, and
/// without knowing it we could not tell the pair from a pointer or a float.
fn counts_in(words: &[u64; CORE_WORDS], configured: &[u32]) -> u64 {
    const LONGEST_DEFAULT_INTERVAL: u32 = 127;
    let is_count = |&[word, next]: &[u64; 2]| {
        let interval = (word >> 32) as u32;
        let is_interval =
            (1..=LONGEST_DEFAULT_INTERVAL).contains(&interval) || configured.contains(&interval);
        is_interval && next as u8 <= 1
    };
    words.array_windows().enumerate().map(|(at, pair)| u64::from(is_count(pair)) << at).sum()
}
