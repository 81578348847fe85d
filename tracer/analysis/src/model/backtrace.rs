//! A user stack with names, and the frame in it that a programmer would look for.

use std::cell::OnceCell;
use std::hash::BuildHasher;
use std::rc::Rc;

use super::author::Author;
use super::frame::{Frame, Site};
use super::snapshot::{Culprit, FrameSnapshot};

#[derive(Debug)]
pub struct Backtrace {
    /// Innermost first.
    pub frames: Vec<Rc<Frame>>,
    /// Its outermost callers are missing.
    pub is_cut: bool,
    /// The index of the innermost frame that is not libc's, std's or a lock's.
    caller: Option<usize>,
    site: Option<usize>,
    own_hash: OnceCell<u64>,
}

impl Backtrace {
    pub fn new(mut frames: Vec<Rc<Frame>>, is_cut: bool) -> Self {
        // With no frame of its own, the program's code has been inlined into a library's.
        if frames.iter().all(|frame| frame.author != Author::OwnCrate)
            && let Some(index) = frames.iter().position(|frame| frame.closure.is_some())
        {
            frames.splice(index..index, frames[index].closure.clone());
        }
        let innermost_by = |author| frames.iter().position(|frame| frame.author == author);
        let caller = frames.iter().position(|frame| frame.author != Author::Plumbing);
        // Among Rust frames, one in C is a library's or the start-up code's.
        let in_another_language = || {
            innermost_by(Author::Unknown).filter(|_| !frames.iter().any(|frame| frame.is_rust()))
        };
        // A stripped function that cannot panic may be anyone's, and says less than a dependency's label.
        let in_dependency =
            || innermost_by(Author::Dependency).filter(|&at| frames[at].is_inferred);
        // A derived `clone`, or a wrapper of the global allocator, only does what its caller has asked for.
        let asker =
            frames.iter().rposition(|frame| frame.is_clone_or_allocation()).and_then(|at| {
                Some(
                    at + 1
                        + frames[at + 1..].iter().position(|it| it.author == Author::OwnCrate)?,
                )
            });
        let site = asker
            .or_else(|| innermost_by(Author::OwnCrate))
            .or_else(in_another_language)
            .or_else(in_dependency)
            .or(caller);
        Self { frames, is_cut, caller, site, own_hash: OnceCell::new() }
    }

