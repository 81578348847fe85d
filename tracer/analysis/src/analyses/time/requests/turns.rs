//! Opens and closes requests as bytes go through sockets.

use std::collections::hash_map::Entry;
use std::ops::RangeInclusive;

use tracer_record::{Message, QuickTurn};
use tracer_syscall::descriptors::{self, Change, Direction};
use tracer_syscall::nr;

use super::connection::{Connection, Heard, OpenRequest, Writes};
use super::totals::Answered;
use crate::analyses::prelude::*;
use crate::analyses::time::Time;

/// One call that has moved bytes through a connection.
struct Transfer<'a> {
    thread: &'a Thread,
    fd: i32,
    /// When its bytes arrived, or were sent.
    at: Nanos,
    /// When the call has ended.
    ended: Nanos,
    stack: Option<&'a Rc<Backtrace>>,
}

impl Time {
    /// The connection behind a descriptor, which is added if it is one.
    fn connection(
        &mut self,
        cx: &Context<'_>,
        process: &Process,
        fd: i32,
    ) -> Option<&mut Connection> {
        let new = match self.processes[process.key].connections.by_fd.entry(fd) {
            Entry::Occupied(known) => return Some(known.into_mut()),
            Entry::Vacant(new) => new,
        };
        let descriptor = cx.core.descriptors.get(process, fd)?;
        let is_serving = descriptor.is_serving();
        // Each datagram that a server gets may be from another client.
        descriptor
            .socket()
            .filter(|it| if is_serving { !it.is_datagram } else { it.peer.is_some() })?;
        let other_end = if is_serving { descriptor.listener(fd) } else { descriptor.endpoint(fd) };
        Some(new.insert(Connection::new(other_end, is_serving, cx.ts)))
    }

    #[inline]
    pub(crate) fn follow_turns(
        &mut self,
        cx: &Context<'_>,
        thread: &Thread,
        call: &OpenCall,
        result: i64,
    ) {
        let heard = &mut self.threads[thread.key].heard;
        let heard = if heard.is_empty() { Heard::default() } else { std::mem::take(heard) };
        let (fd, direction) = match descriptors::transfers(call.nr, call.args) {
            [_, Some(it)] | [Some(it), None] if result >= 0 => (it.fd, it.direction),
            _ if call.nr == nr::SENDMMSG && result > 0 => (call.args[0] as i32, Direction::Write),
            _ => return,
        };
        let is_peek = call.nr == nr::RECVFROM && call.args[3] & libc::MSG_PEEK as u64 != 0;
        let at = match (direction, heard.arrival.ago) {
            _ if is_peek => return,
            (Direction::Read, 0) => cx.ts,
            (Direction::Read, ago) => call.entered.saturating_sub(ago),
            (Direction::Write, _) => call.entered,
            (Direction::Sync, _) => return,
        };
        let user = self.threads[thread.key].current;
        let Some(connection) = self.connection(cx, &thread.process, fd) else { return };
        let stack = call.sample.as_ref().map(|(stack, _)| stack).or(call.backtrace.as_ref());
        let transfer = Transfer { thread, fd, at, ended: cx.ts, stack };
        let is_read = direction == Direction::Read;
        connection.protocol = heard.protocol.or(connection.protocol);
        connection.last_user = Some(user);
        let (asks, has_streams) = (connection.is_serving == is_read, connection.has_streams());
        self.count_transfer(cx, &transfer, is_read.then_some(heard.arrival.retransmissions));
        if result == 0 {
            return;
        }
        let unparsed = (heard.messages.is_empty() && !has_streams).then_some(Message::Opaque);
        for message in heard.messages.into_iter().chain(unparsed) {
            match message {
                Message::Request { stream, name } if asks => {
                    self.ask(cx, &transfer, stream, Some(name))
                }
                Message::Answer { stream, status, is_error } if !asks => {
                    self.answer(cx, &transfer, stream, (status, is_error))
                }
                Message::Aside => {}
                Message::Upgrade | Message::Gap => {
                    let is_upgrade = message == Message::Upgrade;
                    self.forget_requests(thread.process.key, fd);
                    self.connection(cx, &thread.process, fd)
                        .into_iter()
                        .for_each(|it| it.is_upgraded |= is_upgrade);
                }
                _ if has_streams => {}
                _ if asks => self.ask(cx, &transfer, 0, None),
                _ => self.answer(cx, &transfer, 0, (0, false)),
            }
        }
    }

