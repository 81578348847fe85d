//! Carries out a [`Plan`](crate::plan::Plan). Both backends run this code, so they capture the same bytes.
//!
//! The result is a run of snippets, each a [`SnippetHeader`] and its bytes, with no padding.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::plan::{RETURN_VALUE, Shape, Step};

/// The most bytes in one snippet.
pub const MAX_SNIPPET: u32 = 8192;
/// No snippet is begun once this many bytes are captured at one entry or exit.
pub const MAX_CAPTURE: u32 = 16 * 1024;
/// The longest `argv` or `envp` that is followed to its end.
pub const MAX_POINTERS: u32 = MAX_SNIPPET / 8;

#[repr(C, packed)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned)]
pub struct SnippetHeader {
    /// An address in the program, a [`descriptor_key`], an [`inode_key`] or [`AREA_END_KEY`].
    pub key: u64,
    pub len: u16,
}

/// The key of the text that names a descriptor. No readable address has the top bit.
pub const fn descriptor_key(fd: i32) -> u64 {
    1 << 63 | fd as u32 as u64
}

/// The key of the address at which a [`Shape::Area`] ends.
pub const AREA_END_KEY: u64 = 0b101 << 61;

/// How much of the stack is copied for a whole backtrace.
pub const WHOLE_STACK: u32 = 16 * 1024;

/// Whether a signal is one by which a program crashes, and so always comes with its stack.
pub const fn is_crash_signal(signo: u32) -> bool {
    const SIGILL: u32 = 4;
    const SIGFPE: u32 = 8;
    const SIGSEGV: u32 = 11;
    const SIGXCPU: u32 = 24;
    const SIGXFSZ: u32 = 25;
    const SIGSYS: u32 = 31;
    // SIGTRAP, SIGABRT and SIGBUS lie between the first two.
    matches!(signo, SIGILL..=SIGFPE | SIGSEGV | SIGXCPU | SIGXFSZ | SIGSYS)
}

/// Whether std's message for a panic begins with these eight bytes, read as one word.
pub const fn may_begin_panic(word: u64) -> bool {
    word == u64::from_ne_bytes(*b"\nthread ") || word == u64::from_ne_bytes(*b"thread '")
}

/// Inode numbers repeat from one file system to the next, so the kernel's device number is folded in.
pub const fn file_id(inode: u64, device: u32) -> u64 {
    inode ^ (device as u64) << 32
}

/// The key of a descriptor's [`file_id`], which tells later whether a path is still that file.
pub const fn inode_key(fd: i32) -> u64 {
    1 << 62 | descriptor_key(fd)
}

/// A backend's access to the thread that is making a call.
pub trait Tracee: Sized {
    /// Arguments 0 to 5, then the return value and the stack pointer.
    fn arg(&self, index: u8) -> u64;
    /// Reads a `T` without capturing it.
    fn peek<T: FromBytes>(&mut self, addr: u64) -> Option<T>;
    /// Captures all of `len` bytes (at most [`MAX_SNIPPET`]) or none.
    fn copy(&mut self, addr: u64, len: u32);
    /// Captures a string with its NUL, or `limit` bytes with none.
    fn copy_string(&mut self, addr: u64, limit: u32);
    fn name_descriptor(&mut self, fd: i32);
    fn want_stack(&mut self, bytes: u32);
    fn want_area(&mut self, addr: u64);
    /// Calls `body` with 0, 1, 2 ... until it returns false. The verifier wants loops made by a helper.
    fn repeat(&mut self, times: u32, body: impl FnMut(&mut Self, u32) -> bool);
}

pub fn run_all(tracee: &mut impl Tracee, steps: &[Step]) {
    for step in steps {
        if is_due(tracee, step) {
            run(tracee, step);
        }
    }
}

/// Whether this call has anything for the step to do.
#[inline(always)]
pub fn is_due(tracee: &impl Tracee, step: &Step) -> bool {
    tracee.arg(step.when_arg) as u32 & step.when_mask == step.when_value
        && (tracee.arg(step.arg) != 0 || matches!(step.shape, Shape::Descriptor | Shape::Stack))
}

