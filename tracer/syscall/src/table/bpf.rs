//! `bpf`, whose one struct is a union with a member for each command.

use super::filter::INSTRUCTION;
use super::interface::INDEX;
use super::prelude::*;

calls! {
    bpf(choice(&COMMANDS), ATTRIBUTES, UINT) -> RESULT [DESC];
}

const COMMANDS: Names = names!("BPF_???" in aya_obj::generated::bpf_cmd: BPF_MAP_CREATE
    BPF_MAP_LOOKUP_ELEM BPF_MAP_UPDATE_ELEM BPF_MAP_DELETE_ELEM BPF_MAP_GET_NEXT_KEY
    BPF_PROG_LOAD BPF_OBJ_PIN BPF_OBJ_GET BPF_PROG_ATTACH BPF_PROG_DETACH BPF_PROG_TEST_RUN
    BPF_PROG_GET_NEXT_ID BPF_MAP_GET_NEXT_ID BPF_PROG_GET_FD_BY_ID BPF_MAP_GET_FD_BY_ID
    BPF_OBJ_GET_INFO_BY_FD BPF_PROG_QUERY BPF_RAW_TRACEPOINT_OPEN BPF_BTF_LOAD
    BPF_BTF_GET_FD_BY_ID BPF_TASK_FD_QUERY BPF_MAP_LOOKUP_AND_DELETE_ELEM BPF_MAP_FREEZE
    BPF_BTF_GET_NEXT_ID BPF_MAP_LOOKUP_BATCH BPF_MAP_LOOKUP_AND_DELETE_BATCH BPF_MAP_UPDATE_BATCH
    BPF_MAP_DELETE_BATCH BPF_LINK_CREATE BPF_LINK_UPDATE BPF_LINK_GET_FD_BY_ID
    BPF_LINK_GET_NEXT_ID BPF_ENABLE_STATS BPF_ITER_CREATE BPF_LINK_DETACH BPF_PROG_BIND_MAP
    BPF_TOKEN_CREATE);
const MAP_TYPES: Names = names!("BPF_MAP_TYPE_???" in aya_obj::generated::bpf_map_type:
    BPF_MAP_TYPE_UNSPEC BPF_MAP_TYPE_HASH BPF_MAP_TYPE_ARRAY BPF_MAP_TYPE_PROG_ARRAY
    BPF_MAP_TYPE_PERF_EVENT_ARRAY BPF_MAP_TYPE_PERCPU_HASH BPF_MAP_TYPE_PERCPU_ARRAY
    BPF_MAP_TYPE_STACK_TRACE BPF_MAP_TYPE_CGROUP_ARRAY BPF_MAP_TYPE_LRU_HASH
    BPF_MAP_TYPE_LRU_PERCPU_HASH BPF_MAP_TYPE_LPM_TRIE BPF_MAP_TYPE_ARRAY_OF_MAPS
    BPF_MAP_TYPE_HASH_OF_MAPS BPF_MAP_TYPE_DEVMAP BPF_MAP_TYPE_SOCKMAP BPF_MAP_TYPE_CPUMAP
    BPF_MAP_TYPE_XSKMAP BPF_MAP_TYPE_SOCKHASH BPF_MAP_TYPE_REUSEPORT_SOCKARRAY BPF_MAP_TYPE_QUEUE
    BPF_MAP_TYPE_STACK BPF_MAP_TYPE_SK_STORAGE BPF_MAP_TYPE_DEVMAP_HASH BPF_MAP_TYPE_STRUCT_OPS
    BPF_MAP_TYPE_RINGBUF BPF_MAP_TYPE_INODE_STORAGE BPF_MAP_TYPE_TASK_STORAGE
    BPF_MAP_TYPE_BLOOM_FILTER BPF_MAP_TYPE_USER_RINGBUF BPF_MAP_TYPE_CGRP_STORAGE
    BPF_MAP_TYPE_ARENA BPF_MAP_TYPE_CGROUP_STORAGE=19 BPF_MAP_TYPE_PERCPU_CGROUP_STORAGE=21);
