//! The tools that are compared, and how a program is started under one.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;

use super::Lab;
use super::process::{Outcome, Process, cpu_time};

#[derive(Clone, Copy)]
pub struct Tool {
    /// For `--tools`.
    pub key: &'static str,
    pub name: &'static str,
    /// Its events go to the file `out`.
    line: &'static str,
    /// It stops the program or prints each event slowly, so it gets this many times less work.
    pub slowness: u64,
    /// Its output is text, and only there does it speak of losses.
    writes_text: bool,
}

/// Paired with itself, it shows how far the machine's noise alone moves a ratio.
pub const UNTRACED: Tool = Tool::new("control", "untraced again", "");
pub const RECORD: Tool =
    Tool::new("record", "tracer record", "tracer record --backend ebpf -o out --");
pub const LIGHT: Tool =
    Tool::new("light", "tracer record --light", "tracer record --light --backend ebpf -o out --");
pub const TEXT: Tool = Tool::new("text", "tracer (text)", "tracer --backend ebpf -o out --").text();
/// The first two options spare perf a second of work and waiting, after the program has ended.
pub const PERF_RECORD: Tool = Tool::new(
    "perf-record",
    "perf record",
    "perf record --no-buildid --no-bpf-event -m 16M \
     -e raw_syscalls:sys_enter,raw_syscalls:sys_exit,sched:sched_switch -o out --",
);
pub const PERF_TRACE: Tool =
    Tool::new("perf-trace", "perf trace", "perf trace -m 16M -o out --").text().slow(20);
const BPFTRACE: Tool = Tool::new("bpftrace", "bpftrace", "bpftrace -o out -e").text().slow(20);

/// The lab builds the binary of this name, so that a slide from one release to the next is seen.
pub const LAST_RELEASE: Tool = Tool::new(
    "last-release",
    "tracer record, last release",
    "last-release record --backend ebpf -o out --",
);

pub const ALL: [Tool; 18] = [
    UNTRACED,
    Tool::new("report", "tracer report", "tracer report --backend ebpf -o out --"),
    Tool::new("top", "tracer top", "tracer top --batch --backend ebpf -o out --"),
    RECORD,
    LAST_RELEASE,
    LIGHT,
    TEXT,
    // The probes run at every call, and leave as soon as they find that it is not wanted.
    Tool::new(
        "floor",
        "tracer, with nothing selected",
        "tracer --backend ebpf -e trace=none -o out --",
    ),
    PERF_RECORD,
    // Both sample at our own rate, and on a timer as we do.
    Tool::new(
        "perf-dwarf",
        "perf record (samples)",
        "perf record --no-buildid --no-bpf-event -m 16M -e cpu-clock -F 997 --call-graph dwarf -o out --",
    ),
    Tool::new("samply", "samply", "samply record --rate 997 --save-only -o out --"),
    PERF_TRACE,
    BPFTRACE,
    Tool::new("ptrace", "tracer (ptrace)", "tracer --backend ptrace -e trace=!%sched -o out --")
        .text()
        .slow(20),
    Tool::new("ptrace-switches", "tracer (ptrace, switches)", "tracer --backend ptrace -o out --")
        .text()
        .slow(20),
    Tool::new("strace", "strace -f", "strace -f -o out --").text().slow(20),
    Tool::new(
        "ptrace-seccomp",
        "tracer (ptrace, seccomp)",
        "tracer --backend ptrace --seccomp-bpf -e trace=mmap,clone3 -o out --",
    )
    .text()
    .slow(4),
    Tool::new(
        "strace-seccomp",
        "strace -f (seccomp)",
        "strace -f --seccomp-bpf -e trace=mmap,clone3 -o out --",
    )
    .text()
    .slow(4),
];

const BPFTRACE_PROGRAM: &str = r#"
    tracepoint:raw_syscalls:sys_enter /pid == cpid/ { printf("%d %d %x\n", tid, args->id, args->args[0]); }
    tracepoint:raw_syscalls:sys_exit /pid == cpid/ { printf("%d = %d\n", tid, args->ret); }
    tracepoint:sched:sched_switch /pid == cpid/ { printf("%d > %d\n", tid, args->next_pid); }"#;

/// Runs in the program's place, to say that the tool's start-up is over and which process to watch.
const ANNOUNCER: &str = r#"echo "pid $$"; exec "$@""#;

