//! The daemon's answer, held against the kernel's own answer to `PTRACE_SEIZE`.
//!
//! Clients and targets are the fixture `credentials`, which starts as root. In its steps, `A` and `B`
//! stand for the ids of Alice and Bob.

use super::*;
use crate::support::{c_program, yama_restricts_attaching};

const AS_ALICE: &str = "gid=A,A,A uid=A,A,A caps=0 dumpable=1";
const AS_BOB: &str = "gid=B,B,B uid=B,B,B caps=0 dumpable=1";

/// What the kernel, without Yama, and the daemon each say. A refusal has words of its reason.
#[derive(Clone, Copy, Debug)]
enum Expected {
    BothAllow,
    BothRefuse(&'static str),
    OnlyTheDaemonRefuses(&'static str),
}
use Expected::*;

fn daemon() -> Daemon {
    let daemon = Daemon::start("");
    daemon.install(&c_program("credentials", "cc"), "credentials", 0o755);
    daemon
}

fn taking(daemon: &Daemon, steps: &str) -> Command {
    let steps = steps.replace('A', &ALICE.to_string()).replace('B', &BOB.to_string());
    daemon.folder.command(&format!("./credentials {steps}"))
}

/// At each `wait` among the steps, root maps every id into the target's new user namespace.
fn start_target(daemon: &Daemon, steps: &str) -> Running {
    let mut target = Running::start(&mut taking(daemon, &format!("{steps} wait")));
    for _ in steps.matches("wait") {
        target.line_with("waiting");
        for map in ["uid_map", "gid_map"] {
            fs::write(format!("/proc/{}/{map}", target.pid()), "0 0 65536").unwrap();
        }
        target.child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    }
    target.line_with("waiting");
    target
}

fn compare(daemon: &Daemon, client: &str, target: &str, expected: Expected) {
    let case = format!("client `{client}`, target `{target}`");
    let target = start_target(daemon, target);
    let pid = target.pid();
    let kernel = taking(daemon, &format!("{client} seize={pid}")).status().unwrap().code();
    assert!(matches!(kernel, Some(0 | 1)), "{case}");
    let line = format!("{client} exec ./tracer --socket socket -o /dev/null --duration 0 -p {pid}");
    let run = Run::of(&mut taking(daemon, &line));
    let (kernel_allows, daemon_allows) = (kernel == Some(0), run.status.success());
    assert!(kernel_allows || !daemon_allows, "{case}: the kernel refuses, and the daemon does not");
    if yama_restricts_attaching() {
        return;
    }
    assert_eq!(kernel_allows, !matches!(expected, BothRefuse(_)), "{case}");
    match expected {
        BothAllow => assert!(daemon_allows, "{case}: {}", run.stderr),
        BothRefuse(why) | OnlyTheDaemonRefuses(why) => {
            assert!(!daemon_allows && run.stderr.contains(why), "{case}: {}", run.stderr)
        }
    }
}

#[test]
fn each_id_capability_and_thread_of_the_target_counts() {
    require!(ebpf);
    let daemon = daemon();
    for (target, expected) in [
        (AS_ALICE, BothAllow),
        (AS_BOB, BothRefuse("another user")),
        ("gid=A,A,A uid=B,A,A caps=0 dumpable=1", BothRefuse("setuid")),
        ("gid=A,A,A uid=A,B,A caps=0 dumpable=1", BothRefuse("setuid")),
        ("gid=A,A,A uid=A,A,B caps=0 dumpable=1", BothRefuse("setuid")),
        ("gid=B,A,A uid=A,A,A caps=0 dumpable=1", BothRefuse("setgid")),
        ("gid=A,B,A uid=A,A,A caps=0 dumpable=1", BothRefuse("setgid")),
        ("gid=A,A,B uid=A,A,A caps=0 dumpable=1", BothRefuse("setgid")),
        ("gid=A,A,A uid=A,A,A caps=80 fsuid=B caps=0 dumpable=1", OnlyTheDaemonRefuses("setuid")),
        ("gid=A,A,A uid=A,A,A caps=2000 dumpable=1", BothRefuse("capabilities")),
        ("gid=A,A,A uid=A,A,A caps=0 dumpable=0", BothRefuse("not dumpable")),
        // Only the first thread keeps its capability, and only the second changes its user.
        ("gid=A,A,A uid=A,A,A caps=2000 thread caps=0 dumpable=1", BothRefuse("capabilities")),
        ("gid=A,A,A uid=A,A,A caps=80 thread uid=B,B,B caps=0 dumpable=1", BothRefuse("use sudo")),
    ] {
        compare(&daemon, AS_ALICE, target, expected);
    }
}

#[test]
fn the_targets_user_namespace_must_be_the_clients_to_enter() {
    require!(ebpf);
    let daemon = daemon();
    let in_roots = format!("userns wait {AS_ALICE}");
    let in_bobs = format!("{AS_BOB} userns wait {AS_ALICE}");
    let in_her_own = format!("{AS_ALICE} userns wait");
    for (target, expected) in [
        (in_roots.clone(), BothRefuse("user namespace that belongs to uid 0")),
        (in_bobs, BothRefuse("user namespace that belongs to uid 60002")),
        // After an exec, its memory belongs to the namespace as well.
        (format!("{in_roots} exec ./credentials"), BothRefuse("user namespace")),
        // It is the outermost namespace's owner that counts.
        (format!("{in_roots} userns caps=0"), BothRefuse("belongs to uid 0")),
        (format!("{in_her_own} {AS_BOB} userns caps=0"), OnlyTheDaemonRefuses("another user")),
        (format!("{in_her_own} caps=0"), BothAllow),
        (format!("{in_her_own} userns caps=0"), BothAllow),
        (format!("{in_her_own} exec ./credentials"), BothAllow),
        (in_her_own.clone(), OnlyTheDaemonRefuses("capabilities")),
        // Its memory is still of the first namespace, over which she has no power.
        (format!("{in_her_own} caps=0 dumpable=0"), BothRefuse("not dumpable")),
        (
            format!("{in_her_own} exec ./credentials dumpable=0"),
            OnlyTheDaemonRefuses("not dumpable"),
        ),
    ] {
        compare(&daemon, AS_ALICE, &target, expected);
    }
    compare(&daemon, "", &in_roots, BothAllow);
}

#[test]
fn a_client_has_no_more_rights_than_ptrace_gives_it() {
    require!(ebpf);
    let daemon = daemon();
    let root_without_ptrace = "exec setpriv --bounding-set -sys_ptrace ./credentials";
    let alice_with_ptrace = "exec setpriv --reuid A --regid A --clear-groups \
        --inh-caps +sys_ptrace --ambient-caps +sys_ptrace ./credentials";
    for (client, target, expected) in [
        ("", AS_BOB, BothAllow),
        (root_without_ptrace, AS_BOB, BothRefuse("CAP_SYS_PTRACE")),
        (root_without_ptrace, "", BothRefuse("CAP_SYS_PTRACE")),
        // It has root's uid and every capability, but only in a namespace of its own.
        ("exec unshare -r ./credentials", AS_BOB, BothRefuse("user namespace")),
        ("gid=A,A,A uid=B,A,A caps=0", AS_ALICE, BothRefuse("real and effective")),
        ("gid=B,A,A uid=A,A,A caps=0", AS_ALICE, BothRefuse("real and effective")),
        (alice_with_ptrace, AS_BOB, OnlyTheDaemonRefuses("another user")),
    ] {
        compare(&daemon, client, target, expected);
    }
}

/// Yama cannot be turned on for one test, so the daemon is shown a sysctl of the test's own.
#[test]
fn yamas_scope_is_obeyed() {
    require!(ebpf);
    let daemon = Daemon::start_with_own_mounts();
    let folder = daemon.path("kernel");
    fs::create_dir_all(folder.join("yama")).unwrap();
    daemon.bind_mount(&folder, "/proc/sys/kernel");
    let mut cat = Running::start(&mut daemon.as_user(ALICE, "cat"));
    echo(&mut cat, "ready");
    let attach = format!("--duration 0 -p {}", cat.pid());
    for (scope, expected) in [
        ("0", [true, true, true]),
        ("1", [false, true, true]),
        ("2", [false, false, true]),
        ("3", [false, false, false]),
        ("unreadable", [false, false, false]),
    ] {
        fs::write(folder.join("yama/ptrace_scope"), scope).unwrap();
        let allowed = [(ALICE, &*attach), (ALICE, "true"), (0, &*attach)].map(|(uid, args)| {
            let run = daemon.trace(uid, args).run;
            assert!(run.status.success() || run.stderr.contains("ptrace_scope"), "{}", run.stderr);
            run.status.success()
        });
        assert_eq!(allowed, expected, "scope {scope}");
    }
}
