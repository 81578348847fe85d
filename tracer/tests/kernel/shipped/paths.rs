//! Whose code it is, and what its lines are, however the build has moved its paths and its debug files.

use std::fs;

use super::run;
use crate::support::{Folder, Json, Value, has_perf, rust_program};

const LIBRARY: &str = "
#[inline(never)]
pub fn distance(table: &[u64], steps: usize) -> u64 {
    (0..steps).fold(0, |sum, step| std::hint::black_box(sum ^ table[step & 3]))
}";
const PROGRAM: &str = "
#[inline(never)]
fn rank_names(table: &[u64]) -> u64 {
    metric::distance(table, 200_000_000) + table[std::hint::black_box(1)]
}
fn main() {
    println!(\"{}\", rank_names(std::hint::black_box(&[1, 2, 3, 4])));
}";

/// The row of the profile that is held to account for most CPU time.
fn hottest(folder: &Folder, program: &str) -> Value {
    run(folder, &format!("tracer report --json -o report {program}"));
    let report: Value = folder.read("report").parse().unwrap();
    report["profile"].list().iter().max_by_key(|row| row["own_ns"].as_u64()).unwrap().clone()
}

#[test]
fn a_dependency_is_told_from_the_program_wherever_the_build_has_put_them() {
    require!(has_perf(), "perf events are not allowed");
    let folder = Folder::new();
    for (path, text) in [("metric/src/lib.rs", LIBRARY), ("src/main.rs", PROGRAM)] {
        fs::create_dir_all(folder.path().join(path).parent().unwrap()).unwrap();
        fs::write(folder.path().join(path), text).unwrap();
    }
    let here = folder.path().display();
    // These are as under `cargo vendor`, under `trim-paths`, and in Debian's builds.
    for [workspace, dependency] in [
        ["/home/me/svc", "/home/me/svc/vendor/metric"],
        [".", "metric-0.3.1"],
        ["/build/svc-1.2.0", "/usr/share/cargo/registry/metric-0.3.1"],
    ] {
        let remap = format!(
            "--remap-path-prefix={here}={workspace} --remap-path-prefix={here}/metric={dependency}"
        );
        let rustc = format!("rustc --edition=2024 -O -Cdebuginfo=line-tables-only {remap}");
        run(
            &folder,
            &format!("{rustc} --crate-type=lib --crate-name=metric {here}/metric/src/lib.rs"),
        );
        run(
            &folder,
            &format!("{rustc} --crate-name=svc --extern=metric=libmetric.rlib src/main.rs"),
        );
        run(&folder, "strip --strip-debug svc -o plain");
        run(&folder, "strip svc -o stripped");
        for program in ["./svc", "./plain"] {
            assert_eq!(hottest(&folder, program)["name"], "svc::rank_names", "{dependency}");
        }
        assert_eq!(
            hottest(&folder, "./stripped")["name"],
            "~stripped/src/main.rs:4",
            "{dependency}"
        );
    }
}

#[test]
fn what_dwz_has_moved_to_another_file_is_read_from_there() {
    require!(has_perf(), "perf events are not allowed");
    require!(tool "dwz");
    let folder = Folder::new();
    for copy in ["a", "b"] {
        fs::copy(rust_program("timed_functions", "-O -g"), folder.path().join(copy)).unwrap();
    }
    run(&folder, "dwz -m common.debug a b");
    assert_eq!(hottest(&folder, "./a 40")["name"], "timed_functions::compute");
    // Without that file, names would be read from the wrong strings. So only symbols are used.
    fs::remove_file(folder.path().join("common.debug")).unwrap();
    assert_eq!(hottest(&folder, "./a 40")["name"], "timed_functions::hash_password");
}
