//! strace's options, spelled as people type them.

use crate::support::{Folder, Run, backends};

/// Each backend's file `out`, after `tracer OPTIONS sh -c SCRIPT`.
fn outputs(options: &str, script: &str) -> Vec<String> {
    let output = |backend| {
        let folder = Folder::new();
        let line = format!("tracer --backend {backend} {options} sh -c");
        let run = Run::of(folder.command(&line).arg(script).env("TZ", "UTC"));
        assert!(run.status.success(), "{options}: {}", run.stderr);
        let trace = folder.read("out");
        assert!(!trace.is_empty(), "{options} wrote nothing");
        trace
    };
    backends().iter().map(output).collect()
}

fn calls(trace: &str) -> impl Iterator<Item = &str> {
    trace.lines().filter(|line| line.contains(") = "))
}

/// With every digit as 0.
fn shape(text: &str) -> String {
    text.replace(|c: char| c.is_ascii_digit(), "0")
}

#[test]
fn calls_are_selected_in_every_spelling() {
    for options in [
        "-fo out -etrace=mmap,brk",
        "-f -oout -e mmap,brk",
        "--trace=mmap,?nonesuch,brk --output=out",
    ] {
        for trace in outputs(options, ":") {
            let has = |line: &str, name| line.contains(&format!("] {name}("));
            assert!(calls(&trace).all(|line| has(line, "mmap") || has(line, "brk")), "{trace}");
            assert!(has(&trace, "mmap") && has(&trace, "brk"), "{trace}");
        }
    }
    outputs("-f -e trace=none -o out", ":")
        .iter()
        .for_each(|trace| assert_eq!(calls(trace).count(), 0));
}

#[test]
fn calls_are_selected_by_their_outcome() {
    for (option, has_failed) in [("-z", false), ("-Z", true)] {
        for trace in outputs(&format!("{option} -o out"), "test -e /nonesuch; :") {
            assert_eq!(trace.contains("/nonesuch\", 0x"), has_failed, "{trace}");
            assert!(calls(&trace).next().is_some(), "{trace}");
            assert!(calls(&trace).all(|line| line.contains(" = -1 E") == has_failed), "{trace}");
        }
    }
}

#[test]
fn signals_are_selected() {
    for options in ["-e signal=USR1", "-e signal=!SIGUSR2"] {
        for trace in
            outputs(&format!("{options} -o out"), "trap : USR1 USR2; kill -USR1 $$; kill -USR2 $$")
        {
            assert!(trace.contains("--- SIGUSR1") && !trace.contains("--- SIGUSR2"), "{trace}");
        }
    }
}

#[test]
fn times_are_written_in_each_form() {
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    for (option, form) in
        [("-t", "00:00:00"), ("-tt", "00:00:00.000000"), ("-ttt", "0000000000.000000")]
    {
        let before = now();
        for trace in outputs(&format!("{option} -o out"), ":") {
            assert!(
                trace.lines().all(|line| shape(line).starts_with(&format!("{form} "))),
                "{trace}"
            );
            let first = trace.split([' ', '.']).next().unwrap();
            let seconds =
                first.split(':').fold(0, |sum, part| sum * 60 + part.parse::<u64>().unwrap());
            assert!(
                (before..=now()).any(|then| then == seconds || then % 86_400 == seconds),
                "{first}"
            );
        }
    }
}

#[test]
fn durations_and_gaps_cover_a_sleep() {
    for trace in outputs("-T -r -qq -e trace=clock_nanosleep,exit_group -o out", "exec sleep 0.05")
    {
        let number = |text: &str, end| text.split(end).next().unwrap().parse::<f64>().unwrap();
        assert!(number(trace.split_once(") = 0 <").unwrap().1, '>') >= 0.05, "{trace}");
        assert!(trace.starts_with("0.000000 "), "{trace}");
        assert!(trace.lines().map(|line| number(line, ' ')).sum::<f64>() >= 0.05, "{trace}");
    }
}

#[test]
fn the_table_of_calls_comes_alone_or_last() {
    for (option, has_events) in [("-c", false), ("-C", true)] {
        for trace in outputs(&format!("-f {option} -o out"), "kill -0 $$; kill -0 $$") {
            let (events, table) = trace.split_once("% time").unwrap();
            let row = table.lines().find(|row| row.ends_with(" kill")).unwrap();
            assert_eq!(
                (!events.is_empty(), row.split_whitespace().nth(3)),
                (has_events, Some("2"))
            );
        }
    }
}

#[test]
fn ids_are_named_as_strace_names_them() {
    require!(tool "strace");
    let (options, script) = ("-f -Y -qq -e trace=getpid,kill -e signal=none -o out", "kill -0 $$");
    let folder = Folder::new();
    assert!(
        Run::of(folder.command(&format!("strace -a0 {options} sh -c")).arg(script))
            .status
            .success()
    );
    let without_ids = |line: &str| line.replace(|c: char| c.is_ascii_digit(), "");
    let theirs = folder.read("out");
    let theirs: Vec<_> =
        theirs.lines().map(|line| without_ids(line.split_once(' ').unwrap().1)).collect();
    assert!(theirs.contains(&"kill(<sh>, ) = ".into()), "{theirs:?}");
    for trace in outputs(options, script) {
        let ours: Vec<_> =
            calls(&trace).map(|line| without_ids(line.split_once("] ").unwrap().1)).collect();
        assert_eq!(ours, theirs);
    }
}
