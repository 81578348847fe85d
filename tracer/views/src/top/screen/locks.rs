//! What threads have waited for since the start, and who waits and wakes at the selected one.

use rustc_hash::FxHashSet;
use tracer_analysis::model::Snapshot;
use tracer_analysis::model::snapshot::{
    Addr, ChainLink, LockSnapshot, ThreadSnapshot, ThreadState,
};
use tracer_record::Pid;

use super::Room;
use super::detail::{chain, field, list, peers};
use super::text::*;
use crate::top::feed::Mode;
use crate::top::state::Scroll;

const DETAIL_LINES: usize = 11;
const CHAIN_LINES: usize = 3;

type Listed = FxHashSet<(Pid, Option<Addr>)>;

pub fn lines(snapshot: &Snapshot, scroll: &mut Scroll, room: Room) -> Vec<Line> {
    if snapshot.locks.is_empty() {
        return vec![
            "No thread has waited on a futex. A lock that is free makes no system call.".into(),
        ];
    }
    // The snapshot ranks by wait time, but the longest waits are those of idle threads, which are no
    // problem. So contended locks go first.
    let mut locks: Vec<_> = snapshot.locks.iter().collect();
    locks.sort_by_key(|lock| !lock.contention);
    let shown = scroll.list(locks.len(), room.less(1 + DETAIL_LINES).height.max(1));
    let listed: Listed = locks.iter().map(|lock| (lock.pid, Some(lock.addr))).collect();
    let row = |[time, waits, longest, now, what]: [&str; 5]| {
        pad(&format!("{time:>8} {waits:>6} {longest:>8} {now:>4}  {what}"), room.width)
    };
    let titles = row(["WAITED", "WAITS", "LONGEST", "NOW", "ON (contended locks first)"]);
    let mut lines = vec![Line::styled(titles, BOLD.underlined())];
    for index in shown {
        let lock = locks[index];
        let place = lock.site.as_ref().and_then(|site| site.short.rsplit(" at ").next());
        let text = row([
            &duration(lock.wait_ns),
            &figure(lock.waits as f64),
            &duration(lock.longest_ns),
            &waiting(lock, snapshot, &listed).count().to_string(),
            &(lock.title() + &place.map_or(String::new(), |place| format!(" at {place}"))),
        ]);
        let style = if lock.contention { style_of(Mode::Contending) } else { PLAIN };
        lines.push(Line::styled(text, if index == scroll.index { INVERSE } else { style }));
    }
    let lock = locks[scroll.index];
    let sites = lock.sites.iter().map(|site| format!("{} ({})", site.site, duration(site.wait_ns)));
    let evidence =
        lock.evidence.map_or(String::new(), |evidence| format!(", told by its {evidence}"));
    lines.extend([
        rule(&lock.title(), room.width),
        field("word", format!("{} in process {}{evidence}", lock.addr, lock.pid)),
        list("waited at", sites, room.width),
        list(
            "waiting now",
            waiting(lock, snapshot, &listed).take(32).map(ThreadSnapshot::label),
            room.width,
        ),
        list("held by", lock.holders.iter().map(ToString::to_string), room.width),
        peers("waiters", &lock.waiters, room.width),
        peers("wakers", &lock.wakers, room.width),
    ]);
    let is_of_lock = |link: &ChainLink| (link.pid, link.addr) == (lock.pid, Some(lock.addr));
    let slowest = snapshot.chains.iter().find(|chain| chain.links.first().is_some_and(is_of_lock));
    lines.extend(slowest.into_iter().flat_map(|it| chain(it, room.width)).take(CHAIN_LINES));
    lines
}

/// The threads that wait for `lock` now. With some locks each waiter sleeps on a futex word of its own,
/// which is not in the list of locks. Such a waiter is matched by its call site.
fn waiting<'a>(
    lock: &'a LockSnapshot,
    snapshot: &'a Snapshot,
    listed: &'a Listed,
) -> impl Iterator<Item = &'a ThreadSnapshot> {
    snapshot.threads.iter().filter(move |thread| {
        let Some(wait) = &thread.wait else { return false };
        if thread.pid != lock.pid || thread.state == ThreadState::Ended {
            return false;
        }
        let is_known_by_site = wait.site == lock.site && !listed.contains(&(lock.pid, wait.addr));
        wait.role == Some(lock.role) && (wait.addr == Some(lock.addr) || is_known_by_site)
    })
}
