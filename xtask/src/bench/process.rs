//! Running one command, and learning what it cost.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{ChildStdout, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid, waitpid};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use super::Lab;

/// If it is dropped before [`Process::wait`], it is killed with all that it has started.
pub struct Process {
    pub pid: Pid,
    stdout: BufReader<ChildStdout>,
    stderr: PathBuf,
    started: Instant,
    is_reaped: bool,
}

pub struct Outcome {
    pub status: ExitStatus,
    /// What [`Process::line_after`] has not read.
    pub stdout: String,
    pub stderr: String,
    pub seconds: f64,
    /// Of all its threads, and none of its children.
    pub own_cpu: Duration,
    /// Of the children that it has waited for.
    pub children_cpu: Duration,
    /// The largest of the process and those children.
    pub peak_mib: f64,
}

impl Process {
    pub fn start(lab: &Lab, words: &[String]) -> Result<Self> {
        let stderr = lab.scratch.join("stderr");
        // An earlier process may still be writing to the old file.
        let _ = fs::remove_file(&stderr);
        let mut command = lab.command(words);
        command.stdout(Stdio::piped()).stderr(File::create(&stderr)?);
        // A child that shares our memory until its exec inherits our peak in `ru_maxrss`. With a hook,
        // std forks instead. The hook also ends the child if we are interrupted, since Ctrl-C does not
        // reach a process group of its own.
        // SAFETY: the hook makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)) };
        let started = Instant::now();
        let mut child = command
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot run {}; is it installed?", words[0]))?;
        let stdout = BufReader::new(child.stdout.take().context("no pipe")?);
        Ok(Self {
            pid: Pid::from_raw(child.id() as i32),
            stdout,
            stderr,
            started,
            is_reaped: false,
        })
    }

    /// Waits for a line that begins with `prefix`, and returns the rest of it.
    pub fn line_after(&mut self, prefix: &str) -> Result<String> {
        for line in self.stdout.by_ref().lines() {
            if let Some(rest) = line?.strip_prefix(prefix) {
                return Ok(rest.to_owned());
            }
        }
        bail!("it ended early, and said: {}", self.stderr())
    }

    pub fn wait(mut self) -> Result<Outcome> {
        let mut stdout = Vec::new();
        self.stdout.read_to_end(&mut stdout)?;
        // Reaping gives only the sum of its CPU time and its children's. Until then, its own clock can
        // still be read.
        waitid(Id::Pid(self.pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT)?;
        let seconds = self.started.elapsed().as_secs_f64();
        let own_cpu = cpu_time(self.pid)?;
        let (status, usage) = reap(self.pid)?;
        self.is_reaped = true;
        let all_cpu = duration(usage.ru_utime) + duration(usage.ru_stime);
        Ok(Outcome {
            status,
            stdout: String::from_utf8_lossy(&stdout).into_owned(),
            stderr: self.stderr(),
            seconds,
            own_cpu,
            children_cpu: all_cpu.saturating_sub(own_cpu),
            peak_mib: usage.ru_maxrss as f64 / 1024.0,
        })
    }

    fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap_or_default()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.is_reaped && killpg(self.pid, Signal::SIGKILL).is_ok() {
            let _ = waitpid(self.pid, None);
        }
    }
}

/// So far, of all the threads that the process has had.
pub fn cpu_time(pid: Pid) -> Result<Duration> {
    Ok(clock_getcpuclockid(pid)?.now()?.into())
}

fn reap(pid: Pid) -> Result<(ExitStatus, libc::rusage)> {
    let mut status = 0;
    // SAFETY: zeros are a valid `rusage`.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to live locals.
    Errno::result(unsafe { libc::wait4(pid.as_raw(), &raw mut status, 0, &raw mut usage) })?;
    Ok((ExitStatus::from_raw(status), usage))
}

fn duration(time: libc::timeval) -> Duration {
    Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64)
}

impl Outcome {
    pub fn has_lost(&self) -> bool {
        self.stderr
            .lines()
            .any(|line| line.to_lowercase().contains("lost") && !line.ends_with(" 0 lost"))
    }

    /// The targets end with `N ns/op`, and `rg --stats` with `N seconds`.
    pub fn nanos(&self) -> Result<f64> {
        let nanos = self.stdout.lines().rev().find_map(|line| match line.split_once(' ')? {
            (number, "ns/op") => number.parse().ok(),
            (number, "seconds") => number.parse().ok().map(|seconds: f64| seconds * 1e9),
            _ => None,
        });
        nanos.with_context(|| format!("it printed no time, and said: {}", self.stderr))
    }
}

impl Lab {
    pub fn run_line(&self, line: &str) -> Result<Outcome> {
        self.run(&self.words(line))
    }

    pub fn run(&self, words: &[String]) -> Result<Outcome> {
        let outcome = Process::start(self, words)?.wait()?;
        ensure!(outcome.status.success(), "`{}` failed: {}", words.join(" "), outcome.stderr);
        Ok(outcome)
    }
}
