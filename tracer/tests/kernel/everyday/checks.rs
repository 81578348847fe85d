//! `--baseline`, `--fail-on` and `--budget`.

use super::*;
use crate::support::rust_program;

/// `before.trec` writes through a buffer, and `after.trec` does not.
fn regression() -> Folder {
    let folder = Folder::new();
    for (file, name) in
        [("before.trec", "unbuffered_writes-healthy"), ("after.trec", "unbuffered_writes")]
    {
        std::fs::write(folder.path().join(file), crate::support::Recording::stored(name).0)
            .unwrap();
    }
    folder
}

#[test]
fn a_regression_stands_out_from_the_noise() {
    let folder = regression();
    let json: Value = run(&folder, "tracer report --json --baseline before.trec --from after.trec")
        .stdout
        .parse()
        .unwrap();
    let calls = json["comparison"]["syscalls"].list();
    assert!(
        calls[0]["name"] == "write"
            && calls[0]["after"]["calls"] == 60_000
            && calls[0]["before"]["calls"].int() < 100
    );
    assert!(
        calls[0]["within_noise"] == false
            && calls[1..].iter().all(|row| row["within_noise"] == true),
        "{calls:#?}"
    );
    assert!(
        json["comparison"]["profile"][0]["name"].text().ends_with("write_rows"),
        "{}",
        json["comparison"]["profile"]
    );

    let same = run(&folder, "tracer report --baseline after.trec --from after.trec").stdout;
    assert!(same.contains("0 figures changed"), "{same}");

    let folded =
        run(&folder, "tracer export --format folded -o - --baseline before.trec --from after.trec")
            .stdout;
    let side = |index| -> u64 {
        let lines = folded.lines().filter(|line| line.contains("write_rows"));
        lines.map(|line| line.rsplit(' ').nth(index).unwrap().parse::<u64>().unwrap()).sum()
    };
    assert!(side(0) > side(1), "{folded}");
    assert!(
        run(&folder, "tracer export -o change.svg --baseline before.trec --from after.trec")
            .status
            .success()
    );
    assert!(folder.read("change.svg").contains("; +"));
}

#[test]
fn a_check_fails_with_status_3_and_says_why() {
    let folder = regression();
    for (options, status, words) in [
        ("--from after.trec --fail-on any", 3, "[small-io]"),
        ("--from after.trec --fail-on panic,SMALL-IO", 3, "write_rows"),
        ("--from after.trec --fail-on panic --budget calls.write=60k --budget threads=1", 0, ""),
        ("--from before.trec --fail-on small-io", 0, ""),
        ("--from after.trec --fail-on any,small-io --allow small-io:write_rows", 0, ""),
        ("--from after.trec --fail-on any --allow hang,small-io:read_rows", 3, "[small-io]"),
        ("--from after.trec --allow smal-io", 2, "small-io"),
        ("--from after.trec --budget calls.write=59999", 3, "60000 is over the limit of 59999"),
        ("--from after.trec --baseline before.trec --budget calls=+10%", 3, "the baseline has"),
        ("--from before.trec --baseline after.trec --budget calls=+10%", 0, ""),
        ("--from after.trec --budget calls=+10%", 2, "--baseline"),
        ("--from after.trec --fail-on smal-io", 2, "small-io"),
        (
            "--from after.trec --baseline before.trec -o before.trec",
            2,
            "both the input and the output",
        ),
        ("--baseline missing.trec touch ran", 1, "cannot read the baseline"),
        ("-e trace=none --fail-on small-io true", 3, "cannot be checked"),
        ("--from after.trec --fail-on any --thread nobody", 3, "nothing to check"),
        ("--from after.trec --budget calls=1 --since 100s", 3, "nothing to check"),
        ("--budget calls=1 false", 1, "over the limit"),
        ("-e trace=mmap --budget calls.write=5 true", 3, "-e has left calls out"),
    ] {
        let run = run(&folder, &format!("tracer report {options}"));
        assert!(
            run.status.code() == Some(status) && run.stderr.contains(words),
            "{options}: {} {}",
            run.status,
            run.stderr
        );
    }
    assert!(!folder.path().join("ran").exists());

    let whole = std::fs::read(folder.path().join("before.trec")).unwrap();
    std::fs::write(folder.path().join("cut.trec"), &whole[..whole.len() - 5]).unwrap();
    let cut = run(&folder, "tracer report --fail-on deadlock --from cut.trec");
    assert!(cut.status.code() == Some(3) && cut.stderr.contains("incomplete"), "{}", cut.stderr);
}

#[test]
fn a_stripped_binary_is_checked_like_any_other() {
    let recording =
        Tracer::new("").record(rust_program("one_wait", "-O -Cstrip=symbols"), &[]).output;
    for (kind, status) in
        [("any", 3), ("long-hold", 3), ("contention", 0), ("deadlock", 0), ("panic", 0)]
    {
        let run = Tracer::new("").replay(&["report", "--fail-on", kind], &recording);
        assert_eq!(run.status.code(), Some(status), "{kind}: {}", run.stderr);
        assert!(!run.stderr.contains("cannot be checked"), "{kind}: {}", run.stderr);
    }
}

#[test]
fn a_panic_that_a_passing_test_asks_for_is_no_finding() {
    for tracer in Tracer::each("") {
        let tracer = tracer.env("RUST_BACKTRACE", "1");
        for flags in ["--test -g", "--test -g -O"] {
            let tests = rust_program("expected_panics", flags);
            for (test, is_found) in
                [("asked_for", false), ("in_another_thread", true), ("caught", true)]
            {
                let report = tracer.report(&tests, &["--nocapture", test]);
                assert!(report.run.status.success(), "{}", report.run.stdout);
                let kinds = report.kinds_of_finding();
                assert_eq!(kinds.contains(&"panic"), is_found, "{flags} {test}");
                assert!(!kinds.contains(&"long-hold"), "{:#}", report.json["findings"]);
            }
        }
    }
}

#[test]
fn nor_is_one_that_an_example_in_the_documentation_asks_for() {
    require!(ebpf);
    require!(tool "rustdoc");
    let folder = Folder::new();
    for (edition, mark, is_found) in
        [(2021, "should_panic", false), (2024, "should_panic", false), (2021, "", true)]
    {
        let source = format!("//! ```{mark}\n//! panic!();\n//! ```\n");
        std::fs::write(folder.path().join("lib.rs"), source).unwrap();
        let line = format!("tracer report --all rustdoc --edition {edition} --test lib.rs");
        let text = run(&folder, &line).stdout;
        assert_eq!(text.contains("[panic]"), is_found, "{edition} {mark}: {text}");
    }
}

#[test]
fn calls_that_a_trace_leaves_out_have_not_changed() {
    require!(ebpf);
    let folder = regression();
    for option in ["--light", "-e trace=mmap"] {
        let line =
            format!("tracer report --baseline after.trec {option} planted unbuffered_writes");
        let text = run(&folder, &line).stdout;
        assert!(
            !text.contains("calls of write") && text.contains("could not be compared"),
            "{text}"
        );
    }
}
