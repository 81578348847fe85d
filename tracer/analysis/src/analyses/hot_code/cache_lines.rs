//! Cache lines that threads stall on at the same time, each at bytes of its own.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use tracer_record::escape::Escaped;
use tracer_record::{MemoryAccess, Tid};

use crate::analyses::prelude::*;
use crate::model::blame::Blame;
use crate::model::snapshot::{Addr, Culprit};

const LINE_BYTES: u64 = 64;
/// Past this many lines, those that threads have not met on are forgotten.
const MAX_LINES: usize = 4096;
const MAX_USERS: usize = 256;

#[derive(Default)]
pub struct CacheLines(FxHashMap<u64, Line>);

#[derive(Default)]
struct Line {
    latest: Option<(Nanos, Tid, MemoryAccess)>,
    /// The time of the samples that have come while another thread was at other bytes, or at the same ones.
    apart: Nanos,
    together: Nanos,
    /// The offsets at which each thread has been sampled.
    users: Vec<(u64, Tid)>,
    variables: Vec<Rc<str>>,
    blame: Blame,
}

#[derive(Clone, Debug)]
pub struct SharedLine {
    pub addr: Addr,
    pub time_ns: Nanos,
    /// Each offset in the line with a thread that uses it, in order.
    pub users: Vec<(u64, Tid)>,
    pub variables: Vec<String>,
    pub culprit: Option<Culprit>,
}

impl CacheLines {
    pub fn add(
        &mut self,
        cx: &Context<'_>,
        thread: &Thread,
        stack: &Rc<Backtrace>,
        access: MemoryAccess,
        period: Nanos,
    ) {
        if self.0.len() >= MAX_LINES {
            self.0.retain(|_, line| {
                line.apart > 0
                    && line.latest.is_some_and(|(ts, ..)| cx.ts.saturating_sub(ts) < 1000 * period)
            });
            if self.0.len() >= MAX_LINES / 2 {
                self.0.clear();
            }
        }
        let line = self.0.entry(access.addr / LINE_BYTES).or_default();
        let user = (access.addr % LINE_BYTES, thread.tid());
        let Some((ts, other_thread, other)) = line.latest.replace((cx.ts, thread.tid(), access))
        else {
            return;
        };
        // Threads that take turns on one CPU are never sampled within one period of each other for long.
        if other_thread == thread.tid()
            || cx.ts.saturating_sub(ts) >= period
            || !(access.is_write || other.is_write)
        {
            return;
        }
        let end = |it: MemoryAccess| it.addr.saturating_add(it.width.into());
        if access.addr < end(other) && other.addr < end(access) {
            line.together = line.together.saturating_add(period);
            return;
        }
        line.apart = line.apart.saturating_add(period);
        line.blame.add(stack, period);
        for user in [user, (other.addr % LINE_BYTES, other_thread)] {
            line.users.extend(
                (line.users.len() < MAX_USERS && !line.users.contains(&user)).then_some(user),
            );
        }
        let variable = cx.core.locks.futexes(thread.image()).variable(access.addr);
        line.variables.extend(
            variable
                .filter(|&it| line.variables.len() < MAX_USERS && !line.variables.contains(it))
                .cloned(),
        );
    }

    /// Most time first. A line in which threads also meet at the same bytes, as at a lock and its data, is truly shared.
    pub fn describe(&self) -> Vec<SharedLine> {
        let is_false = |(_, line): &(_, &Line)| line.apart > 0 && line.together <= line.apart / 10;
        let describe = |(index, line): (&u64, &Line)| {
            let mut users = line.users.clone();
            users.sort_unstable();
            SharedLine {
                addr: Addr(index * LINE_BYTES),
                time_ns: line.apart,
                users,
                variables: line
                    .variables
                    .iter()
                    .map(|it| Escaped(it.as_bytes()).to_string())
                    .collect(),
                culprit: line.blame.first(),
            }
        };
        let mut lines: Vec<_> = self.0.iter().filter(is_false).map(describe).collect();
        lines.sort_by_key(|line| (Reverse(line.time_ns), line.addr));
        lines.truncate(16);
        lines
    }
}
