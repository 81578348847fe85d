//! The open descriptors of one process, and how many of them it merely holds.
//!
//! A server with ever more clients has ever more descriptors, and leaks none. So a connection that
//! it has accepted does not count while it waits to hear from it, and the client has not hung up.

use std::ops::RangeInclusive;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tracer_record::{FoundDescriptor, Nanos, OpenFiles, Socket, Target};
use tracer_syscall::descriptors::Change;

use super::traffic::{Endpoint, Traffic};
use super::{DescriptorUse, IoTotals};
use crate::model::backtrace::Backtrace;
use crate::model::resource_usage::{Charge, ResourceUsage};

const MAX_DESCRIPTORS: usize = 1 << 20;
/// A child keeps few of its parent's descriptors for long, so only those below this are copied.
const INHERITED: i32 = 1024;
/// What is used this long after it was opened has been kept on purpose.
const MUCH_LATER: Nanos = 100_000_000;
const LONGEST_PATH: usize = 4096;

#[derive(Default)]
pub struct Table {
    open: FxHashMap<i32, Descriptor>,
    held: ResourceUsage,
    peak: u64,
    /// How many are open that have been kept on purpose, and the most that there have been.
    kept: u64,
    most_kept: u64,
    /// The accepted connections in an epoll set, by the word that their events come with.
    by_token: FxHashMap<u64, i32>,
    /// It waits by poll or select, whose sets we do not follow.
    pub polls_many: bool,
    /// Calls that failed for want of a descriptor.
    pub refusals: u64,
    /// The newest descriptor that a survey has found, for a trace that sees none being opened.
    newest: Option<Target>,
}

#[derive(Default)]
struct Descriptor {
    target: Option<Rc<Target>>,
    totals: IoTotals,
    charge: Option<Charge>,
    client: Option<Client>,
    /// If that was seen.
    opened: Option<Nanos>,
    is_kept: bool,
}

#[derive(Clone, Copy, Default)]
struct Client {
    token: Option<u64>,
    /// A read of it is under way, or the last one found nothing yet.
    is_awaited: bool,
    has_hung_up: bool,
}

impl Descriptor {
    fn is_merely_held(&self) -> bool {
        self.client.is_none_or(|client| {
            client.has_hung_up || !(client.is_awaited || client.token.is_some())
        })
    }

    fn endpoint(&self, fd: i32) -> Endpoint {
        self.target.clone().map_or(Endpoint::Unknown(fd), Endpoint::Known)
    }

    fn add_totals_to(&self, fd: i32, traffic: &mut Traffic) {
        if self.totals != IoTotals::default() {
            traffic.of(self.endpoint(fd)).merge(&self.totals);
        }
    }
}

impl Table {
    pub fn target(&self, fd: i32) -> Option<&Rc<Target>> {
        self.open.get(&fd)?.target.as_ref()
    }

    pub fn endpoint(&self, fd: i32) -> Endpoint {
        self.open.get(&fd).map_or(Endpoint::Unknown(fd), |descriptor| descriptor.endpoint(fd))
    }

    /// One that we have not seen being opened is open all the same.
    #[inline]
    pub(super) fn used(&mut self, ts: Nanos, fd: i32) -> Option<&mut IoTotals> {
        let descriptor = match self.open.len() {
            MAX_DESCRIPTORS.. => self.open.get_mut(&fd)?,
            _ => self.open.entry(fd).or_default(),
        };
        let is_late =
            descriptor.opened.is_some_and(|opened| ts.saturating_sub(opened) >= MUCH_LATER);
        if is_late && !descriptor.is_kept && descriptor.client.is_none() {
            descriptor.is_kept = true;
            self.kept += 1;
            self.most_kept = self.most_kept.max(self.kept);
        }
        Some(&mut descriptor.totals)
    }

