//! What the requests of one endpoint have spent their time on, by how long they took.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tracer_record::Protocol;

use super::totals::Answered;
use super::{SlowRequest, relay};
use crate::analyses::prelude::*;
use crate::analyses::time::actor::Actor;
use crate::analyses::time::path::{Path, Spent};
use crate::analyses::time::step::{On, Step, UNEXAMINED, Wait};
use crate::analyses::time::sum::{Sum, scaled};
use crate::analyses::time::{Doing, StepRow, Time};

/// Of the requests that are quicker than this, only one in so many is added up.
const QUICK: Nanos = 1_000_000;
const QUICK_PER_SAMPLE: u64 = 16;
const KEPT_SLOWEST: usize = 3;
/// A step with less of a request's time than this is left out.
const MIN_PER_THOUSAND: u64 = 2;
const UNREAD: On = On::Words("the server to read it");

#[derive(Default)]
pub struct Steps {
    /// Two for each doubling of latency.
    classes: BTreeMap<u32, Class>,
    slowest: Vec<SlowRequest>,
}

#[derive(Default)]
struct Class {
    count: u64,
    sampled: u64,
    sum: Sum,
}

/// The request's time in order: unread, and then the path of whoever has answered it.
fn path_of(answered: &Answered, writer: &Actor) -> Path {
    let request = &answered.request;
    let mut path = Path::beginning_at(request.began);
    path.extend(
        request.taken_up.min(answered.at),
        Some(writer.party),
        Spent::Waiting(Wait::plain(Doing::Queued, UNREAD)),
    );
    // A task that serves many streams waits for all of them at once, so its path is not that of any one.
    if answered.protocol == Some(Protocol::Http2) {
        let handler = Wait::plain(Doing::Unknown, On::Words("its handler, which was not followed"));
        path.extend(answered.at, Some(writer.party), Spent::Waiting(handler));
    } else {
        path.follow(&writer.path, path.end);
    }
    path.extend(answered.at, Some(writer.party), Spent::Running(None));
    relay::add_turns(&mut path, &request.relayed, writer.party);
    path
}

impl Steps {
    #[inline]
    pub(super) fn add(&mut self, answered: &Answered, writer: &Actor) {
        let latency = answered.latency();
        let class = self.classes.entry(u128::from(latency.max(1)).pow(2).ilog2()).or_default();
        class.count += 1;
        let is_slowest =
            self.slowest.get(KEPT_SLOWEST - 1).is_none_or(|it| it.latency_ns < latency);
        if latency < QUICK && class.count % QUICK_PER_SAMPLE != 1 && !is_slowest {
            return;
        }
        let path = path_of(answered, writer);
        class.sampled += 1;
        path.pieces().for_each(|piece| class.sum.pool(piece));
        if is_slowest {
            let (from_ns, status) = (answered.request.began, answered.status);
            self.slowest.push(SlowRequest {
                from_ns,
                latency_ns: latency,
                status,
                legs: path.legs(),
            });
            self.slowest.sort_by_key(|it| Reverse(it.latency_ns));
            self.slowest.truncate(KEPT_SLOWEST);
        }
    }

    fn count(&self) -> u64 {
        self.classes.values().map(|class| class.count).sum()
    }

    pub fn of_all(&self) -> Vec<StepRow> {
        mean(self.classes.values())
    }

    pub fn of_median(&self) -> Vec<StepRow> {
        let (mut below, half) = (0, self.count().div_ceil(2));
        let is_median = |class: &&Class| {
            below += class.count;
            below >= half
        };
        mean(self.classes.values().find(is_median))
    }

    pub fn of_slowest_hundredth(&self) -> Vec<StepRow> {
        let (mut above, wanted) = (0, self.count().div_ceil(100));
        let is_wanted = |class: &&Class| {
            above += class.count;
            above - class.count < wanted
        };
        mean(self.classes.values().rev().take_while(is_wanted))
    }

    pub fn slowest(&self) -> Vec<SlowRequest> {
        self.slowest.clone()
    }
}

