//! The latest long stalls of one worker or at one lock, for a reader who takes many snapshots.
//!
//! Totals have only the worst stall, which hides every later one that is shorter. A list of them all
//! would have no bound. So this keeps each stall until one comes that is at least as long: of 700,
//! 20, 300 and 50 ms, in that order, it keeps all but the 20. Whatever length the reader cares about,
//! if there has been such a stall since it last looked, then one is here.

use std::rc::Rc;

use tracer_record::Nanos;

use super::backtrace::Backtrace;
use super::frame::Site;
use super::snapshot::RecentStall;

const MAX_KEPT: usize = 64;

/// The oldest comes first, and is the longest.
#[derive(Clone, Default)]
pub struct RecentStalls(Vec<Kept>);

#[derive(Clone)]
struct Kept {
    began: Nanos,
    length: Nanos,
    stack: Option<Rc<Backtrace>>,
}

impl RecentStalls {
    /// A stall that goes on may be added again and again, and replaces itself.
    #[inline]
    pub fn add(&mut self, began: Nanos, length: Nanos, stack: Option<&Rc<Backtrace>>) {
        if length < RecentStall::MIN_LENGTH {
            return;
        }
        let longer = self.0.partition_point(|kept| kept.length > length);
        self.0.truncate(longer.min(MAX_KEPT - 1));
        self.0.push(Kept { began, length, stack: stack.cloned() });
    }

    pub fn describe(&self) -> Vec<RecentStall> {
        let describe = |Kept { began, length, stack }: &Kept| RecentStall {
            began_ns: *began,
            length_ns: *length,
            site: stack.as_ref().and_then(|stack| stack.site()).map(Site::describe),
            function: stack.as_ref().and_then(|stack| stack.calling_function()),
        };
        self.0.iter().map(describe).collect()
    }
}
