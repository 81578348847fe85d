//! One function on a stack: whose code it is, and how it is written.

use std::cell::OnceCell;
use std::fmt;
use std::hash::BuildHasher;
use std::rc::Rc;

use tracer_record::SourceFrame;
use tracer_record::code_names::{self, file_name, path_in_package};
use tracer_record::escape::Escaped;

use super::snapshot::{FrameSnapshot, SiteName};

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

/// These are never the user's own, even in a binary that does not say where its crates came from.
const KNOWN_CRATES: [&str; 16] = [
    "std",
    "core",
    "alloc",
    "test",
    "hashbrown",
    "compiler_builtins",
    "__rustc",
    "tokio",
    "mio",
    "futures_util",
    "futures_core",
    "futures_executor",
    "async_task",
    "rayon",
    "rayon_core",
    "libc",
];

/// An inlined function has a frame of its own, with its caller's `offset`.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// The path of the binary or library.
    pub module: Option<Rc<str>>,
    /// As in a [`CodeAddress`](tracer_record::CodeAddress).
    pub offset: u64,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub inlined: bool,
    pub(crate) author: Author,
    /// Equal for all frames of one function. The nameless code of a module counts as one function.
    pub function_key: u64,
    name: OnceCell<String>,
}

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

impl Frame {
    /// Whether it is the program's own code, as far as can be told.
    pub fn is_own(&self) -> bool {
        matches!(self.author, Author::OwnCrate | Author::Unknown)
    }

    /// `dependencies` are those of the module.
    pub(crate) fn new(
        module: Option<Rc<str>>,
        offset: u64,
        name: SourceFrame,
        inlined: bool,
        dependencies: &[String],
    ) -> Self {
        let SourceFrame { function, file, line } = name;
        let file_if_anonymous = file.as_ref().filter(|_| is_anonymous(function.as_deref()));
        let function_key =
            rustc_hash::FxBuildHasher.hash_one((&module, &function, file_if_anonymous));
        let frame =
            Self { module, offset, function, file, line, inlined, function_key, ..Self::default() };
        Self { author: frame.find_author(dependencies), ..frame }
    }

    fn find_author(&self, dependencies: &[String]) -> Author {
        if self.is_plumbing() {
            return Author::Plumbing;
        }
        if self.module.as_deref().is_some_and(code_names::is_system_library) {
            return Author::System;
        }
        let crates: Vec<_> =
            code_names::crates_of(self.function.as_deref().unwrap_or_default()).collect();
        let is_foreign = |name: &&str| {
            KNOWN_CRATES.contains(name) || dependencies.iter().any(|dependency| dependency == name)
        };
        match self.file.as_deref() {
            Some(file) if code_names::is_in_a_dependency(file) => Author::Dependency,
            Some(file) if !file.ends_with(".rs") => Author::Unknown,
            None if crates.is_empty() => Author::Unknown,
            _ if !crates.is_empty() && crates.iter().all(is_foreign) => Author::Dependency,
            _ => Author::OwnCrate,
        }
    }

    pub fn is_libc(&self) -> bool {
        self.module.as_deref().is_some_and(code_names::is_libc)
    }

    fn is_plumbing(&self) -> bool {
        let function = self.function.as_deref().unwrap_or_default().trim_start_matches(['<', '&']);
        // These are libc's, where it is linked statically.
        let is_c_runtime =
            ["syscall", "sccp", "malloc", "calloc", "realloc", "free", "raise", "abort"]
                .contains(&function)
                || ["__", "_int_", "pthread_", "futex_"]
                    .iter()
                    .any(|prefix| function.starts_with(prefix));
        // An inlined function may come without its path, but not without its file.
        let file = self.file.as_deref().unwrap_or_default();
        let is_library_file = file.starts_with("/rustc/")
            || ["/parking_lot", "/lock_api-", "/rustlib/src/"]
                .iter()
                .any(|part| file.contains(part));
        self.is_libc()
            || is_c_runtime
            || is_library_file
            || PLUMBING.iter().any(|prefix| function.starts_with(prefix))
    }

    pub(crate) fn is_rust(&self) -> bool {
        self.function
            .as_deref()
            .is_some_and(|function| code_names::crates_of(function).next().is_some())
    }

    /// The function's short name, escaped. Without one it is the module's, as `[libfoo.so]`.
    pub fn name(&self) -> &str {
        self.name.get_or_init(|| match (&self.function, &self.module) {
            (Some(function), _) => escaped(&code_names::short_name(function)),
            (None, Some(module)) => {
                format!("[{}]", escaped(file_name(module).trim_matches(['[', ']'])))
            }
            (None, None) => "[unknown]".into(),
        })
    }

    /// The function's name, for a place where it stands without its line.
    pub fn title(&self) -> String {
        match self.file.as_deref().filter(|_| is_anonymous(self.function.as_deref())) {
            Some(file) => format!("{} in {}", self.name(), escaped(path_in_package(file))),
            None => self.name().into(),
        }
    }

    pub(crate) fn describe(&self) -> FrameSnapshot {
        FrameSnapshot {
            function: self.function.as_deref().map(escaped),
            file: self.file.as_deref().map(escaped),
            line: self.line,
            module: self.module.as_deref().map(escaped),
            text: Site(self).to_string(),
        }
    }
}

/// Line tables alone call an inlined closure `{closure#0}`, and nothing more.
fn is_anonymous(function: Option<&str>) -> bool {
    function.is_some_and(|function| function.starts_with('{'))
}

fn escaped(text: &str) -> String {
    Escaped(text.as_bytes()).to_string()
}

/// `svc::login (async) at src/auth.rs:63`, or as much of that as is known. `{:#}` gives only the most
/// telling part.
#[derive(Clone, Copy)]
pub struct Site<'a>(pub &'a Frame);

impl Site<'_> {
    /// For JSON: `svc::login<T>::{async_fn#0} at auth.rs:63`.
    pub fn in_full(self) -> String {
        match (&self.0.function, self.0.file.as_deref().zip(self.0.line)) {
            (Some(function), Some(_)) => format!("{} at {self:#}", escaped(function)),
            (Some(function), None) => escaped(function),
            (None, _) => format!("{self:#}"),
        }
    }

    pub(crate) fn describe(self) -> SiteName {
        SiteName {
            full: self.in_full(),
            short: self.to_string(),
            function: self.0.function.as_deref().map(escaped),
        }
    }
}

impl fmt::Display for Site<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Frame { module, offset, function, file, line, .. } = self.0;
        let text = |text| Escaped(str::as_bytes(text));
        match (function, file.as_deref().zip(*line)) {
            (Some(_), Some((file, line))) if !f.alternate() => {
                write!(f, "{} at {}:{line}", self.0.name(), text(path_in_package(file)))
            }
            (_, Some((file, line))) => write!(f, "{}:{line}", text(file_name(file))),
            (Some(_), None) => f.write_str(self.0.name()),
            (None, None) => match module {
                Some(module) => write!(f, "{}+{offset:#x}", text(file_name(module))),
                None => write!(f, "{offset:#x}"),
            },
        }
    }
}
