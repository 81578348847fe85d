//! An owner's root and path in words.

use tracer_record::escape::Escaped;
use tracer_record::units::{Bytes, Count};
use tracer_record::{CollectionKind, HeapOwner, HeapRoot, Tid};

use crate::model::snapshot::Culprit;

pub const SEVERAL_ROOTS: &str = "several roots";

pub fn thread_of(root: &HeapRoot) -> Option<Tid> {
    match *root {
        HeapRoot::Stack { tid, .. } | HeapRoot::ThreadLocal { tid, .. } => Some(tid),
        _ => None,
    }
}

/// The macros that declare a static put the real one in scopes of their own.
fn plain(name: &str) -> Escaped<'_> {
    let name = name.split("::{").next().unwrap_or(name);
    let lazy = name
        .strip_prefix('<')
        .and_then(|it| it.split_once(" as "))
        .filter(|_| name.ends_with("LAZY"));
    Escaped(lazy.map_or(name, |(own, _)| own).as_bytes())
}

pub fn root(root: &HeapRoot, thread: Option<&str>, holder: Option<&Culprit>) -> String {
    let thread =
        || thread.map_or_else(|| format!("thread {}", thread_of(root).unwrap_or(0)), String::from);
    match root {
        HeapRoot::Static { name: Some(name), .. } => plain(name).to_string(),
        HeapRoot::Static { name: None, .. } => "a static".into(),
        HeapRoot::ThreadLocal { name: Some(name), .. } => {
            format!("{} of {}", plain(name), thread())
        }
        HeapRoot::ThreadLocal { name: None, .. } => format!("a thread-local of {}", thread()),
        HeapRoot::Stack { .. } => match holder {
            Some(function) => format!("a local of {} on {}", function.name, thread()),
            None => format!("the stack of {}", thread()),
        },
        HeapRoot::Tasks { future } => format!("tasks of {}", Escaped(future.as_bytes())),
        HeapRoot::Elsewhere => "a system library or a mapping".into(),
        HeapRoot::Several => SEVERAL_ROOTS.into(),
        HeapRoot::Nothing => "nothing".into(),
    }
}

pub fn path(owner: &HeapOwner) -> String {
    let hop = |&(size, offset): &(u64, Option<u64>)| match offset {
        Some(offset) => format!("{} at +{offset} > ", Bytes(size)),
        None => format!("{} > ", Bytes(size)),
    };
    let ((size, alike), blocks) = (owner.usual_block, owner.blocks);
    let members = match blocks {
        1 => format!("a block of {}", Bytes(size)),
        _ if alike >= (blocks - blocks / 10).saturating_sub(1) && alike > 1 => {
            format!("{} of {}", Count(alike, "block"), Bytes(size))
        }
        _ => Count(blocks, "block").to_string(),
    };
    let end = match owner.collection {
        Some(it) => {
            let kind = match it.kind {
                CollectionKind::Vec => "Vec",
                CollectionKind::VecDeque => "VecDeque",
                CollectionKind::HashMap => "HashMap",
            };
            format!("a {kind} of {} {} {members}", it.len, if blocks == 1 { "in" } else { "with" })
        }
        None if owner.root == HeapRoot::Nothing => format!("{members} that have leaked"),
        None => members,
    };
    owner.path.iter().map(hop).chain([end]).collect()
}
