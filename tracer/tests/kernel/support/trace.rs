//! One run of the tracer, and what it wrote.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::Value;

use super::{Folder, until};

/// The tracer's options. Each way of running it takes the program and its arguments.
pub struct Tracer {
    options: Vec<String>,
    env: Vec<(String, String)>,
}

pub struct Run {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    /// What it wrote to its `-o` file.
    pub output: Vec<u8>,
}

pub struct Trace {
    pub run: Run,
    pub events: Vec<Value>,
}

pub struct Report {
    pub run: Run,
    pub json: Value,
}

impl Tracer {
    /// `options` are split at spaces.
    pub fn new(options: &str) -> Self {
        Self { options: with_time_for_emulation(options), env: vec![("TRUTH".into(), "1".into())] }
    }

    pub fn ebpf(options: &str) -> Self {
        Self::new(&format!("--backend ebpf {options}"))
    }

    pub fn ptrace(options: &str) -> Self {
        Self::new(&format!("--backend ptrace {options}"))
    }

    /// One for each backend.
    pub fn each(options: &str) -> Vec<Self> {
        super::backends()
            .iter()
            .map(|name| Self::new(&format!("--backend {name} {options}")))
            .collect()
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// `tracer VERB... OPTIONS -o OUTPUT`, to which a subject can be added.
    pub fn command(&self, verb: &[&str], output: &Path) -> Command {
        let mut command = super::tracer();
        command.args(verb).args(&self.options).arg("-o").arg(output).envs(self.env.clone());
        command
    }

    pub fn run(&self, verb: &[&str], subject: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Run {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("output");
        let run = Run::of(self.command(verb, &path).args(subject));
        Run {
            output: std::fs::read(&path).unwrap_or_else(|_| panic!("no output: {}", run.stderr)),
            ..run
        }
    }

    fn launch(&self, verb: &[&str], program: &OsStr, args: &[&str]) -> Run {
        self.run(verb, [OsStr::new("--"), program].into_iter().chain(args.iter().map(OsStr::new)))
    }

    pub fn text(&self, program: impl AsRef<OsStr>, args: &[&str]) -> String {
        String::from_utf8(self.launch(&[], program.as_ref(), args).output).unwrap()
    }

    /// Fails if any event was lost.
    pub fn trace(&self, program: impl AsRef<OsStr>, args: &[&str]) -> Trace {
        let trace = Trace::of(self.launch(&["--format", "jsonl"], program.as_ref(), args));
        assert_eq!(trace.footer()["complete"], true, "{}", trace.footer());
        trace
    }

    pub fn report(&self, program: impl AsRef<OsStr>, args: &[&str]) -> Report {
        Report::of(self.launch(&["report", "--json"], program.as_ref(), args))
    }

    /// The recording is the run's `output`.
    pub fn record(&self, program: impl AsRef<OsStr>, args: &[&str]) -> Run {
        self.launch(&["record"], program.as_ref(), args)
    }

    /// Reports on a program that never ends. How soon the tracer learns something depends on the
    /// machine, so the trace lasts for a second and then until `has_learnt` holds of what it has written.
    pub fn report_when(
        &self,
        program: impl AsRef<OsStr>,
        args: &[&str],
        has_learnt: impl Fn(&Report) -> bool,
    ) -> Report {
        let folder = Folder::new();
        let [path, stdout] = ["recording", "stdout"].map(|name| folder.path().join(name));
        let mut command = self.command(&["record"], &path);
        // The duration ends the program even if the tests are killed.
        command
            .args(["--duration", "5m", "--"])
            .arg(program)
            .args(args)
            .stdout(File::create(stdout).unwrap());
        let tracer = Terminating(command.stderr(Stdio::null()).process_group(0).spawn().unwrap());
        let report = || {
            Report::of(Self::new("").replay(&["report", "--json"], &std::fs::read(&path).unwrap()))
        };
        // More than the file's own header shows that the trace has begun.
        until("the trace", || path.metadata().is_ok_and(|file| file.len() > 100));
        until("the report to be ready", || {
            std::thread::sleep(Duration::from_millis(250));
            let report = report();
            report.json["duration_ns"].int() >= 1_000_000_000 && has_learnt(&report)
        });
        drop(tracer);
        let Report { run, json } = report();
        Report { run: Run { stdout: folder.read("stdout"), ..run }, json }
    }

    pub fn replay(&self, verb: &[&str], recording: &[u8]) -> Run {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, recording).unwrap();
        self.run(verb, [OsStr::new("--from"), file.path().as_os_str()])
    }
}

/// A tracer that leads a process group. When this is dropped it is asked to stop, and then what is left
/// of the group is killed, since the tracer passes a signal on only to the command itself.
struct Terminating(Child);

impl Drop for Terminating {
    fn drop(&mut self) {
        super::process::send(self.0.id(), Signal::SIGTERM);
        let _ = self.0.wait();
        let _ = killpg(Pid::from_raw(self.0.id() as i32), Signal::SIGKILL);
    }
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status,
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
            output: Vec::new(),
        }
    }

    /// Only its output, for a run that the test has driven itself.
    pub fn that_wrote(path: &Path) -> Self {
        let (status, stdout, stderr) = Default::default();
        Self { status, stdout, stderr, output: std::fs::read(path).unwrap() }
    }

    /// Of the recording that it wrote.
    pub fn report_and_events(&self) -> (Report, Trace) {
        let replay = |verb: &[&str]| Tracer::new("").replay(verb, &self.output);
        (Report::of(replay(&["report", "--json"])), Trace::of(replay(&["--format", "jsonl"])))
    }

    /// What the program said of itself, in lines of this kind.
    pub fn truth(&self, kind: &str) -> Vec<Value> {
        let lines = self.stdout.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.filter(|line| line["truth"] == kind).collect()
    }
}

