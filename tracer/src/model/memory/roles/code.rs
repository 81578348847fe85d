//! Areas that the kernel lists, and code: all segments of a file of which some part is executable.

use std::rc::Rc;

use super::allocator;
use crate::model::memory::image::Image;
use crate::model::memory::region::{Purpose, Region};
use crate::model::role::Role;
use crate::model::thread::Thread;
use crate::record::{Area, Backing, Nanos};

/// Areas come lowest first. `main` is the thread that a main stack belongs to.
pub fn listed(image: &mut Image, ts: Nanos, area: &Area<'_>, main: Option<&Rc<Thread>>) {
    let region = continued_by(image, area).unwrap_or_else(|| {
        let purpose = match area.backing {
            Backing::Anon => Purpose::Anon(None),
            Backing::Named(name) => allocator::by_name(name).unwrap_or(Purpose::Anon(None)),
            Backing::File { path, inode, .. } => {
                Purpose::File { path: path.into(), inode, is_code: false }
            }
            Backing::Heap => Purpose::Heap,
            Backing::Stack => Purpose::MainStack,
            Backing::Vdso => Purpose::Vdso,
        };
        Region::new(purpose, area.range.clone(), main)
    });
    if area.backing == Backing::Stack {
        image.main_stack = Some(area.range.clone());
    }
    image.space.map(ts, area.range.clone(), area.prot, region);
    if area.prot.executable() {
        executable(image, area.range.start);
    }
}

/// The region just below `area`, if the area is a further segment of it.
fn continued_by(image: &Image, area: &Area<'_>) -> Option<Rc<Region>> {
    let below = image.space.region_at(area.range.start.wrapping_sub(1))?;
    let is_segment = match (&below.purpose, area.backing) {
        (Purpose::File { inode, .. }, Backing::File { inode: mapped, offset, .. }) => {
            *inode == mapped && offset != 0
        }
        // At an exec, anonymous memory can only be the bss of the binary below it.
        (_, Backing::Anon) => image.is_from_exec && below.role() == Role::Code,
        _ => false,
    };
    is_segment.then(|| below.clone())
}

pub fn executable(image: &mut Image, addr: u64) {
    if let Some(Purpose::File { path, inode, is_code: false }) = image.purpose_at(addr)
        && let Some(block) = image.space.remains(addr)
    {
        let purpose = Purpose::File { path: path.clone(), inode: *inode, is_code: true };
        image.space.claim(&Region::new(purpose, block, None));
    }
}
