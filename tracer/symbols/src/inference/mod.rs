//! Says what it can of Rust code that has no symbols, or no lines.
//!
//! A stripped binary keeps its unwind entries, which tell its functions apart, and the file and line of
//! every place that can panic. So a function is labelled by the [panics](outline) in its code. The few
//! functions that the analysis must know by name are recognised by [what their code does](waits), or by
//! a message that only they have.
//!
//! A binary's [data](landmarks) is read once. Its code is read a function at a time, as stacks pass
//! through it, so the cost hardly grows with the size of the binary.
//!
//! # Limits
//!
//! - A function that cannot panic has no label, nor has any under `-Zlocation-detail=none`.
//! - One whose only panics are in inlined code of std's or a dependency's is taken for theirs.
//! - A line is that of the nearest panic, and so is only close.

mod callers;
mod instructions;
mod landmarks;
mod outline;
mod waits;

use std::borrow::Cow;
use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use instructions::Effect;
pub use instructions::Machine;
pub use landmarks::Landmarks;
use landmarks::Message;
use outline::{Outline, Panic};
use rustc_hash::FxHashMap;
use tracer_record::code_names::plain_path;
use tracer_record::source_path::{Origin, SourcePath};
use tracer_record::{Inferred, InferredFrame, SourceFrame};
use waits::Waiter;

use crate::SymbolTable;

/// The rest of a longer function is not looked at.
const MAX_FUNCTION_BYTES: u64 = 4 << 20;
/// Functions are decoded anew once the outlines of this much code are cached.
const MAX_CACHED_BYTES: u64 = 8 << 20;
/// A function that only raises a panic is no longer than this.
const MAX_RAISER_BYTES: u64 = 128;
/// A wait is part of inlined code of a library's only if a panic of that library's is this close.
const MAX_DISTANCE: u64 = 512;

/// The functions of one binary that have been decoded.
#[derive(Default)]
pub struct Outlines {
    by_start: RefCell<FxHashMap<u64, Rc<Outline>>>,
    code_bytes: Cell<u64>,
    /// By each function of a library's that is made for one closure, who has written that closure.
    closure_owners: OnceCell<FxHashMap<u64, String>>,
}

/// Where a binary's code is read from.
pub trait Instructions {
    fn read(&self, range: Range<u64>) -> Option<Cow<'_, [u8]>>;
}

/// All that it takes to look at the functions of one binary. Addresses are the file's own.
pub struct Study<'a> {
    pub landmarks: &'a Landmarks,
    pub symbols: &'a SymbolTable,
    pub outlines: &'a Outlines,
    pub code: &'a dyn Instructions,
}