    pub(super) fn apply(
        &mut self,
        ts: Nanos,
        change: Change<'_>,
        sample: Option<(&Rc<Backtrace>, u64)>,
        past: &mut Traffic,
    ) {
        let mut add = |table: &mut Self, fd, target: Option<Rc<Target>>, client| {
            table.close(ts, fd..=fd, past);
            let charge = sample.and_then(|(stack, weight)| table.held.bill(stack, weight));
            table.insert(
                ts,
                fd,
                Descriptor { target, charge, client, opened: Some(ts), ..Descriptor::default() },
            );
        };
        match change {
            Change::Open { fd, folder, path } => {
                let path = self.resolve(folder, path);
                add(self, fd, Some(Target::File(path).into()), None);
            }
            Change::Create { fd, target } => add(self, fd, target.map(Rc::new), None),
            Change::Pair { fds, target } => {
                for fd in fds {
                    add(self, fd, Some(target.clone().into()), None);
                }
            }
            Change::Accept { fd, listener, peer } => {
                let peer = peer.map(|peer| peer.without_port());
                let target = self.with_socket(listener, |socket| socket.peer = peer);
                add(self, fd, target, Some(Client::default()));
            }
            Change::Copy { fd, from } if fd == from => {}
            Change::Copy { fd, from } => {
                let target = self.target(from).cloned();
                add(self, fd, target, None);
            }
            Change::Bind { fd, address } => self.rename(fd, |socket| {
                if socket.peer.is_none() {
                    socket.local = Some(address.in_full());
                }
            }),
            Change::Connect { fd, address } => self.rename(fd, |socket| {
                socket.local = None;
                socket.peer = Some(address.in_full());
            }),
            Change::Watch { fd, token } => self.watch(ts, fd, token),
        }
    }

    fn resolve(&self, folder: i32, path: &[u8]) -> Vec<u8> {
        match self.target(folder).map(|target| &**target) {
            Some(Target::File(folder))
                if !path.starts_with(b"/") && folder.len() < LONGEST_PATH =>
            {
                [folder, &b"/"[..], path].concat()
            }
            _ => path.to_vec(),
        }
    }

    fn with_socket(&self, fd: i32, change: impl FnOnce(&mut Socket)) -> Option<Rc<Target>> {
        let Target::Socket(socket) = &**self.target(fd)? else { return None };
        let mut socket = socket.clone();
        change(&mut socket);
        Some(Target::Socket(socket).into())
    }

    fn rename(&mut self, fd: i32, change: impl FnOnce(&mut Socket)) {
        if let Some(target) = self.with_socket(fd, change) {
            self.open.entry(fd).or_default().target = Some(target);
        }
    }

    fn watch(&mut self, ts: Nanos, fd: i32, token: Option<u64>) {
        let Some(client) = self.open.get(&fd).and_then(|descriptor| descriptor.client) else {
            return;
        };
        if let Some(old) = client.token {
            self.by_token.remove(&old);
        }
        self.by_token.extend(token.map(|token| (token, fd)));
        self.edit_client(ts, fd, |client| client.token = token);
    }

    #[inline]
    pub fn read_began(&mut self, ts: Nanos, fd: i32) {
        self.edit_client(ts, fd, |client| client.is_awaited = true);
    }

    #[inline]
    pub fn read_ended(&mut self, ts: Nanos, fd: i32, result: i64) {
        self.edit_client(ts, fd, |client| {
            client.is_awaited = result == -i64::from(libc::EAGAIN);
            client.has_hung_up |= result == 0;
        });
    }

    pub fn has_watched_clients(&self) -> bool {
        !self.by_token.is_empty()
    }

    pub fn hung_up(&mut self, ts: Nanos, token: u64) {
        if let Some(&fd) = self.by_token.get(&token) {
            self.edit_client(ts, fd, |client| client.has_hung_up = true);
        }
    }

    #[inline]
    fn edit_client(&mut self, ts: Nanos, fd: i32, change: impl FnOnce(&mut Client)) {
        let Some(descriptor) = self.open.get_mut(&fd) else { return };
        let was_held = descriptor.is_merely_held();
        if let Some(client) = &mut descriptor.client {
            change(client);
        }
        if descriptor.is_merely_held() != was_held {
            count(&mut self.held, ts, descriptor.charge, !was_held);
        }
    }

    fn insert(&mut self, ts: Nanos, fd: i32, mut descriptor: Descriptor) {
        if self.open.len() >= MAX_DESCRIPTORS {
            return;
        }
        if self.polls_many
            && let Some(client) = &mut descriptor.client
        {
            client.token = Some(0);
        }
        if descriptor.is_merely_held() {
            count(&mut self.held, ts, descriptor.charge, true);
        }
        self.open.insert(fd, descriptor);
        self.peak = self.peak.max(self.open.len() as u64);
    }

