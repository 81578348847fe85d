//! What one executable says of its tokio: the vtables, and where a thread keeps the running task's id.
//!
//! That place is not assumed. A made-up task is polled in the emulator, and we see where its id goes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};
use tracer_ebpf::tokio::{BYTES_AFTER_ID, ContextLayout, NOT_ENTERED, are_task_offsets};
use tracer_ebpf::wire::TaskStep;
use tracer_emulator::{Executable, Image, Loaded, Memory, ThreadLocals, first_cheap_probe_site};
use tracer_record::code_names::{file_name, plain_path};
use tracer_record::{FutureId, FutureKind};
use tracer_symbols::{Outlines, ProgramFile, SymbolTable};

use super::boxed::{self, BoxedFutures};
use super::futures::Trial;
use super::names;
use super::own_code::OwnCode;

const MAX_VTABLES: usize = 1 << 14;
/// Earlier releases differ in their vtables, their thread-local or their lists of tasks.
const OLDEST_SUPPORTED_RELEASE: [u32; 2] = [1, 38];

/// What one binary says of its tokio, at the file's own addresses.
#[derive(Clone)]
pub struct Program {
    /// The runtime's name, such as `tokio 1.47.1`.
    pub name: String,
    pub executable: Arc<Executable>,
    pub layout: ContextLayout,
    pub vtables: FxHashMap<u64, Vtable>,
    /// By [`FutureId`].
    pub(super) futures: Vec<FutureKind>,
    pub(super) boxed: Arc<BoxedFutures>,
    pub(super) own_code: OwnCode,
    pub has_local_sets: bool,
    /// The functions that poll only one kind of future, by where they begin.
    pollers: FxHashMap<u64, Option<Vtable>>,
    /// The functions through which a `Box<dyn Future>` may be polled.
    box_polls: Arc<FxHashSet<u64>>,
    /// The functions that a new task passes through, with whether it is an argument or the result.
    binders: Vec<(u64, u64)>,
}

#[derive(Clone, Copy)]
pub struct Vtable {
    pub poll: u64,
    pub schedule: u64,
    pub dealloc: u64,
    pub trailer_offset: u64,
    pub scheduler_offset: u64,
    pub id_offset: u64,
    /// Where the future begins, with the tag that says that it has not finished.
    pub stage_offset: u64,
    pub future: FutureId,
    /// Each of its tasks may have a future of its own, in a box.
    pub may_be_boxed: bool,
}

/// A program has tokio, and we cannot see its tasks.
#[derive(Clone)]
pub struct Hidden {
    pub why: String,
}

impl Program {
    /// Studies an executable. Returns `None` if it spawns no tokio task.
    pub fn of(file: &ProgramFile) -> Option<Result<Self, Hidden>> {
        let landmarks = file.binary.landmarks.as_ref()?;
        let has_symbols = || !file.binary.symbols.functions_with("5tokio7runtime4task").is_empty();
        if !landmarks.has_foreign_file("/src/runtime/task/") && !has_symbols() {
            return None;
        }
        Self::read(file).map_err(|why| Hidden { why: format!("{why:#}") }).transpose()
    }

    fn read(file: &ProgramFile) -> Result<Option<Self>> {
        const UNKNOWN: &str =
            "this build of tokio is not laid out as any that we know; please report it";
        let (executable, image) =
            tracer_emulator::load(file).context("the binary cannot be read")?;
        let (executable, outlines) = (Arc::new(executable), Outlines::default());
        let study = executable.study(&outlines).context("it has no Rust in it")?;
        let paths = || study.landmarks.files.iter().map(|file| &*file.path);
        let version = version(paths());
        if is_too_old(version.as_deref(), paths()) {
            let [major, minor] = OLDEST_SUPPORTED_RELEASE;
            let which = version.map_or("this tokio".into(), |version| format!("tokio {version}"));
            bail!(
                "{which} is too old: it takes {major}.{minor} or later, which `cargo update tokio` gets"
            );
        }
        let mut vtables = find_vtables(&executable, &image);
        if vtables.is_empty() {
            let polls = study.symbols.functions_with("5tokio7runtime4task3raw4poll");
            ensure!(polls.is_empty(), UNKNOWN);
            return Ok(None);
        }
        ensure!(
            executable.tls_slots.is_empty() || executable.needs_glibc,
            "tokio is in a library, whose thread-locals can be found only with glibc"
        );
        let mut code = Loaded::new(executable.clone(), 0, &image);
        let trials: Vec<_> = vtables.values().map(|it| Trial::run(&mut code, &image, it)).collect();
        let layout = layout(&executable, &image, &trials).context(UNKNOWN)?;
        let binary_name = file_name(&String::from_utf8_lossy(&file.binary.path)).into();
        let own_code = OwnCode { dependencies: file.binary.dependencies(), binary_name };
        let futures = names::name(&study, &own_code, &mut vtables, &trials);

        let mut pollers = FxHashMap::default();
        for (vtable, trial) in vtables.values().zip(&trials) {
            for &function in &trial.pollers {
                let known = pollers.entry(function).or_insert(Some(*vtable));
                *known = known.filter(|known| known.future == vtable.future);
            }
        }
        Ok(Some(Self {
            name: version.map_or("tokio".into(), |version| format!("tokio {version}")),
            has_local_sets: study.landmarks.has_foreign_file("/src/task/local.rs"),
            binders: binders(study.symbols),
            box_polls: Arc::new(boxed::polls(&executable, &image)),
            executable: executable.clone(),
            layout,
            vtables: vtables.into_iter().collect(),
            futures,
            boxed: Arc::default(),
            own_code,
            pollers,
        }))
    }