/// The kernel frees a tool's probes and buffers after it has gone, which must not slow the next run.
const SETTLING: Duration = Duration::from_millis(40);

/// A program that is running under a tool.
pub struct Session {
    tool: Tool,
    /// The tool's, or with [`UNTRACED`] the program's.
    pub process: Process,
    pub program: Pid,
    start_up_cpu: Duration,
}

pub struct Ended {
    pub outcome: Outcome,
    /// Unknown where the tool does not wait for the program, as `perf trace` does not.
    pub program_cpu: Option<Duration>,
    /// From the program's start to the tool's end, so that work which it puts off counts too.
    pub tool_cpu: Duration,
    pub has_lost: bool,
}

impl Tool {
    pub const fn new(key: &'static str, name: &'static str, line: &'static str) -> Self {
        Self { key, name, line, slowness: 1, writes_text: false }
    }

    const fn text(self) -> Self {
        Self { writes_text: true, ..self }
    }

    const fn slow(self, slowness: u64) -> Self {
        Self { slowness, ..self }
    }

    pub fn words(&self, lab: &Lab, program: &str) -> Vec<String> {
        let mut program = lab.words(program);
        if self.key == BPFTRACE.key {
            program = vec![BPFTRACE_PROGRAM.into(), "-c".into(), program.join(" ")];
        }
        [lab.words(self.line), program].concat()
    }

    /// Returns as the program starts.
    pub fn start(&self, lab: &Lab, program: &str) -> Result<Session> {
        fs::write(lab.scratch.join("announce"), ANNOUNCER)?;
        let words = self.words(lab, &format!("/bin/sh announce {program}"));
        let mut process = Process::start(lab, &words)?;
        let program = Pid::from_raw(process.line_after("pid ")?.parse()?);
        let start_up_cpu = cpu_time(process.pid)?;
        Ok(Session { tool: *self, process, program, start_up_cpu })
    }

    pub fn run(&self, lab: &Lab, program: &str) -> Result<Ended> {
        let ended = self.start(lab, program)?.wait(lab)?;
        let Outcome { status, stderr, .. } = &ended.outcome;
        ensure!(status.success(), "`{program}` failed under {}: {stderr}", self.name);
        Ok(ended)
    }
}

impl Session {
    fn is_traced(&self) -> bool {
        self.process.pid != self.program
    }

    /// So far, with its start-up.
    pub fn tool_cpu(&self) -> Result<Duration> {
        if self.is_traced() { cpu_time(self.process.pid) } else { Ok(Duration::ZERO) }
    }

    /// Waits for the tool to end, and removes its output before the kernel spends time on writing it back.
    pub fn wait(self, lab: &Lab) -> Result<Ended> {
        let is_traced = self.is_traced();
        let outcome = self.process.wait()?;
        if !is_traced {
            let program_cpu = Some(outcome.own_cpu + outcome.children_cpu);
            return Ok(Ended { outcome, program_cpu, tool_cpu: Duration::ZERO, has_lost: false });
        }
        let output = lab.scratch.join("out");
        let mut has_lost = outcome.has_lost();
        if self.tool.writes_text {
            let text = fs::read(&output).context("it wrote no output")?;
            let text = String::from_utf8_lossy(&text);
            has_lost |= ["!!! lost", "LOST ", "Lost "].iter().any(|mark| text.contains(mark));
        }
        let _ = fs::remove_file(output);
        std::thread::sleep(SETTLING);
        let program_cpu = (self.tool.key != PERF_TRACE.key).then_some(outcome.children_cpu);
        let tool_cpu = outcome.own_cpu.saturating_sub(self.start_up_cpu);
        Ok(Ended { outcome, program_cpu, tool_cpu, has_lost })
    }
}

/// Tries each tool once. Of one that is missing or refuses to run, it prints the first thing it said.
pub fn that_start(lab: &Lab, mut tools: Vec<Tool>) -> Vec<Tool> {
    tools.retain(|tool| match tool.run(lab, "true") {
        Ok(_) => true,
        Err(error) => {
            let reason = error.to_string();
            let reason = reason.lines().next().unwrap_or_default();
            println!("{} refused to run, and is left out: {reason}\n", tool.name);
            false
        }
    });
    tools
}
