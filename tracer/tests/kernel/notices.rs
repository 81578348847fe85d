//! An option that can show nothing says so, and one that shows something does not.

use std::process::Command;

use crate::support::{Folder, Run, Running, backends, process, until, yama_restricts_attaching};

/// It has `plain`, `full` and `narrow`: recordings of one script, made with different options.
fn recordings() -> Folder {
    let folder = Folder::new();
    for (name, options) in [("plain", ""), ("full", "-y -k -s 100 --faults"), ("narrow", "-e brk")]
    {
        let mut record = folder.command(&format!("tracer record {options} -o {name} sh -c"));
        let run = Run::of(record.arg("trap : USR1; kill -USR1 $$; test -e /nonesuch; echo text"));
        assert!(run.status.success(), "{}", run.stderr);
    }
    folder
}

fn notices(folder: &Folder, line: &str) -> String {
    let run = Run::of(&mut folder.command(&format!("tracer {line}")));
    assert!(run.status.success(), "{line}: {}", run.stderr);
    run.stderr
}

#[test]
fn what_a_recording_lacks_is_said_by_every_verb() {
    require!(crate::support::has_perf(), "perf events are not allowed");
    let folder = recordings();
    for verb in ["", "report", "top --batch", "export --format html -o out", "record -o out"] {
        for (options, words) in [
            ("-y", "record with -y"),
            ("-k", "record with -k"),
            ("-s 100", "only 32 bytes"),
            ("--faults", "record with --faults"),
            ("-e %fault", "record with --faults"),
        ] {
            let said = notices(&folder, &format!("{verb} {options} --from plain"));
            assert!(said.contains(words), "{verb} {options}: {said}");
            let said = notices(&folder, &format!("{verb} -q {options} --from full"));
            assert_eq!(said, "", "{verb} {options}");
        }
    }
}

#[test]
fn so_is_a_filter_that_matches_nothing() {
    let folder = recordings();
    for verb in ["", "export --format perfetto -o out"] {
        for (options, words) in [
            ("--since 1h --from plain", "past the end"),
            ("-e mount --from plain", "no call in the recording"),
            ("-e write --from narrow", "an -e of its own"),
            ("-e signal=USR2 --from plain", "no signal"),
            ("--thread sh --thread nonesuch --from plain", "'nonesuch' matches no thread"),
            ("--role arena --from plain", "--role arena"),
            ("--role heap -e write --from plain", "together"),
            ("-Z -e write --from plain", "no selected call failed"),
            ("-q --thread nonesuch -o /dev/null true", "matches no thread"),
        ] {
            let said = notices(&folder, &format!("{verb} {options}").replace("-o out -q", "-q"));
            assert!(said.lines().count() == 1 && said.contains(words), "{verb} {options}: {said}");
        }
        for options in [
            "--until 1h",
            "--since 0",
            "-e write",
            "-e none",
            "-e signal=USR1",
            "--thread s*",
            "--role heap",
            "-Z",
            "-z",
        ] {
            assert_eq!(
                notices(&folder, &format!("{verb} {options} --from plain")),
                "",
                "{options}"
            );
        }
    }
    let said = notices(&folder, "--since 1ns --until 2ns --from plain");
    assert!(said.contains("no event from 1 ns to 2 ns"), "{said}");
}

#[test]
fn calls_by_outcome_come_without_switches_unless_those_are_named() {
    require!(crate::support::has_perf(), "perf events are not allowed");
    for backend in backends() {
        for (options, has_switches) in [
            ("", true),
            ("-Z", false),
            ("-z", false),
            ("-Z -e !read", false),
            ("-z -e %sched", true),
        ] {
            let line = format!("--backend {backend} {options} sleep 0.01");
            let trace = notices(&Folder::new(), &line);
            assert_eq!(trace.contains("sched_switch"), has_switches, "{line}: {trace}");
        }
    }
}

#[test]
fn attaching_says_which_children_it_leaves_out() {
    require!(nix::unistd::geteuid().is_root() || !yama_restricts_attaching(), "Yama forbids it");
    let shell = Running::start(Command::new("sh").args(["-c", "cat; :"]));
    let children = format!("/proc/{0}/task/{0}/children", shell.pid());
    until("the child", || !std::fs::read_to_string(&children).unwrap().is_empty());
    let (parent, child) = (shell.pid(), process::only_child(shell.pid()));
    for backend in backends() {
        let attach = |pids: String| {
            notices(&Folder::new(), &format!("--backend {backend} --duration 0 -o out -p {pids}"))
        };
        let said = attach(parent.to_string());
        assert!(
            said.contains("1 existing child") && said.contains(&format!("-p {child}")),
            "{said}"
        );
        assert_eq!(attach(format!("{parent},{child}")), "");
    }
    assert!(shell.succeeds_at_the_end_of_its_input());
}
