//! Areas that the kernel lists, and code: all segments of a file of which some part is executable.

use std::rc::Rc;

use tracer_record::{Area, Backing, Nanos};

use super::allocator;
use crate::model::memory::image::Image;
use crate::model::memory::region::{Purpose, Region};
use crate::model::role::Role;
use crate::model::thread::Thread;

/// On arm64 a binary's segments are aligned for the largest pages, and the kernel maps nothing between them.
const WIDEST_GAP: u64 = 128 << 10;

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

/// The region below `area`, if the area is a further segment of it.
fn continued_by(image: &Image, area: &Area<'_>) -> Option<Rc<Region>> {
    let start = area.range.start;
    match area.backing {
        Backing::File { inode: mapped, offset, .. } => {
            let below = image.space.within(start.saturating_sub(WIDEST_GAP)..start);
            let (range, span) = below
                .filter(|(_, span)| {
                    matches!(span.region.purpose, Purpose::File { inode, .. } if inode == mapped)
                })
                .last()?;
            // With large pages, a small binary's data lies in the first page of its file.
            let is_data = span.region.role() == Role::Code && !area.prot.executable();
            let is_next = range.end == start || area.prot.executable();
            (is_next && offset != 0 || is_data && (offset != 0 || image.is_from_exec))
                .then(|| span.region.clone())
        }
        // At an exec, anonymous memory can only be the bss of the binary below it.
        Backing::Anon if image.is_from_exec => {
            let below = image.space.region_at(start.wrapping_sub(1))?;
            (below.role() == Role::Code).then(|| below.clone())
        }
        _ => None,
    }
}

pub fn executable(image: &mut Image, addr: u64) {
    if let Some(file) = image.space.region_at(addr).cloned()
        && let Purpose::File { path, inode, is_code: false } = &file.purpose
        && let Some(block) = image.space.remains(addr)
    {
        let purpose = Purpose::File { path: path.clone(), inode: *inode, is_code: true };
        let before_gap = block.start.saturating_sub(WIDEST_GAP)..block.start;
        let code = Region::new(purpose, block, None);
        image.space.claim(&code);
        image.space.edit(before_gap, |span| {
            if Rc::ptr_eq(&span.region, &file) {
                span.region = code.clone();
            }
        });
    }
}
