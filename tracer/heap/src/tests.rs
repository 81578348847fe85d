use proptest::prelude::*;
use tracer_record::{CollectionKind, HeapCensus, HeapRoot};

use crate::fuzz::{BASE, STATIC_WORDS, Words};
use crate::{AreaKind, Memo, take_census};

const HEAP_WORDS: usize = 1 << 19;
const STATICS: u64 = BASE + 8 * HEAP_WORDS as u64;

/// A heap as glibc lays it out, in which nothing has been freed.
struct Heap {
    words: Words,
    top: u64,
}

impl Heap {
    fn new() -> Self {
        let mut heap = Self { words: Words(vec![0; HEAP_WORDS + STATIC_WORDS]), top: BASE };
        heap.allocate(640);
        heap
    }

    fn set(&mut self, addr: u64, values: &[u64]) {
        self.words.0[((addr - BASE) / 8) as usize..][..values.len()].copy_from_slice(values);
    }

    fn allocate(&mut self, bytes: u64) -> u64 {
        let (chunk, size) = (self.top, (bytes + 8).next_multiple_of(16));
        self.top += size;
        self.set(chunk + 8, &[size | 1]);
        self.set(self.top + 8, &[(STATICS - self.top) | 1]);
        chunk + 16
    }

    fn blocks(&mut self, count: usize) -> Vec<u64> {
        (0..count).map(|_| self.allocate(1016)).collect()
    }

    fn vec_at(&mut self, slot: u64, members: &[u64]) {
        let (len, buffer) = (members.len() as u64, self.allocate(8 * members.len() as u64));
        self.set(buffer, members);
        self.set(slot, &[len, buffer, len]);
    }

    fn second_census(&self) -> HeapCensus {
        let (process, mut memo) = (self.words.process(AreaKind::Break), Memo::default());
        take_census(&process, &mut memo).unwrap();
        take_census(&process, &mut memo).unwrap()
    }
}

#[test]
fn fields_are_owners_and_what_nothing_points_to_has_leaked() {
    let mut heap = Heap::new();
    let state = heap.allocate(56);
    heap.set(STATICS, &[state]);
    for (offset, count) in [(0, 900), (24, 700)] {
        let members = heap.blocks(count);
        heap.vec_at(state + offset, &members);
    }
    heap.blocks(100);
    let owners = heap.second_census().owners;
    let found: Vec<_> =
        owners.iter().map(|it| (it.blocks, it.path.first().and_then(|it| it.1))).collect();
    assert_eq!(found, [(901, Some(8)), (701, Some(32)), (101, None)]);
    assert_eq!(owners[0].collection.map(|it| (it.kind, it.len)), Some((CollectionKind::Vec, 900)));
    assert_eq!(
        [&owners[0].root, &owners[2].root],
        [&HeapRoot::Static { addr: STATICS, name: None }, &HeapRoot::Nothing]
    );
}

#[test]
fn what_two_collections_share_is_neithers_alone() {
    let mut heap = Heap::new();
    let (own, shared) = (heap.blocks(600), heap.blocks(900));
    heap.vec_at(STATICS, &[own, shared.clone()].concat());
    heap.vec_at(STATICS + 64, &shared);
    let found: Vec<_> =
        heap.second_census().owners.iter().map(|it| (it.blocks, it.is_shared)).collect();
    assert_eq!(found, [(900, true), (601, false)]);
}

#[test]
fn what_lies_far_from_two_statics_is_put_down_to_neither() {
    let mut heap = Heap::new();
    let buffer = heap.allocate(1 << 20);
    for slot in [STATICS, STATICS + 64] {
        let members = heap.blocks(300);
        heap.set(members[299], &[buffer]);
        heap.vec_at(slot, &members);
    }
    assert_eq!(heap.second_census().owners[0].root, HeapRoot::Several);
}

#[test]
fn a_list_that_is_linked_both_ways_is_one_owner() {
    let mut heap = Heap::new();
    let (list, nodes) = (heap.allocate(24), heap.blocks(3000));
    for &[one, next] in nodes.array_windows() {
        heap.set(one, &[next]);
        heap.set(next + 8, &[one]);
    }
    heap.set(list, &[nodes[0], nodes[2999], 3000]);
    heap.set(STATICS, &[list]);
    assert_eq!(Vec::from_iter(heap.second_census().owners.iter().map(|it| it.blocks)), [3001]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn no_memory_makes_a_census_fail(bytes in proptest::collection::vec(any::<u8>(), 0..40_000)) {
        crate::fuzz::census(&bytes);
    }

    #[test]
    fn a_damaged_heap_is_torn_or_adds_up(damage in proptest::collection::vec((0..200_000usize, any::<u64>(), 0..64u32), 1..200)) {
        let mut heap = Heap::new();
        let members = heap.blocks(1500);
        heap.vec_at(STATICS, &members);
        for (at, value, shift) in damage {
            heap.words.0[at / 128 * 128 + 83] = value >> shift;
        }
        if let Ok(census) = take_census(&heap.words.process(AreaKind::Break), &mut Memo::default()) {
            prop_assert!(census.total(|it| it.live_bytes + it.free_bytes) <= STATICS - BASE);
        }
    }
}
