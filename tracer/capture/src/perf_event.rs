//! Opening perf events, which both backends do.

use std::os::fd::{FromRawFd, OwnedFd};

use nix::errno::Errno;
use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_CPU_CLOCK, PERF_COUNT_SW_PAGE_FAULTS, PERF_FLAG_FD_CLOEXEC, PERF_TYPE_SOFTWARE,
    perf_event_attr,
};

/// `tid` is -1 for every task on `cpu`, and `cpu` is -1 for every CPU that `tid` runs on.
pub fn open(mut attributes: perf_event_attr, tid: i32, cpu: i32) -> nix::Result<OwnedFd> {
    attributes.size = size_of::<perf_event_attr>() as u32;
    // SAFETY: the pointer is to a whole `perf_event_attr`.
    let fd = unsafe {
        perf_event_open_sys::perf_event_open(
            &mut attributes,
            tid,
            cpu,
            -1,
            PERF_FLAG_FD_CLOEXEC.into(),
        )
    };
    // SAFETY: a result that is no error is a new descriptor, which has no other owner.
    Errno::result(fd).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

/// An event that fires `rate` times in each second on a CPU. It needs no hardware counter.
pub fn timer(rate: u32) -> perf_event_attr {
    software(PERF_COUNT_SW_CPU_CLOCK, 1_000_000_000 / u64::from(rate.max(1)))
}

pub fn every_page_fault() -> perf_event_attr {
    software(PERF_COUNT_SW_PAGE_FAULTS, 1)
}

fn software(counter: u32, period: u64) -> perf_event_attr {
    let mut attributes =
        perf_event_attr { type_: PERF_TYPE_SOFTWARE, config: counter.into(), ..Default::default() };
    attributes.__bindgen_anon_1.sample_period = period;
    attributes
}
