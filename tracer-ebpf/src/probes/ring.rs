//! The way out. Nothing here wakes the tracer: it drains in batches, which costs a seventh as much.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::helpers::generated::bpf_ktime_get_ns;
use aya_ebpf::macros::map;
use aya_ebpf::maps::RingBuf;
use tracer_ebpf::wire::{Body, Header, Ids, Kind};

use crate::kernel::{STATE, increment, state};

/// The tracer sets the size.
#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(4096, 0);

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
pub fn send<B: Body + 'static>(ids: Ids, worth: Worth, body: B) {
    send_timed(ids, worth, |_| body);
}

/// The clock is read once the message has its place, so that ring order is nearly time order.
#[inline(always)]
pub fn send_timed<B: Body + 'static>(ids: Ids, worth: Worth, body: impl FnOnce(u64) -> B) {
    match EVENTS.reserve::<Message<B>>(0) {
        Some(mut entry) => {
            let ts = now();
            entry.write(Message { header: header(B::KIND, ids, ts), body: body(ts) });
            entry.submit(QUIETLY);
        }
        None => count_drop(worth),
    }
}

#[inline(always)]
pub fn count_drop(worth: Worth) {
    // SAFETY: only addresses are taken.
    let (all, vital) = unsafe { (&raw mut STATE.dropped, &raw mut STATE.vital_dropped) };
    if worth == Worth::Vital {
        increment(vital);
    }
    increment(all);
}
