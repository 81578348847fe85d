//! `-e inject=` with the filters that strace lacks, held against what the program then says.

use crate::support::{Folder, Json, Run, Trace, Tracer, Value, target};

fn tampered<'a>(trace: &'a Trace, mark: &str) -> Vec<&'a Value> {
    trace.of_type("syscall").into_iter().filter(|call| call[mark] == true).collect()
}

#[test]
fn the_third_threads_stack_can_be_made_to_fail() {
    let tracer = Tracer::new("-e inject=mmap:error=ENOMEM:when=3 --role stack");
    let trace = tracer.trace(target("four_threads"), &[]);
    assert_eq!(trace.events[0]["backend"], "ptrace");
    assert!(trace.run.stderr.contains("cannot spawn a thread"), "{}", trace.run.stderr);
    let stacks = trace.calls("mmap");
    let errors: Vec<_> = stacks.iter().map(|call| call["errno"].as_str()).collect();
    assert_eq!(errors, [None, None, Some("ENOMEM")]);
    assert_eq!(tampered(&trace, "injected"), [stacks[2]]);
}

#[test]
fn only_the_chosen_thread_is_delayed() {
    let folder = Folder::new();
    let line = "tracer -e inject=sigaltstack:delay_enter=20ms --thread worker-1 --record run.trec";
    assert!(Run::of(folder.command(line).arg(target("four_threads"))).status.success());
    let (report, trace) = Run::that_wrote(&folder.path().join("run.trec")).report_and_events();
    let delayed = tampered(&trace, "delayed");
    assert!(!delayed.is_empty() && delayed.len() < trace.calls("sigaltstack").len());
    assert!(delayed.iter().all(|call| call["thread"] == "worker-1"), "{delayed:?}");
    assert!(delayed.iter().all(|call| call["dur"].int() >= 20_000_000), "{delayed:?}");
    assert_eq!(report.json["injected"], delayed.len());
}

#[test]
fn every_output_marks_an_injected_call() {
    let recording = Tracer::new("-e fault=chdir").record("sh", &["-c", "cd / || :"]).output;
    for (verb, mark) in [
        (&[][..], "= -1 ENOSYS (Function not implemented) (INJECTED)"),
        (&["--format", "jsonl"], "\"injected\":true"),
        (&["export", "--format", "perfetto"], "(INJECTED)"),
        (&["report"], "-e inject tampered with"),
    ] {
        let output = Tracer::new("").replay(verb, &recording).output;
        assert!(String::from_utf8_lossy(&output).contains(mark), "{verb:?}");
    }
}

#[test]
fn what_cannot_be_tampered_with_is_refused() {
    let folder = Folder::new();
    for (options, why) in [
        ("--backend ebpf -e fault=read true", "only ptrace"),
        ("-e trace=write -e fault=read true", "add them to -e trace="),
        ("-e fault=read --from run.trec", "a recording cannot"),
        ("-e inject=read:error=EIO:when=0 true", "counts from 1"),
    ] {
        let run = Run::of(&mut folder.command(&format!("tracer {options}")));
        assert!(run.status.code() == Some(2) && run.stderr.contains(why), "{}", run.stderr);
    }
}
