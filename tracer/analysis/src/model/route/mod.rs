//! Takes each Record to the parts that it concerns, carries facts from one part to another, and announces
//! what has happened to the analyses. This is the only code that changes the core.

/// Calls one of the hooks of `Observer` on every analysis.
macro_rules! announce {
    ($router:expr, $ts:expr, $hook:ident($($arg:expr),*)) => {{
        use $crate::analyses::{Context, Observer, each_analysis};
        let cx = &mut Context { ts: $ts, core: &$router.core, events: &mut $router.events };
        each_analysis!($router.analyses, $hook(cx, $($arg),*))
    }};
}

mod abridged;
mod calls;
mod causes;
mod descriptors;
mod lifecycle;
mod light;
mod loss;
mod samples;
mod sched;
mod signals;
mod snapshot;
mod summary;
mod survey;

use std::rc::Rc;

use anyhow::Result;
pub use calls::preview;
use lifecycle::thread_of;
pub use snapshot::snapshot;
pub use summary::{SummaryWriter, summarize};
use tracer_record::{Ending, Fact, LOST_STATUS, Nanos, Pid, Record, Session, Tid, Trigger};
use tracer_syscall::abi::Platform;

use super::about::About;
use super::calls::{CallEnd, Entry};
use super::event::{Event, Gauges, Summary, View, What};
use super::events::Events;
use super::history::History;
use super::memory::roles::allocator;
use super::part::{Core, Part};
use super::thread::{Process, Thread};
use super::{ModelOptions, Visibility, WeighedStack};
use crate::analyses::Analyses;

pub struct Router {
    core: Core,
    analyses: Analyses,
    events: Events,
    trace: Trace,
    history: History,
}

#[derive(Default)]
struct Trace {
    now: Nanos,
    session: Option<Rc<Session>>,
    /// It is a flight recorder's, so it does not begin with the command.
    is_dump: bool,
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

impl Router {
    pub fn new(wants: ModelOptions) -> Self {
        Self {
            analyses: Analyses::default(),
            events: Events::new(&wants),
            trace: Trace::default(),
            history: History::new(wants.ended_threads),
            core: Core::new(wants),
        }
    }

    pub fn now(&self) -> Nanos {
        self.trace.now
    }

    pub fn awaited_stacks(&self) -> Vec<WeighedStack> {
        self.analyses.time.awaited_stacks(&self.core, self.trace.now)
    }

    pub fn live_stacks(&self) -> Vec<WeighedStack> {
        self.analyses.heap.live_stacks(&self.core)
    }

    /// Gives the view the events that need be held no longer.
    #[inline]
    pub fn release_events(&mut self, view: &mut impl View) -> Result<()> {
        let ModelOptions { since, prelude, .. } = self.core.wants;
        let is_shown = |event: &Event| {
            event.ts >= since || prelude || matches!(event.what, What::Begin(_) | What::Finish(_))
        };
        let now = if self.trace.ending.is_some() { Nanos::MAX } else { self.trace.now };
        self.events.release(now, |event| if is_shown(event) { view.event(event) } else { Ok(()) })
    }

