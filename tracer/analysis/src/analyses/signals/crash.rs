//! A process has died of a signal that nobody meant as a request to stop.

use tracer_syscall::signal_name;

use crate::findings::prelude::*;
use crate::model::snapshot::Death;

pub const RULE: Rule = Rule {
    name: "crash",
    severity: Severity::Fault,
    impact: Impact::Stops,
    one_for_each: Culprits::Process,
    needs: &[],
    explains: &[],
    describe: || "A process dies of a signal that was no request to stop".into(),
    find,
};

fn find(case: &Case<'_>) -> Vec<Finding> {
    // A stack overflow is a crash with a better explanation.
    let has_overflowed = case.threads.iter().any(|thread| thread.overflow.is_some());
    match &case.process.death {
        Some(death) if is_crash(case, death) && !has_overflowed => vec![finding(case, death)],
        _ => Vec::new(),
    }
}

fn is_crash(case: &Case<'_>, death: &Death) -> bool {
    match death.signo {
        _ if death.is_fault => true,
        libc::SIGKILL if death.is_from_kernel => true,
        // A parent kills its children, and a closed pipe ends its writer, in the ordinary course of things.
        _ if !case.process.is_root => false,
        libc::SIGINT | libc::SIGTERM | libc::SIGHUP | libc::SIGQUIT => false,
        libc::SIGKILL => !case.snapshot.was_stopped,
        _ => true,
    }
}

fn finding(case: &Case<'_>, death: &Death) -> Finding {
    let thread = death.tid.and_then(|tid| case.thread(tid));
    let who =
        thread.map_or_else(|| format!("process {}", case.process.pid), |thread| thread.label());
    let site = death.site.as_ref().map_or(String::new(), |site| format!(", in {site}"));
    let message =
        format!("{who} died of {} at {}{site}", signal_name(death.signo), Span(death.at_ns));
    let mut evidence: Vec<_> = cause(case, death).into_iter().collect();
    if death.is_stack_cut {
        evidence.push("the stack below is cut short: its outermost callers are missing".into());
    }
    Finding {
        tids: death.tid.into_iter().collect(),
        evidence,
        stack: death.stack.clone(),
        ts: Some(death.at_ns),
        ..case.finding(Kind::Crash, message, remedy(death))
    }
}

fn cause(case: &Case<'_>, death: &Death) -> Option<String> {
    let code = death.code.as_ref()?;
    Some(match (death.addr, death.sender_pid) {
        (Some(addr), _) => match &death.place {
            Some(place) => format!("{code} at address {addr}, in {place}"),
            None if case.process.memory.complete => {
                format!("{code} at address {addr}, where nothing is mapped")
            }
            None => format!("{code} at address {addr}"),
        },
        (_, Some(pid)) if pid == case.process.pid => "the process raised the signal itself".into(),
        (_, Some(pid)) => {
            format!("sent by {}", death.sender.clone().unwrap_or_else(|| format!("process {pid}")))
        }
        (None, None) => format!("raised by the kernel, with the code {code}"),
    })
}

fn remedy(death: &Death) -> &'static str {
    match death.signo {
        libc::SIGSEGV => {
            "look for unsafe or foreign code on this stack that uses a null, freed or stray pointer"
        }
        libc::SIGBUS => "look for a mapped file that was truncated, or a full tmpfs",
        libc::SIGABRT => {
            "see what it wrote to stderr: a panic that cannot unwind, a failed allocation and a failed assertion all abort"
        }
        libc::SIGILL => {
            "build for the CPU that it runs on, or look for unreachable code that was reached"
        }
        libc::SIGTRAP => "look for unreachable code that was reached, or a breakpoint",
        libc::SIGFPE => "look for an integer division by zero in foreign code",
        libc::SIGSYS => "allow its last call in the seccomp filter",
        libc::SIGKILL if death.is_from_kernel => {
            "see `dmesg` for the out-of-memory killer, and `ulimit -t` for a limit on CPU time"
        }
        libc::SIGKILL => {
            "find out why the sender gave up on it: a supervisor's timeout is the usual reason"
        }
        _ => "handle or ignore the signal, or stop whatever sends it",
    }
}
