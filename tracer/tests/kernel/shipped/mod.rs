//! Binaries as they are shipped: stripped, with inlined code, in libraries, and built by distributions.

mod labels;
mod libraries;
mod paths;

use crate::support::{Folder, Json, Run, Tracer, has_perf, rust_program};

fn run(folder: &Folder, line: &str) -> Run {
    let run = Run::of(&mut folder.command(line));
    assert!(run.status.success(), "{line}: {}", run.stderr);
    run
}

#[test]
fn a_closure_that_was_inlined_into_std_is_named_for_the_function_that_has_written_it() {
    require!(has_perf(), "perf events are not allowed");
    for flags in ["-O", "-O -Csymbol-mangling-version=v0"] {
        let report = Tracer::new("").report(rust_program("inlined_away", flags), &[]);
        let rows = report.json["profile"].list();
        let hottest = rows.iter().max_by_key(|row| row["own_ns"].as_u64()).unwrap();
        assert_eq!(hottest["name"], "~inlined_away::start_indexer (closure)", "{flags}: {rows:#?}");
        assert_eq!(hottest["inferred"], true);
    }
}
