//! The programs that tests trace. Each is built on first use, unless `TRACER_TEST_PREBUILT` says that
//! all are in place already, as in a virtual machine with no compiler.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Build {
    Debug,
    Release,
    /// A release build with symbols and no line tables, which is what `cargo build --release` gives.
    Plain,
    FatLto,
    FatLtoPlain,
    Stripped,
    /// With `panic = "abort"`.
    Abort,
    /// Stripped, with fat LTO and `panic = "abort"`.
    Shipped,
}

const DEV_TRACER: &str = env!("CARGO_BIN_EXE_tracer");

/// `cargo xtask verify` names another build in `TRACER_TEST_BINARY`.
pub fn tracer() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    let chosen = || std::env::var_os("TRACER_TEST_BINARY").unwrap_or(DEV_TRACER.into()).into();
    listed(PATH.get_or_init(chosen))
}

/// `cargo xtask vm-test` learns from the file `TRACER_TEST_LIST` which programs its guests need.
pub fn listed<P: AsRef<Path>>(program: P) -> P {
    if let Some(list) = std::env::var_os("TRACER_TEST_LIST") {
        let line = format!("{}\n", program.as_ref().display());
        File::options().append(true).open(list).unwrap().write_all(line.as_bytes()).unwrap();
    }
    program
}

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Cargo's target folder, which also holds what `.ci/install-test-tools` fetches and builds.
pub fn built() -> &'static Path {
    Path::new(DEV_TRACER).ancestors().nth(2).unwrap()
}

/// What programs are built for. `cargo xtask vm-test --arm64` has them built for its guests too, in the
/// places where the tests that are compiled for those will look.
#[derive(Clone, Copy, PartialEq)]
enum Machine {
    This,
    Arm64Guest,
}

const ARM64: &str = "aarch64-unknown-linux-gnu";

impl Machine {
    /// Returns this machine's.
    fn build_for_each(build: impl Fn(Self) -> PathBuf) -> PathBuf {
        if std::env::var_os("TRACER_TEST_ARM64").is_some() {
            listed(build(Self::Arm64Guest));
        }
        listed(build(Self::This))
    }

    fn built(self) -> PathBuf {
        if self == Self::This { built().into() } else { built().join(ARM64) }
    }

    /// For a program that cargo does not build.
    fn place(self, name: &str) -> PathBuf {
        let path = self.built().join("tmp").join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn tool(self, name: &str) -> Command {
        match (self, name) {
            (Self::This, _) => Command::new(name),
            (_, "cc") => {
                let mut gcc = Command::new("aarch64-linux-gnu-gcc");
                // So that stacks have signed return addresses.
                gcc.arg("-mbranch-protection=standard");
                gcc
            }
            (_, "rustc") => {
                let mut rustc = Command::new(name);
                rustc.args(["--target", ARM64, "-Clinker=aarch64-linux-gnu-gcc"]);
                rustc
            }
            _ => Command::new(format!("aarch64-linux-gnu-{name}")),
        }
    }
}

/// Runs `build` if no test has yet done so for `command`. Only those that need the same wait for it.
fn once_with(command: &mut Command, build: impl FnOnce(&mut Command)) {
    static BUILDS: Mutex<BTreeMap<String, Arc<OnceLock<()>>>> = Mutex::new(BTreeMap::new());
    if std::env::var_os("TRACER_TEST_PREBUILT").is_none() {
        let done = BUILDS.lock().unwrap().entry(format!("{command:?}")).or_default().clone();
        done.get_or_init(|| build(command));
    }
}

fn once(command: &mut Command) {
    once_with(command, succeed);
}

fn succeed(command: &mut Command) {
    let run = super::Run::of(command);
    assert!(run.status.success(), "{command:?}: {}", run.stderr);
}

/// Like [`once`], but keeps the `program` of an earlier run if the compiler's version, its arguments
/// and the folder of `source` are as they were then.
fn compile(compiler: &mut Command, source: &Path, program: &Path) {
    once_with(compiler, |compiler| {
        let mut inputs = DefaultHasher::new();
        let version = Command::new(compiler.get_program()).arg("--version").output().unwrap();
        (version.stdout, format!("{compiler:?}")).hash(&mut inputs);
        for file in std::fs::read_dir(source.parent().unwrap()).unwrap() {
            std::fs::read(file.unwrap().path()).unwrap().hash(&mut inputs);
        }
        let (stamp, inputs) = (program.with_extension("inputs"), inputs.finish().to_string());
        if !program.exists() || std::fs::read_to_string(&stamp).ok().as_ref() != Some(&inputs) {
            succeed(compiler);
            std::fs::write(stamp, inputs).unwrap();
        }
    });
}

fn cargo_build(machine: Machine, profile: &str, package: &str, name: &str) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(workspace()).args([
        "build",
        "--locked",
        "--profile",
        profile,
        "--package",
        package,
    ]);
    // Only the targets that are named for these need them, and each profile would compile them again.
    if package == "targets" {
        let feature = ["axum", "tokio"].into_iter().find(|feature| name.starts_with(feature));
        cargo.args(["--no-default-features", "--features", feature.unwrap_or_default()]);
    }
    cargo.args((machine == Machine::Arm64Guest).then(|| format!("--target={ARM64}")));
    let library = name.strip_prefix("lib").and_then(|rest| rest.strip_suffix(".so"));
    let (target, folder) =
        library.map_or((["--bin", name], ""), |it| (["--example", it], "examples"));
    once(cargo.args(target).arg("--target-dir").arg(built()));
    machine.built().join(if profile == "dev" { "debug" } else { profile }).join(folder).join(name)
}

