//! Calls that the kernel adds up, and those that a light trace sees in bursts.

use crate::support::{Json, Report, Tracer};

fn copy_bytes(tracer: &Tracer, count: u64) -> Report {
    tracer.report(
        "dd",
        &["if=/dev/zero", "of=/dev/null", "bs=1", &format!("count={count}"), "status=none"],
    )
}

#[test]
fn folded_calls_have_exact_counts_and_bytes() {
    require!(ebpf);
    let report = copy_bytes(&Tracer::ebpf(""), 300_000);
    let row = |table: &str, name: &str| {
        report.json[table].list().iter().find(|row| row["name"] == name).unwrap()
    };
    assert_eq!(row("syscalls", "write")["calls"], 300_000);
    let (zero, null) = (row("io", "/dev/zero"), row("io", "/dev/null"));
    assert_eq!(
        [&zero["reads"], &zero["read_bytes"], &null["writes"], &null["written_bytes"]],
        [300_000; 4]
    );
    let told: u64 =
        report.finding("small-io")["message"].text().split(' ').next().unwrap().parse().unwrap();
    assert!(told.abs_diff(300_000) < 30_000, "{told}");
}

#[test]
fn a_light_trace_finds_small_io_and_counts_no_calls() {
    require!(ebpf);
    let report = copy_bytes(&Tracer::ebpf("--light"), 5_000_000);
    assert!(report.finding("small-io")["message"].text().contains("of about 1 B"));
    assert!(report.json["syscalls"].list().is_empty() && report.json["io"].list().is_empty());
}
