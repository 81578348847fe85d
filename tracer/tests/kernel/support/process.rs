//! What `/proc` says of a process that a test has started.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// A line of `/proc/PID/status`, or nothing once the process is gone.
pub fn status(pid: u32, key: &str) -> String {
    let text = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    text.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default().trim().into()
}

pub fn anonymous_kib(pid: u32) -> u64 {
    status(pid, "RssAnon:").trim_end_matches(" kB").parse().unwrap()
}

pub fn is_gone(pid: u32) -> bool {
    matches!(status(pid, "State:").chars().next(), None | Some('Z'))
}

/// One file of each of its threads.
pub fn of_each_thread(pid: u32, name: &str) -> Vec<String> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let texts = tasks.filter_map(|task| fs::read(task.path().join(name)).ok());
    texts.map(|text| String::from_utf8_lossy(&text).into()).collect()
}

/// A letter for each thread, as `ps` has them.
pub fn states(pid: u32) -> String {
    let stats = of_each_thread(pid, "stat");
    stats.iter().filter_map(|stat| stat.rsplit(") ").next()?.chars().next()).collect()
}

/// How many threads sleep in a futex call.
pub fn asleep_on_futexes(pid: u32) -> usize {
    of_each_thread(pid, "wchan").iter().filter(|function| function.contains("futex")).count()
}

pub fn only_child(pid: u32) -> u32 {
    fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap().trim().parse().unwrap()
}

pub fn send(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

/// Returns once no thread of it runs.
pub fn freeze(pid: u32) {
    send(pid, Signal::SIGSTOP);
    super::until("it to stop", || states(pid).chars().all(|state| "Tt".contains(state)));
}
