//! Reads which tokio task a thread is running. The probes and the ptrace backend share this.
//!
//! tokio keeps the id in a thread-local, which is what `tokio::task::id()` reads. But each worker is
//! itself a blocking task, so between polls that holds the worker's own id. To tell it from the
//! others we look once for the worker's task, which one of the outer frames of its stack points at.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Tasks are aligned to a pair of cache lines.
pub const TASK_ALIGNMENT: u64 = 128;
/// Bits of the first word of a task. Its count of references is above them.
pub const RUNNING: u64 = 1;
pub const COMPLETE: u64 = 2;
pub const NOTIFIED: u64 = 4;
pub const ONE_REFERENCE: u64 = 64;
/// In a vtable, the offsets of a task's trailer, scheduler and id follow seven functions.
pub const VTABLE_OFFSETS: u64 = 56;
/// The byte that says whether a thread is in a runtime has this value if it is not.
pub const NOT_ENTERED: u8 = 2;
/// How far past the id that byte may be.
pub const BYTES_AFTER_ID: usize = 32;

/// The most copies of tokio that are followed in one process. Each library may have its own.
pub const MAX_TOKIOS: usize = 2;
/// Each copy counts its tasks from one, so this is added to the ids of the second.
const IDS_OF_EACH_TOKIO: u64 = 1_000_000_000_000;

/// A debug build's frames take a third of this, from the scheduler up.
const WORDS_ABOVE_SCHEDULER: u32 = 2048;
const LARGEST_STACK: u64 = 1 << 30;

/// The memory of the thread.
pub trait Peek {
    fn peek<T: FromBytes>(&self, addr: u64) -> Option<T>;
    fn repeat(&self, times: u32, body: impl FnMut(u32) -> bool);
}

/// Where one binary has these things. The tracer works that out from its code.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, Immutable, IntoBytes)]
pub struct ContextLayout {
    /// How far below the thread pointer the id is; on arm64 it is above. Zero for a program without tokio.
    pub id_below: i32,
    /// How far past the end of the id the byte of [`NOT_ENTERED`] is.
    pub entered_after: u8,
    /// One where an id may be zero, as up to tokio 1.38, and so a tag before it says whether there is one.
    pub has_tag: u8,
    /// Unless this is zero, `id_below` counts from the thread-locals of the library of this number.
    pub tls_module: u16,
}

/// For the tokio of this `index` in a process, if it is in a library.
#[inline(always)]
pub fn library_key(pid: u32, index: usize) -> u64 {
    1 << 63 | (index as u64) << 32 | u64::from(pid)
}

/// The id by which a task of the process's tokio of this `index` is known. Zero is still no task.
#[inline(always)]
pub fn distinct_id(id: u64, index: usize) -> u64 {
    if id == 0 { 0 } else { id.wrapping_add(index as u64 * IDS_OF_EACH_TOKIO) }
}

/// Where a thread has the thread-locals of a library, by glibc's table of them, the DTV. `None` until the
/// thread has used one.
#[inline(always)]
pub fn library_thread_locals(memory: &impl Peek, thread_pointer: u64, module: u16) -> Option<u64> {
    const ENTRY_BYTES: u64 = 16;
    const UNALLOCATED: u64 = u64::MAX;
    let is_arm64 = cfg!(any(target_arch = "aarch64", bpf_target_arch = "aarch64"));
    let table: u64 = memory.peek(thread_pointer.wrapping_add(if is_arm64 { 0 } else { 8 }))?;
    let length: u64 = memory.peek(table.wrapping_sub(ENTRY_BYTES))?;
    let block: u64 = memory.peek(table.wrapping_add(ENTRY_BYTES * u64::from(module)))?;
    (u64::from(module) <= length && block != 0 && block != UNALLOCATED).then_some(block)
}

/// Tells executables apart. Device numbers are left out, since `stat` may give another than the kernel has.
#[inline(always)]
pub fn executable_key(inode: u64, size: u64) -> u64 {
    size << 32 | inode & 0xffff_ffff
}

#[derive(Clone, Copy, Default)]
pub struct Context {
    /// It lies on the stack of a thread that is scheduling tasks. Otherwise zero.
    pub scheduler: u64,
    pub id: u64,
    /// Not so in `spawn_blocking` and `block_in_place`, where a thread may block.
    pub is_entered: bool,
}

impl ContextLayout {
    #[inline(always)]
    pub fn id_address(self, memory: &impl Peek, thread_pointer: u64) -> Option<u64> {
        let base = match self.tls_module {
            0 => thread_pointer,
            module => library_thread_locals(memory, thread_pointer, module)?,
        };
        Some(base.wrapping_sub(i64::from(self.id_below) as u64))
    }

