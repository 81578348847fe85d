//! What each process's descriptors refer to, and whose turn it is on each connection.
//!
//! Names come from the calls that make descriptors. Those that were open already are named a moment
//! later, from `/proc`. Analyses hear of a call before it changes anything here.

use std::ops::RangeInclusive;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use slotmap::SecondaryMap;
use tracer_record::{FoundDescriptor, FoundSocket, Nanos, Socket, Target};
use tracer_syscall::descriptors::{Address, Change, Direction, SocketOption};

pub use super::endpoint::Endpoint;
use super::part::Part;
use super::thread::{Process, ProcessKey};

pub const MAX_DESCRIPTORS: usize = 1 << 20;
/// A child keeps few of its parent's descriptors for long, so only those below this are copied.
pub const INHERITED: i32 = 1024;
/// Nearly all but the standard three are closed by an exec. Any that are not lose their names.
pub const CLOSED_BY_EXEC: RangeInclusive<i32> = 3..=i32::MAX;
const LONGEST_PATH: usize = 4096;

#[derive(Default)]
pub struct Descriptors {
    tables: SecondaryMap<ProcessKey, Table>,
    /// A light trace sees calls just now.
    pub is_in_burst: bool,
}

#[derive(Default)]
struct Table {
    open: FxHashMap<i32, Descriptor>,
    by_token: FxHashMap<u64, i32>,
}

#[derive(Clone, Default)]
pub struct Descriptor {
    pub target: Option<Rc<Target>>,
    /// The word that its events come with, if it is in an epoll set.
    token: Option<u64>,
    turn: Turn,
    /// Where no calls are seen, all this was true at that time, and may not be now.
    listed_at: Option<Nanos>,
    /// It is known only from one list, and may be another socket by now.
    is_unsure: bool,
    /// Whether a read or a write of it can time out, if it was seen to be made.
    pub has_timeout: Option<bool>,
    /// These options were seen to be set, on it or on its listener.
    pub keeps_alive: bool,
    pub has_no_delay: bool,
    /// Since when a client's request is known to have lain unread in it.
    pub unread_since: Option<Nanos>,
}

/// What has last happened on a descriptor, and when.
#[derive(Clone, Copy, Default)]
enum Turn {
    #[default]
    Unknown,
    Connecting(Nanos),
    Accepted(Nanos),
    Sent(Nanos),
    Received,
    /// It is a listener, in whose queue so many clients wait.
    Backlog(u32, Nanos),
}

impl Descriptor {
    pub fn socket(&self) -> Option<&Socket> {
        match self.target.as_deref()? {
            Target::Socket(socket) => Some(socket),
            _ => None,
        }
    }

    pub fn endpoint(&self, fd: i32) -> Endpoint {
        self.target.clone().map_or(Endpoint::Unknown(fd), Endpoint::Known)
    }

    /// The listener that it is, or that has accepted it.
    pub fn listener(&self, fd: i32) -> Endpoint {
        let listener = |it: &Socket| Target::Socket(Socket { peer: None, ..it.clone() }).into();
        self.socket().map(listener).map_or(Endpoint::Unknown(fd), Endpoint::Known)
    }

    /// What it will be once it is connected to `address`, if it is a socket.
    pub fn connected_to(&self, address: &Address) -> Option<Endpoint> {
        let socket =
            Socket { peer: Some(address.in_full()), local: None, ..self.socket()?.clone() };
        Some(Endpoint::Known(Target::Socket(socket).into()))
    }

    /// How many clients wait to be accepted, and since when.
    pub fn backlog(&self) -> Option<(u32, Nanos)> {
        if let Turn::Backlog(clients, since) = self.turn { Some((clients, since)) } else { None }
    }

    /// Whether it is a listener, or a connection that one has accepted.
    pub fn is_serving(&self) -> bool {
        self.socket().is_some_and(|socket| socket.local.is_some())
    }

    /// Whether a client has spoken last.
    pub fn owes_answer(&self) -> bool {
        matches!(self.turn, Turn::Received)
            && self.socket().is_some_and(|it| it.local.is_some() && !it.is_datagram)
    }

    /// Whether the process has made this connection, and has spoken last.
    pub fn awaits_answer(&self) -> bool {
        self.unanswered_for(0).is_some()
    }

