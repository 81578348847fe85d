//! A user stack with names, and the frame in it that a programmer would look for.

use std::fmt;
use std::hash::BuildHasher;
use std::rc::Rc;

use super::snapshot::FrameSnapshot;
use crate::escape::Escaped;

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

/// One function on a stack. An inlined function has a frame of its own, with its caller's `offset`.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// The path of the binary or library.
    pub module: Option<Rc<str>>,
    /// As in a [`CodeAddress`](crate::record::CodeAddress).
    pub offset: u64,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub inlined: bool,
}

#[derive(Debug)]
pub struct Backtrace {
    /// Innermost first.
    pub frames: Vec<Rc<Frame>>,
    /// Its outermost callers are missing.
    pub is_cut: bool,
    /// The site's index, and a hash of its module and offset.
    site: Option<(usize, u64)>,
}

impl Backtrace {
    pub fn new(frames: Vec<Rc<Frame>>, is_cut: bool) -> Self {
        let site = frames.iter().position(|frame| !is_plumbing(frame)).map(|index| {
            let Frame { module, offset, .. } = &*frames[index];
            (index, rustc_hash::FxBuildHasher.hash_one((module, offset)))
        });
        Self { frames, is_cut, site }
    }

    /// The innermost frame of the program's own.
    pub fn site(&self) -> Option<Site<'_>> {
        self.site.map(|(index, _)| Site(&self.frames[index]))
    }

    /// Equal for all stacks with the same site.
    pub(super) fn site_hash(&self) -> Option<u64> {
        self.site.map(|(_, hash)| hash)
    }

    /// The function that holds the site, once all inlining is undone.
    pub(super) fn site_function(&self) -> Option<String> {
        let (index, _) = self.site?;
        self.frames[index..].iter().find(|frame| !frame.inlined)?.function.clone()
    }

    pub fn innermost(&self) -> Option<Site<'_>> {
        self.frames.first().map(|frame| Site(frame))
    }

    /// The frames inside the site, or all of them if there is none.
    pub fn library_frames(&self) -> &[Rc<Frame>] {
        &self.frames[..self.site.map_or(self.frames.len(), |(index, _)| index)]
    }

    pub(super) fn describe(&self) -> Vec<FrameSnapshot> {
        let escaped = |text: &str| Escaped(text.as_bytes()).to_string();
        let describe = |frame: &Rc<Frame>| FrameSnapshot {
            function: frame.function.as_deref().map(escaped),
            file: frame.file.as_deref().map(escaped),
            line: frame.line,
            module: frame.module.as_deref().map(escaped),
            text: Site(frame).to_string(),
        };
        self.frames.iter().map(describe).collect()
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn is_libc(frame: &Frame) -> bool {
    let name = frame.module.as_deref().map_or("", file_name);
    ["libc.so", "libc-2.", "libpthread", "ld-musl-"].iter().any(|prefix| name.starts_with(prefix))
}

fn is_plumbing(frame: &Frame) -> bool {
    let function = frame.function.as_deref().unwrap_or_default().trim_start_matches(['<', '&']);
    // These are libc's, where it is linked statically.
    let is_c_runtime = ["syscall", "sccp", "malloc", "calloc", "realloc", "free", "raise", "abort"]
        .contains(&function)
        || ["__", "_int_", "pthread_", "futex_"].iter().any(|prefix| function.starts_with(prefix));
    // An inlined function may come without its path, but not without its file.
    let file = frame.file.as_deref().unwrap_or_default();
    let is_library_file = file.starts_with("/rustc/")
        || ["/parking_lot", "/lock_api-", "/rustlib/src/"].iter().any(|part| file.contains(part));
    is_libc(frame)
        || is_c_runtime
        || is_library_file
        || PLUMBING.iter().any(|prefix| function.starts_with(prefix))
}

/// `pool::fetch at pool.rs:41`, or as much of that as is known. `{:#}` gives only the most telling part.
#[derive(Clone, Copy)]
pub struct Site<'a>(pub &'a Frame);

impl fmt::Display for Site<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Frame { module, offset, function, file, line, .. } = self.0;
        let text = |text| Escaped(str::as_bytes(text));
        match (function, file.as_deref().map(file_name).zip(*line)) {
            (Some(function), Some((file, line))) if !f.alternate() => {
                write!(f, "{} at {}:{line}", text(function), text(file))
            }
            (_, Some((file, line))) => write!(f, "{}:{line}", text(file)),
            (Some(function), None) => write!(f, "{}", text(function)),
            (None, None) => match module {
                Some(module) => write!(f, "{}+{offset:#x}", text(file_name(module))),
                None => write!(f, "{offset:#x}"),
            },
        }
    }
}
