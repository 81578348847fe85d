//! Endpoints and peers in a snapshot.

use std::collections::BTreeMap;

use serde::Serialize;
use tracer_record::{Nanos, Pid};

use crate::analyses::time::{Leg, StepRow};
use crate::model::snapshot::{Culprit, Distribution, FrameSnapshot};

#[derive(Clone, Debug, Default, Serialize)]
pub struct RequestReport {
    /// Most time first, here and in `peers`.
    pub endpoints: Vec<EndpointRow>,
    pub peers: Vec<PeerRow>,
    #[serde(skip)]
    pub delayed_acks: Vec<DelayedAcks>,
}

#[derive(Clone, Debug, Serialize)]
pub struct EndpointRow {
    pub pid: Pid,
    pub listener: String,
    pub name: String,
    pub protocol: Option<&'static str>,
    /// The requests that were answered, and those of them with an error.
    pub count: u64,
    pub errors: u64,
    /// Their connections were closed first.
    pub abandoned: u64,
    pub statuses: BTreeMap<u16, u64>,
    pub open: u64,
    pub oldest_open_ns: Option<Nanos>,
    /// What that one has spent most of its time on.
    pub open_step: Option<StepRow>,
    pub latency: Option<Distribution>,
    /// The times are for one request: the average of all, of those near the median, and of the slowest hundredth.
    pub steps: Vec<StepRow>,
    pub typical_steps: Vec<StepRow>,
    pub slow_steps: Vec<StepRow>,
    #[serde(skip)]
    pub slowest: Vec<SlowRequest>,
}

#[derive(Clone, Debug)]
pub struct SlowRequest {
    pub from_ns: Nanos,
    pub latency_ns: Nanos,
    /// Zero if it has none.
    pub status: u16,
    pub legs: Vec<Leg>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PeerRow {
    pub pid: Pid,
    pub name: String,
    pub protocol: Option<&'static str>,
    pub count: u64,
    pub errors: u64,
    pub abandoned: u64,
    pub open: u64,
    pub oldest_open_ns: Option<Nanos>,
    pub latency: Option<Distribution>,
    pub connects: Option<Distribution>,
    pub retransmissions: u64,
    pub commands: Vec<CommandRow>,
    /// The code that asks it.
    #[serde(skip)]
    pub function: Option<String>,
    pub stack: Vec<FrameSnapshot>,
}

/// A route or a command of a peer.
#[derive(Clone, Debug, Serialize)]
pub struct CommandRow {
    pub name: String,
    pub latency: Distribution,
}

/// The turns to one peer, or from one listener, that were written in pieces.
#[derive(Clone, Debug)]
pub struct DelayedAcks {
    pub pid: Pid,
    pub other_end: String,
    pub is_serving: bool,
    pub turns: u64,
    /// Those after which the other side was silent for as long as an ACK is delayed.
    pub delayed: u64,
    pub time_ns: Nanos,
    pub culprit: Option<Culprit>,
}

/// A time in which clients waited, and the process answered none.
#[derive(Clone, Debug)]
pub struct Outage {
    pub pid: Pid,
    pub since: Nanos,
    pub length_ns: Nanos,
    pub is_over: bool,
    /// The requests that it had read, and the clients that it had not got to.
    pub open: u64,
    pub unread: u64,
    pub endpoints: Vec<String>,
    /// What most of the open ones were waiting for.
    pub step: Option<StepRow>,
}

/// Clients' connections that have fallen silent, and that nothing will close.
#[derive(Clone, Debug)]
pub struct SilentConnections {
    pub pid: Pid,
    pub listener: String,
    pub count: u64,
    pub over_ns: Nanos,
    pub closed: u64,
    pub tasks: u64,
    pub threads: u64,
    pub step: Option<StepRow>,
}

impl EndpointRow {
    /// With the time of the oldest open request.
    pub fn time_ns(&self) -> Nanos {
        time_of(self.latency.as_ref(), self.oldest_open_ns)
    }

    /// The largest step of the slowest hundredth, and its share of them.
    pub fn slow_step(&self) -> Option<(&StepRow, f64)> {
        let (first, whole) =
            (self.slow_steps.first()?, self.slow_steps.iter().map(|it| it.time_ns).sum::<u64>());
        Some((first, first.time_ns as f64 / whole.max(1) as f64))
    }
}

impl PeerRow {
    pub fn time_ns(&self) -> Nanos {
        time_of(self.latency.as_ref(), self.oldest_open_ns)
    }
}

fn time_of(latency: Option<&Distribution>, open: Option<Nanos>) -> Nanos {
    latency.map_or(0, |it| it.sum_ns).saturating_add(open.unwrap_or(0))
}