    pub fn unanswered_for(&self, now: Nanos) -> Option<Nanos> {
        let (Turn::Sent(since) | Turn::Connecting(since)) = self.turn else { return None };
        self.socket().filter(|socket| socket.peer.is_some() && socket.local.is_none())?;
        Some(self.listed_at.unwrap_or(now).saturating_sub(since))
    }

    /// Whether it is sure to be the one that a wait is for which has begun at `since`.
    pub fn is_known_at(&self, since: Nanos) -> bool {
        !self.is_unsure || self.listed_at >= Some(since)
    }

    pub fn is_connecting(&self) -> bool {
        matches!(self.turn, Turn::Connecting(_))
    }

    /// How many clients wait here that nothing has attended to yet, and since when.
    pub fn unserved(&self) -> Option<(u32, Nanos)> {
        match self.turn {
            Turn::Accepted(since) if self.token.is_none() => Some((1, since)),
            _ => self.backlog(),
        }
    }
}

impl Descriptors {
    #[inline]
    pub fn of(&self, process: ProcessKey, fd: i32) -> Option<&Descriptor> {
        self.tables[process].open.get(&fd)
    }

    #[inline]
    pub fn get(&self, process: &Process, fd: i32) -> Option<&Descriptor> {
        self.of(process.key, fd)
    }

    pub fn endpoint(&self, process: &Process, fd: i32) -> Endpoint {
        self.get(process, fd).map_or(Endpoint::Unknown(fd), |it| it.endpoint(fd))
    }

    pub fn all(&self, process: ProcessKey) -> impl Iterator<Item = (i32, &Descriptor)> {
        self.tables[process].open.iter().map(|(&fd, descriptor)| (fd, descriptor))
    }

    /// The descriptor whose events come with `token`.
    pub fn by_token(&self, process: ProcessKey, token: u64) -> Option<(i32, &Descriptor)> {
        let fd = *self.tables[process].by_token.get(&token)?;
        Some((fd, self.of(process, fd)?))
    }

    pub(super) fn apply(&mut self, ts: Nanos, process: &Process, change: &Change<'_>) {
        let table = &mut self.tables[process.key];
        let new = |target| Descriptor { target, has_timeout: Some(false), ..Descriptor::default() };
        match change {
            &Change::Open { fd, folder, path } => {
                let path = table.resolve(folder, path);
                table.insert(fd, new(Some(Target::File(path).into())));
            }
            Change::Create { fd, target } => table.insert(*fd, new(target.clone().map(Rc::new))),
            Change::Pair { fds, target } => {
                fds.iter().for_each(|&fd| table.insert(fd, new(Some(target.clone().into()))))
            }
            Change::Accept { fd, listener, peer } => {
                let peer = peer.as_ref().map(|peer| peer.without_port());
                let target = table.with_socket(*listener, |socket| socket.peer = peer);
                table.edit(*listener, |it| it.turn = Turn::Unknown);
                let (keeps_alive, has_no_delay) = table
                    .open
                    .get(listener)
                    .map_or((false, false), |it| (it.keeps_alive, it.has_no_delay));
                table.insert(
                    *fd,
                    Descriptor {
                        turn: Turn::Accepted(ts),
                        keeps_alive,
                        has_no_delay,
                        ..new(target)
                    },
                );
            }
            Change::Copy { fd, from } if fd == from => {}
            Change::Copy { fd, from } => {
                table.edit(*from, |it| it.turn = Turn::Unknown);
                let copy = table.open.get(from).cloned().unwrap_or_default();
                table.insert(*fd, Descriptor { token: None, ..copy });
            }
            Change::Bind { fd, address } => table.rename(*fd, |socket| {
                if socket.peer.is_none() {
                    socket.local = Some(address.in_full());
                }
            }),
            Change::Connect { fd, address, is_under_way } => {
                table.rename(*fd, |socket| {
                    (socket.local, socket.peer) = (None, Some(address.in_full()))
                });
                table.edit(*fd, |it| {
                    it.turn = if *is_under_way { Turn::Connecting(ts) } else { Turn::Unknown }
                });
            }
            &Change::Connected { fd } => table.edit(fd, |it| {
                if it.is_connecting() {
                    it.turn = Turn::Unknown;
                }
            }),
            &Change::Set { fd, option } => table.edit(fd, |it| match option {
                SocketOption::Timeout => it.has_timeout = Some(true),
                SocketOption::KeepAlive => it.keeps_alive = true,
                SocketOption::NoDelay => it.has_no_delay = true,
            }),
            &Change::Watch { fd, token } => table.watch(fd, token),
        }
    }

