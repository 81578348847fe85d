//! Takes a census of a running program's heap, from outside.
//!
//! The program is not stopped, so its memory changes as it is read, and it may be hostile. Each
//! [allocator's](allocators) own structures tell the live [blocks] from the free ones. Every word of a live
//! block, a static or a stack that points into a live block is an edge of the [graph]. What only one pointer
//! leads to is that pointer's: it [dominates](dominators) those blocks, and is their [owner](owners).
//!
//! This crate does no I/O, and knows no symbols.

mod allocators;
mod blocks;
mod collections;
mod copy;
mod dominators;
pub mod fuzz;
mod graph;
mod owners;
mod roots;
#[cfg(test)]
mod tests;

use std::ops::Range;

use allocators::Heaps;
use copy::HeapCopy;
use graph::Graph;
pub use owners::Memo;
use roots::Roots;
use rustc_hash::FxHashMap;
use tracer_record::{HeapCensus, Tid};

pub trait Memory {
    /// Leaves alone the bytes that cannot be read.
    fn read(&self, addr: u64, bytes: &mut [u8]);
}

/// All that a census is told of a process.
pub struct Process<'a> {
    pub memory: &'a dyn Memory,
    /// Its private, writable areas, lowest first.
    pub areas: Vec<Area>,
    /// The parts of those that are resident, lowest first. No other page is read, since that would bring it in.
    pub resident: Vec<Range<u64>>,
    pub threads: Vec<Thread>,
    /// The size of the executable's thread-locals.
    pub thread_local_bytes: u64,
    /// The names of futures, by the addresses of the vtables of their tasks.
    pub task_vtables: FxHashMap<u64, String>,
}

#[derive(Clone)]
pub struct Area {
    pub range: Range<u64>,
    pub kind: AreaKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum AreaKind {
    /// The data of the program or of its libraries, or what follows that and so begins with more of it.
    Statics,
    /// The same of libc, the loader or an allocator.
    SystemStatics,
    /// What `brk` has made.
    Break,
    Anonymous,
}

#[derive(Clone, Copy)]
pub struct Thread {
    pub tid: Tid,
    pub sp: u64,
    /// Otherwise its stack pointer may be anywhere by now.
    pub is_asleep: bool,
}

/// The heap has changed too much while it was read.
#[derive(Debug)]
pub struct Torn;

/// `memo` is what the last census of the process has left for this one.
pub fn take_census(process: &Process<'_>, memo: &mut Memo) -> Result<HeapCensus, Torn> {
    let mut copy = HeapCopy::new(process);
    let mut heaps = Heaps::find(process, &mut copy)?;
    let roots = Roots::find(process, &heaps, &mut copy);
    let graph = Graph::scan(process, &heaps.blocks, &roots, &mut copy);
    let found = graph
        .and_then(|graph| owners::find(process, &heaps.blocks, graph, &roots, &mut copy, memo));
    let lacks_owners = found.is_none();
    let (owners, cached) = found.transpose()?.unwrap_or_default();
    heaps.blocks.remove(&cached);
    Ok(HeapCensus {
        arenas: heaps.describe(&copy),
        outside_bytes: roots.outside_bytes,
        sizes: heaps.blocks.sizes(),
        owners,
        lacks_owners,
        areas: heaps.areas(),
    })
}
