//! Names each kind of future, and finds where it is written, with no debug information.
//!
//! The symbols of a task's drop glue spell out its type. And an async function that is polled after it
//! has returned panics with its own file and line, so we have the emulator do just that.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tracer_ebpf::tokio::{NOTIFIED, ONE_REFERENCE};

use super::program::Vtable;
use crate::code_names::{first_argument, plain_path};
use crate::emulator::{Executable, Image, Loaded, Memory, Run, Step, Stop};
use crate::record::{FutureId, FutureKind};

/// The state of an async function that has returned. Those from 3 up are its awaits.
pub const RETURNED: u8 = 1;
pub const FIRST_AWAIT: u8 = 3;

const BUDGET: u64 = 5000;
const MADE_UP_ID: u64 = 0x7a5c_1d7a_5c1d;
const LARGEST_FUTURE: u64 = 256 << 10;
const LONGEST_PATH: u64 = 1024;
/// How many calls lie between `dealloc` and the drop glue, in a debug build.
const DEEPEST_GLUE: usize = 4;

/// What was seen in one poll of a made-up task, all of whose async functions have returned.
#[derive(Default)]
pub struct Trial {
    /// How far below the thread pointer its id was stored.
    pub id_offset: Option<i64>,
    /// The word before that was set to one.
    pub has_tag: bool,
    /// The functions that were under way then.
    pub pollers: Vec<u64>,
    /// The first function after that which is not tokio's or std's.
    first_function: Option<String>,
    place: Option<(String, u32)>,
}

impl Trial {
    pub fn run(code: &mut Loaded, image: &Image, vtable: &Vtable) -> Self {
        let mut trial = Self::default();
        // However it ends, what was seen until then stands.
        let _ = trial.poll(code, image, vtable);
        trial
    }

    fn poll(&mut self, code: &mut Loaded, image: &Image, vtable: &Vtable) -> Result<(), Stop> {
        let executable = code.executable.clone();
        let mut run = Run::on_new_thread(code, image, BUDGET)?;
        let size = vtable.trailer_offset.min(LARGEST_FUTURE);
        let cell = run.memory.allocate(size + 1024)?;
        // The first four bytes of the stage are its tag, and zero means that it has not finished.
        let future = vec![Some(RETURNED); size.saturating_sub(vtable.stage_offset + 4) as usize];
        run.memory.store_bytes(cell + vtable.stage_offset + 4, &future)?;
        run.memory.store_word(cell, NOTIFIED + 3 * ONE_REFERENCE)?;
        run.memory.store_word(cell + vtable.id_offset, MADE_UP_ID)?;
        run.call(vtable.poll, cell)?;

        let pointer = run.cpu.thread_pointer.ok_or(Stop::Unknown)?;
        while self.id_offset.is_none() {
            run.step()?;
            let stores = run.memory.accesses.iter().filter(|access| access.is_write);
            let of_id = stores.filter(|access| access.value == Some(MADE_UP_ID.into()));
            let mut places = of_id.map(|access| access.addr.wrapping_sub(pointer) as i64);
            self.id_offset = places.find(|offset| executable.tls.contains(offset));
        }
        let frames = std::iter::once(run.last).chain(run.callers());
        let extents = frames.filter_map(|address| executable.symbols.function_extent(address));
        self.pollers = extents.map(|extent| extent.start).collect();
        self.place = run_to_panic(&mut run, image, |name| {
            let path = plain_path(name);
            if !["tokio::", "core::", "std::", "alloc::"].iter().any(|own| path.starts_with(own)) {
                self.first_function.get_or_insert(path);
            }
        });
        let tag = pointer.wrapping_add_signed(self.id_offset.unwrap_or(0) - 8);
        self.has_tag = run.memory.load_word(tag)? == Some(1);
        Ok(())
    }
}

/// The file and line of the async function that panics next for having returned already.
pub fn run_to_panic(
    run: &mut Run<'_>,
    memory: &dyn Memory,
    mut entering: impl FnMut(&str),
) -> Option<(String, u32)> {
    loop {
        let Step::Entering(name) = run.step().ok()? else { continue };
        if !name.starts_with("core::panicking::") {
            entering(&name);
            continue;
        }
        let [first, _, third] = run.cpu.arguments();
        if name.ends_with("panic_const_async_fn_resumed") {
            return location(memory, first?);
        }
        // Before Rust 1.79 the message was an argument.
        let mut message = [0; 18];
        let is_it = memory.read(first?, &mut message) && &message == b"`async fn` resumed";
        return if is_it { location(memory, third?) } else { None };
    }
}

