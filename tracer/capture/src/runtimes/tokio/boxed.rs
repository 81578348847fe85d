//! Names the futures that are spawned as `Box<dyn Future>`.
//!
//! All of those share one vtable of tokio's. What tells them apart is the vtable of the box, which leads
//! to the future's own `poll`. A binary has too many vtables to study, so each is named when it is met.

use std::sync::{Mutex, PoisonError};

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_emulator::{Executable, Image, Memory};
use tracer_record::code_names::plain_path;
use tracer_record::source_path::Origin;
use tracer_record::{FutureId, FutureKind};
use tracer_symbols::Outlines;

use super::Program;

/// A box with a few wrappers around it, such as a span, takes no more of a task than this.
pub const MAX_BOXED_BYTES: u64 = 256;
const MAX_FUNCTIONS: usize = 1 << 14;

#[derive(Default)]
pub struct BoxedFutures(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// `None` for a function that is not the program's own.
    by_poll: FxHashMap<u64, Option<FutureId>>,
    /// Their ids follow those of [`Program::futures`].
    kinds: Vec<FutureKind>,
}

/// A trait object's vtable has its drop glue, size and alignment, and then its methods.
fn first_method(memory: &impl Memory, vtable: u64) -> Option<u64> {
    let [_, _, alignment, method] = memory.words(vtable)?;
    alignment.is_power_of_two().then_some(method)
}

/// The first method of each vtable in a binary, which for a future is its `poll`.
pub(super) fn polls(executable: &Executable, image: &Image) -> FxHashSet<u64> {
    let methods = image.placed_words().filter(|&(_, word)| executable.code_at(word).is_some());
    methods.filter_map(|(addr, _)| first_method(image, addr.wrapping_sub(3 * 8))).collect()
}

impl Program {
    pub fn future(&self, id: FutureId) -> Option<FutureKind> {
        let Some(index) = (id as usize).checked_sub(self.futures.len()) else {
            return self.futures.get(id as usize).cloned();
        };
        self.boxed.0.lock().unwrap_or_else(PoisonError::into_inner).kinds.get(index).cloned()
    }

    /// The future in a box whose vtable is among a task's `words`.
    pub(super) fn future_in_box(
        &self,
        memory: &impl Memory,
        bias: u64,
        words: impl Iterator<Item = u64>,
    ) -> Option<FutureId> {
        words.filter(|word| word.wrapping_sub(bias) < self.executable.end).find_map(|vtable| {
            self.future_polled_by(first_method(memory, vtable)?.wrapping_sub(bias))
        })
    }

    /// What a thread blocks on goes by the innermost of these `functions` of its stack that is the program's own.
    pub fn future_in_block_on(&self, functions: impl Iterator<Item = u64>) -> FutureId {
        let has_name = |&function: &u64| {
            self.executable.symbols.function(function).is_none_or(|it| self.own_code.has(&it))
        };
        functions
            .filter(has_name)
            .find_map(|function| self.future_polled_by(function))
            .unwrap_or_else(|| {
                let kinds = &mut self.boxed.0.lock().unwrap_or_else(PoisonError::into_inner).kinds;
                self.id_among(kinds, "block_on".into(), None)
            })
    }

    fn id_among(
        &self,
        kinds: &mut Vec<FutureKind>,
        name: String,
        place: Option<(String, u32)>,
    ) -> FutureId {
        let known = kinds.iter().position(|kind| (&kind.name, &kind.place) == (&name, &place));
        let id = (self.futures.len() + known.unwrap_or(kinds.len())) as FutureId;
        kinds.extend(known.is_none().then_some(FutureKind { id, name, place, is_blocking: false }));
        id
    }

    /// The future of the program's own whose `poll` begins at `function`.
    pub(super) fn future_polled_by(&self, function: u64) -> Option<FutureId> {
        let Known { by_poll, kinds } =
            &mut *self.boxed.0.lock().unwrap_or_else(PoisonError::into_inner);
        if by_poll.len() >= MAX_FUNCTIONS {
            return *by_poll.get(&function)?;
        }
        *by_poll.entry(function).or_insert_with(|| {
            let outlines = Outlines::default();
            let study = self.executable.study(&outlines)?;
            let symbol = study.symbols.function(function).filter(|name| self.own_code.has(name));
            let place = study.async_place(function).map(|(file, line)| (file.into(), line));
            let label = || {
                self.own_code
                    .label(&study, place.as_ref(), &[function])
                    .filter(|it| it.1 == Origin::Own)
            };
            let name = symbol.map(|name| plain_path(&name)).or_else(|| Some(label()?.0))?;
            Some(self.id_among(kinds, name, place))
        })
    }
}
