//! `cargo xtask`: the project's build, test and release tasks.

mod bench;
mod cargo;
mod dist;
mod probes;
mod run;
mod table;
mod verify;
mod vm;
mod vm_image;
mod vm_kernel;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Build the tracer and the targets, and trace one of them
    Run(run::Run),
    /// Run every test
    Test {
        /// Passed on to `cargo test`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Rebuild the probes that the tracer embeds
    Ebpf(probes::Probes),
    /// Trace every target, and check what each must show
    Verify(verify::Verify),
    /// Measure the tracer beside perf, bpftrace and strace
    Bench(bench::Bench),
    /// Build a .deb and a tarball
    Dist,
    /// Run kernel tests on Linux 6.1 and 6.12, under QEMU
    VmTest(vm::VmTest),
}

fn main() -> Result<ExitCode> {
    match Task::parse() {
        Task::Run(task) => return task.run(),
        Task::Test { args } => {
            cargo::run(cargo::command().args(["test", "--workspace", "--locked"]).args(args))?
        }
        Task::Ebpf(task) => task.run()?,
        Task::Verify(task) => task.run()?,
        Task::Bench(task) => task.run()?,
        Task::Dist => dist::run()?,
        Task::VmTest(task) => task.run()?,
    }
    Ok(ExitCode::SUCCESS)
}
