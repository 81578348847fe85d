//! Why waits were long: who held the lock or was slow to wake the waiter, and what they did meanwhile.
//!
//! Taking a free lock makes no call, but releasing one that has waiters does. So the thread that makes
//! that call has held the lock since the release before, or since its own wait for it ended. It is to
//! blame for all the waiting in that stretch. A waiter that only passes the lock on gets next to none.
//!
//! A thread that waits on a condvar has let one mutex go. So a hold begins no earlier than the end of
//! such a wait, unless the lock is known to have been held all through it.

mod holders;
mod link;
mod past;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::rc::Rc;

pub use holders::{Hold, Holders};
pub use link::{Action, Link};
use past::Past;
use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;
use tracer_record::{Nanos, SampleKind};

use super::about::About;
use super::backtrace::Backtrace;
use super::calls::OpenCall;
use super::locks::FutexLabel;
use super::locks::label::LockId;
use super::part::Part;
use super::role::Role;
use super::snapshot::Snapshot;
use super::thread::{ImageKey, Thread, ThreadKey, Who};

/// Anything shorter explains no slow wait.
const MIN_EPISODE: Nanos = 1_000_000;
const MAX_CHAINS: usize = 8;
const RECENT_HOLDS: usize = 8;

#[derive(Default)]
pub struct Causes {
    threads: SecondaryMap<ThreadKey, Track>,
    /// The queue of each lock that has waiters now.
    queues: FxHashMap<QueueKey, Queue>,
    /// The slowest first.
    chains: Vec<Link>,
}

type QueueKey = (ImageKey, LockId);

#[derive(Default)]
struct Track {
    past: Past,
    waits_in: Option<QueueKey>,
    /// The stack that a sample has given its present call, and what that call's waker had been doing.
    stack: Option<Rc<Backtrace>>,
    waker: Option<Rc<Link>>,
    /// Its latest wait for a lock: the number of that call, the lock, and the stack.
    took: Option<(u64, QueueKey, Rc<Backtrace>)>,
    ended_hold: Option<Hold>,
    queued_since: Option<Nanos>,
    /// Its time in run queues up to the entry of its present call.
    queued_before: Nanos,
    /// [`Queue::idle`] as it began to wait.
    idle_before: Nanos,
    /// When its latest wait on a condvar ended.
    left_condvar: Nanos,
}

struct Queue {
    waiters: u64,
    /// The present hold began no later than this.
    held_since: Nanos,
    /// The waiting that it has caused, up to `counted`.
    caused: Nanos,
    counted: Nanos,
    /// The waiting that the hold had caused before the totals started again.
    caused_earlier: Nanos,
    origin: Origin,
    /// While a waiter sleeps, the lock cannot be let go without a call that we see.
    shows_releases: bool,
    long_holds: VecDeque<Rc<Link>>,
    /// The length of the holds so far whose holders waited for work.
    idle: Nanos,
}

/// What has happened at [`Queue::held_since`].
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// The first waiter has come.
    Waiter,
    /// It has also gone to sleep, so the lock was held.
    Sleeper,
    /// This thread's wait has ended.
    TakenBy(ThreadKey),
    /// Anyone may have taken the lock since, and released it unseen.
    Release,
}

impl Queue {
    fn count(&mut self, ts: Nanos) {
        let more = self.waiters.saturating_mul(ts.saturating_sub(self.counted));
        self.caused = self.caused.saturating_add(more);
        self.counted = ts;
    }

    fn change_hands(&mut self, ts: Nanos, origin: Origin) {
        self.origin = origin;
        self.held_since = ts;
        self.caused = 0;
        self.caused_earlier = 0;
    }
}

fn queue_key(thread: &Thread, label: &FutexLabel) -> Option<QueueKey> {
    label.has_holder().then(|| (thread.image(), label.lock.canonical()))
}

impl Causes {
    /// `queued` is the thread's time in run queues so far.
    #[inline]
    pub fn call_entered(&mut self, thread: &Thread, queued: Nanos) {
        self.threads[thread.key].queued_before = queued;
    }

    pub fn begin_wait(&mut self, ts: Nanos, thread: &Thread, label: &FutexLabel) {
        let Some(key) = queue_key(thread, label) else { return };
        let new = Queue {
            waiters: 0,
            held_since: ts,
            caused: 0,
            counted: ts,
            caused_earlier: 0,
            origin: Origin::Waiter,
            shows_releases: false,
            long_holds: VecDeque::new(),
            idle: 0,
        };
        let queue = self.queues.entry(key).or_insert(new);
        queue.count(ts);
        queue.waiters += 1;
        let track = &mut self.threads[thread.key];
        (track.waits_in, track.idle_before) = (Some(key), queue.idle);
    }

