//! Puts the modules, names and stacks that Records define together into backtraces.

use std::rc::Rc;

use anyhow::Result;
use rustc_hash::FxHashMap;
use tracer_record::{CodeAddress, Fact, ModuleId, SourceFrame, StackId, Tid};

use super::backtrace::Backtrace;
use super::frame::Frame;

#[derive(Default)]
pub struct Stacks {
    modules: FxHashMap<ModuleId, Module>,
    /// Many stacks share each of these frames.
    symbols: FxHashMap<CodeAddress, Vec<Rc<Frame>>>,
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
    has_rust_names: bool,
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
                has_rust_names: false,
            },
        );
    }

    pub fn define_symbol(&mut self, address: CodeAddress, names: &[SourceFrame]) {
        let frame = |(index, name): (usize, &SourceFrame)| {
            Rc::new(self.frame(address, name.clone(), index + 1 < names.len()))
        };
        let frames: Vec<_> = names.iter().enumerate().map(frame).collect();
        if frames.iter().any(|frame| frame.is_rust())
            && let Some(module) = self.modules.get_mut(&address.module)
        {
            module.has_rust_names = true;
        }
        if !frames.is_empty() {
            self.symbols.insert(address, frames);
        }
    }

    pub fn define_stack(&mut self, id: StackId, addresses: &[CodeAddress], is_cut: bool) {
        let mut frames = Vec::new();
        for &address in addresses {
            match self.symbols.get(&address) {
                Some(named) => frames.extend_from_slice(named),
                None => frames.push(Rc::new(self.frame(address, SourceFrame::default(), false))),
            }
        }
        let backtrace = Rc::new(Backtrace::new(frames, is_cut));
        self.stacks.insert(id, Stack { addresses: addresses.into(), backtrace });
    }

    fn frame(&self, address: CodeAddress, name: SourceFrame, inlined: bool) -> Frame {
        let module = self.modules.get(&address.module);
        let dependencies = module.map_or(&[][..], |module| &module.dependencies);
        Frame::new(
            module.map(|module| module.path.clone()),
            address.offset,
            name,
            inlined,
            dependencies,
        )
    }

    /// Whether stacks have passed through Rust code of the command's that has no symbols. A binary is
    /// known for Rust by the paths of crates in it, which std alone brings some of.
    pub fn has_stripped_command(&self) -> bool {
        let is_stripped = |it: &Module| !it.dependencies.is_empty() && !it.has_rust_names;
        self.modules.values().any(|module| module.is_commands && is_stripped(module))
    }

    pub fn forget_all(&mut self) {
        *self = Self::default();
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
        for (&address, frames) in &self.symbols {
            let name = |frame: &Rc<Frame>| {
                let Frame { function, file, line, .. } = Frame::clone(frame);
                SourceFrame { function, file, line }
            };
            emit(Fact::Symbol { address, frames: frames.iter().map(name).collect() })?;
        }
        let mut ids = FxHashMap::default();
        for (&id, Stack { addresses, backtrace }) in &self.stacks {
            emit(Fact::Stack { id, addresses: addresses.clone(), is_cut: backtrace.is_cut })?;
            ids.insert(Rc::as_ptr(backtrace), id);
        }
        Ok(ids)
    }
}
