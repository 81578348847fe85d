//! Names each process by its program, and never by its title.
//!
//! A program may write anything over its first argument, and over the name of its main thread.
//! Perl, Node and Chromium put their arguments there. Only the path of the executable is safe.

use rustc_hash::FxHashMap;
use tracer_record::{Area, Backing, Fact, Name, Pid, Record};

#[derive(Default)]
pub struct Titles {
    processes: FxHashMap<Pid, Process>,
    /// The process that is being described, if its program has not shown yet.
    awaited: Option<Pid>,
}

#[derive(Clone, Default)]
struct Process {
    program: Vec<u8>,
    /// The name that the kernel gave it at its exec.
    name: Name,
    /// The name that its main thread really has. Other threads may have inherited it.
    title: Option<Name>,
}

impl Titles {
    /// Whether the Records so far describe a process whose program is yet to come.
    pub fn is_waiting(&self) -> bool {
        self.awaited.is_some()
    }

    pub fn observe(&mut self, record: &Record<'_>) {
        let &Record { pid, tid, ref fact, .. } = record;
        match fact {
            Fact::Begin(session) => self.awaited = session.attached.first().copied(),
            Fact::Survey { .. } => self.awaited = Some(pid),
            Fact::ThreadSummary(thread) => {
                self.awaited = Some(pid);
                self.note_title(pid, tid, thread.name);
            }
            Fact::Found(thread) => self.note_title(pid, tid, Some(thread.name)),
            Fact::Rename(name) => self.note_title(pid, tid, Some(*name)),
            Fact::Mapped(Area { prot, backing: Backing::File { path, .. }, .. })
                if prot.executable() =>
            {
                self.found_code(pid, path)
            }
            Fact::RegionSummary(region)
                if region.inode != 0 && region.spans.iter().any(|span| span.prot.executable()) =>
            {
                self.found_code(pid, &region.name)
            }
            &Fact::Exec { old_tid, path, .. } => {
                let process = self.processes.entry(pid).or_default();
                // The exec itself has renamed its thread, just before.
                let title = process.title.filter(|_| old_tid == pid || old_tid == 0);
                let name = title.unwrap_or_else(|| name_of(path));
                *process = Process { program: path.into(), name, title: None };
            }
            &Fact::Fork { child_pid, .. } if child_pid != pid => {
                let parent = self.processes.get(&pid).cloned().unwrap_or_default();
                self.processes.insert(child_pid, parent);
            }
            Fact::End { .. } if tid == pid => drop(self.processes.remove(&pid)),
            _ => {}
        }
        if fact.is_event() || matches!(fact, Fact::Finish(_)) {
            self.awaited = None;
        }
    }

    fn note_title(&mut self, pid: Pid, tid: Pid, name: Option<Name>) {
        if tid == pid {
            self.processes.entry(pid).or_default().title = name;
        }
    }

    /// Areas come lowest first, and the executable lies below its libraries.
    fn found_code(&mut self, pid: Pid, path: &[u8]) {
        if self.awaited.take_if(|awaited| *awaited == pid).is_some() {
            let process = self.processes.entry(pid).or_default();
            if process.program != path {
                process.program = path.into();
                process.name = name_of(path);
            }
        }
    }

    /// The command line that stands for the process's own. It is empty if the program is not known.
    pub fn command(&self, pid: Pid) -> Vec<Vec<u8>> {
        let program = self.processes.get(&pid).map(|process| process.program.clone());
        program.filter(|program| !program.is_empty()).into_iter().collect()
    }

    pub fn process_name(&self, pid: Pid) -> Option<Name> {
        self.processes.get(&pid).map(|process| process.name)
    }

    /// For a thread that already had its name when it was found.
    pub fn thread_name(&self, pid: Pid, name: Name) -> Name {
        let process = self.processes.get(&pid);
        process.filter(|process| process.title == Some(name)).map_or(name, |process| process.name)
    }
}

fn name_of(program: &[u8]) -> Name {
    Name::new(program.rsplit(|&byte| byte == b'/').next().unwrap_or_default())
}