    /// The lock that the thread waits for is sure to be held now, and its release to be seen.
    pub fn found_held(&mut self, thread: &Thread) {
        let queue = self.threads[thread.key].waits_in.and_then(|key| self.queues.get_mut(&key));
        let Some(queue) = queue else { return };
        queue.shows_releases = true;
        if queue.origin == Origin::Waiter {
            queue.origin = Origin::Sleeper;
        }
    }

    /// How long idle holders have kept the lock, in the holds that have ended during the thread's wait.
    pub fn time_behind_idle_holders(&self, thread: &Thread) -> Nanos {
        let track = &self.threads[thread.key];
        let queue = track.waits_in.and_then(|key| self.queues.get(&key));
        queue.map_or(0, |queue| queue.idle.saturating_sub(track.idle_before))
    }

    /// `thread` wakes a futex. If that releases a lock with waiters, it ends a hold.
    pub fn release(&mut self, ts: Nanos, thread: &Rc<Thread>, label: &FutexLabel) {
        let Some(key) = queue_key(thread, label) else { return };
        let Some(queue) = self.queues.get_mut(&key) else { return };
        let track = &mut self.threads[thread.key];
        queue.count(ts);
        let has_held_throughout = queue.shows_releases
            && [Origin::Sleeper, Origin::TakenBy(thread.key)].contains(&queue.origin);
        let began = match has_held_throughout {
            true => queue.held_since,
            false => queue.held_since.max(track.left_condvar),
        };
        let mut link = Link { hold: Some(began..ts), ..track.past.mostly(thread, began, ts) };
        if link.stack.is_none()
            && let Some((call, lock, stack)) = track.took.take()
            && (call + 1, lock) == (thread.calls(), key)
        {
            link.stack = Some(stack);
        }
        let (length, stretch) = (ts.saturating_sub(began), ts.saturating_sub(queue.held_since));
        let caused = match length == stretch {
            true => queue.caused,
            false => (queue.caused as f64 * length as f64 / stretch as f64) as Nanos,
        };
        let caused_earlier = if has_held_throughout { queue.caused_earlier } else { 0 };
        queue.change_hands(ts, Origin::Release);
        if link.action.may_be_idle() {
            queue.idle = queue.idle.saturating_add(length);
        }
        if length >= MIN_EPISODE {
            if queue.long_holds.len() == RECENT_HOLDS {
                queue.long_holds.pop_front();
            }
            queue.long_holds.push_back(Rc::new(link.clone()));
        }
        track.ended_hold = Some(Hold { link, began, length, caused, caused_earlier });
    }

    /// Call as the wake returns. By then a sample may have shown where the lock was released.
    pub fn take_hold(&mut self, thread: &Thread) -> Option<Hold> {
        let track = &mut self.threads[thread.key];
        let mut hold = track.ended_hold.take()?;
        if hold.link.stack.as_ref().is_none_or(|stack| stack.site().is_none()) {
            hold.link.stack = track.stack.clone();
        }
        Some(hold)
    }

    /// `waker` has made `thread` runnable, which has been in a call since `entered`.
    pub fn woken(&mut self, ts: Nanos, thread: &Thread, waker: &Rc<Thread>, entered: Nanos) {
        if ts.saturating_sub(entered) >= MIN_EPISODE {
            let link = self.threads[waker.key].past.mostly(waker, entered, ts);
            self.threads[thread.key].waker = Some(Rc::new(link));
        }
    }

    /// Returns why it took long, if that is known. Unless it `has_succeeded`, nobody has ended its wait.
    /// `queued` is the thread's time in run queues so far.
    #[inline]
    pub fn call_ended(
        &mut self,
        ts: Nanos,
        thread: &Rc<Thread>,
        call: &OpenCall,
        has_succeeded: bool,
        queued: Nanos,
    ) -> Option<Rc<Link>> {
        let track = &mut self.threads[thread.key];
        let (stack, mut because) = (track.stack.take(), track.waker.take());
        let whole = ts.saturating_sub(call.entered);
        // The call lasts until the thread is back on a CPU, but what it waited for has come by its wake-up.
        let queued = queued.saturating_sub(track.queued_before).min(whole);
        let time = whole - queued;
        let label = if let About::Wait(label) = &call.about { Some(label) } else { None };
        if label.is_some_and(FutexLabel::may_be_condvar) {
            track.left_condvar = ts;
        }
        if let Some(key) = track.waits_in {
            track.took = call.backtrace.clone().map(|stack| (thread.calls(), key, stack));
            because = self.leave_queue(ts, thread, call.entered, has_succeeded);
        }
        // A busy pool's worker holds the queue's lock through a wait for a job however brief that is.
        let is_for_a_job =
            label.is_some_and(|label| !label.has_holder() && !label.may_be_condvar());
        if whole < MIN_EPISODE && !is_for_a_job {
            return None;
        }

        let (who, stack) = (Who::now(thread), stack.or_else(|| call.backtrace.clone()));
        let episode = Link {
            hold: None,
            who,
            began: call.entered,
            time,
            action: Action::of_call(call.nr, &call.about),
            stack,
            because: because.filter(|_| has_succeeded && time >= MIN_EPISODE),
        };
        let may_be_idle = episode.action.may_be_idle()
            || label.is_some_and(|label| label.role == Role::Futex && !label.has_holder());
        if episode.because.is_some() && !may_be_idle && thread.is_counted() {
            self.rank(&episode);
        }
        let because = episode.because.clone();
        let for_a_cpu = (queued >= MIN_EPISODE).then(|| Link {
            hold: None,
            began: episode.end(),
            time: queued,
            action: Action::Queued,
            because: None,
            ..episode.clone()
        });
        let past = &mut self.threads[thread.key].past;
        if time >= MIN_EPISODE {
            past.add_episode(episode);
        } else if is_for_a_job {
            past.set_brief_wait(episode);
        }
        if let Some(episode) = for_a_cpu {
            past.add_episode(episode);
        }
        because
    }

