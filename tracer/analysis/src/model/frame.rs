//! One function on a stack, and how it is written.

use std::cell::OnceCell;
use std::fmt;
use std::hash::BuildHasher;
use std::rc::Rc;

use tracer_record::code_names::{self, file_name};
use tracer_record::escape::Escaped;
use tracer_record::source_path::{Origin, SourcePath};
use tracer_record::{InferredFrame, SourceFrame};

use super::author::{self, Author};
use super::snapshot::{Addr, FrameSnapshot, SiteName};

/// An inlined function has a frame of its own, with its caller's `offset`.
///
/// Where a binary has no symbols, a frame may have a *label* in place of a function: a file, and the
/// lines of it at which the function can panic.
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
    /// Its function, file and line were worked out, and not read.
    pub is_inferred: bool,
    /// Where the function begins in its module, if no symbol names it.
    pub(super) function_start: Option<u64>,
    /// The first and the last line of its label.
    pub(super) lines: Option<(u32, u32)>,
    /// For an inlined closure with no name, the function of the program's own that it is inlined into.
    pub(super) within: Option<String>,
    /// For a library's function, the closure of the program's own that was inlined into it.
    pub(super) closure: Option<Rc<Frame>>,
    pub(crate) author: Author,
    /// Equal for all frames that have one title.
    pub function_key: u64,
    /// What stands for the path of a labelled function.
    pub(super) path_by_file: Option<String>,
    pub(super) name: OnceCell<String>,
}

impl Frame {
    /// A frame that is not yet [complete](Self::completed).
    pub(crate) fn named(SourceFrame { function, file, line }: SourceFrame) -> Self {
        Self { function, file, line, ..Self::default() }
    }

    pub(super) fn inferred(InferredFrame { name, lines }: InferredFrame) -> Self {
        let path_by_file = name.file.as_deref().map(|file| SourcePath::of(file).any_function());
        Self { is_inferred: true, lines, path_by_file, ..Self::named(name) }
    }

    /// Works out what follows from its other fields. `dependencies` are those of its module.
    pub(crate) fn completed(mut self, dependencies: &[String]) -> Self {
        self.author = author::of(&self, dependencies);
        let file = self.file.as_ref().filter(|_| self.function.is_none() || self.is_anonymous());
        let start = self.function_start.filter(|_| !self.is_named());
        let key = (&self.module, &self.function, file, &self.within, self.lines, start);
        self.function_key = rustc_hash::FxBuildHasher.hash_one(key);
        self
    }

    /// Whether it is the program's own code, as far as can be told.
    pub fn is_own(&self) -> bool {
        matches!(self.author, Author::OwnCrate | Author::Unknown)
    }

    pub(super) fn is_clone_or_allocation(&self) -> bool {
        self.function.as_deref().is_some_and(|name| {
            (self.author == Author::OwnCrate
                && (name == "clone" || name.ends_with("Clone>::clone")))
                || ["__rust_alloc", "__rust_alloc_zeroed", "__rust_realloc"]
                    .iter()
                    .any(|it| name.ends_with(it))
        })
    }

    pub fn is_libc(&self) -> bool {
        self.module.as_deref().is_some_and(code_names::is_libc)
    }

    pub(crate) fn is_rust(&self) -> bool {
        self.is_inferred || code_names::crates_of(self.path()).next().is_some()
    }

    /// Whether it has a function or a label.
    pub(crate) fn is_named(&self) -> bool {
        self.function.is_some() || self.is_inferred
    }

    /// Whether it is told from the other functions of its module, if only by its offset.
    pub(crate) fn is_identified(&self) -> bool {
        self.is_named() || self.function_start.is_some()
    }

    /// Line tables alone call an inlined closure `{closure#0}`, and nothing more.
    pub(super) fn is_anonymous(&self) -> bool {
        self.function.as_ref().is_some_and(|function| function.starts_with('{'))
    }

    /// Whether its line is the very one that it is at.
    pub(crate) fn has_exact_line(&self) -> bool {
        self.line.is_some() && !self.is_inferred
    }

    /// What rules go by: its function, or a path in the module of its label, such as
    /// `tokio::sync::notify::_`. It is empty if there is neither.
    pub(crate) fn path(&self) -> &str {
        self.function.as_deref().or(self.path_by_file.as_deref()).unwrap_or_default()
    }