/// A binary of `targets`, in release.
pub fn target(name: &str) -> PathBuf {
    target_built(name, Build::Release)
}

pub fn target_built(name: &str, build: Build) -> PathBuf {
    built_as("targets", name, build)
}

fn built_as(package: &str, name: &str, build: Build) -> PathBuf {
    let (profile, strip) = match build {
        Build::Debug => ("dev", None),
        Build::Release => ("release", None),
        Build::Plain => ("release", Some("--strip-debug")),
        Build::Stripped => ("release", Some("--strip-all")),
        Build::Abort => ("abort", None),
        Build::Shipped => ("shipped", Some("--strip-all")),
        Build::FatLto => ("fat-lto", None),
        Build::FatLtoPlain => ("fat-lto", Some("--strip-debug")),
    };
    Machine::build_for_each(|machine| {
        let whole = cargo_build(machine, profile, package, name);
        let Some(flag) = strip else { return whole };
        let stripped = machine.place(&format!("{name}-{build:?}"));
        once(machine.tool("strip").arg(flag).arg(whole).arg("-o").arg(&stripped));
        stripped
    })
}

/// A binary of `targets/fixtures`, or as `libNAME.so` one of its examples.
pub fn fixture(name: &str) -> PathBuf {
    fixture_built(name, Build::Release)
}

pub fn fixture_built(name: &str, build: Build) -> PathBuf {
    built_as("fixtures", name, build)
}

/// `targets/fixtures/planted`, whose programs `score` tries.
pub fn planted() -> PathBuf {
    planted_built(Build::Release)
}

pub fn planted_built(build: Build) -> PathBuf {
    built_as("planted", "planted", build)
}

pub fn lock_programs(build: Build) -> PathBuf {
    built_as("lock-programs", "lock-programs", build)
}

/// `targets/fixtures/c/NAME.c`. `compiler` is a command with any flags, such as `musl-gcc -static`.
pub fn c_program(name: &str, compiler: &str) -> PathBuf {
    let tag: String = compiler.chars().filter(char::is_ascii_alphanumeric).collect();
    Machine::build_for_each(|machine| {
        let program = machine.place(&format!("{tag}/{name}"));
        let mut words = compiler.split_whitespace();
        let mut cc = machine.tool(words.next().unwrap());
        cc.args(["-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", "-o"]).arg(&program);
        let source = workspace().join(format!("targets/fixtures/c/{name}.c"));
        compile(cc.arg(&source).args(words), &source, &program);
        program
    })
}

/// `targets/fixtures/standalone/NAME.rs`, built with these flags.
pub fn rust_program(name: &str, flags: &str) -> PathBuf {
    Machine::build_for_each(|machine| {
        let program = machine.place(&format!("rustc{}/{name}", flags.replace(' ', "")));
        let mut rustc = machine.tool("rustc");
        rustc.arg("--edition=2024").args(flags.split(' ')).arg("--out-dir");
        let source = workspace().join(format!("targets/fixtures/standalone/{name}.rs"));
        compile(rustc.args(program.parent()).arg(&source), &source, &program);
        program
    })
}

/// `targets/fixtures/go/NAME.go`.
pub fn go_program(name: &str) -> PathBuf {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let source = workspace().join(format!("targets/fixtures/go/{name}.go"));
    once(Command::new("go").args(["build", "-o"]).arg(&program).arg(source));
    program
}

/// The class path for `targets/fixtures/java/NAME.java`.
pub fn java_class(name: &str) -> PathBuf {
    let classes = Path::new(env!("CARGO_TARGET_TMPDIR")).join("classes");
    let source = workspace().join(format!("targets/fixtures/java/{name}.java"));
    let class = classes.join(format!("{name}.class"));
    compile(Command::new("javac").arg("-d").arg(&classes).arg(&source), &source, &class);
    classes
}

/// Which releases of tokio and parking_lot a fixture is built on, other than the workspace's own.
#[derive(Clone, Copy, Debug)]
pub enum Releases {
    Oldest,
    Newest,
}

/// `tokio_tasks` or `parking_scenes`, in release.
pub fn fixture_on(name: &str, releases: Releases) -> PathBuf {
    let (package, flags) = match releases {
        // That tokio has task ids, but shows them to the program only with this flag.
        Releases::Oldest => ("oldest-crates", "--cfg tokio_unstable"),
        Releases::Newest => ("newest-crates", ""),
    };
    let (mut cargo, folder) = (Command::new(env!("CARGO")), built().join(package));
    cargo.current_dir(workspace().join("targets/fixtures").join(package)).env("RUSTFLAGS", flags);
    once(cargo.args(["build", "--locked", "--release", "--target-dir"]).arg(&folder));
    listed(folder.join("release").join(name))
}