    /// An event of a thread, with its stack if a Record has given it one.
    fn show(&mut self, ts: Nanos, thread: &Rc<Thread>, what: What, about: About) {
        let backtrace = self.core.stacks.take(thread.tid());
        self.events.push(ts, thread, backtrace.as_ref(), || (what, about));
    }
}

#[inline]
pub fn apply(router: &mut Router, record: &Record<'_>) {
    let &Record { ts, pid, tid, ref fact } = record;
    let previous = router.trace.now;
    // A trace that ends before the window begins has nothing to count.
    if previous < router.core.wants.since
        && (ts >= router.core.wants.since || matches!(fact, Fact::Finish(_)))
    {
        restart_totals(router);
    }
    router.trace.now = previous.max(ts);
    survey::end_unless_part_of_it(router, fact);

    match fact {
        &Fact::Enter { nr, args, sp, memory } => {
            let thread = thread_of(router, record);
            let backtrace = router.core.stacks.take(tid);
            router.core.sched.confirm_running(ts, &thread, &mut router.events);
            sched::announce_changes(router);
            calls::enter(
                router,
                ts,
                &thread,
                &Entry { nr, args, sp, memory, was_found: false, stack: backtrace.as_ref() },
            );
        }
        &Fact::Exit { nr, ret, memory } => {
            let thread = thread_of(router, record);
            calls::exit(router, ts, &thread, nr, ret, memory);
        }
        Fact::FoldedCalls(folded) => abridged::folded_calls(router, record, folded),
        &Fact::WholeCall { call, memory } => abridged::whole_call(router, record, call, memory),
        Fact::QuickTurn { turn, .. } => abridged::quick_turn(router, record, turn),
        &Fact::Burst { is_on } => abridged::burst(router, record, is_on),
        Fact::Files(files) => {
            of_process(router, record, |core, it| core.descriptors.found(it, files))
        }
        &Fact::Tampered(tampering) => {
            let thread = thread_of(router, record);
            router.core.calls.tamper(&thread, tampering);
        }
        &Fact::CallOver { has_slept, weight } => {
            light::call_over(router, record, has_slept, weight)
        }

        Fact::Begin(session) => begin(router, ts, session),
        &Fact::Finish(ending) => finish(router, ts, ending),
        Fact::Tick => {
            lifecycle::drop_missing_threads(router, ts);
            announce!(router, ts, ticked());
            router.events.announce(ts, What::Tick);
        }
        &Fact::Lost { count, vital } => loss::lose(router, record, count, vital),

        &Fact::Fork { child_pid, child_tid } => {
            lifecycle::fork(router, record, child_pid, child_tid)
        }
        &Fact::Exec { old_tid, path, brk } => lifecycle::exec(router, record, old_tid, path, brk),
        &Fact::Rename(name) => lifecycle::rename(router, record, name),
        Fact::End { status: LOST_STATUS } => lifecycle::remove_tid(router, ts, tid),
        &Fact::End { status } => lifecycle::end(router, record, status),
        Fact::Released => lifecycle::release(router, record),

        &Fact::Survey { brk } => survey::begin(router, record, brk),
        Fact::Mapped(area) => survey::mapped(router, record, area),
        &Fact::Peeked { addr, word } => survey::peeked(router, record, addr, word),
        Fact::Found(found) => survey::found(router, record, found),
        Fact::Remapped(map) => {
            light::remapped(router, record, map);
            announce!(router, ts, recorded(record));
        }

        // The leader that an exec has replaced gets the other thread's tid, and may not have finished ending.
        Fact::SwitchOut { .. } | Fact::SwitchIn { .. } | Fact::Wake { .. }
            if router.trace.vacated_by_exec == Some((pid, tid))
                && router.core.threads.get(tid).is_none() => {}
        &Fact::SwitchOut { cpu, reason, next, clocks } => {
            sched::switch_out(router, record, cpu, reason, next, clocks)
        }
        &Fact::SwitchIn { cpu } => sched::switch_in(router, record, cpu),
        &Fact::Wake { by, cpu } => sched::wake(router, record, by, cpu),
        &Fact::Folding { cpu } => light::folding(router, record, cpu),
        Fact::Folded(switches) => light::folded(router, record, switches),

        &Fact::SignalSent { info, by, ignored } => signals::sent(router, record, info, by, ignored),
        &Fact::Signal { info, sp, disposition } => {
            signals::delivered(router, record, info, sp, disposition)
        }
        &Fact::Fault { addr, access, present, major } => {
            signals::fault(router, record, addr, access, present, major)
        }
        &Fact::FaultTotals { minor, major } => {
            let thread = thread_of(router, record);
            let was_found = router.core.threads.life(&thread).was_found;
            router.core.faults.kernel_counts(
                &thread,
                (minor, major),
                was_found,
                &mut router.events,
            );
        }

        Fact::Module { id, path, build_id, dependencies } => {
            // A dump's summary does not say which process a module is of.
            let is_commands =
                router.core.processes.get(pid).is_none_or(|it| router.core.processes.is_root(it));
            router.core.stacks.define_module(*id, path, build_id, dependencies, is_commands)
        }
        Fact::Symbol { address, frames, inferred } => {
            router.core.stacks.define_symbol(*address, frames, inferred.as_deref())
        }
        Fact::Stack { id, addresses, is_cut } => {
            router.core.stacks.define_stack(*id, addresses, *is_cut)
        }
        &Fact::AtStack { id } => router.core.stacks.set_next(tid, id),
        Fact::ForgetStacks => router.core.stacks.forget_all(),
        &Fact::Sample { stack, sample, sp } => samples::sample(router, record, stack, sample, sp),
        Fact::Runtime(_) => {
            lifecycle::process_of(router, ts, pid);
            announce!(router, ts, recorded(record));
        }
        Fact::TaskStep { .. } | Fact::Panicked { .. } => {
            thread_of(router, record);
            announce!(router, ts, recorded(record));
            router.core.stacks.take(tid);
        }
        // These may have been read just as their thread or process ended, so they introduce neither.
        Fact::Future(_)
        | Fact::InTask { .. }
        | Fact::TaskOf { .. }
        | Fact::TaskFound(_)
        | Fact::TaskGone { .. }
        | Fact::Census(_)
        | Fact::StillPolling { .. }
        | Fact::Accessed(_)
        | Fact::HeapSite { .. }
        | Fact::Arrived(_)
        | Fact::Said { .. }
        | Fact::SamplesLost { .. }
        | Fact::Zombies { .. }
        | Fact::OpenFiles(_) => announce!(router, ts, recorded(record)),
        Fact::Inspected(inspection) => router.core.inspected(tid, inspection),

        &Fact::OwnId { tid, own } => {
            of_process(router, record, |core, it| core.processes.namespace_mut(it).learn(tid, own))
        }
        &Fact::Variable { addr, name } => of_process(router, record, |core, it| {
            core.locks.futexes_mut(it.image.get()).name_variable(addr, name)
        }),
        Fact::Limits(limits) => of_process(router, record, |core, it| {
            core.processes.set_limits(it, limits);
            core.memory.image_mut(it.image.get()).stack_limit = limits.stack_bytes;
        }),
        Fact::Resident(sample) => of_process(router, record, |core, it| {
            core.memory.sample_resident(ts, it, sample, core.processes.live_threads(it))
        }),
        &Fact::Usage(usage) => {
            of_process(router, record, |core, it| core.processes.set_usage(it, usage))
        }
        &Fact::Footprint(now) => {
            of_process(router, record, |core, it| core.resident.measured(it, now))
        }
        &Fact::PeakResident { bytes } => {
            of_process(router, record, |core, it| core.resident.peaked(it, bytes))
        }
        Fact::Heap(census) => of_process(router, record, |core, it| {
            allocator::found(core.memory.image_mut(it.image.get()), &census.areas)
        }),
        Fact::Throttling(now) => {
            of_process(router, record, |core, it| core.processes.set_throttling(it, now))
        }
        Fact::Described(what) => of_process(router, record, |core, it| {
            core.process_tree.described(it, what);
            if core.visibility.every_call {
                core.descriptors.found(it, what.descriptors.as_deref().unwrap_or_default());
            }
        }),
        Fact::Sockets(list) => of_process(router, record, |core, it| {
            let Visibility { every_call, call_boundaries, .. } = core.visibility;
            if every_call || !call_boundaries {
                core.descriptors.sockets_listed(ts, it, list, every_call);
            }
        }),
        Fact::RingOperation(operation) => {
            match router.core.processes.get(pid).and(router.core.threads.get(tid)) {
                Some(thread) if operation.is_submission => {
                    router.events.push_plain(ts, thread, What::Ring(*operation))
                }
                // Whatever task the thread is in by the time of a completion is not the one that asked.
                Some(thread) => router.events.push_from_outside(ts, thread, What::Ring(*operation)),
                None => {}
            }
            announce!(router, ts, recorded(record));
            descriptors::ring_operation(router, pid, operation);
        }

        &Fact::Window { start } => summary::open_window(router, ts, start),
        Fact::Trigger(trigger) => summary::keep_trigger(router, trigger),
        Fact::ThreadSummary(thread) => summary::restore_thread(router, record, thread),
        Fact::MemorySummary(memory) => {
            let process = lifecycle::process_of(router, ts, pid);
            router.core.memory.image_mut(process.image.get()).restore(memory);
        }
        Fact::RegionSummary(region) => summary::restore_region(router, record, region),
        Fact::ActivitySummary(activity) => summary::restore_activity(router, record, activity),
    }
    sched::announce_changes(router);
    // While its areas are being listed, a process's totals would start again from nothing.
    if router.core.wants.gauges && !matches!(fact, Fact::Mapped(_) | Fact::Survey { .. }) {
        update_gauges(router, record);
    }
}

fn begin(router: &mut Router, ts: Nanos, session: &Session) {
    let session = Rc::new(session.clone());
    router.core.sched.set_sees_switches(session.sees_switches);
    router.core.visibility = Visibility::of(&session);
    router.core.platform = Platform::of_or_host(&session.machine);
    router.core.calls.sees_boundaries = router.core.visibility.call_boundaries;
    announce!(router, ts, trace_began(&session));
    router.trace.session = Some(session.clone());
    router.events.announce(ts, What::Begin(session));
}

fn finish(router: &mut Router, ts: Nanos, ending: Ending) {
    for thread in router.core.threads.matching(|_| true) {
        announce!(
            router,
            ts,
            call_ended(&thread, router.core.calls.current(&thread), CallEnd::Unseen)
        );
        router.core.calls.show_unreturned(ts, &thread, &mut router.events);
        router.core.faults.give_up_waiting(&thread, &mut router.events);
    }
    router.trace.ending = Some(ending);
    router.events.announce(ts, What::Finish(Summary { lost: router.trace.lost, ending }));
}

fn restart_totals(router: &mut Router) {
    let since = router.core.wants.since;
    router.trace.lost = 0;
    router.history = History::new(router.core.wants.ended_threads);
    for part in router.core.parts_mut() {
        part.restart_totals(since);
    }
    router.events.restart_totals(since);
    announce!(router, since, totals_restarted());
}

/// What was read of a process may come just after its end, and so must not introduce one.
fn of_process(router: &mut Router, record: &Record<'_>, learn: impl FnOnce(&mut Core, &Process)) {
    if let Some(process) = router.core.processes.get(record.pid).cloned() {
        learn(&mut router.core, &process);
        announce!(router, record.ts, recorded(record));
    }
}

fn update_gauges(router: &mut Router, record: &Record<'_>) {
    let Some(thread) = router.core.threads.get(record.tid) else { return };
    let threads = router.core.processes.live_threads(&thread.process);
    let image = router.core.memory.image(thread.image());
    let by_role = if threads == 0 { Default::default() } else { image.space.totals.by_role };
    let anonymous_bytes = router.core.resident.anonymous_bytes(&thread.process);
    let gauges =
        Gauges { threads, by_role: image.is_complete().then_some(by_role), anonymous_bytes };
    router.events.update_gauges(record.ts, thread, gauges);
}