const PROGRAM_TYPES: Names = names!("BPF_PROG_TYPE_???" in aya_obj::generated::bpf_prog_type:
    BPF_PROG_TYPE_UNSPEC BPF_PROG_TYPE_SOCKET_FILTER BPF_PROG_TYPE_KPROBE BPF_PROG_TYPE_SCHED_CLS
    BPF_PROG_TYPE_SCHED_ACT BPF_PROG_TYPE_TRACEPOINT BPF_PROG_TYPE_XDP BPF_PROG_TYPE_PERF_EVENT
    BPF_PROG_TYPE_CGROUP_SKB BPF_PROG_TYPE_CGROUP_SOCK BPF_PROG_TYPE_LWT_IN BPF_PROG_TYPE_LWT_OUT
    BPF_PROG_TYPE_LWT_XMIT BPF_PROG_TYPE_SOCK_OPS BPF_PROG_TYPE_SK_SKB
    BPF_PROG_TYPE_CGROUP_DEVICE BPF_PROG_TYPE_SK_MSG BPF_PROG_TYPE_RAW_TRACEPOINT
    BPF_PROG_TYPE_CGROUP_SOCK_ADDR BPF_PROG_TYPE_LWT_SEG6LOCAL BPF_PROG_TYPE_LIRC_MODE2
    BPF_PROG_TYPE_SK_REUSEPORT BPF_PROG_TYPE_FLOW_DISSECTOR BPF_PROG_TYPE_CGROUP_SYSCTL
    BPF_PROG_TYPE_RAW_TRACEPOINT_WRITABLE BPF_PROG_TYPE_CGROUP_SOCKOPT BPF_PROG_TYPE_TRACING
    BPF_PROG_TYPE_STRUCT_OPS BPF_PROG_TYPE_EXT BPF_PROG_TYPE_LSM BPF_PROG_TYPE_SK_LOOKUP
    BPF_PROG_TYPE_SYSCALL BPF_PROG_TYPE_NETFILTER);
const ATTACH_TYPE: Arg = choice(&names!("BPF_???" in aya_obj::generated::bpf_attach_type:
    BPF_CGROUP_INET_INGRESS BPF_CGROUP_INET_EGRESS BPF_CGROUP_INET_SOCK_CREATE
    BPF_CGROUP_SOCK_OPS BPF_SK_SKB_STREAM_PARSER BPF_SK_SKB_STREAM_VERDICT BPF_CGROUP_DEVICE
    BPF_SK_MSG_VERDICT BPF_CGROUP_INET4_BIND BPF_CGROUP_INET6_BIND BPF_CGROUP_INET4_CONNECT
    BPF_CGROUP_INET6_CONNECT BPF_CGROUP_INET4_POST_BIND BPF_CGROUP_INET6_POST_BIND
    BPF_CGROUP_UDP4_SENDMSG BPF_CGROUP_UDP6_SENDMSG BPF_LIRC_MODE2 BPF_FLOW_DISSECTOR
    BPF_CGROUP_SYSCTL BPF_CGROUP_UDP4_RECVMSG BPF_CGROUP_UDP6_RECVMSG BPF_CGROUP_GETSOCKOPT
    BPF_CGROUP_SETSOCKOPT BPF_TRACE_RAW_TP BPF_TRACE_FENTRY BPF_TRACE_FEXIT BPF_MODIFY_RETURN
    BPF_LSM_MAC BPF_TRACE_ITER BPF_CGROUP_INET4_GETPEERNAME BPF_CGROUP_INET6_GETPEERNAME
    BPF_CGROUP_INET4_GETSOCKNAME BPF_CGROUP_INET6_GETSOCKNAME BPF_XDP_DEVMAP
    BPF_CGROUP_INET_SOCK_RELEASE BPF_XDP_CPUMAP BPF_SK_LOOKUP BPF_XDP BPF_SK_SKB_VERDICT
    BPF_SK_REUSEPORT_SELECT BPF_SK_REUSEPORT_SELECT_OR_MIGRATE BPF_PERF_EVENT
    BPF_TRACE_KPROBE_MULTI BPF_LSM_CGROUP BPF_STRUCT_OPS BPF_NETFILTER BPF_TCX_INGRESS
    BPF_TCX_EGRESS BPF_TRACE_UPROBE_MULTI BPF_CGROUP_UNIX_CONNECT BPF_CGROUP_UNIX_SENDMSG
    BPF_CGROUP_UNIX_RECVMSG BPF_CGROUP_UNIX_GETPEERNAME BPF_CGROUP_UNIX_GETSOCKNAME
    BPF_NETKIT_PRIMARY BPF_NETKIT_PEER));
