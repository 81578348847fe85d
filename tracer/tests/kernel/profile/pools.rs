//! A pool that has nothing to do is not blocked, however it was built. One that is flooded has a lock of its own.

use crate::support::{Build, Json, Report, Tracer, fixture_built, rust_program};

fn time(report: &Report, kind: &str) -> u64 {
    report.json["sampling"][kind].int()
}

#[test]
fn parked_rayon_workers_are_neither_blocked_nor_a_change() {
    require!(ebpf);
    for build in [Build::Plain, Build::Stripped] {
        let program = fixture_built("parked_pool", build);
        let baseline = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&baseline, Tracer::ebpf("").record(&program, &["300"]).output).unwrap();
        for mode in ["", "--light"] {
            let options = format!("{mode} --baseline {}", baseline.path().display());
            let report = Tracer::ebpf(&options).report(&program, &["900"]);
            let asleep = time(&report, "idle_ns") + time(&report, "undecided_ns");
            assert!(time(&report, "blocked_ns") < asleep / 10, "{}", report.json["sampling"]);
            let changes = report.json["comparison"]["profile"].list().iter();
            let mut changes = changes.filter(|row| row["within_noise"] == false);
            assert!(changes.all(|row| row["after"]["blocked_ns"].as_u64() < Some(asleep / 10)));
        }
    }
}

#[test]
fn workers_that_share_a_receiver_are_idle_at_any_rate_of_jobs() {
    require!(ebpf);
    for flags in ["-O", "-O -Clto=fat -Ccodegen-units=1"] {
        for args in [["8", "70000"], ["150", "4000"], ["1000", "500"]] {
            let report = Tracer::ebpf("").report(rust_program("job_queue", flags), &args);
            assert_eq!(
                report.kinds_of_finding(),
                [""; 0],
                "{flags} {args:?} {:#}",
                report.json["locks"]
            );
        }
        let report = Tracer::ebpf("").report(rust_program("job_queue", flags), &["8", "70000"]);
        // One thread sleeps between the jobs, and five wait for them.
        let for_work = time(&report, "idle_ns") + time(&report, "undecided_ns");
        assert!(time(&report, "blocked_ns") < for_work / 2, "{flags} {}", report.json["sampling"]);
    }
}

#[test]
fn the_lock_of_tokios_blocking_pool_is_tokios() {
    require!(ebpf);
    for build in [Build::Release, Build::Plain] {
        let report =
            Tracer::ebpf("--light").report(fixture_built("blocking_flood", build), &["1000"]);
        let mut locks = report.json["locks"].list().iter();
        let busiest = locks.find(|lock| lock["contention"] == true).unwrap();
        assert_eq!(busiest["owner"]["library"], "tokio", "{busiest:#}");
        assert!(
            !report.json["findings"].to_string().contains("shards"),
            "{:#}",
            report.json["findings"]
        );
    }
}
