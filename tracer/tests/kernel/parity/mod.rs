//! Our text equals the installed strace's, to the letter.
//!
//! eBPF can watch a program that is being ptraced, so two tracers can see the very same run.

mod constants;
mod gaps;
mod lines;
mod link;

use std::collections::BTreeSet;

use gaps::but_for_known_gaps;
use lines::{assert_same, calls_in, to_the_letter};

use crate::support::{Folder, Tracer, fixture};

/// With these, strace follows threads as we do, and does not pad its lines.
const STRACE: &str = "strace -f -a0";

fn run(folder: &Folder, line: &str, program: &[&str]) {
    let output = folder.command(line).args(program).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Traces `program` with the ptracer `inner`, and both of them with eBPF.
fn assert_ebpf_agrees(inner: &str, options: &str, program: &[&str], agree: fn(&str, &str) -> bool) {
    let folder = Folder::new();
    run(
        &folder,
        &format!("tracer --backend ebpf {options} -o outer {inner} {options} -o inner"),
        program,
    );
    let (inner, mut outer) = (calls_in(&folder.read("inner")), calls_in(&folder.read("outer")));
    assert!(inner.values().map(Vec::len).sum::<usize>() > 30);
    for (tid, expected) in inner {
        let seen = outer.remove(&tid).unwrap();
        // The first thread made calls before the inner tracer took hold of it.
        assert_same(&expected, &seen[seen.len().saturating_sub(expected.len())..], agree);
    }
}

fn assert_all_agree(options: &str, program: &[&str]) {
    require!(ebpf);
    require!(tool "strace");
    assert_ebpf_agrees(STRACE, options, program, but_for_known_gaps);
    assert_ebpf_agrees("tracer --backend ptrace", options, program, to_the_letter);
}

#[test]
fn results_and_outputs() {
    assert_all_agree("", &[fixture("real_calls").to_str().unwrap()]);
}

#[test]
fn descriptors_by_name() {
    assert_all_agree("-y", &[fixture("real_calls").to_str().unwrap()]);
}

#[test]
fn descriptors_with_their_addresses() {
    assert_all_agree("-yy", &[fixture("real_calls").to_str().unwrap()]);
}

#[test]
fn structs_in_full() {
    assert_all_agree("--no-abbrev", &[fixture("real_calls").to_str().unwrap()]);
}

#[test]
fn short_and_long_strings() {
    for limit in ["-s0", "-s2", "-s200"] {
        assert_all_agree(limit, &[fixture("real_calls").to_str().unwrap()]);
    }
}

#[test]
fn programs_that_we_did_not_write() {
    assert_all_agree("", &["sh", "-c", "date >a; cp a b; sort a b | wc >c; ls -l; rm a"]);
}

/// Given what no kernel would accept, we write these otherwise than strace: as `docs/strace.md` says.
const DIFFERENT_ON_NONSENSE: &str = "adjtimex,clock_adjtime,fsmount,name_to_handle_at,quotactl,\
    quotactl_fd,sched_getattr,sched_setattr,?get_thread_area,?set_thread_area,?ustat";

/// The calls that `mock_calls` made once its filter answered them.
fn mocked_calls(trace: &str) -> Vec<String> {
    let mut calls = calls_in(trace).pop_first().unwrap().1;
    calls.split_off(calls.iter().position(|call| call.contains("SECCOMP_MODE_FILTER")).unwrap() + 1)
}

#[test]
fn every_call_with_senseless_arguments() {
    require!(tool "strace");
    let (folder, mock) = (Folder::new(), fixture("mock_calls"));
    for (errno, limit) in [("0", "-s32"), ("22", "-s32"), ("0", "-s1")] {
        let program = [mock.to_str().unwrap(), errno, "12"];
        let options = format!("{limit} -e raw={DIFFERENT_ON_NONSENSE}");
        run(&folder, &format!("{STRACE} {options} -o theirs"), &program);
        run(&folder, &format!("tracer --backend ptrace {options} -o ours"), &program);
        let [theirs, ours] = ["theirs", "ours"].map(|name| mocked_calls(&folder.read(name)));
        assert!(theirs.len() > 4000);
        assert_same(&theirs, &ours, but_for_known_gaps);
    }
}

#[test]
fn a_32_bit_call_is_marked_and_has_no_role() {
    let program = fixture("delicate");
    let works = std::process::Command::new(&program).arg("compat-call").status().unwrap().success();
    require!(works, "this kernel takes no 32-bit calls");
    for tracer in Tracer::each("-e trace=link") {
        let trace = tracer.trace(&program, &["compat-call"]);
        let [call] = trace.of_type("syscall")[..] else { panic!("{:?}", trace.events) };
        assert!(call["name"] == "link@32" && call["ret"] == -1 && call["role"].is_null(), "{call}");
    }
}

#[test]
fn ebpf_sees_the_calls_that_seccomp_refuses() {
    require!(ebpf);
    let folder = Folder::new();
    let (mock, mut seen) = (fixture("mock_calls"), Vec::new());
    for backend in ["ptrace", "ebpf"] {
        run(
            &folder,
            // Lists of messages this long would not fit what eBPF copies of one call.
            &format!("tracer --backend {backend} -e raw=sendmmsg,recvmmsg -o out"),
            &[mock.to_str().unwrap(), "22", "4"],
        );
        seen.push(mocked_calls(&folder.read("out")));
    }
    assert!(seen[0].len() > 1000);
    assert_same(&seen[0], &seen[1], to_the_letter);
}

#[test]
fn each_class_selects_what_it_does_in_strace() {
    require!(tool "strace");
    let (folder, mock) = (Folder::new(), fixture("mock_calls"));
    let names = |tool: &str, class: &str| {
        run(
            &folder,
            &format!("{tool} -f -e trace={class} -o out"),
            &[mock.to_str().unwrap(), "22", "1"],
        );
        let calls = calls_in(&folder.read("out")).pop_first().unwrap().1;
        calls.iter().map(|call| call.split('(').next().unwrap().to_owned()).collect::<BTreeSet<_>>()
    };
    let known_to_strace = names("strace", "all");
    for class in ["%memory", "%process", "%signal", "%file", "%desc", "%network", "!%desc"] {
        let (ours, theirs) = (names("tracer --backend ptrace", class), names("strace", class));
        let differs: Vec<_> = ours
            .symmetric_difference(&theirs)
            .filter(|name| known_to_strace.contains(*name) && !name.starts_with("syscall_"))
            .collect();
        assert!(theirs.len() > 10 && differs.is_empty(), "{class}: {differs:?}");
    }
}
