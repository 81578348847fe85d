//! Through a link named `strace`, the whole output is strace's, under each of its options.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Stdio;

use crate::support::{Folder, Run, backends, tracer, until};

/// The calls whose text is the same in every run, once addresses are not randomised.
const STEADY: &str = "-e trace=%file,%desc,exit_group";
/// Reads a file that is not all text, and fails on another.
const PROGRAM: &str = "head -c 40000 data nonesuch";

fn folder() -> Folder {
    let folder = Folder::new();
    symlink(tracer().get_program(), folder.path().join("strace")).unwrap();
    let data: Vec<u8> = b"text\n".iter().copied().chain((0..=255).cycle()).take(40_000).collect();
    fs::write(folder.path().join("data"), data).unwrap();
    folder
}

/// The file `out`, and the exit status.
fn run(folder: &Folder, tool: &str, options: &str, program: &str) -> (String, Option<i32>) {
    fs::remove_file(folder.path().join("out")).ok();
    let mut command = folder.command(&format!("setarch -R {tool} -o out {options} {program}"));
    let null = || fs::OpenOptions::new().read(true).write(true).open("/dev/null").unwrap();
    let status =
        command.env("LC_ALL", "C").stdin(null()).stdout(null()).stderr(null()).status().unwrap();
    (folder.read("out"), status.code())
}

fn assert_equal(ours: &str, theirs: &str, context: &str) {
    for (ours, theirs) in ours.lines().zip(theirs.lines()) {
        assert_eq!(ours, theirs, "{context}");
    }
    assert_eq!(ours.lines().count(), theirs.lines().count(), "{context}");
}

/// But for the line of `execve`, which has an address in the tracer's own memory.
fn assert_same_as_strace(options: &[&str], tools: &[String], program: &str) {
    let folder = folder();
    let tidy = |(text, status): (String, _)| {
        let lines = text.lines().filter(|line| !line.contains("execve("));
        (lines.map(|line| format!("{line}\n")).collect::<String>(), status)
    };
    for options in options {
        let options = format!("{STEADY} {options}");
        let (theirs, their_status) = tidy(run(&folder, "strace", &options, program));
        assert!(theirs.lines().count() > 1, "{options}: {theirs}");
        for tool in tools {
            let (ours, our_status) = tidy(run(&folder, tool, &options, program));
            assert_equal(&ours, &theirs, &format!("{tool} {options}"));
            assert_eq!(our_status, their_status, "{tool} {options}");
        }
    }
}

fn on_each_backend(options: &[&str]) {
    require!(tool "strace");
    let tools = backends().iter().map(|backend| format!("./strace --backend {backend}"));
    assert_same_as_strace(options, &tools.collect::<Vec<_>>(), PROGRAM);
}

#[test]
fn how_calls_are_written() {
    on_each_backend(&[
        "",
        "-a60",
        "-x",
        "-xx",
        "-X raw",
        "-X verbose",
        "-n",
        "-i",
        "-yy",
        "-s 20000",
        "-v -e trace=read,mmap,statfs,openat",
        "-e raw=read,openat",
        "-e verbose=none",
        "--strings-in-hex=non-ascii-chars --columns=10 --const-print-style=raw",
    ]);
}

#[test]
fn which_calls_are_written() {
    on_each_backend(&[
        "-P data",
        "--trace-path=nonesuch",
        "-e status=failed",
        "--status=!failed",
        "-Z",
        "-e trace=/^(open|clos)",
        "-e trace=%%stat",
        "-e read=3 -e write=1,2",
        "-qq",
    ]);
}

#[test]
fn injections_have_the_same_effect_and_marks() {
    require!(tool "strace");
    let options = [
        "-e inject=read:error=EIO:when=2",
        "-e inject=write:retval=7:when=1..2",
        "-e fault=close:when=3+2",
        "-e inject=openat:error=ENOSPC -P data",
        "-e inject=close:delay_enter=1000:delay_exit=1ms",
        "-e inject=write:signal=SIGTERM",
    ];
    assert_same_as_strace(&options, &["./strace".into()], PROGRAM);
}

#[test]
fn the_table_has_the_same_counts_columns_and_order() {
    on_each_backend(&[
        "-c -S name -U name,calls,errors -e trace=%desc",
        "-c -w -S calls -U calls -e trace=%desc",
    ]);
}

#[test]
fn children_are_followed_only_when_asked_and_can_have_a_file_each() {
    let folder = folder();
    fs::write(folder.path().join("script"), "/bin/true; /bin/true").unwrap();
    let execs = |text: &str| text.matches("execve(\"/bin/true\"").count();
    assert_eq!(execs(&run(&folder, "./strace", "", "sh script").0), 0);
    assert_eq!(execs(&run(&folder, "./strace", "-f", "sh script").0), 2);

    run(&folder, "./strace", "-ff", "sh script");
    let names = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().file_name());
    let names = names.map(|name| name.into_string().unwrap()).filter(|it| it.starts_with("out."));
    let mut counts: Vec<_> = names.map(|name| execs(&folder.read(&name))).collect();
    counts.sort_unstable();
    assert_eq!(counts, [0, 1, 1]);
}

#[test]
fn output_is_appended_or_piped() {
    let folder = folder();
    for _ in 0..2 {
        let appended = Run::of(&mut folder.command("./strace -A -o out -e exit_group true"));
        let mut piped = folder.command("./strace -e exit_group -o");
        let piped = Run::of(piped.args(["|tr a-z A-Z >>piped", "true"]));
        assert!(appended.status.success() && piped.status.success(), "{}", piped.stderr);
    }
    let once = "exit_group(0)                           = ?\n+++ exited with 0 +++\n";
    assert_eq!(folder.read("out"), once.repeat(2));
    assert_eq!(folder.read("piped"), once.repeat(2).to_uppercase());
}

#[test]
fn a_child_that_is_not_followed_is_not_waited_for() {
    let folder = folder();
    for backend in backends() {
        // The child ends only when we close its input.
        let mut strace = folder.command(&format!("./strace --backend {backend} -o out sh -c"));
        strace.arg("exec 3<&0; cat <&3 & exit 7").stdin(Stdio::piped());
        let mut strace = strace.spawn().unwrap();
        let _input = strace.stdin.take();
        until("its exit", || strace.try_wait().unwrap().is_some());
        assert_eq!(strace.wait().unwrap().code(), Some(7));
        assert!(folder.read("out").ends_with("+++ exited with 7 +++\n"), "{}", folder.read("out"));
    }
}

#[test]
fn lines_have_an_id_only_while_several_threads_live() {
    let stderr =
        Run::of(folder().command("./strace -f -e exit_group sh -c").arg("/bin/true; :")).stderr;
    let with_ids = stderr.lines().map(|line| line.starts_with("[pid ")).collect::<Vec<_>>();
    assert_eq!(with_ids, [true, true, false, false, false], "{stderr}");
}
