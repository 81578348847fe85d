//! How each tool is run, and what a run cost.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::Lab;

pub struct Tool {
    pub name: &'static str,
    /// Its events go to the file `out`.
    line: &'static str,
    /// It stops the program or prints each event slowly, so it gets this many times less work.
    pub slowness: u64,
}

pub const UNTRACED: Tool = Tool { name: "untraced", line: "", slowness: 1 };
pub const RECORD: Tool =
    Tool { name: "tracer record", line: "tracer record --backend ebpf -o out --", slowness: 1 };
pub const TEXT: Tool =
    Tool { name: "tracer (text)", line: "tracer --backend ebpf -o out --", slowness: 1 };
pub const PERF_RECORD: Tool = Tool {
    name: "perf record",
    line: "perf record -m 16M -e raw_syscalls:sys_enter,raw_syscalls:sys_exit,sched:sched_switch -o out --",
    slowness: 1,
};
pub const PERF_TRACE: Tool =
    Tool { name: "perf trace", line: "perf trace -m 16M -o out --", slowness: 20 };

pub const ALL: [Tool; 11] = [
    UNTRACED,
    RECORD,
    TEXT,
    PERF_RECORD,
    PERF_TRACE,
    Tool { name: "bpftrace", line: "bpftrace -o out -e", slowness: 20 },
    Tool {
        name: "tracer (ptrace)",
        line: "tracer --backend ptrace -e trace=!%sched -o out --",
        slowness: 20,
    },
    Tool {
        name: "tracer (ptrace, switches)",
        line: "tracer --backend ptrace -o out --",
        slowness: 20,
    },
    Tool { name: "strace -f", line: "strace -f -o out --", slowness: 20 },
    Tool {
        name: "tracer (ptrace, seccomp)",
        line: "tracer --backend ptrace --seccomp-bpf -e trace=mmap,clone3 -o out --",
        slowness: 10,
    },
    Tool {
        name: "strace -f (seccomp)",
        line: "strace -f --seccomp-bpf -e trace=mmap,clone3 -o out --",
        slowness: 10,
    },
];

const BPFTRACE_PROGRAM: &str = r#"
    tracepoint:raw_syscalls:sys_enter /pid == cpid/ { printf("%d %d %x\n", tid, args->id, args->args[0]); }
    tracepoint:raw_syscalls:sys_exit /pid == cpid/ { printf("%d = %d\n", tid, args->ret); }
    tracepoint:sched:sched_switch /pid == cpid/ { printf("%d > %d\n", tid, args->next_pid); }"#;

pub struct Outcome {
    pub stdout: String,
    pub stderr: String,
    pub seconds: f64,
    pub peak_mib: f64,
}

impl Tool {
    pub fn words(&self, lab: &Lab, workload: &str) -> Vec<String> {
        let workload = lab.words(workload);
        let workload = if self.name == "bpftrace" {
            vec![BPFTRACE_PROGRAM.into(), "-c".into(), workload.join(" ")]
        } else {
            workload
        };
        [lab.words(self.line), workload].concat()
    }

    /// The workload's own measure in nanoseconds, and whether the tool lost events.
    pub fn measure(&self, lab: &Lab, workload: &str) -> Result<(f64, bool)> {
        let _ = fs::remove_file(lab.scratch.join("out"));
        let outcome = lab.run(&self.words(lab, workload))?;
        let reads_text = self.line.contains("-o out") && !self.line.contains("record");
        let text = if reads_text { fs::read(lab.scratch.join("out"))? } else { Vec::new() };
        let text = String::from_utf8_lossy(&text);
        let has_lost = ["!!! lost", "LOST ", "Lost "].iter().any(|mark| text.contains(mark))
            || outcome.has_lost();
        Ok((
            outcome.nanos().with_context(|| {
                format!("{} printed no time for {workload}: {}", self.name, outcome.stderr)
            })?,
            has_lost,
        ))
    }
}

impl Outcome {
    pub fn has_lost(&self) -> bool {
        self.stderr
            .lines()
            .any(|line| line.to_lowercase().contains("lost") && !line.ends_with(" 0 lost"))
    }

    /// The targets end with `N ns/op`, and `rg --stats` with `N seconds`.
    pub fn nanos(&self) -> Option<f64> {
        self.stdout.lines().rev().find_map(|line| match line.split_once(' ')? {
            (number, "ns/op") => number.parse().ok(),
            (number, "seconds") => number.parse().ok().map(|seconds: f64| seconds * 1e9),
            _ => None,
        })
    }
}

impl Lab {
    pub fn run_line(&self, line: &str) -> Result<Outcome> {
        self.run(&self.words(line))
    }

    /// Peak memory is the largest of the process and its children.
    pub fn run(&self, words: &[String]) -> Result<Outcome> {
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| self.scratch.join(name));
        let mut command = self.command(words);
        command.stdout(File::create(&stdout)?).stderr(File::create(&stderr)?);
        // A child that shares our memory until its exec inherits our peak in `ru_maxrss`. With a hook,
        // std forks instead.
        // SAFETY: the hook does nothing.
        unsafe { command.pre_exec(|| Ok(())) };
        let started = Instant::now();
        let child = command
            .spawn()
            .with_context(|| format!("cannot run {}; is it installed?", words[0]))?;
        let mut status = 0;
        // SAFETY: zeros are a valid `rusage`, and both pointers are to live locals.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::wait4(child.id() as i32, &raw mut status, 0, &raw mut usage);
            usage
        };
        let seconds = started.elapsed().as_secs_f64();
        let [stdout, stderr] = [stdout, stderr]
            .map(|path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned());
        ensure!(status == 0, "{} failed: {stderr}", words.join(" "));
        Ok(Outcome { stdout, stderr, seconds, peak_mib: usage.ru_maxrss as f64 / 1024.0 })
    }
}
