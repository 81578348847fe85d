//! One run of a guest under QEMU, with no network and no need of KVM.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, Result, anyhow};

use crate::cargo;
use crate::machine::{ARM64, Machine};

/// It only keeps a hung guest from hanging us.
const TIME_LIMIT: &str = "15m";

/// Attaching a probe patches the kernel's code. With a host thread for each CPU, one of them can go
/// on running a stale translation of the patch's `int3`, and the guest panics.
const ACCELERATOR: &str = "tcg,thread=single";

const KERNEL_OPTIONS: &str = "quiet panic=-1 mitigations=off preempt=full";

pub struct Guest<'a> {
    pub machine: Machine,
    pub kernel: &'a Path,
    /// An initramfs, whose `/init` ends by turning the machine off.
    pub image: &'a Path,
    pub cpus: u8,
    pub console: &'a Path,
}

impl Guest<'_> {
    /// Returns all that it wrote to its console.
    pub fn run(&self) -> Result<String> {
        let name = name_of(self.kernel);
        eprintln!("booting {name}; its console is {}", self.console.display());
        let mut qemu = Command::new("timeout");
        let (board, console) = match self.machine {
            // QEMU's own way to sign pointers is far quicker than the standard one.
            ARM64 => ("-machine virt -cpu max,sve=off,sme=off,pauth-impdef=on", "ttyAMA0"),
            _ => ("-cpu max", "ttyS0"),
        };
        let emulator = format!("qemu-system-{}", self.machine.arch);
        let options = format!("console={console} {KERNEL_OPTIONS}");
        qemu.args(["--foreground", TIME_LIMIT, &emulator, "-accel", ACCELERATOR])
            .args(board.split(' '))
            .args(["-smp", &self.cpus.to_string(), "-m", "2G", "-nic", "none"])
            .args(["-display", "none", "-serial", "stdio", "-no-reboot", "-append", &options])
            .args([Path::new("-kernel"), self.kernel, Path::new("-initrd"), self.image]);
        qemu.stdin(Stdio::null()).stdout(File::create(self.console)?);
        cargo::run(&mut qemu).with_context(|| {
            format!("{name} did not run to its end; it needs {emulator} and at most {TIME_LIMIT}")
        })?;
        Ok(String::from_utf8_lossy(&fs::read(self.console)?).into_owned())
    }
}

pub fn name_of(kernel: &Path) -> String {
    kernel.file_name().unwrap_or_default().display().to_string()
}

/// All at once. Returns the first failure, when all have ended.
pub fn on_each(
    kernels: &[impl AsRef<Path> + Sync],
    run: impl Fn(&Path) -> Result<()> + Sync,
) -> Result<()> {
    thread::scope(|scope| {
        let run = &run;
        let guests: Vec<_> =
            kernels.iter().map(|kernel| scope.spawn(move || run(kernel.as_ref()))).collect();
        let outcomes = guests.into_iter().map(|guest| guest.join());
        outcomes
            .map(|outcome| outcome.unwrap_or_else(|_| Err(anyhow!("a thread panicked"))))
            .fold(Ok(()), Result::and)
    })
}
