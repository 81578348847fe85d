//! Ids are those of the tracer's own `/proc`, and symbols come from the program's own files.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use crate::support::{Folder, Json, Run, Running, Trace, Value, backends, c_program, eventually};

const NESTED: &str = "unshare -pf --mount-proc --kill-child";
const WAIT: &str = "mutex gate at workers.c:";

fn folder_with_workers(compiler: &str) -> Folder {
    let folder = Folder::new();
    let mut copy = Command::new("cp");
    assert!(
        copy.arg(c_program("workers", compiler)).arg(folder.path()).status().unwrap().success()
    );
    folder
}

/// The process called `workers` at or below `pid`.
fn workers_under(pid: u32) -> Option<u32> {
    let read = |file| fs::read_to_string(format!("/proc/{pid}/task/{pid}/{file}")).unwrap();
    if read("comm") == "workers\n" {
        return Some(pid);
    }
    read("children").split_whitespace().find_map(|child| workers_under(child.parse().unwrap()))
}

/// Its threads' ids, the main thread first, as numbered `depth` pid namespaces below ours.
fn ids(pid: u32, depth: usize) -> Vec<u64> {
    let id = |task: fs::DirEntry| -> (bool, u64) {
        let status = fs::read_to_string(task.path().join("status")).unwrap();
        let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:")).unwrap();
        let id = ids.split_whitespace().nth(depth).unwrap().parse().unwrap();
        (task.file_name() != *pid.to_string(), id)
    };
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap().map(Result::unwrap);
    tasks.map(id).collect::<BTreeSet<_>>().into_iter().map(|(_, id)| id).collect()
}

fn trace_in(folder: &Folder) -> Trace {
    Trace::of(Run::that_wrote(&folder.path().join("out")))
}

/// Lets the program end once the tracer has had time to open its files, which shows in `out`.
fn finish(mut running: Running, folder: &Folder) -> Trace {
    eventually("the waits", || {
        (folder.read("out").matches("CLONE_THREAD").count() == 4).then_some(())
    });
    drop(running.child.stdin.take());
    assert!(running.wait().success());
    trace_in(folder)
}

fn waits_at_the_gate(trace: &Trace) -> Vec<&Value> {
    let is_wait = |call: &&Value| {
        call["args"][1] == "FUTEX_WAIT_PRIVATE"
            && call["note"].as_str().is_some_and(|note| note.starts_with(WAIT))
    };
    trace.calls("futex").into_iter().filter(is_wait).collect()
}

fn names_the_holder(trace: &Trace, ids: &[u64]) {
    let waits = waits_at_the_gate(trace);
    assert_eq!(waits.len(), 3, "{:#?}", trace.calls("futex"));
    for wait in waits {
        assert!(ids[1..].contains(&wait["tid"].int()), "{wait} {ids:?}");
        assert!(wait["note"].text().ends_with(&format!("held by thread {}", ids[0])), "{wait}");
    }
}

fn ids_agree(round_the_tracer: &str, round_the_program: &str) {
    require!(root);
    for &backend in backends() {
        let folder = folder_with_workers("cc");
        let tracer = format!("{round_the_tracer} tracer --backend {backend} --format jsonl -o out");
        let mut running =
            Running::start(&mut folder.command(&format!("{tracer} {round_the_program} ./workers")));
        running.line_with("ready");
        let depth = usize::from(!round_the_tracer.is_empty());
        let ids = ids(workers_under(running.pid()).unwrap(), depth);
        let trace = finish(running, &folder);
        assert_eq!(trace.footer()["complete"], true);
        names_the_holder(&trace, &ids);

        let own: Vec<_> = trace.events.iter().filter(|event| event["pid"] == ids[0]).collect();
        let all = |key: &str| -> BTreeSet<u64> {
            own.iter().filter_map(|event| event[key].as_u64()).collect()
        };
        assert_eq!(all("tid"), ids.iter().copied().collect());
        assert_eq!(all("child"), ids[1..].iter().copied().collect());
        assert!(trace.events.iter().all(|event| event["tid"] != 0 && event["pid"] != 0));
        for &tid in &ids[1..] {
            let has = |key: &str, value: &str| {
                own.iter().rfind(|event| event["tid"] == tid && event[key] == value)
            };
            assert!(has("reason", "blocked").is_some(), "{backend} {tid}");
            if backend == "ebpf" {
                assert_eq!(has("type", "switch").unwrap()["reason"], "exited");
                let wakes = own.iter().filter(|event| event["tid"] == tid);
                let wakers: Vec<_> = wakes.filter_map(|event| event["by"].as_u64()).collect();
                assert!(
                    wakers.len() >= 2 && wakers.iter().all(|by| ids.contains(by)),
                    "{wakers:?}"
                );
            }
        }
    }
}

#[test]
fn ids_agree_with_the_tracer_in_a_namespace() {
    ids_agree(NESTED, "");
}

#[test]
fn ids_agree_with_the_program_in_a_namespace() {
    ids_agree("", NESTED);
}

#[test]
fn ids_agree_with_both_in_namespaces() {
    ids_agree(NESTED, NESTED);
}

