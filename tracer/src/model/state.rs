//! What the model knows at this moment: of each thread, of each process, and of the trace.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::calls::OpenCall;
use super::event::{About, Event, Gauges, What};
use super::faults::Faults;
use super::futex::Futexes;
use super::lookahead::{Lookahead, Ticket};
use super::memory::{Memory, ThreadMemory};
use super::sched::Sched;
use super::signals::Sent;
use super::stats::{History, ProcessStats, ThreadStats, TraceStats};
use super::{Backtrace, Thread, Wants, Who};
use crate::record::{Ending, Frame, Limits, Name, Nanos, Pid, Session, Sysno, Tid};

/// How many regions that are gone a snapshot still lists, for each process.
const REGION_LOG: usize = 50_000;

pub struct Task {
    pub thread: Rc<Thread>,
    pub process: Rc<RefCell<Process>>,
    pub image: Rc<RefCell<Image>>,
    pub memory: ThreadMemory,
    pub exit_word: Option<u64>,
    pub call: Option<OpenCall>,
    /// The last call that a signal cut short, which a `restart_syscall` takes up.
    pub interrupted: Option<Sysno>,
    /// For the next call or signal.
    pub backtrace: Option<(Rc<Backtrace>, Epoch)>,
    pub sched: Sched,
    pub faults: Faults,
    pub stats: ThreadStats,
    pub last_seen: Nanos,
    /// The wait status, once it has ended.
    pub status: Option<i32>,
}

/// What a process gives up at exec.
#[derive(Default)]
pub struct Image {
    pub memory: Memory,
    pub futexes: Futexes,
    /// Its areas are being listed by an exec, rather than by a survey.
    pub is_new: bool,
}

pub struct Process {
    pub pid: Pid,
    pub image: Rc<RefCell<Image>>,
    /// Its tasks in the model, and those of them that have not ended.
    pub tasks: u32,
    pub live: u32,
    /// With the number of threads that it had when they were read.
    pub limits: Option<(Limits, u32)>,
    /// Signals that have not been delivered yet.
    pub sent: Vec<Sent>,
    pub was_killed: bool,
    pub stats: ProcessStats,
    gauges: Gauges,
}

impl Process {
    pub fn may_be_dying(&self, now: Nanos) -> bool {
        self.was_killed || self.sent.last().is_some_and(|sent| sent.may_yet_kill(now))
    }

    pub fn set_limits(&mut self, limits: &Limits) {
        self.image.borrow_mut().memory.stack_limit = limits.stack_bytes;
        self.limits = Some((limits.clone(), self.live));
    }
}

/// How many losses there had been. If that has changed, what was begun then may have ended unseen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Epoch {
    pub any: u32,
    pub vital: u32,
}

/// All but the tasks, so that a task's methods can have it too.
pub struct World {
    pub wants: Wants,
    pub now: Nanos,
    pub session: Option<Rc<Session>>,
    pub ending: Option<Ending>,
    pub lookahead: Lookahead,
    pub processes: FxHashMap<Pid, Rc<RefCell<Process>>>,
    pub backtraces: FxHashMap<u32, Rc<Backtrace>>,
    serials: u64,
    pub lost: u64,
    pub epoch: Epoch,
    /// A survey has begun at this time. Threads that it does not find are gone.
    pub surveyed: Option<Nanos>,
    pub stats: TraceStats,
    pub history: History,
}

impl World {
    pub fn new(wants: Wants) -> Self {
        Self {
            wants,
            now: 0,
            session: None,
            ending: None,
            lookahead: Lookahead::default(),
            processes: FxHashMap::default(),
            backtraces: FxHashMap::default(),
            serials: 0,
            lost: 0,
            epoch: Epoch::default(),
            surveyed: None,
            stats: TraceStats::default(),
            history: History::default(),
        }
    }

    /// `describe` runs only if anyone will look.
    #[inline]
    pub fn show(
        &mut self,
        ts: Nanos,
        thread: &Rc<Thread>,
        describe: impl FnOnce() -> (What, About),
    ) -> Option<Ticket> {
        self.show_with(ts, thread, None, describe)
    }

    #[inline]
    pub fn show_with(
        &mut self,
        ts: Nanos,
        thread: &Rc<Thread>,
        backtrace: Option<&Rc<Backtrace>>,
        describe: impl FnOnce() -> (What, About),
    ) -> Option<Ticket> {
        self.stats.events += 1;
        self.wants.events.then(|| {
            let (what, about) = describe();
            self.lookahead.push(Event {
                ts,
                who: Some(Who::now(thread)),
                what,
                about,
                backtrace: backtrace.cloned(),
            })
        })
    }

    pub fn announce(&mut self, ts: Nanos, what: What) {
        if self.wants.events {
            self.lookahead.push(Event {
                ts,
                who: None,
                what,
                about: About::Nothing,
                backtrace: None,
            });
        }
    }

