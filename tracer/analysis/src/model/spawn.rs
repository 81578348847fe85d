//! The arguments of a clone, and the thread or process that came of it.

use std::fmt::{self, Write};
use std::rc::Rc;

use tracer_record::units::Bytes;
use tracer_record::{Snippets, Sysno};
use tracer_syscall::abi::Abi;
use tracer_syscall::nr;

use super::memory::region::{Purpose, Region, len};
use super::thread::Who;

#[derive(Clone, Copy, Debug, Default)]
pub struct CloneArgs {
    flags: u64,
    pub stack_top: Option<u64>,
    pub stack_base: Option<u64>,
    pub tls: Option<u64>,
    /// The word that the kernel clears and wakes when the child ends.
    pub exit_word: Option<u64>,
}

impl CloneArgs {
    /// `None` for any other call, and where clone3's struct was not captured.
    pub fn of(abi: &Abi, nr: Sysno, args: [u64; 6], memory: Snippets<'_>) -> Option<Self> {
        let (flags, base, top, tls, exit_word) = match nr {
            nr::FORK => Default::default(),
            nr::VFORK => ((libc::CLONE_VM | libc::CLONE_VFORK) as u64, 0, 0, 0, 0),
            nr::CLONE => (args[0], 0, args[1], args[abi.clone_tls], args[abi.clone_child_tid]),
            nr::CLONE3 => {
                let [flags, _pidfd, exit_word, _parent_tid, _signal, base, size, tls] =
                    memory.read::<[u64; 8]>(args[0])?;
                (flags, base, base.checked_add(size)?, tls, exit_word)
            }
            _ => return None,
        };
        let given = |addr: u64, flag: i32| {
            (addr != 0 && flags & flag as u64 == flag as u64).then_some(addr)
        };
        Some(Self {
            flags,
            stack_top: given(top, 0),
            stack_base: given(base, 0),
            tls: given(tls, libc::CLONE_SETTLS),
            exit_word: given(exit_word, libc::CLONE_CHILD_CLEARTID),
        })
    }

    fn has(&self, flag: i32) -> bool {
        self.flags & flag as u64 != 0
    }

    pub fn shares_memory(&self) -> bool {
        self.has(libc::CLONE_VM)
    }

    /// The child carries on in a copy of its parent's stack, as after a fork.
    pub fn copies_stack(&self) -> bool {
        self.stack_top.is_none() && !self.shares_memory()
    }

    pub fn is_vfork(&self) -> bool {
        self.has(libc::CLONE_VFORK)
    }
}

#[derive(Clone, Debug)]
pub struct Spawn {
    pub child: Who,
    pub stack: Option<Rc<Region>>,
    pub(crate) clone: Option<CloneArgs>,
}

impl Spawn {
    pub fn is_thread(&self) -> bool {
        self.child.tid != self.child.thread.pid
    }

    /// Whether the stack is one that an earlier thread left in libc's cache.
    pub fn reused(&self) -> Option<bool> {
        match self.stack.as_ref()?.purpose {
            Purpose::Stack { reused, .. } => reused,
            _ => Some(false),
        }
    }

    /// The clone, with its flags explained.
    pub(crate) fn describe_call(&self, out: &mut String) -> fmt::Result {
        const SHARED: [(i32, &str); 4] = [
            (libc::CLONE_VM, "memory"),
            (libc::CLONE_FILES, "descriptors"),
            (libc::CLONE_FS, "cwd"),
            (libc::CLONE_SIGHAND, "signal handlers"),
        ];
        let clone = self.clone.unwrap_or_default();
        match self.is_thread() {
            true if self.child.thread.is_unnamed() => write!(out, "spawns {}", self.child.thread)?,
            true => write!(out, "spawns thread {}", self.child.thread)?,
            false if clone.is_vfork() => {
                return write!(
                    out,
                    "spawns process {}, and lends it this memory until it execs",
                    self.child.tid
                );
            }
            false => write!(out, "forks process {}", self.child.tid)?,
        }
        for (index, (_, what)) in SHARED.iter().filter(|(flag, _)| clone.has(*flag)).enumerate() {
            write!(out, "{}{what}", if index == 0 { ": shares " } else { ", " })?;
        }
        if clone.tls.is_some() {
            out.write_str("; has its own TLS")?;
        }
        match clone.exit_word {
            Some(word) if self.is_thread() => write!(out, "; its exit wakes {word:#x}"),
            _ => Ok(()),
        }
    }

    pub(crate) fn describe_stack(&self, out: &mut String) -> fmt::Result {
        let Some(stack) = &self.stack else { return Ok(()) };
        let age = self.reused().map_or("", |reused| if reused { "cached " } else { "new " });
        write!(out, "on a {age}stack of {}", Bytes(len(&stack.usable())))?;
        match &stack.guard {
            Some(guard) => write!(out, " with a {} guard", Bytes(len(guard))),
            None => Ok(()),
        }
    }
}
