//! `cargo xtask`: the project's build, test and release tasks.

mod bench;
mod cargo;
mod chromium;
mod dist;
mod machine;
mod pictures;
mod probes;
mod run;
mod table;
mod test;
mod verify;
mod vm;
mod vm_arm64;
mod vm_guest;
mod vm_image;
mod vm_install;
mod vm_kernel;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Build the tracer and one of the targets, and trace it
    Run(run::Run),
    /// Run every test, and list those that were skipped
    Test(test::Test),
    /// Rebuild the probes that the tracer embeds
    Ebpf(probes::Probes),
    /// Check what every target must show, and score the findings on live runs
    Verify(verify::Verify),
    /// Measure the tracer beside perf, samply, bpftrace and strace
    Bench(bench::Bench),
    /// Take the README's pictures anew
    Pictures(pictures::Pictures),
    /// Build a .deb, a tarball and a static binary for each architecture
    Dist,
    /// Run kernel tests on Linux 6.1, 6.12 and 7, or on arm64, under QEMU
    VmTest(vm::VmTest),
    /// Install the package in a Debian guest, and use it through systemd and sudo
    VmInstall(vm_install::VmInstall),
}

fn main() -> Result<ExitCode> {
    match Task::parse() {
        Task::Run(task) => return task.run(),
        Task::Test(task) => task.run()?,
        Task::Ebpf(task) => task.run()?,
        Task::Verify(task) => task.run()?,
        Task::Bench(task) => task.run()?,
        Task::Pictures(task) => task.run()?,
        Task::Dist => dist::run()?,
        Task::VmTest(task) => task.run()?,
        Task::VmInstall(task) => task.run()?,
    }
    Ok(ExitCode::SUCCESS)
}