/// The same as [`run`], for the steps that are one plain copy. It passes over the others, which
/// are most of what the verifier has to walk.
#[inline(always)]
pub fn run_if_plain(tracee: &mut impl Tracee, step: &Step) {
    use Shape::{Array, Before, Fixed, Stack, String};
    // A copy, so that the compiler knows that the shape stays as it was tested.
    let step = *step;
    if matches!(step.shape, Fixed | Before | String | Array | Stack) {
        run(tracee, &step);
    }
}

/// Carries out a step that [is due](is_due).
#[inline(always)]
pub fn run(tracee: &mut impl Tracee, step: &Step) {
    let addr = tracee.arg(step.arg);
    let (size, limit) = (u32::from(step.size), u32::from(step.limit));
    let count = tracee.arg(step.count_arg);
    let has_failed = step.count_arg == RETURN_VALUE && (count as i64) < 0;
    let count = if has_failed { 0 } else { count.min(u32::MAX.into()) };
    match step.shape {
        Shape::Descriptor => {
            let stored_at = addr.wrapping_add(limit.into());
            if let Some(fd) = if size == 0 { Some(addr as i32) } else { tracee.peek(stored_at) } {
                tracee.name_descriptor(fd);
            }
        }
        Shape::Stack => tracee.want_stack(limit),
        Shape::Area => tracee.want_area(addr),
        Shape::Panic => {
            if tracee.peek(addr).is_some_and(may_begin_panic) {
                copy_some(tracee, addr, count, limit);
                tracee.want_stack(WHOLE_STACK);
            }
        }
        Shape::Fixed => tracee.copy(addr, size),
        Shape::Before => tracee.copy(addr.wrapping_sub(size.into()), size),
        Shape::String => tracee.copy_string(addr, limit),
        Shape::Array => copy_some(tracee, addr, count * u64::from(size), limit),
        Shape::Bits => copy_some(tracee, addr, count.div_ceil(64) * 8, limit),
        Shape::Socklen => {
            let len_addr = tracee.arg(step.count_arg);
            if let Some(len) = tracee.peek::<u32>(len_addr) {
                tracee.copy(len_addr, 4);
                copy_some(tracee, addr, len.into(), limit);
            }
        }
        Shape::Indirect => {
            if let Some(inner) = tracee.peek(addr.wrapping_add(limit.into())) {
                copy_some(tracee, inner, size.into(), size);
            }
        }
        Shape::Strings => strings(tracee, addr, step),
        Shape::Iovecs => iovecs(tracee, addr, count, step),
        Shape::Message => message(tracee, addr, step),
    }
}

#[inline(always)]
fn copy_some(tracee: &mut impl Tracee, addr: u64, len: u64, limit: u32) {
    if addr != 0 && len != 0 {
        tracee.copy(addr, len.min(limit.into()) as u32);
    }
}

#[inline(always)]
fn strings(tracee: &mut impl Tracee, list: u64, step: &Step) {
    tracee.repeat(MAX_POINTERS, move |tracee, index| {
        let string = tracee.peek::<u64>(list.wrapping_add(u64::from(index) * 8));
        match string {
            Some(0) => tracee.copy(list, (index + 1) * 8),
            None => copy_some(tracee, list, u64::from(index) * 8, MAX_SNIPPET),
            Some(string) if index < step.size.into() => {
                tracee.copy_string(string, step.limit.into())
            }
            Some(_) => {}
        }
        string.is_some_and(|string| string != 0)
    });
}

#[inline(always)]
fn iovecs(tracee: &mut impl Tracee, list: u64, count: u64, step: &Step) {
    let count = count.min(step.size.into());
    copy_some(tracee, list, count * 16, MAX_SNIPPET);
    tracee.repeat(count as u32, move |tracee, index| {
        let addr = list.wrapping_add(u64::from(index) * 16);
        let Some([base, len]) = tracee.peek::<[u64; 2]>(addr) else { return false };
        copy_some(tracee, base, len, step.limit.into());
        true
    });
}

#[inline(always)]
fn message(tracee: &mut impl Tracee, addr: u64, step: &Step) {
    const MAX_NAME: u32 = 128;
    const MAX_CONTROL: u32 = 1024;
    let Some([name, name_len, list, count, control, control_len]) = tracee.peek::<[u64; 6]>(addr)
    else {
        return;
    };
    tracee.copy(addr, 56);
    copy_some(tracee, name, (name_len as u32).into(), MAX_NAME);
    copy_some(tracee, control, control_len, MAX_CONTROL);
    iovecs(tracee, list, count, step);
}
