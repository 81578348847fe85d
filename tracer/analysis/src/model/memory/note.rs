//! Memory in words.

use std::fmt::{self, Write};

use tracer_record::SMALLEST_PAGE;
use tracer_record::escape::Escaped;
use tracer_record::units::Bytes;

use super::region::{Operation, Place, Purpose, Region, len};
use super::roles;
use crate::model::role::Role;

/// A region as a noun: `stack of worker-0`, `malloc arena 1`.
pub struct Named<'a>(pub &'a Region);

impl fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Region { purpose, owner, .. } = self.0;
        let mut owned = |noun| match owner {
            Some(owner) => write!(f, "{noun} of {owner}"),
            None => f.write_str(noun),
        };
        match purpose {
            Purpose::Stack { .. } => owned("stack"),
            Purpose::MainStack => owned("main stack"),
            Purpose::AltStack { .. } => owned("alt-stack"),
            Purpose::Tls => owned("TLS"),
            Purpose::SpawnStack => f.write_str("stack for spawning a process"),
            Purpose::FiberStack { .. } => f.write_str("fiber stack"),
            Purpose::Arena { number, is_first_heap: true } => write!(f, "malloc arena {number}"),
            Purpose::Arena { number, .. } => write!(f, "further heap of malloc arena {number}"),
            Purpose::Heap => f.write_str("heap"),
            Purpose::Recognised { role, name } => {
                f.write_str(roles::rule_for(*role).map_or(role.name(), |rule| rule.noun))?;
                if name.is_empty() { Ok(()) } else { write!(f, " ({})", Escaped(name)) }
            }
            Purpose::File { .. } if self.0.is_system_v() => f.write_str("System V shared memory"),
            Purpose::File { path, .. } if path.is_empty() => f.write_str("mapped file"),
            Purpose::File { path, is_code: true, .. } => {
                write!(
                    f,
                    "code of {}",
                    Escaped(path.rsplit(|&byte| byte == b'/').next().unwrap_or(path))
                )
            }
            Purpose::File { path, .. } => write!(f, "file {}", Escaped(path)),
            Purpose::Vdso => f.write_str("vDSO"),
            Purpose::Anon(_) => f.write_str("anonymous memory"),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let region = self.region();
        match (self.role(), &region.purpose, &region.owner) {
            (Role::Guard, Purpose::Stack { .. }, Some(owner)) if !self.cached => {
                write!(f, "guard page of {owner}")
            }
            (Role::Guard, Purpose::MainStack, _) => {
                write!(f, "guard gap past the limit of the {}", Named(region))
            }
            (Role::Guard, ..) => write!(f, "guard page of the {}", Named(region)),
            (Role::Tls, _, Some(owner)) => write!(f, "TLS of {owner}"),
            (_, _, Some(owner)) if self.cached => write!(f, "cached stack, last used by {owner}"),
            _ => Named(region).fmt(f),
        }
    }
}

/// What an operation meant. Of anonymous memory there is nothing to add to the call itself.
pub fn describe(operation: Operation, place: &Place, out: &mut String) -> fmt::Result {
    let (region, size) = (place.region(), Bytes(len(&place.range)));
    let guard = region.guard.as_ref().map(len);
    let is_outside = place.range.end <= region.block.start || region.block.end <= place.range.start;
    match (operation, &region.purpose) {
        (_, Purpose::Anon(_)) => Ok(()),
        (Operation::Map, Purpose::Arena { .. }) => write!(out, "{place}, address space only"),
        (Operation::Map, _) => {
            write!(out, "{place}, {}", Bytes(len(&region.usable())))?;
            match guard {
                Some(SMALLEST_PAGE) => out.write_str(" + guard page"),
                Some(bytes) => write!(out, " + {} guard", Bytes(bytes)),
                None => Ok(()),
            }
        }
        (Operation::MapOver, Purpose::File { .. }) => write!(out, "{place}, a segment of {size}"),
        (Operation::MapOver, _) => write!(out, "remaps {size} of {place}"),
        (Operation::Unmap, _) if is_outside => {
            write!(out, "trims {place} to an aligned {}", Bytes(len(&region.block)))
        }
        (Operation::Unmap, _) if len(&place.range) < len(&region.usable()) => {
            write!(out, "unmaps {size} of {place}")
        }
        (Operation::Unmap, Purpose::File { .. }) => write!(out, "unmaps {place}"),
        (Operation::Unmap, _) => write!(out, "frees {place}"),
        (Operation::Open, Purpose::Arena { .. }) if place.range.start == region.block.start => {
            write!(out, "opens the first {size} of {place}")
        }
        (Operation::Open, Purpose::Arena { .. }) => {
            write!(
                out,
                "grows {place} by {size} to {}",
                Bytes(place.range.end.saturating_sub(region.block.start))
            )
        }
        (Operation::Open, _) => {
            write!(out, "opens {place}")?;
            match guard {
                Some(bytes) if place.role() != Role::Guard => {
                    write!(out, ", leaves {} guard page", Bytes(bytes))
                }
                _ => Ok(()),
            }
        }
        (Operation::Close, _) if place.role() == Role::Guard => {
            write!(out, "makes the {size} {place}")
        }
        (Operation::Close, _) => write!(out, "closes {size} of {place}"),
        (Operation::Discard, _) => write!(out, "returns the pages of {place}, which stays mapped"),
        (Operation::Remap { from_bytes }, _) => {
            write!(out, "resizes {place} from {} to {size}", Bytes(from_bytes))
        }
        (Operation::Break { change: 0 }, _) => out.write_str("end of the heap"),
        (Operation::Break { change }, _) => {
            let verb = if change > 0 { "grows" } else { "shrinks" };
            write!(out, "{verb} the heap by {size} to {}", Bytes(len(&region.block)))
        }
        (Operation::Enable, _) => write!(out, "{place}, {size} for signal handlers"),
        (Operation::Disable, _) => write!(out, "gives up {place}"),
        (Operation::Protect | Operation::Advise | Operation::Mention, _) => write!(out, "{place}"),
    }
}