    pub fn shows_spawns(&self) -> bool {
        !self.binders.is_empty()
    }

    pub fn is_library(&self) -> bool {
        !self.executable.tls_slots.is_empty()
    }

    /// A library's, as it is in a process that has loaded it at `bias`. `None` until it has been linked.
    pub fn in_process(&self, bias: u64, memory: &impl Memory) -> Option<Self> {
        let offset = -i64::from(self.layout.id_below) - self.executable.tls.start;
        let (start, tls_module) = match self.executable.thread_locals(bias, memory)? {
            ThreadLocals::OfModule(module) => (0, module),
            ThreadLocals::At(start) => (start, 0),
        };
        let id_below = start.checked_add(offset)?.checked_neg()?.try_into().ok()?;
        Some(Self { layout: ContextLayout { id_below, tls_module, ..self.layout }, ..self.clone() })
    }

    /// The future that a thread is polling, if one of these instructions of its stack tells.
    pub fn future_in(&self, stack: impl Iterator<Item = u64>) -> Option<FutureId> {
        let extents = stack.filter_map(|address| self.executable.symbols.function_extent(address));
        let functions: Vec<_> = extents.map(|extent| extent.start).collect();
        let poller = |(depth, function)| Some((depth, (*self.pollers.get(function)?)?));
        let (depth, Vtable { future, may_be_boxed, .. }) =
            functions.iter().enumerate().find_map(poller)?;
        if may_be_boxed {
            // The task may have no box after all, and what it merely awaits is not its name.
            let mut boxed =
                functions[..depth].iter().rev().filter(|it| self.box_polls.contains(it));
            return boxed.find_map(|&it| self.future_polled_by(it));
        }
        // Every poll on a worker lies within that of the worker's own task.
        let is_worker = self.futures[future as usize].name.starts_with("tokio::runtime::scheduler");
        (!is_worker).then_some(future)
    }

    /// Where `--polls` puts its probes, with the [`TaskStep`] that each stands for.
    pub fn probe_sites(&self) -> BTreeSet<(u64, u64)> {
        let mut sites = BTreeSet::new();
        let is_async = |vtable: &&Vtable| !self.futures[vtable.future as usize].is_blocking;
        for &Vtable { poll, schedule, .. } in self.vtables.values().filter(is_async) {
            let code = self.executable.code_at(schedule).unwrap_or_default();
            sites.insert((poll, TaskStep::POLL));
            sites.insert((poll, TaskStep::POLL_END));
            sites.insert((first_cheap_probe_site(code, schedule), TaskStep::WAKE));
        }
        sites.extend(&self.binders);
        sites
    }
}

/// A vtable is known by its shape: seven functions, and then three offsets within a task.
fn find_vtables(executable: &Executable, image: &Image) -> BTreeMap<u64, Vtable> {
    let vtable_at = |addr: u64| {
        let [functions @ .., trailer_offset, scheduler_offset, id_offset, next] =
            image.words::<11>(addr)?;
        let is_vtable = are_task_offsets(trailer_offset, scheduler_offset, id_offset)
            && [trailer_offset, scheduler_offset, id_offset].iter().all(|it| it.is_multiple_of(8))
            && functions.iter().all(|&function| executable.code_at(function).is_some());
        // Under `tokio_unstable` the place of the spawn follows the id, and the vtable says so.
        let stage_offset =
            id_offset.wrapping_add(if next == id_offset.wrapping_add(8) { 16 } else { 8 });
        let [poll, schedule, dealloc, ..] = functions;
        is_vtable.then_some(Vtable {
            poll,
            schedule,
            dealloc,
            trailer_offset,
            scheduler_offset,
            id_offset,
            stage_offset,
            future: 0,
            may_be_boxed: false,
        })
    };
    let candidates = image.placed_words().filter(|&(_, word)| executable.code_at(word).is_some());
    candidates.filter_map(|(addr, _)| Some((addr, vtable_at(addr)?))).take(MAX_VTABLES).collect()
}

