//! Tells the tracer which CPUs need their [sample timer](tracer_ebpf::timers).

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_RB_FORCE_WAKEUP};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, RingBuf};
use tracer_ebpf::timers::TimerSlot;

use crate::kernel::{store, volatile};

/// The tracer makes this one for each possible CPU, and maps it.
#[map]
static TIMER_SLOTS: Array<TimerSlot> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Its messages say nothing. They only wake the tracer, which then looks at the slots.
#[map]
static DOORBELL: RingBuf = RingBuf::with_byte_size(4096, 0);

#[inline(always)]
fn slot(cpu: u32) -> Option<&'static mut TimerSlot> {
    // SAFETY: map values live as long as the program, and any bytes are a `TimerSlot`.
    TIMER_SLOTS.get_ptr_mut(cpu).map(|slot| unsafe { &mut *slot })
}

/// A traced thread has come to this CPU or left it, or has been found there.
#[inline(never)]
pub fn set_occupied(cpu: u32, is_occupied: bool) -> u32 {
    if let Some(slot) = slot(cpu) {
        store(&mut slot.is_occupied, is_occupied.into());
        ask_for_timer(slot);
    }
    0
}

/// A traced thread has been woken, and will most likely run on this CPU.
#[inline(never)]
pub fn expect_thread(cpu: u32) -> u32 {
    if let Some(slot) = slot(cpu) {
        ask_for_timer(slot);
    }
    0
}

#[inline(always)]
pub fn fired(cpu: u32, is_occupied: bool) {
    if let Some(slot) = slot(cpu) {
        store(&mut slot.is_occupied, is_occupied.into());
        let firings = volatile(&slot.firings).wrapping_add(1);
        store(&mut slot.firings, firings);
    }
}

/// It writes only what has changed, since a waker on another CPU would take the cache line away.
#[inline(always)]
fn ask_for_timer(slot: &mut TimerSlot) {
    if volatile(&slot.was_used) == 0 {
        store(&mut slot.was_used, 1);
    }
    if volatile(&slot.is_on) == 0 {
        store(&mut slot.is_on, 1);
        // A full ring has woken the tracer already.
        let _ = DOORBELL.output::<u64>(0, BPF_RB_FORCE_WAKEUP.into());
    }
}
