//! Which file is executable at which address, in each process.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::binary::Binary;
use crate::record::{Area, Backing, Fact, Pid, Prot, Record, Tid};
use crate::syscall::{Outcome, nr, outcome};

/// An executable mapping of a file.
pub struct Module {
    pub range: Range<u64>,
    pub offset: u64,
    pub path: Vec<u8>,
    pub inode: u64,
    /// Opened when a stack first passes through it.
    pub opened: OnceCell<Option<Opened>>,
}

pub struct Opened {
    pub binary: Rc<Binary>,
    /// The difference between an address in the process and the same one in the file's own terms.
    pub bias: u64,
}

impl Module {
    fn new(range: Range<u64>, offset: u64, path: &[u8], inode: u64) -> Self {
        Self { range, offset, path: path.into(), inode, opened: OnceCell::new() }
    }

    pub fn with(&self, binary: Rc<Binary>) -> Option<Opened> {
        let bias = self.range.start.wrapping_sub(binary.address_of(self.offset)?);
        Some(Opened { binary, bias })
    }
}

#[derive(Default)]
struct Process {
    modules: Vec<Rc<Module>>,
    threads: u32,
    named_variables: FxHashSet<u64>,
}

#[derive(Default)]
pub struct Processes {
    by_pid: FxHashMap<Pid, Process>,
    /// Modules whose mmap has not returned, so that their range still starts at zero.
    mapping: FxHashMap<Tid, Module>,
}

impl Processes {
    pub fn modules(&self, pid: Pid) -> &[Rc<Module>] {
        self.by_pid.get(&pid).map_or(&[], |process| &process.modules)
    }

    #[inline]
    pub fn follow(&mut self, record: &Record<'_>) {
        let &Record { pid, tid, ref fact, .. } = record;
        match *fact {
            Fact::Enter { nr: nr::MMAP, args: [_, len, prot, _, fd, offset], memory, .. }
                if Prot::from_bits(prot).executable() =>
            {
                if let Some((path, inode)) =
                    memory.descriptor(fd as i32).zip(memory.inode(fd as i32))
                {
                    self.mapping.insert(tid, Module::new(0..len, offset, path, inode));
                }
            }
            Fact::Exit { nr: nr::MMAP, ret, .. } => {
                if let (Some(module), Outcome::Value(start)) =
                    (self.mapping.remove(&tid), outcome(ret))
                {
                    self.add(
                        pid,
                        Module {
                            range: start as u64..(start as u64).saturating_add(module.range.end),
                            ..module
                        },
                    );
                }
            }
            Fact::Enter { nr: nr::MUNMAP, args: [start, len, ..], .. } => {
                self.remove(pid, start..start.saturating_add(len))
            }
            Fact::Mapped(Area {
                ref range,
                prot,
                backing: Backing::File { path, inode, offset },
            }) if prot.executable() => {
                self.add(pid, Module::new(range.clone(), offset, path, inode));
            }
            Fact::Exec { .. } => {
                _ = self.by_pid.insert(pid, Process { threads: 1, ..Process::default() })
            }
            Fact::Survey { .. } => _ = self.by_pid.insert(pid, Process::default()),
            Fact::Fork { child_pid, .. } if child_pid != pid => {
                self.by_pid.insert(
                    child_pid,
                    Process {
                        modules: self.modules(pid).to_vec(),
                        threads: 1,
                        ..Process::default()
                    },
                );
            }
            Fact::Fork { .. } | Fact::Found(_) => self.by_pid.entry(pid).or_default().threads += 1,
            Fact::End { .. } => match self.by_pid.get_mut(&pid) {
                Some(Process { threads: threads @ 2.., .. }) => *threads -= 1,
                _ => _ = self.by_pid.remove(&pid),
            },
            // A missed exec would have us read one program's stack with another's symbols.
            Fact::Lost { vital: true, .. } => *self = Self::default(),
            _ => {}
        }
    }

    /// The static that `addr` lies in, the first time that this is asked.
    pub fn new_variable(&mut self, pid: Pid, addr: u64) -> Option<String> {
        let process =
            self.by_pid.get_mut(&pid).filter(|process| !process.named_variables.contains(&addr))?;
        let variable = process.modules.iter().find_map(|module| {
            let Opened { binary, bias } = module.opened.get()?.as_ref()?;
            binary.variable(addr.wrapping_sub(*bias))
        })?;
        process.named_variables.insert(addr);
        Some(variable)
    }

    fn add(&mut self, pid: Pid, module: Module) {
        self.remove(pid, module.range.clone());
        self.by_pid.entry(pid).or_default().modules.push(Rc::new(module));
    }

    fn remove(&mut self, pid: Pid, range: Range<u64>) {
        if let Some(process) = self.by_pid.get_mut(&pid) {
            process.modules.retain(|module| {
                module.range.end <= range.start || range.end <= module.range.start
            });
        }
    }
}
