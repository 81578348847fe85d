//! Takes each Record to the parts that it concerns, and carries facts from one part to another.
//!
//! This is the only code that knows of all the parts. It keeps no state of its own beyond that of the
//! trace as a whole.

mod calls;
mod causes;
mod conduct;
mod io;
mod lifecycle;
mod light;
mod loss;
mod profile;
mod sched;
mod signals;
mod snapshot;
mod summary;
mod survey;
mod tasks;

use std::rc::Rc;

use anyhow::Result;
pub use calls::preview;
use lifecycle::thread_of;
pub use snapshot::snapshot;
pub use summary::summarize;
use tracer_record::{
    Backend, Ending, Fact, LOST_STATUS, Nanos, Pid, Record, Session, Tid, Trigger,
};
use tracer_syscall::abi::Platform;

use super::about::About;
use super::calls::{Calls, Entry};
use super::causes::Causes;
use super::descriptors::Descriptors;
use super::event::{Event, Gauges, Summary, View, What};
use super::events::Events;
use super::family::Family;
use super::faults::Faults;
use super::fibers::Fibers;
use super::growth::Growth;
use super::history::History;
use super::locks::Locks;
use super::memory::Memory;
use super::neighbours::Neighbours;
use super::origins::Origins;
use super::panics::Panics;
use super::part::Part;
use super::processes::Processes;
use super::profile::Profile;
use super::sched::Scheduler;
use super::signals::Signals;
use super::stacks::Stacks;
use super::tasks::Tasks;
use super::thread::Thread;
use super::threads::Threads;
use super::wants::Wants;
use super::waste::Waste;

/// How many regions that are gone a report still lists, for each process.
const MAX_PAST_REGIONS: usize = 50_000;

pub struct Parts {
    wants: Wants,
    trace: Trace,
    history: History,
    stacks: Stacks,

    threads: Threads,
    processes: Processes,
    calls: Calls,
    memory: Memory,
    locks: Locks,
    causes: Causes,
    sched: Scheduler,
    faults: Faults,
    signals: Signals,
    profile: Profile,
    tasks: Tasks,
    fibers: Fibers,
    descriptors: Descriptors,
    family: Family,
    growth: Growth,
    neighbours: Neighbours,
    origins: Origins,
    panics: Panics,
    waste: Waste,
    events: Events,
}

#[derive(Default)]
struct Trace {
    now: Nanos,
    session: Option<Rc<Session>>,
    /// It is a flight recorder's, so it does not begin with the command.
    is_dump: bool,
    is_light: bool,
    platform: Platform,
    ending: Option<Ending>,
    lost: u64,
    /// Some of the loss was for want of room in a buffer.
    has_overflowed: bool,
    /// The end of some thread may have been lost.
    has_lost_vital: bool,
    survey: survey::Progress,
    triggers: Vec<Trigger>,
    /// The ids that the latest thread to exec has given up.
    vacated_by_exec: Option<(Pid, Tid)>,
}

impl Parts {
    pub fn new(wants: Wants) -> Self {
        let counts = wants.statistics;
        // A thread leaves about four: its stack, its alt-stack and some blocks.
        let past_regions = if counts { MAX_PAST_REGIONS.min(4 * wants.ended_threads) } else { 0 };
        Self {
            trace: Trace::default(),
            history: History::new(wants.ended_threads),
            stacks: Stacks::default(),
            threads: Threads::new(wants.threads.clone()),
            processes: Processes::default(),
            calls: Calls::new(counts, wants.since),
            memory: Memory::new(past_regions),
            locks: Locks::new(counts),
            causes: Causes::default(),
            sched: Scheduler::new(counts, wants.since),
            faults: Faults::default(),
            signals: Signals::default(),
            profile: Profile::new(wants.profile),
            tasks: Tasks::new(&wants),
            fibers: Fibers::default(),
            descriptors: Descriptors::default(),
            family: Family::default(),
            growth: Growth::default(),
            neighbours: Neighbours::default(),
            origins: Origins::default(),
            panics: Panics::default(),
            waste: Waste::default(),
            events: Events::new(&wants),
            wants,
        }
    }

