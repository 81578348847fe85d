//! Finds the deadline of a timer that a task waits for.
//!
//! A `Sleep` has its deadline twice, both close to the waker: as an `Instant`, and in milliseconds
//! since the runtime started. The program's own instants may lie as close. But only the deadline
//! differs by that many milliseconds from an instant in the runtime's handle.

use std::time::Duration;

use tracer_emulator::{Memory, readable_words};

use super::lists::is_pointer;
use super::{Cell, Suspended};

/// How far on either side of the waker the rest of the `Sleep` lies, and how far its milliseconds.
const SLEEP_WORDS: usize = 16;
const TIMER_WORDS: usize = 4;
/// How much of a runtime's handle is searched. The drivers may come last in it.
const HANDLE_WORDS: u64 = 512;

/// Where an `Instant` is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deadline {
    /// At this offset, as it is in every task that waits at the same place.
    InCell(u64),
    Elsewhere(u64),
}

impl Deadline {
    /// `waker` is the address at which the timer keeps the task's waker.
    pub fn find(memory: &impl Memory, future: Suspended<'_>, waker: u64) -> Option<Self> {
        let first = (waker & !7).checked_sub(8 * SLEEP_WORDS as u64)?;
        let near = readable_words(memory, first, 2 * SLEEP_WORDS as u64 + 1);
        let ticks = near.get(SLEEP_WORDS - TIMER_WORDS..=SLEEP_WORDS + TIMER_WORDS)?;
        near.array_windows().find_map(|&words| instant(words))?;
        let in_handle = |handle: u64| {
            let words = readable_words(memory, handle, HANDLE_WORDS);
            let starts: Vec<_> = words.array_windows().filter_map(|&it| instant(it)).collect();
            near.array_windows().position(|&words| {
                let Some(deadline) = instant(words) else { return false };
                let mut spans = starts.iter().filter_map(|&start| deadline.checked_sub(start));
                spans.any(|span| {
                    let tick = span.as_nanos().div_ceil(1_000_000) as u64;
                    tick > 1 && ticks.contains(&tick)
                })
            })
        };
        // The scheduler of a task in a `LocalSet` is no handle, but the `Sleep` points at one too.
        let pointers = near.iter().copied().filter(|&word| is_pointer(word));
        let handle = match future {
            Suspended::Task(cell) => cell.scheduler(),
            Suspended::BlockOn(parked) => parked.handle,
        };
        let addr = first + 8 * std::iter::once(handle).chain(pointers).find_map(in_handle)? as u64;
        Some(match future {
            Suspended::Task(cell) if let Some(offset) = cell.offset_of(addr) => {
                Self::InCell(offset)
            }
            _ => Self::Elsewhere(addr),
        })
    }

    /// The deadline, on the monotonic clock.
    pub fn read(self, memory: &impl Memory, cell: Option<&Cell>) -> Option<Duration> {
        instant(match self {
            Self::InCell(offset) => [cell?.word(offset), cell?.word(offset + 8)],
            Self::Elsewhere(addr) => memory.words(addr)?,
        })
    }
}

/// Decodes an `Instant`, whose nanoseconds have 32 bits and are followed by padding. Small numbers are
/// common in any struct, and next to no instant falls on the first microsecond of a second, so those
/// are not taken for one.
fn instant([seconds, nanos]: [u64; 2]) -> Option<Duration> {
    let nanos = nanos as u32;
    let fits = (1..1 << 32).contains(&seconds) && (1000..1_000_000_000).contains(&nanos);
    fits.then(|| Duration::new(seconds, nanos))
}
