//! Where to cut the tree.
//!
//! From each root, the way down goes through small blocks that are like structs, since each of their fields is an
//! owner of its own. It stops at what is like a collection, whose members are not worth telling apart.

use rustc_hash::FxHashMap;

use crate::blocks::{BlockId, Blocks};
use crate::dominators::{Dominators, Node, SHARED, UNREACHED, is_block};
use crate::roots::Root;

/// An owner has at least one part in this many of the heap, and at least so many bytes.
const LEAST_SHARE: u64 = 200;
const LEAST_BYTES: u64 = 32 << 10;
pub const LARGEST_STRUCT: u64 = 4096;
const MAX_DEPTH: usize = 8;
/// So many large things of one size are the members of a collection.
const MANY_ALIKE: usize = 3;
const NO_CUT: u8 = u8::MAX;
/// Until all are known, this marks what has been looked at, and is too small for an owner.
const NOBODYS: u8 = NO_CUT - 1;

pub enum Cut {
    /// The last of these blocks, with what it dominates. The others lead to it from a root.
    Below(Vec<BlockId>),
    /// Small things that were first reached from the root pointer of this index, such as a doubly linked list's nodes.
    Scattered {
        pointer: usize,
        is_shared: bool,
    },
    Leaked,
}

impl Cut {
    pub fn head(&self) -> Option<BlockId> {
        if let Self::Below(chain) = self { chain.last().copied() } else { None }
    }
}

pub struct Cuts {
    pub all: Vec<Cut>,
    pub least_bytes: u64,
    /// The index of each block's.
    indices: Vec<u8>,
}

/// For each block, the words that it keeps alive, with its own. That is enough for 32 GiB.
fn retained_words(blocks: &Blocks, tree: &Dominators) -> Vec<u32> {
    let mut own = vec![0u32; blocks.len()];
    let words = |id| (blocks.size(id) / 8).min(u32::MAX.into()) as u32;
    let add = |all: &mut [u32], to: Node, words: u32| {
        if is_block(to) {
            all[to as usize] = all[to as usize].saturating_add(words);
        }
    };
    (0..).zip(&tree.of).for_each(|(id, &dominator)| add(&mut own, dominator, words(id)));
    for &id in tree.order.iter().rev() {
        let below = own[id as usize];
        add(&mut own, tree.of[id as usize], below);
    }
    (0..blocks.len() as BlockId).for_each(|id| add(&mut own, id, words(id)));
    own
}

impl Cuts {
    pub fn of(&self, id: BlockId) -> Option<usize> {
        Some(self.indices[id as usize]).filter(|&index| index != NO_CUT).map(usize::from)
    }

    pub fn make(blocks: &Blocks, tree: &Dominators, cached: &[BlockId]) -> Self {
        let least_bytes =
            (blocks.iter().map(|it| it.end - it.start).sum::<u64>() / LEAST_SHARE).max(LEAST_BYTES);
        let mut cuts =
            Self { all: vec![Cut::Leaked], least_bytes, indices: vec![NO_CUT; blocks.len()] };
        let retained = retained_words(blocks, tree);
        let bytes = |id: BlockId| 8 * u64::from(retained[id as usize]);
        let ids = || 0..blocks.len() as BlockId;
        let tops = || {
            ids().filter(|&id| !is_block(tree.of[id as usize]) && tree.of[id as usize] != UNREACHED)
        };
        let is_task =
            |id: BlockId| matches!(tree.root_of(tree.of[id as usize]), Some(Root::Tasks(_)));

        let mut level: Vec<_> =
            tops().filter(|&id| bytes(id) >= least_bytes).map(|id| vec![id]).collect();
        let alike = |level: &[Vec<BlockId>], id: BlockId| {
            level.iter().filter(|it| tree.of[it[0] as usize] == tree.of[id as usize]).count()
        };
        let crowds: Vec<_> = level
            .iter()
            .map(|it| it[0])
            .filter(|&id| is_task(id) && alike(&level, id) >= MANY_ALIKE)
            .collect();
        level.retain(|it| !crowds.contains(&it[0]));
        while !level.is_empty() {
            let mut children: FxHashMap<Node, Vec<BlockId>> =
                level.iter().map(|chain| (chain[chain.len() - 1], Vec::new())).collect();
            for id in ids().filter(|&id| bytes(id) >= least_bytes) {
                children.entry(tree.of[id as usize]).and_modify(|it| it.push(id));
            }
            for chain in std::mem::take(&mut level) {
                let id = chain[chain.len() - 1];
                let (fields, size) = (&children[&id], blocks.size(id));
                let has_many_of = |size| {
                    fields.iter().filter(|&&it| blocks.size(it) == size).count() >= MANY_ALIKE
                };
                let is_struct = (size <= LARGEST_STRUCT || is_task(id))
                    && chain.len() < MAX_DEPTH
                    && fields
                        .iter()
                        .all(|&it| blocks.size(it) != size && !has_many_of(blocks.size(it)));
                let fields = if is_struct { &fields[..] } else { &[] };
                level.extend(fields.iter().map(|&field| [&chain[..], &[field]].concat()));
                if fields.is_empty()
                    || bytes(id).saturating_sub(fields.iter().map(|&it| bytes(it)).sum())
                        >= least_bytes
                {
                    cuts.indices[id as usize] = cuts.add(Cut::Below(chain));
                } else {
                    cuts.indices[id as usize] = NOBODYS;
                }
            }
        }

        // All the tasks of one future are one owner.
        let group = |id: BlockId| {
            let index = tree.origin(id)?;
            let (root, is_shared) = (
                tree.pointers[index].root,
                tree.of[id as usize] == SHARED || tree.pointers[index].target != id,
            );
            let first_of_root = || tree.pointers.partition_point(|it| it.root < root);
            Some((if matches!(root, Root::Tasks(_)) { first_of_root() } else { index }, is_shared))
        };
        let mut groups = FxHashMap::<_, u64>::default();
        for id in tops().filter(|&id| cuts.indices[id as usize] == NO_CUT) {
            *groups.entry(group(id)).or_default() += bytes(id);
        }
        let mut large: Vec<_> = groups
            .into_iter()
            .filter_map(|(key, sum)| key.filter(|_| sum >= least_bytes))
            .collect();
        large.sort_unstable();
        let large: FxHashMap<_, _> = large
            .into_iter()
            .map(|key @ (pointer, is_shared)| {
                (Some(key), cuts.add(Cut::Scattered { pointer, is_shared }))
            })
            .collect();
        for id in tops() {
            if cuts.indices[id as usize] == NO_CUT {
                cuts.indices[id as usize] = large.get(&group(id)).copied().unwrap_or(NO_CUT);
            }
        }

        for id in tree.order.iter().copied().chain(ids()) {
            match tree.of[id as usize] {
                _ if cuts.indices[id as usize] != NO_CUT => {}
                UNREACHED => cuts.indices[id as usize] = 0,
                dominator if is_block(dominator) => {
                    cuts.indices[id as usize] = cuts.indices[dominator as usize]
                }
                _ => {}
            }
        }
        cached.iter().for_each(|&id| cuts.indices[id as usize] = NO_CUT);
        cuts.indices
            .iter_mut()
            .filter(|index| **index == NOBODYS)
            .for_each(|index| *index = NO_CUT);
        cuts
    }

    fn add(&mut self, cut: Cut) -> u8 {
        if self.all.len() >= NOBODYS.into() {
            return NOBODYS;
        }
        self.all.push(cut);
        (self.all.len() - 1) as u8
    }
}
