//! Each release of parking_lot unlocks in its own way, and std may be a library of its own.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{blamed, culprits, deadlocks, has_proven, side_by_side};
use crate::support::{Build, Json, Releases, Run, Tracer, fixture_built, fixture_on, rust_program};

fn every_parking_lot() -> [PathBuf; 3] {
    [
        fixture_on("parking_scenes", Releases::Oldest),
        fixture_built("parking_scenes", Build::Debug),
        fixture_on("parking_scenes", Releases::Newest),
    ]
}

fn check_deadlocks(tracer: &Tracer, program: &Path, scenes: &[&str]) {
    let report = tracer.report_when("sh", &side_by_side(program, scenes), has_proven(scenes.len()));
    let found = deadlocks(&report);
    assert_eq!(found.len(), scenes.len(), "{program:?}: {found:#?}");
    assert!(found.iter().all(|finding| finding["proven"] == true), "{program:?}: {found:#?}");
    assert_eq!(culprits(&report.run), found.into_iter().flat_map(blamed).collect(), "{program:?}");
}

#[test]
fn every_guard_of_every_parking_lot_closes_a_cycle() {
    let scenes = ["mutex", "fair", "rwlock", "upgradable", "upgrade", "upgrade-own-read", "once"];
    for program in every_parking_lot() {
        check_deadlocks(&Tracer::new(""), &program, &scenes);
    }
}

#[test]
fn every_parking_lot_has_its_condvar_and_its_slow_holder_and_no_false_deadlock() {
    for program in every_parking_lot() {
        let scenes = ["condvar", "long-hold", "reads-past-upgradable"];
        let report =
            Tracer::new("--duration 1500ms").report("sh", &side_by_side(&program, &scenes));
        assert!(deadlocks(&report).is_empty(), "{program:?}: {:#}", report.json["findings"]);
        let threads = report.json["threads"].list();
        let on_condvars = threads.iter().filter(|thread| thread["wait"]["role"] == "condvar");
        assert_eq!(on_condvars.count(), 2, "{program:?}");
        let findings = report.json["findings"].list();
        let mut holds = findings.iter().filter(|finding| finding["kind"] == "long-hold");
        assert!(
            holds.any(|finding| finding["message"].text().contains("restock_slowly")),
            "{program:?}: {findings:#?}"
        );
    }
}

#[test]
fn the_guards_of_a_shared_std_close_a_cycle() {
    let folder = Run::of(Command::new("rustc").arg("--print=target-libdir")).stdout;
    let tracer = Tracer::new("").env("LD_LIBRARY_PATH", folder.trim());
    for flags in ["-Cprefer-dynamic", "-Cprefer-dynamic -O"] {
        let program = rust_program("std_deadlocks", flags);
        check_deadlocks(&tracer, &program, &["mutex", "rwlock", "once", "stderr"]);
    }
}
