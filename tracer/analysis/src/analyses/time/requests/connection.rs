//! What is open on each connection of one process.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tracer_record::{Arrival, Message, Protocol};

use super::outage::Progress;
use super::relay::{RelayedTurn, RequestId};
use crate::analyses::prelude::*;
use crate::analyses::time::actor::ActorKey;
use crate::model::descriptors::Endpoint;

/// A connection may have this many requests open. It is more than any server allows.
const MAX_OPEN: usize = 1024;

#[derive(Default)]
pub struct Connections {
    pub(super) by_fd: FxHashMap<i32, Connection>,
    pub(super) progress: Progress,
    /// How many clients' connections it has closed, and the longest silence that a client has broken.
    pub(super) closed: u64,
    pub(super) longest_silence: Nanos,
}

pub(super) struct Connection {
    /// The listener that has accepted it, or else the peer.
    pub other_end: Endpoint,
    pub is_serving: bool,
    pub protocol: Option<Protocol>,
    /// Either side speaks when it likes, so it has no turns.
    pub is_upgraded: bool,
    /// The oldest first.
    pub open: SmallVec<[OpenRequest; 1]>,
    /// When it was accepted, or its connect began, if that was seen.
    pub opened: Option<Nanos>,
    pub is_connecting: bool,
    pub last_used: Nanos,
    pub last_user: Option<ActorKey>,
    pub answered: u64,
    pub retransmissions: Option<u32>,
    pub writes: Writes,
}

/// The writes since the last read.
#[derive(Default)]
pub(super) struct Writes {
    pub count: u32,
    pub first: Nanos,
    pub last: Nanos,
    /// A sample of one of them, if possible not of the first.
    pub stack: Option<Rc<Backtrace>>,
}

pub(super) struct OpenRequest {
    pub stream: u32,
    pub name: Option<Rc<str>>,
    /// Its bytes were understood to be a request.
    pub is_parsed: bool,
    /// When it arrived or was sent, and when the program had it in hand.
    pub began: Nanos,
    pub taken_up: Nanos,
    pub by: ActorKey,
    pub stack: Option<Rc<Backtrace>>,
    /// `--endpoint` means it.
    pub is_chosen: bool,
    /// For a question to a peer, the client's request that it is for. For that request, the turns that are over.
    pub asked_for: Option<RequestId>,
    pub relayed: Vec<RelayedTurn>,
}

/// What is known of the bytes of the call that a thread is about to return from.
#[derive(Default)]
pub struct Heard {
    pub(super) arrival: Arrival,
    pub(super) protocol: Option<Protocol>,
    pub(super) messages: SmallVec<[Message<Rc<str>>; 1]>,
}

impl Connection {
    pub fn new(other_end: Endpoint, is_serving: bool, ts: Nanos) -> Self {
        Self {
            other_end,
            is_serving,
            protocol: None,
            is_upgraded: false,
            open: SmallVec::new(),
            opened: None,
            is_connecting: false,
            last_used: ts,
            last_user: None,
            answered: 0,
            retransmissions: None,
            writes: Writes::default(),
        }
    }

    pub fn has_streams(&self) -> bool {
        self.protocol == Some(Protocol::Http2)
    }

    /// Whether bytes from the side that asks begin a request. `is_start` says that they were parsed as one.
    pub fn begins_request(&self, is_start: bool) -> bool {
        match self.protocol {
            _ if self.is_upgraded || self.open.len() >= MAX_OPEN => false,
            Some(Protocol::Http2) => is_start,
            Some(Protocol::Http1) => is_start && self.open.is_empty(),
            _ => self.open.is_empty(),
        }
    }

    pub fn take(&mut self, stream: u32) -> Option<OpenRequest> {
        Some(self.open.remove(self.open.iter().position(|it| it.stream == stream)?))
    }
}

impl Heard {
    pub fn is_empty(&self) -> bool {
        self.protocol.is_none() && self.arrival == Arrival::default()
    }

    pub fn arrived(&mut self, arrival: Arrival) {
        self.arrival = arrival;
    }

    pub fn said(&mut self, protocol: Protocol, message: Message<Rc<str>>) {
        self.protocol = Some(protocol);
        if self.messages.len() < MAX_OPEN {
            self.messages.push(message);
        }
    }
}