/// The steps of the average request of these classes, the largest first.
fn mean<'a>(classes: impl IntoIterator<Item = &'a Class>) -> Vec<StepRow> {
    let (mut pooled, mut count) = (Sum::default(), 0);
    for class in classes {
        pooled.pool_scaled(&class.sum, class.count, class.sampled);
        count += class.count;
    }
    let mut rows: Vec<StepRow> = Vec::new();
    let function = |row: &StepRow| row.stack.first().map(|frame| frame.identity.clone());
    for row in pooled.steps() {
        match rows
            .iter_mut()
            .find(|it| (it.doing, &it.on, function(it)) == (row.doing, &row.on, function(&row)))
        {
            Some(same) => same.time_ns += row.time_ns,
            None => rows.push(row),
        }
    }
    share_out_unexamined(&mut rows);
    name_relayed_turns(&mut rows);
    let whole: Nanos = rows.iter().map(|row| row.time_ns).sum();
    rows.retain(|row| row.time_ns >= scaled(whole, MIN_PER_THOUSAND, 1000));
    for row in &mut rows {
        (row.time_ns, row.count) = (row.time_ns / count.max(1), None);
    }
    rows.sort_by_cached_key(|row| (Reverse(row.time_ns), row.to_string()));
    rows
}

/// Only a census gives a relayed turn its stack, so the others are taken to be like those that have one.
fn name_relayed_turns(rows: &mut Vec<StepRow>) {
    let is_bare = |row: &mut StepRow| row.doing == Doing::Socket && row.stack.is_empty();
    for bare in Vec::from_iter(rows.extract_if(.., is_bare)) {
        let same = rows.iter_mut().filter(|it| (it.doing, &it.on) == (bare.doing, &bare.on));
        match &mut Vec::from_iter(same)[..] {
            [only] => only.time_ns += bare.time_ns,
            _ => rows.push(bare),
        }
    }
}

/// A census catches few brief awaits, and those stand for the ones that it has missed.
fn share_out_unexamined(rows: &mut Vec<StepRow>) {
    let is_from_census = |row: &StepRow| {
        row.count.is_none()
            && !row.stack.is_empty()
            && !matches!(row.doing, Doing::Cpu | Doing::Kernel)
    };
    let seen: Nanos = rows.iter().filter(|row| is_from_census(row)).map(|row| row.time_ns).sum();
    let Some(at) =
        rows.iter().position(|row| row.on.as_deref() == Some(UNEXAMINED)).filter(|_| seen > 0)
    else {
        return;
    };
    let unseen = rows.remove(at).time_ns;
    for row in rows.iter_mut().filter(|row| is_from_census(row)) {
        row.time_ns += scaled(unseen, row.time_ns, seen);
    }
}

impl Time {
    /// A task that has been woken by a peer's answer was suspended for that, whatever a census last found.
    pub(super) fn mark_wait_for_peer(&mut self, now: Nanos, thread: &Thread, answered: &Answered) {
        let actor = &mut self.actors[self.threads[thread.key].current];
        let (suspended, resumed) = actor.last_suspension;
        let (from, to) = (suspended.max(answered.request.began), answered.at.min(resumed));
        if from >= to || answered.at > resumed + QUICK {
            return;
        }
        let step = Step::new(Doing::Socket, On::Endpoint(answered.other_end.clone()));
        let found = actor.status.as_ref().map(|it| &it.wait).filter(|it| *it.step.borrow() == step);
        let stack = found.and_then(|it| it.backtrace()).or(answered.request.stack.as_ref());
        let mut known = Path::beginning_at(from);
        known.extend(to, Some(actor.party), Spent::Waiting(Wait::counted(step, stack.cloned())));
        known.extend(resumed, Some(actor.party), Spent::Waiting(self.usual.for_worker.clone()));
        known.follow(&actor.path, resumed);
        known.extend(now, Some(actor.party), Spent::Running(None));
        actor.path.follow(&known, from);
        actor.last_suspension = (resumed, resumed);
    }
}
