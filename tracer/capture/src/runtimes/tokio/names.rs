//! Names each kind of future, with no debug information, and if need be with no symbols.
//!
//! The symbols of a task's drop glue spell out its type. But the compiler keeps only one of several
//! functions that come out alike, under one of their names. So a name is believed only if all who use
//! that function are one future, on whichever scheduler.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_record::code_names::{crates_of, first_argument};
use tracer_record::source_path::Origin;
use tracer_record::{FutureId, FutureKind};
use tracer_symbols::Study;

use super::boxed::MAX_BOXED_BYTES;
use super::futures::Trial;
use super::own_code::OwnCode;
use super::program::Vtable;

/// How many calls lie between `dealloc` and the drop glue, in a debug build.
const MAX_GLUE_DEPTH: usize = 4;

/// What is known of the future of one vtable.
struct Clues<'a> {
    addr: u64,
    vtable: Vtable,
    trial: &'a Trial,
    own_code: &'a OwnCode,
    /// As [`spellings`] has them.
    spellings: Vec<(u64, String)>,
    is_blocking: bool,
}

impl Clues<'_> {
    fn spelt(&self) -> Option<String> {
        let name = self.spellings.first().map(|(_, name)| self.own_code.name_in_type(name));
        name.filter(|name| !name.is_empty())
    }

    /// For a closure of the program's, some function of the crate that it is from.
    fn closure_home(&self) -> Option<String> {
        let name = self.spelt().or_else(|| self.trial.first_function.clone());
        name.filter(|name| self.is_blocking && !name.starts_with("tokio::"))
    }

    /// What its code says of it, for where symbols say nothing, or nothing of the program's own.
    fn label(&self, study: &Study<'_>) -> Option<(String, Origin)> {
        let functions = [&self.trial.pollers[..], &self.trial.entered].concat();
        self.own_code.label(
            study,
            self.trial.place.as_ref().filter(|_| !self.is_blocking),
            &functions,
        )
    }

    /// What it calls first. A closure's own function is no help, as that may have been merged too.
    fn callee(&self) -> Option<String> {
        let first = self.trial.first_function.clone();
        if self.is_blocking && first == self.spelt() { None } else { first }
    }
}

/// Gives each vtable its future, and returns the distinct ones. `trials` are in the order of `vtables`.
pub fn name(
    study: &Study<'_>,
    own_code: &OwnCode,
    vtables: &mut BTreeMap<u64, Vtable>,
    trials: &[Trial],
) -> Vec<FutureKind> {
    let clues = |((&addr, &vtable), trial)| {
        let spellings = spellings(study, &vtable);
        Clues {
            addr,
            vtable,
            trial,
            own_code,
            is_blocking: is_blocking(&vtable, &spellings),
            spellings,
        }
    };
    let all: Vec<_> = vtables.iter().zip(trials).map(clues).collect();
    let (merged, spawners) = (merged_functions(&all), spawners_by_poll(study, &all));

    let (mut futures, mut ids) = (Vec::new(), FxHashMap::default());
    for (vtable, clues) in vtables.values_mut().zip(&all) {
        let is_believed = clues.spellings.first().is_some_and(|(function, _)| {
            let is_glue = *function != vtable.poll;
            !(merged.contains(function) || (is_glue && merged.contains(&vtable.dealloc)))
        });
        let name = match spawners.get(&vtable.poll).zip(clues.closure_home()) {
            Some((spawners, home)) if spawners.len() > 1 || !is_believed => {
                either_of(spawners, &home)
            }
            _ => clues.spelt().filter(|_| is_believed),
        };
        let is_blocking = clues.is_blocking;
        let (name, place) =
            (name.or_else(|| clues.callee()), clues.trial.place.clone().filter(|_| !is_blocking));
        let is_stripped = study.symbols.function(vtable.poll).is_none();
        let is_better = |(_, origin): &(String, Origin)| {
            is_stripped || (*origin == Origin::Own && !is_blocking)
        };
        let is_own = name.as_ref().is_some_and(|name| own_code.has(name));
        let label = (!is_own).then(|| clues.label(study)).flatten().filter(is_better);
        let has_room = vtable.trailer_offset.saturating_sub(vtable.stage_offset) <= MAX_BOXED_BYTES;
        vtable.may_be_boxed = !is_own && !is_blocking && place.is_none() && has_room;
        let name = label.map(|(label, _)| label).or(name);
        // With neither, only its code tells it from other futures.
        let code = (name.is_none() && place.is_none()).then_some(vtable.poll);
        let name =
            name.unwrap_or_else(|| if is_blocking { "closure" } else { "async block" }.into());
        let id = futures.len() as FutureId;
        vtable.future = *ids.entry((name.clone(), place.clone(), is_blocking, code)).or_insert(id);
        if vtable.future == id {
            futures.push(FutureKind { id, name, place, is_blocking });
        }
    }
    futures
}