    /// The innermost frame of the program's own. Where there is none, a dependency's stands in.
    pub fn site(&self) -> Option<Site<'_>> {
        self.site.map(|index| Site(&self.frames[index]))
    }

    /// The frame that is held to account for the stack, if it has any frame.
    pub(crate) fn site_or_innermost(&self) -> Option<&Rc<Frame>> {
        self.frames.get(self.site.unwrap_or(0))
    }

    /// The frames that the site has called, innermost first.
    pub(crate) fn callees_of_site(&self) -> &[Rc<Frame>] {
        &self.frames[..self.site.unwrap_or(0)]
    }

    /// The function whose instructions are running. A library's that was inlined counts as its caller's.
    pub(crate) fn running(&self) -> Option<&Rc<Frame>> {
        self.frames.iter().find(|frame| !frame.inlined || frame.is_own())
    }

    /// Equal for all stacks that one function is held to account for.
    pub(crate) fn function_key(&self) -> Option<u64> {
        self.site_or_innermost().map(|frame| frame.function_key)
    }

    /// Whether its site is a named function of the program's own, and no stand-in.
    pub(crate) fn has_own_code(&self) -> bool {
        self.site().is_some_and(|Site(frame)| frame.is_named() && frame.is_own())
    }

    /// A sample comes with nothing but its instruction when the buffer is filling up. Unless that is the program's
    /// own, it says nothing of whose time it is.
    pub(crate) fn is_bare(&self) -> bool {
        self.is_cut
            && self.frames.iter().filter(|it| !it.inlined).count() <= 1
            && !self.has_own_code()
    }

    /// Whether its site is in code that has no symbols, and of which nothing was inferred.
    pub(crate) fn lacks_names(&self) -> bool {
        let is_inferred = || self.frames.iter().any(|frame| frame.is_inferred);
        self.site().is_some_and(|Site(frame)| frame.function.is_none() && !is_inferred())
    }

    /// That function, as the cause of `amount` out of `total`.
    pub(crate) fn culprit(&self, amount: u64, total: u64) -> Option<Culprit> {
        let site = self.site_or_innermost()?;
        let outwards = &self.frames[self.site.unwrap_or(0)..];
        let holder = outwards.iter().find(|frame| !frame.inlined);
        let name =
            match holder.filter(|it| site.is_inferred && it.function.is_some() && !it.is_own()) {
                Some(holder) if site.inlined => {
                    format!("{} (inlined into {})", site.title(), holder.name())
                }
                _ => site.title(),
            };
        Some(Culprit {
            name,
            is_named: site.is_identified(),
            is_own: self.has_own_code(),
            amount,
            total,
            stack: self.describe_own(),
        })
    }

    /// Equal for all stacks whose sites are written alike. A compiler copies code as it unrolls loops and
    /// inlines functions, so one site may have many addresses.
    pub(crate) fn site_hash(&self) -> Option<u64> {
        let frame = &self.frames[self.site?];
        let place = frame.line.map(|line| (&frame.file, line));
        let by_text = || rustc_hash::FxBuildHasher.hash_one((frame.function_key, place));
        Some(if frame.is_named() { by_text() } else { place_hash(frame) })
    }

    /// Equal for all stacks with one site, which the same few functions of the program's own have led to.
    pub(crate) fn own_hash(&self) -> u64 {
        const CALLERS: usize = 3;
        *self.own_hash.get_or_init(|| {
            let outwards = self.frames.iter().skip(self.site.unwrap_or(0) + 1);
            let callers = outwards.filter(|frame| frame.author == Author::OwnCrate).take(CALLERS);
            let callers: Vec<_> = callers.map(|frame| frame.function_key).collect();
            rustc_hash::FxBuildHasher.hash_one((self.site_hash(), callers))
        })
    }

    /// Like [`Self::site_hash`], but without line tables each address in a function is a place of its own.
    pub(crate) fn site_place_hash(&self) -> Option<u64> {
        self.site.map(|index| place_hash(&self.frames[index]))
    }

    /// Equal for all stacks that enter the plumbing at the same place.
    pub(crate) fn caller_hash(&self) -> Option<u64> {
        self.caller.map(|index| place_hash(&self.frames[index]))
    }

    /// The innermost frame that is not libc's, std's or a lock's.
    pub(crate) fn caller(&self) -> Option<&Frame> {
        self.caller.map(|index| &*self.frames[index])
    }

    /// The function that calls the plumbing, once all inlining is undone.
    pub(crate) fn calling_function(&self) -> Option<String> {
        self.frames[self.caller?..].iter().find(|frame| !frame.inlined)?.identity()
    }

    /// The index of the frame from which std runs a panic's hook, if the stack is in one.
    pub(crate) fn panic_hook(&self) -> Option<usize> {
        let runs_hook = |name: &String| name.ends_with("panic_with_hook");
        self.frames.iter().position(|frame| frame.function.as_ref().is_some_and(runs_hook))
    }

    pub fn innermost(&self) -> Option<Site<'_>> {
        self.frames.first().map(|frame| Site(frame))
    }

    /// The innermost frames, as far as they are plumbing.
    pub fn library_frames(&self) -> &[Rc<Frame>] {
        &self.frames[..self.caller.unwrap_or(self.frames.len())]
    }

    pub(crate) fn describe(&self) -> Vec<FrameSnapshot> {
        self.frames.iter().map(|frame| frame.describe()).collect()
    }

    /// Like [`Self::describe_own`], but empty where the program's code was inlined into std's, or cut off.
    pub(crate) fn describe_culprit(&self) -> Vec<FrameSnapshot> {
        if self.site.is_some() { self.describe_own() } else { Vec::new() }
    }

    /// The site, and those of its callers that are the program's own.
    pub(crate) fn describe_own(&self) -> Vec<FrameSnapshot> {
        let outwards = &self.frames[self.site.unwrap_or(0)..];
        let author = outwards.first().map(|site| site.author);
        outwards
            .iter()
            .filter(|frame| Some(frame.author) == author)
            .map(|frame| frame.describe())
            .collect()
    }
}

/// Hashes the frame's line, or without one its address.
fn place_hash(frame: &Frame) -> u64 {
    let line = frame.line.filter(|_| frame.has_exact_line());
    let place = line.map(|line| (&frame.file, line)).ok_or(frame.offset);
    rustc_hash::FxBuildHasher.hash_one((frame.function_key, place))
}

#[cfg(test)]
mod tests {
    use tracer_record::SourceFrame;

    use super::*;

    /// Each frame is a function, with its file after a space if that is known.
    fn site_of(frames: &[&str]) -> String {
        let frame = |text: &&str| {
            let (function, file) = text
                .split_once(" /")
                .map_or((*text, None), |(function, file)| (function, Some(format!("/{file}"))));
            let name = SourceFrame {
                function: Some(function.into()),
                line: file.as_ref().map(|_| 7),
                file,
            };
            Rc::new(Frame::named(name).completed(&["serde_json".into()]))
        };
        Backtrace::new(frames.iter().map(frame).collect(), false).site().unwrap().to_string()
    }

    #[test]
    fn the_site_is_outside_std_the_runtime_and_dependencies() {
        assert_eq!(
            site_of(&["memcpy", "serde_json::to_vec", "svc::reply", "tokio::task::poll", "main"]),
            "svc::reply"
        );
        let with_lines = [
            "zip::read /h/.cargo/registry/src/i/zip-1.0.0/src/lib.rs",
            "svc::login::{async_fn#0} /h/svc/src/auth.rs",
        ];
        assert_eq!(site_of(&with_lines), "svc::login (async) at src/auth.rs:7");
    }

    #[test]
    fn without_a_frame_of_its_own_a_dependencys_stands_in_and_start_up_code_never_does() {
        assert_eq!(
            site_of(&["syscall", "tokio::runtime::park", "std::thread::start", "start"]),
            "tokio::runtime::park"
        );
        assert_eq!(site_of(&["__write", "flush_log", "main"]), "flush_log");
    }
}