    #[inline(always)]
    pub fn read(self, memory: &impl Peek, thread_pointer: u64) -> Option<Context> {
        let [before, id, a, b, c, d] =
            memory.peek::<[u64; 6]>(self.id_address(memory, thread_pointer)?.wrapping_sub(8))?;
        let word = match self.entered_after / 8 {
            0 => a,
            1 => b,
            2 => c,
            _ => d,
        };
        let is_entered = ((word >> (self.entered_after % 8 * 8)) as u8) < NOT_ENTERED;
        Some(match self.has_tag {
            0 => Context { scheduler: before, id, is_entered },
            _ => Context { scheduler: b, id: if before == 0 { 0 } else { id }, is_entered },
        })
    }
}

/// Of the tokios of a process, the one that the thread is in: its index and its context. A context that
/// cannot be read is empty.
#[inline(always)]
pub fn current_context(
    [first, second]: &[ContextLayout; MAX_TOKIOS],
    memory: &impl Peek,
    thread_pointer: u64,
) -> (usize, Context) {
    let of_first = first.read(memory, thread_pointer).unwrap_or_default();
    if second.id_below == 0 || of_first.is_entered || of_first.id != 0 {
        return (0, of_first);
    }
    (1, second.read(memory, thread_pointer).unwrap_or_default())
}

/// The id and the vtable of the task at `addr`, if one seems to be there.
#[inline(always)]
pub fn task_at(memory: &impl Peek, addr: u64) -> Option<(u64, u64)> {
    if addr == 0 || !addr.is_multiple_of(TASK_ALIGNMENT) {
        return None;
    }
    let vtable: u64 = memory.peek(addr + 16)?;
    let [trailer, scheduler, id] = memory.peek(vtable.wrapping_add(VTABLE_OFFSETS))?;
    if !are_task_offsets(trailer, scheduler, id) {
        return None;
    }
    Some((memory.peek(addr + id)?, vtable))
}

#[inline(always)]
pub fn are_task_offsets(trailer: u64, scheduler: u64, id: u64) -> bool {
    (32..=256).contains(&scheduler) && id.wrapping_sub(scheduler) <= 32 && id < trailer
}

/// What is remembered of one thread.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Tracker {
    scheduler: u64,
    /// The thread-local's id at the last look, and what that stood for.
    raw_id: u64,
    task: u64,
    /// The highest id that the thread has had.
    newest: u64,
    /// The blocking tasks that its outer frames point at. One is its own, and others may be leftovers.
    hosts: [Host; 3],
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Host {
    addr: u64,
    id: u64,
}

impl Tracker {
    /// The task that the thread is running, or zero.
    #[inline(always)]
    pub fn task(&mut self, memory: &impl Peek, context: Context, sp: u64) -> u64 {
        if context.id != self.raw_id || context.scheduler != self.scheduler {
            self.update(memory, context, sp);
        }
        self.task
    }

    #[inline(always)]
    fn update(&mut self, memory: &impl Peek, Context { scheduler, id, .. }: Context, sp: u64) {
        let is_same_scheduler = scheduler == self.scheduler;
        self.scheduler = scheduler;
        self.raw_id = id;
        self.task = id;
        if scheduler == 0 {
            return;
        }
        // A thread of the pool may become a worker twice, with its scheduler in the same place. Its second
        // host is spawned after the tasks that it has run before, so an old task needs no such check.
        let may_be_anew = id > self.newest;
        self.newest = self.newest.max(id);
        if !is_same_scheduler
            || (may_be_anew && !self.hosts.iter().all(|host| host.is_unchanged(memory)))
        {
            self.find_hosts(memory);
        }
        let is_on_own_stack = scheduler.wrapping_sub(sp) < LARGEST_STACK;
        if !is_on_own_stack || self.hosts.iter().any(|host| host.id == id) {
            self.task = 0;
        }
    }

    #[inline(always)]
    fn find_hosts(&mut self, memory: &impl Peek) {
        self.hosts = Default::default();
        memory.repeat(WORDS_ABOVE_SCHEDULER, |index| {
            let Some(addr) = memory.peek(self.scheduler + 8 * u64::from(index)) else {
                return false;
            };
            if let Some(id) = running_blocking_task(memory, addr) {
                let [first, second, _] = self.hosts;
                if first.id != id && second.id != id {
                    self.hosts = [Host { addr, id }, first, second];
                }
            }
            self.hosts[2].id == 0
        });
    }
}

impl Host {
    #[inline(always)]
    fn is_unchanged(&self, memory: &impl Peek) -> bool {
        let is_it = |[state, _, _, _, a, b, c, d, e]: [u64; 9]| {
            let id = self.id;
            state & RUNNING != 0 && (a == id || b == id || c == id || d == id || e == id)
        };
        self.addr == 0 || memory.peek(self.addr).is_some_and(is_it)
    }
}

/// Unlike an async task, a blocking one is on no runtime's list, and so has no owner.
#[inline(always)]
fn running_blocking_task(memory: &impl Peek, addr: u64) -> Option<u64> {
    let (id, _) = task_at(memory, addr)?;
    let [state, _, _, owner] = memory.peek::<[u64; 4]>(addr)?;
    (state & (RUNNING | COMPLETE) == RUNNING && owner == 0).then_some(id)
}