    /// Each part may add to what an earlier one has described.
    fn all(&self) -> [&dyn Part; 20] {
        [
            &self.threads,
            &self.processes,
            &self.calls,
            &self.memory,
            &self.locks,
            &self.causes,
            &self.sched,
            &self.faults,
            &self.signals,
            &self.profile,
            &self.tasks,
            &self.fibers,
            &self.descriptors,
            &self.family,
            &self.growth,
            &self.neighbours,
            &self.origins,
            &self.panics,
            &self.waste,
            &self.events,
        ]
    }

    fn all_mut(&mut self) -> [&mut dyn Part; 20] {
        [
            &mut self.threads,
            &mut self.processes,
            &mut self.calls,
            &mut self.memory,
            &mut self.locks,
            &mut self.causes,
            &mut self.sched,
            &mut self.faults,
            &mut self.signals,
            &mut self.profile,
            &mut self.tasks,
            &mut self.fibers,
            &mut self.descriptors,
            &mut self.family,
            &mut self.growth,
            &mut self.neighbours,
            &mut self.origins,
            &mut self.panics,
            &mut self.waste,
            &mut self.events,
        ]
    }

    pub fn now(&self) -> Nanos {
        self.trace.now
    }

    /// Gives the view the events that need be held no longer.
    #[inline]
    pub fn release_events(&mut self, view: &mut impl View) -> Result<()> {
        let Wants { since, prelude, .. } = self.wants;
        let is_shown = |event: &Event| {
            event.ts >= since || prelude || matches!(event.what, What::Begin(_) | What::Finish(_))
        };
        let now = if self.trace.ending.is_some() { Nanos::MAX } else { self.trace.now };
        self.events.release(now, |event| if is_shown(event) { view.event(event) } else { Ok(()) })
    }

    /// An event of a thread, with its stack if a Record has given it one.
    fn show(&mut self, ts: Nanos, thread: &Rc<Thread>, what: What, about: About) {
        let backtrace = self.stacks.take(thread.tid());
        self.events.push(ts, thread, backtrace.as_ref(), || (what, about));
    }
}

