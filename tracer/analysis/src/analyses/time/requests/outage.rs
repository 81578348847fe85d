//! Requests arrive, and none is answered.
//!
//! A long poll is meant to wait, and a slow report to take long. So a request counts only if it waits for
//! something other than a timer or a message, and for much longer than its like has ever taken.

use rustc_hash::FxHashMap;

use super::Outage;
use super::connection::{Connection, OpenRequest};
use crate::analyses::prelude::*;
use crate::analyses::time::{Doing, Time};
use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "outage",
    severity: Severity::Fault,
    impact: Impact::Stops,
    one_for_each: Culprits::Process,
    needs: &[Need::NO_CALL_FILTER],
    explains: &[(Link::SameProcess, &[Kind::SlowPeer, Kind::ConnectionLeak])],
    describe: || {
        format!(
            "A server answers nothing for {}, while {MIN_CLIENTS} clients wait unread, or {FACTOR} times as long as ever before",
            Span(MIN_TIME)
        )
    },
    find,
};

const MIN_TIME: Nanos = 2000 * MILLISECOND;
const MIN_CLIENTS: u64 = 2;
const FACTOR: u64 = 4;
const MAX_NAMED: usize = 3;

#[derive(Default)]
pub struct Progress {
    last_answer: Nanos,
    /// Since then: when each client that has given up began to wait, for the first of them, and their number.
    given_up: Option<(Nanos, u64)>,
    /// The longest that has ended.
    past: Option<Outage>,
}

impl Progress {
    #[inline]
    pub(super) fn answered(&mut self, at: Nanos) {
        (self.last_answer, self.given_up) = (at, None);
    }

    pub(super) fn interrupt(&mut self) {
        self.given_up = None;
    }
}

impl Time {
    fn is_overdue(
        &self,
        process: &Process,
        connection: &Connection,
        request: &OpenRequest,
        now: Nanos,
    ) -> bool {
        let was_long_unread = request.taken_up.saturating_sub(request.began) >= MIN_TIME / 2;
        let is_meant_to_wait = self.present_wait(request.by).is_some_and(|wait| {
            matches!(wait.doing(), Doing::Timer | Doing::Sleep | Doing::Channel | Doing::Unknown)
                || wait.is_for_clients()
        });
        let longest = self.requests.longest_like(&(
            process.pid,
            connection.other_end.clone(),
            request.name.clone(),
        ));
        let is_unusual =
            longest.is_some_and(|longest| now.saturating_sub(request.began) / FACTOR > longest);
        connection.is_serving && (was_long_unread || (is_unusual && !is_meant_to_wait))
    }

    fn outage_until(&self, core: &Core, process: &Process, now: Nanos) -> Option<Outage> {
        let connections = &self.processes[process.key].connections;
        let last_answer = connections.progress.last_answer.max(self.since);
        let (mut since, given_up) = connections.progress.given_up.unwrap_or((now, 0));
        let (mut open, mut unread, mut endpoints, mut places) =
            (given_up, 0, Vec::new(), FxHashMap::default());
        for connection in connections.by_fd.values() {
            for request in
                connection.open.iter().filter(|it| self.is_overdue(process, connection, it, now))
            {
                (open, since) = (open + 1, since.min(request.began));
                endpoints.extend(request.name.as_deref().map(String::from));
                if let Some(wait) = self.present_wait(request.by) {
                    places.entry(wait.place()).or_insert((0, wait)).0 += 1;
                }
            }
        }
        // Without a sight of every call, a busy server's queue would pass for one that stands still.
        for (_, socket) in core.descriptors.all(process.key).filter(|_| core.visibility.every_call)
        {
            let waiting = socket.backlog().or(socket.unread_since.map(|since| (1, since)));
            if let Some((clients, began)) = waiting {
                (unread, since) = (unread + u64::from(clients), since.min(began));
            }
        }
        let since = since.max(last_answer);
        endpoints.sort_unstable();
        endpoints.dedup();
        let has_served = connections.progress.last_answer > 0 || self.is_attached;
        (has_served && now.saturating_sub(since) >= MIN_TIME && open + unread >= MIN_CLIENTS).then(
            || Outage {
                pid: process.pid,
                since,
                length_ns: now - since,
                is_over: false,
                open,
                unread,
                endpoints,
                step: places
                    .into_iter()
                    .max_by_key(|&(place, (count, _))| (count, place))
                    .map(|(_, (_, wait))| wait.row(0)),
            },
        )
    }