    /// Its task's path is left as it was, and the moment that it took goes to the worker.
    pub(crate) fn quick_turn(
        &mut self,
        cx: &Context<'_>,
        thread: &Thread,
        turn: &QuickTurn,
        name: &str,
    ) {
        let &QuickTurn { fd, protocol, .. } = turn;
        let answered = cx.ts.saturating_sub(turn.write.took.into());
        let taken_up = answered.saturating_sub(turn.handling);
        if turn.task != 0 {
            self.enter_task(cx.core, taken_up, thread, 0);
        }
        let connection = self.connection(cx, &thread.process, fd).filter(|it| it.is_serving);
        let Some(connection) = connection else { return };
        connection.protocol = Some(protocol);
        let at = taken_up.saturating_sub(turn.unread);
        let read = Transfer { thread, fd, at, ended: taken_up, stack: None };
        let write = Transfer { at: answered, ended: cx.ts, ..read };
        let name = self.requests.name(name);
        self.count_transfer(cx, &read, Some(0));
        self.ask(cx, &read, 0, Some(name));
        self.count_transfer(cx, &write, None);
        self.answer(cx, &write, 0, (turn.status, turn.is_error));
    }

    /// A read comes with the socket's count of `retransmissions`, and a write does not.
    fn count_transfer(
        &mut self,
        cx: &Context<'_>,
        transfer: &Transfer<'_>,
        retransmissions: Option<u32>,
    ) {
        let (&Transfer { thread, fd, at, ended, stack }, pid) = (transfer, transfer.thread.pid);
        let connections = &mut self.processes[thread.process.key].connections;
        let Some(connection) = connections.by_fd.get_mut(&fd) else { return };
        let silence = at.saturating_sub(std::mem::replace(&mut connection.last_used, ended));
        if std::mem::take(&mut connection.is_connecting) {
            self.requests.connected(pid, connection, at);
        }
        let Some(retransmissions) = retransmissions else {
            let writes = &mut connection.writes;
            writes.first = if writes.count == 0 { at } else { writes.first };
            (writes.count, writes.last) = (writes.count.saturating_add(1), at);
            writes.stack = stack.cloned().or(writes.stack.take());
            return;
        };
        if connection.is_serving && connection.answered > 0 {
            connections.longest_silence = connections.longest_silence.max(silence);
        }
        let writes = std::mem::take(&mut connection.writes);
        let has_no_delay =
            || cx.core.descriptors.get(&thread.process, fd).is_some_and(|it| it.has_no_delay);
        if matches!(writes, Writes { count: 2.., .. }) && !has_no_delay() {
            self.requests.split_turns(pid, &connection.other_end).add(&writes, at);
        }
        let before =
            connection.retransmissions.replace(retransmissions).or(connection.opened.map(|_| 0));
        if let Some(more @ 1..) = before.map(|before| retransmissions.saturating_sub(before))
            && !connection.is_serving
        {
            self.requests.peer(pid, &connection.other_end).retransmissions += u64::from(more);
        }
    }

    fn ask(
        &mut self,
        cx: &Context<'_>,
        transfer: &Transfer<'_>,
        stream: u32,
        name: Option<Rc<str>>,
    ) {
        let &Transfer { thread, fd, at, ended, stack } = transfer;
        let (by, is_parsed) = (self.threads[thread.key].current, name.is_some());
        let relayed = self.threads[thread.key].last_request;
        let connections = &mut self.processes[thread.process.key].connections;
        let asked_for = relayed.filter(|&id| connections.is_served_by_another(id, by));
        let Some(connection) =
            connections.by_fd.get_mut(&fd).filter(|it| it.begins_request(is_parsed))
        else {
            return;
        };
        let is_serving = connection.is_serving;
        let of_future = || Some(self.requests.name(&thread.task()?.future()?.to_string()));
        let name = if is_serving { name.or_else(of_future) } else { name };
        let is_chosen = match is_serving {
            true => cx.core.wants.threads.matches_endpoint(name.as_deref().unwrap_or_default()),
            false => thread.is_counted(),
        };
        let request = OpenRequest {
            stream,
            name,
            is_parsed,
            began: at.max(self.since),
            taken_up: ended,
            by,
            stack: stack.cloned(),
            is_chosen,
            asked_for: asked_for.filter(|_| !is_serving),
            relayed: Vec::new(),
        };
        self.threads[thread.key].last_request = is_serving.then(|| request.id(fd));
        connection.open.push(request);
        if is_serving {
            self.actors[by].take_up(is_chosen);
            self.select_by_endpoint(cx.core, thread);
        }
    }

