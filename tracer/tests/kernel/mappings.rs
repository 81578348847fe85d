//! Unusual ways to get memory, against the program's own touches and the kernel's own count.

use crate::support::{Json, Report, Trace, Tracer, c_program};

#[test]
fn every_touch_has_the_kernels_verdict_and_a_region() {
    require!(ebpf);
    let program = c_program("mappings", "cc");
    for limit in ["8192", "unlimited"] {
        let script = format!("ulimit -s {limit}; exec {} touches", program.display());
        let run = Tracer::ebpf("--faults").record("sh", &["-c", &script]);
        let trace = Trace::of(Tracer::new("--faults").replay(&["--format", "jsonl"], &run.output));
        let touches = run.truth("touch");
        assert!(touches.len() >= 8, "{}", run.stderr);
        for touch in touches {
            let faults = trace.of_type("fault");
            let page = |addr: u64| addr / 4096;
            let fault =
                faults.iter().find(|fault| page(fault["addr"].int()) == page(touch["addr"].int()));
            let fault = fault.unwrap_or_else(|| panic!("no fault for {touch}"));
            assert!(
                fault["kind"] == touch["kind"] && fault["role"].is_string(),
                "{fault} for {touch}"
            );
        }
    }
}

#[test]
fn address_space_is_what_the_kernel_counts_in_parent_and_child() {
    for tracer in Tracer::each("") {
        let report = tracer.report(c_program("mappings", "cc"), &["touches"]);
        let sizes = report.run.truth("size");
        assert_eq!(sizes.len(), 2, "{}", report.run.stderr);
        for truth in sizes {
            let memory = report.json["memory"]
                .list()
                .iter()
                .find(|memory| memory["pid"] == truth["pid"])
                .unwrap();
            // Without --faults, a stack is seen to grow only as far as a call is made on it.
            assert!(
                memory["end_bytes"].int().abs_diff(truth["bytes"].int()) < 64 << 10,
                "{memory} against {truth}"
            );
        }
    }
}

#[test]
fn arenas_are_found_when_they_are_sized_for_huge_pages() {
    for tracer in Tracer::each("") {
        let tracer = tracer.env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=2");
        let report = tracer.report(c_program("mappings", "cc"), &["arenas"]);
        assert_eq!(report.json["memory"][0]["arenas"], 3);
        for truth in report.run.truth("allocation") {
            let mut regions = report.json["regions"].list().iter();
            let region =
                regions.find(|region| region.range("").contains(&truth["addr"].int())).unwrap();
            assert_eq!(region["role"], "arena");
        }
    }
}

#[test]
fn resident_memory_is_sampled_after_the_main_thread_and_fits_the_address_space() {
    for tracer in Tracer::each("--buffer-size 64M") {
        let report = tracer.report(c_program("mappings", "cc"), &["leaderless"]);
        let (resident, size) =
            (&report.json["memory"][0]["resident"], &report.run.truth("size")[0]);
        // The main thread has gone before the arena holds anything, and in the end it holds 150 MB.
        assert!((10 << 20..160 << 20).contains(&resident["bytes"].int()), "{resident} in {size}");
    }
}

#[test]
fn time_in_page_faults_is_not_put_down_to_the_programs_own_code() {
    require!(ebpf);
    let run = Tracer::ebpf("").record(c_program("mappings", "cc"), &["fresh"]);
    let report = Report::of(Tracer::new("").replay(&["report", "--json"], &run.output));
    assert_eq!(report.kinds_of_finding(), ["page-faults"]);
    let pages = 128 * (4 << 20) / 4096;
    assert!((pages..pages + 1000).contains(&report.json["processes"][0]["minor_faults"].int()));
}
