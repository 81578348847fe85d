//! Which functions spawn the tasks of a vtable.
//!
//! Two closures that do the same can come out of the compiler as one, vtable and all, under the name of
//! either. All that is left of the other is that its function spawns that vtable too.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_emulator::{Executable, Image};
use tracer_record::code_names::plain_path;

/// For each of `vtables`, the paths of the functions outside tokio from which calls lead to it.
pub fn find(
    executable: &Executable,
    image: &Image,
    vtables: &[u64],
) -> FxHashMap<u64, BTreeSet<String>> {
    if vtables.is_empty() {
        return FxHashMap::default();
    }
    let functions = executable.symbols.functions_with("5tokio").into_iter();
    let in_tokio =
        functions.filter(|(_, name)| name.trim_start_matches('<').starts_with("tokio::"));
    let targets: FxHashSet<_> = in_tokio.map(|(at, _)| at).chain(vtables.iter().copied()).collect();
    let referrers = executable.referrers(&targets, image);
    let spawners = |vtable: u64| {
        let (mut paths, mut seen, mut open) = (BTreeSet::new(), FxHashSet::default(), vec![vtable]);
        while let Some(target) = open.pop() {
            let callers = referrers.get(&target).into_iter().flatten();
            for &caller in callers.filter(|&&caller| seen.insert(caller)) {
                if targets.contains(&caller) {
                    open.push(caller);
                } else {
                    paths.extend(executable.symbols.function(caller).map(|it| plain_path(&it)));
                }
            }
        }
        paths
    };
    vtables.iter().map(|&vtable| (vtable, spawners(vtable))).collect()
}
