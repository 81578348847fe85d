//! The command runs as it would untraced, and the tracer ends well whatever happens around it.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;

use crate::support::process::is_gone;
use crate::support::{
    Folder, Json, Run, Running, Trace, Tracer, backends, c_program, eventually, target, tracer,
    until,
};

/// Runs `script` in a shell, in which `$TRACER` is ours.
fn shell(script: &str) -> Run {
    Run::of(
        Command::new("bash")
            .args(["-c", script])
            .env("TRACER", tracer().get_program())
            .env_remove("SUDO_UID"),
    )
}

#[test]
fn the_command_inherits_what_it_would_have() {
    // `_` is the shell's note of the program that it ran.
    let looks = [
        "grep -E '^Sig(Ign|Blk)' /proc/self/status",
        "env -u _",
        "ls /proc/self/fd",
        "cat /proc/self/limits",
        "nice",
    ];
    let odd = "trap '' PIPE INT CHLD 40; exec 7</dev/null 0<&-";
    for (setting, blocking) in [(":", ""), (odd, "env --block-signal=USR1,TERM,URG")] {
        let look = |tracer: &str| {
            shell(&looks.iter().fold(setting.to_owned(), |script, look| {
                format!("{script}; {blocking} {tracer} {look}; :")
            }))
            .stdout
        };
        let untraced = look("");
        assert!(untraced.contains("SigIgn"));
        for backend in backends() {
            assert_eq!(look(&format!("$TRACER --backend {backend} -o /dev/null")), untraced);
        }
    }
}

#[test]
fn its_status_and_its_signal_are_passed_on() {
    for tracer in Tracer::each("") {
        assert_eq!(tracer.trace("sh", &["-c", "exit 42"]).run.status.code(), Some(42));
        for signo in [libc::SIGTERM, libc::SIGKILL, libc::SIGRTMIN() + 1] {
            let trace = tracer.trace("sh", &["-c", &format!("kill -{signo} $$")]);
            assert_eq!(trace.run.status.signal(), Some(signo));
            assert!(trace.of_type("exit")[0]["signal"].is_string());
        }
    }
}

#[test]
fn under_sudo_the_command_and_the_output_are_the_users() {
    require!(root);
    let folder = Folder::new();
    let id = |options: &str| {
        let run = Run::of(
            folder
                .command(&format!("tracer {options} -o out sh -c"))
                .arg("id -u; id -G")
                .env("SUDO_UID", "65534")
                .env("SUDO_GID", "65534"),
        );
        (run.stdout, folder.path().join("out").metadata().unwrap().uid())
    };
    for backend in backends() {
        assert_eq!(id(&format!("--backend {backend}")), ("65534\n65534\n".into(), 65534));
        let (ids, owner) = id(&format!("--backend {backend} -u root"));
        assert!(ids.starts_with("0\n0") && owner == 65534, "{ids}");
    }
}

#[test]
fn the_environment_can_be_changed() {
    let run = Run::of(Folder::new().command("tracer -o out -E NEW=1 -E OLD env").env("OLD", "1"));
    assert!(
        run.stdout.lines().any(|line| line == "NEW=1")
            && !run.stdout.lines().any(|line| line == "OLD=1")
    );
}

#[test]
fn the_first_execve_and_the_last_call_are_always_there() {
    let program = c_program("awkward", "cc");
    let script = format!("for i in $(seq 1000); do {} one-call; done", program.display());
    for tracer in Tracer::each("-s 200 -e trace=execve,getppid,exit_group") {
        for _ in 0..5 {
            let trace = tracer.trace(&program, &["one-call"]);
            let calls = trace.of_type("syscall");
            assert_eq!(
                calls.iter().map(|call| &call["name"]).collect::<Vec<_>>(),
                ["execve", "getppid", "exit_group"]
            );
            assert_eq!(calls[0]["args"][1], format!("[{program:?}, \"one-call\"]"));
        }
        let trace = tracer.trace("sh", &["-c", &script]);
        let of_program =
            |name| trace.calls(name).iter().filter(|call| call["thread"] == "awkward").count();
        assert_eq!([of_program("getppid"), of_program("exit_group")], [1000; 2]);
        let argv = format!("[{program:?}, \"one-call\"]");
        assert_eq!(
            trace.calls("execve").iter().filter(|call| call["args"][1] == argv).count(),
            1000
        );
    }
}

#[test]
fn a_child_that_outlives_the_command_is_followed_to_its_end() {
    for tracer in Tracer::each("") {
        let trace = tracer.trace(c_program("awkward", "cc"), &["fork-at-once"]);
        assert_eq!(trace.of_type("exit").iter().map(|exit| exit["status"].int()).sum::<u64>(), 7);
        assert_eq!((trace.calls("getppid").len(), trace.run.status.code()), (1, Some(0)));
    }
}

