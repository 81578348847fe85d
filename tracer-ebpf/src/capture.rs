//! Carries out a [`Plan`](crate::plan::Plan). Both backends run this code, so they capture the same bytes.
//!
//! The result is a run of snippets, each a [`SnippetHeader`] and its bytes, with no padding.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::plan::{RETURN_VALUE, Shape, Step, UNCOUNTED};

/// The most bytes that a probe copies in one go, and of a string.
pub const MAX_SNIPPET: u32 = 8192;
/// Once a probe's message is this long, what is left goes in messages of its own.
pub const MAX_CAPTURE: u32 = 16 * 1024;
/// The most that is captured of one buffer. With the rest of its call it may come to a little more.
pub const MAX_BUFFER: u32 = 1 << 20;
/// The longest `argv` or `envp` that is followed to its end.
pub const MAX_POINTERS: u32 = MAX_SNIPPET / 8;

#[repr(C, packed)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned)]
pub struct SnippetHeader {
    /// An address in the program, or one of the keys that this module defines.
    pub key: u64,
    pub len: u16,
}

/// The key of the text that names a descriptor. No readable address has the top bit.
pub const fn descriptor_key(fd: i32) -> u64 {
    1 << 63 | fd as u32 as u64
}

/// The key of the address at which a [`Shape::Area`] ends.
pub const AREA_END_KEY: u64 = 0b101 << 61;
/// The key of a [`Shape::Caller`].
pub const CALLER_KEY: u64 = AREA_END_KEY | 1 << 40;

/// The key of a descriptor's [`Details`].
pub const fn details_key(fd: i32) -> u64 {
    1 << 60 | descriptor_key(fd)
}

/// The key of the name of a thread or process that a call mentions.
pub const fn task_key(id: u32) -> u64 {
    1 << 63 | 1 << 59 | id as u64
}

/// What a descriptor's path does not say. What does not apply to it is zero.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
pub struct Details {
    /// The inode of a Unix socket's other end.
    pub peer_inode: u64,
    /// The bits of `S_IFMT`.
    pub file_type: u32,
    pub major: u32,
    pub minor: u32,
    /// A pidfd's process, or a netlink socket's port.
    pub id: u32,
    pub family: u16,
    pub socket_type: u16,
    pub protocol: u16,
    pub local_port: u16,
    pub peer_port: u16,
    /// An IPv4 address takes the first four bytes.
    pub local_ip: [u8; 16],
    pub peer_ip: [u8; 16],
    /// How much of `name` a Unix socket is bound to.
    pub name_len: u16,
    pub name: [u8; 108],
}

pub const AF_NETLINK: u16 = 16;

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
    /// Captures `len` bytes, or as many of them as can be read.
    fn copy(&mut self, addr: u64, len: u32);
    /// Captures a string with its NUL, or `limit` bytes with none.
    fn copy_string(&mut self, addr: u64, limit: u32);
    fn name_descriptor(&mut self, fd: i32);
    /// Captures its [`Details`], and returns the family among them.
    fn describe_descriptor(&mut self, fd: i32) -> u16;
    fn note_caller(&mut self);
    fn want_stack(&mut self, bytes: u32);
    fn want_area(&mut self, addr: u64);
    /// Calls `body` with 0, 1, 2 ... until it returns false. The verifier wants loops made by a helper.
    fn repeat(&mut self, times: u32, body: impl FnMut(&mut Self, u32) -> bool);

    /// Returns `value`. The verifier then walks what follows once, and not for each way of getting it.
    #[inline(always)]
    fn join_paths(&mut self, value: u64) -> u64 {
        value
    }
}

/// No step goes on for more rounds, whatever counts the program has given.
pub const MAX_ROUNDS: u32 = 1024;

pub fn run_all(tracee: &mut impl Tracee, steps: &[Step]) {
    for step in steps {
        let mut round = 0;
        while is_due(tracee, step) && run(tracee, step, round) {
            round += 1;
        }
    }
}

/// Whether this call has anything for the step to do.
#[inline(always)]
pub fn is_due(tracee: &impl Tracee, step: &Step) -> bool {
    let needs_no_address = matches!(step.shape, Shape::Descriptor | Shape::Stack | Shape::Caller);
    tracee.arg(step.when_arg) as u32 & step.when_mask == step.when_value
        && (tracee.arg(step.arg) != 0 || needs_no_address)
}

/// The same as [`run`], for the steps that are one plain copy. It passes over the others, which
/// are most of what the verifier has to walk.
#[inline(always)]
pub fn run_if_plain(tracee: &mut impl Tracee, step: &Step) {
    if step.address_field.get().is_none() {
        let (addr, count) = (tracee.arg(step.arg), count_in_register(tracee, step));
        copy_plainly(tracee, &Step { limit: step.limit.min(MAX_SNIPPET), ..*step }, addr, count);
    }
}

