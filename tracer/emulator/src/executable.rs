//! The code that is run. It is taken from the file, since a process's own may have breakpoints in it.

use std::borrow::Cow;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracer_symbols::{Instructions, Landmarks, Outlines, Study, SymbolTable};

use super::builtins::Builtin;
use super::cpu::{self, Instruction};
use super::memory::Memory;
use super::run::Stop;

/// Instructions are decoded anew once this many are cached.
const MAX_CACHED: usize = 1 << 17;

/// The code of one binary, at the file's own addresses. It holds no open file, and may be sent to
/// another thread.
#[derive(Default)]
pub struct Executable {
    pub code_start: u64,
    pub code: Vec<u8>,
    /// The address just past its last static.
    pub end: u64,
    pub symbols: Arc<SymbolTable>,
    pub landmarks: Option<Arc<Landmarks>>,
    /// The slots that the dynamic linker fills, with the name of what each is for.
    pub imports: Vec<(u64, String)>,
    /// Where the initial values of thread-local variables are, and where each thread has them, from
    /// its thread pointer.
    pub tls_image: Range<u64>,
    pub tls: Range<i64>,
    /// A library's code finds them through these slots, each of which is for some offset among them. In
    /// the emulator they lie where an executable's would.
    pub tls_slots: FxHashMap<u64, i64>,
    pub needs_glibc: bool,
}

/// Where a process has put a library's thread-locals.
pub enum ThreadLocals {
    /// Each thread allocates them, and lists them under this number.
    OfModule(u16),
    /// They are this far from the thread pointer.
    At(i64),
}

/// A file's data, as it would be if it were loaded at its own addresses and not yet run.
#[derive(Default)]
pub struct Image {
    pub segments: Vec<(u64, Vec<u8>)>,
}

impl Image {
    /// The place and the value of each aligned word.
    pub fn placed_words(&self) -> impl Iterator<Item = (u64, u64)> {
        self.segments.iter().flat_map(|(start, bytes)| {
            let skipped = start.wrapping_neg() % 8;
            let (words, _) = bytes.get(skipped as usize..).unwrap_or_default().as_chunks();
            words.iter().enumerate().map(move |(index, word)| {
                (start.wrapping_add(skipped + 8 * index as u64), u64::from_le_bytes(*word))
            })
        })
    }

    pub fn set_word(&mut self, addr: u64, word: u64) {
        let place = self.segments.iter_mut().find_map(|(start, bytes)| {
            bytes.get_mut(usize::try_from(addr.checked_sub(*start)?).ok()?..)?.first_chunk_mut()
        });
        if let Some(place) = place {
            *place = word.to_le_bytes();
        }
    }
}

impl Memory for Image {
    /// Whatever no segment has reads as zeros, as `.bss` does.
    fn read(&self, addr: u64, bytes: &mut [u8]) -> bool {
        bytes.fill(0);
        for (start, segment) in &self.segments {
            let from = segment.get(addr.saturating_sub(*start) as usize..).unwrap_or_default();
            let into = bytes.get_mut(start.saturating_sub(addr) as usize..).unwrap_or_default();
            let len = from.len().min(into.len());
            into[..len].copy_from_slice(&from[..len]);
        }
        true
    }
}

impl Executable {
    pub fn code_at(&self, address: u64) -> Option<&[u8]> {
        let offset = usize::try_from(address.checked_sub(self.code_start)?).ok()?;
        self.code.get(offset..).filter(|rest| !rest.is_empty())
    }

    /// Whether it is a Rust program in which no panic can unwind. In a static one that cannot be told.
    pub fn aborts_on_panic(&self) -> bool {
        let imports = |wanted| self.imports.iter().any(|(_, name)| name == wanted);
        // std walks stacks for backtraces in any case.
        imports("_Unwind_Backtrace") && !imports("_Unwind_RaiseException")
    }

    /// For a library that a process has loaded at `bias`. `None` until the loader has said where they are.
    pub fn thread_locals(&self, bias: u64, memory: &impl Memory) -> Option<ThreadLocals> {
        /// A descriptor's argument is either an offset or a pointer, and no pointer is this small.
        const MAX_OFFSET: u64 = 1 << 22;
        let (slot, &offset) = self.tls_slots.iter().min()?;
        let [first, second] = memory.words(slot.wrapping_add(bias))?;
        let module = match (cpu::HAS_TLS_DESCRIPTORS, second) {
            (false, _) => first,
            (true, 1..MAX_OFFSET) => {
                return Some(ThreadLocals::At((second as i64).wrapping_sub(offset)));
            }
            (true, _) => memory.word(second)?,
        };
        module.try_into().ok().filter(|&module| module != 0).map(ThreadLocals::OfModule)
    }

    /// What can be learnt by reading its code. `None` unless it has Rust in it.
    pub fn study<'a>(&'a self, outlines: &'a Outlines) -> Option<Study<'a>> {
        Some(Study {
            landmarks: self.landmarks.as_ref()?,
            symbols: &self.symbols,
            outlines,
            code: self,
        })
    }

