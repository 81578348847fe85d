//! Locks by time waited. Contention comes first, and apart from waiting for work.

use tracer_analysis::model::Role;
use tracer_analysis::model::snapshot::{LockSnapshot, Peer};
use tracer_record::units::{Count, Span};

use super::{Page, known, span};

const DETAILED: usize = 6;
const CHAINS: usize = 3;

impl Page<'_> {
    pub(super) fn locks(&mut self) {
        let locks = &self.snapshot().locks;
        let (contended, rest): (Vec<_>, Vec<_>) =
            locks.iter().partition(|lock| lock.contention || !lock.holders.is_empty());
        let (undecided, idle): (Vec<_>, Vec<_>) =
            rest.into_iter().partition(|lock| lock.role == Role::Futex);
        self.heading("Locks, by time waited");
        if contended.is_empty() {
            self.item(if undecided.is_empty() {
                "No thread waited for a lock."
            } else {
                "No wait is known to be for a lock."
            });
        }
        let room = self.room(DETAILED);
        for lock in contended.iter().take(room) {
            self.contended(lock);
        }
        self.say_more(contended.len(), room);
        self.chains();
        let unknown = if undecided.iter().any(|lock| lock.lacks_symbols) {
            "Futexes of unknown purpose (a binary with symbols would say more)"
        } else {
            "Futexes of unknown purpose"
        };
        for (title, locks) in [
            (unknown, undecided),
            ("Waiting for work or for other threads, which is not contention", idle),
        ] {
            if !locks.is_empty() {
                self.heading(title);
                let rows = locks.iter().map(|lock| {
                    [
                        Span(lock.wait_ns).to_string(),
                        lock.waits.to_string(),
                        lock.title(),
                        known(lock.site.as_ref()),
                        known(lock.wakers.first()),
                    ]
                });
                self.table(["waited", "waits", "<on", "<in", "<woken by"], rows);
            }
        }
    }

    fn chains(&mut self) {
        let (chains, room) = (&self.snapshot().chains, self.room(CHAINS));
        if !chains.is_empty() {
            self.heading("Why the slowest waits were long");
        }
        for chain in chains.iter().take(room) {
            self.item(&chain.text);
        }
        self.say_more(chains.len(), room);
    }

    fn contended(&mut self, lock: &LockSnapshot) {
        self.item(format!(
            "{:>7}  {}, {}, the longest {}",
            Span(lock.wait_ns),
            lock.title(),
            Count(lock.waits, "wait"),
            Span(lock.longest_ns)
        ));
        for site in lock.sites.iter().take(self.room(3)) {
            let share = if lock.sites.len() > 1 {
                format!(" ({})", Span(site.wait_ns))
            } else {
                String::new()
            };
            self.item(format!("         in       {}{share}", site.site));
        }
        for holder in lock.holders.iter().take(self.room(3)) {
            self.item(format!(
                "         held by  {holder} (x{}, {} of waiting)",
                holder.holds,
                Span(holder.caused_ns)
            ));
        }
        for (title, peers, omitted) in [
            ("waiters", &lock.waiters, lock.waiters_omitted),
            ("wakers", &lock.wakers, lock.wakers_omitted),
        ] {
            if !peers.is_empty() {
                self.item(format!("         {title:<8} {}", list(peers, omitted, self.room(3))));
            }
        }
    }
}

/// `omitted` is how many more there are than `peers` has.
fn list(peers: &[Peer], omitted: u64, room: usize) -> String {
    let describe = |peer: &Peer| format!("{peer} {} x{}", span(peer.wait_ns), peer.count);
    let mut items: Vec<_> = peers.iter().take(room).map(describe).collect();
    let more = omitted + (peers.len() - items.len()) as u64;
    if more > 0 {
        items.push(format!("and {more} more"));
    }
    items.join(", ")
}
