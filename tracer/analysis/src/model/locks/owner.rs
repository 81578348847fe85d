//! Tells a library's private lock from one of the program's own, by the code that takes it.

use tracer_record::code_names::{crates_of, file_name, plain_path};
use tracer_record::escape::Escaped;
use tracer_record::source_path::{Origin, SourcePath};

use crate::model::author::Author;
use crate::model::backtrace::Backtrace;
use crate::model::frame::{Frame, Site};
use crate::model::snapshot::LockOwner;

/// Libraries' code that runs the program's closures and futures, by how its paths begin. Without line
/// tables, a lock that such code seems to take may be taken by what was inlined into it.
const RUNS_CALLBACKS: [&str; 12] = [
    "rayon",
    "futures",
    "async_task::",
    "test::",
    "tokio::task::",
    "tokio::runtime::task::core::",
    "tokio::runtime::task::harness::",
    "tokio::runtime::task::raw::",
    "tokio::runtime::park::",
    "tokio::runtime::context::",
    "tokio::runtime::runtime::",
    "tokio::runtime::scheduler::current_thread::",
];
/// Libraries' code that runs the program's closures and futures, by the last part of its path.
const CALLBACK_METHODS: [&str; 9] =
    ["poll", "poll_next", "call", "call_mut", "call_once", "block_on", "next", "fold", "for_each"];
/// Crates that only put another face on a lock that the program has made.
const WRAPPERS: [&str; 5] =
    ["antidote", "lazy_static", "once_cell", "sync_wrapper", "tracing_mutex"];
/// Channels are plumbing, so that a wait's site is their caller, but they have locks of their own.
const CHANNELS: [&str; 2] = ["std::sync::mpmc::", "crossbeam_channel::"];

/// The frame of a library that takes the lock for which the stack waits.
pub fn taken_by(stack: &Backtrace) -> Option<&Frame> {
    let in_channel = stack.library_frames().iter().find(|frame| is_in_channel(frame));
    in_channel.map(|frame| &**frame).or_else(|| {
        let caller = stack.caller()?;
        let is_librarys = matches!(caller.author, Author::Dependency | Author::System);
        let is_wrapper = library_of(caller).is_some_and(|name| WRAPPERS.contains(&name));
        (is_librarys && !is_wrapper && !may_hide_callback(caller)).then_some(caller)
    })
}

/// `variable` is the static that the lock lies in, and `taker` the library's frame that takes it most.
pub fn describe(variable: Option<&str>, taker: Option<&Frame>) -> Option<LockOwner> {
    let of_variable = variable.and_then(|name| crates_of(name).next());
    if of_variable == Some("std") {
        return Some(LockOwner { library: "std".into(), site: None });
    }
    let taker = taker?;
    let library = library_of(taker)?;
    // The program may hand a static of its own to a library.
    of_variable.is_none_or(|name| name == library).then(|| LockOwner {
        library: Escaped(library.as_bytes()).to_string(),
        site: Some(Site(taker).describe()),
    })
}

fn is_in_channel(frame: &Frame) -> bool {
    let function = frame.path().trim_start_matches('<');
    CHANNELS.iter().any(|path| function.starts_with(path))
}

fn may_hide_callback(frame: &Frame) -> bool {
    let function = frame.path();
    let path = plain_path(function);
    let method = path.rsplit("::").next().unwrap_or_default();
    // Depending on the mangling, a symbol has its closure's type or only the usual name of such a parameter.
    let is_given_a_closure =
        ["{closure", "<F", ",F", ", F"].iter().any(|part| function.contains(part));
    !frame.has_exact_line()
        && (is_given_a_closure
            || RUNS_CALLBACKS.iter().any(|prefix| path.starts_with(prefix))
            || CALLBACK_METHODS.contains(&method))
}

/// Its crate, or the file of a shared library. An inlined function may come without its path, and is
/// then known by the folder that Cargo has put its source in.
fn library_of(frame: &Frame) -> Option<&str> {
    let by_folder = || {
        let source = SourcePath::of(frame.file.as_deref()?);
        source.package.filter(|_| source.origin == Origin::Dependency)
    };
    let by_path = crates_of(frame.path()).next();
    by_path.or_else(by_folder).or_else(|| {
        frame.module.as_deref().filter(|_| frame.author == Author::System).map(file_name)
    })
}
