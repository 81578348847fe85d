//! Building programs, tracing them, and reading the result.

mod browser;
pub mod delicate;
mod folder;
pub mod process;
mod programs;
mod recording;
mod running;
mod trace;

use std::io::Write;
use std::process::Command;
use std::time::{Duration, Instant};

pub use browser::Browser;
pub use folder::Folder;
pub use programs::{
    Build, Releases, built, c_program, fixture, fixture_built, fixture_on, go_program, java_class,
    listed, lock_programs, planted, planted_built, rust_program, target, target_built, workspace,
};
pub use recording::{HOSTILE_NAMES, Recording};
pub use running::Running;
pub use serde_json::Value;
pub use trace::{Json, Report, Run, Trace, Tracer};

/// Skips the rest of a test that this machine cannot run, and says so. Under `CI=true` it fails instead.
macro_rules! require {
    (ebpf) => {
        require!($crate::support::has_ebpf(), "eBPF needs root")
    };
    (root) => {
        require!(nix::unistd::Uid::effective().is_root(), "it needs root")
    };
    (tool $name:expr) => {
        require!($crate::support::has_tool($name), &format!("{} is not installed", $name))
    };
    ($condition:expr, $reason:expr) => {
        if !$condition {
            return $crate::support::skip($reason);
        }
    };
}

/// Keeps a tracer without privileges away from any daemon that the machine may be running.
const NO_DAEMON: &str = "/dev/null/none";

pub fn skip(reason: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{test} would be skipped, as {reason}");
    // Straight to the descriptor, past the harness's capture.
    std::io::stderr().write_all(format!("SKIPPED {test}: {reason}\n").as_bytes()).unwrap();
    // `cargo xtask test` ends by printing this list.
    if let Some(list) = std::env::var_os("TRACER_TEST_SKIPS") {
        let mut list = std::fs::File::options().append(true).open(list).unwrap();
        list.write_all(format!("{test}\t{reason}\n").as_bytes()).unwrap();
    }
}

/// Judged without asking the tracer, so that a broken one cannot have its tests skipped.
pub fn has_ebpf() -> bool {
    nix::unistd::Uid::effective().is_root()
        && std::path::Path::new("/sys/kernel/btf/vmlinux").exists()
}

/// Where eBPF is not allowed, that half of a test counts as skipped.
pub fn backends() -> &'static [&'static str] {
    if has_ebpf() {
        return &["ebpf", "ptrace"];
    }
    skip("its eBPF half needs root");
    &["ptrace"]
}

pub fn has_tool(name: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .any(|dir| dir.join(name).is_file())
}

/// The tracer's binary, with nothing of our environment that would change what it does.
pub fn tracer() -> Command {
    tracer_at(programs::tracer())
}

/// Like [`tracer`], for another build of it.
pub fn tracer_at(path: &std::path::Path) -> Command {
    let mut command = Command::new(path);
    for variable in ["SUDO_UID", "SUDO_GID", "NO_COLOR", "RUST_BACKTRACE", "RUST_MIN_STACK"] {
        command.env_remove(variable);
    }
    command.env("TRACER_SOCKET", NO_DAEMON);
    command
}

/// `None` where the kernel has no perf events.
pub fn anyone_has_perf() -> Option<bool> {
    let paranoid = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").ok()?;
    Some(paranoid.trim().parse::<i32>().unwrap() <= 2)
}

pub fn has_perf() -> bool {
    anyone_has_perf().is_some_and(|anyone| anyone || nix::unistd::geteuid().is_root())
}

pub fn yama_restricts_attaching() -> bool {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    scope.is_ok_and(|scope| scope.trim() != "0")
}

pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Waits for something that is sure to happen. The limit only keeps a failure from hanging.
pub fn eventually<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