    /// The function's short name, escaped. Without one it is the label, as `~svc/src/auth.rs:12-40`, the
    /// offset, as `svc+0x1f40`, or the module, as `[libfoo.so]`. A tilde marks what is inferred.
    pub fn name(&self) -> &str {
        self.name.get_or_init(|| {
            let mark = if self.is_inferred { "~" } else { "" };
            let module = self.module.as_deref().map(|module| escaped(file_name(module)));
            match (&self.function, self.lines.zip(self.source()), self.function_start, module) {
                (Some(function), ..) => {
                    format!("{mark}{}", escaped(&code_names::short_name(function)))
                }
                (_, Some(((first, last), file)), ..) if first == last => format!("~{file}:{first}"),
                (_, Some(((first, last), file)), ..) => format!("~{file}:{first}-{last}"),
                (.., Some(start), Some(module)) => format!("{module}+{start:#x}"),
                (.., Some(module)) => format!("[{}]", module.trim_matches(['[', ']'])),
                (.., None) => "[unknown]".into(),
            }
        })
    }

    /// The function's name, for a place where it stands without its line.
    pub fn title(&self) -> String {
        match self.source().filter(|_| self.is_anonymous()) {
            Some(file) => format!("{} in {}", self.name(), self.within.as_ref().unwrap_or(&file)),
            None => self.name().into(),
        }
    }

    /// Its file with its package, escaped: `svc/src/auth.rs`. A workspace's top package has no folder of
    /// its own in a path, and so goes by the name of the binary.
    pub(crate) fn source(&self) -> Option<String> {
        let source = SourcePath::of(self.file.as_deref()?);
        let is_loose =
            !self.is_inferred && source.origin == Origin::Own && !source.in_package.contains('/');
        let top_package = self.module.as_deref().map(file_name);
        Some(escaped(&if is_loose {
            source.in_package.into()
        } else {
            source.with_package(top_package)
        }))
    }

    /// What tells it from other functions: its function in full, its label or its offset. Many closures have one name.
    pub(crate) fn identity(&self) -> Option<String> {
        if self.is_anonymous() {
            return Some(self.title());
        }
        let by_name = || self.is_identified().then(|| self.name().into());
        self.function.as_deref().map(escaped).or_else(by_name)
    }

    pub(crate) fn describe(&self) -> FrameSnapshot {
        FrameSnapshot {
            function: self.function.as_deref().map(escaped),
            file: self.file.as_deref().map(escaped),
            line: self.line,
            module: self.module.as_deref().map(escaped),
            offset: self.function_start.map(Addr),
            inferred: self.is_inferred,
            identity: self.identity(),
            source: self.source(),
            text: Site(self).to_string(),
        }
    }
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
            _ if self.0.is_inferred => self.to_string(),
            (Some(function), Some(_)) => format!("{} at {self:#}", escaped(function)),
            (Some(function), None) => escaped(function),
            (None, _) => format!("{self:#}"),
        }
    }

    pub(crate) fn describe(self) -> SiteName {
        SiteName {
            full: self.in_full(),
            short: self.to_string(),
            function: self.0.identity(),
            path: escaped(self.0.path()),
            source: self.0.source(),
        }
    }
}

impl fmt::Display for Site<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let frame @ Frame { module, offset, function, file, line, .. } = self.0;
        let text = |text| Escaped(str::as_bytes(text));
        let mark = if frame.is_inferred { "~" } else { "" };
        match (function, file.as_deref().zip(*line)) {
            (_, Some((file, line))) if f.alternate() => {
                write!(f, "{mark}{}:{line}", text(file_name(file)))
            }
            (Some(function), Some((file, line))) if function.contains("::") => {
                write!(f, "{} at {}:{line}", frame.name(), text(SourcePath::of(file).in_package))
            }
            (Some(_), Some((_, line))) => {
                let name = if frame.within.is_some() { &frame.title() } else { frame.name() };
                write!(f, "{name} at {}:{line}", frame.source().unwrap_or_default())
            }
            (None, Some((_, line))) => {
                write!(f, "{mark}{}:{line}", frame.source().unwrap_or_default())
            }
            (Some(_), None) => f.write_str(frame.name()),
            (None, None) => match module {
                Some(module) => write!(f, "{}+{offset:#x}", text(file_name(module))),
                None => write!(f, "{offset:#x}"),
            },
        }
    }
}
