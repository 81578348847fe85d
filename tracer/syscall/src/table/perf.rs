//! `perf_event_open`.

use perf_event_open_sys::bindings::*;

use super::prelude::*;
use super::time::CLOCK;

calls! {
    perf_event_open(ATTRIBUTES, TASK, INT, FD, long_flags(&OPEN)) -> FD [DESC];
}

const OPEN: Names = names!("PERF_FLAG_???": PERF_FLAG_FD_NO_GROUP PERF_FLAG_FD_OUTPUT
    PERF_FLAG_PID_CGROUP PERF_FLAG_FD_CLOEXEC);
const TYPES: Names = names!("PERF_TYPE_???": PERF_TYPE_HARDWARE PERF_TYPE_SOFTWARE
    PERF_TYPE_TRACEPOINT PERF_TYPE_HW_CACHE PERF_TYPE_RAW PERF_TYPE_BREAKPOINT);
const SIZES: Names = names!("PERF_ATTR_SIZE_???": PERF_ATTR_SIZE_VER0 PERF_ATTR_SIZE_VER1
    PERF_ATTR_SIZE_VER2 PERF_ATTR_SIZE_VER3 PERF_ATTR_SIZE_VER4 PERF_ATTR_SIZE_VER5
    PERF_ATTR_SIZE_VER6 PERF_ATTR_SIZE_VER7 PERF_ATTR_SIZE_VER8 PERF_ATTR_SIZE_VER9);
const HARDWARE: Names = names!("PERF_COUNT_HW_???": PERF_COUNT_HW_CPU_CYCLES
    PERF_COUNT_HW_INSTRUCTIONS PERF_COUNT_HW_BRANCH_INSTRUCTIONS PERF_COUNT_HW_BRANCH_MISSES
    PERF_COUNT_HW_BUS_CYCLES PERF_COUNT_HW_STALLED_CYCLES_FRONTEND
    PERF_COUNT_HW_STALLED_CYCLES_BACKEND PERF_COUNT_HW_REF_CPU_CYCLES
    PERF_COUNT_HW_CACHE_REFERENCES PERF_COUNT_HW_CACHE_MISSES);
const SOFTWARE: Names = names!("PERF_COUNT_SW_???": PERF_COUNT_SW_CPU_CLOCK
    PERF_COUNT_SW_TASK_CLOCK PERF_COUNT_SW_PAGE_FAULTS PERF_COUNT_SW_CONTEXT_SWITCHES
    PERF_COUNT_SW_CPU_MIGRATIONS PERF_COUNT_SW_PAGE_FAULTS_MIN PERF_COUNT_SW_PAGE_FAULTS_MAJ
    PERF_COUNT_SW_ALIGNMENT_FAULTS PERF_COUNT_SW_EMULATION_FAULTS PERF_COUNT_SW_DUMMY
    PERF_COUNT_SW_BPF_OUTPUT PERF_COUNT_SW_CGROUP_SWITCHES);
const CACHES: Names = names!("PERF_COUNT_HW_CACHE_???": PERF_COUNT_HW_CACHE_L1D PERF_COUNT_HW_CACHE_L1I
    PERF_COUNT_HW_CACHE_LL PERF_COUNT_HW_CACHE_DTLB PERF_COUNT_HW_CACHE_ITLB PERF_COUNT_HW_CACHE_BPU
    PERF_COUNT_HW_CACHE_NODE);
const CACHE_OPERATIONS: Names = names!("PERF_COUNT_HW_CACHE_OP_???": PERF_COUNT_HW_CACHE_OP_READ
    PERF_COUNT_HW_CACHE_OP_WRITE PERF_COUNT_HW_CACHE_OP_PREFETCH);
const CACHE_RESULTS: Names = names!("PERF_COUNT_HW_CACHE_RESULT_???": PERF_COUNT_HW_CACHE_RESULT_ACCESS
    PERF_COUNT_HW_CACHE_RESULT_MISS);
