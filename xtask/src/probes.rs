//! `cargo xtask ebpf`: builds the object that is committed, so that users need only stable Rust.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Args;
use object::{Object, ObjectSection, SectionKind};

use crate::cargo;

const COMMITTED: &str = "tracer/src/source/ebpf/probes.o";
const TARGET: &str = "bpfel-unknown-none";

#[derive(Args)]
pub struct Probes {
    /// Fail if the committed object is stale, and change nothing
    #[arg(long)]
    check: bool,
    /// Run clippy on the probes instead
    #[arg(long, conflicts_with = "check")]
    clippy: bool,
}

impl Probes {
    pub fn run(self) -> Result<()> {
        if self.clippy {
            return cargo::run(for_bpf("clippy").args(["--", "-D", "warnings"]));
        }
        let fresh = build()?;
        let path = cargo::workspace().join(COMMITTED);
        if self.check {
            let committed = fs::read(&path).with_context(|| format!("cannot read {COMMITTED}"))?;
            ensure!(
                loaded_parts(&committed)? == loaded_parts(&fresh)?,
                "{COMMITTED} is stale; run `cargo xtask ebpf`"
            );
            return Ok(());
        }
        fs::write(&path, fresh).with_context(|| format!("cannot write {COMMITTED}"))
    }
}

fn build() -> Result<Vec<u8>> {
    cargo::run(&mut for_bpf("build")).context(
        "cannot build the probes; they need `rustup component add rust-src` and \
         `cargo install bpf-linker@0.10.4 --locked`",
    )?;
    let built = cargo::target_dir().join(TARGET).join("probes/probes");
    let stripped = built.with_extension("o");
    cargo::run(
        Command::new("llvm-strip").arg("--strip-debug").arg(&built).arg("-o").arg(&stripped),
    )
    .context("cannot strip the probes; install LLVM's tools (Debian: `apt-get install llvm`)")?;
    without_line_info(fs::read(stripped)?)
}

/// aya misplaces the line records of callbacks, and the kernel then refuses the program.
fn without_line_info(mut object: Vec<u8>) -> Result<Vec<u8>> {
    const LINE_INFO_LEN: usize = 20;
    let section = object::File::parse(&*object)?
        .section_by_name(".BTF.ext")
        .and_then(|section| section.file_range());
    let (start, _) = section.context("the probes have no .BTF.ext")?;
    object[start as usize + LINE_INFO_LEN..][..4].fill(0);
    Ok(object)
}

fn for_bpf(subcommand: &str) -> Command {
    let mut flags = [r#"--cfg=bpf_target_arch="x86_64""#, "-Ctarget-cpu=v2", "-Clink-arg=--btf"]
        .map(String::from)
        .to_vec();
    // BTF names source files, and the object is to say nothing of the machine that built it.
    let cargo_home = std::env::var_os("CARGO_HOME")
        .map(Into::into)
        .or_else(|| Some(std::env::home_dir()?.join(".cargo")));
    let registries = cargo_home
        .and_then(|home: std::path::PathBuf| fs::read_dir(home.join("registry/src")).ok());
    let sources = registries.into_iter().flatten().flatten().map(|entry| entry.path());
    for (dir, name) in sources
        .map(|dir| (dir, "crates"))
        .chain([(rust_src(), "rust"), (cargo::workspace().into(), ".")])
    {
        flags.push(format!("--remap-path-prefix={}={name}", dir.display()));
    }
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
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    cargo
}

fn rust_src() -> std::path::PathBuf {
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

/// Instructions, maps and constants. Symbol hashes differ with where rust-src lies, so files do too.
fn loaded_parts(bytes: &[u8]) -> Result<BTreeMap<String, &[u8]>> {
    let file = object::File::parse(bytes)?;
    let loaded =
        |kind| matches!(kind, SectionKind::Text | SectionKind::Data | SectionKind::ReadOnlyData);
    let sections = file.sections().filter(|section| loaded(section.kind()));
    sections.map(|section| Ok((section.name()?.to_owned(), section.data()?))).collect()
}
