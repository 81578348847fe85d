//! Looks into a `FuturesUnordered`, on which `join_all` and `buffer_unordered` are built too.
//!
//! Such a set gives each child a waker of its own, and polls only those in its queue of woken ones. So we
//! put some into that queue, in the emulator's copy. Its layout is learnt from what the set's own code reads.

use tracer_emulator::{Access, Atomic, AtomicKind, Memory, Run, Stop, readable_words};

use super::trail::{Pointer, Touch};

/// How many children of one set are looked at, and how many sets in one task.
const MAX_CHILDREN: usize = 4;
const MAX_SETS: usize = 4;
/// The set's queue is an `Arc` of a waker, a head, a tail and a stub.
const QUEUE_WORDS: usize = 8;
/// A child's link to the next of all comes this far before its link to the next in the queue.
const LINKS_APART: u64 = 24;
/// An `Arc`'s counts come before its contents, which may be aligned to as much as this.
const MAX_HEADER_BYTES: u64 = 128;
const MAX_CHILD_WORDS: u64 = 4096;

#[derive(Default)]
pub struct Children(Vec<Set>);

struct Set {
    queue: u64,
    /// Where the queue has its head and its tail.
    ends: [u64; 2],
    /// The offset in a child of its link to the next in the queue.
    link: u64,
    stub: u64,
    children: Vec<u64>,
}

impl Children {
    /// Adds the sets that these touches are of, and says whether any was new.
    pub fn find_more(&mut self, memory: &impl Memory, touches: &[Touch]) -> bool {
        let known = self.0.len();
        for touch in touches {
            if self.0.len() < MAX_SETS && !self.is_in_a_set(touch) {
                self.0.extend(
                    touch.arc_around(memory, touch.waker).and_then(|queue| Set::at(memory, queue)),
                );
            }
        }
        self.0.len() > known
    }

    pub fn is_in_a_set(&self, touch: &Touch) -> bool {
        self.0.iter().any(|set| touch.waker.wrapping_sub(set.queue) < 8 * QUEUE_WORDS as u64)
    }

    pub fn wake(&self, run: &mut Run<'_>) -> Result<(), Stop> {
        for set in &self.0 {
            let queue: Vec<_> = set.children.iter().copied().chain([set.stub, 0]).collect();
            for &[child, next] in queue.array_windows() {
                run.memory.store_word(child + set.link, next)?;
            }
            // Whichever end is the tail, the queue runs from the first child. Only the tail is read until it is empty.
            run.memory.store_word(set.ends[1], queue[0])?;
        }
        Ok(())
    }

    /// The set checks that a child which it takes from its queue is marked as queued.
    pub fn after_step(&self, run: &mut Run<'_>) -> Result<(), Stop> {
        let is_in_child = |addr: u64| {
            self.0.iter().any(|set| {
                set.children.iter().any(|child| addr.wrapping_sub(child + set.link) < 32)
            })
        };
        if run.memory.accesses.first().is_some_and(|it| it.width == 1 && is_in_child(it.addr))
            && let Some(Atomic { kind: AtomicKind::Swap, old: 0, new: 0, addr, .. }) =
                run.last_atomic()
        {
            run.memory.store(addr, 1, Some(1))?;
            run.cpu.ip = run.last;
        }
        Ok(())
    }

    /// A child's waker is its own address, which also links it to the set and to its neighbours.
    pub fn is_waker(&self, access: &Access, words: [u64; 2]) -> bool {
        let is_child = |word: &u64| self.0.iter().any(|set| set.children.contains(word));
        words.iter().any(is_child)
            && !access.is_write
            && self.0.iter().all(|set| set.is_waker_at(access.addr))
    }
}

impl Set {
    fn at(memory: &impl Memory, queue: Pointer) -> Option<Self> {
        // In an empty queue the head and the tail both point into the stub, which the queue owns.
        let words = memory.words::<QUEUE_WORDS>(queue.to)?;
        let is_stub = |word: u64| {
            words.iter().any(|&arc| (16..=MAX_HEADER_BYTES).contains(&word.wrapping_sub(arc)))
        };
        let at = words.array_windows().position(|&[head, tail]| head == tail && is_stub(head))?;
        let (stub, head) = (words[at], queue.to + 8 * at as u64);

        // The set has its newest child beside the pointer to its queue. Each child points back at the queue.
        let newest = memory.word(queue.from + 8)?;
        let child = readable_words(memory, newest, MAX_CHILD_WORDS);
        let count = memory.word(queue.to + 8)?.checked_sub(1).filter(|&weak| weak > 0)?;
        // The newest has no earlier neighbour, and the number of them all.
        let links = child.array_windows().position(|&[next, earlier, len, _]| {
            earlier == 0 && len == count && (next == 0) == (count == 1)
        })?;
        let all = 8 * links as u64;
        let children = std::iter::successors(Some(newest), |&child| {
            memory.word(child + all).filter(|&it| it != 0)
        });
        let children = children.take(MAX_CHILDREN).collect();
        child.contains(&queue.to).then_some(Self {
            queue: queue.to,
            ends: [head, head + 8],
            link: all + LINKS_APART,
            stub,
            children,
        })
    }

    fn is_waker_at(&self, addr: u64) -> bool {
        let is_link =
            |child: &u64| addr.wrapping_sub(child + self.link - LINKS_APART) <= LINKS_APART;
        !self.ends.contains(&addr) && !self.children.iter().chain([&self.stub]).any(is_link)
    }
}
