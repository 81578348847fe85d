//! `cargo xtask vm-test`: the kernel tests on other kernels, with the very same binaries.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use serde_json::Value;

use crate::{cargo, vm_image, vm_kernel};

/// Emulation is slow, so these are the tests that lean hardest on the kernel's layout and tracepoints.
const TESTS: [&str; 21] = [
    "attach::every_thread_is_found_while_others_are_born",
    "containers::ids_agree_with_both_in_namespaces",
    "doctor::root_has_both_backends",
    "errors::two_capabilities_are_enough",
    "findings::attaching_to_a_deadlock_explains_it_and_harms_nothing",
    "findings::faults_have_their_kind_and_add_up",
    "identity::a_name_given_just_before_the_exit_is_the_one_shown",
    "identity::an_exec_from_a_thread_pairs_with_its_return",
    "launch::a_child_that_outlives_the_command_is_followed_to_its_end",
    "locks::a_label_carries_to_the_switch_and_to_the_waker",
    "loss::after_a_loss_the_model_finds_its_way_back",
    "loss::one_thread_can_fill_the_rings_of_eight_cpus_and_keeps_its_order",
    "parity::descriptors_by_name",
    "parity::ebpf_sees_the_calls_that_seccomp_refuses",
    "preemption::threads_that_preempt_each_other_lose_no_call",
    "profile::threads_that_were_stuck_before_the_trace_have_their_blocked_time",
    "roles::a_segfault_says_whose_guard_it_hit",
    "roles::every_kind_of_memory_has_its_role",
    "roles::four_threads_have_four_stacks",
    "scheduler::a_sleeper_a_yielder_and_two_spinners_on_one_cpu",
    "tasks::ids_are_read_on_this_kernel",
];

/// It only keeps a hung guest from hanging us.
const TIME_LIMIT: &str = "15m";

#[derive(Args)]
pub struct VmTest {
    /// The full names of tests to run instead of the usual ones
    tests: Vec<String>,
    /// Boot this kernel image instead of Debian's; repeatable
    #[arg(long, value_name = "FILE")]
    kernel: Vec<PathBuf>,
}

impl VmTest {
    pub fn run(mut self) -> Result<()> {
        let dir = cargo::target_dir().join("vm");
        fs::create_dir_all(&dir)?;
        if self.tests.is_empty() {
            self.tests = TESTS.map(String::from).into();
        }
        if self.kernel.is_empty() {
            self.kernel = vm_kernel::fetch_all(&dir)?;
        }
        let harness = build_harness()?;
        let programs = rehearse(&harness, &self.tests, &dir)?;
        let image = vm_image::build(&harness, &self.tests, &programs, &dir)?;
        let (tests, dir, image) = (&self.tests, &dir, &image);
        thread::scope(|scope| {
            let boot = |kernel| scope.spawn(move || boot(kernel, image, tests, dir));
            let guests: Vec<_> = self.kernel.iter().map(PathBuf::as_path).map(boot).collect();
            let outcomes = guests.into_iter().map(|guest| guest.join());
            outcomes
                .map(|outcome| outcome.unwrap_or_else(|_| Err(anyhow!("a thread panicked"))))
                .fold(Ok(()), Result::and)
        })
    }
}

fn build_harness() -> Result<PathBuf> {
    let output = cargo::output(cargo::command().args([
        "test",
        "--locked",
        // The same features as `cargo xtask test` has, so that nothing is built twice.
        "--workspace",
        "--test=kernel",
        "--no-run",
        "--message-format=json-render-diagnostics",
    ]))?;
    let messages = output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    messages
        .filter(|message| message["target"]["name"] == "kernel")
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no kernel tests")
}

/// Runs the tests on this kernel, which builds the programs that they trace. Returns those.
fn rehearse(harness: &Path, tests: &[String], dir: &Path) -> Result<Vec<PathBuf>> {
    let list = dir.join("programs");
    File::create(&list)?;
    let mut command = Command::new(harness);
    let log = command.arg("--exact").args(tests).env("TRACER_TEST_LIST", &list).output()?.stdout;
    judge("this kernel", &String::from_utf8_lossy(&log), tests)?;
    Ok(fs::read_to_string(list)?.lines().map(PathBuf::from).collect())
}

/// Attaching a probe patches the kernel's code. With a host thread for each CPU, one of them can go
/// on running a stale translation of the patch's `int3`, and the guest panics.
const ACCELERATOR: &str = "tcg,thread=single";

fn boot(kernel: &Path, image: &Path, tests: &[String], dir: &Path) -> Result<()> {
    let name = kernel.file_name().unwrap_or_default().display().to_string();
    let (console, start) = (dir.join(format!("{name}.log")), Instant::now());
    eprintln!("booting {name}; its console is {}", console.display());
    let mut qemu = Command::new("timeout");
    qemu.args([
        "--foreground",
        TIME_LIMIT,
        "qemu-system-x86_64",
        "-accel",
        ACCELERATOR,
        "-nic",
        "none",
    ])
    .args(["-cpu", "max", "-smp", "2", "-m", "2G", "-display", "none", "-serial", "stdio"])
    .args(["-no-reboot", "-append", "console=ttyS0 quiet panic=-1 mitigations=off preempt=full"])
    .args([Path::new("-kernel"), kernel, Path::new("-initrd"), image]);
    cargo::run(qemu.stdin(Stdio::null()).stdout(File::create(&console)?)).with_context(|| {
        format!("{name} did not run to its end; it needs qemu-system-x86 and at most {TIME_LIMIT}")
    })?;
    judge(&name, &String::from_utf8_lossy(&fs::read(console)?), tests)?;
    eprintln!("{name}: {} tests passed in {} s", tests.len(), start.elapsed().as_secs());
    Ok(())
}

/// A name that matches no test is no error to the harness, so count.
fn judge(place: &str, log: &str, tests: &[String]) -> Result<()> {
    let all_passed = log.contains(&format!("test result: ok. {} passed;", tests.len()));
    if !all_passed {
        eprintln!("{log}");
    }
    let passed = |test: &&String| log.contains(&format!("test {test} ... ok"));
    let others: Vec<_> = tests.iter().filter(|test| !passed(test)).map(String::as_str).collect();
    ensure!(all_passed, "on {place}, these failed or did not run: {}", others.join(", "));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_that_did_not_run_is_a_failure() {
        let log = "test a ... ok\r\n\r\ntest result: ok. 1 passed; 0 failed";
        assert!(judge("here", log, &["a".into()]).is_ok());
        let error = judge("here", log, &["a".into(), "b".into()]).unwrap_err();
        assert!(error.to_string().ends_with("did not run: b"));
        assert!(judge("here", "Kernel panic", &["a".into()]).is_err());
    }
}