/// The thread-local starts with no scheduler, no task, and the thread in no runtime. Only the last of
/// these is not all zeros.
fn layout(executable: &Executable, image: &Image, trials: &[Trial]) -> Result<ContextLayout> {
    let mut places = trials.iter().filter_map(|trial| trial.id_offset);
    let offset = places.next().context("no poll stores an id")?;
    ensure!(places.all(|other| other == offset), "the binary has more than one tokio");
    let id = executable.tls_image.start.wrapping_add_signed(offset - executable.tls.start);
    let mut after = [0; BYTES_AFTER_ID];
    image.read(id.wrapping_add(8), &mut after);
    let entered_after = after.iter().position(|&byte| byte != 0).unwrap_or(0);
    let starts_empty = image.words(id.wrapping_sub(8)) == Some([0, 0]);
    ensure!(starts_empty && after[entered_after] == NOT_ENTERED, "its thread-local differs");
    Ok(ContextLayout {
        id_below: (-offset).try_into()?,
        entered_after: entered_after as u8,
        tls_module: 0,
        has_tag: trials.iter().any(|trial| trial.has_tag).into(),
    })
}

/// A spawn puts its task on a list. The function that does just that may have been inlined into the
/// one that makes the task.
fn binders(symbols: &SymbolTable) -> Vec<(u64, u64)> {
    let functions = symbols.functions_with("5tokio7runtime4task4list");
    let method = |name: &str| {
        plain_path(name).strip_prefix("tokio::runtime::task::list::").map(String::from)
    };
    let methods: Vec<_> =
        functions.iter().filter_map(|(at, name)| Some((*at, method(name)?))).collect();
    let has_inner = methods.iter().any(|(_, name)| name == "OwnedTasks::bind_inner");
    let site = |(at, name): &(u64, String)| match name.as_str() {
        "OwnedTasks::bind_inner" => Some((*at, TaskStep::SPAWN)),
        "OwnedTasks::bind" if !has_inner => Some((*at, TaskStep::SPAWNED)),
        "LocalOwnedTasks::bind" => Some((*at, TaskStep::SPAWNED)),
        _ => None,
    };
    methods.iter().filter_map(site).collect()
}

/// tokio's version, from the paths of its source files, which its panics have. Of several, this is the
/// newest.
fn version<'a>(paths: impl Iterator<Item = &'a str>) -> Option<String> {
    let found = paths.filter_map(|path| {
        let version = path.split('/').find_map(|folder| folder.strip_prefix("tokio-"))?;
        Some((release(version)?, version))
    });
    found.max().map(|(_, version)| version.into())
}

/// The major and the minor number.
fn release(version: &str) -> Option<[u32; 2]> {
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??])
}

/// The paths of vendored sources have no version. But they show whether tokio has its sharded lists,
/// which came shortly before the oldest release that is supported.
fn is_too_old<'a>(version: Option<&str>, paths: impl Iterator<Item = &'a str> + Clone) -> bool {
    let has = |part: &str| paths.clone().any(|path| path.contains(part));
    match version.and_then(release) {
        Some(release) => release < OLDEST_SUPPORTED_RELEASE,
        None => has("/src/runtime/task/") && !has("/src/util/sharded_list.rs"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_before_the_oldest_is_known_by_its_paths() {
        for (paths, verdict) in [
            ("/r/tokio-1.37.0/src/a.rs", true),
            ("/r/tokio-1.8.5/src/a.rs", true),
            ("/r/tokio-util-0.7.1/src/a.rs/r/tokio-0.2.25/src/a.rs", true),
            ("/r/tokio-1.38.0/src/a.rs", false),
            ("/r/tokio-0.1.22/src/a.rs/r/tokio-1.100.0/src/a.rs", false),
            ("/vendor/tokio/src/runtime/task/core.rs", true),
            ("/vendor/tokio/src/runtime/task/core.rs/vendor/tokio/src/util/sharded_list.rs", false),
        ] {
            let files = paths.split_inclusive(".rs");
            assert_eq!(is_too_old(version(files.clone()).as_deref(), files), verdict, "{paths}");
        }
    }
}
