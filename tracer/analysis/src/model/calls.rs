//! The call that each thread is in: pairs its entry with its exit, shows it, and counts it.

use std::rc::Rc;

use slotmap::SecondaryMap;
use tracer_record::{FoldedCalls, Nanos, SnippetBuf, Snippets, Sysno, Tampering, Tid};
use tracer_syscall::{self as syscall, Outcome, nr};

use super::about::About;
use super::backtrace::Backtrace;
use super::call_totals::CallTotals;
use super::causes::Link;
use super::event::{Call, Phase, Return, What};
use super::events::{Events, Ticket};
use super::inspection::KeptInspection;
use super::memory::region::Operation;
use super::part::Part;
use super::snapshot::{Snapshot, ThreadSnapshot, WaitSnapshot};
use super::thread::{Thread, ThreadKey, Who};

pub fn is_epoll_wait(call: Sysno) -> bool {
    matches!(call, nr::EPOLL_WAIT | nr::EPOLL_PWAIT | nr::EPOLL_PWAIT2)
}

/// The beginning of a call.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub nr: Sysno,
    pub args: [u64; 6],
    pub sp: u64,
    pub memory: Snippets<'a>,
    /// It was under way when we first looked.
    pub was_found: bool,
    pub stack: Option<&'a Rc<Backtrace>>,
}

/// How a call has ended, as far as we know.
#[derive(Clone, Copy)]
pub enum CallEnd<'a> {
    Returned(i64, Snippets<'a>),
    /// Only a thread's registers have shown the call, which stands for `weight` like it.
    Inferred {
        has_slept: bool,
        has_succeeded: bool,
        weight: u32,
    },
    /// It will not return, or we will not see it do so.
    Unseen,
}

impl CallEnd<'_> {
    /// For the model's own reasoning. An inferred call is shown with no result.
    #[inline]
    pub fn outcome(self) -> Option<Outcome> {
        match self {
            Self::Returned(ret, _) => Some(syscall::outcome(ret)),
            Self::Inferred { has_succeeded, .. } => has_succeeded.then_some(Outcome::Value(0)),
            Self::Unseen => None,
        }
    }

    #[inline]
    pub fn weight(self) -> u32 {
        if let Self::Inferred { weight, .. } = self { weight } else { 1 }
    }
}

pub struct OpenCall {
    pub nr: Sysno,
    pub args: [u64; 6],
    pub sp: u64,
    pub entry: SnippetBuf,
    pub entered: Nanos,
    pub was_found: bool,
    pub about: About,
    pub backtrace: Option<Rc<Backtrace>>,
    /// Its whole stack, if it was sampled, and how many calls it stands for.
    pub sample: Option<(Rc<Backtrace>, u64)>,
    pub inspection: Option<Box<KeptInspection>>,
    /// Why it took long, once it has ended.
    pub because: Option<Rc<Link>>,
    pub tampering: Tampering,
    named_threads: Vec<(Tid, Who)>,
    caller: Option<Rc<Who>>,
    ticket: Option<Ticket>,
    /// Records have been lost since it began, so it may have ended unseen.
    is_in_doubt: bool,
}

impl OpenCall {
    #[inline]
    pub(super) fn new(entered: Nanos, entry: &Entry<'_>, about: About) -> Self {
        Self {
            nr: entry.nr,
            args: entry.args,
            sp: entry.sp,
            entry: entry.memory.into(),
            entered,
            was_found: entry.was_found,
            about,
            backtrace: entry.stack.cloned(),
            sample: None,
            inspection: None,
            because: None,
            tampering: Tampering::default(),
            named_threads: Vec::new(),
            caller: None,
            ticket: None,
            is_in_doubt: false,
        }
    }

    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt
    }

    /// The anonymous memory that the call has made usable.
    pub fn bytes_mapped(&self) -> u64 {
        let [_, length, third, flags, ..] = self.args;
        let is_usable_and_anonymous = third != 0 && flags & libc::MAP_ANONYMOUS as u64 != 0;
        match (self.nr, &self.about) {
            (nr::MMAP, _) if is_usable_and_anonymous => length,
            (nr::MPROTECT, About::Memory(Operation::Open, _)) => length,
            (nr::MREMAP, _) => third.saturating_sub(length),
            (_, About::Memory(Operation::Break { change }, _)) => {
                u64::try_from(*change).unwrap_or(0)
            }
            _ => 0,
        }
    }

    pub fn is_exec(&self) -> bool {
        matches!(self.nr, nr::EXECVE | nr::EXECVEAT)
    }

    /// Whether an exit with this number can be its own.
    #[inline]
    pub fn is_ended_by(&self, nr: Sysno) -> bool {
        // These leave another number in the register.
        let changes_number =
            self.nr == nr::RT_SIGRETURN || self.is_exec() || matches!(self.nr, Sysno::Compat(_));
        !self.is_in_doubt && (self.nr == nr || changes_number)
    }

    pub fn event(&self, exit: Option<Return>, phase: Phase) -> (What, About) {
        let Self { nr, args, entered, was_found, tampering, .. } = *self;
        let (entry, named_threads) = (self.entry.clone(), self.named_threads.clone());
        let caller = self.caller.clone();
        let call = Call {
            nr,
            args,
            entry,
            named_threads,
            caller,
            entered,
            was_found,
            exit,
            phase,
            tampering,
        };
        (What::Call(call), self.about.clone())
    }
}

