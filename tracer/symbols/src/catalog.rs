//! Gives each distinct stack an id, and defines it, its modules and its names only once.

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use tracer_record::code_names::{file_name, is_libc};
use tracer_record::{CodeAddress, Fact, ModuleId, SourceFrame, StackId, Tid};

use super::perf_map::PerfMap;
use super::unwind::Unwound;

/// Past any of these bounds the catalog forgets everything, and defines it anew as it comes up. That
/// bounds every reader too.
const MAX_STACKS: usize = 1 << 16;
const MAX_SYMBOLS: usize = 1 << 18;
const MAX_MODULES: usize = 1 << 12;
/// The catalog also starts over once this many stacks pass through binaries that are gone, as after a
/// service's update.
const MAX_STALE_STACKS: usize = 1 << 10;

#[derive(Default)]
pub struct Catalog {
    /// The known stacks, indexed by whether they have lines and then by whether they are cut.
    stacks: [[FxHashMap<Vec<CodeAddress>, StackId>; 2]; 2],
    stack_count: usize,
    stale_count: usize,
    /// The addresses that have been named, and whether each was named with its lines.
    symbols: FxHashMap<CodeAddress, bool>,
    modules: FxHashSet<ModuleId>,
    /// Ids are not used again, so a reader that has missed a definition cannot take an old one for it.
    next_id: StackId,
    /// A limit below [`MAX_STACKS`].
    pub max_stacks: Option<usize>,
}

impl Catalog {
    /// Returns the id of `stack`, and first emits whatever of it is not yet defined. Its files are
    /// found through the thread `tid`, which has them mapped.
    pub fn define(
        &mut self,
        stack: &Unwound,
        tid: Tid,
        with_lines: bool,
        perf_map: Option<&PerfMap>,
        emit: &mut impl FnMut(Fact<'_>) -> Result<()>,
    ) -> Result<StackId> {
        let (lines, cut) = (usize::from(with_lines), usize::from(stack.is_cut));
        if let Some(&id) = self.stacks[lines][cut].get(&stack.addresses) {
            return Ok(id);
        }
        if self.is_full() {
            *self = Self { next_id: self.next_id, max_stacks: self.max_stacks, ..Self::default() };
            emit(Fact::ForgetStacks)?;
        }
        for (&address, mapping) in stack.addresses.iter().zip(&stack.mappings) {
            if let Some(perf_map) = perf_map.filter(|perf_map| perf_map.id == address.module) {
                self.define_compiled(address, perf_map, emit)?;
            }
            let Some((mapping, binary)) =
                mapping.as_ref().and_then(|mapping| mapping.with_binary())
            else {
                continue;
            };
            if self.modules.insert(binary.id) {
                emit(Fact::Module {
                    id: binary.id,
                    path: &binary.path,
                    build_id: &binary.build_id,
                    dependencies: binary.dependencies(),
                })?;
            }
            let is_named =
                self.symbols.get(&address).is_some_and(|&had_lines| had_lines || !with_lines);
            if !is_named {
                self.symbols.insert(address, with_lines);
                // The lines of libc and its loader say nothing of the program, and take long to unpack.
                let path = String::from_utf8_lossy(&binary.path);
                if with_lines && !is_libc(&path) && !file_name(&path).starts_with("ld-linux") {
                    binary.load_lines(tid, mapping.file());
                }
                let frames = binary.frames(address.offset, with_lines);
                let inferred = binary.infer(address.offset, &frames, tid, mapping.file());
                emit(Fact::Symbol { address, frames, inferred })?;
            }
        }
        let id = self.next_id;
        self.next_id = id.wrapping_add(1);
        self.stack_count += 1;
        self.stacks[lines][cut].insert(stack.addresses.clone(), id);
        emit(Fact::Stack { id, addresses: stack.addresses.clone(), is_cut: stack.is_cut })?;
        Ok(id)
    }

    fn define_compiled(
        &mut self,
        address: CodeAddress,
        map: &PerfMap,
        emit: &mut impl FnMut(Fact<'_>) -> Result<()>,
    ) -> Result<()> {
        if self.modules.insert(map.id) {
            emit(Fact::Module {
                id: map.id,
                path: &map.path,
                build_id: &[],
                dependencies: Vec::new(),
            })?;
        }
        if self.symbols.insert(address, true).is_none() {
            let frame = SourceFrame {
                function: map.function(address.offset).map(String::from),
                ..SourceFrame::default()
            };
            emit(Fact::Symbol { address, frames: vec![frame], inferred: None })?;
        }
        Ok(())
    }

    /// No stack will pass through these modules again. Every reader still holds those that did.
    pub fn retire(&mut self, modules: &[ModuleId]) {
        if !modules.iter().any(|id| self.modules.contains(id)) {
            return;
        }
        let is_stale = |stack: &[CodeAddress]| stack.iter().any(|it| modules.contains(&it.module));
        for stacks in self.stacks.iter_mut().flatten() {
            self.stale_count += stacks.extract_if(|stack, _| is_stale(stack)).count();
        }
    }

    fn is_full(&self) -> bool {
        self.stack_count >= self.max_stacks.map_or(MAX_STACKS, |it| it.min(MAX_STACKS))
            || self.stale_count >= MAX_STALE_STACKS
            || self.symbols.len() >= MAX_SYMBOLS
            || self.modules.len() >= MAX_MODULES
    }
}
