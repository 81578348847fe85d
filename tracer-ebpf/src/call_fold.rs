//! Where nobody has asked for each call, a busy thread's quick reads, writes and polls are added up in the kernel.
//!
//! ```text
//! thread:  calls ............................................ a call that sleeps ...
//! sent:    a run of them    FoldedCalls   a run    FoldedCalls LateEnter ... Exit
//! ```
//!
//! The totals are exact. The runs show what the calls are like, and are scaled up to them. A folded call is
//! sent after all if it sleeps, is slow, or is drawn for a stack. One that moves bytes through a socket may
//! begin or end a request, so it is sent [whole](crate::wire::WholeCall). A read is held back until the thread's
//! next event, since a write that answers it at once can share its [message](crate::wire::Exchange).

use crate::wire::FoldedCalls;

/// Threads whose tids collide share a fold. While one has it, the others' calls are all sent.
pub const CALL_FOLDS: u32 = 1024;
/// A call that has taken this long is sent.
pub const SLOW_CALL: u64 = 200_000;
/// A thread's first calls are all sent, and then a run in each window.
const FIRST_CALLS: u32 = 4096;
const WINDOW: u64 = 32_000_000;
const RUN: u32 = 64;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct CallFold {
    /// The global tid of the thread that has last used it, and the trace in which it did.
    pub owner: u32,
    pub trace: u32,
    /// When the folded call that the owner is in began, or zero.
    pub entered: u64,
    window_began: u64,
    sent_in_window: u32,
    sent: u32,
    /// One more than the descriptor of the read that is held back, or zero.
    pub held: u32,
    /// A probe is at work on that read, so one that interrupts it must leave it alone.
    pub is_busy: u32,
    /// Those in use come first.
    pub rows: [FoldedCalls; 4],
}

impl CallFold {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.entered == 0 && self.held == 0 && self.rows[0].calls == 0
    }

    #[inline(always)]
    pub fn take_for(&mut self, owner: u32, trace: u32) {
        (self.owner, self.trace, self.entered, self.sent) = (owner, trace, 0, 0);
        (self.held, self.is_busy) = (0, 0);
        self.rows.iter_mut().for_each(|row| row.calls = 0);
    }

    /// Whether a call that could be folded is to be sent, as one of a run.
    #[inline(always)]
    pub fn is_in_run(&mut self, now: u64) -> bool {
        if now.wrapping_sub(self.window_began) >= WINDOW {
            (self.window_began, self.sent_in_window) = (now, 0);
        }
        let is_sent = self.sent < FIRST_CALLS || self.sent_in_window < RUN;
        if is_sent {
            self.sent_in_window += 1;
            self.sent = (self.sent + 1).min(FIRST_CALLS);
        }
        is_sent
    }

    /// The row of such calls, or else a free one.
    #[inline(always)]
    pub fn row(&mut self, nr: u32, fd: i32) -> Option<&mut FoldedCalls> {
        self.rows.iter_mut().find(|row| row.calls == 0 || (row.nr == nr && row.fd == fd))
    }
}

impl FoldedCalls {
    #[inline(always)]
    pub fn add(&mut self, nr: u32, fd: i32, result: i64, took: u32) {
        if self.calls == 0 {
            *self = Self { nr, fd, shortest: took, ..Self::default() };
        }
        self.calls += 1;
        self.errors += u32::from(result < 0);
        self.results += result.max(0) as u64;
        self.time += u64::from(took);
        self.shortest = self.shortest.min(took);
        self.longest = self.longest.max(took);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_thread_that_keeps_making_many_calls_is_folded() {
        let sent = |gap: u64| {
            let mut fold = CallFold::default();
            (0..100_000).filter(|index| fold.is_in_run(index * gap)).count() as u32
        };
        assert_eq!(sent(WINDOW / u64::from(RUN)), 100_000);
        assert_eq!(sent(1000), FIRST_CALLS + 3 * RUN);
    }

    #[test]
    fn rows_are_by_call_and_descriptor() {
        let mut fold = CallFold::default();
        for (nr, fd, result, took) in [(0, 3, 10, 7), (0, 4, 1, 1), (0, 3, -11, 2), (1, 3, 5, 1)] {
            fold.row(nr, fd).unwrap().add(nr, fd, result, took);
        }
        let FoldedCalls { calls, errors, results, time, shortest, longest, .. } = fold.rows[0];
        assert_eq!((calls, errors, results, time, shortest, longest), (2, 1, 10, 9, 2, 7));
        fold.row(2, 3).unwrap().add(2, 3, 0, 1);
        assert!(fold.row(3, 3).is_none());
    }
}
