//! Capture from inside the calling thread.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::{
    bpf_probe_read_kernel, bpf_probe_read_user, bpf_probe_read_user_str,
};
use tracer_ebpf::capture::{
    self, AREA_END_KEY, CALLER_KEY, Details, MAX_ROUNDS, MAX_SNIPPET, SnippetHeader, Tracee,
    descriptor_key, details_key, inode_key,
};
use tracer_ebpf::plan::{MAX_STEPS, Plan, Step};
use zerocopy::FromBytes;

use crate::arch::Regs;
use crate::kernel::{self, offset, opaque, read, store, volatile};
use crate::scratch::Scratch;
use crate::task::Task;
use crate::{areas, details, path};

const AT_FDCWD: i32 = -100;
const HEADER: usize = size_of::<SnippetHeader>();

/// Adds to `steps_due` a bit for each of the first `count` steps that is due, from `first_bit` up.
#[inline(always)]
fn mark_due(scratch: &mut Scratch, steps: &[Step; MAX_STEPS], count: u8, first_bit: usize) {
    // In a register, each of the mask's values would be a path of its own to an older verifier.
    for (index, step) in steps.iter().enumerate() {
        if index as u64 >= opaque(count.into()) {
            break;
        }
        if capture::is_due(scratch, step) {
            let due = volatile(&scratch.steps_due) | 1 << (first_bit + index);
            store(&mut scratch.steps_due, due);
        }
    }
}

/// Appends to the message in `scratch` what the plan asks for at the entry.
#[inline(always)]
pub fn follow_entry(scratch: &mut Scratch, plan: &Plan) {
    follow::<false>(scratch, plan, plan.entry_steps, 0);
}

#[inline(always)]
pub fn follow_plain_steps(scratch: &mut Scratch, plan: &Plan) {
    follow::<true>(scratch, plan, plan.entry_steps, 0);
}

/// The same at the exit, with the first `rereads` steps of the entry once more.
#[inline(always)]
pub fn follow_exit(scratch: &mut Scratch, plan: &Plan, rereads: u8) {
    follow::<false>(scratch, plan, rereads, plan.exit_steps);
}

#[inline(always)]
fn follow<const ONLY_PLAIN: bool>(scratch: &mut Scratch, plan: &Plan, entry: u8, exit: u8) {
    // Most steps are not due, and each turn of `repeat` is a call. So it visits only those that are.
    store(&mut scratch.steps_due, 0);
    mark_due(scratch, &plan.entry, entry, 0);
    if exit != 0 {
        mark_due(scratch, &plan.exit, exit, MAX_STEPS);
    }
    if volatile(&scratch.steps_due) == 0 {
        return;
    }
    store(&mut scratch.round, 0);
    scratch.repeat(MAX_STEPS as u32 * MAX_ROUNDS, move |scratch, _| {
        let due = volatile(&scratch.steps_due);
        // Counting the bits below the lowest needs no table, unlike `trailing_zeros`.
        let index = opaque((!due & due.wrapping_sub(1)).into()).count_ones();
        let step = &plan.steps()[opaque(index.into()) as usize % (2 * MAX_STEPS)];
        let wants_more = if ONLY_PLAIN {
            capture::run_if_plain(scratch, step);
            false
        } else {
            capture::run(scratch, step, volatile(&scratch.round))
        };
        if wants_more {
            scratch.round = volatile(&scratch.round) + 1;
        } else {
            let due = volatile(&scratch.steps_due);
            scratch.steps_due = due & due.wrapping_sub(1);
            scratch.round = 0;
        }
        volatile(&scratch.steps_due) != 0
    });
}

/// Appends the end of the area that a step has asked for. It is done after the steps, since the
/// verifier would otherwise walk this callback once for each of them.
#[inline(always)]
pub fn measure_wanted_area(scratch: &mut Scratch) {
    extern "C" fn note_end(_task: u64, vma: u64, scratch: &mut &mut Scratch) -> u64 {
        scratch.run.end = read(vma + offset!(vma_end));
        0
    }
    let addr = volatile(&scratch.area_wanted);
    if addr == 0 || areas::visit(addr, note_end, scratch) != areas::FOUND {
        return;
    }
    scratch.append_word(AREA_END_KEY, volatile(&scratch.run.end));
}

impl Scratch {
    #[inline(always)]
    fn append_word(&mut self, key: u64, word: u64) {
        let Some(at) = self.end() else { return };
        // SAFETY: `end` leaves room for a header and more than a word.
        unsafe { at.add(HEADER).cast::<u64>().write_unaligned(word) };
        self.commit(at, key, 8);
    }

    /// Completes the snippet whose `len` bytes were written after a header's room at `at`.
    #[inline(always)]
    fn commit(&mut self, at: *mut u8, key: u64, len: u64) {
        // SAFETY: `at` came from `end`, which leaves room. The header is packed, so any address will do.
        unsafe { at.cast::<SnippetHeader>().write(SnippetHeader { key, len: len as u16 }) };
        self.grow(HEADER as u64 + len);
    }
}