    pub fn update_gauges(&mut self, ts: Nanos, task: &Task) {
        let (mut process, image) = (task.process.borrow_mut(), task.image.borrow());
        let by_role =
            if process.live == 0 { Default::default() } else { image.memory.space.tally.by_role };
        let gauges =
            Gauges { threads: process.live, by_role: image.memory.is_whole.then_some(by_role) };
        if std::mem::replace(&mut process.gauges, gauges) != gauges {
            let (who, what) = (Some(Who::now(&task.thread)), What::Gauges(Box::new(gauges)));
            self.lookahead.push(Event { ts, who, what, about: About::Nothing, backtrace: None });
        }
    }

    pub fn lose(&mut self, ts: Nanos, count: u64, vital: bool) {
        self.lost = self.lost.saturating_add(count);
        self.epoch = Epoch {
            any: self.epoch.any.wrapping_add(1),
            vital: self.epoch.vital.wrapping_add(vital.into()),
        };
        for process in self.processes.values() {
            let process = process.borrow();
            let mut image = process.image.borrow_mut();
            image.futexes.forget_waits();
            if vital {
                image.futexes.forget_threads();
                image.memory.forget();
            }
        }
        self.announce(ts, What::Lost { count });
    }

    pub fn define_backtrace(&mut self, id: u32, frames: &[Frame]) {
        self.backtraces.insert(id, Rc::new(Backtrace::new(frames.to_vec())));
    }

    pub fn backtrace(&self, id: u32) -> Option<(Rc<Backtrace>, Epoch)> {
        self.backtraces.get(&id).map(|backtrace| (backtrace.clone(), self.epoch))
    }

    pub fn sees_switches(&self) -> bool {
        self.session.as_ref().is_none_or(|session| session.sees_switches)
    }

    pub fn with_process(&mut self, pid: Pid, then: impl FnOnce(&mut Process)) {
        if let Some(process) = self.processes.get(&pid) {
            then(&mut process.borrow_mut());
        }
    }

    pub fn image(&self, mut memory: Memory, futexes: Futexes) -> Rc<RefCell<Image>> {
        memory.space.log_room =
            if self.wants.statistics { REGION_LOG.min(4 * self.wants.ended_threads) } else { 0 };
        Rc::new(RefCell::new(Image { memory, futexes, is_new: false }))
    }

    pub fn new_process(
        &mut self,
        ts: Nanos,
        pid: Pid,
        image: Rc<RefCell<Image>>,
    ) -> Rc<RefCell<Process>> {
        let stats = ProcessStats::new(ts);
        let process = Process {
            pid,
            image,
            tasks: 0,
            live: 0,
            limits: None,
            sent: Vec::new(),
            was_killed: false,
            stats,
            gauges: Gauges::default(),
        };
        let process = Rc::new(RefCell::new(process));
        self.processes.insert(pid, process.clone());
        process
    }

    pub fn process(&mut self, ts: Nanos, pid: Pid) -> Rc<RefCell<Process>> {
        let known = self.processes.get(&pid).cloned();
        known.unwrap_or_else(|| {
            self.new_process(ts, pid, self.image(Memory::default(), Futexes::default()))
        })
    }

    pub fn stranger(&mut self, ts: Nanos, pid: Pid, tid: Tid) -> Box<Task> {
        let process = self.process(ts, pid);
        // The command has the tracer's name until its exec, and its first event is to have its own.
        let is_command = self.serials == 0
            && self.session.as_ref().is_some_and(|session| session.attached.is_empty());
        self.new_task(ts, tid, process, None, is_command)
    }

    pub fn new_task(
        &mut self,
        ts: Nanos,
        tid: Tid,
        process: Rc<RefCell<Process>>,
        name: Option<Name>,
        unnamed: bool,
    ) -> Box<Task> {
        self.serials += 1;
        let (pid, image) = {
            let mut process = process.borrow_mut();
            (process.tasks, process.live) = (process.tasks + 1, process.live + 1);
            process.stats.peak_threads = process.stats.peak_threads.max(process.live);
            (process.pid, process.image.clone())
        };
        Box::new(Task {
            thread: Thread::new(self.serials, pid, tid, name, unnamed),
            process,
            image,
            memory: ThreadMemory::default(),
            exit_word: None,
            call: None,
            interrupted: None,
            backtrace: None,
            sched: Sched::new(ts, self.epoch),
            faults: Faults::default(),
            stats: ThreadStats::new(ts),
            last_seen: ts,
            status: None,
        })
    }
}

impl Task {
    /// The backtrace for this call or signal, unless a loss has parted it from the one that it was for.
    #[inline]
    pub fn take_backtrace(&mut self, world: &World) -> Option<Rc<Backtrace>> {
        self.backtrace
            .take()
            .filter(|(_, epoch)| *epoch == world.epoch)
            .map(|(backtrace, _)| backtrace)
    }
}
