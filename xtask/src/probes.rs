//! `cargo xtask ebpf`: builds the objects that are committed, so that users need only stable Rust.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Args;
use object::{Object, ObjectSection, SectionKind};

use crate::cargo;

const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];
const TARGET: &str = "bpfel-unknown-none";

#[derive(Args)]
pub struct Probes {
    /// Fail if a committed object is stale, and change nothing
    #[arg(long)]
    check: bool,
    /// Run clippy on the probes instead
    #[arg(long, conflicts_with = "check")]
    clippy: bool,
}

impl Probes {
    pub fn run(self) -> Result<()> {
        ARCHITECTURES.into_iter().try_for_each(|arch| self.run_for(arch))
    }

    fn run_for(&self, arch: &str) -> Result<()> {
        if self.clippy {
            return cargo::run(for_bpf("clippy", arch).args(["--", "-D", "warnings"]));
        }
        let fresh = build(arch)?;
        let name = format!("tracer/capture/src/ebpf/probes-{arch}.o");
        let path = cargo::workspace().join(&name);
        if self.check {
            let committed = fs::read(&path).with_context(|| format!("cannot read {name}"))?;
            ensure!(
                loaded_parts(&committed)? == loaded_parts(&fresh)?,
                "{name} is stale; run `cargo xtask ebpf`"
            );
            return Ok(());
        }
        fs::write(&path, fresh).with_context(|| format!("cannot write {name}"))
    }
}

fn build(arch: &str) -> Result<Vec<u8>> {
    cargo::run(&mut for_bpf("build", arch)).context(
        "cannot build the probes; they need `rustup component add rust-src` and \
         `cargo install bpf-linker@0.10.4 --locked`",
    )?;
    let built = folder(arch).join(TARGET).join("probes/probes");
    let stripped = built.with_extension("o");
    cargo::run(
        Command::new("llvm-strip").arg("--strip-debug").arg(&built).arg("-o").arg(&stripped),
    )
    .context("cannot strip the probes; install LLVM's tools (Debian: `apt-get install llvm`)")?;
    without_line_info(fs::read(stripped)?)
}

/// aya misplaces the line records of callbacks, and the kernel then refuses the program. Setting
/// their length to zero in the header of `.BTF.ext` hides them all.
fn without_line_info(mut object: Vec<u8>) -> Result<Vec<u8>> {
    /// The offset of `line_info_len` in `struct btf_ext_header`.
    const LINE_INFO_LEN: usize = 20;
    let section = object::File::parse(&*object)?
        .section_by_name(".BTF.ext")
        .and_then(|section| section.file_range());
    let (start, _) = section.context("the probes have no .BTF.ext")?;
    object[start as usize + LINE_INFO_LEN..][..4].fill(0);
    Ok(object)
}

/// Each has its own flags, so in one folder each would undo the other's build.
fn folder(arch: &str) -> PathBuf {
    cargo::target_dir().join("bpf").join(arch)
}

fn for_bpf(subcommand: &str, arch: &str) -> Command {
    let mut flags = ["-Ctarget-cpu=v2", "-Clink-arg=--btf"].map(String::from).to_vec();
    flags.push(format!(r#"--cfg=bpf_target_arch="{arch}""#));
    // BTF names source files, and the object is to say nothing of the machine that built it.
    let mut remap = |dir: PathBuf, name: &str| {
        flags.push(format!("--remap-path-prefix={}={name}", dir.display()));
    };
    for dir in registry_sources() {
        remap(dir, "crates");
    }
    remap(rust_src(), "rust");
    remap(cargo::workspace().into(), ".");

    let mut cargo = cargo::command();
    cargo
        .args([
            subcommand,
            "--locked",
            "--package",
            "tracer-ebpf",
            "--features",
            "probes",
            "--bin",
            "probes",
        ])
        .args(["--profile", "probes", "--target", TARGET, "-Z", "build-std=core"])
        .arg("--target-dir")
        .arg(folder(arch))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    cargo
}

/// The folders in which cargo unpacks crates, one for each registry.
fn registry_sources() -> Vec<PathBuf> {
    let cargo_home = match std::env::var_os("CARGO_HOME") {
        Some(home) => PathBuf::from(home),
        None => std::env::home_dir().unwrap_or_default().join(".cargo"),
    };
    match fs::read_dir(cargo_home.join("registry/src")) {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        Err(_) => Vec::new(),
    }
}

fn rust_src() -> PathBuf {
    if let Some(dir) = std::env::var_os("__CARGO_TESTS_ONLY_SRC_ROOT") {
        return dir.into();
    }
    let sysroot =
        Command::new("rustc").args(["--print", "sysroot"]).output().map(|output| output.stdout);
    format!(
        "{}/lib/rustlib/src/rust/library",
        String::from_utf8_lossy(&sysroot.unwrap_or_default()).trim()
    )
    .into()
}

/// Symbol hashes depend on where rust-src lies, so two builds of the same source can differ as files.
/// These are the parts that reach the kernel: instructions, maps and constants.
fn loaded_parts(bytes: &[u8]) -> Result<BTreeMap<String, &[u8]>> {
    let file = object::File::parse(bytes)?;
    let loaded =
        |kind| matches!(kind, SectionKind::Text | SectionKind::Data | SectionKind::ReadOnlyData);
    let sections = file.sections().filter(|section| loaded(section.kind()));
    sections.map(|section| Ok((section.name()?.to_owned(), section.data()?))).collect()
}
