//! Each mistake gets one clear message and the right status, before the command is started.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{Folder, Run};

/// `line` runs in a folder with an old `out`, and neither may change.
fn refused(folder: &Folder, line: &str, status: i32, words: &[&str]) {
    fs::write(folder.path().join("out"), "precious").unwrap();
    let files = || fs::read_dir(folder.path()).unwrap().count();
    let before = files();
    let run = Run::of(&mut folder.command(line));
    assert_eq!(run.status.code(), Some(status), "{line}: {}", run.stderr);
    assert!(words.iter().all(|word| run.stderr.contains(word)), "{line}: {}", run.stderr);
    assert!(
        status == 2 || run.stderr.lines().filter(|line| !line.contains("ptrace")).count() <= 1,
        "{line}: {}",
        run.stderr
    );
    assert_eq!((folder.read("out").as_str(), files()), ("precious", before), "{line}");
}

#[test]
fn a_command_that_cannot_run() {
    let folder = Folder::new();
    for (name, mode, text) in [
        ("plain", 0o644, "#!/bin/sh\n"),
        ("garbage", 0o755, "\0\0\0\0"),
        ("orphan", 0o755, "#!/no/such\n"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
        fs::set_permissions(folder.path().join(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    for verb in ["", "record", "report", "export --format text"] {
        refused(
            &folder,
            &format!("tracer {verb} -o out no-such-command"),
            127,
            &["no-such-command", "not found"],
        );
        refused(&folder, &format!("tracer {verb} -o out ./plain"), 126, &["./plain", "chmod"]);
    }
    refused(&folder, "tracer -o out /tmp", 126, &["directory"]);
    refused(&folder, "tracer -q -o out ./garbage", 126, &["#!"]);
    refused(&folder, "tracer -q -o out ./orphan", 127, &["interpreter"]);
}

#[test]
fn arguments_that_make_no_sense() {
    let folder = Folder::new();
    for (options, words) in [
        ("-e trace=mmpa", &["mmpa", "mmap"][..]),
        ("-e signal=SIGNOPE", &["SIGNOPE"]),
        ("-e inject=mmap", &["what to inject", ":error="]),
        ("-e inject=mmap:poke_exit=@arg1=00", &["poke_exit", "not supported"]),
        ("-D", &["'-D'", "not supported"]),
        ("--tips", &["'--tips'", "not supported"]),
        ("-e trace=/(", &["regular expression"]),
        ("--role stak", &["stack"]),
        ("--buffer-size 2G", &["4K to 1G"]),
        ("--duration soon", &["1.5s"]),
        ("-s 9999999999", &["1073741823"]),
        ("-p 1", &["cannot be used with"]),
    ] {
        refused(&folder, &format!("tracer -o out {options} touch started"), 2, words);
    }
    refused(&folder, "tracer -o out", 2, &["nothing to trace"]);
    refused(&folder, "tracer export -o out touch started", 2, &["--format"]);
}

#[test]
fn an_output_that_cannot_be_written() {
    let folder = Folder::new();
    refused(&folder, "tracer -o no/such/dir touch started", 1, &["no/such/dir", "No such file"]);
    refused(&folder, "tracer record -o . touch started", 1, &["directory"]);
    refused(&folder, "tracer record -o /dev/full touch started", 1, &["No space"]);
}

#[test]
fn an_input_that_is_no_recording() {
    let folder = Folder::new();
    fs::write(folder.path().join("empty"), "").unwrap();
    fs::write(folder.path().join("newer"), b"\x89TREC\r\n\x1a\xe7\x03\0\0").unwrap();
    for (input, words) in [
        ("empty", "is empty"),
        ("newer", "version 999"),
        ("/bin/sh", "not a recording"),
        ("missing", "No such file"),
        (".", "directory"),
    ] {
        refused(
            &folder,
            &format!("tracer export --format text -o out --from {input}"),
            1,
            &[words],
        );
    }
    std::os::unix::fs::symlink("out", folder.path().join("link")).unwrap();
    refused(&folder, "tracer record -o link --from out", 2, &["both the input and the output"]);
}

#[test]
fn ebpf_without_privileges_or_btf() {
    require!(ebpf);
    let folder = Folder::new();
    let traces = "tracer --backend ebpf -o out touch started";
    refused(
        &folder,
        &format!("setpriv --bounding-set=-bpf,-perfmon,-sys_admin {traces}"),
        1,
        &["CAP_BPF", "sudo"],
    );
    fs::write(folder.path().join("hide"), "mount -t tmpfs none /sys/kernel/btf && exec \"$@\"")
        .unwrap();
    refused(&folder, &format!("unshare -m sh hide {traces}"), 1, &["BTF", "CONFIG_DEBUG_INFO_BTF"]);
}

#[test]
fn two_capabilities_are_enough() {
    require!(ebpf);
    let folder = Folder::new();
    let run = Run::of(
        &mut folder
            .command("setpriv --bounding-set=-all,+bpf,+perfmon tracer --backend ebpf -v true"),
    );
    assert!(run.status.success() && run.stderr.contains("exit_group(0)"), "{}", run.stderr);
    assert!(
        run.stderr.contains("tracer: probes: tracing thread"),
        "-v shows the probes' diagnostics"
    );
}

#[test]
fn events_and_a_recording_that_would_share_a_file() {
    let folder = Folder::new();
    fs::create_dir(folder.path().join("sub")).unwrap();
    std::os::unix::fs::symlink("out", folder.path().join("link")).unwrap();
    for outputs in [
        "-o out --record out",
        "-o out --record link",
        "-o new --record sub/../new",
        "-o - --record -",
        "-o - --record /dev/stdout",
        "--record /dev/stderr",
    ] {
        refused(&folder, &format!("tracer {outputs} touch started"), 2, &["a file each"]);
    }
    let run = Run::of(&mut folder.command("tracer -o /dev/null --record /dev/null true"));
    assert!(run.status.success(), "{}", run.stderr);
}

#[test]
fn a_low_limit_on_open_files_is_named_at_whichever_step_it_bites() {
    let folder = Folder::new();
    for backend in crate::support::backends() {
        let run = |limits: &str| {
            let line = format!("prlimit --nofile={limits} tracer --backend {backend} -o out sh -c");
            Run::of(folder.command(&line).arg("ulimit -n"))
        };
        // Which limit bites at which step depends on the descriptors that we have inherited, so none is left out.
        let mut sound_runs = 0;
        for limit in 4.. {
            let Run { status, stderr, .. } = run(&limit.to_string());
            if status.success() && stderr.is_empty() {
                let trace = folder.read("out");
                assert!(trace.contains("exit_group"), "{backend}, {limit}: {trace}");
                sound_runs += 1;
            } else {
                assert!(stderr.contains("ulimit -n"), "{backend}, {limit}: {stderr}");
            }
            if sound_runs == 3 {
                break;
            }
        }
        // A soft limit is no obstacle, and the command still gets it.
        let soft = run("12:1024");
        assert_eq!((&*soft.stdout, &*soft.stderr), ("12\n", ""));
    }
}

#[test]
fn a_files_name_cannot_act_on_the_terminal() {
    const NAME: &str = "a\x1b[2J\nb";
    let folder = Folder::new();
    for (before, after) in [
        ("--from", ""),
        ("--socket", "true"),
        ("export -o", "true"),
        ("--duration", "true"),
        ("-p", ""),
        ("record -o", "true"),
    ] {
        let mut command = folder.command(&format!("tracer {before}"));
        command.arg(NAME).args(after.split_whitespace()).env("CLICOLOR_FORCE", "1");
        let said = Run::of(&mut command).stderr;
        assert!(!said.contains("\x1b[2J") && !said.contains("\nb"), "{before}: {said:?}");
        assert!(said.contains(r"a\x1b[2J"), "{before}: {said:?}");
    }
}
