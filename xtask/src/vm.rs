//! `cargo xtask vm-test`: the kernel tests on other kernels, with the very same binaries.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use serde_json::Value;

use crate::machine::{ARM64, Machine, X86_64};
use crate::vm_guest::{self, Guest};
use crate::{cargo, vm_arm64, vm_image, vm_kernel};

/// Emulation is slow, so these are the tests that lean hardest on the kernel's layout and tracepoints.
const TESTS: [&str; 28] = [
    "attach::every_thread_is_found_while_others_are_born",
    "containers::ids_agree_with_both_in_namespaces",
    "doctor::root_has_both_backends",
    "errors::two_capabilities_are_enough",
    "findings::attaching_to_a_deadlock_explains_it_and_harms_nothing",
    "findings::faults_have_their_kind_and_add_up",
    "identity::a_name_given_just_before_the_exit_is_the_one_shown",
    "identity::an_exec_from_a_thread_pairs_with_its_return",
    "launch::a_child_that_outlives_the_command_is_followed_to_its_end",
    "light::a_deadlock_is_proven_launched_and_from_a_recording",
    "light::a_long_sleep_has_its_call_and_its_role",
    "light::an_abort_in_the_first_moment_has_its_stack",
    "locks::a_label_carries_to_the_switch_and_to_the_waker",
    "loss::after_a_loss_the_model_finds_its_way_back",
    "loss::one_thread_can_fill_the_rings_of_eight_cpus_and_keeps_its_order",
    "many_cpus::a_relay_over_every_cpu_keeps_its_order_and_its_counts",
    "parity::descriptors_by_name",
    "parity::ebpf_sees_the_calls_that_seccomp_refuses",
    "peaks::a_peak_at_the_very_end_counts",
    "preemption::threads_that_preempt_each_other_lose_no_call",
    "profile::threads_that_were_stuck_before_the_trace_have_their_blocked_time",
    "ptrace::restart::an_ignored_signal_neither_fails_a_call_nor_puts_its_timeout_off",
    "roles::a_segfault_says_whose_guard_it_hit",
    "roles::every_kind_of_memory_has_its_role",
    "roles::four_threads_have_four_stacks",
    "scheduler::a_sleeper_a_yielder_and_two_spinners_on_one_cpu",
    "tasks::ids_are_read_on_this_kernel",
    "timers::a_cpu_is_sampled_when_the_program_comes_to_it",
];

/// What `--cpus` runs: the tests of order and of counts that have threads on several CPUs.
const ACROSS_CPUS: [&str; 6] = [
    "identity::addresses_traded_between_cpus_keep_the_right_role",
    "loss::after_a_loss_the_model_finds_its_way_back",
    "loss::one_thread_can_fill_the_rings_of_eight_cpus_and_keeps_its_order",
    "many_cpus::a_relay_over_every_cpu_keeps_its_order_and_its_counts",
    "preemption::threads_that_preempt_each_other_lose_no_call",
    "scheduler::many_short_sleeps_add_up",
];

/// What `--arm64` runs: for each part that differs there, a test against truth that the tracer did not produce.
const ON_ARM64: &[&str] = &[
    "crashes::a_crash_has_its_thread_time_address_and_stack",
    "crashes::a_stack_goes_on_past_a_signal_frame",
    "daemon::clients::a_client_gets_details_long_buffers_and_callers",
    "doctor::root_has_both_backends",
    "findings::address_space_agrees_with_vmsize",
    "findings::attaching_to_a_deadlock_explains_it_and_harms_nothing",
    "findings::faults_have_their_kind_and_add_up",
    "injection::the_third_threads_stack_can_be_made_to_fail",
    "light::a_deadlock_is_proven_launched_and_from_a_recording",
    "locks::every_lock_gets_its_true_role",
    "parity::descriptors_by_name",
    "parity::structs_in_full",
    "profile::shares_are_right_on_this_kernel",
    "ptrace::restart::no_call_fails_for_an_attach",
    "ptrace::seccomp::a_filter_changes_no_role",
    "recordings::a_recording_reads_the_same_on_either_architecture",
    "roles::a_segfault_says_whose_guard_it_hit",
    "roles::every_kind_of_memory_has_its_role",
    "roles::four_threads_have_four_stacks",
    "scheduler::a_sleeper_a_yielder_and_two_spinners_on_one_cpu",
    "tasks::ids_are_read_on_this_kernel",
];

const USUAL_CPUS: u8 = 2;

