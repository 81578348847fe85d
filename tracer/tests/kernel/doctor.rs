//! `tracer doctor`, with one thing after another taken away.

use crate::support::{Folder, Run};

const POWERLESS: &str = "setpriv --bounding-set=-bpf,-perfmon,-sys_admin";

/// Its report, once it has ended with this status and summary.
fn doctor(folder: &Folder, wrapper: &str, status: i32, summary: &str) -> String {
    let run = Run::of(&mut folder.command(&format!("{wrapper} tracer doctor")));
    let ending = (run.status.code(), run.stdout.lines().last());
    assert_eq!(ending, (Some(status), Some(summary)), "{}{}", run.stdout, run.stderr);
    run.stdout
}

fn fails(report: &str, check: &str, remedy: &str) {
    let mut lines = report.lines().skip_while(|line| !line.starts_with(&format!("FAIL  {check}")));
    assert!(lines.nth(1).is_some_and(|line| line.contains(remedy)), "{report}");
}

#[test]
fn root_has_both_backends() {
    require!(ebpf);
    let report = doctor(&Folder::new(), "", 0, "--backend auto takes ebpf");
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    for line in ["ok    eBPF probes", "ok    ptrace", "ok    perf events", &release] {
        assert!(report.contains(line) && !report.contains("FAIL"), "{report}");
    }
}

#[test]
fn what_keeps_ebpf_away_is_named_with_its_remedy() {
    require!(ebpf);
    let folder = Folder::new();
    let locked =
        "/sys/kernel/security; echo 'none [confidentiality]' >/sys/kernel/security/lockdown";
    for (script, hidden) in [("no-btf", "/sys/kernel/btf"), ("locked", locked)] {
        let text = format!("set -e; mount -t tmpfs none {hidden}; exec \"$@\"");
        std::fs::write(folder.path().join(script), text).unwrap();
    }
    for (wrapper, check, remedy) in [
        (POWERLESS, "capabilities", "sudo tracer"),
        ("unshare -r", "capabilities", "outside the container"),
        ("unshare -m sh no-btf", "BTF", "CONFIG_DEBUG_INFO_BTF=y"),
        ("unshare -m sh locked", "lockdown", "lockdown=integrity"),
    ] {
        fails(&doctor(&folder, wrapper, 0, "--backend auto takes ptrace"), check, remedy);
    }
}

/// A vendor may bring all that the probes need to an old kernel, as in RHEL 9's 5.14.
#[test]
fn an_old_version_counts_only_if_the_probes_do_not_load() {
    require!(ebpf);
    let folder = Folder::new();
    doctor(&folder, "setarch --uname-2.6", 0, "--backend auto takes ebpf");

    let garble = "set -e; mount --bind \"$0\" /sys/kernel/btf/vmlinux; exec \"$@\"";
    std::fs::write(folder.path().join("garble"), garble).unwrap();
    let wrapper = "setarch --uname-2.6 unshare -m sh garble";
    fails(&doctor(&folder, wrapper, 0, "--backend auto takes ptrace"), "kernel", "apt-get install");
    let run = Run::of(&mut folder.command(&format!("{wrapper} tracer -o /dev/null true")));
    assert!(run.status.success() && run.stderr.contains("using ptrace"), "{}", run.stderr);
}

#[test]
fn with_no_backend_it_fails() {
    require!(root);
    require!(tool "strace");
    let folder = Folder::new();
    // A process has one ptracer, and strace takes each child first.
    let under_strace = format!("{POWERLESS} strace -f -o /dev/null");
    fails(&doctor(&folder, &under_strace, 1, "no backend works"), "ptrace", "debugger");
    fails(&doctor(&folder, "unshare -pf", 1, "no backend works"), "/proc", "--mount-proc");
}
