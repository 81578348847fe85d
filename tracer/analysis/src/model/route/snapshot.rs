//! Has every part describe itself, and puts the descriptions together.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use tracer_record::escape::Escaped;
use tracer_record::{Backend, Ending, Nanos, Session};

use super::Router;
use crate::model::blockers::add_blockers;
use crate::model::event::Summary;
use crate::model::part::Part;
use crate::model::snapshot::{ProcessSnapshot, Snapshot, ThreadLimits, ThreadSnapshot};
use crate::model::thread::{Process, Thread};

pub fn snapshot(router: &Router) -> Snapshot {
    let trace = &router.trace;
    let summary = Summary { lost: trace.lost, ending: trace.ending.unwrap_or(Ending::Stopped) };
    let mut out = Snapshot {
        duration_ns: trace.now.saturating_sub(router.core.wants.since),
        lost: trace.lost,
        visibility: router.core.visibility,
        complete: summary.is_complete(),
        was_stopped: trace.ending == Some(Ending::Stopped),
        warnings: warnings(router),
        chosen_tasks: router.core.wants.threads.tasks().to_vec(),
        triggers: trace.triggers.clone(),
        names: router.core.stacks.names_of_command(),
        ..Snapshot::default()
    };
    if let Some(session) = &trace.session {
        out.backend = Some(session.backend.name());
        out.command = session.command.iter().map(|arg| Escaped(arg).to_string()).collect();
        out.light = session.is_light;
        out.scheduler.cpu_count = Some(session.cpus);
        out.faults = session.sees_faults.then(Vec::new);
    }
    out.threads = router.core.threads.iter().map(|thread| of_thread(router, thread)).collect();
    add_processes(router, &mut out);
    add_past_threads(router, &mut out);
    for part in router.core.parts() {
        part.describe_trace(trace.now, &mut out);
    }
    router.events.describe_trace(trace.now, &mut out);
    out.analyses =
        router.analyses.report(&router.core, trace.now, &mut out.processes, &mut out.warnings);
    if out.injected > 0 {
        let calls = out.injected;
        out.warnings.push(format!("-e inject tampered with {calls} of the program's calls"));
    }
    add_blockers(&mut out);
    out
}

fn add_past_threads(router: &Router, out: &mut Snapshot) {
    out.threads.extend(router.history.threads().cloned());
    out.threads.sort_by_key(|thread| thread.serial);
    let mut groups = router.history.unlisted_threads().clone();
    for thread in out.threads.iter().filter(|thread| thread.is_selected) {
        groups.add(thread);
    }
    out.groups = groups.ranked();
}

/// `out` has the threads that have not gone, and no others yet.
fn add_processes(router: &Router, out: &mut Snapshot) {
    let mut running = FxHashMap::<_, Nanos>::default();
    for thread in &out.threads {
        if let Some(time) = thread.running_ns {
            let sum = running.entry(thread.pid).or_default();
            *sum = sum.saturating_add(time);
        }
    }
    let live = router.core.processes.iter().map(|process| {
        let mut described = of_process(router, process, router.trace.now);
        if let Some(time) = running.get(&process.pid) {
            described.running_ns = Some(time.saturating_add(described.running_ns.unwrap_or(0)));
        }
        described
    });
    let mut processes: Vec<_> = live.chain(router.history.processes().iter().cloned()).collect();
    processes.sort_by_key(|process| (Reverse(process.memory.peak_bytes), process.pid));
    for process in &mut processes {
        out.memory.push(process.memory.clone());
        out.regions.append(&mut process.regions);
        out.limits.extend(process.limits.clone());
    }
    let mut roots = processes.iter().filter(|process| process.is_root);
    if let (Some(only), None) = (roots.next(), roots.next()) {
        out.exit = only.exit.clone();
    }
    out.processes = processes;
}

