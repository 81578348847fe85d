//! What a rule is given: one process, with its threads and locks.

use std::collections::HashMap;

use tracer_record::{Nanos, Pid, Tid};

use super::{Finding, Kind, total};
use crate::model::snapshot::{LockSnapshot, ProcessSnapshot, Snapshot, ThreadSnapshot};

pub struct Case<'a> {
    pub snapshot: &'a Snapshot,
    pub process: &'a ProcessSnapshot,
    /// The process's threads in order of birth, with those that have ended.
    pub threads: Vec<&'a ThreadSnapshot>,
    /// Most wait time first.
    pub locks: Vec<&'a LockSnapshot>,
}

impl<'a> Case<'a> {
    pub fn all(snapshot: &'a Snapshot) -> Vec<Self> {
        let mut threads: HashMap<Pid, Vec<_>> = HashMap::new();
        for thread in &snapshot.threads {
            threads.entry(thread.pid).or_default().push(thread);
        }
        let case = |process: &'a ProcessSnapshot| Self {
            snapshot,
            process,
            threads: threads.remove(&process.pid).unwrap_or_default(),
            locks: snapshot.locks.iter().filter(|lock| lock.pid == process.pid).collect(),
        };
        snapshot.processes.iter().map(case).collect()
    }

    /// A finding about this process, with no threads or evidence yet.
    pub fn finding(&self, kind: Kind, message: String, remedy: impl Into<String>) -> Finding {
        Finding {
            kind,
            severity: kind.rule().severity,
            is_allowed: false,
            pid: self.process.pid,
            tids: Vec::new(),
            tasks: Vec::new(),
            proven: None,
            message,
            evidence: Vec::new(),
            remedy: remedy.into(),
            stack: Vec::new(),
            ts: None,
            cost_ns: None,
            symptom_of: None,
            is_trigger: false,
            lock: None,
            site: None,
        }
    }

    /// The latest thread that has had this tid.
    pub fn thread(&self, tid: Tid) -> Option<&'a ThreadSnapshot> {
        self.threads.iter().copied().rfind(|thread| thread.tid == tid)
    }

    /// Adds a figure up over the threads for which it is known.
    pub fn sum(&self, figure: impl Fn(&ThreadSnapshot) -> Option<u64>) -> u64 {
        total(self.threads.iter().filter_map(|thread| figure(thread)))
    }

    /// The threads that have had at least a twentieth of its CPU time.
    pub fn busy_threads(&self) -> Vec<Tid> {
        let enough = self.sum(|thread| thread.running_ns) / 20;
        self.threads
            .iter()
            .filter(|thread| thread.running_ns >= Some(enough))
            .map(|thread| thread.tid)
            .collect()
    }

    /// The process's CPU time, by the scheduler's clocks or else by the kernel's ticks.
    pub fn cpu_time(&self) -> Nanos {
        let ticks = || total(self.process.user_ns.into_iter().chain(self.process.system_ns));
        self.process.running_ns.unwrap_or_else(ticks)
    }
}
