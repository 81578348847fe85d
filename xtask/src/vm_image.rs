//! The guest's files: the tests and what they run, each at the path that it has here.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, iter};

use anyhow::{Context, Result};

use crate::machine::Machine;
use crate::{cargo, vm_arm64};

/// busybox stands in for every other command.
const TOOLS: [&str; 7] = ["busybox", "install", "setpriv", "sh", "strace", "true", "unshare"];

/// `CI=true` makes a skipped test fail.
const INIT: &str = "#!/bin/sh
export PATH=/bin CI=true TRACER_TEST_PREBUILT=1 INSTA_WORKSPACE_ROOT=/
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t securityfs securityfs /sys/kernel/security
mount -t devtmpfs devtmpfs /dev
chmod 1777 /tmp
uname -r
echo CPUs: $(nproc). $(grep -m1 KernelPageSize /proc/self/smaps)
ip link set lo up
for run in $(seq $(cat /runs)); do xargs -0 env </arguments; done
poweroff -f
";

pub fn build(
    machine: Machine,
    harness: &Path,
    tests: &[String],
    runs: u16,
    programs: &[PathBuf],
    dir: &Path,
) -> Result<PathBuf> {
    let (root, image) = (dir.join("root"), dir.join("initramfs"));
    if root.exists() {
        fs::remove_dir_all(&root)?;
    }
    for empty in ["dev", "proc", "sys", "tmp", "var/tmp"] {
        fs::create_dir_all(root.join(empty))?;
    }
    let programs: BTreeSet<_> = programs.iter().cloned().chain([harness.to_owned()]).collect();
    let mut files = programs.clone();
    if machine.is_this() {
        for tool in TOOLS {
            let path = installed(tool)?;
            files.extend(libraries(&path)?);
            copy(&path, &root.join("bin").join(tool))?;
        }
        for program in &programs {
            files.extend(libraries(program)?);
        }
    } else {
        vm_arm64::install(&TOOLS, &root, dir)?;
    }
    for file in files {
        copy(&file, &root.join(file.strip_prefix("/")?))?;
    }
    let options = ["--exact", "--test-threads=1", "--color=never"].map(String::from);
    let arguments = iter::once(harness.display().to_string()).chain(options).chain(tests.to_vec());
    fs::write(root.join("arguments"), arguments.collect::<Vec<_>>().join("\0"))?;
    fs::write(root.join("runs"), runs.to_string())?;
    fs::write(root.join("init"), INIT)?;
    fs::set_permissions(root.join("init"), Permissions::from_mode(0o755))?;
    pack(&root, &image)?;
    fs::remove_dir_all(root)?;
    Ok(image)
}

/// Makes an initramfs of a folder, in which root owns every file.
pub fn pack(root: &Path, image: &Path) -> Result<()> {
    let mut pack = Command::new("sh");
    pack.args(["-c", "find . | cpio --quiet -o -H newc -R 0:0"]).current_dir(root);
    cargo::run(pack.stdout(File::create(image)?)).context("cannot pack the image; install cpio")
}

pub fn installed(tool: &str) -> Result<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|dir| dir.join(tool))
        .find(|path| path.is_file())
        .with_context(|| format!("the guest needs {tool}; install it"))
}

/// None for a static program, on which `ldd` fails.
fn libraries(program: &Path) -> Result<Vec<PathBuf>> {
    let listed = Command::new("ldd").arg(program).output().context("cannot run ldd")?.stdout;
    let listed = String::from_utf8_lossy(&listed);
    Ok(listed.split_whitespace().filter(|word| word.starts_with('/')).map(PathBuf::from).collect())
}

pub fn copy(from: &Path, to: &Path) -> Result<()> {
    to.parent().map(fs::create_dir_all).transpose()?;
    fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {}", from.display()))
}
