//! Areas that the kernel lists, and code: all segments of a file of which some part is executable.

use std::rc::Rc;

use super::allocator;
use crate::model::memory::Memory;
use crate::model::memory::region::{Purpose, Region};
use crate::model::{Role, Thread};
use crate::record::{Area, Backing, Nanos};

/// Areas come lowest first. `at_exec`, an anonymous one can only be the bss of the image below it.
pub fn listed(
    memory: &mut Memory,
    ts: Nanos,
    area: &Area<'_>,
    at_exec: bool,
    main: Option<&Rc<Thread>>,
) {
    let Area { range, prot, backing } = area.clone();
    let below = memory.space.region_at(range.start.wrapping_sub(1)).filter(|below| {
        match (&below.purpose, backing) {
            (Purpose::File { inode, .. }, Backing::File { inode: same, offset, .. }) => {
                *inode == same && offset != 0
            }
            (_, Backing::Anon) => at_exec && below.role() == Role::Code,
            _ => false,
        }
    });
    let region = below.cloned().unwrap_or_else(|| {
        let purpose = match backing {
            Backing::Anon => Purpose::Anon(None),
            Backing::Named(name) => allocator::by_name(name).unwrap_or(Purpose::Anon(None)),
            Backing::File { path, inode, .. } => {
                Purpose::File { path: path.into(), inode, is_code: false }
            }
            Backing::Heap => Purpose::Heap,
            Backing::Stack => Purpose::MainStack,
            Backing::Vdso => Purpose::Vdso,
        };
        Region::new(purpose, range.clone(), main.filter(|_| backing == Backing::Stack))
    });
    if backing == Backing::Stack {
        memory.main_stack = Some(range.clone());
    }
    memory.space.map(ts, range.clone(), prot, region);
    if prot.executable() {
        executable(memory, range.start);
    }
}

pub fn executable(memory: &mut Memory, addr: u64) {
    if let Some(Purpose::File { path, inode, is_code: false }) =
        memory.space.region_at(addr).map(|file| &file.purpose)
        && let Some(block) = memory.space.remains(addr)
    {
        let purpose = Purpose::File { path: path.clone(), inode: *inode, is_code: true };
        memory.space.claim(&Region::new(purpose, block, None));
    }
}

pub fn main_stack(memory: &Memory) -> Option<Rc<Region>> {
    memory.space.region_at(memory.main_stack.as_ref()?.start).cloned()
}
