//! What the tracer tells the probes.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The kernel's `PID_MAX_LIMIT`. The probes keep a byte for every possible pid.
pub const PID_LIMIT: u32 = 4 << 20;
pub const PIDS_PER_ENTRY: u32 = 4096;

/// The probes' ring buffers are the maps `RING0`, `RING1` and so on.
pub const MAX_RINGS: usize = 8;

/// The offset of a member that this kernel does not have.
pub const ABSENT: u32 = u32::MAX;

/// Finds the offset of `struct.member.member`, or with no member the size of the struct.
pub type Resolver<'a> = &'a mut dyn FnMut(&'static str) -> u32;

macro_rules! layout {
    ($($field:ident: $path:literal,)*) => {
        /// Where this kernel keeps what the probes read. Rust emits no CO-RE relocations, so the
        /// tracer takes these from BTF. A path that ends in `?` may be [`ABSENT`], and `|` parts
        /// those of different architectures.
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Immutable, IntoBytes)]
        pub struct Layout { $(pub $field: u32,)* }

        impl Layout {
            pub const UNSET: Self = Self { $($field: ABSENT,)* };

            pub fn resolve(offset_of: Resolver<'_>) -> Self {
                Self { $($field: offset_of($path),)* }
            }
        }
    };
}

layout! {
    task_pid: "task_struct.pid",
    task_tgid: "task_struct.tgid",
    task_flags: "task_struct.flags",
    task_state: "task_struct.__state",
    task_on_cpu: "task_struct.on_cpu",
    task_cpu: "task_struct.thread_info.cpu",
    task_status: "task_struct.thread_info.status?",
    task_stack: "task_struct.stack",
    task_comm: "task_struct.comm",
    task_exit_code: "task_struct.exit_code",
    task_exit_word: "task_struct.clear_child_tid",
    task_alt_stack: "task_struct.sas_ss_sp",
    task_alt_stack_size: "task_struct.sas_ss_size",
    task_tls: "task_struct.thread.fsbase|task_struct.thread.uw.tp_value",
    task_running: "task_struct.se.sum_exec_runtime",
    task_runnable: "task_struct.sched_info.run_delay?",
    task_sleeps: "task_struct.nvcsw",
    task_minor_faults: "task_struct.min_flt",
    task_major_faults: "task_struct.maj_flt",
    task_thread_pid: "task_struct.thread_pid",
    task_leader: "task_struct.group_leader",
    task_mm: "task_struct.mm",
    task_files: "task_struct.files",
    task_fs: "task_struct.fs",
    fs_cwd_mount: "fs_struct.pwd.mnt",
    task_cred: "task_struct.cred",
    task_exec_id: "task_struct.self_exec_id",
    task_exec_state: "task_struct.exec_state?",
    exec_state_dumpable: "task_exec_state.dumpable?",
    task_signal: "task_struct.signal",
    signal_live: "signal_struct.live",
    signal_peak: "signal_struct.maxrss",
    mm_peak: "mm_struct.hiwater_rss",
    mm_resident: "mm_struct.rss_stat",
    mm_plain_resident: "mm_struct.rss_stat.count?",
    counter_size: "percpu_counter",
    counter_value: "percpu_counter.count",
    mm_flags: "mm_struct.flags",
    pid_level: "pid.level",
    pid_numbers: "pid.numbers",
    upid_size: "upid",
    upid_nr: "upid.nr",
    upid_ns: "upid.ns",
    cred_uid: "cred.uid",
    cred_permitted: "cred.cap_permitted",
    mm_start_code: "mm_struct.start_code",
    mm_start_data: "mm_struct.start_data",
    mm_start_stack: "mm_struct.start_stack",
    mm_brk: "mm_struct.brk",
    mm_vdso: "mm_struct.context.vdso",
    mm_exe_file: "mm_struct.exe_file",
    vma_start: "vm_area_struct.vm_start",
    vma_end: "vm_area_struct.vm_end",
    vma_flags: "vm_area_struct.vm_flags",
    vma_ops: "vm_area_struct.vm_ops",
    vma_file: "vm_area_struct.vm_file",
    vma_pgoff: "vm_area_struct.vm_pgoff",
    files_table: "files_struct.fdt",
    table_len: "fdtable.max_fds",
    table_files: "fdtable.fd",
    file_mount: "file.f_path.mnt",
    file_dentry: "file.f_path.dentry",
    file_inode: "file.f_inode",
    inode_number: "inode.i_ino",
    inode_size: "inode.i_size",
    inode_sb: "inode.i_sb",
    inode_mode: "inode.i_mode",
    inode_device: "inode.i_rdev",
    inode_private: "inode.i_private",
    socket_sock: "socket.sk",
    socket_file: "socket.file",
    sock_socket: "sock.sk_socket",
    sock_type: "sock.sk_type",
    sock_protocol: "sock.sk_protocol",
    sock_family: "sock_common.skc_family",
    sock_local_port: "sock_common.skc_num",
    sock_peer_port: "sock_common.skc_dport",
    sock_local_ip: "sock_common.skc_rcv_saddr",
    sock_peer_ip: "sock_common.skc_daddr",
    sock_local_ip6: "sock_common.skc_v6_rcv_saddr?",
    sock_peer_ip6: "sock_common.skc_v6_daddr?",
    tcp_received: "tcp_sock.rcv_nxt",
    tcp_read: "tcp_sock.copied_seq",
    tcp_last_packet: "tcp_sock.tcp_mstamp",
    tcp_last_data: "inet_connection_sock.icsk_ack.lrcvtime",
    tcp_retransmissions: "tcp_sock.total_retrans",
    unix_peer: "unix_sock.peer?",
    unix_address: "unix_sock.addr?",
    unix_address_len: "unix_address.len?",
    unix_address_name: "unix_address.name?",
    netlink_port: "netlink_sock.portid?",
    sb_device: "super_block.s_dev",
    sb_magic: "super_block.s_magic",
    dentry_parent: "dentry.d_parent",
    dentry_hashed: "dentry.d_hash.pprev",
    dentry_name: "dentry.d_name.name",
    dentry_name_len: "dentry.d_name.len",
    mount_vfsmount: "mount.mnt",
    mount_root: "mount.mnt.mnt_root",
    mount_parent: "mount.mnt_parent",
    mount_point: "mount.mnt_mountpoint",
    file_private: "file.private_data",
    prog_stats: "bpf_prog.stats",
    stats_misses: "bpf_prog_stats.misses",
    array_per_cpu: "bpf_array.pptrs",
    perf_event_call: "perf_event.tp_event",
    call_list: "trace_event_call.list",
    call_tracepoint: "trace_event_call.tp",
    call_id: "trace_event_call.event.type",
    tracepoint_name: "tracepoint.name",
    request_opcode: "io_kiocb.opcode?",
    request_flags: "io_kiocb.flags?",
    request_ring: "io_kiocb.ctx?",
    request_user_data: "io_kiocb.cqe.user_data?",
    request_result: "io_kiocb.cqe.res?",
    request_fd: "io_kiocb.cqe.fd?",
}

