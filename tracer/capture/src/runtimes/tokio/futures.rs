//! Finds where each kind of future is written, with no debug information.
//!
//! An async function that is polled after it has returned panics with its own file and line, so we
//! have the emulator do just that.

use tracer_ebpf::tokio::{NOTIFIED, ONE_REFERENCE};
use tracer_emulator::{Image, Loaded, Memory, Run, Step, Stop};
use tracer_record::code_names::plain_path;

use super::program::Vtable;

/// The state of an async function that has returned. Those from 3 up are its awaits.
pub const RETURNED: u8 = 1;
pub const FIRST_AWAIT: u8 = 3;

const BUDGET: u64 = 5000;
const MADE_UP_ID: u64 = 0x7a5c_1d7a_5c1d;
const LARGEST_FUTURE: u64 = 256 << 10;
const LONGEST_PATH: u64 = 1024;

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
    pub first_function: Option<String>,
    /// The functions that were entered after that.
    pub entered: Vec<u64>,
    pub place: Option<(String, u32)>,
}

impl Trial {
    pub fn run(code: &mut Loaded, image: &Image, vtable: &Vtable) -> Self {
        // Later releases put a tag of four bytes before the future. In 1.38 the compiler chooses: the tag
        // may be longer, or be some value that the future's own bytes cannot have.
        const TAG_BYTES: [u64; 3] = [4, 8, 0];
        for tag_bytes in TAG_BYTES {
            let mut trial = Self::default();
            // However it ends, what was seen until then stands.
            let _ = trial.poll(code, image, vtable, tag_bytes);
            if trial.id_offset.is_some() {
                return trial;
            }
        }
        Self::default()
    }

    fn poll(
        &mut self,
        code: &mut Loaded,
        image: &Image,
        vtable: &Vtable,
        tag_bytes: u64,
    ) -> Result<(), Stop> {
        let executable = code.executable.clone();
        let mut run = Run::on_new_thread(code, image, BUDGET)?;
        let size = vtable.trailer_offset.min(LARGEST_FUTURE);
        let cell = run.memory.allocate(size + 1024)?;
        // A tag of zero means that it has not finished.
        let future =
            vec![Some(RETURNED); size.saturating_sub(vtable.stage_offset + tag_bytes) as usize];
        run.memory.store_bytes(cell + vtable.stage_offset + tag_bytes, &future)?;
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
        self.place = run_to_panic(&mut run, image, |function| {
            self.entered.push(function);
            let Some(path) = executable.symbols.function(function).map(|name| plain_path(&name))
            else {
                return;
            };
            if !["tokio::", "core::", "std::", "alloc::"].iter().any(|own| path.starts_with(own)) {
                self.first_function.get_or_insert(path);
            }
        });
        if let (Some((file, _)), Some(landmarks)) = (&mut self.place, &executable.landmarks) {
            landmarks.normalise(file);
        }
        let tag = pointer.wrapping_add_signed(self.id_offset.unwrap_or(0) - 8);
        self.has_tag = run.memory.load_word(tag)? == Some(1);
        Ok(())
    }
}

/// The file and line of the async function that panics next for having returned already. `entering` is
/// given each function on the way.
pub fn run_to_panic(
    run: &mut Run<'_>,
    memory: &dyn Memory,
    mut entering: impl FnMut(u64),
) -> Option<(String, u32)> {
    loop {
        let (name, [first, _, third]) = match run.step().ok()? {
            Step::Entering(name) => (name, run.cpu.arguments()),
            // Under `prefer-dynamic` that function is outside the executable.
            Step::Skipped(Some(name), arguments) => (name, arguments),
            _ => continue,
        };
        if name.ends_with("panic_const_async_fn_resumed") {
            return location(memory, first?);
        }
        // Before Rust 1.79 the message was an argument.
        let mut message = [0; 18];
        let has_message = first.is_some_and(|text| memory.read(text, &mut message));
        if has_message && &message == b"`async fn` resumed" {
            return location(memory, third?);
        }
        if name.starts_with("core::panicking::") || name.ends_with("panic_with_hook") {
            return None;
        }
        entering(run.cpu.ip);
    }
}

/// A `core::panic::Location`.
fn location(memory: &dyn Memory, addr: u64) -> Option<(String, u32)> {
    let word = |index: u64| memory.word(addr.wrapping_add(8 * index));
    let mut file = vec![0; word(1).filter(|&len| len <= LONGEST_PATH)? as usize];
    memory.read(word(0)?, &mut file).then_some(())?;
    Some((String::from_utf8_lossy(&file).into_owned(), word(2)? as u32))
}
