//! Counts by thread, for the few that matter most.

use std::rc::Rc;

use crate::model::snapshot::Peer;
use crate::model::{Rival, Thread};

const ROWS: usize = 16;

/// When it is full, the row with the least makes way, so a count is a lower bound.
#[derive(Clone, Default)]
pub struct Tally(Vec<(Option<Rival>, u64)>);

impl Tally {
    /// `None` is an interrupt, or a task that we may not name.
    pub fn add(&mut self, who: Option<&Rival>) {
        let is_same = |known: &Option<Rival>| match (known, who) {
            (Some(Rival::Traced(known)), Some(Rival::Traced(thread))) => Rc::ptr_eq(known, thread),
            (Some(Rival::Untraced(known)), Some(Rival::Untraced(name))) => known == name,
            (known, _) => known.is_none() && who.is_none(),
        };
        if let Some((_, count)) = self.0.iter_mut().find(|(known, _)| is_same(known)) {
            *count += 1;
        } else if self.0.len() < ROWS {
            self.0.push((who.cloned(), 1));
        } else if let Some(least) = self.0.iter_mut().min_by_key(|(_, count)| *count) {
            *least = (who.cloned(), 1);
        }
    }

    pub fn add_thread(&mut self, thread: Option<&Rc<Thread>>) {
        self.add(thread.cloned().map(Rival::Traced).as_ref());
    }

    /// The most frequent first.
    pub fn peers(&self) -> Vec<Peer> {
        let peer = |&(ref who, count): &(Option<Rival>, u64)| match who {
            Some(Rival::Traced(thread)) => Peer {
                tid: Some(thread.tid()),
                name: thread.name().map(|name| name.to_string()),
                count,
            },
            Some(Rival::Untraced(name)) => Peer { tid: None, name: Some(name.to_string()), count },
            None => Peer { tid: None, name: None, count },
        };
        let mut peers: Vec<_> = self.0.iter().map(peer).collect();
        peers.sort_by_key(|peer| std::cmp::Reverse(peer.count));
        peers
    }
}