pub struct Calls {
    threads: SecondaryMap<ThreadKey, ThreadCalls>,
    /// The totals of the selected threads that have gone.
    gone: CallTotals,
    counts: bool,
    since: Nanos,
    /// Calls are counted only where their boundaries are seen, since few are inferred otherwise.
    pub sees_boundaries: bool,
    tampered: u64,
    /// The kernel has added up some calls, of which only the thread is known.
    pub has_folded: bool,
}

struct ThreadCalls {
    thread: Rc<Thread>,
    open: Option<OpenCall>,
    /// The last call that a signal cut short, which a `restart_syscall` takes up.
    interrupted: Option<Sysno>,
    last_wait: Option<Box<LastWait>>,
    totals: CallTotals,
    /// In a burst, the sample of the call that is about to be told of.
    next_sample: Option<(Rc<Backtrace>, u64)>,
}

/// A wait that a signal may have broken off, until the thread does something else. If the signal
/// kills, this is how the thread hung.
pub struct LastWait {
    pub wait: WaitSnapshot,
    /// The wait succeeded, and counts only if the thread goes on to die.
    pub has_succeeded: bool,
}

impl Calls {
    pub fn new(counts: bool, since: Nanos) -> Self {
        let (threads, gone) = Default::default();
        Self { threads, gone, counts, since, sees_boundaries: true, tampered: 0, has_folded: false }
    }

    /// It may have ended during a loss.
    #[inline]
    pub fn open(&self, thread: &Thread) -> Option<&OpenCall> {
        self.threads[thread.key].open.as_ref()
    }

    #[inline]
    pub fn open_mut(&mut self, thread: &Thread) -> Option<&mut OpenCall> {
        self.threads[thread.key].open.as_mut()
    }

    /// The call that the thread is sure to be in.
    #[inline]
    pub fn current(&self, thread: &Thread) -> Option<&OpenCall> {
        self.open(thread).filter(|call| !call.is_in_doubt)
    }

    /// What the thread sleeps in, should it sleep now.
    pub fn blocker(&self, thread: &Thread) -> About {
        match self.current(thread) {
            Some(OpenCall { about: wait @ About::Wait(_), .. }) => wait.clone(),
            Some(call) => About::Call(call.nr),
            None => About::Nothing,
        }
    }

    /// The thread must have no open call.
    #[inline]
    pub fn enter(
        &mut self,
        ts: Nanos,
        thread: &Rc<Thread>,
        entry: &Entry<'_>,
        about: About,
        events: &mut Events,
    ) {
        let own = &mut self.threads[thread.key];
        own.last_wait = None;
        let call = own.open.insert(OpenCall::new(ts, entry, about));
        if entry.nr == nr::RESTART_SYSCALL {
            call.args = syscall::restart_args(own.interrupted);
        }
        if call.is_exec() {
            call.caller = Some(Who::now(thread).into());
        }
        call.ticket = events
            .push(ts, thread, call.backtrace.as_ref(), || call.event(None, Phase::Unfinished));
    }

    #[inline]
    pub fn close(&mut self, ts: Nanos, thread: &Rc<Thread>, end: CallEnd<'_>, events: &mut Events) {
        let own = &mut self.threads[thread.key];
        let Some(call) = &own.open else { return };
        let outcome = end.outcome();
        if matches!(outcome, Some(Outcome::Restart(_))) && call.nr != nr::RESTART_SYSCALL {
            own.interrupted = Some(call.nr);
        }
        if self.counts && self.sees_boundaries && thread.is_task_selected() {
            let began = call.entered.max(self.since);
            let time = if call.is_in_doubt { 0 } else { ts.saturating_sub(began) };
            own.totals.add(call.nr, time, outcome);
        }
        if events.is_wanted() {
            let because = call.because.clone();
            let exit = match end {
                CallEnd::Returned(ret, memory) => {
                    Some(Return { ts, ret: Some(ret), memory: memory.into(), because })
                }
                CallEnd::Inferred { has_slept, .. } => {
                    let ts = if has_slept { ts } else { call.entered };
                    Some(Return { ts, ret: None, memory: SnippetBuf::default(), because })
                }
                CallEnd::Unseen => None,
            };
            show_end(ts, thread, call, exit, self.since, events);
        }
        own.open = None;
    }

    pub fn add_folded(&mut self, thread: &Thread, folded: &FoldedCalls) {
        self.has_folded = true;
        if self.counts && thread.is_task_selected() {
            self.threads[thread.key].totals.add_folded(folded);
        }
    }