impl Study<'_> {
    /// What the code says of `address`, beyond any symbol that it has.
    pub fn infer(&self, address: u64) -> Option<Inferred> {
        let function = self.outline(address)?;
        let symbol = self.symbols.function(address);
        let name = symbol.is_none().then(|| self.recognise(&function)).flatten();
        let known_as = symbol.as_deref().or(name).unwrap_or_default();
        let mut inlined = self.inlined_waits(&function, address, known_as);

        // What runs the program's closure, as a `Once` does, has no part of it in its own wait.
        let waiter = self.waiter_at(&function, function.index_from(address));
        let is_in_own_wait = waiter.is_some_and(|waiter| !waiter.may_be_inlined());
        let main_file = function.main_file().filter(|_| symbol.is_none() && name.is_none());
        let own = function.own_code_at(address, main_file).filter(|_| !is_in_own_wait);
        inlined.extend(own.map(|panic| self.label(&function, panic)));
        let holder = name.map(named).or_else(|| {
            let panic = function.nearest(address, |it| Some(it.location.file) == main_file)?;
            Some(self.label(&function, panic))
        });
        let function_start = function.extent.start;
        let closure_of = symbol.and_then(|symbol| self.closure_owner(function_start, &symbol));
        Some(Inferred { function_start, inlined, holder, closure_of })
    }

    /// The name of the function at `address` if it is a well-known one, and otherwise a path in the
    /// module that it seems to be from.
    pub fn path(&self, address: u64) -> Option<String> {
        let function = self.outline(address)?;
        let file = || Some(&self.landmarks.files[function.main_file()? as usize].path);
        let by_file = || Some(SourcePath::of(file()?).any_function());
        self.recognise(&function).map(String::from).or_else(by_file)
    }

    /// If the function at `address` has async code of the program's own, the place where that is written.
    /// Such code panics with its own place if it is resumed once it is done.
    pub fn async_place(&self, address: u64) -> Option<(&str, u32)> {
        self.outline(address)?.instructions.array_windows().find_map(|[load, call]| {
            let Effect::Address(address) = load.effect else { return None };
            let location = self.landmarks.location_at(address)?;
            let file = Some(self.landmarks.file(location)).filter(|it| it.origin == Origin::Own)?;
            let is_it = self.slow_path_called(call.effect)?.mentions(Message::AsyncFnResumed);
            is_it.then_some((&*file.path, location.line))
        })
    }

    /// Where the function begins through which every panic runs its hook. Without symbols this reads all the code.
    pub fn panic_hook(&self) -> Option<u64> {
        let named = self.symbols.functions_with("panic_with_hook");
        let named =
            named.into_iter().find(|(_, name)| plain_path(name).ends_with("panic_with_hook"));
        named.map(|(start, _)| start).or_else(|| {
            let messages = self.landmarks.places_of(Message::PanicHook).collect();
            let is_it =
                |&it: &u64| self.outline(it).is_some_and(|it| it.mentions(Message::PanicHook));
            self.referrers(&messages).into_values().flatten().find(is_it)
        })
    }

    /// The file and the line of each panic in the function at `address`, in the order of its code.
    pub fn panics(&self, address: u64) -> Vec<(&str, u32)> {
        let Some(function) = self.outline(address) else { return Vec::new() };
        let place = |it: &Panic| (&*self.landmarks.file(it.location).path, it.location.line);
        function.panics.iter().map(place).collect()
    }

    /// The functions that the one at `address` calls or jumps to, in the order of its code.
    pub fn callees(&self, address: u64) -> Vec<u64> {
        self.outline(address).map(|function| function.callees().collect()).unwrap_or_default()
    }

    /// If the instruction at `address` is a branch to a panic or the like, the address of the next one.
    pub fn past_check(&self, address: u64) -> Option<u64> {
        const MAX_JUMPS: usize = 2;
        let function = self.outline(address)?;
        let branch = function.instructions.get(function.index_from(address))?;
        let (Effect::Branch(mut to), true) = (branch.effect, branch.bytes.start == address) else {
            return None;
        };
        for _ in 0..=MAX_JUMPS {
            let block = function.instructions.get(function.index_from(to)..);
            let mut effects =
                block.filter(|_| function.extent.contains(&to))?.iter().map(|it| it.effect);
            match effects.find(|effect| !matches!(effect, Effect::Address(_)))? {
                Effect::Jump(further) => to = further,
                Effect::Trap => return Some(branch.bytes.end),
                call => {
                    return (!self.slow_path_called(call)?.can_return())
                        .then_some(branch.bytes.end);
                }
            }
        }
        None
    }

    fn outline(&self, address: u64) -> Option<Rc<Outline>> {
        let Range { start, end } = self.symbols.function_extent(address)?;
        let Outlines { by_start, code_bytes, .. } = self.outlines;
        if let Some(known) = by_start.borrow().get(&start) {
            return Some(known.clone());
        }
        let extent = start..end.min(start.saturating_add(MAX_FUNCTION_BYTES));
        let outline =
            Rc::new(Outline::of(self.landmarks, &self.code.read(extent.clone())?, extent));
        if code_bytes.get() > MAX_CACHED_BYTES {
            by_start.take();
            code_bytes.set(0);
        }
        code_bytes.update(|bytes| bytes + outline.len());
        by_start.borrow_mut().insert(start, outline.clone());
        Some(outline)
    }

    fn recognise(&self, function: &Outline) -> Option<&'static str> {
        if function.mentions(Message::PanicHook) {
            Some("std::panicking::panic_with_hook")
        } else if function.mentions(Message::AsyncFnResumed) && function.len() <= MAX_RAISER_BYTES {
            Some("core::panicking::panic_const::panic_const_async_fn_resumed")
        } else if function.mentions(Message::TooManyPermits)
            && function.origin() < Some(Origin::Own)
        {
            Some("tokio::sync::batch_semaphore::Semaphore::add_permits_locked")
        } else {
            let waiter = self.waiter(function)?;
            let is_of_another = |panic: &Panic| match panic.origin {
                Origin::Std => false,
                _ => !self.landmarks.file(panic.location).path.contains("parking_lot"),
            };
            let is_inlined = waiter.may_be_inlined() && function.panics.iter().any(is_of_another);
            (!is_inlined).then_some(waiter.names().0)
        }
    }

    /// The primitives that were inlined around a call that waits, innermost first. `known_as` is the
    /// function's own name, if it has one.
    fn inlined_waits(
        &self,
        function: &Outline,
        address: u64,
        known_as: &str,
    ) -> Vec<InferredFrame> {
        let index = function.index_from(address);
        let Some(call) = function.instructions.get(index).filter(|it| it.bytes.contains(&address))
        else {
            return Vec::new();
        };
        let here = self.waiter_at(function, index);
        let waiter = here.or_else(|| self.waiter(&*self.slow_path_called(call.effect)?));
        let inlined = here.filter(|waiter| waiter.may_be_inlined()).map(Waiter::names);
        // A barrier is built on a condvar, and a channel parks.
        let outer: &[(&str, (&str, &str))] = match waiter {
            Some(Waiter::Condvar) => {
                &[("/src/sync/barrier.rs", ("std::sync::Barrier::wait", "Barrier"))]
            }
            Some(Waiter::Park) => &[
                ("/src/sync/mpmc/", ("std::sync::mpmc::context::Context::wait_until", "mpmc")),
                ("crossbeam-channel", ("crossbeam_channel::Context::wait_until", "crossbeam")),
            ],
            _ => &[],
        };
        // Code of std's that is inlined everywhere, such as that of thread-locals, says nothing.
        let is_telling = |panic: &Panic| {
            let path = &self.landmarks.file(panic.location).path;
            panic.origin != Origin::Std || outer.iter().any(|(part, _)| path.contains(part))
        };
        let nearest = function.nearest(address, is_telling);
        let outer =
            nearest.filter(|it| it.at.abs_diff(address) <= MAX_DISTANCE).and_then(|panic| {
                let file = self.landmarks.file(panic.location);
                outer
                    .iter()
                    .find(|(part, _)| file.path.contains(part) && file.origin != Origin::Own)
            });
        let all = inlined.into_iter().chain(outer.map(|&(_, names)| names));
        all.filter(|(_, word)| !known_as.contains(word)).map(|(path, _)| named(path)).collect()
    }

    fn label(&self, function: &Outline, Panic { location, .. }: Panic) -> InferredFrame {
        let file = Some(self.landmarks.file(location).path.clone());
        InferredFrame {
            name: SourceFrame { function: None, file, line: Some(location.line) },
            lines: function.lines_in(location.file),
        }
    }
}

fn named(function: &str) -> InferredFrame {
    let name = SourceFrame { function: Some(function.into()), ..SourceFrame::default() };
    InferredFrame { name, lines: None }
}
