//! The processes of a trace beyond those that were named: existing children, or all of a cgroup.
//!
//! A backend follows every fork by itself. So it has to be told only of the processes that were there
//! before, and of those that enter a cgroup from outside, as a service does when it is restarted.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tracer_procfs as procfs;
use tracer_procfs::cgroup;
use tracer_record::Pid;

use super::process::PidFd;
use super::{Order, Orders};

const PERIOD: Duration = Duration::from_millis(100);
/// With very many groups or processes, looks are rarer, so as to take one part in this many of the time.
const PAUSE_PER_SCAN_COST: u32 = 200;
/// A child may fork before its own adoption has taken effect, so children are looked for a few times.
const LOOKS_FOR_CHILDREN: u32 = 5;
/// A backend does not answer an order. One that has had no effect after this many looks was refused.
const LOOKS_TO_ADOPT: u32 = 20;

pub enum Scope {
    DescendantsOf(Vec<Pid>),
    /// A cgroup, with the groups below it.
    Cgroup(PathBuf),
}

impl Scope {
    /// The processes in the scope, in order of pid, which is mostly that of birth.
    pub fn list(&self) -> BTreeSet<Pid> {
        let mut pids = BTreeSet::new();
        match self {
            Self::DescendantsOf(roots) => {
                pids.extend(roots.iter().flat_map(|&root| procfs::descendants(root)));
                pids.retain(|&pid| !roots.contains(&pid) && PidFd::to_attach(pid).is_ok());
            }
            Self::Cgroup(folder) => add_processes(folder, &mut pids),
        }
        // Zero stands for a process outside our pid namespace.
        pids.retain(|&pid| pid != 0 && pid != std::process::id());
        pids
    }
}

fn add_processes(group: &Path, pids: &mut BTreeSet<Pid>) {
    let listed = fs::read_to_string(group.join("cgroup.procs")).unwrap_or_default();
    pids.extend(listed.lines().filter_map(|line| line.parse::<Pid>().ok()));
    for entry in fs::read_dir(group).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            add_processes(&entry.path(), pids);
        }
    }
}

/// The folder of a group that is given by its whole path, or as `/proc/PID/cgroup` and systemd write it.
pub fn find_cgroup(given: &Path) -> Result<PathBuf> {
    let below_root = given.strip_prefix("/").unwrap_or(given);
    // Where both versions are mounted, the last two have the groups of systemd.
    let mounts = ["", "unified", "systemd"].map(|mount| Path::new(cgroup::ROOT).join(mount));
    let candidates = [given.into()].into_iter().chain(mounts.map(|mount| mount.join(below_root)));
    for folder in candidates {
        if folder.join("cgroup.procs").is_file() {
            // Only the root has this file in version 1, and only the root lacks the other in version 2.
            let has = |file| folder.join(file).exists();
            ensure!(
                !has("release_agent") && (has("cgroup.events") || !has("cgroup.controllers")),
                "that is the root group, which has the whole machine; give a service's or a container's"
            );
            return Ok(fs::canonicalize(folder)?);
        }
    }
    bail!(
        "there is no such cgroup; give a folder under {}, as `systemctl show -P ControlGroup UNIT` or /proc/PID/cgroup names it",
        cgroup::ROOT
    )
}

/// Keeps a backend told of the members of a [`Scope`].
pub struct Members {
    scope: Scope,
    orders: Orders,
    listed: BTreeSet<Pid>,
    /// The processes that the backend has been told of, and at which look.
    awaited: Vec<(Pid, u32)>,
    looks: u32,
    next_look: Instant,
}

impl Members {
    /// The backend knows of `named` already.
    pub fn new(scope: Scope, named: &[Pid], orders: Orders) -> Self {
        let listed = named.iter().copied().collect();
        let mut members = Self {
            scope,
            orders,
            listed,
            awaited: Vec::new(),
            looks: 0,
            next_look: Instant::now(),
        };
        members.look_if_due(|_| false);
        members
    }

    pub fn look_if_due(&mut self, is_traced: impl Fn(Pid) -> bool) {
        let began = Instant::now();
        let is_cgroup = matches!(self.scope, Scope::Cgroup(_));
        if began < self.next_look
            || (!is_cgroup && self.looks >= LOOKS_FOR_CHILDREN && self.awaited.is_empty())
        {
            return;
        }
        let listed = self.scope.list();
        for &pid in listed.difference(&self.listed).filter(|&&pid| !is_traced(pid)) {
            self.orders.give(Order::Adopt(pid));
            self.awaited.push((pid, self.looks));
        }
        self.awaited.retain(|&(pid, _)| listed.contains(&pid) && !is_traced(pid));
        let is_overdue = |&mut (_, look): &mut (Pid, u32)| self.looks - look >= LOOKS_TO_ADOPT;
        for (pid, _) in self.awaited.extract_if(.., is_overdue) {
            log::warn!(
                "process {pid} is left out: it is not yours to trace, or it came too late for ptrace; run as root"
            );
        }
        if is_cgroup && listed.is_empty() && !self.listed.is_empty() {
            log::info!("the cgroup has no process left; the trace goes on, in case one comes");
        }
        self.listed = listed;
        self.looks = self.looks.saturating_add(1);
        let rest = if is_cgroup { began.elapsed() * PAUSE_PER_SCAN_COST } else { Duration::ZERO };
        self.next_look = began + PERIOD.max(rest);
    }
}
