//! Which descriptors are sockets, and how long their data has waited to be read.

use aya_ebpf::helpers::generated::bpf_jiffies64;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use tracer_ebpf::plan::{Head, Plan};
use tracer_ebpf::wire::Arrival;

use crate::kernel::{control, offset, read};
use crate::notes::Note;
use crate::task::Task;

const SLOTS: u32 = 1 << 16;

/// By a hash of the process and the descriptor. Nothing clears a mark: a file that is taken for a socket
/// only has its calls sent one by one.
#[map]
static SOCKETS: Array<Mark> = Array::with_max_entries(SLOTS, 0);

#[repr(C)]
pub struct Mark {
    is_socket: u32,
    /// The latest burst that has seen bytes go through it, and whether those were read.
    pub burst: u16,
    pub was_read: u16,
}

#[inline(always)]
pub fn mark(task: Task, fd: i32) -> Option<&'static mut Mark> {
    let index = task.global_ids().pid.wrapping_mul(40_503).wrapping_add(fd as u32) % SLOTS;
    // SAFETY: map values live as long as the program, and any bytes are a `Mark`.
    SOCKETS.get_ptr_mut(index).map(|mark| unsafe { &mut *mark })
}

/// Whether the running task's call has moved bytes through a socket.
#[inline(always)]
pub fn has_carried_bytes(plan: &Plan, fd: i32, result: i64) -> bool {
    let may_be_socket = matches!(plan.head, Head::Buffer | Head::Iovec);
    result >= 0 && (plan.has(Plan::ON_SOCKET) || (may_be_socket && is_socket(fd)))
}

#[inline(never)]
fn is_socket(fd: i32) -> bool {
    const FILE_TYPE: u16 = 0o170_000;
    const SOCKET: u16 = 0o140_000;
    let task = Task::current();
    let Some(mark) = mark(task, fd) else { return false };
    if mark.is_socket == 0 {
        let inode: u64 = read(task.file(fd) + offset!(file_inode));
        mark.is_socket = (read::<u16>(inode + offset!(inode_mode)) & FILE_TYPE == SOCKET).into();
    }
    mark.is_socket != 0
}

/// For a call that is about to read `fd`.
#[inline(never)]
pub fn note_arrival(note: &mut Note, fd: i32, now: u64) -> u32 {
    const TCP: u16 = 6;
    note.arrival = Arrival::default();
    let socket: u64 = read(Task::current().file(fd) + offset!(file_private));
    let sock: u64 = read(socket + offset!(socket_sock));
    if read::<u16>(sock + offset!(sock_protocol)) != TCP {
        return 0;
    }
    note.arrival.retransmissions = read(sock + offset!(tcp_retransmissions));
    if read::<u32>(sock + offset!(tcp_received)) == read::<u32>(sock + offset!(tcp_read)) {
        return 0;
    }
    // The fine stamp is also set as a delayed ACK goes out. The coarse one is only of data.
    let fine = (now / 1000).saturating_sub(read(sock + offset!(tcp_last_packet)));
    // SAFETY: the helper has no preconditions.
    let jiffies = unsafe { bpf_jiffies64() } as u32;
    let ticks = jiffies.wrapping_sub(read(sock + offset!(tcp_last_data))).saturating_sub(1);
    let coarse = u64::from(ticks) * u64::from(control().jiffy_micros);
    note.arrival.micros = fine.max(coarse).min(u32::MAX.into()) as u32;
    0
}
