//! For `-Y`: the names of the threads and processes that a call mentions.
//!
//! The model knows those that are traced. This adds any other from `/proc`, if it is still there.

use std::fs::read_link;

use anyhow::Result;
use rustc_hash::FxHashMap;
use tracer_ebpf::capture::task_key;
use tracer_procfs as procfs;
use tracer_record::{Fact, Pid, Record, SnippetBuf, Tampering, Tid};
use tracer_syscall::Call;

use super::{Next, Stage};

pub struct Namer {
    /// The launched command, which shares our ids. That cannot be looked up once it has ended.
    launched: Option<Pid>,
    /// The arguments and memory of the call that each thread is in.
    entries: FxHashMap<Tid, ([u64; 6], SnippetBuf)>,
}

impl Stage for Namer {
    fn record(&mut self, record: &Record<'_>, next: &mut impl Next) -> Result<()> {
        if let (Some(memory), &Fact::Exit { nr, ret, .. }) = (self.follow(record), &record.fact) {
            return next.record(&record.with(Fact::Exit { nr, ret, memory: memory.view() }));
        }
        next.record(record)
    }
}

impl Namer {
    pub fn new(launched: Option<Pid>) -> Self {
        Self { launched, entries: FxHashMap::default() }
    }

    /// For the exit of a call that mentions threads or processes: its memory, with their names added.
    fn follow(&mut self, record: &Record<'_>) -> Option<SnippetBuf> {
        if let Fact::Enter { args, memory, .. } = record.fact {
            self.entries.insert(record.tid, (args, memory.into()));
        } else if let Fact::End { .. } = record.fact {
            self.entries.remove(&record.tid);
        }
        let Fact::Exit { nr, ret, memory } = record.fact else { return None };
        let (args, entry) = self.entries.remove(&record.tid)?;
        let exit = Some((ret, memory));
        let ids = Call { nr, args, entry: entry.view(), exit, tampering: Tampering::default() }
            .task_ids();
        if ids.is_empty() || !(Some(record.pid) == self.launched || shares_our_ids(record.tid)) {
            return None;
        }
        let mut with_names = SnippetBuf::from(memory);
        for id in ids {
            if let Some(name) = procfs::thread_name(id) {
                with_names.push(task_key(id), name.as_bytes());
            }
        }
        Some(with_names)
    }
}

/// In another pid namespace, the same id is another process.
fn shares_our_ids(tid: Tid) -> bool {
    let namespace = |of: &str| read_link(format!("/proc/{of}/ns/pid")).ok();
    namespace(&tid.to_string()).is_some_and(|theirs| Some(theirs) == namespace("self"))
}
