//! Cuts the tree of dominators into the few owners that are worth naming.

mod cuts;
mod memo;

use std::cmp::Reverse;

use cuts::{Cut, Cuts};
pub use memo::Memo;
use memo::Remembered;
use tracer_record::{HeapOwner, HeapRoot};

use crate::blocks::{BlockId, Blocks};
use crate::collections;
use crate::copy::HeapCopy;
use crate::dominators::{Dominators, SHARED, UNREACHED};
use crate::graph::Graph;
use crate::roots::{Root, RootPointer, Roots};
use crate::{Process, Torn};

/// A larger block is not searched for the word that has some pointer.
const MAX_SEARCHED: u64 = 1 << 20;

/// The owners, and the blocks that are free after all, in order.
type Found = (Vec<HeapOwner>, Vec<BlockId>);

/// What has been counted for one cut.
#[derive(Clone, Default)]
struct Members {
    blocks: u64,
    bytes: u64,
    /// The size that wins a running vote, its lead, and then how many blocks have it.
    usual_size: u64,
    lead: u64,
    usual: u64,
    sample: Vec<BlockId>,
}

/// `None` if the heap is too tangled.
pub fn find(
    process: &Process<'_>,
    blocks: &Blocks,
    graph: Graph,
    roots: &Roots,
    copy: &mut HeapCopy<'_>,
    memo: &mut Memo,
) -> Option<Result<Found, Torn>> {
    let tree = Dominators::find(&graph, roots.pointers.clone())?;
    let is_cached = |&id: &BlockId| tree.of[id as usize] == UNREACHED && graph.looks_cached(id);
    let cached: Vec<_> = (0..blocks.len() as BlockId).filter(is_cached).collect();
    drop(graph);
    let cuts = Cuts::make(blocks, &tree, &cached);
    let members = count(blocks, &cuts);

    let (mut owners, mut remembered) = (Vec::new(), Vec::new());
    for (index, (cut, members)) in
        cuts.all.iter().zip(&members).enumerate().filter(|(_, it)| it.1.bytes >= cuts.least_bytes)
    {
        let Some((owner, slot)) = describe(process, blocks, &tree, copy, cut, members) else {
            continue;
        };
        let words = slot.map(|slot| collections::neighbours(copy, slot));
        let head = cut.head().map(|id| blocks.range(id));
        let collection = words.zip(head).and_then(|(words, head)| {
            collections::recognise(copy, words, head, members.blocks - 1)
        });
        let sample = members.sample.iter().map(|&id| blocks.range(id)).collect();
        let (id, bytes, length_word) = (owner.id, owner.bytes, collection.map(|it| it.1));
        remembered.push(Remembered {
            id,
            cut: index,
            bytes,
            sample,
            slot: slot.zip(words),
            length_word,
        });
        owners.push(HeapOwner { collection: collection.map(|it| it.0), ..owner });
    }
    let cut_at = |addr| blocks.find(addr).filter(|it| it.1).and_then(|(id, _)| cuts.of(id));
    if let Err(torn) = memo.compare(&mut owners, remembered, cut_at) {
        return Some(Err(torn));
    }
    owners.sort_by_key(|owner| Reverse(owner.bytes));
    Some(Ok((owners, cached)))
}

fn count(blocks: &Blocks, cuts: &Cuts) -> Vec<Members> {
    const SAMPLED: u64 = 64;
    let mut all = vec![Members::default(); cuts.all.len()];
    let owned =
        || (0..blocks.len() as BlockId).filter_map(|id| Some((id, cuts.of(id)?, blocks.size(id))));
    for (_, cut, size) in owned() {
        let members = &mut all[cut];
        (members.blocks, members.bytes) = (members.blocks + 1, members.bytes + size);
        members.usual_size = if members.lead == 0 { size } else { members.usual_size };
        members.lead = if members.usual_size == size { members.lead + 1 } else { members.lead - 1 };
    }
    // The sample is spread evenly over the bytes, of which `lead` now counts those since the last pick.
    all.iter_mut().for_each(|members| members.lead = 0);
    for (id, cut, size) in owned() {
        let members = &mut all[cut];
        members.usual += u64::from(size == members.usual_size);
        members.lead += size;
        if members.lead >= members.bytes / SAMPLED && Some(id) != cuts.all[cut].head() {
            members.sample.push(id);
        }
        members.lead %= (members.bytes / SAMPLED).max(1);
    }
    all
}