#[test]
fn attaching_reads_through_the_programs_own_root() {
    require!(root);
    for wrapper in ["sh hides", "chroot . /workers"] {
        let folder = folder_with_workers(if wrapper == "sh hides" { "cc" } else { "cc -static" });
        let hides = "mkdir in; mount -t tmpfs none in; mv workers in; exec in/workers";
        fs::write(folder.path().join("hides"), hides).unwrap();
        fs::write(folder.path().join("jails"), "mount --rbind /proc proc; exec \"$@\"").unwrap();
        fs::create_dir(folder.path().join("proc")).unwrap();
        let mut running =
            Running::start(&mut folder.command(&format!("{NESTED} sh jails {wrapper}")));
        running.line_with("ready");
        let pid = workers_under(running.pid()).unwrap();
        for &backend in backends() {
            let line = format!("tracer --backend {backend} --format jsonl -o out --duration 0.3");
            assert!(folder.command(&format!("{line} -p {pid}")).status().unwrap().success());
            names_the_holder(&trace_in(&folder), &ids(pid, 0));
        }
    }
}

#[test]
fn a_tracer_in_a_chroot_names_a_program_that_has_gone() {
    require!(ebpf);
    let folder = folder_with_workers("cc");
    folder.add_tracer();
    let jails = "set -e; mkdir usr proc sys dev
        for it in usr proc sys dev; do mount --rbind /$it $it; done
        for it in bin lib lib64; do ln -s usr/$it $it; done
        exec chroot . /tracer --backend ebpf --format jsonl -o out sh stops";
    fs::write(folder.path().join("jails"), jails).unwrap();
    fs::write(
        folder.path().join("stops"),
        "kill -STOP $PPID; sleep 0.3 | /workers; kill -CONT $PPID",
    )
    .unwrap();
    assert!(Run::of(&mut folder.command("unshare -m sh jails")).status.success());
    assert_eq!(waits_at_the_gate(&trace_in(&folder)).len(), 3);
}

/// A container beside the program's shares its pids, but has other mounts and only the manual's capabilities.
#[test]
fn a_container_with_three_capabilities_traces_its_neighbour() {
    require!(root);
    require!(ebpf);
    let folder = folder_with_workers("cc");
    let hides = "mount -t tmpfs none /mnt; cp workers /mnt
        exec setpriv --reuid 65534 --regid 65534 --clear-groups /mnt/workers";
    fs::write(folder.path().join("hides"), hides).unwrap();
    let mut running = Running::start(&mut folder.command(&format!("{NESTED} --net sh hides")));
    running.line_with("ready");
    let pid = workers_under(running.pid()).unwrap();
    let line = format!(
        "nsenter -t {pid} -p -n unshare -m --mount-proc \
         setpriv --bounding-set -all,+dac_override,+bpf,+perfmon,+sys_ptrace \
         tracer --backend ebpf --format jsonl -o out --duration 0.3 -p 1"
    );
    assert!(folder.command(&line).status().unwrap().success());
    names_the_holder(&trace_in(&folder), &ids(pid, 1));
}

/// Each new tmpfs numbers its files from the start, so even the inode numbers are the same.
#[test]
fn a_file_at_the_same_path_outside_lends_no_symbols() {
    require!(root);
    require!(tool "objcopy");
    let outside = "set -e; mkdir in; mount -t tmpfs none in
        objcopy --redefine-sym gate=impostor workers impostor; cp impostor in/workers
        stat -c %i in/workers >outer; exec \"$@\"";
    let inside = "set -e; mount -t tmpfs none in; cp workers in
        stat -c %i in/workers >inner; in/workers";
    for &backend in backends() {
        for is_gone_by_then in [false, true] {
            let folder = folder_with_workers("cc");
            fs::write(folder.path().join("outside"), outside).unwrap();
            let gate = if is_gone_by_then && backend == "ebpf" {
                format!("kill -STOP $PPID; ({inside}) </dev/null; kill -CONT $PPID")
            } else {
                inside.into()
            };
            fs::write(folder.path().join("inside"), gate).unwrap();
            let tracer = format!("tracer --backend {backend} --format jsonl -o out");
            let line = format!("unshare -m sh outside {tracer} unshare -m sh inside");
            let mut running = Running::start(&mut folder.command(&line));
            running.line_with("ready");
            let trace = finish(running, &folder);
            assert_eq!(folder.read("inner"), folder.read("outer"));
            assert!(!trace.calls("futex").is_empty());
            assert!(!trace.calls("futex").iter().any(|call| call.to_string().contains("impostor")));
            assert!(is_gone_by_then || waits_at_the_gate(&trace).len() == 3);
        }
    }
}

#[test]
fn the_proc_of_another_namespace_is_refused() {
    require!(root);
    let folder = Folder::new();
    let run = Run::of(&mut folder.command("unshare -pf tracer touch started"));
    assert!(run.status.code() == Some(1) && run.stderr.contains("--mount-proc"), "{}", run.stderr);
    assert!(!folder.path().join("started").exists());
}
