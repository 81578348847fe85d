//! Turns Records into annotated [`Event`]s, and on request into a [`Snapshot`] of totals and findings.
//!
//! The model does no I/O and reads no clock, so a recording gives the same answers anywhere.

mod backtrace;
mod calls;
mod checkpoint;
mod event;
mod faults;
mod findings;
mod futex;
mod lifecycle;
mod lookahead;
mod meaning;
mod memory;
mod role;
mod sched;
mod signals;
pub mod snapshot;
mod spawn;
mod state;
mod stats;
#[cfg(test)]
pub mod story;
mod survey;
mod task_names;
mod thread;

use std::rc::Rc;

use anyhow::Result;
use rustc_hash::FxHashMap;

pub use backtrace::{Backtrace, Site};
pub use event::{About, Call, Event, FaultKind, Gauges, Phase, Rival, Summary, What};
pub use futex::{Evidence, FutexLabel};
pub use role::Role;
pub use snapshot::Snapshot;
pub use spawn::Spawn;
use state::{Task, World};
pub use thread::{Thread, Who};

use crate::record::{Ending, Fact, FoundThread, Nanos, Record, Sink, Tid};

/// What takes a model's events.
pub trait View {
    fn event(&mut self, event: &Event) -> Result<()>;

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

/// For a model that is wanted only for its snapshots.
impl View for () {
    fn event(&mut self, _: &Event) -> Result<()> {
        Ok(())
    }
}

impl<V: View + ?Sized> View for Box<V> {
    #[inline]
    fn event(&mut self, event: &Event) -> Result<()> {
        (**self).event(event)
    }

    fn flush(&mut self) -> Result<()> {
        (**self).flush()
    }
}

impl<A: View, B: View> View for (A, B) {
    fn event(&mut self, event: &Event) -> Result<()> {
        self.0.event(event).and_then(|()| self.1.event(event))
    }

    fn flush(&mut self) -> Result<()> {
        self.0.flush().and_then(|()| self.1.flush())
    }
}

/// What a model is to produce. It spends nothing on the rest.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wants {
    pub events: bool,
    /// [`What::Gauges`] among the events.
    pub gauges: bool,
    /// [`Call::tasks`].
    pub task_names: bool,
    pub statistics: bool,
    /// How many ended threads a snapshot lists, the latest first to stay. The rest count in their groups.
    pub ended_threads: usize,
    /// What came earlier gives roles and names, but is neither shown nor counted.
    pub since: Nanos,
    /// The view gets the events from before `since` too, to learn how things stand then.
    pub prelude: bool,
}

impl Wants {
    /// For one snapshot of a whole trace.
    pub fn report(since: Nanos) -> Self {
        Self { statistics: true, ended_threads: 20_000, since, ..Self::default() }
    }
}

pub struct Model<V> {
    pub view: V,
    tasks: FxHashMap<Tid, Box<Task>>,
    /// The threads of a survey that has not ended.
    sighted: Vec<(Nanos, Tid, FoundThread)>,
    world: World,
}

impl<V: View> Model<V> {
    pub fn new(wants: Wants, view: V) -> Self {
        Self { view, tasks: FxHashMap::default(), sighted: Vec::new(), world: World::new(wants) }
    }

    /// The latest time that a Record has had.
    pub fn now(&self) -> Nanos {
        self.world.now
    }