/// The offset in one block of a pointer to another.
fn offset_of(
    blocks: &Blocks,
    copy: &mut HeapCopy<'_>,
    holder: BlockId,
    target: BlockId,
) -> Option<u64> {
    let (holder, target) = (blocks.range(holder), blocks.range(target));
    let (mut to_start, mut to_middle) = (None, None);
    copy.scan(holder.start..holder.end.min(holder.start + MAX_SEARCHED), |addr, words| {
        let offset = |index: usize| addr - holder.start + 8 * index as u64;
        to_start =
            to_start.or_else(|| words.iter().position(|&word| word == target.start).map(offset));
        to_middle =
            to_middle.or_else(|| words.iter().position(|word| target.contains(word)).map(offset));
    });
    to_start.or(to_middle)
}

/// With the address of the pointer that it hangs by.
fn describe(
    process: &Process<'_>,
    blocks: &Blocks,
    tree: &Dominators,
    copy: &mut HeapCopy<'_>,
    cut: &Cut,
    members: &Members,
) -> Option<(HeapOwner, Option<u64>)> {
    let mut owner = HeapOwner {
        id: 0,
        root: HeapRoot::Nothing,
        path: Vec::new(),
        is_shared: false,
        collection: None,
        blocks: members.blocks,
        bytes: members.bytes,
        usual_block: (members.usual_size, members.usual),
        has_let_go: false,
    };
    let mut is_anyones = false;
    let (pointer, slot) = match cut {
        Cut::Leaked => return Some((owner, None)),
        &Cut::Scattered { pointer, is_shared } => {
            owner.is_shared = is_shared;
            let pointer = tree.pointers[pointer];
            owner.id =
                if let Root::Tasks(vtable) = pointer.root { vtable } else { pointer.slot } + 1;
            (pointer, None)
        }
        Cut::Below(chain) => {
            let top = chain[0];
            let direct = || tree.pointers.iter().filter(move |it| it.target == top);
            let has_shape = |it: &&RootPointer| {
                let words = collections::neighbours(copy, it.slot);
                collections::recognise(copy, words, blocks.range(top), 0).is_some()
            };
            let origin = tree.origin(top).map(|index| &tree.pointers[index]);
            let rank = origin?.root.rank();
            // A static may have a stale word among its padding. A large block is a buffer, so its real holder is
            // the pointer that has a collection's shape, of whatever rank.
            let is_buffer = blocks.size(top) > cuts::LARGEST_STRUCT;
            let shaped = direct().filter(|it| is_buffer || it.root.rank() == rank).find(has_shape);
            let pointer = *shaped.or(direct().find(|it| it.root.rank() == rank)).or(origin)?;
            let is_disputed = is_buffer
                && shaped.is_none()
                && direct().any(|it| it.root.rank() != rank && it.root != Root::Elsewhere);
            owner.is_shared =
                tree.of[top as usize] == SHARED || pointer.target != top || is_disputed;
            is_anyones = pointer.target != top && tree.is_remote(top);
            let mut slot = (pointer.target == top && !matches!(pointer.root, Root::Tasks(_)))
                .then_some(pointer.slot);
            for &[holder, target] in chain.array_windows() {
                let offset = offset_of(blocks, copy, holder, target);
                owner.path.push((blocks.size(holder), offset));
                slot = offset.map(|offset| blocks.range(holder).start + offset);
            }
            // Any of the pointers to a shared block may be gone by the next census.
            let is_lasting = chain.len() > 1 || !owner.is_shared;
            owner.id =
                slot.filter(|_| is_lasting).unwrap_or(blocks.range(*chain.last()?).start + 2);
            (pointer, slot)
        }
    };
    owner.root = match pointer.root {
        // One stale word on a long way is enough to make it seem any root's.
        Root::Statics if is_anyones => HeapRoot::Several,
        Root::Statics => HeapRoot::Static { addr: pointer.slot, name: None },
        Root::Tasks(vtable) => {
            HeapRoot::Tasks { future: process.task_vtables.get(&vtable)?.clone() }
        }
        Root::ThreadLocals(tid, start) => {
            HeapRoot::ThreadLocal { tid, offset: pointer.slot - start, name: None }
        }
        Root::Stack(tid) => HeapRoot::Stack { tid, addr: pointer.slot },
        Root::Elsewhere => HeapRoot::Elsewhere,
    };
    Some((owner, slot))
}
