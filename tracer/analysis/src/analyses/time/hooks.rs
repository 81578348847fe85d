//! What the account of time does with each thing that the core announces.

use std::ops::RangeInclusive;

use tracer_syscall::descriptors::{self, Change, Direction};
use tracer_syscall::nr;

use super::actor::Actor;
use super::path::{Party, Path};
use super::phases::Phases;
use super::step::{On, Wait};
use super::threads::{Handoff, Track};
use super::{Doing, Member, Origin, Time};
use crate::analyses::prelude::*;
use crate::model::State;
use crate::model::task::Future;

/// An answer that is quicker than this excuses no later wait.
const SLOW_ANSWER: Nanos = 200_000_000;
const MAX_SLOW_PEERS: usize = 1024;

impl Observer for Time {
    fn trace_began(&mut self, cx: &mut Context<'_>, session: &Session) {
        self.is_on = cx.core.wants.statistics;
        let period = 1_000_000_000u64.checked_div(session.sample_rate.into());
        self.period = period.filter(|_| session.sees_cpu_samples).unwrap_or(0);
        (self.sees_switches, self.sees_wakes) = (session.sees_switches, session.sees_wakes);
        self.is_attached = !session.attached.is_empty();
    }

    fn totals_restarted(&mut self, cx: &mut Context<'_>) {
        (self.since, self.phases) = (cx.ts, Phases::beginning_at(cx.ts));
        (self.awaits, self.requests, self.ending, self.last_waits, self.handoffs) =
            Default::default();
        for actor in self.actors.values_mut() {
            (actor.path, actor.counted_in) = (Path::beginning_at(cx.ts), Vec::new());
            actor.status.iter().for_each(|status| status.row.set(None));
        }
        self.threads.values_mut().for_each(Track::forget_wake);
    }

    fn ticked(&mut self, cx: &mut Context<'_>) {
        self.sweep_tasks(cx.ts);
    }

    fn process_began(&mut self, cx: &mut Context<'_>, process: &Process, parent: Option<&Process>) {
        let title = parent.and_then(|parent| self.processes[parent.key].title.clone());
        let member = Member {
            pid: process.pid,
            began: cx.ts,
            parent: parent.map(|it| it.key),
            title,
            ..Member::default()
        };
        self.processes.insert(process.key, member);
    }

    fn process_gone(&mut self, cx: &mut Context<'_>, process: &Process) {
        self.forget_tasks(cx.core, process.key, cx.ts);
        self.processes.remove(process.key);
    }

    fn process_in_doubt(&mut self, _: &mut Context<'_>, process: &Process) {
        self.forget_connections(process.key);
    }

    fn burst_changed(&mut self, _: &mut Context<'_>, _: bool) {
        Vec::from_iter(self.processes.keys())
            .into_iter()
            .for_each(|it| self.forget_connections(it));
    }

    fn descriptors_change(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        call: &OpenCall,
        change: &Change<'_>,
    ) {
        if self.is_on {
            self.follow_connection(cx, thread, call, change);
        }
    }

    fn descriptors_close(
        &mut self,
        cx: &mut Context<'_>,
        process: &Process,
        range: &RangeInclusive<i32>,
    ) {
        self.close_connections(cx, process, range);
    }

    fn exec_done(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>) {
        self.forget_connections(thread.process.key);
        self.forget_tasks(cx.core, thread.process.key, cx.ts);
        let member = &mut self.processes[thread.process.key];
        (member.main, member.origin, member.last_path) = (Some(thread.key), Origin::Exec, None);
        member.title =
            cx.core.process_tree.title(&thread.process).filter(|_| member.parent.is_some());
        self.threads[thread.key].is_in_runtime = false;
    }

    fn thread_began(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>) {
        let actor = Actor::new(Party::Thread(thread.tid()), thread.process.key, cx.ts);
        let own = self.actors.insert(Actor { thread: Some(thread.key), ..actor });
        self.threads.insert(thread.key, Track::new(thread, own));
        self.select_by_endpoint(cx.core, thread);
        let main = &mut self.processes[thread.process.key].main;
        if main.is_none() || thread.tid() == thread.pid {
            *main = Some(thread.key);
        }
    }

    fn child_started(&mut self, cx: &mut Context<'_>, parent: &Rc<Thread>, child: &Rc<Thread>) {
        if !self.is_on {
            return;
        }
        self.actors[self.threads[child.key].own].path = self.path_of_waker(parent, cx.ts);
        let is_worker = |it: &Track| {
            it.is_in_runtime && it.thread.pid == parent.pid && it.thread.key != parent.key
        };
        if child.pid != parent.pid
            && self.processes[parent.process.key].tasks.last_census.is_some()
            && self.threads.values().any(is_worker)
        {
            let fork = Wait::plain(Doing::Child, On::Nothing);
            self.threads[parent.key].fork = Some(fork.clone());
            self.processes[child.process.key].origin = Origin::ForkOfRuntime(fork);
        }
    }

    fn thread_ended(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>) {
        if !self.is_on {
            return;
        }
        let (core, process) = (cx.core, &thread.process);
        let is_last = core.processes.live_threads(process) == 0;
        let is_main = thread.tid() == thread.pid && !thread.is_exiting();
        if is_last || is_main || (!thread.is_exiting() && core.signals.may_be_dying(process, cx.ts))
        {
            self.process_ends(
                cx,
                process,
                is_last.then_some(thread).filter(|it| it.is_exiting()).map(|it| &**it),
            );
        }
        if !self.sees_wakes {
            self.hand_off(Handoff::Thread(thread.key), thread, cx.ts);
            if let Some(parent) = self.processes[process.key].parent.filter(|_| is_last) {
                self.hand_off(Handoff::ChildOf(parent), thread, cx.ts);
            }
        }
    }