/// Carries out a step that [is due](is_due), and says whether it wants another round.
///
/// A step over a list takes one element in each round. The probes' loop over the steps then serves
/// for the lists too, where a loop within it would multiply the verifier's work.
#[inline(always)]
pub fn run(tracee: &mut impl Tracee, step: &Step, round: u32) -> bool {
    let (addr, count) = locate(tracee, step).unwrap_or((0, 0));
    let (addr, count) = (tracee.join_paths(addr), tracee.join_paths(count) & 0xffff_ffff);
    let round = u64::from(round);
    let most_rounds = match step.shape {
        Shape::Descriptor
        | Shape::Descriptors
        | Shape::DescriptorSet
        | Shape::Rights
        | Shape::Netlink => descriptor(tracee, step, (addr, count), round),
        Shape::Pointees => pointee(tracee, step, (addr, count), round),
        Shape::Iovecs | Shape::Messages => buffers(tracee, step, (addr, count), round),
        _ => {
            run_once(tracee, step, addr, count);
            1
        }
    };
    round + 1 < most_rounds.min(MAX_ROUNDS.into())
}

/// The step's address and count.
#[inline(always)]
fn locate(tracee: &mut impl Tracee, step: &Step) -> Option<(u64, u64)> {
    let (addr, count) = (tracee.arg(step.arg), count_in_register(tracee, step));
    let Some(address_field) = step.address_field.get() else { return Some((addr, count)) };
    let count = match step.count_field.get() {
        Some(count_field) => tracee.peek::<u32>(addr.wrapping_add(count_field))?.into(),
        None => count,
    };
    Some((tracee.peek(addr.wrapping_add(address_field))?, count))
}

#[inline(always)]
fn count_in_register(tracee: &impl Tracee, step: &Step) -> u64 {
    if step.count_arg == UNCOUNTED {
        return u32::MAX.into();
    }
    match (step.count_arg, tracee.arg(step.count_arg)) {
        (RETURN_VALUE, result) if (result as i64) < 0 => 0,
        (_, count) => count.min(u32::MAX.into()),
    }
}

#[inline(always)]
fn run_once(tracee: &mut impl Tracee, step: &Step, addr: u64, count: u64) {
    match step.shape {
        Shape::Caller => tracee.note_caller(),
        Shape::Area => tracee.want_area(addr),
        Shape::Panic => {
            if tracee.peek(addr).is_some_and(may_begin_panic) {
                copy_some(tracee, addr, count, step.limit);
                tracee.want_stack(WHOLE_STACK);
            }
        }
        Shape::Socklen => {
            let len_addr = tracee.arg(step.count_arg);
            if let Some(len) = tracee.peek::<u32>(len_addr) {
                tracee.copy(len_addr, 4);
                copy_some(tracee, addr, len.into(), step.limit);
            }
        }
        Shape::Strings => strings(tracee, addr, step),
        _ => copy_plainly(tracee, step, addr, count),
    }
}

#[inline(always)]
fn copy_plainly(tracee: &mut impl Tracee, step: &Step, addr: u64, count: u64) {
    let (size, limit) = (u64::from(step.size), u64::from(step.limit));
    let (start, len) = match step.shape {
        Shape::Stack => return tracee.want_stack(step.limit),
        Shape::String => return tracee.copy_string(addr, step.limit),
        Shape::Fixed | Shape::Loose => (addr.wrapping_add(step.offset.into()), size),
        Shape::Before => (addr.wrapping_sub(size), size),
        Shape::Array => (addr, limit.min(count * size)),
        Shape::Bits => (addr, limit.min(count.div_ceil(64) * 8)),
        _ => return,
    };
    let len = tracee.join_paths(len);
    copy_some(tracee, start, len, MAX_BUFFER);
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
            Some(string) if index < step.size => tracee.copy_string(string, step.limit),
            Some(_) => {}
        }
        string.is_some_and(|string| string != 0)
    });
}

// Each of the functions below does one round, and returns how many rounds its step has in all.

#[inline(always)]
fn pointee(tracee: &mut impl Tracee, step: &Step, (list, count): (u64, u64), round: u64) -> u64 {
    let Some(addr) = tracee.peek::<u64>(list.wrapping_add(round * 8)) else { return 0 };
    // Nothing is mapped so low, and most words that are no pointers are small numbers.
    if addr >= 1 << 16 {
        tracee.copy(addr, step.limit);
        if step.offset != 0
            && let Some(inner) = tracee.peek(addr.wrapping_add(step.offset.into()))
        {
            copy_some(tracee, inner, step.limit.into(), step.limit);
        }
    }
    count.min(step.size.into())
}