const MAP_FLAGS: Arg = flags(&names!("BPF_F_???" in aya_obj::generated: BPF_F_NO_PREALLOC
    BPF_F_NO_COMMON_LRU BPF_F_NUMA_NODE BPF_F_RDONLY BPF_F_WRONLY BPF_F_STACK_BUILD_ID
    BPF_F_ZERO_SEED BPF_F_RDONLY_PROG BPF_F_WRONLY_PROG BPF_F_CLONE BPF_F_MMAPABLE
    BPF_F_PRESERVE_ELEMS BPF_F_INNER_MAP));
const FILE_FLAGS: Arg = flags(&names!("BPF_F_???" in aya_obj::generated: BPF_F_RDONLY
    BPF_F_WRONLY));
const PROGRAM_FLAGS: Arg = flags(&names!("BPF_F_???" in aya_obj::generated:
    BPF_F_STRICT_ALIGNMENT BPF_F_ANY_ALIGNMENT BPF_F_TEST_RND_HI32 BPF_F_TEST_STATE_FREQ
    BPF_F_SLEEPABLE BPF_F_XDP_HAS_FRAGS));
const ATTACH_FLAGS: Arg = flags(&names!("BPF_F_???" in aya_obj::generated: BPF_F_ALLOW_OVERRIDE
    BPF_F_ALLOW_MULTI BPF_F_REPLACE));
const LOOKUP_FLAGS: Arg = long_flags(&names!("BPF_???" in aya_obj::generated: BPF_ANY BPF_F_LOCK));
const UPDATE_FLAGS: Names = names!("BPF_???" in aya_obj::generated: BPF_ANY BPF_NOEXIST BPF_EXIST
    BPF_F_LOCK);
const TEST_FLAGS: Arg = flags(&names!("BPF_F_???" in aya_obj::generated: BPF_F_TEST_RUN_ON_CPU
    BPF_F_TEST_XDP_LIVE_FRAMES));
const QUERY_FLAGS: Arg = flags(&names!("BPF_F_QUERY_???" in aya_obj::generated:
    BPF_F_QUERY_EFFECTIVE));
const PROBE_TYPES: Names = names!("BPF_FD_TYPE_???" in aya_obj::generated::bpf_task_fd_type:
    BPF_FD_TYPE_RAW_TRACEPOINT BPF_FD_TYPE_TRACEPOINT BPF_FD_TYPE_KPROBE BPF_FD_TYPE_KRETPROBE
    BPF_FD_TYPE_UPROBE BPF_FD_TYPE_URETPROBE);
const ON_A_NODE: u64 = 1 << 2;
const REPLACES: u64 = 1 << 2;

const ID: Arg = UINT;

/// The fields of one command. Those that lie before the first of `sizes` are always shown. The others
/// came later, in groups that end at those sizes, and a group is shown if the caller's size reaches into it.
struct Attributes {
    /// The name of the union's member, if it has one.
    member: &'static str,
    sizes: &'static [usize],
    fields: Fields,
}

const fn plain(sizes: &'static [usize], fields: Fields) -> Attributes {
    Attributes { member: "", sizes, fields }
}

const MAP_CREATE: Attributes = plain(
    &[16, 20, 24, 28, 44, 48, 60, 64, 72],
    fields! {
        map_type: u32 = choice(&MAP_TYPES), key_size: u32, value_size: u32, max_entries: u32,
        map_flags: u32 = MAP_FLAGS, inner_map_fd: i32 = FD,
        numa_node: u32 = value(node) => If(|p| p.field("map_flags") & ON_A_NODE != 0),
        map_name: [u8; 16] = CHARS, map_ifindex: u32 = INDEX,
        btf_fd: i32 = FD, btf_key_type_id: u32, btf_value_type_id: u32, btf_vmlinux_value_type_id: u32,
        map_extra: u64,
    },
);
const LOOKUP: Attributes = plain(
    &[24, 32],
    fields! {
        map_fd: i32 = FD, key: u64 = PTR, value: u64 = PTR, flags: u64 = LOOKUP_FLAGS,
    },
);
const UPDATE: Attributes = plain(
    &[32],
    fields! {
        map_fd: i32 = FD, key: u64 = PTR, value: u64 = PTR,
        flags: u64 = value(show!(|p, v| p.choice(&UPDATE_FLAGS, v))),
    },
);
const DELETE: Attributes = plain(&[16], fields! { map_fd: i32 = FD, key: u64 = PTR });
const NEXT_KEY: Attributes =
    plain(&[24], fields! { map_fd: i32 = FD, key: u64 = PTR, next_key: u64 = PTR });
