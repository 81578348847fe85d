//! Context switches, page faults and CPU samples from perf's per-task records, which need no privileges.
//!
//! An event that children inherit can have a ring only if it is bound to a CPU. So there is an
//! event for each thread that we start with and each CPU, and all of a CPU's share one ring.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use byteorder::NativeEndian;
use linux_perf_event_reader::{
    ContextSwitchRecord, Endianness, EventRecord, PerfEventAttr, PerfEventHeader, RawData,
    RawEventRecord, RecordParseInfo, RecordType, TaskWasPreempted,
};
use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{SysconfVar, sysconf};
use perf_event_open_sys::bindings::*;
use perf_event_open_sys::ioctls;
use tracer_procfs as procfs;
use tracer_record::{Pid, Registers, Tid};
use tracer_syscall::abi::host_page;

use super::arch as tracee;
use crate::perf_event;

/// The size of each CPU's ring for a flood of faults or stacks, and for switches alone.
const FLOOD_RING_BYTES: usize = 4 * 1024 * 1024;
const SWITCH_RING_BYTES: usize = 512 * 1024;
/// A sample takes this much of its ring, however little the stack holds.
const SAMPLED_STACK: u32 = 32 * 1024;

#[derive(Clone, PartialEq, Eq)]
pub enum EventKind {
    In,
    Out { preempted: bool },
    Fault { addr: u64, major: bool },
    Lost { count: u64 },
    Sample { registers: Registers, stack: Vec<u8> },
    SamplesLost { count: u64 },
}

pub struct Event {
    /// `CLOCK_MONOTONIC`
    pub time: u64,
    pub pid: Pid,
    pub tid: Tid,
    pub cpu: u16,
    pub what: EventKind,
}

/// The events of one counter, on every CPU. Each counter has rings of its own, since a sample does
/// not say which it is of.
struct Counter {
    config: u32,
    layout: RecordParseInfo,
    /// How many times smaller than a flood's its rings are, and the most that they need.
    divisor: usize,
    most_bytes: usize,
    /// For each CPU, the event that will own the ring, and the others.
    events: Vec<(u16, OwnedFd, Vec<OwnedFd>)>,
}

/// Events that are open, and have no rings yet.
#[derive(Default)]
pub struct Counters {
    counters: Vec<Counter>,
    switches: bool,
    faults: bool,
    samples: bool,
}

pub struct Perf {
    rings: Vec<Ring>,
    _counters: Vec<Counter>,
    pub switches: bool,
    pub faults: bool,
    pub samples: bool,
}

struct Ring {
    map: MmapRaw,
    cpu: u16,
    counter: u32,
    layout: RecordParseInfo,
}

impl Counters {
    pub fn watch_switches_and_faults(
        &mut self,
        tids: &[Tid],
        switches: bool,
        faults: bool,
    ) -> io::Result<()> {
        if faults {
            let major = attributes(PERF_COUNT_SW_PAGE_FAULTS_MAJ, false);
            let minor = attributes(PERF_COUNT_SW_PAGE_FAULTS_MIN, switches);
            let major = Counter::open(tids, major, 16, SWITCH_RING_BYTES / 8)?;
            self.counters.extend([major, Counter::open(tids, minor, 2, FLOOD_RING_BYTES)?]);
        } else {
            let dummy = attributes(PERF_COUNT_SW_DUMMY, switches);
            self.counters.push(Counter::open(tids, dummy, 2, SWITCH_RING_BYTES)?);
        }
        self.switches = switches;
        self.faults = faults;
        Ok(())
    }

    pub fn take_samples(&mut self, tids: &[Tid], rate: u32) -> io::Result<()> {
        let mut timer = for_traced_threads(perf_event::timer(rate));
        timer.sample_type |= u64::from(PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER);
        timer.sample_regs_user = tracee::SAMPLED;
        timer.sample_stack_user = SAMPLED_STACK;
        self.counters.push(Counter::open(tids, timer, 1, FLOOD_RING_BYTES)?);
        self.samples = true;
        Ok(())
    }

