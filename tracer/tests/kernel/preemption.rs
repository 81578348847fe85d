//! A kernel that preempts a probe must cost no events. `cargo xtask vm-test` boots one that does.

use std::process::Command;

use crate::support::{Json, Running, Tracer, c_program};

#[test]
fn threads_that_preempt_each_other_lose_no_call() {
    require!(ebpf);
    let trace = Tracer::ebpf("--buffer-size 64M -e getppid").trace(c_program("crowd", "cc"), &[]);
    let calls = trace.calls("getppid");
    assert_eq!(calls.len() as u64, trace.run.truth("calls")[0]["count"].int());
    assert!(calls.iter().all(|call| call["ret"] == calls[0]["ret"] && call["ret"].is_u64()));
}

#[test]
fn untraced_load_is_no_loss() {
    require!(ebpf);
    let busy = || Running::start(Command::new("dd").args(["if=/dev/zero", "of=/dev/null", "bs=1"]));
    let _load = [busy(), busy(), busy(), busy()];
    let report = Tracer::ebpf("").report("sleep", &["2"]);
    assert!(
        report.json["lost"] == 0 && report.json["memory"][0]["complete"] == true,
        "{}",
        report.json["warnings"]
    );
}
