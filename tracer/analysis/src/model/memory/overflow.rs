//! A fault in a stack's guard is an overflow, unless the thread goes on afterwards. The JVM, for
//! one, catches such faults and throws an exception.

use std::ops::Range;

use tracer_record::{Nanos, Sysno};
use tracer_syscall::nr;

use super::image::Image;
use super::region::{Purpose, Region, len};
use super::roles::main_stack;
use crate::model::backtrace::Backtrace;
use crate::model::snapshot::{Overflow, StackKind};

/// A stack pointer further than this from a guard did not overflow into it: some other pointer strayed.
const LARGEST_FRAME: u64 = 1 << 20;

pub struct OverflowWatch {
    pub overflow: Overflow,
    /// The range from the stack pointer at the fault to the top of the stack.
    frames: Range<u64>,
    /// The thread's last call was the return from a signal handler.
    has_handler_returned: bool,
}

impl OverflowWatch {
    /// `addr` lies in the guard of `region`. `None` if the thread was not running on that stack.
    pub fn new(
        ts: Nanos,
        addr: u64,
        sp: u64,
        region: &Region,
        backtrace: Option<&Backtrace>,
        image: &Image,
    ) -> Option<Self> {
        let (kind, stack, reused) = match region.purpose {
            Purpose::Stack { reused, .. } => (StackKind::Thread, region.usable(), reused),
            Purpose::MainStack => (StackKind::Main, main_stack::reach(image)?, None),
            Purpose::FiberStack { .. } => (StackKind::Fiber, region.usable(), None),
            _ => (StackKind::AltStack, region.usable(), None),
        };
        if sp.abs_diff(addr) >= LARGEST_FRAME || sp >= stack.end {
            return None;
        }
        let site =
            backtrace.and_then(|backtrace| backtrace.site().or_else(|| backtrace.innermost()));
        let function = site.map(|site| site.describe());
        let overflow = Overflow {
            at_ns: ts,
            addr: addr.into(),
            kind,
            stack_bytes: len(&stack),
            reused,
            function,
        };
        Some(Self { overflow, frames: sp..stack.end, has_handler_returned: false })
    }

    /// Takes the thread's next call, made at `sp`.
    pub fn has_recovered(&mut self, nr: Sysno, sp: u64, alt_stack: Option<&Region>) -> bool {
        let is_in_handler = alt_stack.is_some_and(|alt_stack| alt_stack.block.contains(&sp));
        let has_jumped_out = self.frames.contains(&sp) && !is_in_handler;
        // A handler that cannot help returns too, but then the fault comes again before any other call.
        let has_gone_on = self.has_handler_returned;
        self.has_handler_returned = nr == nr::RT_SIGRETURN;
        has_gone_on || has_jumped_out
    }
}
