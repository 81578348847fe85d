//! A thread faulted in the guard of the stack that it was on, and did not recover.

use crate::findings::prelude::*;
use crate::model::snapshot::{Overflow, StackKind, ThreadSnapshot};

pub const RULE: Rule = Rule {
    name: "stack-overflow",
    severity: Severity::Fault,
    impact: Impact::Stops,
    one_for_each: Culprits::Process,
    needs: &[],
    explains: &[],
    describe: || "A thread or a fiber faults in the guard of its stack".into(),
    find,
};

fn find(case: &Case<'_>) -> Vec<Finding> {
    case.threads
        .iter()
        .filter_map(|thread| Some(finding(case, thread, thread.overflow.as_ref()?)))
        .collect()
}

fn finding(case: &Case<'_>, thread: &ThreadSnapshot, overflow: &Overflow) -> Finding {
    let (who, size) = (thread.label(), Bytes(overflow.stack_bytes));
    let (what, larger) = match overflow.kind {
        StackKind::Thread => (
            format!("{who} overflowed its {size} stack"),
            "thread::Builder::stack_size or RUST_MIN_STACK",
        ),
        StackKind::Main => (
            format!("the main thread, {who}, overflowed its {size} stack"),
            "`ulimit -s`, or a thread of its own",
        ),
        StackKind::Fiber => (
            format!("a fiber on {who} overflowed its {size} stack"),
            "the runtime's setting for fiber stacks",
        ),
        StackKind::AltStack => {
            (format!("a signal handler on {who} overflowed its {size} alt-stack"), "sigaltstack")
        }
    };
    let place =
        overflow.function.as_ref().map_or(String::new(), |function| format!(", in {function}"));
    let guard = if overflow.kind == StackKind::Main {
        "just past RLIMIT_STACK"
    } else {
        "in the guard below the stack"
    };
    let age = overflow.reused.map(|reused| match reused {
        true => "the stack came from libc's cache, so it may be larger than was asked for".into(),
        false => "the stack was newly mapped for this thread".into(),
    });
    Finding {
        tids: vec![thread.tid],
        ts: Some(overflow.at_ns),
        site: overflow.function.clone(),
        evidence: [format!("SIGSEGV at {}, {guard}", overflow.addr)]
            .into_iter()
            .chain(age)
            .collect(),
        ..case.finding(
            Kind::StackOverflow,
            what + &place,
            format!(
                "bound the recursion, box large locals, or get a larger stack through {larger}"
            ),
        )
    }
}
