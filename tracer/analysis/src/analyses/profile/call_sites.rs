//! Where calls are made from, and which of them took longest.

use std::cmp::Reverse;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tracer_record::{Nanos, Sysno};
use tracer_syscall as syscall;

use super::functions::add;
use super::{CallSiteRow, SlowCall};
use crate::model::activity::{Activity, Cause};
use crate::model::backtrace::Backtrace;
use crate::model::frame::Site;
use crate::model::snapshot::SiteName;
use crate::model::thread::Thread;

const MAX_SITES: usize = 1 << 14;
const MAX_ROWS: usize = 1000;
const SLOWEST: usize = 16;

#[derive(Default)]
pub struct CallSites {
    /// The totals are keyed by the call, its cause, whether it is idle, and the site.
    by_site: FxHashMap<(Sysno, Cause, bool, Option<u64>), CallSite>,
    /// The slowest first.
    slowest: Vec<SlowCall>,
    /// The samples for which there was no room.
    pub dropped: u64,
}

struct CallSite {
    stack: Rc<Backtrace>,
    calls: u64,
    time: Nanos,
}

/// A call that is over, or that the trace ends in.
pub struct EndedCall<'a> {
    pub nr: Sysno,
    pub cause: Cause,
    /// What its sleep, if it had one, counts as.
    pub asleep: Activity,
    pub entered: Nanos,
    pub time: Nanos,
    /// We saw both its entry and its exit.
    pub is_whole: bool,
    pub stack: Option<&'a Rc<Backtrace>>,
}

impl CallSites {
    /// The call stands for `weight` like it.
    pub fn add_sample(&mut self, call: &EndedCall<'_>, weight: u64) {
        let Some(stack) = call.stack else { return };
        let key =
            (call.nr, call.cause, matches!(call.asleep, Activity::Idle(_)), stack.site_hash());
        if self.by_site.len() >= MAX_SITES && !self.by_site.contains_key(&key) {
            self.dropped += 1;
            return;
        }
        let site = self.by_site.entry(key).or_insert_with(|| CallSite {
            stack: stack.clone(),
            calls: 0,
            time: 0,
        });
        add(&mut site.calls, weight);
        add(&mut site.time, call.time.saturating_mul(weight));
    }

    #[inline]
    pub fn rank(&mut self, thread: &Thread, call: &EndedCall<'_>) {
        let is_slow = self.slowest.get(SLOWEST - 1).is_none_or(|last| call.time > last.duration_ns);
        if !is_slow || !matches!(call.asleep, Activity::Blocked(_)) {
            return;
        }
        let place = self.slowest.partition_point(|slower| slower.duration_ns >= call.time);
        let slow = SlowCall {
            name: syscall::name(call.nr).into(),
            role: role_of(call.cause),
            pid: thread.pid,
            tid: thread.tid(),
            thread: thread.name().map(|name| name.to_string()),
            ts: call.entered,
            duration_ns: call.time,
            at_least: !call.is_whole,
            site: call.stack.and_then(|stack| site_of(stack)),
        };
        self.slowest.insert(place, slow);
        self.slowest.truncate(SLOWEST);
    }

    pub fn slowest(&self) -> Vec<SlowCall> {
        self.slowest.clone()
    }

    /// The most frequent first. Sites that are written alike, as all in a function are without line tables, are one row.
    pub fn rows(&self) -> Vec<CallSiteRow> {
        let mut rows: FxHashMap<_, CallSiteRow> = FxHashMap::default();
        for (&(nr, cause, idle, _), CallSite { stack, calls, time }) in &self.by_site {
            let site = site_of(stack);
            let new = CallSiteRow {
                name: syscall::name(nr).into(),
                role: role_of(cause),
                idle,
                site: site.clone(),
                calls: 0,
                time_ns: 0,
            };
            let row = rows.entry((nr, cause, idle, site)).or_insert(new);
            add(&mut row.calls, *calls);
            add(&mut row.time_ns, *time);
        }
        let mut rows: Vec<_> = rows.into_values().collect();
        rows.sort_by_key(|row| Reverse((row.calls, row.time_ns)));
        rows.truncate(MAX_ROWS);
        rows
    }
}

fn role_of(cause: Cause) -> Option<crate::model::Role> {
    if let Cause::Wait(role) = cause { Some(role) } else { None }
}

fn site_of(stack: &Backtrace) -> Option<SiteName> {
    stack.site().map(Site::describe)
}