#[inline(always)]
fn buffers(tracee: &mut impl Tracee, step: &Step, (addr, count): (u64, u64), round: u64) -> u64 {
    let (list, iovecs, rounds) = match step.shape {
        Shape::Iovecs => (addr, count, 1),
        _ if count == 0 => return 0,
        _ => {
            const MMSGHDR: u64 = 64;
            let Some((list, iovecs)) = message(tracee, addr.wrapping_add(round * MMSGHDR)) else {
                return 0;
            };
            (list, iovecs, if step.count_arg == UNCOUNTED { 1 } else { count })
        }
    };
    let (list, iovecs) = (tracee.join_paths(list), tracee.join_paths(iovecs.min(step.size.into())));
    let rounds = tracee.join_paths(rounds);
    copy_some(tracee, list, iovecs.wrapping_mul(16), MAX_CAPTURE);
    tracee.repeat(iovecs as u32, move |tracee, index| {
        let addr = list.wrapping_add(u64::from(index) * 16);
        let Some([base, len]) = tracee.peek::<[u64; 2]>(addr) else { return false };
        copy_some(tracee, base, len, step.limit);
        true
    });
    rounds.min(step.size.into())
}

/// Returns the address and the count of its iovecs.
#[inline(always)]
fn message(tracee: &mut impl Tracee, addr: u64) -> Option<(u64, u64)> {
    const MAX_NAME: u32 = 128;
    const MAX_CONTROL: u32 = 4096;
    let [name, name_len, list, count, control, control_len] = tracee.peek::<[u64; 6]>(addr)?;
    tracee.copy(addr, 56);
    copy_some(tracee, name, (name_len as u32).into(), MAX_NAME);
    // Part of a list of control messages is not shown, so it would only take room.
    if control_len <= MAX_CONTROL.into() {
        copy_some(tracee, control, control_len, MAX_CONTROL);
    }
    Some((list, count))
}

#[inline(always)]
fn descriptor(tracee: &mut impl Tracee, step: &Step, (addr, count): (u64, u64), round: u64) -> u64 {
    const NONE: u64 = u64::MAX;
    let (mut buffer, mut len) = (0, 0);
    let (fd, rounds) = match step.shape {
        Shape::Descriptor => (Some(addr as u32), 1),
        _ if addr == 0 || count == 0 => return 0,
        Shape::Descriptors => {
            let element = addr.wrapping_add(round * u64::from(step.size));
            let Some(fd) = tracee.peek(element.wrapping_add(step.offset.into())) else { return 0 };
            (Some(fd), count)
        }
        Shape::DescriptorSet => {
            let Some(bits) = tracee.peek::<u8>(addr.wrapping_add(round / 8)) else { return 0 };
            ((bits >> (round % 8) & 1 != 0).then_some(round as u32), count)
        }
        Shape::Rights => {
            let Some(passed) = rights(tracee, addr).filter(|&passed| passed > 0) else { return 0 };
            (tracee.peek(addr.wrapping_add(16 + round * 4)), passed)
        }
        _ => {
            let Some(found) = netlink_buffer(tracee, step, addr, count) else { return 0 };
            (buffer, len) = found;
            (Some(tracee.arg(0) as u32), 1)
        }
    };
    let (fd, rounds) = (tracee.join_paths(fd.map_or(NONE, u64::from)), tracee.join_paths(rounds));
    let (buffer, len) = (tracee.join_paths(buffer), tracee.join_paths(len));
    if fd != NONE {
        if buffer == 0 {
            tracee.name_descriptor(fd as i32);
        }
        if step.with_details && tracee.describe_descriptor(fd as i32) == AF_NETLINK {
            copy_some(tracee, buffer, len, step.limit);
        }
    }
    rounds.min(step.limit.into())
}

/// How many descriptors the control message at `addr` passes.
#[inline(always)]
fn rights(tracee: &mut impl Tracee, addr: u64) -> Option<u64> {
    /// `SOL_SOCKET`, and then `SCM_RIGHTS`.
    const LEVEL_AND_TYPE: u64 = 1 | 1 << 32;
    let [len, kind] = tracee.peek::<[u64; 2]>(addr)?;
    (kind == LEVEL_AND_TYPE).then_some(len.saturating_sub(16) / 4)
}

/// Asking about a descriptor is dear, so it is done only for data that begins with its own length.
#[inline(always)]
fn netlink_buffer(
    tracee: &mut impl Tracee,
    step: &Step,
    addr: u64,
    count: u64,
) -> Option<(u64, u64)> {
    let [buffer, room] = if step.size == 0 { [addr, count] } else { tracee.peek(addr)? };
    let len = room.min(count);
    let claimed = u64::from(tracee.peek::<u32>(buffer)?);
    (claimed >= 16 && claimed <= len).then_some((buffer, len))
}
