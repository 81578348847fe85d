//! Context switches and page faults from perf's per-task records, which need no privileges.
//!
//! An event that children inherit can have a ring only if it is bound to a CPU. So there is an
//! event for each thread that we start with and each CPU, and all of a CPU's share one ring.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{SysconfVar, sysconf};
use perf_event_open_sys::bindings::*;
use perf_event_open_sys::{ioctls, perf_event_open};

use crate::record::{PAGE, Pid, Tid};

/// What any user may lock for each CPU, by default. A flood of faults wants more, if we may.
const RING_BYTES: usize = 512 * 1024;
const FAULT_RING_BYTES: usize = 4 * 1024 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EventKind {
    In,
    Out { preempted: bool },
    Fault { addr: u64, major: bool },
    Lost { count: u64 },
}

#[derive(Clone, Copy)]
pub struct Event {
    /// `CLOCK_MONOTONIC`
    pub time: u64,
    pub pid: Pid,
    pub tid: Tid,
    pub cpu: u16,
    pub what: EventKind,
}

pub struct Perf {
    rings: Vec<Ring>,
    events: Vec<OwnedFd>,
    pub switches: bool,
    pub faults: bool,
}

/// Major faults have rings of their own, since a sample does not say which kind it is.
struct Ring {
    map: MmapRaw,
    owner: OwnedFd,
    cpu: u16,
    major: bool,
}

impl Perf {
    pub fn open(tids: &[Tid], switches: bool, faults: bool) -> io::Result<Self> {
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
        let cpus = sysconf(SysconfVar::_NPROCESSORS_CONF)?.unwrap_or(1) as u16;
        let mut perf = Self { rings: Vec::new(), events: Vec::new(), switches, faults };
        for cpu in 0..cpus {
            if faults {
                perf.watch(
                    tids,
                    cpu,
                    attributes(PERF_COUNT_SW_PAGE_FAULTS_MAJ, false),
                    RING_BYTES / 8,
                )?;
                perf.watch(
                    tids,
                    cpu,
                    attributes(PERF_COUNT_SW_PAGE_FAULTS_MIN, switches),
                    FAULT_RING_BYTES,
                )?;
            } else {
                perf.watch(tids, cpu, attributes(PERF_COUNT_SW_DUMMY, switches), RING_BYTES)?;
            }
        }
        Ok(perf)
    }

    fn watch(
        &mut self,
        tids: &[Tid],
        cpu: u16,
        mut attributes: perf_event_attr,
        bytes: usize,
    ) -> io::Result<()> {
        let mut ring: Option<Ring> = None;
        for &tid in tids {
            // SAFETY: the pointer is to a whole `perf_event_attr`.
            let opened = unsafe {
                perf_event_open(
                    &mut attributes,
                    tid as i32,
                    cpu.into(),
                    -1,
                    PERF_FLAG_FD_CLOEXEC.into(),
                )
            };
            let event = match Errno::result(opened) {
                // SAFETY: the descriptor is new, so it has no other owner.
                Ok(fd) => unsafe { OwnedFd::from_raw_fd(fd) },
                // The thread has exited, or the CPU is offline.
                Err(Errno::ESRCH | Errno::ENODEV) => continue,
                Err(errno) => return Err(errno.into()),
            };
            if let Some(ring) = &ring {
                // SAFETY: both descriptors are open perf events.
                Errno::result(unsafe {
                    ioctls::SET_OUTPUT(event.as_raw_fd(), ring.owner.as_raw_fd())
                })?;
                self.events.push(event);
            } else {
                let major = attributes.config == u64::from(PERF_COUNT_SW_PAGE_FAULTS_MAJ);
                ring = Some(Ring { map: map_largest(&event, bytes)?, owner: event, cpu, major });
            }
        }
        self.rings.extend(ring);
        Ok(())
    }

    /// Hands over what the rings hold. It is in order for each CPU, but not across them.
    pub fn drain(&mut self, mut take: impl FnMut(Event)) {
        for ring in &mut self.rings {
            ring.drain(&mut take);
        }
    }
}

fn attributes(counter: u32, switches: bool) -> perf_event_attr {
    let mut attributes = perf_event_attr {
        type_: PERF_TYPE_SOFTWARE,
        size: size_of::<perf_event_attr>() as u32,
        config: counter.into(),
        sample_type: (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR).into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attributes.__bindgen_anon_1.sample_period = 1;
    attributes.set_inherit(1);
    attributes.set_exclude_kernel(1);
    attributes.set_exclude_hv(1);
    attributes.set_sample_id_all(1);
    attributes.set_use_clockid(1);
    attributes.set_context_switch(switches.into());
    attributes
}

/// Halves the ring until it fits what we may lock.
fn map_largest(event: &OwnedFd, bytes: usize) -> io::Result<MmapRaw> {
    match MmapOptions::new().len(PAGE as usize + bytes).map_raw(event) {
        Err(_) if bytes > PAGE as usize => map_largest(event, bytes / 2),
        result => result,
    }
}

impl Ring {
    fn drain(&mut self, take: &mut impl FnMut(Event)) {
        let control = self.map.as_mut_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: the map begins with this page, and the kernel accesses these two words atomically.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*control).data_head),
                AtomicU64::from_ptr(&raw mut (*control).data_tail),
            )
        };
        let (end, mut at) = (head.load(Ordering::Acquire), tail.load(Ordering::Relaxed));
        while at < end {
            let word = |index: u64| self.word(at + index * 8);
            let (kind, misc, size) = (word(0) as u32, (word(0) >> 32) as u16 as u32, word(0) >> 48);
            let what = match kind {
                PERF_RECORD_SWITCH if misc & PERF_RECORD_MISC_SWITCH_OUT == 0 => {
                    Some((1, EventKind::In))
                }
                PERF_RECORD_SWITCH => Some((
                    1,
                    EventKind::Out { preempted: misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0 },
                )),
                PERF_RECORD_SAMPLE => {
                    Some((1, EventKind::Fault { addr: word(3), major: self.major }))
                }
                PERF_RECORD_LOST => Some((3, EventKind::Lost { count: word(2) })),
                _ => None,
            };
            // In each kind of record, the time follows the ids.
            if let Some((ids, what)) = what {
                let (pid, tid) = (word(ids) as Pid, (word(ids) >> 32) as Tid);
                take(Event { time: word(ids + 1), pid, tid, cpu: self.cpu, what });
            }
            at += size.max(8);
        }
        tail.store(end, Ordering::Release);
    }

    /// Records are made of aligned words, so a word never wraps round the end.
    fn word(&self, position: u64) -> u64 {
        let offset = position as usize & (self.map.len() - PAGE as usize - 1);
        // SAFETY: the offset is within the map, and the kernel leaves unread records alone.
        unsafe { self.map.as_ptr().add(PAGE as usize + offset).cast::<u64>().read() }
    }
}