    /// The one that goes on, or else the longest.
    pub(crate) fn outage(&self, core: &Core, process: &Process, now: Nanos) -> Option<Outage> {
        let past = || {
            self.processes[process.key]
                .connections
                .progress
                .past
                .clone()
                .filter(|it| it.since >= self.since)
        };
        self.outage_until(core, process, now).or_else(past)
    }

    /// An answer is about to be written to `fd`, which ends any outage.
    #[inline]
    pub(super) fn check_progress(&mut self, core: &Core, process: &Process, fd: i32, now: Nanos) {
        let connections = &self.processes[process.key].connections;
        if now.saturating_sub(connections.progress.last_answer) >= MIN_TIME
            && connections.by_fd.get(&fd).is_some_and(|it| it.is_serving && !it.open.is_empty())
            && let Some(outage) = self.outage_until(core, process, now)
            && connections
                .progress
                .past
                .as_ref()
                .is_none_or(|it| it.length_ns < outage.length_ns || it.since < self.since)
        {
            self.processes[process.key].connections.progress.past =
                Some(Outage { is_over: true, ..outage });
        }
    }

    /// The connection is about to be closed.
    pub(super) fn count_abandoned(&mut self, cx: &Context<'_>, process: &Process, fd: i32) {
        let Some(connection) = self.processes[process.key].connections.by_fd.get(&fd) else {
            return;
        };
        let overdue =
            connection.open.iter().filter(|it| self.is_overdue(process, connection, it, cx.ts));
        let overdue: Vec<_> = overdue.map(|it| it.began).collect();
        // Where the bytes say nothing, the last of them may as well be a goodbye.
        for request in connection.open.iter().filter(|it| it.is_chosen && it.is_parsed) {
            let outcomes = match connection.is_serving {
                true => {
                    &mut self
                        .requests
                        .endpoint((process.pid, connection.other_end.clone(), request.name.clone()))
                        .outcomes
                }
                false => &mut self.requests.peer(process.pid, &connection.other_end).outcomes,
            };
            outcomes.abandoned += 1;
        }
        for began in overdue {
            let given_up = &mut self.processes[process.key].connections.progress.given_up;
            let (first, count) = given_up.get_or_insert((began, 0));
            (*first, *count) = (began.min(*first), *count + 1);
        }
    }
}

fn find(case: &Case<'_>) -> Vec<Finding> {
    let finding = |it: &Outage| {
        let clients = Count(it.open + it.unread, "client");
        let message = match it.is_over {
            true => format!(
                "no request was answered for {}, while {clients} waited",
                Span(it.length_ns)
            ),
            false => format!(
                "no request has been answered for {}, while {clients} wait",
                Span(it.length_ns)
            ),
        };
        let mut evidence = Vec::new();
        evidence.extend(it.step.iter().map(|step| format!("the open requests are {step}")));
        if !it.endpoints.is_empty() {
            evidence.push(format!(
                "they are for {}",
                it.endpoints[..it.endpoints.len().min(MAX_NAMED)].join(", ")
            ));
        }
        if it.unread > 0 {
            evidence.push(format!("it has not got to {}", Count(it.unread, "client")));
        }
        let remedy = "see what the open requests wait for, or what keeps the workers from them, and give that a timeout";
        Finding {
            evidence,
            stack: it.step.as_ref().map(|step| step.stack.clone()).unwrap_or_default(),
            ts: Some(it.since),
            cost_ns: Some(it.length_ns),
            ..case.finding(Kind::Outage, message, remedy)
        }
    };
    case.snapshot
        .analyses
        .time
        .present
        .outages
        .iter()
        .filter(|it| it.pid == case.process.pid)
        .map(finding)
        .collect()
}
