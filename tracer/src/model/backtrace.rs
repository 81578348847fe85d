//! A user stack with names, and the frame in it that a programmer would look for.

use std::fmt;

use crate::escape::Escaped;
use crate::record::Frame;

/// Crates that only implement waiting, so that the place of interest is their caller.
const PLUMBING: [&str; 8] = [
    "std::",
    "core::",
    "alloc::",
    "parking_lot::",
    "parking_lot_core::",
    "lock_api::",
    "crossbeam_channel::",
    "crossbeam_utils::",
];

#[derive(Debug)]
pub struct Backtrace {
    /// Innermost first.
    pub frames: Vec<Frame>,
    site: Option<usize>,
}

impl Backtrace {
    pub fn new(frames: Vec<Frame>) -> Self {
        Self { site: frames.iter().position(|frame| !is_plumbing(frame)), frames }
    }

    /// The innermost frame of the program's own.
    pub fn site(&self) -> Option<Site<'_>> {
        self.site.map(|index| Site(&self.frames[index]))
    }

    pub fn innermost(&self) -> Option<Site<'_>> {
        self.frames.first().map(Site)
    }

    /// The frames inside the site, or all of them if there is none.
    pub fn library_frames(&self) -> &[Frame] {
        &self.frames[..self.site.unwrap_or(self.frames.len())]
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
    let is_c_runtime = ["syscall", "sccp", "malloc", "calloc", "realloc", "free"]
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
