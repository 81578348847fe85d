//! Totals for each file and peer.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use tracer_syscall::descriptors::Direction;

use super::{Endpoint, IoRow, IoTotals, Moved};

const MAX_ROWS: usize = 1 << 14;

#[derive(Clone, Default)]
pub struct Traffic(FxHashMap<Endpoint, IoTotals>);

impl Traffic {
    pub fn of(&mut self, endpoint: Endpoint) -> &mut IoTotals {
        let has_room = self.0.len() < MAX_ROWS || self.0.contains_key(&endpoint);
        self.0.entry(if has_room { endpoint } else { Endpoint::Other }).or_default()
    }

    /// Most time first.
    pub fn rows(&self) -> Vec<IoRow> {
        let row = |(endpoint, &totals): (&Endpoint, _)| IoRow {
            name: endpoint.to_string(),
            kind: endpoint.kind(),
            totals,
        };
        let mut rows: Vec<_> = self.0.iter().map(row).collect();
        rows.sort_by_cached_key(|row| (Reverse(row.totals.time_ns()), row.name.clone()));
        rows
    }
}

impl IoTotals {
    #[inline]
    pub(super) fn add(
        &mut self,
        Moved { direction, calls, bytes, time, awaited, is_from_ring }: Moved,
    ) {
        let mut one = match direction {
            Direction::Read => Self {
                reads: calls,
                read_bytes: bytes,
                read_ns: time,
                awaited_ns: awaited,
                ..Self::default()
            },
            Direction::Write => {
                Self { writes: calls, written_bytes: bytes, write_ns: time, ..Self::default() }
            }
            Direction::Sync => Self { syncs: calls, sync_ns: time, ..Self::default() },
        };
        one.ring_operations = is_from_ring.into();
        self.merge(&one);
    }

    #[inline]
    pub(super) fn merge(&mut self, more: &Self) {
        for (sum, more) in [
            (&mut self.reads, more.reads),
            (&mut self.read_bytes, more.read_bytes),
            (&mut self.read_ns, more.read_ns),
            (&mut self.awaited_ns, more.awaited_ns),
            (&mut self.writes, more.writes),
            (&mut self.written_bytes, more.written_bytes),
            (&mut self.write_ns, more.write_ns),
            (&mut self.syncs, more.syncs),
            (&mut self.sync_ns, more.sync_ns),
            (&mut self.ring_operations, more.ring_operations),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
}