    fn answer(
        &mut self,
        cx: &Context<'_>,
        transfer: &Transfer<'_>,
        stream: u32,
        (status, is_error): (u16, bool),
    ) {
        let &Transfer { thread, fd, at, .. } = transfer;
        self.check_progress(cx.core, &thread.process, fd, at);
        let connections = &mut self.processes[thread.process.key].connections;
        let Some(connection) = connections.by_fd.get_mut(&fd) else { return };
        let Some(request) = connection.take(stream) else { return };
        connection.answered += 1;
        let (other_end, protocol) = (connection.other_end.clone(), connection.protocol);
        let mut answered =
            Answered { pid: thread.pid, other_end, protocol, request, at, status, is_error };
        if !connection.is_serving {
            self.mark_wait_for_peer(cx.ts, thread, &answered);
            self.relay_answer(thread, &answered.request, &answered.other_end, at);
            return self.requests.count_for_peer(answered);
        }
        connections.progress.answered(at);
        self.confirm_relay(thread, fd, &mut answered.request);
        self.advance(thread.key, at);
        if let Some(actor) = self.actors.get_mut(answered.request.by) {
            actor.put_down(answered.request.is_chosen);
        }
        self.select_by_endpoint(cx.core, thread);
        if answered.request.is_chosen && thread.is_selected() {
            self.requests
                .count_for_endpoint(answered, &self.actors[self.threads[thread.key].current]);
        }
    }

    /// `--endpoint` counts what a thread does while the task that it is in has such a request in hand.
    #[inline]
    pub(crate) fn select_by_endpoint(&self, core: &Core, thread: &Thread) {
        if core.wants.threads.chooses_endpoints() {
            thread.set_in_chosen_request(
                self.actors[self.threads[thread.key].current].chosen_requests > 0,
            );
        }
    }

    /// The core has yet to take the change in.
    pub(crate) fn follow_connection(
        &mut self,
        cx: &Context<'_>,
        thread: &Thread,
        call: &OpenCall,
        change: &Change<'_>,
    ) {
        let (process, descriptors) = (&thread.process, &cx.core.descriptors);
        let (fd, mut new) = match change {
            &Change::Accept { fd, listener, .. }
                if let Some(it) = descriptors.get(process, listener) =>
            {
                (fd, Connection::new(it.listener(listener), true, cx.ts))
            }
            Change::Connect { fd, address, is_under_way }
                if let Some(it) = descriptors.get(process, *fd) =>
            {
                let Some(peer) = it.connected_to(address) else { return };
                let is_stream = peer.is_stream();
                let mut new = Connection::new(peer, false, call.entered);
                (new.opened, new.is_connecting) = (Some(call.entered), *is_under_way);
                if !is_under_way && is_stream {
                    self.requests.connected(thread.pid, &new, cx.ts);
                }
                (*fd, new)
            }
            Change::Connected { fd } => {
                let connection = self.processes[process.key].connections.by_fd.get_mut(fd);
                if let Some(connection) = connection.filter(|it| it.is_connecting) {
                    connection.is_connecting = false;
                    self.requests.connected(thread.pid, connection, cx.ts);
                }
                return;
            }
            _ => return,
        };
        new.opened = Some(new.last_used);
        self.forget_requests(process.key, fd);
        self.processes[process.key].connections.by_fd.insert(fd, new);
    }

    #[inline]
    pub(crate) fn close_connections(
        &mut self,
        cx: &Context<'_>,
        process: &Process,
        range: &RangeInclusive<i32>,
    ) {
        let by_fd = &self.processes[process.key].connections.by_fd;
        let closed: smallvec::SmallVec<[i32; 1]> = match range.start() == range.end() {
            true => {
                by_fd.contains_key(range.start()).then_some(*range.start()).into_iter().collect()
            }
            false => by_fd.keys().copied().filter(|fd| range.contains(fd)).collect(),
        };
        for fd in closed {
            self.count_abandoned(cx, process, fd);
            self.forget_requests(process.key, fd);
            let connections = &mut self.processes[process.key].connections;
            connections.closed +=
                u64::from(connections.by_fd.remove(&fd).is_some_and(|it| it.is_serving));
        }
    }

    /// Their answers may go unseen, so nothing is counted for them.
    fn forget_requests(&mut self, process: ProcessKey, fd: i32) {
        let Some(connection) = self.processes[process].connections.by_fd.get_mut(&fd) else {
            return;
        };
        for request in connection.open.drain(..).filter(|_| connection.is_serving) {
            self.actors
                .get_mut(request.by)
                .into_iter()
                .for_each(|it| it.put_down(request.is_chosen));
        }
    }

    /// From here on, calls may be missed.
    pub(crate) fn forget_connections(&mut self, process: ProcessKey) {
        for fd in Vec::from_iter(self.processes[process].connections.by_fd.keys().copied()) {
            self.forget_requests(process, fd);
        }
        let connections = &mut self.processes[process].connections;
        connections.progress.interrupt();
        connections.by_fd.clear();
    }
}