/// Settings for one trace.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
pub struct Control {
    /// The process that the next run of `adopt` is to mark as traced.
    pub adopt: u32,
    pub flags: u32,
    /// Under [`Control::CONFINED`], the credentials that a process must keep to stay traced.
    pub uid: u32,
    pub gid: u32,
    /// Changes whenever the map of executables with async tasks does. Zero while that is empty.
    pub task_layouts: u32,
    /// Tells this trace from the earlier ones of the same probes.
    pub trace: u32,
    /// The length of the kernel's tick.
    pub jiffy_micros: u32,
    /// A burst has had its calls once [`State::burst_calls`] has come to this.
    pub burst_limit: u32,
    /// Changes with each burst, and is never zero in one.
    pub burst: u32,
}

impl Control {
    /// The reader has no privileges: it learns nothing of other tasks or of a setuid program.
    pub const CONFINED: u32 = 1 << 0;
    pub const FAULTS: u32 = 1 << 1;
    /// Every signal that runs a handler comes with the stack that it interrupts.
    pub const SIGNAL_STACKS: u32 = 1 << 2;
    /// Stacks are sampled for a profile.
    pub const SAMPLES: u32 = 1 << 3;
    /// No probe is on system calls.
    pub const LIGHT: u32 = 1 << 4;
    /// The operations of io_uring are sent, as they are submitted and as they are completed.
    pub const IO_URING: u32 = 1 << 5;
    /// Calls may be [added up](crate::call_fold).
    pub const FOLDS_CALLS: u32 = 1 << 6;
}

/// How many samples one CPU may be taking at once: one, and the timer's in the middle of that.
pub const SAMPLE_SLOTS: u32 = 2;
/// Past this many slots for samples, CPUs share them. Each is in use for microseconds at a time.
pub const MAX_SAMPLE_SLOTS: u32 = 64;
/// How many probes on one CPU may hold a scratch space at once: one that runs, and three preempted.
pub const SCRATCH_SLOTS: u32 = 4;

/// The probes that the kernel may preempt: call entry, call exit, exec, thread exit and rename.
pub const PREEMPTIBLE_PROBES: usize = 5;
/// The first of them, which can also be attached through perf.
pub const PERF_TRACEPOINTS: usize = 4;

/// The questions for one run of `inspect`, and its answers. A descriptor of -1 asks nothing.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
pub struct Inspection {
    /// The names of tracepoints, padded with zeros, and the ids that perf knows them by.
    pub names: [[u64; 3]; PERF_TRACEPOINTS],
    pub ids: [u32; PERF_TRACEPOINTS],
    /// A perf event on any tracepoint at all.
    pub any_event_fd: i32,
    /// The programs whose misses are to be counted for each thread.
    pub probe_fds: [i32; PREEMPTIBLE_PROBES],
    /// The program's own place in the list of trace events.
    pub cursor: u64,
}

/// What the probes keep for themselves, and the tracer may read.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
pub struct State {
    /// Messages that the ring had no room for.
    pub dropped: u64,
    /// Those of them that the model cannot do without.
    pub vital_dropped: u64,
    /// Traced threads that have begun to end, and those that have left the CPU for good.
    pub ending: u64,
    pub ended: u64,
    /// The calls that bursts have sent, and the sockets whose last turn a burst has not seen the end of.
    pub burst_calls: u64,
    pub open_turns: u64,
    /// The tracer's pid namespace, and how deep it is nested.
    pub namespace: u64,
    pub level: u64,
    /// Where the kernel counts each preemptible probe's misses. Zeros if they are not watched.
    pub miss_counters: [u64; PREEMPTIBLE_PROBES],
}