impl Trace {
    pub fn of(run: Run) -> Self {
        let events = str::from_utf8(&run.output)
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        Self { run, events }
    }

    pub fn of_type(&self, kind: &str) -> Vec<&Value> {
        self.events.iter().filter(|event| event["type"] == kind).collect()
    }

    pub fn calls(&self, name: &str) -> Vec<&Value> {
        self.of_type("syscall").into_iter().filter(|call| call["name"] == name).collect()
    }

    pub fn footer(&self) -> &Value {
        self.events
            .last()
            .filter(|last| last["type"] == "footer")
            .unwrap_or_else(|| panic!("no footer: {}", self.run.stderr))
    }
}

impl Report {
    /// Tests run side by side and take each other's CPUs, so `cpu-starved` may be true of any program
    /// that they trace. It is left out here, and checked in `score`.
    pub fn of(run: Run) -> Self {
        let mut report = Self::unfiltered(run);
        if let Some(findings) = report.json.get_mut("findings").and_then(Value::as_array_mut) {
            findings.retain(|finding| finding["kind"] != "cpu-starved");
        }
        report
    }

    pub fn unfiltered(run: Run) -> Self {
        let json = serde_json::from_slice(&run.output);
        Self { json: json.unwrap_or_else(|_| panic!("no report: {}", run.stderr)), run }
    }

    pub fn kinds_of_finding(&self) -> Vec<&str> {
        self.json["findings"].list().iter().map(|finding| finding["kind"].text()).collect()
    }

    pub fn finding(&self, kind: &str) -> &Value {
        let findings = self.json["findings"].list();
        findings
            .iter()
            .find(|finding| finding["kind"] == kind)
            .unwrap_or_else(|| panic!("no {kind} in {findings:#?}"))
    }
}

/// Accessors that fail with the value in the message.
pub trait Json {
    /// A number, or an address written as `"0x..."`.
    fn int(&self) -> u64;
    fn num(&self) -> f64;
    fn flag(&self) -> bool;
    fn text(&self) -> &str;
    fn list(&self) -> &[Value];
    /// `start..end`, or `NAME_start..NAME_end` for a `prefix` of `NAME_`.
    fn range(&self, prefix: &str) -> Range<u64>;

    /// The length of `start..end`.
    fn size(&self) -> u64 {
        let range = self.range("");
        range.end - range.start
    }
}

impl Json for Value {
    fn int(&self) -> u64 {
        let address = || u64::from_str_radix(self.as_str()?.strip_prefix("0x")?, 16).ok();
        self.as_u64().or_else(address).unwrap_or_else(|| panic!("{self} is no number"))
    }

    fn num(&self) -> f64 {
        self.as_f64().unwrap_or_else(|| panic!("{self} is no number"))
    }

    fn flag(&self) -> bool {
        self.as_bool().unwrap_or_else(|| panic!("{self} is neither true nor false"))
    }

    fn text(&self) -> &str {
        self.as_str().unwrap_or_else(|| panic!("{self} is no string"))
    }

    fn list(&self) -> &[Value] {
        self.as_array().unwrap_or_else(|| panic!("{self} is no list"))
    }

    fn range(&self, prefix: &str) -> Range<u64> {
        self[format!("{prefix}start")].int()..self[format!("{prefix}end")].int()
    }
}

/// An emulated arm64 takes seconds to read a binary, so there every trace of a set length gets this one.
fn with_time_for_emulation(options: &str) -> Vec<String> {
    let mut words: Vec<_> = options.split_whitespace().map(String::from).collect();
    if let Some(option) = words.iter().position(|word| word == "--duration")
        && cfg!(target_arch = "aarch64")
        && std::env::var_os("TRACER_TEST_PREBUILT").is_some()
    {
        words[option + 1] = "8s".into();
    }
    words
}
