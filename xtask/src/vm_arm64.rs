//! What an arm64 guest needs: Debian's kernels and a few of its packages, unpacked and never installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo;

/// Each with its release of Debian and its package. Debian builds none with pages of 64 KiB.
const KERNELS: [(&str, &str, &str); 2] = [
    ("arm64-6.1", "bookworm", r"linux-image-6\.1\.0-[0-9]+-cloud-arm64"),
    ("arm64-6.12-16k", "trixie", r"linux-image-6\.12\.[0-9]+\+deb13-arm64-16k"),
];

/// The tools of [`vm_image`](crate::vm_image), and their libraries.
const PACKAGES: &str = "busybox-static dash coreutils util-linux strace libc6 libgcc-s1 libunwind8 liblzma5 libcap-ng0 \
    libacl1 libattr1 libselinux1 libpcre2-8-0";

fn unpack(suite: &str, patterns: &str, folder: &Path) -> Result<()> {
    let mut unpack = Command::new(cargo::workspace().join(".ci/unpack-debian"));
    cargo::run(unpack.env("ARCH", "arm64").args([suite, patterns]).arg(folder))
}

pub fn kernels(dir: &Path) -> Result<Vec<PathBuf>> {
    let cached_or_fetched = |&(name, suite, pattern): &(&str, &str, &str)| {
        let image = dir.join(name);
        if !image.exists() {
            let package = image.with_added_extension("package");
            unpack(suite, pattern, &package)
                .with_context(|| format!("cannot fetch {name}; give an image with --kernel"))?;
            let mut boot = fs::read_dir(package.join("boot"))?.flatten();
            let kernel =
                boot.find(|file| file.file_name().to_string_lossy().starts_with("vmlinuz"));
            fs::rename(kernel.context("the package has no kernel")?.path(), &image)?;
            fs::remove_dir_all(package)?;
        }
        Ok(image)
    };
    KERNELS.iter().map(cached_or_fetched).collect()
}

/// Puts `tools` into the guest's `/bin`, and every library where its loader looks.
pub fn install(tools: &[&str], root: &Path, dir: &Path) -> Result<()> {
    let packages = dir.join("arm64-packages");
    if !packages.exists() {
        unpack("bookworm", PACKAGES, &packages).context("cannot fetch the guest's programs")?;
    }
    let script = r#"root=$1; shift; mkdir -p "$root/bin" "$root/lib"
        cp -a lib/. usr/lib/aarch64-linux-gnu/lib*.so* "$root/lib"
        for tool; do cp -L "$(ls bin/$tool usr/bin/$tool 2>/dev/null)" "$root/bin"; done"#;
    cargo::run(
        Command::new("sh").args(["-ec", script, "sh"]).arg(root).args(tools).current_dir(packages),
    )
}