    /// All rings come out of one allowance of locked memory. So they are halved together until they
    /// fit, or the first CPUs would leave the last ones nothing.
    pub fn map(self) -> io::Result<Option<Perf>> {
        let Self { counters, switches, faults, samples } = self;
        if counters.is_empty() {
            return Ok(None);
        }
        let mut flood_bytes = 2 * FLOOD_RING_BYTES;
        let rings = loop {
            match counters.iter().flat_map(|counter| counter.map(flood_bytes)).collect() {
                Ok(rings) => break rings,
                Err(error) if flood_bytes <= 2 * SAMPLED_STACK as usize => return Err(error),
                Err(_) => flood_bytes /= 2,
            }
        };
        for (_, owner, others) in counters.iter().flat_map(|counter| &counter.events) {
            for event in others {
                // SAFETY: both descriptors are open perf events.
                Errno::result(unsafe { ioctls::SET_OUTPUT(event.as_raw_fd(), owner.as_raw_fd()) })?;
            }
        }
        Ok(Some(Perf { rings, _counters: counters, switches, faults, samples }))
    }
}

impl Counter {
    fn open(
        tids: &[Tid],
        attributes: perf_event_attr,
        divisor: usize,
        most_bytes: usize,
    ) -> io::Result<Self> {
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
        // A thread's event opens on an offline CPU too, but that CPU brings no allowance for its ring.
        let offline = procfs::offline_cpus();
        let cpus = 0..sysconf(SysconfVar::_NPROCESSORS_CONF)?.unwrap_or(1) as u16;
        let mut events = Vec::new();
        for cpu in cpus.filter(|&cpu| !offline.iter().any(|range| range.contains(&cpu.into()))) {
            let opened =
                tids.iter().map(|&tid| perf_event::open(attributes, tid as i32, cpu.into()));
            // The thread has exited, or the CPU has gone.
            let opened = opened.filter(|event| !matches!(event, Err(Errno::ESRCH | Errno::ENODEV)));
            let mut opened: Vec<_> = opened.collect::<nix::Result<_>>()?;
            events.extend(opened.pop().map(|owner| (cpu, owner, opened)));
        }
        Ok(Self {
            config: attributes.config as u32,
            layout: layout_of(attributes)?,
            divisor,
            most_bytes,
            events,
        })
    }

    fn map(&self, flood_bytes: usize) -> impl Iterator<Item = io::Result<Ring>> {
        let page = host_page() as usize;
        let bytes = (flood_bytes / self.divisor).min(self.most_bytes).max(page);
        self.events.iter().map(move |(cpu, owner, _)| {
            let map = MmapOptions::new().len(page + bytes).map_raw(owner)?;
            Ok(Ring { map, cpu: *cpu, counter: self.config, layout: self.layout })
        })
    }
}

impl Perf {
    /// Hands over what the rings hold. It is in order for each CPU, but not across them.
    pub fn drain(&mut self, mut take: impl FnMut(Event)) {
        for ring in &mut self.rings {
            ring.drain(&mut take);
        }
    }
}

fn attributes(counter: u32, switches: bool) -> perf_event_attr {
    let counter =
        perf_event_attr { type_: PERF_TYPE_SOFTWARE, config: counter.into(), ..Default::default() };
    let mut attributes = for_traced_threads(counter);
    attributes.sample_type |= u64::from(PERF_SAMPLE_ADDR);
    attributes.__bindgen_anon_1.sample_period = 1;
    attributes.set_context_switch(switches.into());
    attributes
}

