//! Counts by thread, for the few that matter most.

use std::cmp::Reverse;

use super::snapshot::Peer;
use super::state::Rival;

const ROWS: usize = 16;

/// When it is full, the row with the least makes way, so a count is a lower bound.
#[derive(Clone, Default)]
pub struct TopThreads(Vec<(Option<Rival>, u64)>);

impl TopThreads {
    /// `None` is an interrupt, or a task that we may not name.
    pub fn add(&mut self, who: Option<Rival>) {
        let is_same = |known: &Option<Rival>| match (known, &who) {
            (Some(Rival::Traced(known)), Some(Rival::Traced(thread))) => known.key == thread.key,
            (Some(Rival::Untraced(known)), Some(Rival::Untraced(name))) => known == name,
            (known, _) => known.is_none() && who.is_none(),
        };
        if let Some((_, count)) = self.0.iter_mut().find(|(known, _)| is_same(known)) {
            *count += 1;
        } else if self.0.len() < ROWS {
            self.0.push((who, 1));
        } else if let Some(least) = self.0.iter_mut().min_by_key(|(_, count)| *count) {
            *least = (who, 1);
        }
    }

    /// The most frequent first.
    pub fn peers(&self) -> Vec<Peer> {
        let peer = |(who, count): &(Option<Rival>, u64)| {
            let (tid, name) = match who {
                Some(Rival::Traced(thread)) => (Some(thread.tid()), thread.name()),
                Some(Rival::Untraced(name)) => (None, Some(*name)),
                None => (None, None),
            };
            Peer { tid, name: name.map(|name| name.to_string()), count: *count, wait_ns: None }
        };
        let mut peers: Vec<_> = self.0.iter().map(peer).collect();
        peers.sort_by_key(|peer| Reverse(peer.count));
        peers
    }
}