const FREEZE: Attributes = plain(&[4], fields! { map_fd: i32 = FD });
const BATCH: Attributes = Attributes {
    member: "batch",
    sizes: &[56],
    fields: fields! {
        in_batch: u64 = PTR => If(is_lookup), out_batch: u64 = PTR => If(is_lookup), keys: u64 = PTR,
        values: u64 = PTR => If(|p| command(p) != "MAP_DELETE_BATCH"),
        count: u32, map_fd: i32 = FD, elem_flags: u64 = LOOKUP_FLAGS, flags: u64 = HEX,
    },
};

const PROG_LOAD: Attributes = plain(
    &[24, 40, 44, 48, 64, 68, 72, 108, 112, 116, 128],
    fields! {
        prog_type: u32 = choice(&PROGRAM_TYPES), insn_cnt: u32, insns: u64 = value(instructions),
        license: u64 = STRING, log_level: u32, log_size: u32,
        log_buf: u64 = value(show!(|p, v| p.string(v, p.limit().min(p.field("log_size") as usize)))),
        kern_version: u32 = value(kernel_version), prog_flags: u32 = PROGRAM_FLAGS,
        prog_name: [u8; 16] = CHARS, prog_ifindex: u32 = INDEX, expected_attach_type: u32 = ATTACH_TYPE,
        prog_btf_fd: i32 = FD, func_info_rec_size: u32, func_info: u64 = PTR, func_info_cnt: u32,
        line_info_rec_size: u32, line_info: u64 = PTR, line_info_cnt: u32,
        attach_btf_id: u32, attach_prog_fd: i32 = FD, _: u32, fd_array: u64 = PTR,
    },
);
const PINNED: Attributes = plain(
    &[12, 16],
    fields! {
        pathname: u64 = PATH, bpf_fd: i32 = FD, file_flags: u32 = FILE_FLAGS,
    },
);
const ATTACH: Attributes = plain(
    &[16, 20],
    fields! {
        target_fd: i32 = FD, attach_bpf_fd: i32 = FD, attach_type: u32 = ATTACH_TYPE,
        attach_flags: u32 = ATTACH_FLAGS, replace_bpf_fd: i32 = FD,
    },
);
const DETACH: Attributes =
    plain(&[12], fields! { target_fd: i32 = FD, _: u32, attach_type: u32 = ATTACH_TYPE });
const TEST_RUN: Attributes = Attributes {
    member: "test",
    sizes: &[40, 64, 72, 76],
    fields: fields! {
        prog_fd: i32 = FD, retval: u32, data_size_in: u32, data_size_out: u32, data_in: u64 = PTR,
        data_out: u64 = PTR, repeat: u32, duration: u32, ctx_size_in: u32, ctx_size_out: u32,
        ctx_in: u64 = PTR, ctx_out: u64 = PTR, flags: u32 = TEST_FLAGS, cpu: u32, batch_size: u32,
    },
};
const QUERY: Attributes = Attributes {
    member: "query",
    sizes: &[28],
    fields: fields! {
        target_fd: i32 = FD, attach_type: u32 = ATTACH_TYPE, query_flags: u32 = QUERY_FLAGS,
        attach_flags: u32 = ATTACH_FLAGS, prog_ids: u64 = value(program_ids), prog_cnt: u32,
    },
};
const TRACEPOINT: Attributes = Attributes {
    member: "raw_tracepoint",
    sizes: &[12],
    fields: fields! {
        name: u64 = STRING, prog_fd: i32 = FD,
    },
};
const BTF_LOAD: Attributes = plain(
    &[28],
    fields! {
        btf: u64 = value(show!(|p, v| p.data(v, p.field("btf_size")))), btf_log_buf: u64 = PTR,
        btf_size: u32, btf_log_size: u32, btf_log_level: u32,
    },
);
const TASK_QUERY: Attributes = Attributes {
    member: "task_fd_query",
    sizes: &[48],
    fields: fields! {
        pid: i32 = TASK, fd: i32, flags: u32, buf_len: u32, buf: u64 = PTR, prog_id: u32,
        fd_type: u32 = choice(&PROBE_TYPES), probe_offset: u64 = HEX, probe_addr: u64 = HEX,
    },
};

const NEXT_ID: Attributes = plain(
    &[8, 12],
    fields! { start_id: u32 = ID, next_id: u32 = ID, open_flags: u32 = FILE_FLAGS },
);
const PROG_BY_ID: Attributes =
    plain(&[8, 12], fields! { prog_id: u32 = ID, next_id: u32 = ID, open_flags: u32 = FILE_FLAGS });