/// A `core::panic::Location`.
fn location(memory: &dyn Memory, addr: u64) -> Option<(String, u32)> {
    let word = |index: u64| memory.word(addr.wrapping_add(8 * index));
    let mut file = vec![0; word(1).filter(|&len| len <= LONGEST_PATH)? as usize];
    memory.read(word(0)?, &mut file).then_some(())?;
    Some((String::from_utf8_lossy(&file).into_owned(), word(2)? as u32))
}

/// Gives each vtable its future, and returns the distinct ones. `trials` are in the order of `vtables`.
pub fn name(
    executable: &Executable,
    image: &Image,
    vtables: &mut BTreeMap<u64, Vtable>,
    trials: &[Trial],
) -> Vec<FutureKind> {
    let types: Vec<_> = vtables.values().map(|it| future_type(executable, image, it)).collect();
    // The compiler keeps one of several functions that come out alike, under one of their names.
    let mut users = FxHashMap::default();
    for (found, trial) in types.iter().zip(trials) {
        let Some((function, _)) = found else { continue };
        let own = (&trial.place, &trial.first_function);
        let user = users.entry(*function).or_insert(Some(own));
        *user = user.filter(|&other| other == own);
    }

    let (mut futures, mut ids) = (Vec::new(), FxHashMap::default());
    for ((vtable, trial), found) in vtables.values_mut().zip(trials).zip(&types) {
        let name = match (found, &trial.first_function) {
            (Some((function, name)), _) if users[function].is_some() => inner_name(name),
            (_, Some(function)) => function.clone(),
            _ => "async block".into(),
        };
        let is_blocking = vtable.id_offset - vtable.scheduler_offset != 8
            || found.as_ref().is_some_and(|(_, name)| name.contains("::BlockingTask<"));
        let (place, id) = (trial.place.clone().filter(|_| !is_blocking), futures.len() as FutureId);
        vtable.future = *ids.entry((name.clone(), place.clone(), is_blocking)).or_insert(id);
        if vtable.future == id {
            futures.push(FutureKind { id, name, place, is_blocking });
        }
    }
    futures
}

/// With the function whose name spells it. Under v0 mangling `poll` itself does.
fn future_type(executable: &Executable, image: &Image, vtable: &Vtable) -> Option<(u64, String)> {
    const MARKERS: [&str; 3] = ["task::raw::poll::<", "task::core::Cell<", "task::core::Stage<"];
    const ON_THE_WAY: [&str; 3] =
        ["tokio::runtime::task::", "core::ptr::drop_in", "core::mem::drop"];
    const WIDEST: usize = 32;
    let spelt = |function: u64| {
        let name = executable.symbols.function(function)?;
        let (_, arguments) = MARKERS.iter().find_map(|marker| name.split_once(marker))?;
        let future = first_argument(arguments);
        future.contains("::").then(|| (function, future.to_owned()))
    };
    let is_on_the_way = |function: &u64| {
        let name = executable.symbols.function(*function).unwrap_or_default();
        ON_THE_WAY.iter().any(|start| name.starts_with(start))
    };
    let mut level = vec![vtable.dealloc];
    spelt(vtable.poll).or_else(|| {
        (0..DEEPEST_GLUE).find_map(|_| {
            let callees = level.iter().flat_map(|&function| executable.callees(function, image));
            level = callees.filter(is_on_the_way).take(WIDEST).collect();
            level.iter().find_map(|&function| spelt(function))
        })
    })
}

/// `svc::serve` for `Timeout<Pin<Box<svc::serve::{{closure}}>>>`.
fn inner_name(mut future: &str) -> String {
    while future.ends_with('>')
        && let Some((wrapper, arguments)) = future.split_once('<')
        && let inner = first_argument(arguments)
        && (inner.contains("closure") || ["::Pin", "::Box"].iter().any(|it| wrapper.ends_with(it)))
    {
        future = inner;
    }
    plain_path(future)
}

#[cfg(test)]
mod tests {
    use super::inner_name;

    #[test]
    fn a_future_is_named_for_the_async_code_inside_its_wrappers() {
        for (future, name) in [
            ("svc::serve::{{closure}}::{{closure}}", "svc::serve"),
            ("a::Timeout<core::pin::Pin<alloc::boxed::Box<svc::run<T>::{{closure}}>>>", "svc::run"),
            ("svc::run<a::B, fn() -> u8>::{closure#0}", "svc::run"),
            ("hyper::Connection<a::Io, b::Service>", "hyper::Connection"),
        ] {
            assert_eq!(inner_name(future), name);
        }
    }
}
