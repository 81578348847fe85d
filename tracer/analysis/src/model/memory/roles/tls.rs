//! Thread-local storage is where the thread pointer points. A spawned thread's is part of its stack block.

use std::rc::Rc;

use crate::model::memory::calls::Effect;
use crate::model::memory::image::Image;
use crate::model::memory::region::{Operation, Origin, Purpose, Region};
use crate::model::role::Role;
use crate::model::thread::Thread;

/// The loader maps a block for the main thread's. A runtime that keeps it in its heap has no such block.
pub fn set(image: &mut Image, pointer: u64, thread: &Rc<Thread>) -> Effect {
    let earlier = image.space.region_at(pointer)?;
    let is_loaders = matches!(
        earlier.purpose,
        Purpose::Anon(Some(Origin { foreign: false, inaccessible: false, .. }))
    );
    if is_loaders && thread.tid() == thread.pid {
        image.space.claim(&Region::new(Purpose::Tls, image.space.remains(pointer)?, Some(thread)));
    }
    mentioned(image, pointer)
}

pub fn mentioned(image: &Image, addr: u64) -> Effect {
    let place = image.space.place_of(addr)?;
    (place.role() == Role::Tls).then_some((Operation::Mention, place))
}
