//! The role that a memory call will have, for whoever has to act on it before it is made.
//!
//! A role proper waits for evidence: a mapping is a stack once a clone points into it. A call that is
//! to be made to fail will never have any. So this goes by how libc and std ask for such memory.

use libc::{MAP_NORESERVE, MAP_STACK};
use tracer_record::{MALLOC_HEAP, Prot};
use tracer_syscall::mapping::{Change, Mapping};

use super::image::Image;
use super::region::Purpose;
use super::roles::{self, Mmap};
use crate::model::backtrace::Backtrace;
use crate::model::role::Role;

pub fn expected_role(
    image: &Image,
    change: &Change<'_>,
    backtrace: Option<&Backtrace>,
) -> Option<Role> {
    let range = match change {
        Change::Map(mapping) => return Some(role_of_mapping(mapping, backtrace)),
        Change::Break(_) => return Some(Role::Heap),
        Change::Protect { range, .. } => range,
        Change::Advise { ranges, .. } => ranges.first()?,
        _ => return None,
    };
    Some(image.space.place(range.clone())?.role())
}

fn role_of_mapping(mapping: &Mapping<'_>, backtrace: Option<&Backtrace>) -> Role {
    let is_closed = mapping.prot == Prot::from_bits(0);
    let frames = backtrace.map_or(&[][..], |backtrace| &backtrace.frames);
    match roles::recognise(&Mmap { mapping, frames }) {
        _ if mapping.file.is_some() && mapping.prot.executable() => Role::Code,
        _ if mapping.file.is_some() => Role::File,
        // glibc opens a thread's stack only once it has a guard. std maps an alt-stack open, and small.
        _ if mapping.has(MAP_STACK) && (is_closed || mapping.bytes > 128 << 10) => Role::Stack,
        _ if mapping.has(MAP_STACK) => Role::AltStack,
        _ if is_closed
            && mapping.has(MAP_NORESERVE)
            && matches!(mapping.bytes / MALLOC_HEAP, 1 | 2) =>
        {
            Role::Arena
        }
        Some(Purpose::Recognised { role, .. }) => role,
        _ => Role::Anon,
    }
}
