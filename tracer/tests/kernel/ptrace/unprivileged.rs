//! Root runs these as nobody, from copies of the programs in a folder that is open to all.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;

use crate::support::{
    Folder, Json, Report, Run, Value, anyone_has_perf, delicate, fixture, target,
    yama_restricts_attaching,
};

const NOBODY: u32 = 65534;

fn folder_with(program: &Path) -> Folder {
    let folder = Folder::new();
    fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
    folder.add_tracer();
    // A copy made here could still be open in another test's fork, and then could not be run.
    assert!(folder.command("cp -t .").arg(program).status().unwrap().success());
    folder
}

/// Its standard error.
fn as_nobody(folder: &Folder, line: &str, expected: i32) -> String {
    let run = Run::of(folder.command(line).uid(NOBODY).gid(NOBODY));
    assert_eq!(run.status.code(), Some(expected), "{}", run.stderr);
    run.stderr
}

#[test]
fn an_ordinary_user_gets_the_names_and_roles_that_ebpf_gives() {
    require!(ebpf);
    let folder = folder_with(&target("hello_thread"));
    let messages =
        as_nobody(&folder, "./tracer --format jsonl -e %memory -o trace ./hello_thread", 0);
    assert!(messages.lines().count() == 1 && messages.contains("using ptrace"), "{messages}");
    let ebpf = "tracer --backend ebpf --format jsonl -e %memory -o ebpf ./hello_thread";
    assert!(folder.command(ebpf).output().unwrap().status.success());

    let [ours, ebpf] = ["trace", "ebpf"].map(|name| {
        let events = folder
            .read(name)
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect::<Vec<Value>>();
        let labels =
            events.iter().map(|event| ["thread", "name", "role"].map(|key| event[key].to_string()));
        labels.collect::<BTreeSet<_>>()
    });
    assert!(ours.iter().any(|[.., role]| role == "\"arena\""));
    assert_eq!(ours, ebpf);
}

#[test]
fn a_setuid_program_is_warned_of() {
    require!(root);
    let folder = folder_with(Path::new("/bin/true"));
    for options in ["", "--seccomp-bpf"] {
        let line = format!("./tracer --backend ptrace -e none {options} -o trace ./true");
        for (mode, warning) in [(0o755, ""), (0o4755, "true is setuid"), (0o2755, "true is setgid")]
        {
            fs::set_permissions(folder.path().join("true"), Permissions::from_mode(mode)).unwrap();
            let messages = as_nobody(&folder, &line, 0);
            assert!(
                messages.contains(warning) && messages.is_empty() == warning.is_empty(),
                "{messages}"
            );
        }
    }
}

#[test]
fn another_users_process_is_refused() {
    require!(root);
    let folder = folder_with(&fixture("delicate"));
    let (program, pid) = delicate::start(&mut folder.command("./delicate idle"));
    assert!(
        as_nobody(&folder, &format!("./tracer -p {pid}"), 1)
            .contains("belongs to another user (uid 0)")
    );
    assert!(program.succeeds_at_the_end_of_its_input());
}

#[test]
fn the_first_command_needs_no_option() {
    require!(root);
    let trace = as_nobody(&folder_with(&target("hello_thread")), "./tracer ./hello_thread", 0);
    for words in [
        "using ptrace, which distorts",
        "# stack of worker-0, 2 MiB + guard page",
        "# malloc arena 1",
    ] {
        assert!(trace.contains(words), "{words} is not in\n{trace}");
    }
    let has_perf = anyone_has_perf().unwrap();
    assert!(
        trace.contains(if has_perf { "sched_switch out" } else { "perf_event_paranoid" }),
        "{trace}"
    );
}

#[test]
fn ones_own_process_can_be_attached_to() {
    require!(root);
    let is_forbidden = yama_restricts_attaching();
    let folder = folder_with(&fixture("delicate"));
    let (program, pid) = delicate::start(folder.command("./delicate idle").uid(NOBODY).gid(NOBODY));
    let line = format!("./tracer report --json --duration 50ms -o report -p {pid}");
    let messages = as_nobody(&folder, &line, is_forbidden.into());
    if is_forbidden {
        assert!(messages.contains("Yama"), "{messages}");
    } else {
        let report = Report::of(Run::that_wrote(&folder.path().join("report")));
        assert_eq!(report.json["threads"][0]["name"].text(), "delicate");
        assert!(report.json["threads"][0]["stack"].is_object());
    }
    assert!(program.succeeds_at_the_end_of_its_input());
}

#[test]
fn file_capabilities_are_warned_of_when_the_program_lacks_them() {
    require!(root);
    require!(tool "setcap");
    let folder = folder_with(Path::new("/bin/grep"));
    let program = "./grep CapPrm /proc/self/status";
    let traced = format!("./tracer --backend ptrace -e none -o /dev/null {program}");
    // The last gives nothing to a process that has no inheritable capabilities.
    for (capabilities, gives_any) in
        [("cap_net_raw=ep", true), ("cap_syslog=p", true), ("cap_net_raw=i", false)]
    {
        let mut setcap = folder.command(&format!("setcap {capabilities} grep"));
        require!(setcap.status().unwrap().success(), "the file system has no capabilities");
        let run = |line: &str| Run::of(folder.command(line).uid(NOBODY).gid(NOBODY));
        let (alone, under_ptrace) = (run(program), run(&traced));
        assert_eq!(alone.stdout != under_ptrace.stdout, gives_any);
        let is_warned = under_ptrace.stderr.contains("grep has file capabilities");
        assert_eq!(is_warned, gives_any, "{capabilities}: {}", under_ptrace.stderr);
        assert_eq!(Run::of(&mut folder.command(&traced)).stderr, "", "root withholds nothing");
    }
}

#[test]
fn so_is_a_setuid_program_that_cannot_be_read() {
    require!(root);
    let folder = folder_with(Path::new("/bin/true"));
    fs::set_permissions(folder.path().join("true"), Permissions::from_mode(0o4711)).unwrap();
    let messages = as_nobody(&folder, "./tracer --backend ptrace -e none -o trace ./true", 0);
    assert!(messages.contains("true is not readable"), "{messages}");
}

/// With no allowance of its own, a user has 516 KiB for each CPU. That is all that a large machine gives too.
#[test]
fn switches_and_samples_share_the_locked_memory() {
    require!(root);
    require!(anyone_has_perf() == Some(true), "only root has perf events");
    // The kernel keeps the account by user, and no other test runs as this one.
    const USER: u32 = 60_003;
    let folder = folder_with(Path::new("/bin/sh"));
    let mut command =
        folder.command("prlimit --memlock=0 ./tracer report --json -o report ./sh -c");
    let run = Run::of(
        command.arg("i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done").uid(USER).gid(USER),
    );
    let report = Report::of(Run::that_wrote(&folder.path().join("report"))).json;
    assert!(report["threads"][0]["voluntary"].is_u64(), "{}", run.stderr);
    assert!(report["sampling"]["cpu_ns"].int() > 0, "{}", run.stderr);
}
