//! Has every part describe itself, and puts the descriptions together.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use tracer_record::escape::Escaped;
use tracer_record::{Backend, Ending, Nanos, Session};

use super::Parts;
use crate::model::Visibility;
use crate::model::blockers::add_blockers;
use crate::model::event::Summary;
use crate::model::snapshot::{ProcessSnapshot, Snapshot, ThreadLimits, ThreadSnapshot};
use crate::model::thread::{Process, Thread};

pub fn snapshot(parts: &Parts) -> Snapshot {
    let trace = &parts.trace;
    let summary = Summary { lost: trace.lost, ending: trace.ending.unwrap_or(Ending::Stopped) };
    let mut out = Snapshot {
        duration_ns: trace.now.saturating_sub(parts.wants.since),
        lost: trace.lost,
        complete: summary.is_complete(),
        was_stopped: trace.ending == Some(Ending::Stopped),
        warnings: warnings(parts),
        chosen_tasks: parts.wants.threads.tasks().to_vec(),
        triggers: trace.triggers.clone(),
        is_stripped: parts.stacks.has_stripped_command(),
        ..Snapshot::default()
    };
    if let Some(session) = &trace.session {
        out.backend = Some(session.backend.name());
        out.command = session.command.iter().map(|arg| Escaped(arg).to_string()).collect();
        out.visibility = Visibility::of(session);
        out.light = session.is_light;
        out.scheduler.cpu_count = Some(session.cpus);
        out.faults = session.sees_faults.then(Vec::new);
    }
    out.threads = parts.threads.iter().map(|thread| of_thread(parts, thread)).collect();
    add_processes(parts, &mut out);
    add_past_threads(parts, &mut out);
    add_warnings_of_tasks(&mut out);
    if out.light {
        out.asynchronous.forget_calls();
    }
    for part in parts.all() {
        part.describe_trace(trace.now, &mut out);
    }
    if out.injected > 0 {
        let calls = out.injected;
        out.warnings.push(format!("-e inject tampered with {calls} of the program's calls"));
    }
    add_blockers(&mut out);
    out.has_unseen_ring_io =
        parts.descriptors.ring_submissions > 0 && parts.descriptors.ring_operations == 0;
    out
}

fn add_past_threads(parts: &Parts, out: &mut Snapshot) {
    out.threads.extend(parts.history.threads().cloned());
    out.threads.sort_by_key(|thread| thread.serial);
    let mut groups = parts.history.unlisted_threads().clone();
    for thread in out.threads.iter().filter(|thread| thread.is_selected) {
        groups.add(thread);
    }
    out.groups = groups.ranked();
}

/// `out` has the threads that have not gone, and no others yet.
fn add_processes(parts: &Parts, out: &mut Snapshot) {
    let mut running = FxHashMap::<_, Nanos>::default();
    for thread in &out.threads {
        if let Some(time) = thread.running_ns {
            let sum = running.entry(thread.pid).or_default();
            *sum = sum.saturating_add(time);
        }
    }
    let live = parts.processes.iter().map(|process| {
        let mut described = of_process(parts, process, parts.trace.now);
        if let Some(time) = running.get(&process.pid) {
            described.running_ns = Some(time.saturating_add(described.running_ns.unwrap_or(0)));
        }
        described
    });
    let mut processes: Vec<_> = live.chain(parts.history.processes().iter().cloned()).collect();
    processes.sort_by_key(|process| (Reverse(process.memory.peak_bytes), process.pid));
    for process in &mut processes {
        out.memory.push(process.memory.clone());
        out.regions.append(&mut process.regions);
        out.asynchronous.append(std::mem::take(&mut process.asynchronous));
        out.limits.extend(process.limits.clone());
    }
    let mut roots = processes.iter().filter(|process| process.is_root);
    if let (Some(only), None) = (roots.next(), roots.next()) {
        out.exit = only.exit.clone();
    }
    out.processes = processes;
}

pub fn of_thread(parts: &Parts, thread: &Thread) -> ThreadSnapshot {
    let mut out = ThreadSnapshot::default();
    for part in parts.all() {
        part.describe_thread(thread, parts.trace.now, &mut out);
    }
    out
}

pub fn of_process(parts: &Parts, process: &Process, now: Nanos) -> ProcessSnapshot {
    let mut out = ProcessSnapshot::default();
    for part in parts.all() {
        part.describe_process(process, now, &mut out);
    }
    out.cpu_count = out.cpu_count.or(parts.trace.session.as_ref().map(|session| session.cpus));
    if let Some((limits, threads_then)) = parts.processes.limits(process) {
        out.limits = Some(ThreadLimits::of(limits, *threads_then, &out));
    }
    out
}

/// What makes the figures less than they seem.
fn warnings(parts: &Parts) -> Vec<String> {
    let trace = &parts.trace;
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
    if let unlisted @ 1.. = parts.history.unlisted_processes() {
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

fn add_warnings_of_tasks(out: &mut Snapshot) {
    for runtime in &out.asynchronous.runtimes {
        let hidden =
            runtime.hidden_because.iter().map(|why| format!("tasks are not visible: {why}"));
        let uncounted = runtime
            .no_census_because
            .iter()
            .map(|why| format!("there is no census of tasks: {why}"));
        for warning in hidden.chain(uncounted) {
            if !out.warnings.contains(&warning) {
                out.warnings.push(warning);
            }
        }
    }
}
