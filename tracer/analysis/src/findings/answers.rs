//! The account in a few sentences. Unlike a finding, an answer is always there, and accuses nobody.

use serde::Serialize;
use tracer_record::Pid;
use tracer_record::units::{Bytes, Count, Span};

use super::{percent, total};
use crate::analyses::heap::HeapRow;
use crate::analyses::time::{Doing, EndpointRow, Phase, StepRow};
use crate::model::snapshot::{Culprit, FrameSnapshot, ProcessSnapshot, Snapshot};

const MAX_OF_A_SORT: usize = 3;
/// After the first, a step is told of if it has this much of the run.
const MIN_PERCENT_OF_RUN: u64 = 10;
/// Up to the first, a phase is serial. From the second, it is parallel.
const SERIAL: f64 = 1.2;
const PARALLEL: f64 = 1.5;
const MIN_PERCENT_OF_A_CPU: u64 = 30;
const MIN_PERCENT_BESIDE_A_HEAP: u64 = 70;
const LARGE_HEAP: u64 = 64 << 20;

#[derive(Clone, Debug, Serialize)]
pub struct Answer {
    pub about: Topic,
    pub pid: Pid,
    pub message: String,
    /// Of the run; for an await, of the time that work in hand was suspended; for a hot function, of the CPU time.
    pub share: f64,
    pub stack: Vec<FrameSnapshot>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doing: Option<Doing>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Topic {
    Time,
    Latency,
    Memory,
}

impl Answer {
    fn of_step(pid: Pid, step: &StepRow, (part, whole): (u64, u64), message: String) -> Self {
        Self {
            about: Topic::Time,
            pid,
            message,
            share: (part as f64 / whole.max(1) as f64).min(1.0),
            stack: step.stack.clone(),
            doing: Some(step.doing),
            on: step.on.clone(),
        }
    }
}

pub fn all(run: &Snapshot) -> Vec<Answer> {
    // A server's main thread only waits for clients or for its end, so the awaits of its requests say more.
    let first = run.analyses.time.critical_path.first();
    let is_parked = first.is_some_and(|step| is_parked_beside_requests(run, step));
    let mut answers = if is_parked { Vec::new() } else { of_path(run) };
    let is_server = is_parked || first.is_some_and(|step| step.is_for_clients);
    let at = if is_server { 0 } else { answers.len() };
    answers.splice(at..at, of_awaits(run));
    answers.splice(at..at, of_endpoints(run));
    answers.extend(of_serial_phase(run));
    answers.extend(
        run.processes.iter().flat_map(|process| of_hot_functions(run, process)).take(MAX_OF_A_SORT),
    );

    // A program that has not ended has no end for its path to lead to. If its main thread only bides its time,
    // then what it does with a CPU, or a large heap, is more likely to be why it is traced.
    let has_ended =
        run.processes.iter().any(|it| it.pid == run.analyses.time.pid && it.exit.status.is_some());
    let says_little = first.is_none_or(|step| match step.doing {
        Doing::Queued | Doing::Unknown => true,
        Doing::Cpu | Doing::Kernel => false,
        _ if is_parked => true,
        _ if percent(step.time_ns, run.duration_ns) < 50 => true,
        Doing::Sleep | Doing::Timer | Doing::Channel | Doing::Child => !has_ended,
        _ => is_server,
    });
    let heap = run.analyses.heap.rows.first();
    let is_large =
        heap.is_some_and(|it| it.resident_bytes.unwrap_or(it.outside_bytes) >= LARGE_HEAP);
    let at = if says_little && is_large { 0 } else { answers.len() };
    answers.splice(at..at, heap.into_iter().flat_map(|it| of_heap(run, it)));
    // Filling a large heap takes some CPU time too, which is then the lesser matter.
    let least = if is_large { MIN_PERCENT_BESIDE_A_HEAP } else { MIN_PERCENT_OF_A_CPU };
    answers.splice(..0, of_busy_process(run, least).filter(|_| says_little));
    answers
}

/// Whether `step` is one wait that has most of the run, and that has kept no request from being answered.
fn is_parked_beside_requests(run: &Snapshot, step: &StepRow) -> bool {
    const MIN_REQUESTS: u64 = 100;
    let endpoints = run.analyses.time.requests.endpoints.iter();
    !matches!(step.doing, Doing::Cpu | Doing::Kernel | Doing::Queued)
        && step.count.is_none_or(|count| count <= 1)
        && percent(step.time_ns, run.duration_ns) >= 80
        && total(endpoints.filter(|it| it.latency.is_some()).map(|it| it.count)) >= MIN_REQUESTS
}

/// The CPU time of the busiest process, if it would keep a CPU busy for this much of the run.
fn of_busy_process(run: &Snapshot, least_percent: u64) -> Option<Answer> {
    // The kernel's own ticks are right even where events were lost.
    let cpu_of = |it: &ProcessSnapshot| {
        let ticks = total(it.user_ns.into_iter().chain(it.system_ns));
        it.running_ns.unwrap_or(0).max(it.analyses.hot_code.cpu_ns).max(if run.lost > 0 {
            ticks
        } else {
            0
        })
    };
    let process = run.processes.iter().max_by_key(|it| cpu_of(it))?;
    let (hot, cpu) = (&process.analyses.hot_code, cpu_of(process));
    let hottest = || hot.functions.first().map(|(function, ..)| (function, 0));
    let own = hot.hottest_own.as_ref().map(|(function, in_kernel)| (function, *in_kernel));
    let (function, in_kernel) =
        own.filter(|(it, _)| percent(it.amount, it.total) >= 2).or_else(hottest)?;
    let (doing, what) = match 2 * in_kernel > function.amount {
        true => (Doing::Kernel, "kernel work for"),
        false => (Doing::Cpu, "computing in"),
    };
    let caller = function.stack.iter().find(|it| it.identity != function.stack[0].identity);
    let message = format!(
        "{} keeps {:.1} CPUs busy: {}% of that is {what} {}{}",
        process.name.as_deref().filter(|_| run.processes.len() > 1).unwrap_or("it"),
        cpu as f64 / run.duration_ns.max(1) as f64,
        rounded_percent(function.amount, function.total),
        function.name,
        caller.map_or(String::new(), |it| format!(", from {}", it.text))
    );
    // A loss leaves samples without their callers, and so lowers every share.
    let stands_out = run.lost > 0 || percent(function.amount, function.total) >= MIN_PERCENT_OF_RUN;
    (stands_out && percent(cpu, run.duration_ns) >= least_percent).then(|| Answer {
        about: Topic::Time,
        pid: process.pid,
        message,
        share: (function.amount as f64 / function.total.max(1) as f64).min(1.0),
        stack: function.stack.clone(),
        doing: Some(doing),
        on: None,
    })
}

/// How much of the largest heap is live, and its largest owners.
fn of_heap(run: &Snapshot, heap: &HeapRow) -> Vec<Answer> {
    const MIN_RESIDENT: u64 = 8 << 20;
    let answer = |message, share, stack| Answer {
        about: Topic::Memory,
        pid: heap.pid,
        message,
        share,
        stack,
        doing: None,
        on: None,
    };
    let (Some(resident @ MIN_RESIDENT..), Some(live), Some(free)) =
        (heap.resident_bytes, heap.live_bytes, heap.free_bytes)
    else {
        let why = heap.unknown_because.filter(|_| heap.outside_bytes >= LARGE_HEAP);
        let message =
            |why| format!("who holds {} is unknown, since {why}", Bytes(heap.outside_bytes));
        return why.map(|why| answer(message(why), 1.0, Vec::new())).into_iter().collect();
    };
    let share = |part: u64, whole: u64| (part as f64 / whole.max(1) as f64).min(1.0);
    let untouched = if live > resident + resident / 10 { ", some of it never touched" } else { "" };
    let whole = format!(
        "{} is resident in the heap of {}: {} is live{untouched}, and {} has been freed",
        Bytes(resident),
        heap.allocators(),
        Bytes(live),
        Bytes(free)
    );
    let large =
        heap.owners.iter().take(MAX_OF_A_SORT).filter(|it| {
            percent(it.bytes, live) >= MIN_PERCENT_OF_RUN && it.bytes >= MIN_RESIDENT / 8
        });
    // The code that has first used most of the pages must have used some of an owner's that has most of them.
    let process = run.processes.iter().find(|it| it.pid == heap.pid);
    let toucher = process.and_then(|it| it.analyses.growth.culprit.as_ref());
    let owners = large.map(|it| {
        let overlaps = |user: &&Culprit| {
            user.is_own && user.amount.saturating_add(it.bytes) > resident.max(user.total) / 4 * 5
        };
        let maker = it.allocator.as_ref().or(toucher.filter(overlaps));
        let made = maker.map_or(String::new(), |it| format!(", much of it from {}", it.name));
        let stack = it.adder.as_ref().or(maker).or(it.holder.as_ref()).map(|it| it.stack.clone());
        answer(
            format!("{} is held by {it}{made}", Bytes(it.bytes)),
            share(it.bytes, live),
            stack.unwrap_or_default(),
        )
    });
    owners.chain([answer(whole, share(live, resident), Vec::new())]).collect()
}

fn rounded_percent(part: u64, whole: u64) -> u64 {
    percent(part.saturating_add(whole / 200), whole)
}

fn of_path(run: &Snapshot) -> Vec<Answer> {
    let (time, whole) = (&run.analyses.time, run.duration_ns);
    let steps = time.critical_path.iter().take(MAX_OF_A_SORT).enumerate();
    let large = steps
        .filter(|(index, step)| *index == 0 || percent(step.time_ns, whole) >= MIN_PERCENT_OF_RUN);
    let answer = |(_, step): (_, &StepRow)| {
        let message = format!("{}% of the run is {step}", rounded_percent(step.time_ns, whole));
        Answer::of_step(time.pid, step, (step.time_ns, whole), message)
    };
    large.map(answer).collect()
}

/// The endpoints that have taken most time, with what their slowest requests have spent it on.
fn of_endpoints(run: &Snapshot) -> Vec<Answer> {
    let endpoints = &run.analyses.time.requests.endpoints;
    let answer = |endpoint: &EndpointRow| {
        let (latency, (step, share)) = (endpoint.latency.as_ref()?, endpoint.slow_step()?);
        let mut message =
            format!("{} p99 {}: {:.0}% {step}", endpoint.name, Span(latency.p99_ns), 100.0 * share);
        if let Some(typical) =
            endpoint.typical_steps.first().filter(|_| latency.p99_ns >= 2 * latency.p50_ns)
        {
            message += &format!("; the typical one takes {}", Span(latency.p50_ns));
            if typical.what() != step.what() {
                message += &format!(", most of it {}", typical.what());
            }
        }
        Some(Answer {
            about: Topic::Latency,
            share,
            ..Answer::of_step(endpoint.pid, step, (0, 0), message)
        })
    };
    // A few quick requests, such as those of a health check, are not what anyone asks about.
    let matters = |it: &&EndpointRow| {
        it.count >= 10 || it.latency.as_ref().is_some_and(|it| it.p99_ns >= 10_000_000)
    };
    endpoints.iter().filter(matters).filter_map(answer).take(MAX_OF_A_SORT).collect()
}

fn of_awaits(run: &Snapshot) -> Vec<Answer> {
    let time = &run.analyses.time;
    let delays = || time.awaits.iter().filter(|row| row.delays_work);
    let whole = total(delays().map(|row| row.step.time_ns));
    let is_told = |step: &StepRow| {
        time.critical_path.iter().take(MAX_OF_A_SORT).any(|it| it.to_string() == step.to_string())
    };
    let large = delays()
        .filter(|row| row.step.doing != Doing::Unknown || row.step.has_own_code)
        .filter(|row| percent(row.step.time_ns, run.duration_ns) >= MIN_PERCENT_OF_RUN);
    let answers =
        large.filter(|row| row.tasks > 1 || !is_told(&row.step)).take(MAX_OF_A_SORT).map(|row| {
            let (tasks, verb) =
                (Count(row.tasks, "task"), if row.tasks == 1 { "has" } else { "have" });
            let message = format!("{tasks} {verb} spent {} {}", Span(row.step.time_ns), row.step);
            Answer::of_step(row.pid, &row.step, (row.step.time_ns, whole), message)
        });
    answers.collect()
}

/// A program that is never parallel has no serial phase to speak of.
fn of_serial_phase(run: &Snapshot) -> Option<Answer> {
    let (phases, length) = (&run.analyses.time.phases, |phase: &Phase| phase.to_ns - phase.from_ns);
    let most = phases
        .iter()
        .map(|phase| phase.parallelism)
        .reduce(f64::max)
        .filter(|&it| it >= PARALLEL)?;
    let serial = || {
        phases.iter().filter(|it| {
            it.parallelism <= SERIAL && matches!(it.step.doing, Doing::Cpu | Doing::Kernel)
        })
    };
    let (time, longest) =
        (total(serial().map(length)), serial().max_by_key(|phase| length(phase))?);
    let share = rounded_percent(time, run.duration_ns);
    let message = format!(
        "{share}% of the run is serial, where other phases use {most:.1} CPUs: above all {}",
        longest.step
    );
    (share >= MIN_PERCENT_OF_RUN).then(|| {
        Answer::of_step(run.analyses.time.pid, &longest.step, (time, run.duration_ns), message)
    })
}

fn of_hot_functions<'a>(
    run: &'a Snapshot,
    process: &'a ProcessSnapshot,
) -> impl Iterator<Item = Answer> + 'a {
    const MIN_PERCENT_OF_FUNCTION: u64 = 30;
    process.analyses.hot_code.functions.iter().filter_map(|(function, expense, time)| {
        let share = rounded_percent(*time, function.amount);
        let matters = share >= MIN_PERCENT_OF_FUNCTION
            && percent(function.amount, run.duration_ns) >= MIN_PERCENT_OF_RUN;
        matters.then(|| Answer {
            about: Topic::Time,
            pid: process.pid,
            message: format!(
                "{}% of the {} of {} goes on {}",
                share.min(100),
                Span(function.amount),
                function.name,
                expense.describe()
            ),
            share: (*time as f64 / function.total.max(1) as f64).min(1.0),
            stack: function.stack.clone(),
            doing: Some(Doing::Cpu),
            on: None,
        })
    })
}
