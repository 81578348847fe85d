//! Whose code a frame is.

use tracer_record::code_names::{crates_of, is_foreign_crate, is_system_library};
use tracer_record::source_path::{Origin, SourcePath};

use super::frame::Frame;

/// Crates that only implement waiting, so that the place of interest is their caller.
const PLUMBING: [&str; 9] = [
    "std::",
    "core::",
    "alloc::",
    "parking_lot::",
    "parking_lot_core::",
    "lock_api::",
    "dashmap::",
    "crossbeam_channel::",
    "crossbeam_utils::",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Author {
    /// libc, std, and the crates that implement locks.
    Plumbing,
    /// Any other library that came with the machine.
    System,
    /// A crate from a registry or a git repository.
    Dependency,
    OwnCrate,
    /// Code in another language, or with no name.
    #[default]
    Unknown,
}

/// `dependencies` are those of the frame's module.
pub fn of(frame: &Frame, dependencies: &[String]) -> Author {
    let source = frame.file.as_deref().map(SourcePath::of);
    if is_plumbing(frame, source) {
        return Author::Plumbing;
    }
    if frame.module.as_deref().is_some_and(is_system_library) {
        return Author::System;
    }
    let crates: Vec<_> = crates_of(frame.function.as_deref().unwrap_or_default()).collect();
    match source {
        Some(source) if source.origin == Origin::Dependency => Author::Dependency,
        Some(source) if !source.in_package.ends_with(".rs") => Author::Unknown,
        None if crates.is_empty() => Author::Unknown,
        _ if !crates.is_empty()
            && crates.iter().all(|name| is_foreign_crate(name, dependencies)) =>
        {
            Author::Dependency
        }
        _ => Author::OwnCrate,
    }
}

fn is_plumbing(frame: &Frame, source: Option<SourcePath<'_>>) -> bool {
    let function = frame.path().trim_start_matches(['<', '&']);
    // These are libc's, where it is linked statically.
    let is_c_runtime = ["syscall", "sccp", "malloc", "calloc", "realloc", "free", "raise", "abort"]
        .contains(&function)
        || ["__", "_int_", "pthread_", "futex_"].iter().any(|prefix| function.starts_with(prefix));
    // An inlined function may come without its path, but not without its file.
    let is_library_file = source.is_some_and(|source| {
        let is_of_locks = |name: &str| name.starts_with("parking_lot") || name == "lock_api";
        source.origin == Origin::Std || source.package.is_some_and(is_of_locks)
    });
    frame.is_libc()
        || is_c_runtime
        || is_library_file
        || PLUMBING.iter().any(|prefix| function.starts_with(prefix))
}
