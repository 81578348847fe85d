//! Death by a signal, and stacks in and around signal handlers.

use crate::support::{Json, Report, Tracer, c_program};

#[test]
fn a_crash_has_its_thread_time_address_and_stack() {
    for tracer in Tracer::each("") {
        for (how, signal, function, evidence) in [
            ("stray", "SIGSEGV", "writes_through_a_stray_pointer", "SEGV_MAPERR at address 0x40"),
            ("abort", "SIGABRT", "gives_up", "raised the signal itself"),
            (
                "trap",
                if cfg!(target_arch = "x86_64") { "SIGILL" } else { "SIGTRAP" },
                "traps",
                "in code of crashes",
            ),
        ] {
            let run = tracer.record(c_program("crashes", "cc"), &[how]);
            let (report, trace) = run.report_and_events();
            let crash = report.finding("crash");
            assert_eq!(
                (report.kinds_of_finding().len(), report.json["signal"].text()),
                (1, signal)
            );
            assert_eq!(crash["tids"].list(), [run.truth("victim")[0]["tid"].clone()]);
            assert_eq!(crash["ts"], trace.of_type("signal")[0]["ts"]);
            assert!(crash["evidence"][0].text().contains(evidence), "{crash}");
            assert!(
                crash["message"].text().contains(&format!("in {function} at crashes.c:")),
                "{crash}"
            );
            assert!(
                crash["stack"].list().iter().any(|frame| frame["function"] == function),
                "{crash}"
            );
            for verb in [&["report"][..], &["export", "--format", "html"], &["top", "--batch"]] {
                let shown =
                    String::from_utf8(Tracer::new("").replay(verb, &run.output).output).unwrap();
                assert!(shown.contains(&format!("died of {signal}")), "{verb:?}");
            }
        }
    }
}

#[test]
fn the_heading_has_the_exit_status_and_a_request_to_stop_is_no_crash() {
    for tracer in Tracer::each("") {
        for (script, heading) in [
            ("exit 7", "; exit status 7\n"),
            ("kill -TERM $$", "; killed by SIGTERM\n"),
            ("yes | head -1; sleep 9 & kill -KILL $!; wait; true", "; exit status 0\n"),
        ] {
            let recording = tracer.record("sh", &["-c", script]).output;
            let replay = |verb: &[&str]| Tracer::new("").replay(verb, &recording);
            assert!(
                String::from_utf8(replay(&["report"]).output).unwrap().contains(heading),
                "{script}"
            );
            assert!(
                !Report::of(replay(&["report", "--json"])).kinds_of_finding().contains(&"crash"),
                "{script}"
            );
        }
    }
}

#[test]
fn a_fatal_signal_names_its_sender() {
    require!(ebpf);
    let run = Tracer::ebpf("").record("sh", &["-c", "(kill -KILL $$); sleep 9"]);
    let (report, trace) = run.report_and_events();
    let killer = &trace.calls("kill")[0]["tid"];
    let signals = trace.of_type("signal");
    let signal = signals.iter().find(|signal| signal["name"] == "SIGKILL").unwrap();
    assert!(signal["code"] == "SI_USER" && signal["by"] == *killer, "{signal}");
    assert_eq!(report.finding("crash")["evidence"][0], format!("sent by sh[{killer}]"));
}

#[test]
fn a_stack_goes_on_past_a_signal_frame() {
    for tracer in Tracer::each("-k") {
        for stack in ["same-stack", "alt-stack"] {
            let trace = tracer.trace(c_program("crashes", "cc"), &[stack]);
            let call = trace.calls("close").pop().unwrap();
            let frames = call["backtrace"].list().iter().map(Json::text);
            let own = frames
                .filter(|frame| frame.contains("crashes.c"))
                .map(|frame| frame.split(' ').next().unwrap());
            assert_eq!(
                own.collect::<Vec<_>>(),
                ["handles", "is_interrupted", "calls_from_a_handler", "main"],
                "{call}"
            );
            assert!(call["backtrace_cut"].is_null(), "{call}");
        }
    }
}