    pub(super) fn close(&mut self, ts: Nanos, range: RangeInclusive<i32>, past: &mut Traffic) {
        let Self { open, held, by_token, kept, .. } = self;
        let mut closed = |fd, descriptor: Descriptor| {
            descriptor.add_totals_to(fd, past);
            *kept -= u64::from(descriptor.is_kept);
            if descriptor.is_merely_held() {
                count(held, ts, descriptor.charge, false);
            }
            if let Some(token) = descriptor.client.and_then(|client| client.token) {
                by_token.remove(&token);
            }
        };
        if range.start() == range.end() {
            if let Some((fd, descriptor)) = open.remove_entry(range.start()) {
                closed(fd, descriptor);
            }
        } else {
            for (fd, descriptor) in open.extract_if(|fd, _| range.contains(fd)) {
                closed(fd, descriptor);
            }
        }
    }

    /// A name that came from a call stays, since `/proc` may have been read before that call.
    pub(super) fn found(&mut self, ts: Nanos, found: &[FoundDescriptor]) {
        for FoundDescriptor { fd, target } in found.iter().take(MAX_DESCRIPTORS - self.open.len()) {
            self.open.entry(*fd).or_default().target.get_or_insert_with(|| target.clone().into());
        }
        self.restart(ts);
    }

    pub fn counted(&mut self, ts: Nanos, files: &OpenFiles) {
        // What it had when we first looked is no gain.
        if self.peak == 0 {
            self.held.restart(ts, files.held);
        }
        self.held.level.set(ts, files.held);
        self.peak = self.peak.max(files.all);
        self.newest.clone_from(&files.newest);
    }

    pub(super) fn inherited(&self, ts: Nanos) -> Self {
        let copy = |(&fd, descriptor): (&i32, &Descriptor)| {
            (fd, Descriptor { target: descriptor.target.clone(), ..Descriptor::default() })
        };
        let mut child = Self {
            open: self.open.iter().filter(|(fd, _)| **fd < INHERITED).map(copy).collect(),
            ..Self::default()
        };
        child.restart(ts);
        child
    }

    /// Counts from how things are now.
    pub(super) fn restart(&mut self, ts: Nanos) {
        self.held.restart(
            ts,
            self.open.values().filter(|descriptor| descriptor.is_merely_held()).count() as u64,
        );
        self.peak = self.peak.max(self.open.len() as u64);
    }

    pub(super) fn clear_totals(&mut self) {
        self.peak = 0;
        self.refusals = 0;
        for descriptor in self.open.values_mut() {
            descriptor.totals = IoTotals::default();
        }
    }

    pub(super) fn add_totals_to(&self, traffic: &mut Traffic) {
        for (&fd, descriptor) in &self.open {
            descriptor.add_totals_to(fd, traffic);
        }
    }

    pub fn summarize(&self) -> Vec<FoundDescriptor> {
        let found = |(&fd, descriptor): (&i32, &Descriptor)| {
            Some(FoundDescriptor { fd, target: Target::clone(descriptor.target.as_ref()?) })
        };
        self.open.iter().filter_map(found).take(INHERITED as usize).collect()
    }

    pub(super) fn describe(&self, now: Nanos) -> DescriptorUse {
        // The kernel gives out the lowest free number, so of those whose making was sampled, the highest has piled up last.
        let newest = self
            .open
            .iter()
            .filter(|(_, descriptor)| descriptor.is_merely_held() && descriptor.charge.is_some())
            .max_by_key(|(fd, _)| **fd);
        DescriptorUse {
            leak: self.held.describe(now),
            peak: self.peak,
            kept: self.most_kept,
            refusals: self.refusals,
            example: newest
                .filter(|(fd, _)| **fd as u64 >= self.peak / 2)
                .map(|(&fd, descriptor)| descriptor.endpoint(fd))
                .or_else(|| Some(Endpoint::Known(self.newest.clone()?.into())))
                .map(|endpoint| endpoint.to_string()),
        }
    }
}

fn count(held: &mut ResourceUsage, ts: Nanos, charge: Option<Charge>, is_gain: bool) {
    let level = held.level.level();
    held.level.set(ts, if is_gain { level + 1 } else { level.saturating_sub(1) });
    match charge {
        Some(charge) if is_gain => held.take(ts, charge),
        Some(charge) => held.give_back(ts, charge),
        None => {}
    }
}