/// The functions that several futures use.
fn merged_functions(all: &[Clues<'_>]) -> FxHashSet<u64> {
    // One future's glue serves each scheduler, and so several `poll`s. A closure has only one scheduler.
    let glue = all.iter().flat_map(|clues| {
        let closure = clues.closure_home().map(|_| clues.vtable.poll);
        let user = (&clues.trial.place, &clues.trial.first_function, closure);
        clues.spellings.iter().map(move |&(function, _)| (function, user))
    });
    // `dealloc` drops the scheduler too, so each `poll` would have its own.
    let deallocs =
        all.iter().filter(|it| !it.is_blocking).map(|it| (it.vtable.dealloc, it.vtable.poll));
    shared(glue).chain(shared(deallocs)).collect()
}

/// The functions that have more than one distinct user.
fn shared<U: Eq + Hash>(uses: impl Iterator<Item = (u64, U)>) -> impl Iterator<Item = u64> {
    let mut users = FxHashMap::<_, FxHashSet<_>>::default();
    for (function, user) in uses {
        users.entry(function).or_default().insert(user);
    }
    users.into_iter().filter(|(_, users)| users.len() > 1).map(|(function, _)| function)
}

/// A stack shows only which `poll` is running, so closures that share theirs cannot be told apart.
fn spawners_by_poll(study: &Study<'_>, all: &[Clues<'_>]) -> FxHashMap<u64, BTreeSet<String>> {
    let closures: Vec<_> = all.iter().filter(|clues| clues.closure_home().is_some()).collect();
    let addresses: Vec<_> = closures.iter().map(|clues| clues.addr).collect();
    if addresses.is_empty() {
        return FxHashMap::default();
    }
    // Two closures that do the same can come out of the compiler as one, vtable and all, under the name of
    // either. All that is left of the other is that its function spawns that vtable too.
    let functions = study.symbols.functions_with("5tokio").into_iter();
    let in_tokio =
        functions.filter(|(_, name)| name.trim_start_matches('<').starts_with("tokio::"));
    let mut by_vtable = study.callers(&addresses, &in_tokio.map(|(start, _)| start).collect());
    let mut by_poll = FxHashMap::<_, BTreeSet<_>>::default();
    for clues in closures {
        by_poll
            .entry(clues.vtable.poll)
            .or_default()
            .extend(by_vtable.remove(&clues.addr).unwrap_or_default());
    }
    by_poll
}

fn is_blocking(vtable: &Vtable, spellings: &[(u64, String)]) -> bool {
    vtable.id_offset - vtable.scheduler_offset != 8
        || spellings.iter().any(|(_, name)| name.contains("::BlockingTask<"))
}

/// `svc::get or svc::post`, for a closure that one of them has written. `None` unless all are in the
/// crate of `home`, since a library's may only be passing it on.
fn either_of(spawners: &BTreeSet<String>, home: &str) -> Option<String> {
    const MAX_NAMED: usize = 3;
    let is_at_home = |spawner: &String| crates_of(spawner).eq(crates_of(home));
    if spawners.is_empty() || !spawners.iter().all(is_at_home) {
        return None;
    }
    let mut names: Vec<_> = spawners.iter().take(MAX_NAMED).cloned().collect();
    names.extend(
        (spawners.len() > MAX_NAMED).then(|| format!("{} more", spawners.len() - MAX_NAMED)),
    );
    Some(names.join(" or "))
}

/// The functions whose names spell the future's type, each with that type, and the nearest first.
/// Under v0 mangling `poll` itself does.
fn spellings(study: &Study<'_>, vtable: &Vtable) -> Vec<(u64, String)> {
    const MARKERS: [&str; 4] =
        ["task::raw::poll::<", "task::core::Cell<", "task::core::CoreStage<", "task::core::Stage<"];
    const ON_THE_WAY: [&str; 3] =
        ["tokio::runtime::task::", "core::ptr::drop_in", "core::mem::drop"];
    const MAX_CALLEES: usize = 32;
    let spelt = |function: u64| {
        let name = study.symbols.function(function)?;
        let (_, arguments) = MARKERS.iter().find_map(|marker| name.split_once(marker))?;
        let future = first_argument(arguments);
        future.contains("::").then(|| (function, future.to_owned()))
    };
    let is_on_the_way = |function: &u64| {
        let name = study.symbols.function(*function).unwrap_or_default();
        ON_THE_WAY.iter().any(|start| name.starts_with(start))
    };
    let (mut found, mut level) = (Vec::from_iter(spelt(vtable.poll)), vec![vtable.dealloc]);
    // The glue of a `Cell` calls that of its `Stage`. Anything deeper belongs to what the future owns.
    for _ in 0..MAX_GLUE_DEPTH {
        let callees = level.iter().flat_map(|&function| study.callees(function));
        level = callees.filter(is_on_the_way).take(MAX_CALLEES).collect();
        let Some(glue) = level.iter().find_map(|&function| spelt(function)) else { continue };
        level = vec![glue.0];
        found.push(glue);
    }
    found
}
