//! What every probe builds on: kernel memory, loops, settings and shared state.

use core::arch::asm;
use core::ffi::c_void;
use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::{bpf_loop, bpf_probe_read_kernel};
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use tracer_ebpf::config::{Control, Layout, State};
use zerocopy::FromBytes;

#[unsafe(no_mangle)]
pub static LAYOUT: Layout = Layout::UNSET;

#[unsafe(no_mangle)]
pub static mut STATE: State = State {
    dropped: 0,
    vital_dropped: 0,
    ending: 0,
    ended: 0,
    burst_calls: 0,
    open_turns: 0,
    namespace: 0,
    level: 0,
    miss_counters: [0; _],
};

#[map]
static CONTROL: Array<Control> = Array::with_max_entries(1, 0);

/// One field of [`LAYOUT`]. The loader fills it in, so it is a constant to the verifier only.
macro_rules! offset {
    ($field:ident) => {
        u64::from($crate::kernel::volatile(&$crate::kernel::LAYOUT.$field))
    };
}
pub(crate) use offset;

/// One field of [`STATE`].
macro_rules! state {
    ($field:ident) => {{
        // SAFETY: aligned words of a static; other CPUs change them only by whole stores or atomically.
        unsafe { (&raw const $crate::kernel::STATE.$field).read_volatile() }
    }};
}
pub(crate) use state;

/// Adds one, or another change, to a field of [`STATE`].
macro_rules! count {
    ($field:ident) => {
        $crate::kernel::count!($field, 1)
    };
    ($field:ident, $change:expr) => {{
        // SAFETY: only the address is taken.
        $crate::kernel::add_atomically(unsafe { &raw mut $crate::kernel::STATE.$field }, $change)
    }};
}
pub(crate) use count;

#[inline(always)]
pub fn volatile<T: Copy>(value: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(value) }
}

#[inline(always)]
pub fn store<T: Copy>(place: &mut T, value: T) {
    // SAFETY: a mutable reference is valid for writes.
    unsafe { core::ptr::write_volatile(place, value) }
}

#[inline(always)]
pub fn control() -> Control {
    CONTROL.get(0).copied().unwrap_or_default()
}

/// Reads kernel memory, and yields zeros where that fails.
#[inline(always)]
pub fn read<T: FromBytes>(addr: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper fills all of `value`, with zeros on a fault, and any bytes are a `T`.
    unsafe {
        bpf_probe_read_kernel(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            addr as *const c_void,
        );
        value.assume_init()
    }
}

/// Reads a member of a struct that the verifier knows the type of, with no helper call.
#[inline(always)]
pub fn load<T: FromBytes>(typed: u64, offset: u64) -> T {
    // SAFETY: the verifier admits the program only if this is a member of the pointer's BTF type.
    unsafe { (typed.wrapping_add(offset) as *const T).read_volatile() }
}

/// A pointer as a plain number, which the verifier lets us compare and add to.
#[inline(always)]
pub fn untyped(pointer: u64) -> u64 {
    read(&raw const pointer as u64)
}

/// Hides a value from the optimiser, so that a bounds check stays where the verifier needs it.
#[inline(always)]
pub fn opaque(mut value: u64) -> u64 {
    // SAFETY: the block is empty.
    unsafe { asm!("/* {0} */", inout(reg) value, options(nomem, nostack)) };
    value
}

/// Bounds a value within one register. The compiler may spill a value before its own check of it, and
/// the verifier of Linux 6.1 then knows nothing of the copy.
#[inline(always)]
pub fn at_most<const MOST: usize>(mut value: u64) -> u64 {
    // SAFETY: the block changes only `value`.
    unsafe {
        asm!("if {0} <= {1} goto +1", "{0} = {1}", inout(reg) value, const MOST, options(nomem, nostack))
    };
    value
}

#[inline(always)]
pub fn add_atomically(counter: *mut u64, change: i64) {
    // SAFETY: the verifier checks that `counter` is an aligned word in a map.
    unsafe {
        asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) counter, in(reg) change, options(nostack))
    };
}

/// Calls `body` with 0, 1, 2 ... until it returns false. The verifier walks the body once, not
/// once a turn, so whatever changes between turns must live in a map.
#[inline(always)]
pub fn repeat<F: FnMut(u32) -> bool>(times: u32, mut body: F) {
    extern "C" fn turn<F: FnMut(u32) -> bool>(index: u64, body: &mut F) -> u64 {
        if body(index as u32) { 0 } else { opaque(1) }
    }
    // SAFETY: the kernel calls `turn` with the pointer to `body`, and only until this returns.
    unsafe { bpf_loop(times, turn::<F> as *mut c_void, (&raw mut body).cast(), 0) };
}