/// An ordinary user may watch only user code. In the kernel we would mostly see our own stops anyway.
fn for_traced_threads(mut attributes: perf_event_attr) -> perf_event_attr {
    attributes.sample_type = (PERF_SAMPLE_TID | PERF_SAMPLE_TIME).into();
    attributes.clockid = libc::CLOCK_MONOTONIC;
    attributes.set_inherit(1);
    attributes.set_exclude_kernel(1);
    attributes.set_exclude_hv(1);
    attributes.set_sample_id_all(1);
    attributes.set_use_clockid(1);
    attributes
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
        let (end, at) = (head.load(Ordering::Acquire), tail.load(Ordering::Relaxed));
        let page = host_page() as usize;
        let size = self.map.len() - page;
        let (start, unread) = (at as usize & (size - 1), ((end - at) as usize).min(size));
        let before_wrap = unread.min(size - start);
        // SAFETY: both ranges lie in the map's data pages, and the kernel leaves unread records alone.
        let mut records = unsafe {
            let data = self.map.as_ptr().add(page);
            RawData::Split(
                std::slice::from_raw_parts(data.add(start), before_wrap),
                std::slice::from_raw_parts(data, unread - before_wrap),
            )
        };
        while let Ok(record) = self.next_record(&mut records) {
            self.event(&record).into_iter().for_each(&mut *take);
        }
        tail.store(end, Ordering::Release);
    }

    fn next_record<'a>(&self, records: &mut RawData<'a>) -> io::Result<RawEventRecord<'a>> {
        let header = records.split_off_prefix(PerfEventHeader::STRUCT_SIZE)?;
        let header = PerfEventHeader::parse::<_, NativeEndian>(&*header.as_slice())?;
        let len = usize::from(header.size).saturating_sub(PerfEventHeader::STRUCT_SIZE);
        let body = records.split_off_prefix(len)?;
        Ok(RawEventRecord::new(RecordType(header.type_), header.misc, body, self.layout))
    }

    fn event(&self, record: &RawEventRecord<'_>) -> Option<Event> {
        let is_timer = self.counter == PERF_COUNT_SW_CPU_CLOCK;
        let what = match record.parse().ok()? {
            EventRecord::ContextSwitch(ContextSwitchRecord::In { .. }) => EventKind::In,
            EventRecord::ContextSwitch(ContextSwitchRecord::Out { preempted, .. }) => {
                EventKind::Out { preempted: preempted == TaskWasPreempted::Yes }
            }
            EventRecord::Sample(sample) if is_timer => {
                let (registers, (room, filled)) = sample.user_regs.zip(sample.user_stack)?;
                let registers = tracee::sampled(|number| registers.get(number).unwrap_or(0));
                let stack = room.get(0..room.len().min(filled as usize))?.as_slice().into_owned();
                EventKind::Sample { registers, stack }
            }
            EventRecord::Sample(sample) => {
                let major = self.counter == PERF_COUNT_SW_PAGE_FAULTS_MAJ;
                EventKind::Fault { addr: sample.addr?, major }
            }
            EventRecord::Lost(lost) if is_timer => EventKind::SamplesLost { count: lost.count },
            EventRecord::Lost(lost) => EventKind::Lost { count: lost.count },
            _ => return None,
        };
        let common = record.common_data().ok()?;
        let (pid, tid) = (common.pid? as Pid, common.tid? as Tid);
        Some(Event { time: common.timestamp?, pid, tid, cpu: self.cpu, what })
    }
}

/// How the records of an event with these attributes are laid out.
fn layout_of(mut attributes: perf_event_attr) -> io::Result<RecordParseInfo> {
    attributes.size = size_of::<perf_event_attr>() as u32;
    // SAFETY: the struct is plain integers, which the kernel's headers lay out with no padding.
    let bytes = unsafe {
        std::slice::from_raw_parts((&raw const attributes).cast(), size_of::<perf_event_attr>())
    };
    let (attributes, _) = PerfEventAttr::parse::<_, NativeEndian>(bytes)?;
    Ok(RecordParseInfo::new(&attributes, Endianness::NATIVE))
}
