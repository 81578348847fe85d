//! Pauses of a real collector, against that collector's own log.

use crate::support::{Json, Tracer, java_class};

/// The length of each safepoint in a log of `-Xlog:safepoint`, in nanoseconds.
fn safepoints(log: &str) -> Vec<u64> {
    let total = |line: &str| line.split("Total: ").nth(1)?.split(' ').next()?.parse().ok();
    log.lines().filter_map(total).collect()
}

#[test]
fn the_jvms_collections_are_found_and_add_up_to_what_it_logs() {
    require!(ebpf);
    require!(tool "javac");
    let classes = java_class("Garbage");
    let options = [
        "-XX:+UseSerialGC",
        "-Xmn32m",
        "-Xlog:safepoint",
        "-cp",
        classes.to_str().unwrap(),
        "Garbage",
    ];
    let report = Tracer::ebpf("--buffer-size 64M").report("java", &options);
    let logged = safepoints(&report.run.stdout);
    let all = report.json["processes"][0]["pauses"].list();
    report.finding("stop-the-world");
    // On a busy machine, another thread may keep the few that there are at the start waiting too.
    let (seen, others): (Vec<_>, Vec<_>) =
        all.iter().partition(|pause| pause["name"] == "VM Thread");
    assert!(others.len() < seen.len(), "{all:?}");

    // A pause is not counted if other threads, such as the compilers, want a CPU as it ends.
    let time: u64 = seen.iter().map(|pause| pause["duration_ns"].int()).sum();
    let logged_time: u64 = logged.iter().sum();
    assert!((logged.len() / 3..=logged.len()).contains(&seen.len()), "{seen:?} against {logged:?}");
    assert!(
        (logged_time / 4..logged_time * 11 / 10).contains(&time),
        "{time} against {logged_time}"
    );
}
