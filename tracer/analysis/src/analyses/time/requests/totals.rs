//! The totals of each endpoint and each peer. They outlive their processes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_record::{Pid, Protocol};

use super::connection::{Connection, OpenRequest};
use super::delayed_ack::SplitTurns;
use super::steps::Steps;
use super::{CommandRow, EndpointRow, PeerRow, RequestReport};
use crate::analyses::prelude::*;
use crate::analyses::time::actor::{Actor, ActorKey};
use crate::analyses::time::{Member, StepRow, Time};
use crate::model::blame::Blame;
use crate::model::descriptors::Endpoint;
use crate::model::histogram::Histogram;

/// Past these, the rest share a row called `(other)`.
const MAX_NAMES: usize = 512;
const MAX_ROWS: usize = 1024;
const MAX_COMMANDS: usize = 32;
const MAX_STATUSES: usize = 32;
pub const UNNAMED: &str = "(unnamed)";

type EndpointKey = (Pid, Endpoint, Option<Rc<str>>);

#[derive(Default)]
pub struct Totals {
    names: FxHashSet<Rc<str>>,
    endpoints: FxHashMap<EndpointKey, EndpointTotals>,
    peers: FxHashMap<(Pid, Endpoint), PeerTotals>,
    split_turns: FxHashMap<(Pid, Endpoint), SplitTurns>,
    /// What processes had open as they ended.
    left_open: OpenRequests,
}

#[derive(Default)]
pub(super) struct Outcomes {
    protocol: Option<Protocol>,
    pub latency: Histogram,
    errors: u64,
    pub abandoned: u64,
}

#[derive(Default)]
pub(super) struct EndpointTotals {
    pub outcomes: Outcomes,
    statuses: BTreeMap<u16, u64>,
    steps: Steps,
}

#[derive(Default)]
pub(super) struct PeerTotals {
    pub outcomes: Outcomes,
    commands: FxHashMap<Rc<str>, Histogram>,
    connects: Histogram,
    pub retransmissions: u64,
    senders: Blame,
}

pub(super) struct Answered {
    pub pid: Pid,
    pub other_end: Endpoint,
    pub protocol: Option<Protocol>,
    pub request: OpenRequest,
    pub at: Nanos,
    pub status: u16,
    pub is_error: bool,
}

impl Answered {
    pub fn latency(&self) -> Nanos {
        self.at.saturating_sub(self.request.began)
    }
}

impl Outcomes {
    #[inline]
    fn add(&mut self, answered: &Answered) {
        self.protocol = answered.protocol.or(self.protocol);
        self.latency.add(answered.latency());
        self.errors += u64::from(answered.is_error);
    }
}

fn row_of<'a, V: Default>(
    rows: &'a mut FxHashMap<(Pid, Endpoint), V>,
    pid: Pid,
    end: &Endpoint,
) -> &'a mut V {
    let key = (pid, end.clone());
    let has_room = rows.len() < MAX_ROWS || rows.contains_key(&key);
    rows.entry(if has_room { key } else { (0, Endpoint::Other) }).or_default()
}

impl Totals {
    pub fn name(&mut self, name: &str) -> Rc<str> {
        let has_room = self.names.len() < MAX_NAMES;
        match self.names.get(name) {
            Some(known) => known.clone(),
            None if has_room || name == Endpoint::OTHER => {
                let name = Rc::<str>::from(name);
                self.names.insert(name.clone());
                name
            }
            None => self.name(Endpoint::OTHER),
        }
    }

    pub(super) fn endpoint(&mut self, key: EndpointKey) -> &mut EndpointTotals {
        let has_room = self.endpoints.len() < MAX_ROWS || self.endpoints.contains_key(&key);
        let other = || (0, Endpoint::Other, Some(Endpoint::OTHER.into()));
        self.endpoints.entry(if has_room { key } else { other() }).or_default()
    }