const SAMPLE: Names = names!("PERF_SAMPLE_???": PERF_SAMPLE_IP PERF_SAMPLE_TID PERF_SAMPLE_TIME PERF_SAMPLE_ADDR
    PERF_SAMPLE_READ PERF_SAMPLE_CALLCHAIN PERF_SAMPLE_ID PERF_SAMPLE_CPU PERF_SAMPLE_PERIOD
    PERF_SAMPLE_STREAM_ID PERF_SAMPLE_RAW PERF_SAMPLE_BRANCH_STACK PERF_SAMPLE_REGS_USER
    PERF_SAMPLE_STACK_USER PERF_SAMPLE_WEIGHT PERF_SAMPLE_DATA_SRC PERF_SAMPLE_IDENTIFIER
    PERF_SAMPLE_TRANSACTION PERF_SAMPLE_REGS_INTR PERF_SAMPLE_PHYS_ADDR PERF_SAMPLE_AUX PERF_SAMPLE_CGROUP
    PERF_SAMPLE_DATA_PAGE_SIZE PERF_SAMPLE_CODE_PAGE_SIZE PERF_SAMPLE_WEIGHT_STRUCT);
const FORMATS: Names = names!("PERF_FORMAT_???": PERF_FORMAT_TOTAL_TIME_ENABLED
    PERF_FORMAT_TOTAL_TIME_RUNNING PERF_FORMAT_ID PERF_FORMAT_GROUP PERF_FORMAT_LOST);
const BRANCHES: Names = names!("PERF_SAMPLE_BRANCH_???": PERF_SAMPLE_BRANCH_USER
    PERF_SAMPLE_BRANCH_KERNEL PERF_SAMPLE_BRANCH_HV PERF_SAMPLE_BRANCH_ANY
    PERF_SAMPLE_BRANCH_ANY_CALL PERF_SAMPLE_BRANCH_ANY_RETURN PERF_SAMPLE_BRANCH_IND_CALL
    PERF_SAMPLE_BRANCH_ABORT_TX PERF_SAMPLE_BRANCH_IN_TX PERF_SAMPLE_BRANCH_NO_TX
    PERF_SAMPLE_BRANCH_COND PERF_SAMPLE_BRANCH_CALL_STACK PERF_SAMPLE_BRANCH_IND_JUMP
    PERF_SAMPLE_BRANCH_CALL PERF_SAMPLE_BRANCH_NO_FLAGS PERF_SAMPLE_BRANCH_NO_CYCLES
    PERF_SAMPLE_BRANCH_TYPE_SAVE PERF_SAMPLE_BRANCH_HW_INDEX PERF_SAMPLE_BRANCH_PRIV_SAVE);
const BREAKPOINTS: Names = names!("HW_BREAKPOINT_???": HW_BREAKPOINT_EMPTY HW_BREAKPOINT_R HW_BREAKPOINT_W
    HW_BREAKPOINT_RW HW_BREAKPOINT_X HW_BREAKPOINT_INVALID);

/// The bit fields, from the lowest up. `precise_ip` has two bits.
const BITS: &str = "disabled inherit pinned exclusive exclude_user exclude_kernel exclude_hv \
    exclude_idle mmap comm freq inherit_stat enable_on_exec task watermark precise_ip _ mmap_data \
    sample_id_all exclude_host exclude_guest exclude_callchain_kernel exclude_callchain_user mmap2 \
    comm_exec use_clockid context_switch write_backward namespaces ksymbol bpf_event aux_output cgroup \
    text_poke build_id inherit_thread remove_on_exec sigtrap";
const PRECISIONS: [&str; 4] =
    ["arbitrary skid", "constant skid", "requested to have 0 skid", "must have 0 skid"];

const FIELDS: Fields = fields! {
    type: u32 = choice(&TYPES),
    size: u32 = value(size),
    config: u64 = value(config),
    period: u64 = merged(|p, s| {
        p.text(if is_set(p, "freq") { ", sample_freq=" } else { ", sample_period=" }).number(s.u64(0));
    }),
    sample_type: u64 = long_flags(&SAMPLE),
    read_format: u64 = long_flags(&FORMATS),
    bits: u64 = merged(|p, s| bit_fields(p, s.u64(0))),
    rest: [u64; 10] = merged(rest) => Unabridged,
};

