//! What each process is running, who started it, and how much CPU time it has had.

use std::rc::Rc;

use slotmap::SecondaryMap;
use tracer_record::escape::Escaped;
use tracer_record::{Description, Nanos, Pid, Snippets};

use super::part::Part;
use super::snapshot::ProcessSnapshot;
use super::thread::{Process, ProcessKey, Thread};

#[derive(Default)]
pub struct ProcessTree(SecondaryMap<ProcessKey, Member>);

#[derive(Default)]
struct Member {
    leader: Option<Rc<Thread>>,
    parent: Option<Pid>,
    argv: Option<Rc<[Vec<u8>]>>,
    /// The CPU time of its threads that have gone.
    running: Option<Nanos>,
    /// Its children that are alive, and since when that has been so.
    children: Vec<ProcessKey>,
    children_since: Nanos,
    parent_key: Option<ProcessKey>,
    alone: Nanos,
}

impl ProcessTree {
    pub fn forked(&mut self, ts: Nanos, parent: &Process, child: &Process) {
        self.count_only_child(ts, parent.key);
        self.0[parent.key].children.push(child.key);
        let argv = self.0[parent.key].argv.clone();
        let member = &mut self.0[child.key];
        member.parent = Some(parent.pid);
        member.parent_key = Some(parent.key);
        member.argv = argv;
    }

    /// `argv` is `None` if the call was not seen.
    pub fn exec(&mut self, thread: &Rc<Thread>, argv: Option<Vec<Vec<u8>>>) {
        let member = &mut self.0[thread.process.key];
        member.leader = Some(thread.clone());
        member.argv = argv.map(Into::into);
    }

    pub fn described(&mut self, process: &Process, description: &Description) {
        let member = &mut self.0[process.key];
        member.parent = member.parent.or(description.parent);
        if !description.argv.is_empty() {
            member.argv = Some(description.argv[..].into());
        }
    }

    pub fn count_running(&mut self, process: &Process, time: Option<Nanos>) {
        let running = &mut self.0[process.key].running;
        *running = time.map(|time| time.saturating_add(running.unwrap_or(0))).or(*running);
    }

    /// Call before it is described for the last time.
    pub fn ended(&mut self, ts: Nanos, process: &Process) {
        if let Some(parent) =
            self.0[process.key].parent_key.filter(|&parent| self.0.contains_key(parent))
        {
            self.count_only_child(ts, parent);
            self.0[parent].children.retain(|&child| child != process.key);
        }
    }

    /// The parent's children are about to change.
    fn count_only_child(&mut self, ts: Nanos, parent: ProcessKey) {
        let since = std::mem::replace(&mut self.0[parent].children_since, ts);
        if let [only] = self.0[parent].children[..] {
            self.0[only].alone = self.0[only].alone.saturating_add(ts.saturating_sub(since));
        }
    }

    pub fn summarize(&self, process: &Process) -> Description {
        let Member { argv, parent, .. } = &self.0[process.key];
        Description {
            argv: argv.as_deref().unwrap_or_default().to_vec(),
            parent: *parent,
            ..Description::default()
        }
    }

    /// The program that the process runs, with its first arguments: `rustc[71] --crate-name syn`.
    pub fn title(&self, process: &Process) -> Option<Rc<str>> {
        const MAX_ARGUMENT_BYTES: usize = 32;
        let Member { leader, argv, .. } = &self.0[process.key];
        let mut title = format!("{}[{}]", leader.as_ref()?.name()?, process.pid);
        let arguments = argv.iter().flat_map(|argv| argv.iter().skip(1).take(2));
        for argument in arguments.take_while(|argument| argument.len() <= MAX_ARGUMENT_BYTES) {
            title += &format!(" {}", Escaped(argument));
        }
        Some(title.into())
    }
}

/// The arguments of an exec, as far as they were captured. Dots stand for the rest.
pub fn arguments(memory: Snippets<'_>, list: u64) -> Option<Vec<Vec<u8>>> {
    let (pointers, _) = memory.from(list)?.as_chunks();
    let mut argv = Vec::new();
    for addr in pointers.iter().copied().map(u64::from_ne_bytes).take_while(|&addr| addr != 0) {
        match (memory.string(addr), memory.from(addr)) {
            (Some(whole), _) => argv.push(whole.to_vec()),
            (None, Some(start)) => argv.push([start, b"..."].concat()),
            (None, None) => {
                argv.push(b"...".into());
                break;
            }
        }
    }
    Some(argv)
}

impl Part for ProcessTree {
    fn process_began(&mut self, process: &Process, _: Nanos) {
        self.0.insert(process.key, Member::default());
    }

    fn thread_began(&mut self, thread: &Rc<Thread>, _: Nanos) {
        let leader = &mut self.0[thread.process.key].leader;
        if leader.is_none() || thread.tid() == thread.pid {
            *leader = Some(thread.clone());
        }
    }

    fn process_gone(&mut self, process: &Process) {
        self.0.remove(process.key);
    }

    fn restart_totals(&mut self, since: Nanos) {
        for member in self.0.values_mut() {
            member.running = None;
            member.alone = 0;
            member.children_since = since;
        }
    }

    fn describe_process(&self, process: &Process, now: Nanos, out: &mut ProcessSnapshot) {
        let member = &self.0[process.key];
        out.name =
            member.leader.as_ref().and_then(|leader| leader.name()).map(|name| name.to_string());
        out.parent = member.parent;
        out.argv = member
            .argv
            .as_ref()
            .map(|argv| argv.iter().map(|arg| Escaped(arg).to_string()).collect());
        out.running_ns = member.running;
        let parent = member.parent_key.and_then(|parent| self.0.get(parent));
        let still_alone = parent.filter(|parent| parent.children == [process.key]);
        let so_far = still_alone.map_or(0, |parent| now.saturating_sub(parent.children_since));
        out.alone_ns = member.parent_key.map(|_| member.alone.saturating_add(so_far));
    }
}
