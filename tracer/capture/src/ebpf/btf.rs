//! The offsets of struct members, from the kernel's BTF.
//!
//! aya keeps members private, and the general BTF crates build all of the kernel's types, where a
//! few dozen numbers are wanted at every start. This indexes the types in one pass and reads in place.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use tracer_ebpf::config::{ABSENT, Layout};

const MAGIC: u16 = 0xeb9f;
/// Every type begins with three words: its name, its kind and count, and its size or target type.
const TYPE_HEADER: usize = 12;
/// A member is three words too: its name, its type and its offset in bits.
const MEMBER: usize = 12;

const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FORWARD: u32 = 7;
const TYPEDEF: u32 = 8;
const VOLATILE: u32 = 9;
const CONST: u32 = 10;
const RESTRICT: u32 = 11;
const FUNCTION: u32 = 12;
const PROTOTYPE: u32 = 13;
const VARIABLE: u32 = 14;
const DATA_SECTION: u32 = 15;
const FLOAT: u32 = 16;
const DECLARATION_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;
/// These only stand for another type.
const ALIASES: [u32; 5] = [TYPEDEF, VOLATILE, CONST, RESTRICT, TYPE_TAG];

/// How many bytes follow the header of a type with `count` members.
fn tail_len(kind: u32, count: usize) -> Option<usize> {
    match kind {
        INT | VARIABLE | DECLARATION_TAG => Some(4),
        ARRAY => Some(12),
        STRUCT | UNION | DATA_SECTION | ENUM64 => Some(MEMBER * count),
        ENUM | PROTOTYPE => Some(8 * count),
        POINTER | FORWARD | FUNCTION | FLOAT => Some(0),
        _ => ALIASES.contains(&kind).then_some(0),
    }
}

pub fn layout(bytes: &[u8]) -> Result<Layout> {
    let btf = Btf::index(bytes).context("the kernel's BTF is malformed")?;
    let mut missing = Vec::new();
    let layout = Layout::resolve(&mut |path| {
        path.trim_end_matches('?').split('|').find_map(|path| btf.resolve(path)).unwrap_or_else(
            || {
                if !path.ends_with('?') {
                    missing.push(path);
                }
                ABSENT
            },
        )
    });
    ensure!(
        missing.is_empty(),
        "this kernel has no {}; use --backend ptrace, and report it",
        missing.join(", ")
    );
    Ok(layout)
}

struct Btf<'a> {
    types: &'a [u8],
    strings: &'a [u8],
    /// Where each type begins. Ids count from 1.
    starts: Vec<usize>,
    structs: HashMap<&'a [u8], usize, rustc_hash::FxBuildHasher>,
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

impl<'a> Btf<'a> {
    fn index(bytes: &'a [u8]) -> Option<Self> {
        let body = bytes
            .get(word(bytes, 4)? as usize..)
            .filter(|_| bytes.starts_with(&MAGIC.to_ne_bytes()))?;
        let section =
            |at| body.get(word(bytes, at)? as usize..)?.get(..word(bytes, at + 4)? as usize);
        let mut btf = Self {
            types: section(8)?,
            strings: section(16)?,
            starts: vec![0],
            structs: HashMap::default(),
        };
        let mut at = 0;
        while at < btf.types.len() {
            btf.starts.push(at);
            let (kind, count) = btf.kind_and_count(at)?;
            if kind == STRUCT {
                let name = btf.name(at)?;
                btf.structs.entry(name).or_insert(at);
            }
            at += TYPE_HEADER + tail_len(kind, count)?;
        }
        Some(btf)
    }

    fn kind_and_count(&self, at: usize) -> Option<(u32, usize)> {
        word(self.types, at + 4).map(|info| (info >> 24 & 0x1f, info as usize & 0xffff))
    }

    fn name(&self, at: usize) -> Option<&'a [u8]> {
        self.strings.get(word(self.types, at)? as usize..)?.split(|&byte| byte == 0).next()
    }

    fn resolve(&self, path: &str) -> Option<u32> {
        let mut names = path.split('.').peekable();
        let outer = *self.structs.get(names.next()?.as_bytes())?;
        if names.peek().is_none() {
            return word(self.types, outer + 8);
        }
        let step = |(at, base), name: &str| {
            self.member(at, name.as_bytes()).map(|(at, offset)| (at, base + offset))
        };
        names.try_fold((outer, 0), step).map(|(_, offset)| offset)
    }

    /// The type and byte offset of a member, which may lie in a nameless struct or union.
    fn member(&self, at: usize, wanted: &[u8]) -> Option<(usize, u32)> {
        let (kind, count) = self.kind_and_count(at)?;
        if ALIASES.contains(&kind) {
            return self.member(self.referred(at + 8)?, wanted);
        }
        let members = if matches!(kind, STRUCT | UNION) { 0..count } else { 0..0 };
        members.map(|index| at + TYPE_HEADER + MEMBER * index).find_map(|member| {
            // The top byte is the width of a bit field.
            let (inner, offset) =
                (self.referred(member + 4)?, (word(self.types, member + 8)? & 0xff_ffff) / 8);
            match self.name(member)? {
                b"" => self.member(inner, wanted).map(|(at, within)| (at, offset + within)),
                name => (name == wanted).then_some((inner, offset)),
            }
        })
    }

    fn referred(&self, at: usize) -> Option<usize> {
        self.starts.get(word(self.types, at)? as usize).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct outer { int a; const union { int b; }; }`
    fn sample() -> Vec<u8> {
        let strings = b"\0outer\0a\0b\0";
        let types: &[&[u32]] = &[
            &[0, 1 << 24, 4, 32],
            &[0, UNION << 24 | 1, 4, 9, 1, 0],
            &[0, 10 << 24, 2],
            &[1, STRUCT << 24 | 2, 8, 7, 1, 0, 0, 3, 32],
        ];
        let len = types.concat().len() as u32 * 4;
        let header = [u32::from(MAGIC) | 1 << 16, 24, 0, len, len, strings.len() as u32];
        header
            .into_iter()
            .chain(types.concat())
            .flat_map(u32::to_ne_bytes)
            .chain(*strings)
            .collect()
    }

    #[test]
    fn finds_members_through_nameless_and_qualified_types() {
        let bytes = sample();
        let btf = Btf::index(&bytes).unwrap();
        let found =
            ["outer", "outer.a", "outer.b", "outer.c", "outer.a.b"].map(|path| btf.resolve(path));
        assert_eq!(found, [Some(8), Some(0), Some(4), None, None]);
    }

    #[test]
    fn says_what_a_kernel_lacks() {
        assert!(layout(&sample()).unwrap_err().to_string().contains("task_struct.pid"));
        assert!(layout(&sample()[..40]).unwrap_err().to_string().contains("malformed"));
    }
}
