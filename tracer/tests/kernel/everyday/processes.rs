use serde_json::json;

use super::*;

const SCRIPT: &str =
    "sleep 0.2 & sh -c 'exit 3'; wait; sleep 0.5; dd if=/dev/zero bs=30M count=1 | sleep 0.4";

#[test]
fn each_process_has_its_parent_its_arguments_and_its_figures() {
    for tracer in Tracer::each("") {
        let recording = tracer.record("sh", &["-c", SCRIPT]).output;
        let report = Report::of(Tracer::new("").replay(&["report", "--json"], &recording));
        let find = |argv: Value| {
            let all = report.json["processes"].list();
            all.iter()
                .find(|process| process["argv"] == argv)
                .unwrap_or_else(|| panic!("no {argv} in {all:#?}"))
        };
        let shell = find(json!(["sh", "-c", SCRIPT]));
        let (failed, alone) = (find(json!(["sh", "-c", "exit 3"])), find(json!(["sleep", "0.5"])));
        assert!(
            failed["status"] == 3 && failed["parent"] == shell["pid"] && failed["name"] == "sh",
            "{failed}"
        );
        assert!(
            alone["alone_ns"].int() >= 500_000_000
                && alone["running_ns"].int() < alone["duration_ns"].int(),
            "{alone}"
        );
        let copier = find(json!(["dd", "if=/dev/zero", "bs=30M", "count=1"]));
        assert!((30 << 20..40 << 20).contains(&copier["peak_resident_bytes"].int()), "{copier}");

        let text =
            String::from_utf8(Tracer::new("").replay(&["report"], &recording).output).unwrap();
        assert!(text.contains("Processes (6)") && text.contains("3    sh -c exit 3"), "{text}");
    }
}

#[test]
fn children_that_nobody_waits_for_are_a_leak_unless_they_are_reaped_in_the_end_or_by_the_kernel() {
    require!(tool "perl");
    let forks = "for (1..60) { fork or exit; select undef, undef, undef, 0.025 }";
    for (script, leaks) in [
        (forks.to_owned(), true),
        (format!("{forks} 1 while wait > 0"), false),
        (format!("$SIG{{CHLD}} = 'IGNORE'; {forks}"), false),
    ] {
        let report = Tracer::new("").report("perl", &["-e", &script]);
        assert_eq!(report.kinds_of_finding().contains(&"zombie-leak"), leaks, "{script}");
    }
}
