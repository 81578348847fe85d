//! Binaries and libraries that are replaced, unloaded, very many, or apart from their debug information.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use crate::support::process::only_child;
use crate::support::{
    Folder, Json, Report, Run, Running, Trace, Tracer, c_program, until, workspace,
};

fn plugin(word: &str) -> PathBuf {
    c_program("plugin", &format!("cc -shared -fPIC -DWORD={word}"))
}

/// Traces `plugin_host MODE`, and lets it go on once `waits` futex calls have been written out.
fn host(
    folder: &Folder,
    tracer: &str,
    mode: &str,
    waits: usize,
    meanwhile: impl FnOnce(u32),
) -> Trace {
    let mut command = folder.command(&format!("{tracer} --format jsonl -e futex -o out"));
    let mut running =
        Running::start(command.arg(c_program("plugin_host", "cc")).arg(mode).arg(plugin("word")));
    running.line_with("used");
    until("the waits", || folder.read("out").matches(r#""name":"futex""#).count() >= waits);
    meanwhile(running.pid());
    writeln!(running.child.stdin.as_ref().unwrap()).unwrap();
    running.wait();
    Trace::of(Run::that_wrote(&folder.path().join("out")))
}

#[test]
fn a_library_that_is_overwritten_in_place_kills_only_its_program() {
    for backend in crate::support::backends() {
        let trace =
            host(&Folder::new(), &format!("tracer --backend {backend}"), "truncated", 1, |_| ());
        assert_eq!(trace.of_type("exit")[0]["signal"], "SIGBUS");
        assert_eq!(trace.footer()["complete"], true);
    }
}

#[test]
fn more_libraries_than_descriptors_all_have_names_and_none_is_held() {
    const LIBRARIES: usize = 1100;
    let folder = Folder::new();
    let trace =
        host(&folder, "prlimit --nofile=256 tracer", &LIBRARIES.to_string(), LIBRARIES, |tracer| {
            let maps = |pid| std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
            assert!(maps(only_child(tracer)).contains("copy-") && !maps(tracer).contains("copy-"));
            let open = std::fs::read_dir(format!("/proc/{tracer}/fd")).unwrap().flatten();
            let mut targets = open.filter_map(|fd| std::fs::read_link(fd.path()).ok());
            assert!(!targets.any(|target| target.to_string_lossy().contains("copy-")));
        });
    let is_named =
        |call: &&&serde_json::Value| call["note"].text().starts_with("futex word at plugin.c:");
    assert_eq!(trace.calls("futex").iter().filter(is_named).count(), LIBRARIES);
}

#[test]
fn a_name_does_not_outlive_its_library() {
    for tracer in Tracer::each("") {
        let [one, two] = ["one", "two"].map(|word| plugin(word).display().to_string());
        let report = tracer.report(c_program("plugin_host", "cc"), &["in-turn", &one, &two]);
        let loaded = report.run.truth("loaded");
        assert_eq!(
            loaded[0]["addr"], loaded[1]["addr"],
            "the second must take the place of the first"
        );
        let locks = report.json["locks"].list().iter();
        let mut waits: Vec<_> =
            locks.map(|lock| (lock["variable"].text(), lock["waits"].int())).collect();
        waits.sort_unstable();
        assert_eq!(waits, [("one", 1), ("two", 2)]);
    }
}

#[test]
fn lines_come_from_split_debug_information() {
    for split in ["packed", "unpacked"] {
        let folder = Folder::new();
        let source = workspace().join("targets/fixtures/standalone/one_wait.rs");
        let mut rustc = Command::new("rustc");
        rustc.args(["--edition=2024", "-O", "-g", "-C", &format!("split-debuginfo={split}")]);
        assert!(rustc.arg("--out-dir").arg(folder.path()).arg(source).status().unwrap().success());
        let report: Report = Tracer::new("").report(folder.path().join("one_wait"), &[]);
        let mutex =
            report.json["locks"].list().iter().find(|lock| lock["role"] == "mutex").unwrap();
        assert_eq!(mutex["site"].text(), report.run.stdout.trim_end(), "{split}");
    }
}
