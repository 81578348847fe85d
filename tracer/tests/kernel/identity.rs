//! Calls, names and order stay right where other tracers have got them wrong.

use std::collections::HashMap;
use std::io::Write;

use nix::sys::signal::Signal;

use crate::support::{
    Folder, Json, Run, Running, Trace, Tracer, Value, c_program, eventually, fixture,
};

fn awkward(tracer: &Tracer, args: &[&str]) -> Trace {
    let trace = tracer.trace(c_program("awkward", "cc"), args);
    assert!(trace.run.status.success(), "{}", trace.run.stderr);
    trace
}

#[test]
fn odd_numbers_are_shown_raw() {
    for tracer in Tracer::each("") {
        let trace = awkward(&tracer, &["odd-numbers"]);
        let last: Vec<_> = trace
            .of_type("syscall")
            .iter()
            .rev()
            .take(4)
            .map(|call| (call["name"].text(), call["errno"].as_str()))
            .collect();
        let unknown = Some("ENOSYS");
        assert_eq!(
            last,
            [
                ("exit_group", None),
                ("syscall_0x270f", unknown),
                ("syscall_0xffffffffffffffff", unknown),
                ("rt_sigreturn", None)
            ]
        );
        assert!(trace.calls("rt_sigreturn")[0]["dur"].is_u64());
    }
}

#[test]
fn a_32_bit_call_is_marked_and_not_taken_for_its_64_bit_twin() {
    for tracer in Tracer::each("") {
        let trace = awkward(&tracer, &["32-bit"]);
        assert_eq!(
            trace.calls("execve@32").iter().map(|call| call["ret"].as_i64()).collect::<Vec<_>>(),
            [Some(-1)]
        );
        let report = tracer.report(c_program("awkward", "cc"), &["32-bit"]);
        let block = report.run.truth("block")[0]["addr"].int();
        assert!(
            report.json["regions"]
                .list()
                .iter()
                .any(|region| region["current"] == true && region["start"].int() == block)
        );
    }
}

#[test]
fn a_path_is_shown_whole_or_as_its_address() {
    for tracer in Tracer::each("") {
        let trace = awkward(&tracer, &["unreadable"]);
        let paths: Vec<_> =
            trace.calls("access").iter().rev().take(3).map(|call| call["args"][0].text()).collect();
        assert_eq!(paths, ["0x1234", "\"/no/such/edge\"", "\"/no/such/untouched\""]);
    }
}

#[test]
fn threads_on_one_cpu_keep_their_own_arguments() {
    require!(ebpf);
    let trace = awkward(&Tracer::ebpf("-e trace=access"), &["share-a-cpu", "2000"]);
    let calls: Vec<_> =
        trace.calls("access").into_iter().filter(|call| call["tid"] != call["pid"]).collect();
    assert_eq!(calls.len(), 16 * 2000);
    assert!(
        calls
            .iter()
            .all(|call| call["args"][0] == format!("\"/no/such/{:0150}\"", call["tid"].int()))
    );
}

#[test]
fn addresses_traded_between_cpus_keep_the_right_role() {
    for tracer in Tracer::each("-e trace=mmap,munmap") {
        let trace = awkward(&tracer, &["trade-addresses", "3000"]);
        for truth in trace.run.truth("mapper") {
            let is_its_block =
                |call: &&Value| call["tid"] == truth["tid"] && call["args"][1] == "41947136";
            let calls: Vec<_> = trace.of_type("syscall").into_iter().filter(is_its_block).collect();
            assert_eq!(calls.len(), 6000);
            calls.iter().for_each(|call| assert_eq!(call["role"], truth["role"], "{call}"));
        }
    }
}

#[test]
fn a_reused_tid_inherits_nothing() {
    require!(ebpf);
    let trace = awkward(&Tracer::ebpf("-e trace=none --buffer-size 256M"), &["churn", "40000"]);
    let mut born = HashMap::new();
    let mut spawns = 0..;
    for event in &trace.events {
        if event["type"] == "spawn" {
            let index = spawns.next().unwrap();
            let name = if index % 2 == 0 { "even".into() } else { format!("t{index}") };
            assert_eq!(
                (event["child_name"].text(), event["reused"] == true),
                (name.as_str(), index > 0)
            );
            born.insert(event["child"].int(), (name, event["ts"].int()));
        } else if event["type"] == "exit" && event["tid"] != event["pid"] {
            let (name, ts) = born.remove(&event["tid"].int()).unwrap();
            assert!(event["thread"] == name && event["ts"].int() >= ts, "{event}");
        }
    }
    assert_eq!((spawns.next(), born.len()), (Some(40000), 0));
}

#[test]
fn a_name_given_just_before_the_exit_is_the_one_shown() {
    for tracer in Tracer::each("") {
        let trace = awkward(&tracer, &["name-another"]);
        let tid = &trace.run.truth("named")[0]["tid"];
        assert_eq!(
            trace.of_type("exit").iter().find(|exit| &exit["tid"] == tid).unwrap()["thread"],
            "given"
        );
    }
}