    pub(super) fn next_sample(&mut self, thread: &Thread) -> &mut Option<(Rc<Backtrace>, u64)> {
        &mut self.threads[thread.key].next_sample
    }

    /// At the end of the trace. The call stays open, since a snapshot must show what the thread waits for.
    pub fn show_unreturned(&self, ts: Nanos, thread: &Rc<Thread>, events: &mut Events) {
        if let Some(call) = self.open(thread) {
            show_end(ts, thread, call, None, self.since, events);
        }
    }

    /// A call that the model cannot do without is in doubt only after the loss of such a call.
    pub fn doubt(&mut self, thread: &Thread, is_vital: bool) {
        if let Some(call) = self.open_mut(thread) {
            call.is_in_doubt |= is_vital || !syscall::is_vital(call.nr);
        }
    }

    pub fn tamper(&mut self, thread: &Thread, tampering: Tampering) {
        self.tampered += 1;
        if let Some(call) = self.open_mut(thread) {
            call.tampering = tampering;
        }
    }

    /// Adds to the threads that the open call's arguments and result stand for.
    pub fn name_threads(&mut self, thread: &Thread, named: Vec<(Tid, Who)>, events: &mut Events) {
        let Some(call) = self.open_mut(thread) else { return };
        call.named_threads.extend(named);
        if let Some(What::Call(held)) = events.held(call.ticket).map(|event| &mut event.what) {
            held.named_threads.clone_from(&call.named_threads);
        }
    }

    /// The call that the thread is in, with nothing of what it means.
    pub fn describe_wait(&self, thread: &Thread, now: Nanos) -> Option<WaitSnapshot> {
        let call = self.current(thread)?;
        Some(WaitSnapshot {
            on: syscall::name(call.nr).into(),
            subject: syscall::name(call.nr).into(),
            call: Some(call.nr),
            age_ns: now.saturating_sub(call.entered),
            began_ns: call.entered,
            at_least: call.was_found,
            inspected: call.inspection.as_ref().map(|kept| kept.described.clone()),
            ..WaitSnapshot::default()
        })
    }

    pub fn set_last_wait(&mut self, thread: &Thread, last: LastWait) {
        self.threads[thread.key].last_wait = Some(Box::new(last));
    }

    /// The window of a dump opens here.
    pub fn hide_before(&mut self, since: Nanos) {
        self.since = since;
    }
}

#[inline]
fn show_end(
    ts: Nanos,
    thread: &Rc<Thread>,
    call: &OpenCall,
    exit: Option<Return>,
    since: Nanos,
    events: &mut Events,
) {
    // A call from before the window was never shown as begun.
    let ticket = if call.entered >= since { call.ticket } else { None };
    let Some(event) = events.held(ticket) else {
        events.push(ts, thread, call.backtrace.as_ref(), || call.event(exit, Phase::Resumed));
        return;
    };
    if let What::Call(held) = &mut event.what {
        held.exit = exit;
        held.tampering = call.tampering;
        held.phase = Phase::Whole;
    }
    // Only a wait knows all that it is about from its entry.
    if !matches!(call.about, About::Wait(_)) {
        event.about = call.about.clone();
    }
}

impl Part for Calls {
    fn thread_began(&mut self, thread: &Rc<Thread>, _: Nanos) {
        let own = ThreadCalls {
            thread: thread.clone(),
            open: None,
            interrupted: None,
            last_wait: None,
            totals: CallTotals::default(),
            next_sample: None,
        };
        self.threads.insert(thread.key, own);
    }

    fn thread_gone(&mut self, thread: &Thread) {
        if let Some(own) = self.threads.remove(thread.key)
            && thread.is_selected()
        {
            self.gone.merge(&own.totals);
        }
    }

    fn restart_totals(&mut self, _: Nanos) {
        self.gone = CallTotals::default();
        self.tampered = 0;
        for own in self.threads.values_mut() {
            own.totals = CallTotals::default();
            own.last_wait = None;
        }
    }

    fn describe_thread(&self, thread: &Thread, now: Nanos, out: &mut ThreadSnapshot) {
        let own = &self.threads[thread.key];
        let sum = own.totals.sum();
        let so_far =
            self.current(thread).map(|call| now.saturating_sub(call.entered.max(self.since)));
        if self.sees_boundaries {
            out.calls = Some(sum.calls);
            out.call_ns = Some(sum.time_ns.saturating_add(so_far.unwrap_or(0)));
        }
        let last = own.last_wait.as_ref().filter(|last| thread.has_ended() || !last.has_succeeded);
        out.wait = self.describe_wait(thread, now).or_else(|| last.map(|last| last.wait.clone()));
    }

    fn describe_trace(&self, _: Nanos, out: &mut Snapshot) {
        let mut totals = self.gone.clone();
        for own in self.threads.values().filter(|own| own.thread.is_selected()) {
            totals.merge(&own.totals);
        }
        out.syscalls = totals.rows();
        out.injected = self.tampered;
    }
}
