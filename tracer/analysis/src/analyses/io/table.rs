//! The open descriptors of one process, and how many of them it merely holds.
//!
//! A server with ever more clients has ever more descriptors, and leaks none. So a connection that
//! it has accepted does not count while it waits to hear from it, and the client has not hung up.

use std::ops::RangeInclusive;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tracer_record::{FoundDescriptor, Nanos, OpenFiles, Target};
use tracer_syscall::descriptors::Change;

use super::openers::Openers;
use super::traffic::Traffic;
use super::{DescriptorUse, IoTotals};
use crate::model::backtrace::Backtrace;
use crate::model::descriptors::{Endpoint, INHERITED, MAX_DESCRIPTORS};
use crate::model::resource_usage::{Charge, ResourceUsage};

/// What is used this long after it was opened has been kept on purpose.
const MUCH_LATER: Nanos = 100_000_000;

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
    pub openers: Openers,
}

#[derive(Default)]
struct Descriptor {
    totals: IoTotals,
    charge: Option<Charge>,
    client: Option<Client>,
    /// If that was seen.
    opened: Option<Nanos>,
    is_kept: bool,
    last_used: Option<Nanos>,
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

    fn add_totals_to(&self, endpoint: impl FnOnce() -> Endpoint, traffic: &mut Traffic) {
        if self.totals != IoTotals::default() {
            traffic.of(endpoint()).merge(&self.totals);
        }
    }
}

/// Names a descriptor of the table's process.
pub type Namer<'a> = &'a dyn Fn(i32) -> Endpoint;

impl Table {
    /// One that we have not seen being opened is open all the same.
    #[inline]
    pub(super) fn used(&mut self, ts: Nanos, fd: i32) -> Option<&mut IoTotals> {
        let descriptor = match self.open.len() {
            MAX_DESCRIPTORS.. => self.open.get_mut(&fd)?,
            _ => self.open.entry(fd).or_default(),
        };
        descriptor.last_used = Some(ts);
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
        change: &Change<'_>,
        sample: Option<(&Rc<Backtrace>, u64)>,
        (name, past): (Namer<'_>, &mut Traffic),
    ) {
        let mut add = |table: &mut Self, fd, client| {
            table.close(ts, fd..=fd, (name, past));
            let charge = sample.and_then(|(stack, weight)| table.held.bill(stack, weight));
            table.insert(
                ts,
                fd,
                Descriptor { charge, client, opened: Some(ts), ..Descriptor::default() },
            );
        };
        match *change {
            Change::Copy { fd, from } if fd == from => {}
            Change::Open { fd, .. } | Change::Create { fd, .. } | Change::Copy { fd, .. } => {
                add(self, fd, None)
            }
            Change::Pair { fds, .. } => fds.into_iter().for_each(|fd| add(self, fd, None)),
            Change::Accept { fd, .. } => add(self, fd, Some(Client::default())),
            Change::Watch { fd, token } => self.watch(ts, fd, token),
            Change::Bind { .. }
            | Change::Connect { .. }
            | Change::Connected { .. }
            | Change::Set { .. } => {}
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

    pub(super) fn close(
        &mut self,
        ts: Nanos,
        range: RangeInclusive<i32>,
        (name, past): (Namer<'_>, &mut Traffic),
    ) {
        let Self { open, held, by_token, kept, .. } = self;
        let mut closed = |fd, descriptor: Descriptor| {
            descriptor.add_totals_to(|| name(fd), past);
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

    pub(super) fn found(&mut self, ts: Nanos, found: &[FoundDescriptor]) {
        for found in found.iter().take(MAX_DESCRIPTORS - self.open.len()) {
            self.open.entry(found.fd).or_default();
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
        let few = self.open.keys().filter(|&&fd| fd < INHERITED);
        let mut child =
            Self { open: few.map(|&fd| (fd, Descriptor::default())).collect(), ..Self::default() };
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

    pub(super) fn add_totals_to(&self, name: Namer<'_>, traffic: &mut Traffic) {
        for (&fd, descriptor) in &self.open {
            descriptor.add_totals_to(|| name(fd), traffic);
        }
    }

    pub(super) fn describe(&self, name: Namer<'_>, now: Nanos) -> DescriptorUse {
        // The kernel gives out the lowest free number, so of those whose making was sampled, the highest has piled up last.
        let newest = self
            .open
            .iter()
            .filter(|(_, descriptor)| descriptor.is_merely_held() && descriptor.charge.is_some())
            .max_by_key(|(fd, _)| **fd);
        let mut leak = self.held.describe(now);
        leak.culprit = leak.culprit.or_else(|| self.openers.culprit());
        DescriptorUse {
            leak,
            peak: self.peak,
            kept: self.most_kept,
            refusals: self.refusals,
            idle_for: Vec::from_iter(
                self.open
                    .iter()
                    .filter(|(_, it)| it.client.is_none())
                    .filter_map(|(&fd, it)| Some((fd, now.saturating_sub(it.last_used?)))),
            ),
            example: newest
                .filter(|(fd, _)| **fd as u64 >= self.peak / 2)
                .map(|(&fd, _)| name(fd))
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