    /// The longest that a request like this has taken, if enough have been answered to tell.
    pub(super) fn longest_like(&self, key: &EndpointKey) -> Option<Nanos> {
        const ENOUGH: u64 = 5;
        self.endpoints.get(key)?.outcomes.latency.max_of_at_least(ENOUGH)
    }

    pub(super) fn peer(&mut self, pid: Pid, peer: &Endpoint) -> &mut PeerTotals {
        row_of(&mut self.peers, pid, peer)
    }

    pub(super) fn split_turns(&mut self, pid: Pid, other_end: &Endpoint) -> &mut SplitTurns {
        row_of(&mut self.split_turns, pid, other_end)
    }

    pub(super) fn connected(&mut self, pid: Pid, connection: &Connection, at: Nanos) {
        let took = at.saturating_sub(connection.opened.unwrap_or(at));
        self.peer(pid, &connection.other_end).connects.add(took);
    }

    pub(super) fn count_for_endpoint(&mut self, answered: Answered, writer: &Actor) {
        let totals = self.endpoint((
            answered.pid,
            answered.other_end.clone(),
            answered.request.name.clone(),
        ));
        totals.outcomes.add(&answered);
        let has_room =
            totals.statuses.len() < MAX_STATUSES || totals.statuses.contains_key(&answered.status);
        if answered.status != 0 && has_room {
            *totals.statuses.entry(answered.status).or_default() += 1;
        }
        totals.steps.add(&answered, writer);
    }

    pub(super) fn count_for_peer(&mut self, answered: Answered) {
        if !answered.request.is_chosen {
            return;
        }
        let (totals, latency) = (self.peer(answered.pid, &answered.other_end), answered.latency());
        totals.outcomes.add(&answered);
        if let Some(stack) = &answered.request.stack {
            totals.senders.add(stack, latency);
        }
        if let Some(name) = answered.request.name
            && (totals.commands.len() < MAX_COMMANDS || totals.commands.contains_key(&name))
        {
            totals.commands.entry(name).or_default().add(latency);
        }
    }
}

/// By whether they are served, rather than sent.
type OpenRequests = FxHashMap<(bool, EndpointKey), Open>;

#[derive(Clone)]
struct Open {
    count: u64,
    oldest: Nanos,
    /// What the oldest has spent most of its time on.
    step: Option<StepRow>,
}

impl Time {
    fn open_requests(&self, core: &Core, member: &Member, now: Nanos) -> OpenRequests {
        let mut all = FxHashMap::<_, (u64, (Nanos, ActorKey))>::default();
        for connection in member.connections.by_fd.values() {
            for request in connection.open.iter().filter(|it| it.is_chosen) {
                let name = request.name.clone().filter(|_| connection.is_serving);
                let key = (connection.is_serving, (member.pid, connection.other_end.clone(), name));
                let (count, first) = all.entry(key).or_insert((0, (request.began, request.by)));
                (*count, *first) = (*count + 1, (request.began, request.by).min(*first));
            }
        }
        let describe = |(key, (count, (began, by))): ((bool, _), (_, (Nanos, _)))| {
            let path =
                (key.0 && self.actors.contains_key(by)).then(|| self.path_now(core, by, now));
            let step = path.and_then(|it| it.sum(began).steps().into_iter().next());
            (key, Open { count, oldest: now.saturating_sub(began), step })
        };
        all.into_iter().map(describe).collect()
    }

    pub(crate) fn keep_open_requests(&mut self, core: &Core, process: ProcessKey, now: Nanos) {
        let open = self.open_requests(core, &self.processes[process], now);
        let room = MAX_ROWS.saturating_sub(self.requests.left_open.len());
        self.requests.left_open.extend(open.into_iter().take(room));
    }

