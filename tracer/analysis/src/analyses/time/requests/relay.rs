//! Ties a request to the turns that a client library's own task takes for it, as reqwest's and tonic's do.
//!
//! One task wakes another with no call, but tokio then runs that one next, on the same thread. So a question
//! to a peer is taken to be for the request that the thread has just worked for. That may be chance, and it
//! counts only if the request's answer in turn follows the peer's.

use super::connection::{Connections, OpenRequest};
use crate::analyses::prelude::*;
use crate::analyses::time::actor::ActorKey;
use crate::analyses::time::path::{Party, Path, Spent};
use crate::analyses::time::step::{On, Step, Wait};
use crate::analyses::time::{Doing, Time};
use crate::model::descriptors::Endpoint;

const MAX_TURNS: usize = 64;

/// A client's request, by its connection, its stream and when it was taken up.
#[derive(Clone, Copy, PartialEq)]
pub struct RequestId {
    fd: i32,
    stream: u32,
    taken_up: Nanos,
}

pub struct RelayedTurn {
    peer: Endpoint,
    from: Nanos,
    to: Nanos,
}

impl OpenRequest {
    pub(super) fn id(&self, fd: i32) -> RequestId {
        RequestId { fd, stream: self.stream, taken_up: self.taken_up }
    }
}

impl Connections {
    fn open_request(&mut self, id: RequestId) -> Option<&mut OpenRequest> {
        self.by_fd.get_mut(&id.fd)?.open.iter_mut().find(|it| it.id(id.fd) == id)
    }

    /// Whether a question that `asker` puts to a peer may be a relay for this request.
    pub(super) fn is_served_by_another(&mut self, id: RequestId, asker: ActorKey) -> bool {
        self.open_request(id).is_some_and(|request| request.by != asker)
    }
}

impl Time {
    pub(super) fn relay_answer(
        &mut self,
        thread: &Thread,
        asked: &OpenRequest,
        peer: &Endpoint,
        at: Nanos,
    ) {
        self.threads[thread.key].last_request = asked.asked_for;
        let connections = &mut self.processes[thread.process.key].connections;
        let request = asked.asked_for.and_then(|id| connections.open_request(id));
        if let Some(request) = request.filter(|it| it.relayed.len() < MAX_TURNS && at > asked.began)
        {
            request.relayed.push(RelayedTurn { peer: peer.clone(), from: asked.began, to: at });
        }
    }

    /// Forgets the turns of a request that is being answered, unless that follows from the last of them.
    pub(super) fn confirm_relay(&mut self, thread: &Thread, fd: i32, request: &mut OpenRequest) {
        let last = &mut self.threads[thread.key].last_request;
        // One write may answer several streams.
        let last = last.take_if(|it| request.stream == 0 || *it == request.id(fd));
        if last != Some(request.id(fd)) {
            request.relayed.clear();
        }
    }
}

/// Puts the turns into a request's path. Each has the program's own code that a census has found waiting then.
pub(super) fn add_turns(path: &mut Path, turns: &[RelayedTurn], party: Party) {
    let whole = path.clone();
    for &RelayedTurn { ref peer, from, to } in turns {
        let meanwhile = whole.pieces().filter(|it| it.from < to && it.to > from);
        let stacks = meanwhile.filter_map(|piece| match &piece.spent {
            Spent::Waiting(wait) => wait.backtrace(),
            Spent::Running(_) | Spent::Unseen(_) | Spent::Sum(_) => None,
        });
        let stack = { stacks }.find(|it| it.has_own_code()).cloned();
        let wait = Wait::counted(Step::new(Doing::Socket, On::Endpoint(peer.clone())), stack);
        let mut turn = Path::beginning_at(from);
        turn.extend(to.min(whole.end), Some(party), Spent::Waiting(wait));
        path.follow(&turn, from);
        path.follow(&whole, turn.end);
    }
}
