//! `cargo xtask dist`: for each architecture, a .deb and a tarball of the same tree, and a static binary.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo;
use crate::machine::{ARM64, Machine, X86_64};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What `tracer --generate` makes, and where under the prefix it goes.
const GENERATED: [(&str, &str); 4] = [
    ("man", "share/man/man1/tracer.1"),
    ("bash", "share/bash-completion/completions/tracer"),
    ("zsh", "share/zsh/vendor-completions/_tracer"),
    ("fish", "share/fish/vendor_completions.d/tracer.fish"),
];

pub fn run() -> Result<()> {
    for machine in [X86_64, ARM64] {
        let (deb, tarball) = build(machine)?;
        println!("{}\n{}\n{}", deb.display(), tarball.display(), build_static(machine)?.display());
    }
    Ok(())
}

fn folder(machine: Machine) -> PathBuf {
    cargo::target_dir().join("dist").join(machine.arch)
}

fn release_build() -> Command {
    let mut cargo = cargo::command();
    cargo.args(["build", "--release", "--locked", "--package", "tracer"]);
    cargo
}

/// Returns the paths of the .deb and the tarball.
pub fn build(machine: Machine) -> Result<(PathBuf, PathBuf)> {
    let own = cargo::build_release()?;
    let mut built = own.clone();
    if let Some(target) = machine.cargo_option() {
        cargo::run(release_build().arg(target))?;
        built = cargo::target_dir().join(machine.triple()).join("release");
    }
    let (tracer, cargo_tracer) = (built.join("tracer"), built.join("cargo-tracer"));
    let binaries = Binaries { machine, tracer, cargo_tracer, generator: own.join("tracer") };
    package(&binaries, &folder(machine))
}

/// It needs no file of the machine that it runs on, so it can be copied into any container.
fn build_static(machine: Machine) -> Result<PathBuf> {
    let built = cargo::target_dir().join("static");
    let mut cargo = release_build();
    cargo.args(["--bin", "tracer", "--target", &machine.triple(), "--target-dir"]).arg(&built);
    cargo::run(cargo.env("RUSTFLAGS", "-Ctarget-feature=+crt-static"))?;
    let binary = folder(machine).join(format!("tracer-{VERSION}-{}-linux-static", machine.arch));
    strip(machine, &built.join(machine.triple()).join("release/tracer"), &binary)?;
    Ok(binary)
}

fn strip(machine: Machine, from: &Path, to: &Path) -> Result<()> {
    cargo::run(Command::new(machine.tool("strip")).arg(from).arg("-o").arg(to))
}

struct Binaries {
    machine: Machine,
    tracer: PathBuf,
    cargo_tracer: PathBuf,
    /// A tracer that runs here, to write the man page and the completions.
    generator: PathBuf,
}

/// Replaces the folder `dist` with one that holds the .deb and the tarball, and returns their paths.
fn package(binaries: &Binaries, dist: &Path) -> Result<(PathBuf, PathBuf)> {
    if dist.exists() {
        fs::remove_dir_all(dist)?;
    }
    let (root, Machine { arch, debian }) = (dist.join("root"), binaries.machine);
    lay_out(binaries, &root.join("usr"))?;

    let name = format!("tracer-{VERSION}-{arch}-linux");
    let tarball = dist.join(format!("{name}.tar.gz"));
    let mut tar = Command::new("tar");
    tar.args([
        "--owner=0",
        "--group=0",
        "--sort=name",
        &format!("--transform=s,^usr,{name},"),
        "-czf",
    ]);
    cargo::run(tar.arg(&tarball).arg("-C").arg(&root).arg("usr"))?;

    let deb = dist.join(format!("tracer_{VERSION}_{debian}.deb"));
    write(&root.join("DEBIAN/control"), control(&binaries.tracer, debian)?.as_bytes())?;
    cargo::run(
        Command::new("dpkg-deb").args(["--root-owner-group", "--build"]).arg(&root).arg(&deb),
    )?;
    fs::remove_dir_all(root)?;
    Ok((deb, tarball))
}