#[test]
fn an_exec_from_a_thread_pairs_with_its_return() {
    require!(ebpf);
    let trace = awkward(&Tracer::ebpf(""), &["exec-from-thread"]);
    let exec = trace.calls("execve")[1];
    assert!(exec["ret"] == 0 && exec["tid"] != exec["pid"], "{exec}");
    let last = trace.calls("exit_group")[0];
    assert!(last["thread"] == "true" && last["tid"] == last["pid"], "{last}");
    assert_eq!(trace.of_type("exit").len(), 2);
}

#[test]
fn hostile_names_stay_text() {
    for tracer in Tracer::each("") {
        let text = tracer.text(fixture("hostile_names"), &[]);
        let report =
            String::from_utf8(tracer.run(&["report", "--all"], [fixture("hostile_names")]).output)
                .unwrap();
        for output in [&text, &report] {
            assert!(!output.contains(|c: char| c.is_control() && c != '\n'));
            assert!(
                [r"two\x0alines[", r"bad\xffbyte[", r"\x1b[2J\x1b[31mred[", r"cut-character-\xc3["]
                    .iter()
                    .all(|name| output.contains(name)),
                "{output}"
            );
        }
        assert!(text.lines().all(|line| line.starts_with(|c: char| c.is_ascii_digit())));
        let trace = tracer.trace(fixture("hostile_names"), &[]);
        assert!(trace.of_type("rename").iter().any(|rename| rename["name"] == "</script><b>x"));
    }
}

/// Runs `awkward ARGS` with the tracer stopped from its line "ready" until its line "done".
fn with_the_reader_stopped(
    verb: &[&str],
    args: &str,
    then: impl FnOnce(&mut Running, &Folder),
) -> Vec<u8> {
    let folder = Folder::new();
    let mut command = Tracer::ebpf("--buffer-size 64K").command(verb, &folder.path().join("out"));
    let mut running = Running::start(command.arg(c_program("awkward", "cc")).args(args.split(' ')));
    running.line_with("ready");
    running.signal(Signal::SIGSTOP);
    // Only some of the floods wait for a line.
    let _ = writeln!(running.child.stdin.as_ref().unwrap());
    running.line_with("done");
    running.signal(Signal::SIGCONT);
    then(&mut running, &folder);
    assert!(running.wait().success());
    std::fs::read(folder.path().join("out")).unwrap()
}

#[test]
fn delivered_and_lost_account_for_all_and_every_output_says_so() {
    require!(ebpf);
    const CALLS: u64 = 1_000_000;
    let recording = with_the_reader_stopped(&["record"], &format!("flood {CALLS}"), |_, _| ());
    let replay = |verb: &[&str]| Tracer::new("").replay(verb, &recording);
    let trace = Trace::of(replay(&["--format", "jsonl"]));
    let (delivered, lost) = (trace.calls("getppid").len() as u64, trace.footer()["lost"].int());
    // Beside the calls, only switches and the last few events can have been lost.
    assert!(
        lost > 0 && (CALLS..CALLS + CALLS / 100).contains(&(delivered + lost)),
        "{delivered} + {lost}"
    );
    assert_eq!(trace.of_type("lost").iter().map(|event| event["count"].int()).sum::<u64>(), lost);
    assert_eq!(trace.footer()["complete"], false);
    for verb in [
        &[][..],
        &["-c"],
        &["report"],
        &["report", "--json"],
        &["-e", "trace=none", "--role", "guard"],
    ] {
        assert!(
            String::from_utf8(replay(verb).output).unwrap().contains(&lost.to_string()),
            "{verb:?}"
        );
    }
}

#[test]
fn after_a_loss_the_model_finds_its_way_back() {
    require!(ebpf);
    let mut locals = Vec::new();
    let output =
        with_the_reader_stopped(&["--format", "jsonl"], "flood-memory 20000", |running, folder| {
            eventually("a survey", || folder.read("out").contains("\"found\"").then_some(()));
            writeln!(running.child.stdin.as_ref().unwrap()).unwrap();
            locals.push(serde_json::from_str::<Value>(&running.line_with("local")).unwrap());
        });
    let trace = Trace::of(Run { output, ..Run::of(&mut std::process::Command::new("true")) });
    assert_eq!(trace.footer()["complete"], false);
    let spawn = trace.of_type("spawn").pop().unwrap();
    assert!(
        spawn["child"] == locals[0]["tid"]
            && spawn["stack"].range("").contains(&locals[0]["addr"].int()),
        "{spawn}"
    );
    let floods = trace
        .of_type("syscall")
        .into_iter()
        .filter(|call| call["args"][1] == "4096" && call["name"] != "mprotect");
    floods.for_each(|call| assert!(call["role"].is_null() || call["role"] == "anon", "{call}"));
}
