//! Totals for each file and peer.

use std::cmp::Reverse;
use std::fmt;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tracer_record::escape::Escaped;
use tracer_record::{Socket, Target};
use tracer_syscall::descriptors::Direction;

use super::{IoRow, IoTotals, Moved};

const MAX_ROWS: usize = 1 << 14;

/// What a row is of.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Endpoint {
    Known(Rc<Target>),
    /// Only its number is known.
    Unknown(i32),
    /// A file that is known by its index among those of an io_uring.
    Registered(i32),
    /// All that there was no room for.
    Other,
}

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
    pub(super) fn add(&mut self, Moved { direction, result, time, is_from_ring }: Moved) {
        let bytes = u64::try_from(result).unwrap_or(0);
        let mut one = match direction {
            Direction::Read => {
                Self { reads: 1, read_bytes: bytes, read_ns: time, ..Self::default() }
            }
            Direction::Write => {
                Self { writes: 1, written_bytes: bytes, write_ns: time, ..Self::default() }
            }
            Direction::Sync => Self { syncs: 1, sync_ns: time, ..Self::default() },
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

impl Endpoint {
    fn kind(&self) -> &'static str {
        match self {
            Self::Known(target) => match **target {
                Target::File(_) => "file",
                Target::Pipe => "pipe",
                Target::Socket(_) => "socket",
                Target::Other(_) => "other",
            },
            _ => "unknown",
        }
    }

    pub fn is_file(&self) -> bool {
        matches!(self, Self::Known(target) if matches!(**target, Target::File(_)))
    }

    /// Whether two reads or writes in a row come to the same as one that is larger.
    pub fn is_stream(&self) -> bool {
        match self {
            Self::Known(target) => {
                matches!(
                    **target,
                    Target::File(_)
                        | Target::Pipe
                        | Target::Socket(Socket { is_datagram: false, .. })
                )
            }
            _ => matches!(self, Self::Unknown(0..=2)),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = match self {
            Self::Known(target) => target,
            Self::Unknown(0) => return f.write_str("standard input"),
            Self::Unknown(1) => return f.write_str("standard output"),
            Self::Unknown(2) => return f.write_str("standard error"),
            Self::Unknown(fd) => return write!(f, "descriptor {fd}"),
            Self::Registered(index) => return write!(f, "registered file {index}"),
            Self::Other => return f.write_str(IoRow::OTHER),
        };
        let text = match &**target {
            Target::File(path) => return Escaped(path).fmt(f),
            Target::Pipe => "pipe".into(),
            Target::Other(kind) => format!("[{kind}]"),
            Target::Socket(Socket { protocol, local, peer, .. }) => match (local, peer) {
                (Some(local), Some(peer)) => format!("{protocol} {local} with {peer}"),
                (Some(local), None) => format!("{protocol} {local}"),
                (None, Some(peer)) => format!("{protocol} to {peer}"),
                (None, None) if protocol == "socket" => protocol.clone(),
                (None, None) => format!("{protocol} socket"),
            },
        };
        Escaped(text.as_bytes()).fmt(f)
    }
}