const MAP_BY_ID: Attributes =
    plain(&[8, 12], fields! { map_id: u32 = ID, next_id: u32 = ID, open_flags: u32 = FILE_FLAGS });
const BTF_BY_ID: Attributes = plain(&[4], fields! { btf_id: u32 = ID });
const LINK_BY_ID: Attributes = plain(&[4], fields! { link_id: u32 = ID });
const INFO: Attributes = Attributes {
    member: "info",
    sizes: &[16],
    fields: fields! {
        bpf_fd: i32 = FD, info_len: u32, info: u64 = PTR,
    },
};

const LINK_CREATE: Attributes = Attributes {
    member: "link_create",
    sizes: &[16, 48],
    fields: fields! {
        prog_fd: i32 = FD, target_fd: i32 = FD, attach_type: u32 = ATTACH_TYPE, flags: u32 = HEX,
        link: [u64; 4] = merged(link_target),
    },
};
const LINK_UPDATE: Attributes = Attributes {
    member: "link_update",
    sizes: &[16],
    fields: fields! {
        link_fd: i32 = FD, new_prog_fd: i32 = FD, flags: u32 = ATTACH_FLAGS,
        old_prog_fd: i32 = FD => If(|p| p.field("flags") & REPLACES != 0),
    },
};
const LINK_DETACH: Attributes =
    Attributes { member: "link_detach", sizes: &[4], fields: fields! { link_fd: i32 = FD } };
const ITER_CREATE: Attributes = Attributes {
    member: "iter_create",
    sizes: &[8],
    fields: fields! {
        link_fd: i32 = FD, flags: u32 = HEX,
    },
};
const ENABLE_STATS: Attributes = Attributes {
    member: "enable_stats",
    sizes: &[4],
    fields: fields! {
        type: u32 = choice(&names!("BPF_STATS_???" in aya_obj::generated::bpf_stats_type:
            BPF_STATS_RUN_TIME)),
    },
};
const BIND_MAP: Attributes = Attributes {
    member: "prog_bind_map",
    sizes: &[12],
    fields: fields! {
        prog_fd: i32 = FD, map_fd: i32 = FD, flags: u32 = HEX,
    },
};

fn command(p: &Printer) -> &'static str {
    COMMANDS.get((p.arg(0) as u32).into()).unwrap_or_default().trim_start_matches("BPF_")
}

fn is_lookup(p: &Printer) -> bool {
    command(p).starts_with("MAP_LOOKUP")
}

fn attributes_of(command: &str) -> Option<&'static Attributes> {
    Some(match command {
        "MAP_CREATE" => &MAP_CREATE,
        "MAP_LOOKUP_ELEM" | "MAP_LOOKUP_AND_DELETE_ELEM" => &LOOKUP,
        "MAP_UPDATE_ELEM" => &UPDATE,
        "MAP_DELETE_ELEM" => &DELETE,
        "MAP_GET_NEXT_KEY" => &NEXT_KEY,
        "MAP_FREEZE" => &FREEZE,
        "PROG_LOAD" => &PROG_LOAD,
        "OBJ_PIN" | "OBJ_GET" => &PINNED,
        "PROG_ATTACH" => &ATTACH,
        "PROG_DETACH" => &DETACH,
        "PROG_TEST_RUN" => &TEST_RUN,
        "PROG_QUERY" => &QUERY,
        "RAW_TRACEPOINT_OPEN" => &TRACEPOINT,
        "BTF_LOAD" => &BTF_LOAD,
        "TASK_FD_QUERY" => &TASK_QUERY,
        "PROG_GET_FD_BY_ID" => &PROG_BY_ID,
        "MAP_GET_FD_BY_ID" => &MAP_BY_ID,
        "BTF_GET_FD_BY_ID" => &BTF_BY_ID,
        "LINK_GET_FD_BY_ID" => &LINK_BY_ID,
        "OBJ_GET_INFO_BY_FD" => &INFO,
        "LINK_CREATE" => &LINK_CREATE,
        "LINK_UPDATE" => &LINK_UPDATE,
        "LINK_DETACH" => &LINK_DETACH,
        "ITER_CREATE" => &ITER_CREATE,
        "ENABLE_STATS" => &ENABLE_STATS,
        "PROG_BIND_MAP" => &BIND_MAP,
        _ if command.ends_with("_BATCH") => &BATCH,
        _ if command.ends_with("_GET_NEXT_ID") => &NEXT_ID,
        _ => return None,
    })
}