    pub(crate) fn describe_requests(&self, core: &Core, now: Nanos) -> RequestReport {
        let (totals, mut open) = (&self.requests, self.requests.left_open.clone());
        for member in self.processes.values().filter(|it| it.last_path.is_none()) {
            open.extend(self.open_requests(core, member, now));
        }
        let open_of = |is_serving, key: &EndpointKey| {
            let open = open.get(&(is_serving, key.clone()));
            (open.map_or(0, |it| it.count), open.map(|it| it.oldest))
        };
        let only_open =
            |is_serving| open.keys().filter(move |it| it.0 == is_serving).map(|it| &it.1);

        let (no_endpoint, no_peer) = (EndpointTotals::default(), PeerTotals::default());
        let new = only_open(true).filter(|key| !totals.endpoints.contains_key(key));
        let endpoints =
            totals.endpoints.iter().chain(new.map(|key| (key, &no_endpoint))).map(|(key, it)| {
                let open_step = open.get(&(true, key.clone())).and_then(|it| it.step.clone());
                let (open, oldest_open_ns) = open_of(true, key);
                EndpointRow {
                    pid: key.0,
                    listener: key.1.to_string(),
                    name: key.2.as_deref().unwrap_or(UNNAMED).into(),
                    protocol: it.outcomes.protocol.map(Protocol::name),
                    count: it.outcomes.latency.count(),
                    errors: it.outcomes.errors,
                    abandoned: it.outcomes.abandoned,
                    statuses: it.statuses.clone(),
                    open,
                    oldest_open_ns,
                    open_step,
                    latency: it.outcomes.latency.distribution(),
                    steps: it.steps.of_all(),
                    typical_steps: it.steps.of_median(),
                    slow_steps: it.steps.of_slowest_hundredth(),
                    slowest: it.steps.slowest(),
                }
            });
        let mut endpoints: Vec<_> = endpoints.collect();
        endpoints.sort_by_cached_key(|it| {
            (Reverse(it.time_ns()), it.name.clone(), it.listener.clone(), it.pid)
        });

        let new = only_open(false)
            .map(|key| (key.0, key.1.clone()))
            .filter(|key| !totals.peers.contains_key(key));
        let known = totals.peers.iter().map(|(key, it)| (key.clone(), it));
        let peers = known.chain(new.map(|key| (key, &no_peer))).map(|((pid, peer), it)| {
            let (name, (open, oldest_open_ns)) =
                (peer.to_string(), open_of(false, &(pid, peer, None)));
            // Where a library's task does the sending, the code that awaits it is of more use.
            let steps = endpoints.iter().filter(|it| it.pid == pid).flat_map(|it| &it.steps);
            let awaiter = steps
                .filter(|it| it.on.as_ref() == Some(&name) && it.has_own_code)
                .max_by_key(|it| it.time_ns);
            let sender = it.senders.first().filter(|it| it.is_own || awaiter.is_none());
            let awaiter = awaiter.map(|it| (it.function.clone(), it.stack.clone()));
            let (function, stack) =
                sender.map(|it| (Some(it.name), it.stack)).or(awaiter).unwrap_or_default();
            let command = |(name, it): (&Rc<str>, &Histogram)| {
                Some(CommandRow { name: name.to_string(), latency: it.distribution()? })
            };
            let mut commands: Vec<_> = it.commands.iter().filter_map(command).collect();
            commands.sort_by_cached_key(|it| (Reverse(it.latency.sum_ns), it.name.clone()));
            PeerRow {
                pid,
                name,
                protocol: it.outcomes.protocol.map(Protocol::name),
                count: it.outcomes.latency.count(),
                errors: it.outcomes.errors,
                abandoned: it.outcomes.abandoned,
                open,
                oldest_open_ns,
                latency: it.outcomes.latency.distribution(),
                connects: it.connects.distribution(),
                retransmissions: it.retransmissions,
                commands,
                function,
                stack,
            }
        });
        let mut peers: Vec<_> = peers.collect();
        peers.sort_by_cached_key(|it| (Reverse(it.time_ns()), it.name.clone(), it.pid));

        let mut delayed_acks: Vec<_> =
            totals.split_turns.iter().map(|((pid, end), it)| it.describe(*pid, end)).collect();
        delayed_acks.sort_by_cached_key(|it| (Reverse(it.time_ns), it.other_end.clone()));
        RequestReport { endpoints, peers, delayed_acks }
    }
}