pub fn of_thread(router: &Router, thread: &Thread) -> ThreadSnapshot {
    let mut out = ThreadSnapshot::default();
    for part in router.core.parts() {
        part.describe_thread(thread, router.trace.now, &mut out);
    }
    if let Some(wait) = &mut out.wait {
        router.core.locks.describe_wait(thread, router.trace.now, wait);
    }
    out
}

pub fn of_process(router: &Router, process: &Process, now: Nanos) -> ProcessSnapshot {
    let mut out = ProcessSnapshot::default();
    for part in router.core.parts() {
        part.describe_process(process, now, &mut out);
    }
    out.analyses = router.analyses.describe_process(&router.core, process, now);
    // The rest is derived from several descriptions, and so comes once they are all there.
    out.cpu_count = out.cpu_count.or(router.trace.session.as_ref().map(|session| session.cpus));
    if let Some((limits, threads_then)) = router.core.processes.limits(process) {
        out.limits = Some(ThreadLimits::of(limits, *threads_then, &out));
    }
    out
}

/// What makes the figures less than they seem.
fn warnings(router: &Router) -> Vec<String> {
    let trace = &router.trace;
    let mut warnings = Vec::new();
    if trace.lost > 0 {
        let remedy = if trace.has_overflowed {
            "try a larger --buffer-size, or -e trace=none"
        } else {
            "the kernel skipped our probes, which no buffer can help; allow the tracer perf events"
        };
        warnings.push(format!(
            "{} events were lost, so figures are off and some findings are left out; {remedy}",
            trace.lost
        ));
    }
    if trace.ending == Some(Ending::Cut) {
        warnings
            .push("the trace is cut short or damaged, and what is missing is not counted".into());
    }
    if let Some(session) = &trace.session {
        warnings.extend(blind_spots(session).into_iter().map(String::from));
    }
    if let unlisted @ 1.. = router.history.unlisted_processes() {
        warnings.push(format!("the {unlisted} smallest processes that ended are not listed"));
    }
    warnings
}

fn blind_spots(session: &Session) -> Vec<&'static str> {
    let mut spots = Vec::new();
    if session.is_light {
        spots.push(Session::LIGHT);
    } else if !session.sees_all_calls {
        spots.push("calls that -e left out are not counted, unless roles need them");
    }
    if session.backend == Backend::Ptrace {
        spots.push(
            "ptrace stops the program at every call, which distorts lock and scheduler figures",
        );
    }
    if !session.sees_switches {
        spots.push("context switches could not be seen; `tracer doctor` says why");
    } else if !session.sees_wakes {
        spots.push("wake-ups could not be seen, so the wait after one counts as blocked");
    }
    if session.sample_rate > 0 && !session.sees_cpu_samples {
        spots.push("the profile has no CPU time, since perf events were refused; run as root or through the daemon, or set kernel.perf_event_paranoid to 2 or less");
    } else if session.sample_rate > 0 && !session.sees_kernel_samples {
        spots.push("the profile has no CPU time in the kernel; that takes eBPF, as root or through the daemon");
    }
    spots
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::testing::*;

    #[test]
    fn no_description_depends_on_the_order_of_the_parts() {
        let mut story = Story::new();
        story.mmap(1 << 30, 1 << 20, READ_WRITE, 0).clone3(101, 1 << 30, 1 << 20).forks(102);
        locks(&mut story, 101, 0x1000);
        story.tell(switch_out(SwitchReason::Blocked)).by(102).ends().after(SECOND);
        let (core, now) = (&story.model.router.core, story.ts);
        let describe = |order: Vec<&dyn Part>| {
            let mut text = String::new();
            for thread in core.threads.iter() {
                let mut out =
                    (ThreadSnapshot::default(), ProcessSnapshot::default(), Snapshot::default());
                for part in &order {
                    part.describe_thread(thread, now, &mut out.0);
                    part.describe_process(&thread.process, now, &mut out.1);
                    part.describe_trace(now, &mut out.2);
                }
                text += &format!("{out:?}");
            }
            text
        };
        assert_eq!(describe(core.parts().collect()), describe(core.parts().rev().collect()));
    }
}