    fn apply(&mut self, record: &Record<'_>) {
        let &Record { ts, pid, tid, ref fact } = record;
        self.end_survey_before(fact);
        let world = &mut self.world;
        match fact {
            Fact::Begin(session) => {
                let session = Rc::new((**session).clone());
                world.session = Some(session.clone());
                world.announce(ts, What::Begin(session));
            }
            Fact::Finish(ending) => self.finish(ts, *ending),
            Fact::Tick => {
                self.drop_the_missing(ts);
                self.world.announce(ts, What::Tick);
            }
            &Fact::Lost { count, vital } => world.lose(ts, count, vital),
            Fact::Frames { id, frames } => world.define_backtrace(*id, frames),
            // Only a symbolizer can use it, and one has seen every Record that was worth it.
            Fact::Stack(_) => {}
            // Likewise, only a daemon's client can use this.
            Fact::Sighted { .. } => {}

            &Fact::Fork { child_pid, child_tid } => self.fork(record, child_pid, child_tid),
            &Fact::Exec { old_tid, path, brk } => self.exec(record, old_tid, path, brk),
            &Fact::End { status } => self.end(record, status),
            Fact::Recalled(recalled) => self.recall(record, recalled),
            Fact::Released => self.release(record),
            Fact::Found(found) => self.found(record, found),
            &Fact::SwitchOut { cpu, reason, next, clocks } => {
                self.switch_out(record, cpu, reason, next, clocks)
            }
            &Fact::Wake { by, cpu } => self.wake(record, by, cpu),
            &Fact::SignalSent { info, by, ignored } => self.signal_sent(record, info, by, ignored),

            Fact::Survey { .. } | Fact::Mapped(_) | Fact::Peeked { .. } => self.survey(record),
            &Fact::Variable { addr, name } => world.with_process(pid, |process| {
                process.image.borrow_mut().futexes.name_variable(addr, name)
            }),
            &Fact::OwnId { tid, own } => world.with_process(pid, |process| {
                process.image.borrow_mut().futexes.namespace.learn(tid, own)
            }),
            Fact::Limits(limits) => world.with_process(pid, |process| process.set_limits(limits)),
            Fact::Resident(sample) => {
                world.with_process(pid, |process| process.sample_resident(ts, sample))
            }

            &Fact::Enter { nr, args, sp, memory } => {
                self.enter(record, nr, args, sp, memory);
                if self.world.wants.task_names {
                    self.name_tasks(tid, None);
                }
            }
            &Fact::Exit { nr, ret, memory } => {
                if world.wants.task_names {
                    self.name_tasks(tid, Some(ret));
                }
                self.with_task(record, |task, world| task.exit(world, ts, nr, ret, memory))
            }
            &Fact::Rename(name) => {
                self.with_task(record, |task, world| task.rename(world, ts, name))
            }
            &Fact::SwitchIn { cpu } => {
                self.with_task(record, |task, world| task.switch_in(world, ts, cpu))
            }
            &Fact::Signal { info, sp, disposition } => {
                self.with_task(record, |task, world| task.signal(world, ts, info, sp, disposition))
            }
            &Fact::Fault { addr, access, present, major } => {
                self.with_task(record, |task, world| {
                    task.fault(world, ts, addr, access, present, major)
                });
            }
            &Fact::FaultTotals { minor, major } => {
                self.with_task(record, |task, world| task.fault_totals(world, minor, major))
            }
            &Fact::Backtrace { id } => {
                self.with_task(record, |task, world| task.backtrace = world.backtrace(id))
            }
        }
        if self.world.wants.gauges && !matches!(fact, Fact::Mapped(_) | Fact::Survey { .. }) {
            self.tasks.get(&tid).inspect(|task| self.world.update_gauges(ts, task));
        }
    }

    /// A thread that we have not seen being born is met here, as a stranger with no name.
    #[inline]
    fn with_task<T>(
        &mut self,
        record: &Record<'_>,
        then: impl FnOnce(&mut Task, &mut World) -> T,
    ) -> T {
        let &Record { ts, pid, tid, .. } = record;
        let task = match self.tasks.get_mut(&tid) {
            Some(task) => task,
            None => {
                let met = self.heir(pid, tid).unwrap_or_else(|| self.world.stranger(ts, pid, tid));
                self.tasks.entry(tid).or_insert(met)
            }
        };
        task.last_seen = ts;
        then(task, &mut self.world)
    }

    fn who(&self, tid: Option<Tid>) -> Option<Who> {
        self.tasks.get(&tid?).map(|task| Who::now(&task.thread))
    }

    fn finish(&mut self, ts: Nanos, ending: Ending) {
        let mut tasks: Vec<_> = self.tasks.values_mut().collect();
        tasks.sort_by_key(|task| task.thread.serial);
        tasks.into_iter().for_each(|task| task.show_unreturned(&mut self.world, ts));
        self.world.ending = Some(ending);
        self.world.announce(ts, What::Finish(Summary { lost: self.world.lost, ending }));
    }

    fn begin_counting(&mut self) {
        self.world.begin_counting();
        self.tasks.values_mut().for_each(|task| task.begin_counting(self.world.wants.since));
    }
}

impl<V: View> Sink for Model<V> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        // A trace that ends before the window begins has nothing to count.
        if self.world.now < self.world.wants.since
            && (record.ts >= self.world.wants.since || matches!(record.fact, Fact::Finish(_)))
        {
            self.begin_counting();
        }
        self.world.now = self.world.now.max(record.ts);
        self.apply(record);
        let World { now, ending, lookahead, wants, .. } = &mut self.world;
        let is_shown = |event: &Event| {
            event.ts >= wants.since
                || wants.prelude
                || matches!(event.what, What::Begin(_) | What::Finish(_))
        };
        let now = if ending.is_some() { Nanos::MAX } else { *now };
        lookahead
            .release(now, |event| if is_shown(event) { self.view.event(event) } else { Ok(()) })
    }

    fn flush(&mut self) -> Result<()> {
        self.view.flush()
    }
}
