//! For each block, the nearest block or root that every way to it goes through.
//!
//! A walk from the roots gives a first guess, which is right for a block that has one pointer to it. Every other
//! pointer moves its target up to where the two ways meet, until none does. This is the method of Cooper, Harvey
//! and Kennedy, which needs few bytes for a block.

use std::cmp::Ordering;
use std::ops::Range;

use crate::blocks::BlockId;
use crate::graph::Graph;
use crate::roots::{Root, RootPointer};

/// A block, a root, or one of the next two.
pub type Node = u32;
/// Several roots reach it.
pub const SHARED: Node = u32::MAX - 1;
pub const UNREACHED: Node = u32::MAX;
const FIRST_ROOT: Node = 1 << 31;
/// The walk gives up after this many steps for each block.
const STEPS_PER_BLOCK: usize = 300;
const LONG_WAY: usize = 24;
const CHECKED: usize = 1024;

pub struct Dominators {
    pub of: Vec<Node>,
    pub roots: Vec<Root>,
    /// In order of rank.
    pub pointers: Vec<RootPointer>,
    /// The blocks that point to any, each after the one that dominates it.
    pub order: Vec<BlockId>,
    /// When each block was reached, from 1, and how many had been before each of the pointers was followed.
    numbers: Vec<u32>,
    reached_before: Vec<u32>,
    reached: u32,
}

/// One round over the edges of a rank.
struct Pass<'a> {
    earlier: u32,
    is_backwards: bool,
    has_changed: bool,
    /// For some blocks, the latest that points to them, which is known to lie below their dominator.
    checked: [(BlockId, Node); CHECKED],
    steps_left: &'a mut usize,
}

pub fn is_block(node: Node) -> bool {
    node < FIRST_ROOT
}

impl Dominators {
    /// `None` if the heap is too tangled.
    pub fn find(graph: &Graph, mut pointers: Vec<RootPointer>) -> Option<Self> {
        let doubtful: Vec<_> =
            pointers.extract_if(.., |it| !graph.counts(it.target, it.is_to_start)).collect();
        pointers.extend(&graph.tasks);
        pointers.sort_by_key(|it| it.root);
        let mut roots: Vec<_> =
            pointers.iter().map(|it| it.root).chain([Root::Elsewhere]).collect();
        roots.dedup();
        let (of, numbers) = (vec![UNREACHED; graph.len()], vec![0; graph.len()]);
        let mut all = Self {
            of,
            roots,
            pointers,
            order: Vec::new(),
            numbers,
            reached_before: Vec::new(),
            reached: 0,
        };
        let (mut from, mut steps_left) = (0, STEPS_PER_BLOCK * (graph.len() + 1000));
        while from < all.pointers.len() {
            let rank = all.pointers[from].root.rank();
            let to = from + all.pointers[from..].partition_point(|it| it.root.rank() == rank);
            let (earlier, first) = (all.reached, all.order.len());
            for index in from..to {
                all.reached_before.push(all.reached);
                let (next, pointer) = (all.order.len(), all.pointers[index]);
                all.reach(graph, pointer.target, all.node_of(pointer.root));
                all.walk(graph, next, false);
            }
            all.settle(graph, from..to, (earlier, first), &mut steps_left)?;
            from = to;
        }
        // What only a doubtful pointer leads to has not leaked.
        all.reached_before.push(all.reached);
        doubtful.iter().for_each(|it| all.reach(graph, it.target, all.node_of(Root::Elsewhere)));
        all.walk(graph, 0, true);
        Some(all)
    }

    pub fn node_of(&self, root: Root) -> Node {
        FIRST_ROOT + self.roots.partition_point(|&it| it < root) as Node
    }

    pub fn root_of(&self, node: Node) -> Option<Root> {
        self.roots.get(node.checked_sub(FIRST_ROOT)? as usize).copied()
    }

    /// The index of the pointer from which the block was first reached, unless that was a doubtful one.
    pub fn origin(&self, id: BlockId) -> Option<usize> {
        let later =
            self.reached_before.partition_point(|&before| before < self.numbers[id as usize]);
        later.checked_sub(1).filter(|&index| index < self.pointers.len())
    }

    /// Whether the walk from that pointer had come through many other blocks before this one.
    pub fn is_remote(&self, id: BlockId) -> bool {
        const NEAR: u32 = 256;
        self.origin(id).is_some_and(|it| self.numbers[id as usize] - self.reached_before[it] > NEAR)
    }

    #[inline]
    fn reach(&mut self, graph: &Graph, id: BlockId, from: Node) {
        if self.of[id as usize] == UNREACHED {
            self.reached += 1;
            (self.of[id as usize], self.numbers[id as usize]) = (from, self.reached);
            if !graph.is_leaf(id) {
                self.order.push(id);
            }
        }
    }

    fn walk(&mut self, graph: &Graph, mut next: usize, with_doubtful: bool) {
        while let Some(&id) = self.order.get(next) {
            graph.targets(id, with_doubtful).for_each(|target| self.reach(graph, target, id));
            next += 1;
        }
    }

    /// For the blocks that the pointers of one rank have reached, which come after `earlier` blocks, and from `first` in the order.
    fn settle(
        &mut self,
        graph: &Graph,
        pointers: Range<usize>,
        (earlier, first): (u32, usize),
        steps_left: &mut usize,
    ) -> Option<()> {
        // A list that is linked both ways takes a pass in each direction.
        for is_backwards in [false, true].into_iter().cycle() {
            let mut pass = Pass {
                earlier,
                is_backwards,
                has_changed: false,
                checked: [(UNREACHED, UNREACHED); _],
                steps_left,
            };
            for index in pointers.clone() {
                let RootPointer { root, target, .. } = self.pointers[index];
                self.join(self.node_of(root), target, &mut pass)?;
            }
            for step in first..self.order.len() {
                let id = self.order
                    [if is_backwards { self.order.len() - 1 - (step - first) } else { step }];
                graph.targets(id, false).try_for_each(|target| self.join(id, target, &mut pass))?;
            }
            if !pass.has_changed && !is_backwards {
                break;
            }
        }
        Some(())
    }

    /// Takes in one edge. The two ways up may be as long as a linked list, so there are two shortcuts.
    #[inline]
    fn join(&mut self, from: Node, to: BlockId, pass: &mut Pass<'_>) -> Option<()> {
        *pass.steps_left = pass.steps_left.checked_sub(1)?;
        let before = self.of[to as usize];
        if before == from || before == SHARED || self.numbers[to as usize] <= pass.earlier {
            return Some(());
        }
        let number = |node| if is_block(node) { self.numbers[node as usize] } else { 0 };
        let (mut one, mut other, checked) =
            (from, before, &mut pass.checked[to as usize % CHECKED]);
        for step in 0.. {
            *pass.steps_left = pass.steps_left.checked_sub(1)?;
            let is_known = other == before
                && (*checked == (to, one) || (pass.is_backwards && step >= LONG_WAY));
            if one == other || (is_known && number(one) > number(other)) {
                break;
            }
            match number(one).cmp(&number(other)) {
                Ordering::Greater => one = self.of[one as usize],
                // They meet no lower than this, and the next pass goes on from there.
                Ordering::Less if step >= LONG_WAY => other = one,
                Ordering::Less => other = self.of[other as usize],
                Ordering::Equal => (one, other) = (SHARED, SHARED),
            }
        }
        (*checked, self.of[to as usize]) = ((to, from), other);
        pass.has_changed |= other != before;
        Some(())
    }
}
