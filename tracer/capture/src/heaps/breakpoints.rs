//! Catches the code that adds to an owner, and the code that allocates its blocks, by hardware breakpoints.
//!
//! They write nothing to the program. A hit costs it about 8 us, so each breakpoint switches itself off after a few.

use std::os::fd::{AsRawFd, OwnedFd};

use linux_perf_event_reader::EventRecord;
use perf_event_open_sys::bindings::*;
use perf_event_open_sys::ioctls;
use tracer_record::{HeapSite, Registers, Tid};

use crate::perf_event;
use crate::perf_ring::{PerfRing, layout_of, stack_of};
use crate::ptrace::arch;

const STACK_BYTES: u32 = 12 << 10;
const RING_BYTES: usize = 128 << 10;
/// As many as the ring holds.
const SAMPLES_PER_ROUND: i32 = 10;
/// Allocations come in patterns, with which a prime does not keep step.
const ALLOCATIONS_PER_SAMPLE: u64 = 7;

pub struct Breakpoint {
    event: OwnedFd,
    ring: PerfRing,
    tid: Tid,
    site: HeapSite,
}

pub struct Hit {
    pub tid: Tid,
    pub site: HeapSite,
    pub registers: Registers,
    pub stack: Vec<u8>,
    /// Of an allocation, its size.
    pub first_argument: u64,
}

impl Breakpoint {
    /// `addr` is a length that is written, or a function that allocates. `None` where the kernel refuses.
    pub fn set(tid: Tid, site: HeapSite, addr: u64) -> Option<Self> {
        let mut attributes = perf_event_attr {
            type_: PERF_TYPE_BREAKPOINT,
            sample_type: (PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER).into(),
            sample_regs_user: arch::SAMPLED | 1 << arch::FIRST_ARGUMENT,
            sample_stack_user: STACK_BYTES,
            ..Default::default()
        };
        let (kind, len, period) = match site {
            HeapSite::Allocates => (
                HW_BREAKPOINT_X,
                if cfg!(target_arch = "x86_64") { 8 } else { 4 },
                ALLOCATIONS_PER_SAMPLE,
            ),
            HeapSite::Adds | HeapSite::Holds => (HW_BREAKPOINT_W, 8, 1),
        };
        attributes.bp_type = kind;
        attributes.__bindgen_anon_1.sample_period = period;
        attributes.__bindgen_anon_3.bp_addr = addr;
        attributes.__bindgen_anon_4.bp_len = len;
        attributes.set_disabled(1);
        attributes.set_exclude_kernel(1);
        attributes.set_exclude_hv(1);
        let event = perf_event::open(attributes, tid as i32, -1).ok()?;
        let ring = PerfRing::map(&event, RING_BYTES, layout_of(attributes).ok()?).ok()?;
        let breakpoint = Self { event, ring, tid, site };
        breakpoint.allow(SAMPLES_PER_ROUND);
        Some(breakpoint)
    }

    fn allow(&self, samples: i32) {
        // SAFETY: the descriptor is an open perf event. If its thread has ended, the call only fails.
        unsafe { ioctls::REFRESH(self.event.as_raw_fd(), samples) };
    }

    /// Takes its hits, and allows as many again.
    pub fn collect(&mut self, hits: &mut Vec<Hit>) {
        let (before, tid, site) = (hits.len(), self.tid, self.site);
        self.ring.drain(|record| {
            if let Ok(EventRecord::Sample(sample)) = record.parse()
                && let Some((registers, stack)) = stack_of(&sample)
            {
                let first_argument =
                    sample.user_regs.and_then(|it| it.get(arch::FIRST_ARGUMENT)).unwrap_or(0);
                hits.push(Hit { tid, site, registers, stack, first_argument });
            }
        });
        if hits.len() > before {
            self.allow((hits.len() - before) as i32);
        }
    }
}
