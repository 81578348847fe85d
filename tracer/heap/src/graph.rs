//! Which live blocks point to which.
//!
//! Any word that has the address of a live block is taken for a pointer. Some are left over from what the memory
//! was before, and most of those now point into the middle of something else. So where anything points to the
//! start of a block, pointers into its middle do not count.

use crate::Process;
use crate::allocators::looks_cached;
use crate::blocks::{BlockId, Blocks};
use crate::copy::HeapCopy;
use crate::roots::{Root, RootPointer, Roots};

const MAX_BLOCKS: usize = 1 << 27;
const MAX_EDGES: usize = 1 << 28;
/// tokio's tasks are aligned to this, and have the address of their vtable in their third word.
const TASK_ALIGNMENT: u64 = 128;

const HAS_POINTER_TO_START: u8 = 1;
const LOOKS_CACHED: u8 = 2;
const IS_TASK: u8 = 4;
const IS_THREAD_CACHE: u8 = 8;

pub struct Graph {
    /// Where each block's edges begin, and where the last one's end.
    firsts: Vec<u32>,
    /// Twice the target, plus one for a pointer to its start.
    edges: Vec<u32>,
    flags: Vec<u8>,
    pub tasks: Vec<RootPointer>,
}

impl Graph {
    /// `None` if there are too many blocks or pointers.
    pub fn scan(
        process: &Process<'_>,
        blocks: &Blocks,
        roots: &Roots,
        copy: &mut HeapCopy<'_>,
    ) -> Option<Self> {
        let count = Some(blocks.len()).filter(|&count| count <= MAX_BLOCKS)?;
        let (extent, firsts) = (blocks.extent(), Vec::with_capacity(count + 1));
        let mut graph =
            Self { firsts, edges: Vec::new(), flags: vec![0; count], tasks: Vec::new() };
        roots.thread_caches.iter().for_each(|&id| graph.flags[id as usize] |= IS_THREAD_CACHE);
        for (id, block) in (0..).zip(blocks.iter()) {
            let first = graph.edges.len();
            graph.firsts.push(first as u32);
            if looks_cached(&block, copy.word(block.start), &extent) {
                graph.flags[id as usize] |= LOOKS_CACHED;
            } else if !process.task_vtables.is_empty() && block.end - block.start >= TASK_ALIGNMENT
            {
                let cell = block.start.next_multiple_of(TASK_ALIGNMENT);
                let [state, _, vtable] = copy.array(cell);
                // The rest of the state counts the references to it.
                if process.task_vtables.contains_key(&vtable)
                    && (1..1 << 24).contains(&(state >> 6))
                {
                    graph.flags[id as usize] |= IS_TASK;
                    graph.tasks.push(RootPointer {
                        root: Root::Tasks(vtable),
                        slot: cell,
                        target: id,
                        is_to_start: true,
                    });
                }
            }
            let is_cached = graph.looks_cached(id);
            copy.scan(block.clone(), |_, words| {
                for &word in
                    words.iter().filter(|&word| extent.contains(word) && !block.contains(word))
                {
                    let Some((target, is_to_start)) = blocks.find(word) else { continue };
                    let edge = target << 1 | u32::from(is_to_start);
                    if graph.edges[first..].last() != Some(&edge) && graph.edges.len() < MAX_EDGES {
                        graph.edges.push(edge);
                        graph.flags[target as usize] |=
                            u8::from(is_to_start && !is_cached) * HAS_POINTER_TO_START;
                    }
                }
            });
        }
        graph.firsts.push(graph.edges.len() as u32);
        (graph.edges.len() < MAX_EDGES).then_some(graph)
    }

    pub fn len(&self) -> usize {
        self.flags.len()
    }

    pub fn looks_cached(&self, id: BlockId) -> bool {
        self.flags[id as usize] & LOOKS_CACHED != 0
    }

    /// A task is its own root, whoever has its handle or its waker. A thread's cache is nobody's, since what it
    /// points to is free, or has been handed out since.
    #[inline]
    pub fn counts(&self, target: BlockId, is_to_start: bool) -> bool {
        let flags = self.flags[target as usize];
        flags & (IS_TASK | IS_THREAD_CACHE) == 0
            && (is_to_start || flags & HAS_POINTER_TO_START == 0)
    }

    #[inline]
    fn edges_of(&self, id: BlockId) -> &[u32] {
        &self.edges[self.firsts[id as usize] as usize..self.firsts[id as usize + 1] as usize]
    }

    pub fn is_leaf(&self, id: BlockId) -> bool {
        self.edges_of(id).is_empty()
    }

    #[inline]
    pub fn targets(&self, id: BlockId, with_doubtful: bool) -> impl Iterator<Item = BlockId> {
        let edges = self.edges_of(id).iter().map(|edge| (edge >> 1, edge & 1 != 0));
        edges
            .filter(move |&(target, is_to_start)| with_doubtful || self.counts(target, is_to_start))
            .map(|it| it.0)
    }
}