#[inline]
pub fn apply(parts: &mut Parts, record: &Record<'_>) {
    let &Record { ts, pid, tid, ref fact } = record;
    let previous = parts.trace.now;
    // A trace that ends before the window begins has nothing to count.
    if previous < parts.wants.since && (ts >= parts.wants.since || matches!(fact, Fact::Finish(_)))
    {
        restart_totals(parts);
    }
    parts.trace.now = previous.max(ts);
    survey::end_unless_part_of_it(parts, fact);

    match fact {
        &Fact::Enter { nr, args, sp, memory } => {
            let thread = thread_of(parts, record);
            let backtrace = parts.stacks.take(tid);
            parts.sched.confirm_running(ts, &thread, &mut parts.events);
            calls::enter(
                parts,
                ts,
                &thread,
                &Entry { nr, args, sp, memory, was_found: false },
                backtrace,
            );
        }
        &Fact::Exit { nr, ret, memory } => {
            let thread = thread_of(parts, record);
            calls::exit(parts, ts, &thread, nr, ret, memory);
        }
        &Fact::Tampered(tampering) => {
            let thread = thread_of(parts, record);
            parts.calls.tamper(&thread, tampering);
        }
        &Fact::CallOver { has_slept, weight } => light::call_over(parts, record, has_slept, weight),

        Fact::Begin(session) => begin(parts, ts, session),
        &Fact::Finish(ending) => finish(parts, ts, ending),
        Fact::Tick => {
            lifecycle::drop_missing_threads(parts, ts);
            profile::count_long_sleeps(parts, ts);
            tasks::tick(parts, ts);
            parts.events.announce(ts, What::Tick);
        }
        &Fact::Lost { count, vital } => loss::lose(parts, record, count, vital),

        &Fact::Fork { child_pid, child_tid } => {
            lifecycle::fork(parts, record, child_pid, child_tid)
        }
        &Fact::Exec { old_tid, path, brk } => lifecycle::exec(parts, record, old_tid, path, brk),
        &Fact::Rename(name) => lifecycle::rename(parts, record, name),
        Fact::End { status: LOST_STATUS } => lifecycle::remove_tid(parts, ts, tid),
        &Fact::End { status } => lifecycle::end(parts, record, status),
        Fact::Released => lifecycle::release(parts, record),

        &Fact::Survey { brk } => survey::begin(parts, record, brk),
        Fact::Mapped(area) => survey::mapped(parts, record, area),
        &Fact::Peeked { addr, word } => survey::peeked(parts, record, addr, word),
        Fact::Found(found) => survey::found(parts, record, found),
        Fact::Remapped(map) => light::remapped(parts, record, map),

        // The leader that an exec has replaced gets the other thread's tid, and may not have finished ending.
        Fact::SwitchOut { .. } | Fact::SwitchIn { .. } | Fact::Wake { .. }
            if parts.trace.vacated_by_exec == Some((pid, tid))
                && parts.threads.get(tid).is_none() => {}
        &Fact::SwitchOut { cpu, reason, next, clocks } => {
            sched::switch_out(parts, record, cpu, reason, next, clocks)
        }
        &Fact::SwitchIn { cpu } => sched::switch_in(parts, record, cpu),
        &Fact::Wake { by, cpu } => sched::wake(parts, record, by, cpu),
        &Fact::Folding { cpu } => light::folding(parts, record, cpu),
        Fact::Folded(switches) => light::folded(parts, record, switches),

        &Fact::SignalSent { info, by, ignored } => signals::sent(parts, record, info, by, ignored),
        &Fact::Signal { info, sp, disposition } => {
            signals::delivered(parts, record, info, sp, disposition)
        }
        &Fact::Fault { addr, access, present, major } => {
            signals::fault(parts, record, addr, access, present, major)
        }
        &Fact::FaultTotals { minor, major } => {
            let thread = thread_of(parts, record);
            let was_found = parts.threads.life(&thread).was_found;
            parts.faults.kernel_counts(&thread, (minor, major), was_found, &mut parts.events);
        }

        Fact::Module { id, path, build_id, dependencies } => {
            // A dump's summary does not say which process a module is of.
            let is_commands = parts.processes.get(pid).is_none_or(|it| parts.processes.is_root(it));
            parts.stacks.define_module(*id, path, build_id, dependencies, is_commands)
        }
        Fact::Symbol { address, frames } => parts.stacks.define_symbol(*address, frames),
        Fact::Stack { id, addresses, is_cut } => parts.stacks.define_stack(*id, addresses, *is_cut),
        &Fact::AtStack { id } => parts.stacks.set_next(tid, id),
        Fact::ForgetStacks => parts.stacks.forget_all(),
        &Fact::Sample { stack, sample, sp } => tasks::sample(parts, record, stack, sample, sp),
        Fact::Runtime(_)
        | Fact::Future(_)
        | Fact::InTask { .. }
        | Fact::TaskOf { .. }
        | Fact::TaskFound(_)
        | Fact::TaskGone { .. }
        | Fact::Census(_)
        | Fact::StillPolling { .. }
        | Fact::TaskStep { .. } => tasks::apply(parts, record),
        Fact::Inspected(inspection) => causes::inspected(parts, tid, inspection),
        &Fact::SamplesLost { count } => parts.profile.count_lost(count),

        Fact::OwnId { .. }
        | Fact::Variable { .. }
        | Fact::Limits(_)
        | Fact::Resident(_)
        | Fact::Usage(_)
        | Fact::Footprint(_)
        | Fact::PeakResident { .. }
        | Fact::Throttling(_)
        | Fact::OpenFiles(_)
        | Fact::Described(_) => {
            learn_of_process(parts, record);
        }

        Fact::RingOperation(operation) => io::ring_operation(parts, record, operation),
        &Fact::Window { start } => summary::open_window(parts, ts, start),
        Fact::Trigger(trigger) => summary::keep_trigger(parts, trigger),
        Fact::ThreadSummary(thread) => summary::restore_thread(parts, record, thread),
        Fact::MemorySummary(memory) => {
            let process = lifecycle::process_of(parts, ts, pid);
            parts.memory.image_mut(process.image.get()).restore(memory);
        }
        Fact::RegionSummary(region) => summary::restore_region(parts, record, region),
        Fact::ActivitySummary(activity) => summary::restore_activity(parts, record, activity),
    }
    // While its areas are being listed, a process's totals would start again from nothing.
    if parts.wants.gauges && !matches!(fact, Fact::Mapped(_) | Fact::Survey { .. }) {
        update_gauges(parts, record);
    }
}