/// Writes the fields from `wakeup_events` on.
fn rest(p: &mut Printer, s: Bytes) {
    const BREAKPOINT: Fields =
        fields! { _: u32, bp_type: u32 = choice(&BREAKPOINTS), bp_addr: u64 = HEX, bp_len: u64 };
    const OTHER: Fields = fields! { _: u64, config1: u64 = HEX, config2: u64 = HEX };
    const LATEST: Fields = fields! {
        sample_regs_intr: u64 = HEX, aux_watermark: u32, sample_max_stack: u16,
        reserved: u16 = merged(|p, s| reserved(p, "110..111", s)), aux_sample_size: u32,
        reserved: u32 = merged(|p, s| reserved(p, "116..119", s)), sig_data: u64 = HEX,
    };
    let (samples, has_clock) = (p.field("sample_type"), is_set(p, "use_clockid"));
    p.text(if is_set(p, "watermark") { ", wakeup_watermark=" } else { ", wakeup_events=" });
    p.number(s.u32(0));
    p.members(
        if p.field("type") == u64::from(PERF_TYPE_BREAKPOINT) { BREAKPOINT } else { OTHER },
        s,
    );
    if samples & u64::from(PERF_SAMPLE_BRANCH_STACK) != 0 {
        const BRANCH: Fields = fields! { branch_sample_type: u64 = long_flags(&BRANCHES) };
        p.members(BRANCH, s.skip(24));
    }
    p.members(fields! { sample_regs_user: u64 = HEX }, s.skip(32));
    if samples & u64::from(PERF_SAMPLE_STACK_USER) != 0 {
        p.members(fields! { sample_stack_user: u32 = HEX }, s.skip(40));
    }
    if has_clock {
        p.members(fields! { clockid: u32 = CLOCK }, s.skip(44));
    }
    p.members(LATEST, s.skip(48));
}

fn reserved(p: &mut Printer, place: &str, bytes: Bytes) {
    if !bytes.is_zero() {
        p.text(" /* bytes ").text(place).text(": ").hex(bytes.uint()).text(" */");
    }
}

const ATTRIBUTES: Arg = value(|p, addr| {
    const KNOWN: u32 = PERF_ATTR_SIZE_VER7;
    let size = match p.peek(addr, 8).map(|head| head.u32(4)) {
        Some(0) => PERF_ATTR_SIZE_VER0,
        Some(size @ PERF_ATTR_SIZE_VER0..) => size.min(KNOWN),
        _ => return p.address(addr).end(),
    };
    if let Some(attributes) = p.fetch(addr, size as usize) {
        p.record(FIELDS, attributes);
    }
})
.needs(&[Need::loose(PERF_ATTR_SIZE_VER7 as u16), Need::fixed(8).at_exit()]);

/// A kernel that finds the struct too large writes its own size there.
fn size(p: &mut Printer, size: u64) {
    p.choice(&SIZES, size);
    let at_exit = p.peek_exit(p.arg(0), 8).map(|head| head.u32(4));
    if let Some(wanted) = at_exit.filter(|&wanted| u64::from(wanted) != size) {
        p.text(" => ").choice(&SIZES, wanted);
    }
}

fn is_set(p: &Printer, name: &str) -> bool {
    BITS.split(' ').position(|it| it == name).is_some_and(|bit| p.field("bits") >> bit & 1 != 0)
}

fn bit_fields(p: &mut Printer, bits: u64) {
    for (bit, name) in BITS.split(' ').enumerate() {
        match name {
            "_" => {}
            "precise_ip" => {
                let precision = (bits >> bit & 3) as usize;
                p.text(", precise_ip=").number(precision).comment(PRECISIONS[precision]);
            }
            _ if bits >> bit & 1 == 0 && p.is_abbreviated() => {}
            _ => p.text(", ").text(name).text("=").number(bits >> bit & 1).end(),
        }
    }
    if bits >> 38 != 0 {
        p.text(", __reserved_1=").hex(bits >> 38).comment("Bits 63..38");
    }
}

fn config(p: &mut Printer, config: u64) {
    let kind = p.field("type") as u32;
    // The high half of a hardware event is the type of its PMU.
    if matches!(kind, PERF_TYPE_HARDWARE | PERF_TYPE_HW_CACHE) && config >> 32 != 0 {
        p.hex(config >> 32).text("<<32|");
    }
    match kind {
        PERF_TYPE_HARDWARE => p.choice(&HARDWARE, config as u32),
        PERF_TYPE_SOFTWARE => p.choice(&SOFTWARE, config),
        PERF_TYPE_TRACEPOINT => p.number(config),
        PERF_TYPE_HW_CACHE => {
            let [cache, operation, result, unused] = (config as u32).to_le_bytes();
            if unused != 0 {
                p.hex(unused).text("<<24|");
            }
            p.choice(&CACHE_RESULTS, result).text("<<16|");
            p.choice(&CACHE_OPERATIONS, operation).text("<<8|").choice(&CACHES, cache)
        }
        _ => p.hex(config),
    };
}