const ATTRIBUTES: Arg = value(|p, addr| {
    let size = p.arg(2) as u32 as usize;
    let is_valid = (1..=LARGEST_STRUCT.into()).contains(&size);
    let known = attributes_of(command(p)).filter(|_| is_valid).zip(p.peek(addr, size));
    let Some((Attributes { member, sizes, fields }, given)) = known else {
        return p.address(addr).end();
    };
    let end = sizes.iter().find(|&&end| end >= size).or(sizes.last()).copied().unwrap_or(size);
    let padded = given.padded(end);
    p.text("{");
    match *member {
        "" => p.members(fields, Bytes(&padded)),
        _ => p.text(member).text("=").record(fields, Bytes(&padded)),
    };
    extra_data(p, given, end);
    p.text("}");
})
.needs(&[
    Need::sized(2, LARGEST_STRUCT),
    // A license, a path, a name or a log, wherever the command keeps it.
    Need::pointees(5, Amount::Limit(256)),
    Need::array(UNCOUNTED, 8).behind_field(8).counted_by_field(4).unabridged(),
    Need::stored_descriptors(0, 2),
]);

/// What the caller has passed beyond the fields that we know.
fn extra_data(p: &mut Printer, given: Bytes, known: usize) {
    let extra = given.skip(known);
    if extra.is_zero() {
    } else if p.is_abbreviated() {
        p.text(", ...");
    } else {
        p.text(", extra_data=").quoted_hex(extra.0);
        p.text(" /* bytes ").number(known).text("..").number(given.0.len() - 1).text(" */");
    }
}

const RESULT: Arg = value(|p, result| {
    let makes_one = ["_CREATE", "_LOAD", "_OPEN", "_BY_ID", "OBJ_GET", "_STATS"];
    let is_descriptor = makes_one.iter().any(|end| command(p).ends_with(end));
    p.format(if is_descriptor { &FD } else { &ULONG }, result);
})
.needs(FD.needs);

fn node(p: &mut Printer, node: u64) {
    p.commented(&names!("": NUMA_NO_NODE=0xffff_ffff), node as u32);
}

fn kernel_version(p: &mut Printer, version: u64) {
    p.symbolic(version, |p| {
        p.text("KERNEL_VERSION(").number(version >> 16).text(", ").number(version >> 8 & 0xff);
        p.text(", ").number(version & 0xff).text(")")
    });
}

fn instructions(p: &mut Printer, addr: u64) {
    if p.is_abbreviated() {
        return p.address(addr).end();
    }
    p.records(addr, p.field("insn_cnt"), INSTRUCTION);
}

fn program_ids(p: &mut Printer, addr: u64) {
    match p.field("prog_cnt") {
        count if p.succeeded() || count == 0 => p.values((addr, count, 4), &ID),
        _ => p.address(addr),
    };
}

/// A union, whose member depends on what is attached to.
fn link_target(p: &mut Printer, union: Bytes) {
    use aya_obj::generated::bpf_attach_type::{
        BPF_PERF_EVENT, BPF_TRACE_ITER, BPF_TRACE_KPROBE_MULTI,
    };

    const ITERATED: Fields = fields! { map: [u32; 1] = merged(|p, s| {
        p.text("map={map_fd=").descriptor(s.i32(0)).text("}");
    }) };
    const ITERATOR: Fields = fields! {
        iter_info: u64 = value(show!(|p, v| p.records(v, p.field("iter_info_len"), ITERATED))),
        iter_info_len: u32,
    };
    const WORDS: Arg = value(show!(|p, v| p.values((v, p.field("cnt"), 8), &HEX)));
    const KPROBES: Fields = fields! {
        flags: u32 = flags(&names!("BPF_F_???" in aya_obj::generated: BPF_F_KPROBE_MULTI_RETURN)), cnt: u32,
        syms: u64 = PTR, addrs: u64 = WORDS, cookies: u64 = WORDS,
    };
    match p.field("attach_type") {
        kind if kind == BPF_TRACE_ITER as u64 => p.members(ITERATOR, union),
        kind if kind == BPF_PERF_EVENT as u64 => {
            p.text(", perf_event={bpf_cookie=").hex(union.u64(0)).text("}")
        }
        kind if kind == BPF_TRACE_KPROBE_MULTI as u64 => {
            p.text(", kprobe_multi=").record(KPROBES, union)
        }
        _ => p.members(fields! { target_btf_id: u32 => UnlessZero }, union),
    };
}
