//! Connections whose clients have fallen silent pile up, and nothing will ever close them.
//!
//! Many idle connections are no fault. These keep coming throughout the trace while others end in the usual
//! way, each is silent for longer than any client that has come back, and none has a timeout.

use rustc_hash::FxHashMap;

use super::SilentConnections;
use super::connection::Connection;
use crate::analyses::prelude::*;
use crate::analyses::time::{Time, Timeout};
use crate::findings::prelude::*;

pub const RULE: Rule = Rule {
    name: "connection-leak",
    severity: Severity::Fault,
    impact: Impact::Grows,
    one_for_each: Culprits::Process,
    needs: &[Need::NO_LOSS, Need::EVERY_CALL, Need::LONG_RUN],
    explains: &[(
        Link::SameProcess,
        &[Kind::TaskLeak, Kind::ThreadLeak, Kind::DescriptorLeak, Kind::MemoryGrowth],
    )],
    describe: || {
        format!(
            "{MIN_SILENT} clients fall silent for good, throughout the trace, on connections with no timeout or keepalive"
        )
    },
    find,
};

const MIN_SILENT: u64 = 50;
const MIN_SILENCE: Nanos = 500 * MILLISECOND;
/// A connection is given up for lost after this many times the longest silence that a client has broken.
const SILENCE_FACTOR: u64 = 4;

impl Time {
    pub(crate) fn silent_connections(
        &self,
        core: &Core,
        process: &Process,
        now: Nanos,
    ) -> Option<SilentConnections> {
        let member = &self.processes[process.key];
        let connections = &member.connections;
        let until = now.checked_sub(
            connections.longest_silence.saturating_mul(SILENCE_FACTOR).max(MIN_SILENCE),
        )?;
        let since = member.began.max(self.since);
        let is_silent = |&(&fd, it): &(&i32, &Connection)| {
            let is_bare = core
                .descriptors
                .get(process, fd)
                .is_some_and(|it| !it.keeps_alive && it.has_timeout == Some(false));
            let status = it.last_user.and_then(|user| self.actors.get(user)?.status.as_ref());
            let is_idle =
                it.is_serving && !it.is_upgraded && it.open.is_empty() && it.last_used <= until;
            is_idle
                && is_bare
                && it.opened >= Some(since)
                && status.is_none_or(|it| it.timeout(now) == Timeout::None)
        };
        let silent: Vec<_> = connections.by_fd.iter().filter(is_silent).map(|(_, it)| it).collect();
        let (count, over_ns) = (silent.len() as u64, until.checked_sub(since)?);
        let mut quarters = [0; 4];
        for connection in &silent {
            quarters[(connection.last_used.saturating_sub(since) / (over_ns / 4 + 1)) as usize] +=
                1;
        }
        if count < MIN_SILENT
            || connections.closed < count / 10
            || quarters.iter().any(|&it| it < count / 10)
        {
            return None;
        }
        let mut users: Vec<_> = silent.iter().filter_map(|it| it.last_user).collect();
        users.sort_unstable();
        users.dedup();
        users.retain(|&user| self.actors.contains_key(user));
        let mut places = FxHashMap::default();
        for wait in users
            .iter()
            .filter_map(|&user| self.present_wait(user))
            .filter(|it| it.backtrace().is_some())
        {
            places.entry(wait.place()).or_insert((0, wait)).0 += 1;
        }
        let tasks = users.iter().filter(|&&user| self.actors[user].is_task()).count() as u64;
        Some(SilentConnections {
            pid: process.pid,
            listener: silent.iter().max_by_key(|it| it.last_used)?.other_end.to_string(),
            count,
            over_ns,
            closed: connections.closed,
            tasks,
            threads: users.len() as u64 - tasks,
            step: places
                .into_iter()
                .max_by_key(|&(place, (count, _))| (count, place))
                .map(|(_, (_, wait))| wait.row(0)),
        })
    }
}

fn find(case: &Case<'_>) -> Vec<Finding> {
    let finding = |it: &SilentConnections| {
        let message = format!(
            "{} to {} have fallen silent in {}, and stay open{}",
            Count(it.count, "connection"),
            it.listener,
            Span(it.over_ns),
            it.step.as_ref().map(|step| step.place()).unwrap_or_default()
        );
        let mut evidence = vec![format!(
            "they have no timeout and no keepalive; {} ended in the usual way",
            Count(it.closed, "other")
        )];
        let kept = [(it.tasks, "task"), (it.threads, "thread")]
            .into_iter()
            .filter(|&(count, _)| count >= it.count / 2);
        evidence
            .extend(kept.map(|(count, what)| format!("they keep {} alive", Count(count, what))));
        if let Some(rise) = case.process.analyses.growth.rise {
            evidence.push(format!(
                "meanwhile memory has grown by {}, {} for each",
                Bytes(rise.gain()),
                Bytes(rise.gain() / it.count)
            ));
        }
        let remedy = "give each read an idle timeout, or turn on TCP keepalive, so that a client that has vanished is let go";
        let stack = it.step.as_ref().map(|step| step.stack.clone()).unwrap_or_default();
        Finding { evidence, stack, ..case.finding(Kind::ConnectionLeak, message, remedy) }
    };
    let all = case.snapshot.analyses.time.present.silent_connections.iter();
    all.filter(|it| it.pid == case.process.pid).map(finding).collect()
}