    /// Returns the hold that has kept the thread waiting longest.
    fn leave_queue(
        &mut self,
        ts: Nanos,
        thread: &Thread,
        entered: Nanos,
        may_have_it: bool,
    ) -> Option<Rc<Link>> {
        let key = self.threads[thread.key].waits_in.take()?;
        let queue = self.queues.get_mut(&key)?;
        queue.count(ts);
        if may_have_it {
            queue.change_hands(ts, Origin::TakenBy(thread.key));
        }
        let overlapping = queue.long_holds.iter().filter(|hold| hold.time_since(entered) > 0);
        let worst = overlapping.max_by_key(|hold| hold.time_since(entered)).cloned();
        queue.waiters -= 1;
        if queue.waiters == 0 {
            self.queues.remove(&key);
        }
        worst
    }

    /// Of the chains with one shape, only the slowest is kept.
    fn rank(&mut self, wait: &Link) {
        if self.chains.get(MAX_CHAINS - 1).is_some_and(|last| last.time >= wait.time) {
            return;
        }
        let is_same =
            |known: &Link| known.shape() == wait.shape() && known.action.is_like(&wait.action);
        match self.chains.iter().position(is_same) {
            Some(index) if self.chains[index].time >= wait.time => return,
            Some(index) => drop(self.chains.remove(index)),
            None => self.chains.truncate(MAX_CHAINS - 1),
        }
        let place = self.chains.partition_point(|slower| slower.time >= wait.time);
        self.chains.insert(place, wait.clone());
    }

    pub fn sample(&mut self, ts: Nanos, thread: &Thread, stack: &Rc<Backtrace>, kind: SampleKind) {
        let track = &mut self.threads[thread.key];
        match kind {
            SampleKind::User | SampleKind::Kernel | SampleKind::Interrupt => {
                track.past.add_sample(ts, stack)
            }
            SampleKind::Call | SampleKind::Asleep | SampleKind::OffCpu => {
                track.stack = Some(stack.clone())
            }
            SampleKind::Touch(_) => {}
        }
    }

    /// Outside a call.
    pub fn preempted(&mut self, ts: Nanos, thread: &Thread) {
        self.threads[thread.key].queued_since = Some(ts);
    }

    #[inline]
    pub fn back_on_cpu(&mut self, ts: Nanos, thread: &Rc<Thread>, is_in_call: bool) {
        let track = &mut self.threads[thread.key];
        let stack = if is_in_call { None } else { track.stack.take() };
        if let Some(began) = track.queued_since.take()
            && let time @ MIN_EPISODE.. = ts.saturating_sub(began)
        {
            let (who, action) = (Who::now(thread), Action::Queued);
            track.past.add_episode(Link {
                who,
                began,
                time,
                action,
                stack,
                because: None,
                hold: None,
            });
        }
    }

    /// Records are missing, so it may have done anything.
    pub fn doubt(&mut self, ts: Nanos, thread: &Thread) {
        let queue = self.threads[thread.key].waits_in;
        self.leave_queue(ts, thread, ts, true);
        if let Some(queue) = queue.and_then(|key| self.queues.get_mut(&key)) {
            queue.origin = Origin::Release;
        }
        self.threads[thread.key] = Track::default();
    }
}

impl Part for Causes {
    fn thread_began(&mut self, thread: &Rc<Thread>, _: Nanos) {
        self.threads.insert(thread.key, Track::default());
    }

    fn thread_gone(&mut self, thread: &Thread) {
        self.threads.remove(thread.key);
    }

    fn restart_totals(&mut self, since: Nanos) {
        self.chains.clear();
        for queue in self.queues.values_mut() {
            queue.count(since);
            let so_far = queue.caused_earlier.saturating_add(queue.caused);
            queue.change_hands(since, queue.origin);
            queue.caused_earlier = so_far;
        }
    }

    fn describe_trace(&self, _: Nanos, out: &mut Snapshot) {
        out.chains = self.chains.iter().map(Link::describe).collect();
    }
}
