//! The perf events that take samples: a timer, and page faults.
//!
//! Each is bound to a CPU, whatever task is there. A timer that followed the traced threads would have
//! to be set anew at each of their context switches, which costs a virtual machine microseconds, and
//! would never fire in a thread that is briefer than its period. Instead each CPU's timer runs only
//! [while that CPU is in use](tracer_ebpf::timers).
//!
//! Calls are sampled too, as they return: all while they are few, and past about 500 a second on a CPU
//! [one for many](tracer_ebpf::budget). One of 66 ms is certain. Opens and mappings, spawns, and
//! sleeps outside a traced call each have a budget of their own, so that a flood of other calls does
//! not hide them. A sleep that goes on is sampled after 100 ms, and on attaching. While the kernel's
//! buffer is half full, samples keep only their innermost frame and count as cut, so that they cost no
//! events.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use perf_event_open_sys::bindings::perf_event_attr;
use perf_event_open_sys::ioctls;
use tracer_ebpf::timers::TimerSlot;
use tracer_record::Nanos;
use tracer_syscall::abi::host_page;

use super::ring::Ring;
use crate::{TICK, perf_event};

/// A timer that has not fired for this many periods, and a few ticks, has been stopped by the kernel.
const SILENT_PERIODS: u64 = 4;

/// The program runs whenever `event` fires on any CPU, until the events are closed.
pub fn attach(program: BorrowedFd<'_>, event: perf_event_attr) -> Result<Vec<OwnedFd>> {
    let events = online_cpus()?.into_iter().map(|cpu| attach_on(cpu, program, event));
    events.collect::<nix::Result<_>>().context("perf refuses an event")
}

fn online_cpus() -> Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(_, error)| error).context("cannot list the CPUs")
}

fn attach_on(cpu: u32, program: BorrowedFd<'_>, event: perf_event_attr) -> nix::Result<OwnedFd> {
    let event = perf_event::open(event, -1, cpu as i32)?;
    // SAFETY: both descriptors are open, and the request takes no pointer.
    Errno::result(unsafe { ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32) })?;
    Ok(event)
}

/// The probes' side of the timers, which lasts from one trace to the next.
pub struct TimerSlots {
    slots: MmapRaw,
    cpus: usize,
    doorbell: Ring,
    doorbell_fd: OwnedFd,
}

impl TimerSlots {
    pub fn map(slots: BorrowedFd<'_>, cpus: usize, doorbell: BorrowedFd<'_>) -> Result<Self> {
        let slots = MmapOptions::new().len(cpus * size_of::<TimerSlot>()).map_raw(&slots);
        Ok(Self {
            slots: slots.context("cannot map the probes' table of CPUs")?,
            cpus,
            doorbell: Ring::map(doorbell, host_page() as usize)?,
            doorbell_fd: doorbell.try_clone_to_owned()?,
        })
    }

    /// A descriptor that becomes readable when a CPU needs its timer.
    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.doorbell_fd.as_fd()
    }

    /// The fields of a [`TimerSlot`], in their order.
    fn of(&self, cpu: usize) -> &[AtomicU32; 4] {
        assert!(cpu < self.cpus);
        // SAFETY: the slot is mapped and aligned, and the probes write its words whole.
        unsafe { &*self.slots.as_ptr().cast::<TimerSlot>().add(cpu).cast() }
    }

    fn clear(&self) {
        for word in (0..self.cpus).flat_map(|cpu| self.of(cpu)) {
            word.store(0, Ordering::Relaxed);
        }
    }
}

pub struct Samplers {
    rate: u32,
    timer_program: OwnedFd,
    fault_program: OwnedFd,
    /// The events of each CPU, by its number. One that was offline gets its events when a traced thread
    /// first runs there.
    cpus: Vec<Option<CpuEvents>>,
    next_review: Nanos,
}

struct CpuEvents {
    timer: OwnedFd,
    _faults: OwnedFd,
    /// While the timer runs: its count of firings, and since when that has been so.
    running: Option<(u32, Nanos)>,
}

impl Samplers {
    /// Opens the events. Call this before any process is traced.
    pub fn start(programs: [BorrowedFd<'_>; 2], rate: u32, slots: &TimerSlots) -> Result<Self> {
        let [timer_program, fault_program] = programs.map(|program| program.try_clone_to_owned());
        let mut samplers = Self {
            rate,
            timer_program: timer_program?,
            fault_program: fault_program?,
            cpus: (0..slots.cpus).map(|_| None).collect(),
            next_review: 0,
        };
        slots.clear();
        for cpu in
            online_cpus()?.into_iter().map(|cpu| cpu as usize).filter(|&cpu| cpu < slots.cpus)
        {
            samplers.cpus[cpu] = Some(samplers.open(cpu).context("perf refuses an event")?);
        }
        Ok(samplers)
    }

    fn open(&self, cpu: usize) -> nix::Result<CpuEvents> {
        let (mut timer, faults) = (perf_event::timer(self.rate), perf_event::every_page_fault());
        timer.set_disabled(1);
        Ok(CpuEvents {
            timer: attach_on(cpu as u32, self.timer_program.as_fd(), timer)?,
            _faults: attach_on(cpu as u32, self.fault_program.as_fd(), faults)?,
            running: None,
        })
    }

    /// Starts the timers that are wanted. Once a tick it also stops those that were not.
    pub fn adjust(&mut self, slots: &mut TimerSlots, now: Nanos) {
        let (has_rung, is_due) = (slots.doorbell.discard(), now >= self.next_review);
        if !has_rung && !is_due {
            return;
        }
        if is_due {
            self.next_review = now + TICK;
        }
        let patience = SILENT_PERIODS * (1_000_000_000 / u64::from(self.rate) + TICK);
        for cpu in 0..self.cpus.len() {
            let [is_occupied, was_used, is_on, firings] = slots.of(cpu);
            let is_set = |word: &AtomicU32| word.load(Ordering::SeqCst) != 0;
            let firings = firings.load(Ordering::Relaxed);
            let running = self.cpus[cpu].as_ref().and_then(|events| events.running);
            let is_idle = || !is_set(is_occupied) && !is_set(was_used);
            if is_due && running.is_some() && is_idle() {
                // A thread that comes after this store rings the bell, and one that came before is seen below.
                is_on.store(0, Ordering::SeqCst);
            }
            let is_wanted = is_set(is_on) || !is_idle();
            if is_due && running.is_some() {
                was_used.store(0, Ordering::SeqCst);
            }
            let is_silent =
                running.is_some_and(|(old, since)| old == firings && now - since > patience);
            if is_wanted && (is_silent || self.cpus[cpu].is_none()) {
                self.cpus[cpu] = self.open(cpu).ok();
            }
            if let Some(events) = &mut self.cpus[cpu] {
                events.run_timer(is_wanted, firings, now);
            }
        }
    }
}

impl CpuEvents {
    /// A timer that is started again goes on with what was left of its period, so no sample is favoured.
    fn run_timer(&mut self, is_wanted: bool, firings: u32, now: Nanos) {
        if is_wanted != self.running.is_some() {
            let switch = if is_wanted { ioctls::ENABLE } else { ioctls::DISABLE };
            // SAFETY: the descriptor is an open perf event, and the request takes no pointer.
            unsafe { switch(self.timer.as_raw_fd(), 0) };
        }
        let unchanged = self.running.filter(|&(old, _)| old == firings);
        self.running = is_wanted.then(|| unchanged.unwrap_or((firings, now)));
    }
}
