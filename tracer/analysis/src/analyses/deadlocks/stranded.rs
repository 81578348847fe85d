//! Waits that only the waiting thread itself could end.

use tracer_record::{FullPipe, Release, ReleaseKind};

use super::{Present, Sleeper, deadlock_of};
use crate::findings::prelude::*;

const MIN_BLOCKED: Nanos = 1500 * MILLISECOND;

/// After a loss, the process may have threads that we have not heard of.
fn is_alone(case: &Case<'_>, present: &Present<'_>) -> bool {
    present.count == 1 && case.snapshot.lost == 0
}

/// The only thread of a process waits for a lock that no other process can reach.
pub fn alone(case: &Case<'_>, present: &Present<'_>) -> Option<Finding> {
    let &[sleeper] = &present.sleepers[..] else { return None };
    let (wait, label) = (sleeper.wait, sleeper.thread.label());
    let is_forked = wait.inspected.as_ref().is_some_and(|inspected| inspected.is_forked);
    let is_at_lock = wait.is_for_a_lock() || (is_forked && wait.may_be_for_a_lock());
    if !(is_alone(case, present)
        && is_at_lock
        && wait.is_settled()
        && wait.futex.as_ref()?.is_private)
    {
        return None;
    }
    let (what, remedy) = if is_forked {
        (
            format!(
                "{label} waits for a lock that it has inherited through fork, without the thread that held it"
            ),
            "between fork and exec take no lock, and so do not print; use std::process::Command, or fork before starting any thread",
        )
    } else {
        (
            format!("{label} waits for a lock, and no other thread is left to release it"),
            "look for a guard that this thread still has, or that was leaked by mem::forget",
        )
    };
    Some(Finding {
        evidence: vec![sleeper.waiting()],
        ..deadlock_of(case, true, &[sleeper], &what, remedy)
    })
}

/// Another thread may be draining the pipe slowly, unless the one that waits owns its reading end. Where that
/// cannot be learnt, it is suspected if the write has long been blocked and nobody has read meanwhile.
pub fn full_pipes(case: &Case<'_>, present: &Present<'_>) -> Vec<Finding> {
    let finding = |&sleeper: &Sleeper<'_>| {
        let inspected = sleeper.wait.inspected.as_ref()?;
        let pipe = inspected.pipe.as_ref()?;
        let owns = |&fd: &i32| {
            let closing = Release { kind: ReleaseKind::Descriptor, addr: fd as u64 };
            inspected.holds.iter().any(|(release, _)| *release == closing)
        };
        let is_proven = is_alone(case, present) || pipe.read_ends.iter().all(owns);
        let writer = case.snapshot.threads.iter().find(|it| it.tid == pipe.writer);
        let is_blocked =
            writer.and_then(|it| it.wait.as_ref()).is_some_and(|it| it.age_ns >= MIN_BLOCKED);
        let mut used = case.process.analyses.io.descriptors.idle_for.iter();
        let may_be_drained = !case.snapshot.visibility.every_call
            || used.any(|(fd, idle)| pipe.read_ends.contains(fd) && *idle < MIN_BLOCKED);
        (is_proven || (is_blocked && !may_be_drained))
            .then(|| full_pipe(case, sleeper, pipe, is_proven))
    };
    present.sleepers.iter().filter_map(finding).collect()
}

fn full_pipe(case: &Case<'_>, sleeper: Sleeper<'_>, pipe: &FullPipe, is_proven: bool) -> Finding {
    let name = pipe.writer_name.map_or("?".into(), |name| name.to_string());
    let (parent, child) = (sleeper.thread.label(), format!("{name}[{}]", pipe.writer));
    let what = format!("{parent} waits for {child}, which waits for it to read a full pipe");
    let remedy = "keep reading all of the child's output while you wait for it or write to it, as Command::output does; or do not pipe it";
    let site = sleeper.wait.inspected.as_ref().and_then(|inspected| inspected.site.as_ref());
    let read_ends: Vec<_> = pipe.read_ends.iter().map(i32::to_string).collect();
    let evidence = vec![
        sleeper.waiting() + &site.map_or(String::new(), |site| format!(" in {site}")),
        format!(
            "{child} is blocked on writing to its descriptor {}, whose other end is only open as descriptor {} of {parent}",
            pipe.write_end,
            read_ends.join(" and ")
        ),
    ];
    let mut finding =
        Finding { evidence, ..deadlock_of(case, is_proven, &[sleeper], &what, remedy) };
    finding.tids.push(pipe.writer);
    finding
}