    /// A read or a write has begun, or has moved some bytes.
    #[inline]
    pub(super) fn used(&mut self, ts: Nanos, process: &Process, fd: i32, moved: Option<Direction>) {
        self.tables[process.key].edit(fd, |descriptor| {
            descriptor.unread_since = None;
            descriptor.turn = match (moved, descriptor.turn) {
                (Some(Direction::Read), _) => Turn::Received,
                (Some(Direction::Write), _) => Turn::Sent(ts),
                (_, Turn::Accepted(_)) => Turn::Unknown,
                (_, turn) => turn,
            }
        });
    }

    pub(super) fn close(&mut self, process: &Process, range: RangeInclusive<i32>) {
        self.tables[process.key].close(range);
    }

    /// What a burst has shown may change unseen once it is over.
    pub(super) fn set_burst(&mut self, is_on: bool) {
        self.is_in_burst = is_on;
        for table in self.tables.values_mut().filter(|_| !is_on) {
            table.open.retain(|_, it| it.listed_at.is_some());
        }
    }

    pub(super) fn inherit(&mut self, parent: &Process, child: &Process) {
        let few = self.all(parent.key).filter(|(fd, _)| *fd < INHERITED);
        let copy = |(fd, it): (i32, &Descriptor)| {
            (fd, Descriptor { target: it.target.clone(), ..Descriptor::default() })
        };
        self.tables[child.key].open = few.map(copy).collect();
    }

    /// A name that came from a call stays, since `/proc` may have been read before that call.
    pub(super) fn found(&mut self, process: &Process, found: &[FoundDescriptor]) {
        let open = &mut self.tables[process.key].open;
        for FoundDescriptor { fd, target } in found.iter().take(MAX_DESCRIPTORS - open.len()) {
            open.entry(*fd).or_default().target.get_or_insert_with(|| target.clone().into());
        }
    }

    /// Unless the trace `sees_calls`, the list is all that is known.
    pub(super) fn sockets_listed(
        &mut self,
        ts: Nanos,
        process: &Process,
        list: &[FoundSocket],
        sees_calls: bool,
    ) {
        let table = &mut self.tables[process.key];
        let mut before = if sees_calls { Table::default() } else { std::mem::take(table) };
        table
            .open
            .extend(before.open.extract_if(|_, it| self.is_in_burst && it.listed_at.is_none()));
        let awaited: FxHashSet<_> =
            list.iter().filter(|it| it.backlog > 0).map(|it| it.fd).collect();
        for (_, it) in table.open.iter_mut().filter(|(fd, _)| !awaited.contains(fd)) {
            it.unread_since = None;
            if matches!(it.turn, Turn::Backlog(..)) {
                it.turn = Turn::Unknown;
            }
        }
        for found in list.iter().take(MAX_DESCRIPTORS - table.open.len()) {
            let target = Some(Rc::new(Target::Socket(found.socket.clone())));
            let earlier = before
                .open
                .get(&found.fd)
                .filter(|it| (it.token, &it.target) == (found.token, &target));
            if !sees_calls && !table.open.contains_key(&found.fd) {
                let turn = earlier
                    .map(|it| it.turn)
                    .filter(|it| matches!(it, Turn::Backlog(..)) && found.backlog > 0);
                let (listed_at, is_unsure) = (Some(ts), earlier.is_none());
                table.insert(
                    found.fd,
                    Descriptor {
                        target,
                        listed_at,
                        is_unsure,
                        turn: turn.unwrap_or_default(),
                        unread_since: earlier
                            .and_then(|it| it.unread_since)
                            .filter(|_| found.backlog > 0),
                        ..Descriptor::default()
                    },
                );
            }
            // One that has been made anew since the list was read is better known by its calls.
            let Some(descriptor) = table.open.get_mut(&found.fd) else { continue };
            let was_seen_made = descriptor.has_timeout.is_some();
            let is_unread = found.backlog > 0 && found.socket.peer.is_some();
            if is_unread {
                descriptor.unread_since.get_or_insert(ts);
            }
            descriptor.turn = match (descriptor.turn, found.has_sent_last) {
                (turn, _) if is_unread => turn,
                (Turn::Backlog(_, since), _) => Turn::Backlog(found.backlog, since),
                _ if found.backlog > 0 => Turn::Backlog(found.backlog, ts),
                (Turn::Unknown, Some(true)) if !was_seen_made => {
                    Turn::Sent(ts.saturating_sub(found.quiet_for))
                }
                (Turn::Unknown, Some(false)) if !was_seen_made => Turn::Received,
                (turn, _) => turn,
            };
            if !was_seen_made && descriptor.token.is_none() {
                table.watch(found.fd, found.token);
            }
        }
    }

