//! The way out. Nothing here wakes the tracer: it drains in batches, which costs a seventh as much.
//!
//! CPUs that share a ring pass its lock's cache line back and forth, so there are several, and the
//! tracer merges them by time. That keeps a cause before its effect as long as every message's time
//! is read before it takes its place in a ring.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE};
use aya_ebpf::helpers::generated::{bpf_get_smp_processor_id, bpf_ktime_get_ns};
use aya_ebpf::macros::map;
use aya_ebpf::maps::RingBuf;
use tracer_ebpf::budget::SAMPLE_STACK;
use tracer_ebpf::config::MAX_RINGS;
use tracer_ebpf::wire::{Body, Header, Ids, Kind};

use crate::kernel::{count, state, volatile};

macro_rules! rings {
    ($($name:ident)*) => {
        $(#[map] static $name: RingBuf = RingBuf::with_byte_size(4096, 0);)*

        #[inline(always)]
        fn rings() -> [&'static RingBuf; MAX_RINGS] {
            [$(&$name),*]
        }
    };
}

// The tracer sets their sizes. An array of maps would cost an RCU grace period for each at start-up.
rings!(RING0 RING1 RING2 RING3 RING4 RING5 RING6 RING7);

/// How many are in use, a power of two. The loader fills it in.
#[unsafe(no_mangle)]
static RING_COUNT: u32 = 1;

pub const QUIETLY: u64 = BPF_RB_NO_WAKEUP as u64;

#[repr(C)]
pub struct Message<B> {
    pub header: Header,
    pub body: B,
}

/// Whether the model's roles survive the loss of a message.
#[derive(Clone, Copy, PartialEq)]
pub enum Worth {
    Plain,
    Vital,
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn header(kind: Kind, ids: Ids, ts: u64) -> Header {
    Header {
        ts,
        ids,
        dropped: state!(dropped) as u32,
        vital_dropped: state!(vital_dropped) as u16,
        kind,
    }
}

#[inline(always)]
fn own_ring() -> &'static RingBuf {
    let [a, b, c, d, e, f, g, h] = rings();
    // SAFETY: the helper has no preconditions.
    let own = unsafe { bpf_get_smp_processor_id() } & (volatile(&RING_COUNT) - 1);
    // The verifier takes a map only from a constant, never from a table.
    let pick = |bit: u32, even, odd| if own & bit == 0 { even } else { odd };
    pick(4, pick(2, pick(1, a, b), pick(1, c, d)), pick(2, pick(1, e, f), pick(1, g, h)))
}

/// Whether this CPU's ring would be at least half empty even with the largest sample in it.
#[inline(never)]
pub fn is_half_empty() -> bool {
    let ring = own_ring();
    ring.query(BPF_RB_AVAIL_DATA.into()) + u64::from(SAMPLE_STACK)
        < ring.query(BPF_RB_RING_SIZE.into()) / 2
}

/// Tries this CPU's ring and then the others, so that one busy thread has the whole buffer.
#[inline(always)]
pub fn find_room<T>(worth: Worth, attempt: impl Fn(&RingBuf) -> Option<T>) -> Option<T> {
    let [a, b, c, d, e, f, g, h] = rings();
    let count = volatile(&RING_COUNT);
    let spare = |index, ring| if index < count { attempt(ring) } else { None };
    let found = attempt(own_ring())
        .or_else(|| spare(0, a).or_else(|| spare(1, b)))
        .or_else(|| spare(2, c).or_else(|| spare(3, d)))
        .or_else(|| spare(4, e).or_else(|| spare(5, f)))
        .or_else(|| spare(6, g).or_else(|| spare(7, h)));
    if found.is_none() {
        count_drop(worth);
    }
    found
}

#[inline(always)]
pub fn send<B: Body + 'static>(ids: Ids, worth: Worth, body: B) {
    send_at(now(), ids, worth, body);
}

#[inline(always)]
pub fn send_at<B: Body + 'static>(ts: u64, ids: Ids, worth: Worth, body: B) {
    if let Some(mut entry) = find_room(worth, |ring| ring.reserve::<Message<B>>(0)) {
        entry.write(Message { header: header(B::KIND, ids, ts), body });
        entry.submit(QUIETLY);
    }
}

#[inline(always)]
pub fn count_drop(worth: Worth) {
    if worth == Worth::Vital {
        count!(vital_dropped);
    }
    count!(dropped);
}
