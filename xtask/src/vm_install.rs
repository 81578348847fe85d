//! `cargo xtask vm-install`: our package on a new Debian, with the real systemd and the real sudo.
//!
//! What the guest does is in `xtask/guest`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::machine::X86_64;
use crate::vm_guest::{self, Guest};
use crate::{cargo, dist, vm_image, vm_kernel};

/// Beside Debian's essential ones. jq reads the reports.
const PACKAGES: &str = "systemd,dbus,sudo,jq";

#[derive(Args)]
pub struct VmInstall {
    /// Boot this kernel image instead of Debian's; repeatable
    #[arg(long, value_name = "FILE")]
    kernel: Vec<PathBuf>,
}

impl VmInstall {
    pub fn run(mut self) -> Result<()> {
        let dir = cargo::target_dir().join("vm");
        fs::create_dir_all(&dir)?;
        if self.kernel.is_empty() {
            self.kernel = vm_kernel::fetch_all(&dir)?;
        }
        let image = build_image(&dir)?;
        vm_guest::on_each(&self.kernel, |kernel| boot(kernel, &image, &dir))
    }
}

fn boot(kernel: &Path, image: &Path, dir: &Path) -> Result<()> {
    let name = vm_guest::name_of(kernel);
    let console = dir.join(format!("{name}-install.log"));
    let log = Guest { machine: X86_64, kernel, image, cpus: 2, console: &console }.run()?;
    let all_passed = log.contains("checks done: 0 failed");
    if !all_passed {
        eprintln!("{log}");
    }
    ensure!(all_passed, "on {name}, a check failed or did not run");
    eprintln!("{name}: {} checks passed", log.matches(" ... ok").count());
    Ok(())
}

fn build_image(dir: &Path) -> Result<PathBuf> {
    let (root, image) = (dir.join("install-root"), dir.join("install-initramfs"));
    if root.exists() {
        fs::remove_dir_all(&root)?;
    }
    let debian = debian(dir).context("cannot make a Debian root; it needs mmdebstrap")?;
    let (deb, _) = dist::build(X86_64)?;
    let scripts = cargo::workspace().join("xtask/guest");
    for (from, to) in [
        (vm_image::installed("busybox")?, "busybox"),
        (scripts.join("init"), "init"),
        (debian, "debian.tar"),
        (scripts.join("checks"), "given/checks"),
        (scripts.join("checks.service"), "given/checks.service"),
        (deb, "given/tracer.deb"),
        (cargo::target_dir().join("release/deadlock"), "given/deadlock"),
    ] {
        vm_image::copy(&from, &root.join(to))?;
    }
    let source = cargo::workspace().join("targets/fixtures/standalone/timed_functions.rs");
    let mut rustc = Command::new("rustc");
    cargo::run(
        rustc.args(["--edition=2024", "-O", "--out-dir"]).arg(root.join("given")).arg(source),
    )?;
    vm_image::pack(&root, &image)?;
    fs::remove_dir_all(root)?;
    Ok(image)
}

/// A tarball of this machine's release of Debian, whose glibc the package needs, from its own mirror.
fn debian(dir: &Path) -> Result<PathBuf> {
    let (tarball, partial) = (dir.join("debian.tar"), dir.join("debian.partial.tar"));
    if tarball.exists() {
        return Ok(tarball);
    }
    let mut apt = Command::new("apt-get");
    apt.args([
        "indextargets",
        "--format",
        "$(CODENAME) $(REPO_URI)",
        "Origin: Debian",
        "Label: Debian",
    ]);
    let sources = cargo::output(&mut apt)?;
    // Suites such as `-updates` hold only a few packages.
    let (suite, mirror) = sources
        .lines()
        .filter_map(|line| line.split_once(' '))
        .find(|(suite, _)| !suite.contains('-'))
        .context("apt knows no mirror of Debian; run `apt-get update`")?;
    let mut mmdebstrap = Command::new("mmdebstrap");
    mmdebstrap.args(["--quiet", "--variant=essential", "--include", PACKAGES]);
    for unread in ["doc", "locale", "man"] {
        mmdebstrap.arg(format!("--dpkgopt=path-exclude=/usr/share/{unread}/*"));
    }
    cargo::run(mmdebstrap.arg(suite).arg(&partial).arg(mirror))?;
    fs::rename(partial, &tarball)?;
    Ok(tarball)
}