    fn thread_gone(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>) {
        let Some(track) = self.threads.remove(thread.key) else { return };
        self.forget_thread_actor(cx.core, track.own, cx.ts);
        self.actors.get_mut(track.current).into_iter().for_each(|task| task.thread = None);
        let member = &mut self.processes[thread.process.key];
        if member.main == Some(thread.key) {
            let others = self
                .threads
                .values()
                .filter(|it| member.last_path.is_none() && it.thread.pid == thread.pid);
            member.main = others.min_by_key(|it| it.thread.serial).map(|it| it.thread.key);
        }
    }

    #[inline]
    fn state_changed(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>, state: &State) {
        self.change_state(cx, thread, state);
    }

    #[inline]
    fn call_entered(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>, entry: &Entry<'_>) {
        if !self.is_on {
            return;
        }
        self.goes_on(cx, thread);
        if entry.nr == nr::EXIT_GROUP {
            self.process_ends(cx, &thread.process, Some(thread));
        }
    }

    #[inline]
    fn call_opened(&mut self, cx: &mut Context<'_>, thread: &Rc<Thread>, call: &OpenCall) {
        if !self.is_on || self.sees_wakes {
            return;
        }
        if let About::Wake(_) = call.about {
            self.hand_off(Handoff::Futex(thread.process.key, call.args[0]), thread, cx.ts);
        } else if !self.sees_switches {
            self.enter_call_blindly(cx, thread);
        }
    }

    #[inline]
    fn call_returned(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        call: &OpenCall,
        result: i64,
        _: Snippets<'_>,
    ) {
        if !self.is_on {
            return;
        }
        self.follow_turns(cx, thread, call, result);
        let [Some(transfer), _] = descriptors::transfers(call.nr, call.args) else { return };
        if transfer.direction != Direction::Read || result <= 0 {
            return;
        }
        let Some(socket) = cx.core.descriptors.get(&thread.process, transfer.fd) else { return };
        if socket.is_serving() {
            let track = &mut self.threads[thread.key];
            (track.serves_clients, self.actors[track.current].client) = (true, Some(transfer.fd));
        } else if let Some(waited @ SLOW_ANSWER..) = socket.unanswered_for(cx.ts) {
            let slowest = &mut self.processes[thread.process.key].slowest_answers;
            if slowest.len() < MAX_SLOW_PEERS {
                let slowest = slowest.entry(socket.endpoint(transfer.fd)).or_default();
                *slowest = waited.max(*slowest);
            }
        }
    }

    #[inline]
    fn call_ended(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        call: Option<&OpenCall>,
        end: CallEnd<'_>,
    ) {
        if self.threads[thread.key].sleep.is_some() {
            self.end_call(cx, thread, call, end);
        }
    }

    fn sampled(
        &mut self,
        cx: &mut Context<'_>,
        thread: &Rc<Thread>,
        stack: &Rc<Backtrace>,
        sample: Sample,
    ) {
        if self.is_on {
            self.note_scoped_spawn(cx.core, thread, stack);
            self.sample(cx, thread, stack, sample);
        }
    }

    fn recorded(&mut self, cx: &mut Context<'_>, record: &Record<'_>) {
        let Some(process) = cx.core.processes.get(record.pid).filter(|_| self.is_on) else {
            return;
        };
        let member = &mut self.processes[process.key];
        match &record.fact {
            &Fact::InTask { id, is_async } => {
                if let Some(thread) =
                    cx.core.threads.get(record.tid).filter(|it| it.pid == record.pid)
                {
                    self.threads[thread.key].is_in_runtime = is_async;
                    self.enter_task(cx.core, cx.ts, thread, id);
                }
            }
            &Fact::Arrived(arrival) if let Some(thread) = cx.core.threads.get(record.tid) => {
                self.threads[thread.key].heard.arrived(arrival)
            }
            &Fact::Said { protocol, message }
                if let Some(thread) = cx.core.threads.get(record.tid) =>
            {
                self.threads[thread.key]
                    .heard
                    .said(protocol, message.map(|name| self.requests.name(name)))
            }
            Fact::QuickTurn { turn, name }
                if let Some(thread) = cx.core.threads.get(record.tid) =>
            {
                self.quick_turn(cx, thread, turn, name)
            }
            Fact::Future(kind) => member.tasks.define_future(kind.id, Future::of(kind).to_string()),
            Fact::TaskFound(found) => self.task_found(cx, process.key, found),
            &Fact::TaskGone { id } => self.task_gone(cx, process.key, id),
            Fact::Census(census) => {
                (member.tasks.last_census, member.tasks.workers) =
                    (Some(cx.ts), Some(census.workers))
            }
            Fact::Sockets(_) => {
                self.name_sockets(cx.core, process.key);
                self.name_found_sleeps(cx.core, process);
            }
            Fact::Described(description) => {
                if description.is_forked && matches!(member.origin, Origin::Exec) {
                    member.origin = Origin::Fork;
                }
                self.name_found_sleeps(cx.core, process);
            }
            _ => {}
        }
    }
}
