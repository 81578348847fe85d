//! Thread-local storage is where the thread pointer points. A spawned thread's is part of its stack block.

use std::rc::Rc;

use crate::model::memory::Memory;
use crate::model::memory::calls::{Effect, Operation};
use crate::model::memory::region::{Origin, Purpose, Region};
use crate::model::{Role, Thread};

/// The loader maps a block for the main thread's. A runtime that keeps it in its heap has no such block.
pub fn set(memory: &mut Memory, pointer: u64, thread: &Rc<Thread>) -> Effect {
    let earlier = memory.space.region_at(pointer)?;
    let is_loaders = matches!(
        earlier.purpose,
        Purpose::Anon(Some(Origin { foreign: false, inaccessible: false, .. }))
    );
    if is_loaders && thread.tid() == thread.pid {
        memory.space.claim(&Region::new(
            Purpose::Tls,
            memory.space.remains(pointer)?,
            Some(thread),
        ));
    }
    mentioned(memory, pointer)
}

pub fn mentioned(memory: &Memory, addr: u64) -> Effect {
    memory
        .space
        .place_of(addr)
        .filter(|place| place.role() == Role::Tls)
        .map(|place| (Operation::Mention, place))
}