#[derive(Args)]
pub struct VmTest {
    /// The full names of tests to run instead of the usual ones
    tests: Vec<String>,
    /// Cross-build, and boot arm64 guests with pages of 4 and 16 KiB
    #[arg(long)]
    arm64: bool,
    /// Boot this kernel image instead of Debian's; repeatable
    #[arg(long, value_name = "FILE")]
    kernel: Vec<PathBuf>,
    /// Give each guest this many CPUs instead of 2, and run the tests of order and counts across them
    #[arg(long, value_parser = value_parser!(u8).range(1..))]
    cpus: Option<u8>,
    /// Run the tests this many times in each guest, to catch a race
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    repeat: u16,
}

impl VmTest {
    pub fn run(mut self) -> Result<()> {
        let dir = cargo::target_dir().join("vm");
        fs::create_dir_all(&dir)?;
        if self.tests.is_empty() {
            let usual: &[&str] = match (self.cpus, self.arm64) {
                (Some(_), _) => &ACROSS_CPUS,
                (None, true) => ON_ARM64,
                (None, false) => &TESTS,
            };
            self.tests = usual.iter().map(|&test| test.into()).collect();
        }
        if self.kernel.is_empty() {
            let fetch = if self.arm64 { vm_arm64::kernels } else { vm_kernel::fetch_all };
            self.kernel = fetch(&dir)?;
        }
        let mut harness = build_harness(X86_64)?;
        let mut programs = self.rehearse(&harness, &dir)?;
        if self.arm64 {
            harness = build_harness(ARM64)?;
            let (built, theirs) = (cargo::target_dir(), cargo::target_dir().join(ARM64.triple()));
            programs.retain(|program| program.starts_with(&theirs) || !program.starts_with(&built));
            programs.push(theirs.join("debug/tracer"));
        }
        let image =
            vm_image::build(self.machine(), &harness, &self.tests, self.repeat, &programs, &dir)?;
        vm_guest::on_each(&self.kernel, |kernel| self.boot(kernel, &image, &dir))
    }

    fn machine(&self) -> Machine {
        if self.arm64 { ARM64 } else { X86_64 }
    }

    /// Runs the tests on this kernel, which builds the programs that they trace. Returns those.
    fn rehearse(&self, harness: &Path, dir: &Path) -> Result<Vec<PathBuf>> {
        let list = dir.join("programs");
        File::create(&list)?;
        let mut command = Command::new(harness);
        command
            .envs(self.arm64.then_some(("TRACER_TEST_ARM64", "1")))
            .env("TRACER_TEST_LIST", &list);
        let log = command.arg("--exact").args(&self.tests).output()?.stdout;
        judge("this kernel", &String::from_utf8_lossy(&log), &self.tests, 1)?;
        Ok(fs::read_to_string(list)?.lines().map(PathBuf::from).collect())
    }

    fn boot(&self, kernel: &Path, image: &Path, dir: &Path) -> Result<()> {
        let (name, start) = (vm_guest::name_of(kernel), Instant::now());
        let cpus = self.cpus.unwrap_or(USUAL_CPUS);
        let log = Guest {
            machine: self.machine(),
            kernel,
            image,
            cpus,
            console: &dir.join(format!("{name}.log")),
        }
        .run()?;
        judge(&name, &log, &self.tests, self.repeat)?;
        ensure!(log.contains(&format!("CPUs: {cpus}.")), "{name} did not start {cpus} CPUs");
        let passed = self.tests.len() * usize::from(self.repeat);
        eprintln!(
            "{name}: {passed} tests passed on {cpus} CPUs in {} s",
            start.elapsed().as_secs()
        );
        Ok(())
    }
}

fn build_harness(machine: Machine) -> Result<PathBuf> {
    let output = cargo::output(cargo::command().arg("test").args(machine.cargo_option()).args([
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

/// A name that matches no test is no error to the harness, so count.
fn judge(place: &str, log: &str, tests: &[String], runs: u16) -> Result<()> {
    let each_run_says = |text: String| log.matches(&text).count() == usize::from(runs);
    let all_passed = each_run_says(format!("test result: ok. {} passed;", tests.len()));
    if !all_passed {
        eprintln!("{log}");
    }
    let passed = |test: &&String| each_run_says(format!("test {test} ... ok"));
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
        assert!(judge("here", log, &["a".into()], 1).is_ok());
        let error = judge("here", log, &["a".into(), "b".into()], 1).unwrap_err();
        assert!(error.to_string().ends_with("did not run: b"));
        assert!(judge("here", "Kernel panic", &["a".into()], 1).is_err());
    }

    #[test]
    fn one_failure_among_repeats_is_a_failure() {
        let passed = "test a ... ok\ntest result: ok. 1 passed; 0 failed\n";
        let failed = "test a ... FAILED\ntest result: FAILED. 0 passed; 1 failed\n";
        assert!(judge("here", &passed.repeat(2), &["a".into()], 2).is_ok());
        let error = judge("here", &[passed, failed].concat(), &["a".into()], 2).unwrap_err();
        assert!(error.to_string().ends_with("did not run: a"));
    }
}
