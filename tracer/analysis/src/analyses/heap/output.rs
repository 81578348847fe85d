//! Heaps in a snapshot.

use std::fmt;

use serde::Serialize;
use tracer_record::{Allocator, Collection, HeapCensus, Nanos, Pid};

use crate::model::snapshot::{Culprit, FrameSnapshot, Rise};

/// With this much memory outside the heaps, and this many times theirs, its real allocator is not among them.
const MUCH_OUTSIDE: (u64, u64) = (16 << 20, 8);

#[derive(Clone, Debug, Default, Serialize)]
pub struct HeapReport {
    /// The largest first.
    #[serde(rename = "heap")]
    pub rows: Vec<HeapRow>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct HeapRow {
    pub pid: Pid,
    /// When the census was taken.
    pub ts: Nanos,
    pub allocator: Option<&'static str>,
    pub resident_bytes: Option<u64>,
    pub live_bytes: Option<u64>,
    pub free_bytes: Option<u64>,
    /// Anonymous memory that is in no heap and no stack.
    pub outside_bytes: u64,
    pub unknown_because: Option<&'static str>,
    pub arenas: Vec<ArenaRow>,
    pub sizes: Vec<SizeRow>,
    pub owners: Vec<OwnerRow>,
    /// The least that was free in the last third of the censuses.
    #[serde(skip)]
    pub lasting_free_bytes: Option<u64>,
    /// From the first census to the last, and the time between them.
    #[serde(skip)]
    pub live_gain: u64,
    #[serde(skip)]
    pub watched_ns: Nanos,
    #[serde(skip)]
    pub lacks_owners: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct ArenaRow {
    pub name: String,
    #[serde(skip)]
    pub allocator: Allocator,
    pub resident_bytes: u64,
    pub live_bytes: u64,
    pub free_bytes: u64,
}

/// The live blocks that are larger than half of `up_to_bytes`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct SizeRow {
    pub up_to_bytes: u64,
    pub blocks: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct OwnerRow {
    pub root: String,
    /// The way from the root, and what is at its end.
    pub path: String,
    /// Other roots lead there too.
    pub shared: bool,
    pub blocks: u64,
    pub bytes: u64,
    /// Zero unless it rises steadily.
    pub bytes_per_second: Option<u64>,
    /// The code that adds to it.
    pub stack: Vec<FrameSnapshot>,
    pub allocated_in: Vec<FrameSnapshot>,
    #[serde(skip)]
    pub is_leaked: bool,
    /// It often has given up blocks that it had before.
    #[serde(skip)]
    pub lets_go: bool,
    #[serde(skip)]
    pub collection: Option<Collection>,
    /// For how long it has used under a quarter of its capacity.
    #[serde(skip)]
    pub roomy_for: Option<Nanos>,
    #[serde(skip)]
    pub rise: Option<Rise>,
    /// What it has gained over the later censuses, steadily or not.
    #[serde(skip)]
    pub late_gain: Option<Rise>,
    #[serde(skip)]
    pub adder: Option<Culprit>,
    #[serde(skip)]
    pub allocator: Option<Culprit>,
    /// The function in whose frame it is.
    #[serde(skip)]
    pub holder: Option<Culprit>,
}

impl HeapRow {
    /// Those that have a tenth of it, as in `glibc and mimalloc`. A library in C may not use the program's own.
    pub fn allocators(&self) -> String {
        let has_much = |&allocator: &Allocator| {
            let own = self.arenas.iter().filter(|it| it.allocator == allocator);
            let resident = own.map(|it| it.resident_bytes).fold(0, u64::saturating_add);
            resident > self.resident_bytes.unwrap_or(0) / 10
        };
        let all = [Allocator::Glibc, Allocator::Jemalloc, Allocator::Mimalloc].into_iter();
        Vec::from_iter(all.filter(has_much).map(Allocator::name)).join(" and ")
    }

    pub(super) fn new(pid: Pid, ts: Nanos, census: &HeapCensus) -> Self {
        let (resident, outside_bytes) =
            (census.total(|it| it.resident_bytes), census.outside_bytes);
        let unknown =
            |why| Self { pid, ts, outside_bytes, unknown_because: Some(why), ..Self::default() };
        if census.arenas.is_empty() {
            return unknown("its allocator is not laid out as glibc's, jemalloc or mimalloc");
        }
        if outside_bytes >= MUCH_OUTSIDE.0.max(resident.saturating_mul(MUCH_OUTSIDE.1)) {
            return unknown(
                "most of its memory is its own mappings, or those of an allocator that is not known",
            );
        }
        let arena = |it: &tracer_record::HeapArena| ArenaRow {
            name: match (it.allocator, it.number) {
                (Allocator::Glibc, Some(0)) => "glibc's main arena".into(),
                (Allocator::Mimalloc, _) => "mimalloc".into(),
                (allocator, Some(number)) => format!("{}'s arena {number}", allocator.name()),
                (allocator, None) => format!("{}'s mapped blocks", allocator.name()),
            },
            allocator: it.allocator,
            resident_bytes: it.resident_bytes,
            live_bytes: it.live_bytes,
            free_bytes: it.free_bytes,
        };
        let mut arenas: Vec<_> = census.arenas.iter().map(arena).collect();
        arenas.sort_by_key(|it| std::cmp::Reverse(it.resident_bytes));
        Self {
            pid,
            ts,
            allocator: census.allocator().map(Allocator::name),
            resident_bytes: Some(resident),
            live_bytes: Some(census.total(|it| it.live_bytes)),
            free_bytes: Some(census.total(|it| it.free_bytes)),
            outside_bytes,
            arenas,
            sizes: census
                .sizes
                .iter()
                .map(|&(up_to_bytes, blocks, bytes)| SizeRow { up_to_bytes, blocks, bytes })
                .collect(),
            lacks_owners: census.lacks_owners,
            ..Self::default()
        }
    }
}

/// `app::VISITS, a Vec of 41000 with blocks of 3 KiB`.
impl fmt::Display for OwnerRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}, {}",
            self.root,
            if self.shared && self.root != super::words::SEVERAL_ROOTS {
                " (and other roots)"
            } else {
                ""
            },
            self.path
        )
    }
}
