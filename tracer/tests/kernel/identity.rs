//! Calls, names and order stay right where other tracers have got them wrong.

use std::collections::{HashMap, HashSet};

use crate::support::{Folder, HOSTILE_NAMES, Json, Run, Trace, Tracer, Value, c_program, fixture};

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
        let truths = trace.run.truth("mapper");
        assert_eq!(truths.len(), 2);
        for truth in truths {
            let is_its_block =
                |call: &&Value| call["tid"] == truth["tid"] && call["args"][1] == "41947136";
            let calls: Vec<_> = trace.of_type("syscall").into_iter().filter(is_its_block).collect();
            assert_eq!(calls.len(), 6000);
            for call in &calls {
                assert!(call["role"] == truth["role"] && call["dur"].int() > 0, "{call}");
            }
            assert!(calls.is_sorted_by(|a, b| a["ts"].int() + a["dur"].int() <= b["ts"].int()));
        }
    }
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
        let names: HashSet<_> =
            trace.of_type("rename").iter().map(|rename| rename["name"].text()).collect();
        assert!(HOSTILE_NAMES.iter().all(|name| names.contains(name)), "{names:?}");
        let paths: HashSet<_> =
            trace.calls("openat").iter().map(|call| call["args"][1].text()).collect();
        for path in
            [r#""\33[2J\33[31mred""#, r#""two\nlines""#, r#""say \"hi\"\\""#, r#""bad\377byte""#]
        {
            assert!(paths.contains(path), "{path} is not in {paths:?}");
        }
    }
}

#[test]
fn a_hostile_executable_stays_text() {
    let folder = Folder::new();
    let program = folder.path().join("\x1b[2J\nx) S (");
    assert!(folder.command("cp /bin/true").arg(&program).status().unwrap().success());
    for tracer in Tracer::each("-y -k") {
        for verb in [&[][..], &["report"], &["top", "--batch"]] {
            let text = String::from_utf8(tracer.run(verb, [&program]).output).unwrap();
            assert!(text.contains(r"\x1b[2J\x0ax) S (") && !text.contains('\x1b'), "{text}");
        }
    }
}

#[test]
fn a_reused_tid_inherits_nothing() {
    require!(ebpf);
    for (backend, threads) in [("ebpf", 40_000), ("ptrace", 1000)] {
        let (folder, options) = (Folder::new(), "-e trace=none --buffer-size 256M --format jsonl");
        let line = format!(
            "unshare -pf --mount-proc tracer --backend {backend} {options} -E REWIND=1 -o out"
        );
        let mut command = folder.command(&line);
        let run =
            Run::of(command.arg(c_program("awkward", "cc")).args(["churn", &threads.to_string()]));
        assert!(run.status.success(), "{}", run.stderr);
        let trace = Trace::of(Run::that_wrote(&folder.path().join("out")));
        let (mut born, mut tids, mut spawns) = (HashMap::new(), HashSet::new(), 0..);
        for event in &trace.events {
            if event["type"] == "spawn" {
                let index = spawns.next().unwrap();
                let name = if index % 3 == 0 { "awkward".into() } else { format!("t{index}") };
                assert_eq!(
                    (event["child_name"].text(), event["reused"] == true),
                    (name.as_str(), index > 0)
                );
                tids.insert(event["child"].int());
                born.insert(event["child"].int(), (name, event["ts"].int()));
            } else if event["type"] == "exit" && event["tid"] != event["pid"] {
                let (name, ts) = born.remove(&event["tid"].int()).unwrap();
                assert!(event["thread"] == name && event["ts"].int() >= ts, "{event}");
            }
        }
        assert!(tids.len() < 200, "{} tids", tids.len());
        assert_eq!((spawns.next(), born.len()), (Some(threads), 0));
    }
}

#[test]
fn an_exec_from_a_thread_pairs_with_its_return() {
    for tracer in Tracer::each("") {
        let trace = awkward(&tracer, &["exec-from-thread"]);
        let exec = trace.calls("execve")[1];
        assert!(exec["ret"] == 0 && exec["tid"] != exec["pid"], "{exec}");
        let last = trace.calls("exit_group")[0];
        assert!(last["thread"] == "true" && last["tid"] == last["pid"], "{last}");
        assert_eq!(trace.of_type("exit").len(), 2);
        let report = tracer.report(c_program("awkward", "cc"), &["exec-from-thread"]);
        let states: Vec<_> =
            report.json["threads"].list().iter().map(|thread| &thread["state"]).collect();
        assert_eq!(states, ["ended", "ended"]);
    }
}
