//! The labels of stripped copies, against what binutils say of the originals.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use super::run;
use crate::support::{
    Build, Folder, Json, Run, Tracer, Value, built, fixture_built, has_perf, workspace,
};

/// Each program's crate, binary and arguments. `SOURCES` is this project's code, and `data.csv` and
/// `data.json` have 400,000 rows.
const THIRD_PARTIES: [(&str, &str, &str); 6] = [
    ("ripgrep", "rg", r"--count --no-ignore \w+_\w+\s*\( /usr/include SOURCES"),
    ("tokei", "tokei", "/usr/include SOURCES"),
    ("fd-find", "fd", "--unrestricted ^[a-m].*[0-9]$ /usr"),
    ("xsv", "xsv", "stats --everything data.csv"),
    ("sd", "sd", r"(\d)(\d), $2$1, data.csv"),
    ("jaq", "jaq", "group_by(.group)|map(map(.value)|add)|length data.json"),
];

/// Shares of CPU time, in percent.
#[derive(Debug)]
struct Score {
    /// Of all of it, that with a frame in the project's own source.
    in_own_source: u64,
    /// Of that of the labelled functions, that of those which have code of their label's file in them.
    truly_labelled: u64,
}

fn score(folder: &Folder, original: &Path, args: &str) -> Score {
    run(folder, &format!("strip {} -o stripped", original.display()));
    run(folder, &format!("tracer report --json -o report ./stripped {args}"));
    let report: Value = folder.read("report").parse().unwrap();
    let is_label =
        |row: &&Value| row["inferred"] == true && row["file"].is_string() && row["total_ns"] != 0;
    let labels: Vec<_> = report["profile"].list().iter().filter(is_label).collect();

    let sizes = function_sizes(folder, original);
    // `None` for a function that has no line table to hold it against.
    let verdict = |row: &Value| {
        let start = row["offset"].int();
        let addresses =
            (start..start + sizes[&start]).step_by(2).map(|address| format!("{address:#x}\n"));
        fs::write(folder.path().join("addresses"), addresses.collect::<String>()).unwrap();
        let lines =
            run(folder, &format!("addr2line --inlines -e {} @addresses", original.display()));
        // The file of an installed program is given from its package on, without that one's version.
        let file = row["file"].text();
        let file = file.split_once('/').filter(|(top, _)| *top != "src").map_or(file, |it| it.1);
        lines.stdout.contains(".rs:").then(|| lines.stdout.contains(&format!("{file}:")))
    };
    let verdicts: Vec<_> =
        labels.iter().filter_map(|row| Some((verdict(row)?, row["total_ns"].int()))).collect();
    let true_ns: u64 = verdicts.iter().filter(|(is_true, _)| *is_true).map(|(_, time)| time).sum();
    // Cargo gives the compiler a relative path for the project's own files alone.
    let is_own =
        |row: &&Value| !["/", "library/"].iter().any(|it| row["file"].text().starts_with(it));
    let own_ns: u64 = labels.iter().filter(|row| is_own(row)).map(|row| row["own_ns"].int()).sum();
    Score {
        in_own_source: 100 * own_ns / report["sampling"]["cpu_ns"].int(),
        truly_labelled: 100 * true_ns / verdicts.iter().map(|(_, time)| time).sum::<u64>(),
    }
}

fn function_sizes(folder: &Folder, program: &Path) -> BTreeMap<u64, u64> {
    let symbols = run(folder, &format!("nm --print-size {}", program.display())).stdout;
    let sized = symbols.lines().filter_map(|line| {
        let mut numbers = line.split(' ').map(|word| u64::from_str_radix(word, 16).ok());
        numbers.next()?.zip(numbers.next()?)
    });
    sized.collect()
}

#[test]
fn a_stripped_service_is_labelled_with_files_that_its_functions_have() {
    require!(has_perf(), "perf events are not allowed");
    let score = score(&Folder::new(), &fixture_built("tokio_tasks", Build::Release), "computes");
    assert!(score.in_own_source >= 90 && score.truly_labelled >= 95, "{score:?}");
}

#[test]
fn labels_and_offsets_are_marked_and_a_debug_file_takes_over() {
    require!(has_perf(), "perf events are not allowed");
    let stripped = fixture_built("tokio_tasks", Build::Stripped);
    let recording = Tracer::new("").record(&stripped, &["computes"]).output;
    let replay = |options: &str, verb: &[&str]| {
        String::from_utf8(Tracer::new(options).replay(verb, &recording).output).unwrap()
    };
    let folded = replay("", &["export", "--format", "folded"]);
    assert!(folded.contains(";~fixtures/src/bin/tokio_tasks/"), "{folded}");
    assert!(folded.contains(";tokio_tasks-Stripped+0x"), "{folded}");
    let report = replay("--only profile", &["report"]);
    assert!(report.contains("CPU time by source file") && report.contains("~ marks"), "{report}");

    let folder = Folder::new();
    let original = fixture_built("tokio_tasks", Build::Release);
    fs::copy(original, folder.path().join(stripped.file_name().unwrap())).unwrap();
    let named = replay(
        &format!("--debug-dir {}", folder.path().display()),
        &["export", "--format", "folded"],
    );
    assert!(named.contains("crunch") && !named.contains(";~"), "{named}");
}

#[test]
#[ignore = "it builds six programs from the registry; docs/benchmarks.md has the command"]
fn programs_that_we_did_not_write() {
    require!(has_perf(), "perf events are not allowed");
    let (folder, root) = (Folder::new(), built().join("third-parties"));
    let (mut csv, mut json) = (String::from("id,group,value\n"), Vec::new());
    for id in 0..400_000u64 {
        let (group, value) = (id * 7919 % 1009, id * 104_729 % 99_991);
        writeln!(csv, "{id},g{group},{value}").unwrap();
        json.push(serde_json::json!({ "group": group, "value": value }));
    }
    fs::write(folder.path().join("data.csv"), csv).unwrap();
    fs::write(folder.path().join("data.json"), Value::from(json).to_string()).unwrap();

    let scores = THIRD_PARTIES.map(|(package, binary, args)| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["install", "--locked", package, "--root"]).arg(&root);
        cargo
            .env("CARGO_PROFILE_RELEASE_DEBUG", "line-tables-only")
            .env("CARGO_PROFILE_RELEASE_STRIP", "false");
        assert!(Run::of(&mut cargo).status.success(), "{package}");
        let args = args.replace("SOURCES", workspace().join("tracer").to_str().unwrap());
        let score = score(&folder, &root.join("bin").join(binary), &args);
        println!("{package}: {score:?}");
        score
    });
    let mean =
        |share: fn(&Score) -> u64| scores.iter().map(share).sum::<u64>() / scores.len() as u64;
    assert!(mean(|it| it.in_own_source) >= 90 && mean(|it| it.truly_labelled) >= 95);
}
