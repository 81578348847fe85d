//! Which binaries have async tasks. Each is read once, and the backend is told of it.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_ebpf::tokio::{ContextLayout, executable_key, library_key};
use tracer_record::{ModuleId, Pid};
use tracer_symbols::{ProgramFile, Symbolizer};

use crate::ebpf::uprobes;
use crate::runtimes::tokio::{Hidden, Program};
use crate::{Order, Orders};

/// How many words of a command are tried as the names of programs.
const MAX_WORDS: usize = 16;

pub struct Programs {
    orders: Orders,
    wants_polls: bool,
    known: FxHashMap<ModuleId, Result<Arc<Program>, Hidden>>,
    /// What the backend has been told.
    layouts: FxHashMap<u64, ContextLayout>,
    probed: FxHashSet<(Pid, u64)>,
}

impl Programs {
    pub fn new(orders: Orders, wants_polls: bool) -> Self {
        let (known, layouts, probed) = Default::default();
        Self { orders, wants_polls, known, layouts, probed }
    }

    /// Process `pid` is running `file`, or may be about to. `path` leads to it, if its polls may be probed.
    /// `None` if it has no tasks.
    pub fn prepare(
        &mut self,
        pid: Pid,
        file: &ProgramFile,
        path: Option<&Path>,
    ) -> Option<Result<Arc<Program>, Hidden>> {
        let program = match self.known.get(&file.binary.id) {
            Some(known) => known.clone(),
            None => {
                let program = Program::of(file)?.map(Arc::new);
                self.known.insert(file.binary.id, program.clone());
                program
            }
        };
        if let (Ok(program), Some(metadata)) = (&program, file.metadata()) {
            let key = executable_key(metadata.ino(), metadata.len());
            let layout = Some(program.layout).filter(|_| !program.is_library());
            if layout.is_some_and(|layout| self.layouts.insert(key, layout) != Some(layout)) {
                self.orders.give(Order::Layout(key, program.layout));
            }
            if let Some(path) = path.filter(|_| self.wants_polls)
                && self.probed.insert((pid, key))
            {
                if !program.shows_spawns() {
                    log::info!("--polls shows no spawns in a binary without symbols");
                }
                let in_file = |(address, step)| Some((file.binary.offset_of(address)?, step));
                let sites = program
                    .probe_sites()
                    .into_iter()
                    .flat_map(|site| uprobes::safe_sites(&program.executable, site));
                let sites = sites.filter_map(in_file).collect();
                self.orders.give(Order::Polls { pid, path: path.into(), sites });
            }
        }
        Some(program)
    }

    /// Tells the backend of the library that has the process's tokio of this `index`, or that it is gone.
    pub fn set_library(&self, pid: Pid, index: usize, layout: Option<ContextLayout>) {
        self.orders.give(Order::Layout(library_key(pid, index), layout.unwrap_or_default()));
    }

    pub fn expire(&mut self, symbolizer: &Symbolizer) {
        self.known.retain(|&id, _| symbolizer.keeps(id));
    }

    pub fn process_gone(&mut self, pid: Pid) {
        self.probed.retain(|&(probed, _)| probed != pid);
    }

    pub fn of_module(&self, id: ModuleId) -> Option<&Arc<Program>> {
        self.known.get(&id)?.as_ref().ok()
    }
}

/// The files that a command names, as in `taskset 1 ./server` or `sh -c './server >log'`. Reading one
/// only at its exec would miss the tasks of its first milliseconds.
pub fn named_in(argv: &[OsString]) -> impl Iterator<Item = PathBuf> {
    let words = argv.iter().skip(1).filter_map(|arg| arg.to_str()).flat_map(str::split_whitespace);
    let paths = words.filter(|word| word.contains('/')).take(MAX_WORDS).map(PathBuf::from);
    paths.filter(|path| {
        path.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0)
    })
}