    /// What a dump needs in order to know the same.
    pub(super) fn summarize(
        &self,
        process: &Process,
        now: Nanos,
    ) -> (Vec<FoundDescriptor>, Vec<FoundSocket>) {
        let mut all: Vec<_> = self.all(process.key).filter(|(_, it)| it.target.is_some()).collect();
        all.sort_unstable_by_key(|&(fd, it)| (!it.awaits_answer(), fd));
        all.truncate(INHERITED as usize);
        let found = |&(fd, it): &(i32, &Descriptor)| {
            Some(FoundDescriptor { fd, target: Target::clone(it.target.as_ref()?) })
        };
        let socket = |&(fd, it): &(i32, &Descriptor)| {
            let (has_sent_last, since, backlog) = match it.turn {
                Turn::Sent(since) | Turn::Connecting(since) => (Some(true), since, 0),
                Turn::Received => (Some(false), now, 0),
                Turn::Backlog(clients, _) => (None, now, clients),
                Turn::Unknown | Turn::Accepted(_) => (None, now, 0),
            };
            let (socket, quiet_for) = (it.socket()?.clone(), now.saturating_sub(since));
            Some(FoundSocket { fd, socket, token: it.token, has_sent_last, quiet_for, backlog })
        };
        (all.iter().filter_map(found).collect(), all.iter().filter_map(socket).collect())
    }
}

impl Table {
    fn insert(&mut self, fd: i32, descriptor: Descriptor) {
        self.close(fd..=fd);
        if self.open.len() < MAX_DESCRIPTORS {
            self.open.insert(fd, descriptor);
        }
    }

    #[inline]
    fn edit(&mut self, fd: i32, change: impl FnOnce(&mut Descriptor)) {
        self.open.get_mut(&fd).map(change);
    }

    fn close(&mut self, range: RangeInclusive<i32>) {
        if range.start() == range.end() {
            self.watch(*range.start(), None);
            self.open.remove(range.start());
        } else {
            self.open.retain(|fd, _| !range.contains(fd));
            self.by_token.retain(|_, fd| !range.contains(fd));
        }
    }

    fn watch(&mut self, fd: i32, token: Option<u64>) {
        let Some(descriptor) = self.open.get_mut(&fd) else { return };
        if let Some(old) = std::mem::replace(&mut descriptor.token, token)
            && self.by_token.get(&old) == Some(&fd)
        {
            self.by_token.remove(&old);
        }
        self.by_token.extend(token.map(|token| (token, fd)));
    }

    fn resolve(&self, folder: i32, path: &[u8]) -> Vec<u8> {
        match self.open.get(&folder).and_then(|it| it.target.as_deref()) {
            Some(Target::File(folder))
                if !path.starts_with(b"/") && folder.len() < LONGEST_PATH =>
            {
                [folder, &b"/"[..], path].concat()
            }
            _ => path.to_vec(),
        }
    }

    fn with_socket(&self, fd: i32, change: impl FnOnce(&mut Socket)) -> Option<Rc<Target>> {
        let mut socket = self.open.get(&fd)?.socket()?.clone();
        change(&mut socket);
        Some(Target::Socket(socket).into())
    }

    fn rename(&mut self, fd: i32, change: impl FnOnce(&mut Socket)) {
        if let Some(target) = self.with_socket(fd, change) {
            self.edit(fd, |descriptor| descriptor.target = Some(target));
        }
    }
}

impl Part for Descriptors {
    fn process_began(&mut self, process: &Process, _: Nanos) {
        self.tables.insert(process.key, Table::default());
    }

    fn process_gone(&mut self, process: &Process) {
        self.tables.remove(process.key);
    }
}