    /// The name of the function that begins at `address`, if one does. Without a symbol it is what can
    /// be [inferred](Study::path), and may be empty.
    fn function_at(&self, address: u64, outlines: &Outlines) -> Option<String> {
        self.symbols.function_extent(address).filter(|extent| extent.start == address)?;
        let inferred = || Some(self.study(outlines)?.path(address).unwrap_or_default());
        self.symbols.function(address).or_else(inferred)
    }
}

impl Instructions for Executable {
    fn read(&self, range: Range<u64>) -> Option<Cow<'_, [u8]>> {
        let len = usize::try_from(range.end - range.start).ok()?;
        self.code_at(range.start)?.get(..len).map(Cow::Borrowed)
    }
}

/// An executable at the place where a process has it, with any libraries that a run may enter.
pub struct Loaded {
    pub executable: Arc<Executable>,
    /// What is added to the file's addresses.
    pub bias: u64,
    /// The linked libraries, each with its own bias.
    libraries: Vec<(Arc<Executable>, u64)>,
    /// By the bias of the binary that they are of.
    outlines: FxHashMap<u64, Outlines>,
    /// Where the imports lead in this process.
    imports: FxHashMap<u64, Function>,
    cache: FxHashMap<u64, (Instruction, Option<Function>)>,
}

#[derive(Clone)]
pub(super) struct Function {
    pub name: Rc<str>,
    pub builtin: Option<Builtin>,
}

impl Function {
    fn named(name: &str) -> Self {
        Self { name: name.into(), builtin: Builtin::named(name) }
    }
}

fn resolve_imports(
    executable: &Executable,
    bias: u64,
    memory: &impl Memory,
) -> impl Iterator<Item = (u64, Function)> {
    executable.imports.iter().filter_map(move |(slot, name)| {
        Some((memory.word(slot.wrapping_add(bias))?, Function::named(name)))
    })
}

/// The binary that has code at `addr`, and that address in its own terms.
#[inline]
fn locate<'a>(
    first: (&'a Arc<Executable>, u64),
    libraries: &'a [(Arc<Executable>, u64)],
    addr: u64,
) -> Option<(&'a Executable, u64)> {
    let all = std::iter::once(first).chain(libraries.iter().map(|(code, bias)| (code, *bias)));
    all.map(|(executable, bias)| (&**executable, addr.wrapping_sub(bias)))
        .find(|(executable, address)| executable.code_at(*address).is_some())
}

impl Loaded {
    pub fn new(executable: Arc<Executable>, bias: u64, memory: &impl Memory) -> Self {
        let imports = resolve_imports(&executable, bias, memory).collect();
        let (libraries, outlines, cache) = Default::default();
        Self { executable, bias, libraries, outlines, imports, cache }
    }

    /// Lets runs go on into a library, such as std under `prefer-dynamic`. Its thread-locals are not set up.
    pub fn link(&mut self, library: Arc<Executable>, bias: u64, memory: &impl Memory) {
        self.imports.extend(resolve_imports(&library, bias, memory));
        self.libraries.push((library, bias));
    }

    /// Whether `addr` is among the executable's own code, constants and statics.
    pub fn contains(&self, addr: u64) -> bool {
        addr.wrapping_sub(self.bias) < self.executable.end
    }

    pub fn has_code_at(&self, addr: u64) -> bool {
        locate((&self.executable, self.bias), &self.libraries, addr).is_some()
    }

    /// The name of the function that begins at `addr`, as a run would give it.
    pub fn function_at(&mut self, addr: u64) -> Option<Rc<str>> {
        Some(self.fetch(addr).ok()?.1.as_ref()?.name.clone())
    }

    /// As [`Study::past_check`].
    pub(super) fn past_check(&mut self, addr: u64) -> Option<u64> {
        let (executable, address) = locate((&self.executable, self.bias), &self.libraries, addr)?;
        let bias = addr.wrapping_sub(address);
        let study = executable.study(self.outlines.entry(bias).or_default())?;
        Some(study.past_check(address)?.wrapping_add(bias))
    }

    pub(super) fn import(&self, addr: u64) -> Option<&Function> {
        self.imports.get(&addr)
    }

    /// The instruction at `addr`, and the function that begins with it, if one does.
    #[inline]
    pub(super) fn fetch(&mut self, addr: u64) -> Result<&(Instruction, Option<Function>), Stop> {
        if self.cache.len() >= MAX_CACHED {
            self.cache.clear();
        }
        Ok(match self.cache.entry(addr) {
            std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
            std::collections::hash_map::Entry::Vacant(place) => {
                let found = locate((&self.executable, self.bias), &self.libraries, addr);
                let (executable, address) = found.ok_or(Stop::Fault)?;
                let code = executable.code_at(address).ok_or(Stop::Fault)?;
                let outlines = self.outlines.entry(addr.wrapping_sub(address)).or_default();
                let name = executable.function_at(address, outlines);
                place.insert((cpu::decode(code, addr), name.as_deref().map(Function::named)))
            }
        })
    }
}