fn begin(parts: &mut Parts, ts: Nanos, session: &Session) {
    let session = Rc::new(session.clone());
    parts.sched.set_sees_switches(session.sees_switches);
    parts.trace.is_light = session.is_light;
    parts.trace.platform = Platform::of_or_host(&session.machine);
    parts.calls.sees_every_call = !session.is_light;
    parts.profile.begin(&session);
    parts.tasks.begin(&session);
    parts.descriptors.is_blind = !session.sees_all_calls;
    parts.waste.is_under_ptrace = session.backend == Backend::Ptrace;
    parts.trace.session = Some(session.clone());
    parts.events.announce(ts, What::Begin(session));
}

fn finish(parts: &mut Parts, ts: Nanos, ending: Ending) {
    for thread in parts.threads.matching(|_| true) {
        profile::call_ended(parts, ts, &thread, None);
        tasks::count_call(parts, ts, &thread, true);
        parts.calls.show_unreturned(ts, &thread, &mut parts.events);
        parts.faults.give_up_waiting(&thread, &mut parts.events);
    }
    parts.trace.ending = Some(ending);
    parts.events.announce(ts, What::Finish(Summary { lost: parts.trace.lost, ending }));
}

fn restart_totals(parts: &mut Parts) {
    let since = parts.wants.since;
    parts.trace.lost = 0;
    parts.history = History::new(parts.wants.ended_threads);
    for part in parts.all_mut() {
        part.restart_totals(since);
    }
    profile::restart_totals(parts, since);
}

/// These facts may have been read just as their process ended, so none of them introduces one.
fn learn_of_process(parts: &mut Parts, record: &Record<'_>) {
    let Some(process) = parts.processes.get(record.pid).cloned() else { return };
    let image = process.image.get();
    match &record.fact {
        &Fact::OwnId { tid, own } => parts.processes.namespace_mut(&process).learn(tid, own),
        &Fact::Variable { addr, name } => parts.locks.futexes_mut(image).name_variable(addr, name),
        Fact::Limits(limits) => {
            parts.processes.set_limits(&process, limits);
            parts.memory.image_mut(image).stack_limit = limits.stack_bytes;
        }
        Fact::Resident(sample) => {
            let threads = parts.processes.live_threads(&process);
            parts.memory.sample_resident(record.ts, &process, sample, threads);
        }
        &Fact::Usage(usage) => parts.processes.set_usage(&process, usage),
        &Fact::Footprint(footprint) => parts.growth.measured(record.ts, &process, footprint),
        &Fact::PeakResident { bytes } => parts.growth.peaked(&process, bytes),
        Fact::Throttling(throttling) => parts.processes.set_throttling(&process, throttling),
        Fact::OpenFiles(files) => parts.descriptors.table_mut(&process).counted(record.ts, files),
        Fact::Described(description) => {
            parts.family.described(&process, description);
            if let Some(found) = &description.descriptors {
                parts.descriptors.found(record.ts, &process, found);
            }
        }
        _ => {}
    }
}

fn update_gauges(parts: &mut Parts, record: &Record<'_>) {
    let Some(thread) = parts.threads.get(record.tid) else { return };
    let threads = parts.processes.live_threads(&thread.process);
    let image = parts.memory.image(thread.image());
    let by_role = if threads == 0 { Default::default() } else { image.space.totals.by_role };
    let anonymous_bytes = parts.growth.anonymous_bytes(&thread.process);
    let gauges =
        Gauges { threads, by_role: image.is_complete().then_some(by_role), anonymous_bytes };
    parts.events.update_gauges(record.ts, thread, gauges);
}
