//! The eBPF programs. They copy facts into a ring buffer and leave all meaning to the tracer.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod adopt;
mod arch;
mod areas;
mod async_tasks;
mod bursts;
mod call_folds;
mod capture;
mod code;
mod confinement;
mod details;
mod exchanges;
mod exec;
mod faults;
mod glimpses;
mod hooks;
mod inspect;
mod io_uring;
mod kernel;
mod lifecycle;
mod light;
mod misses;
mod notes;
mod path;
mod peak;
mod pieces;
mod polls;
mod ring;
mod samples;
mod sched;
mod scratch;
mod signals;
mod sockets;
mod stack;
mod syscalls;
mod task;
mod timers;
mod traced;
mod whole_calls;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}