impl Tracee for Scratch {
    #[inline(always)]
    fn arg(&self, index: u8) -> u64 {
        self.args[usize::from(index) % self.args.len()]
    }

    #[inline(always)]
    fn peek<T: FromBytes>(&mut self, addr: u64) -> Option<T> {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the helper fills all of `value`, with zeros on a fault, and any bytes are a `T`.
        unsafe {
            if bpf_probe_read_user(
                value.as_mut_ptr().cast(),
                size_of::<T>() as u32,
                addr as *const c_void,
            ) != 0
            {
                self.read_failed = 1;
                return None;
            }
            Some(value.assume_init())
        }
    }

    #[inline(never)]
    fn copy(&mut self, addr: u64, len: u32) {
        let len = opaque(len.into());
        if let Some(at) = self.end().filter(|_| len <= MAX_SNIPPET.into()) {
            // SAFETY: `end` leaves room for a header and the longest snippet.
            let error = unsafe {
                bpf_probe_read_user(at.add(HEADER).cast(), len as u32, addr as *const c_void)
            };
            if error == 0 {
                return self.commit(at, addr, len);
            }
        }
        self.leftovers.add(addr, len);
    }

    #[inline(never)]
    fn copy_string(&mut self, addr: u64, limit: u32) {
        let limit = opaque(limit.min(MAX_SNIPPET).into());
        let Some(at) = self.end().filter(|_| limit <= MAX_SNIPPET.into()) else { return };
        // The helper always ends with a NUL. One byte more keeps a false one out of a longer string.
        // SAFETY: `end` leaves room for a header and more than the longest snippet.
        match unsafe {
            bpf_probe_read_user_str(at.add(HEADER).cast(), limit as u32 + 1, addr as *const c_void)
        } {
            // Older kernels, 6.12 among them, do not count the NUL of an empty string.
            len @ 0.. => self.commit(at, addr, limit.min(len.max(1) as u64)),
            _ => self.read_failed = 1,
        }
    }

    #[inline(always)]
    fn name_descriptor(&mut self, fd: i32) {
        let file = file_of(fd);
        let Some(at) = self.end().filter(|_| file != 0) else { return };
        // What stands for the working directory is no file, and has a path but no inode.
        let inode = if fd == AT_FDCWD { 0 } else { path::file_id(file) };
        // SAFETY: `end` leaves room for two headers, a word and a path.
        let path_at = unsafe {
            at.add(HEADER).cast::<u64>().write_unaligned(inode);
            at.add(HEADER + 8)
        };
        let place = path::FilePlace::of(file);
        let len = self.walk.name(file, place, path_at.wrapping_add(HEADER));
        // If it was closed meanwhile, its memory may have become another process's file, and even
        // one of this process's again.
        if file_of(fd) != file || path::FilePlace::of(file) != place {
            return;
        }
        self.commit(at, inode_key(fd), 8);
        if len != 0 {
            self.commit(path_at, descriptor_key(fd), len);
        }
    }

    #[inline(always)]
    fn describe_descriptor(&mut self, fd: i32) -> u16 {
        let file = Task::current().file(fd);
        let place = path::FilePlace::of(file);
        details::describe(file, &mut self.details);
        // As for its name.
        let is_still_open = Task::current().file(fd) == file && path::FilePlace::of(file) == place;
        let Some(at) = self.end().filter(|_| file != 0 && is_still_open) else { return 0 };
        // SAFETY: `end` leaves room for a header and the longest snippet, and the source is our own.
        unsafe {
            let details = (&raw const self.details).cast();
            bpf_probe_read_kernel(at.add(HEADER).cast(), size_of::<Details>() as u32, details)
        };
        self.commit(at, details_key(fd), size_of::<Details>() as u64);
        volatile(&self.details.family)
    }

    #[inline(always)]
    fn note_caller(&mut self) {
        self.append_word(CALLER_KEY, Regs::of(Task::current()).ip());
    }

    #[inline(always)]
    fn join_paths(&mut self, value: u64) -> u64 {
        // The verifier knows nothing of what a map holds.
        store(&mut self.junction, value);
        volatile(&self.junction)
    }

    #[inline(always)]
    fn want_stack(&mut self, bytes: u32) {
        self.stack_wanted = self.stack_wanted.max(bytes);
    }

    #[inline(always)]
    fn want_area(&mut self, addr: u64) {
        self.area_wanted = addr;
    }

    #[inline(always)]
    fn repeat(&mut self, times: u32, mut body: impl FnMut(&mut Self, u32) -> bool) {
        kernel::repeat(times, move |index| body(self, index));
    }
}

/// The open file behind `fd`, or zero.
#[inline(always)]
fn file_of(fd: i32) -> u64 {
    let task = Task::current();
    if fd == AT_FDCWD {
        // A file is named by its `path` alone, so this is where a file with that path would begin.
        let fs: u64 = read(task.0 + offset!(task_fs));
        return fs + offset!(fs_cwd_mount) - offset!(file_mount);
    }
    task.file(fd)
}
