//! Puts the modules, names and stacks that Records define together into backtraces.

use std::rc::Rc;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use tracer_record::{CodeAddress, Fact, Inferred, ModuleId, SourceFrame, StackId, Tid};

use super::backtrace::Backtrace;
use super::frame::Frame;
use super::snapshot::Names;
use super::symbol::Place;

#[derive(Default)]
pub struct Stacks {
    modules: FxHashMap<ModuleId, Module>,
    symbols: FxHashMap<CodeAddress, Symbol>,
    stacks: FxHashMap<StackId, Stack>,
    /// The stack of this thread's next event, which is the next of any thread.
    next: Option<(Tid, StackId)>,
}

struct Module {
    path: Rc<str>,
    build_id: Vec<u8>,
    dependencies: Vec<String>,
    /// It was first seen in a process that was launched or attached to.
    is_commands: bool,
    /// The best that any of its addresses has had.
    names: Names,
}

struct Symbol {
    /// Many stacks share each of these.
    frames: Vec<Rc<Frame>>,
    /// How many of them, from the outermost on, are as a symbol or a line table has them.
    read: usize,
    inferred: Option<Box<Inferred>>,
}

struct Stack {
    addresses: Vec<CodeAddress>,
    backtrace: Rc<Backtrace>,
}

impl Stacks {
    pub fn define_module(
        &mut self,
        id: ModuleId,
        path: &[u8],
        build_id: &[u8],
        dependencies: &[String],
        is_commands: bool,
    ) {
        let path = String::from_utf8_lossy(path).into();
        self.modules.insert(
            id,
            Module {
                path,
                build_id: build_id.into(),
                dependencies: dependencies.into(),
                is_commands,
                names: Names::Missing,
            },
        );
    }

    pub fn define_symbol(
        &mut self,
        address: CodeAddress,
        names: &[SourceFrame],
        inferred: Option<&Inferred>,
    ) {
        let frames = self.place(address).frames(names, inferred);
        if let Some(module) = self.modules.get_mut(&address.module) {
            if frames.iter().any(|frame| frame.is_rust() && !frame.is_inferred) {
                module.names = Names::Symbols;
            } else if inferred.is_some() {
                module.names = module.names.min(Names::Inferred);
            }
        }
        if !frames.is_empty() {
            let inferred = inferred.cloned().map(Box::new);
            self.symbols.insert(address, Symbol { frames, read: names.len(), inferred });
        }
    }

    pub fn define_stack(&mut self, id: StackId, addresses: &[CodeAddress], is_cut: bool) {
        let mut frames = Vec::new();
        for &address in addresses {
            match self.symbols.get(&address) {
                Some(symbol) => frames.extend_from_slice(&symbol.frames),
                None => frames.push(self.place(address).nameless()),
            }
        }
        let backtrace = Rc::new(Backtrace::new(frames, is_cut));
        self.stacks.insert(id, Stack { addresses: addresses.into(), backtrace });
    }

    fn place(&self, CodeAddress { module, offset }: CodeAddress) -> Place<'_> {
        let module = self.modules.get(&module);
        let dependencies = module.map_or(&[][..], |module| &module.dependencies);
        Place { module: module.map(|module| &module.path), dependencies, offset }
    }

    /// Of the command's Rust binaries that stacks have passed through, this goes by the worst. A binary
    /// is known for Rust by the paths of crates in it, which std alone brings some of.
    pub fn names_of_command(&self) -> Names {
        let is_rust = |module: &&Module| module.is_commands && !module.dependencies.is_empty();
        self.modules.values().filter(is_rust).map(|module| module.names).max().unwrap_or_default()
    }

    /// A stack that something still refers to stays, so that a summary can give it to an old wait.
    pub fn forget_all(&mut self) {
        self.stacks.retain(|_, stack| Rc::strong_count(&stack.backtrace) > 1);
        let kept: FxHashSet<_> = self.stacks.values().flat_map(|it| &it.addresses).collect();
        let modules: FxHashSet<_> = kept.iter().map(|address| address.module).collect();
        self.symbols.retain(|address, _| kept.contains(address));
        self.modules.retain(|id, _| modules.contains(id));
        self.next = None;
    }

    pub fn set_next(&mut self, tid: Tid, id: StackId) {
        self.next = Some((tid, id));
    }

    /// After a loss, the event that the stack was for may be gone.
    pub fn forget_next(&mut self) {
        self.next = None;
    }

    /// The backtrace of the thread's present event, if it has one.
    #[inline]
    pub fn take(&mut self, tid: Tid) -> Option<Rc<Backtrace>> {
        let (_, id) = self.next.take_if(|(owner, _)| *owner == tid)?;
        self.get(id)
    }

    pub fn get(&self, id: StackId) -> Option<Rc<Backtrace>> {
        self.stacks.get(&id).map(|stack| stack.backtrace.clone())
    }

    pub fn pending(&self) -> Option<(Tid, StackId)> {
        self.next
    }

    /// Defines everything again. Returns the id of each backtrace.
    pub fn summarize(
        &self,
        mut emit: impl FnMut(Fact<'_>) -> Result<()>,
    ) -> Result<FxHashMap<*const Backtrace, StackId>> {
        for (&id, Module { path, build_id, dependencies, .. }) in &self.modules {
            emit(Fact::Module {
                id,
                path: path.as_bytes(),
                build_id,
                dependencies: dependencies.clone(),
            })?;
        }
        for (&address, Symbol { frames, read, inferred }) in &self.symbols {
            let name = |frame: &Rc<Frame>| match Frame::clone(frame) {
                Frame { is_inferred: true, .. } => SourceFrame::default(),
                Frame { function, file, line, .. } => SourceFrame { function, file, line },
            };
            let frames = frames[frames.len() - read..].iter().map(name).collect();
            emit(Fact::Symbol { address, frames, inferred: inferred.clone() })?;
        }
        let mut ids = FxHashMap::default();
        for (&id, Stack { addresses, backtrace }) in &self.stacks {
            emit(Fact::Stack { id, addresses: addresses.clone(), is_cut: backtrace.is_cut })?;
            ids.insert(Rc::as_ptr(backtrace), id);
        }
        Ok(ids)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stack_that_is_still_in_use_outlasts_forgetting() {
        let mut stacks = Stacks::default();
        for id in [1, 2] {
            let address = CodeAddress { module: id, offset: 0 };
            stacks.define_module(id, b"/app", &[], &[], true);
            stacks.define_symbol(address, &[SourceFrame::default()], None);
            stacks.define_stack(id, &[address], false);
        }
        let in_use = stacks.get(1).unwrap();
        stacks.forget_all();
        let mut definitions = 0;
        let ids = stacks
            .summarize(|_| {
                definitions += 1;
                Ok(())
            })
            .unwrap();
        assert_eq!((definitions, Vec::from_iter(ids)), (3, vec![(Rc::as_ptr(&in_use), 1)]));
    }
}
