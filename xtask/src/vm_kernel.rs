//! Debian's kernels, unpacked and never installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo;

/// Each series, and the package of Debian 12 that depends on its latest build.
const SERIES: [(&str, &str); 2] =
    [("6.1", "linux-image-cloud-amd64"), ("6.12", "linux-image-6.12-cloud-amd64")];

/// Debian unstable's, which preempts the programs on a tracepoint as no earlier series does.
const UNSTABLE: &str = r"linux-binary-7\.[0-9.]+\+deb[0-9]+-cloud-amd64";

pub fn fetch_all(dir: &Path) -> Result<Vec<PathBuf>> {
    let cached_or_fetched = |(series, latest): &(&str, &str)| {
        let image = dir.join(format!("linux-{series}"));
        if !image.exists() {
            fetch(series, latest, &image).with_context(|| {
                format!(
                    "cannot fetch Linux {series}; on Debian 12 run `apt-get update`, \
                     and elsewhere give an image with --kernel"
                )
            })?;
        }
        Ok(image)
    };
    let mut images = SERIES.iter().map(cached_or_fetched).collect::<Result<Vec<_>>>()?;
    let unstable = dir.join("linux-7");
    if !unstable.exists() {
        fetch_unstable(&unstable).context("cannot fetch Linux 7; give an image with --kernel")?;
    }
    images.push(unstable);
    Ok(images)
}

fn fetch_unstable(image: &Path) -> Result<()> {
    let package = image.with_added_extension("package");
    let unpack = Path::new(env!("CARGO_MANIFEST_DIR")).join("../.ci/unpack-debian");
    cargo::run(Command::new(unpack).args(["sid", UNSTABLE]).arg(&package))?;
    let release = fs::read_dir(package.join("usr/lib/modules"))?
        .next()
        .context("the package has no kernel")??;
    fs::rename(release.path().join("vmlinuz"), image)?;
    Ok(fs::remove_dir_all(package)?)
}

fn fetch(series: &str, latest: &str, image: &Path) -> Result<()> {
    let depends = cargo::output(Command::new("apt-cache").args(["depends", latest]))?;
    let release = depends
        .split_whitespace()
        .filter_map(|word| word.strip_prefix("linux-image-"))
        .find(|release| release.starts_with(&format!("{series}.")))
        .with_context(|| format!("{latest} is not of that series"))?;
    let scratch = image.with_added_extension("partial");
    fs::create_dir_all(&scratch)?;
    let script = r#"rm -f ./*.deb && apt-get -qq download "linux-image-$1" &&
        dpkg-deb --fsys-tarfile ./*.deb | tar -x "./boot/vmlinuz-$1""#;
    cargo::run(Command::new("sh").args(["-c", script, "sh", release]).current_dir(&scratch))?;
    fs::rename(scratch.join(format!("boot/vmlinuz-{release}")), image)?;
    Ok(fs::remove_dir_all(scratch)?)
}