#[test]
fn an_interrupt_under_load_leaves_valid_output() {
    let folder = Folder::new();
    let path = folder.path().join("out");
    for (tracer, load) in Tracer::each("--format jsonl --buffer-size 256K")
        .iter()
        .flat_map(|tracer| [(tracer, "flood"), (tracer, "vfork")])
    {
        let mut running =
            Running::start(tracer.command(&[], &path).arg(c_program("awkward", "cc")).arg(load));
        running.line_with("ready");
        running.signal(Signal::SIGINT);
        let status = running.wait();
        assert_eq!(status.signal(), Some(libc::SIGINT));
        let trace = Trace::of(Run {
            status,
            stdout: String::new(),
            stderr: String::new(),
            output: std::fs::read(&path).unwrap(),
        });
        trace.footer();
        let command = trace.calls("execve")[0]["pid"].int();
        let last_child = trace.of_type("spawn").pop().map_or(command, |spawn| spawn["child"].int());
        until("the command to end", || is_gone(command as u32) && is_gone(last_child as u32));
    }
}

#[test]
fn a_call_that_blocks_is_shown_before_it_ends() {
    let folder = Folder::new();
    for tracer in Tracer::each("") {
        let mut running =
            Running::start(tracer.command(&[], &folder.path().join("out")).arg("cat"));
        eventually("the unfinished read", || {
            folder.read("out").contains("read(0,  <unfinished ...>").then_some(())
        });
        drop(running.child.stdin.take());
        assert!(
            running.wait().success() && folder.read("out").contains("<... read resumed>\"\", ")
        );
        std::fs::remove_file(folder.path().join("out")).unwrap();
    }
}

#[test]
fn no_probe_outlives_a_killed_tracer() {
    require!(ebpf);
    require!(tool "bpftool");
    let mut running = Running::start(tracer().args([
        "--backend",
        "ebpf",
        "-o",
        "/dev/null",
        "sh",
        "-c",
        "echo ready; read line; echo alive",
    ]));
    running.line_with("ready");
    let infos = std::fs::read_dir(format!("/proc/{}/fdinfo", running.pid()))
        .unwrap()
        .filter_map(|entry| std::fs::read_to_string(entry.ok()?.path()).ok());
    let ids: Vec<String> = infos
        .filter_map(|info| {
            Some(info.split_once("prog_id:")?.1.split_whitespace().next()?.to_owned())
        })
        .collect();
    let is_loaded = |id: &String| {
        Command::new("bpftool")
            .args(["prog", "show", "id", id])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()
            .unwrap()
            .success()
    };
    assert!(ids.len() > 10 && ids.iter().all(is_loaded));
    running.signal(Signal::SIGKILL);
    eventually("the probes to go", || (!ids.iter().any(is_loaded)).then_some(()));
    drop(running.child.stdin.take());
    running.line_with("alive");
}

#[test]
fn colour_is_for_terminals_and_can_be_refused() {
    require!(tool "script");
    let has_colour = |prefix: &str, options: &str| {
        let line = format!("{prefix} $TRACER {options} {}", target("hello_thread").display());
        shell(&format!("TERM=xterm script -qec '{line}' /dev/null </dev/null"))
            .stdout
            .contains("\x1b[")
    };
    assert!(has_colour("NO_COLOR=", "") && has_colour("NO_COLOR=1", "--color always"));
    assert!(!has_colour("NO_COLOR=1", "") && !has_colour("", "--color never"));
    assert!(!shell("$TRACER true").stderr.contains('\x1b'));
}

#[test]
fn dead_output_is_a_failure_and_leaves_nothing_stuck() {
    let flood = format!("{} flood", c_program("awkward", "cc").display());
    // Each run's pipes close only once the endless flood has ended too.
    for backend in backends() {
        let tracer = format!("$TRACER --backend {backend}");
        let full = shell(&format!("{tracer} -o /dev/full {flood}"));
        assert!(
            full.status.code() == Some(1) && full.stderr.contains("No space left"),
            "{}",
            full.stderr
        );
        let closed_pipe =
            shell(&format!("set -o pipefail; exec 3>&2; {tracer} {flood} 2>&1 >&3 | head -1"));
        assert_eq!((closed_pipe.status.code(), closed_pipe.stdout.lines().count()), (Some(1), 1));
        assert_eq!(shell(&format!("{tracer} true <&- >&- 2>&-")).status.code(), Some(1));
        assert_eq!(
            shell(&format!("{tracer} -o /dev/null true <&- >&- 2>&-")).status.code(),
            Some(0)
        );
    }
}

#[test]
fn a_duration_ends_the_command_and_shows_what_it_was_in() {
    for backend in backends() {
        // On a slow machine a short run ends while the program is still being loaded.
        let mut runs = (0..8).map(|doublings| {
            let options = format!("--backend {backend} --duration {}ms", 300 << doublings);
            Tracer::new(&options).trace("sleep", &["1000"])
        });
        let trace = runs.find(|trace| !trace.calls("clock_nanosleep").is_empty()).unwrap();
        let last = trace.of_type("syscall").pop().unwrap();
        assert!(last["name"] == "clock_nanosleep" && last["ret"].is_null(), "{last}");
        assert!(trace.run.status.success() && is_gone(last["pid"].int() as u32));
    }
}