fn lay_out(binaries: &Binaries, prefix: &Path) -> Result<()> {
    let Binaries { machine, tracer, cargo_tracer, generator } = binaries;
    fs::create_dir_all(prefix.join("bin"))?;
    for (program, path) in [(tracer, "bin/tracer"), (cargo_tracer, "bin/cargo-tracer")] {
        strip(*machine, program, &prefix.join(path))?;
    }
    for (kind, path) in GENERATED {
        let output = Command::new(generator).args(["--generate", kind]).output()?;
        ensure!(output.status.success(), "tracer --generate {kind} failed");
        write(&prefix.join(path), &output.stdout)?;
    }
    let copy =
        |from: &str, to: &str| write(&prefix.join(to), &fs::read(cargo::workspace().join(from))?);
    copy("tracer/dist/tracer.service", "lib/systemd/system/tracer.service")?;
    copy("tracer/dist/copyright", "share/doc/tracer/copyright")?;
    let manual = fs::read_dir(cargo::workspace().join("docs"))?
        .flatten()
        .map(|page| format!("docs/{}", page.file_name().display()));
    let mut pages = manual.chain(["README.md", "LICENSE-MIT", "LICENSE-APACHE"].map(String::from));
    pages.try_for_each(|page| copy(&page, &format!("share/doc/tracer/{page}")))
}

/// Debian's pvm-dev has a `/usr/bin/tracer` of its own. With the conflict declared, dpkg and apt say
/// so before they unpack anything.
fn control(tracer: &Path, architecture: &str) -> Result<String> {
    Ok(format!(
        "Package: tracer\nVersion: {VERSION}\nArchitecture: {architecture}\nSection: devel\nPriority: optional\n\
         Maintainer: The tracer authors\nDepends: libc6 (>= 2.{}), libgcc-s1\nConflicts: pvm-dev\n\
         Description: syscall and scheduler tracer that says what each event means\n \
         Annotates system calls and context switches with their thread and role:\n \
         stack, guard page, malloc arena, join, mutex. The daemon is not enabled.\n",
        newest_glibc(&fs::read(tracer)?).context("the tracer does not name a glibc version")?
    ))
}

/// The minor version in the highest `GLIBC_2.N` that the binary asks for.
fn newest_glibc(binary: &[u8]) -> Option<u32> {
    let versions =
        binary.split(|&byte| byte == 0).filter_map(|name| name.strip_prefix(b"GLIBC_2."));
    versions.filter_map(|minor| str::from_utf8(minor).ok()?.parse().ok()).max()
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dpkg_finds_the_conflict_and_the_copyright_file() {
        if Command::new("dpkg-deb").arg("--version").output().is_err() {
            assert!(std::env::var("CI").as_deref() != Ok("true"), "dpkg-deb is not installed");
            let notice = b"SKIPPED the test of the .deb: dpkg-deb is not installed\n";
            return std::io::Write::write_all(&mut std::io::stderr(), notice).unwrap();
        }
        let dist = cargo::target_dir().join("tmp/dist");
        // Any program that links glibc and accepts `--generate` can stand in for the tracer.
        let [tracer, cargo_tracer, generator] = ["/bin/true"; 3].map(PathBuf::from);
        let machine = if X86_64.is_this() { X86_64 } else { ARM64 };
        let (deb, _) =
            package(&Binaries { machine, tracer, cargo_tracer, generator }, &dist).unwrap();
        let ask = |action: &str| {
            let output = Command::new("dpkg-deb").arg(action).arg(&deb).output().unwrap();
            String::from_utf8(output.stdout).unwrap()
        };
        assert!(ask("--field").lines().any(|line| line == "Conflicts: pvm-dev"));
        let contents = ask("--contents");
        for path in
            ["./usr/bin/tracer", "./usr/bin/cargo-tracer", "./usr/share/doc/tracer/copyright"]
        {
            assert!(contents.lines().any(|line| line.ends_with(path)), "{contents}");
        }
    }
}
