//! Context switches, page faults and CPU samples from perf's per-task records, which need no privileges.
//!
//! An event that children inherit can have a ring only if it is bound to a CPU. So there is an
//! event for each thread that we start with and each CPU, and all of a CPU's share one ring.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use linux_perf_event_reader::{
    ContextSwitchRecord, EventRecord, RawEventRecord, RecordParseInfo, TaskWasPreempted,
};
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
use crate::perf_ring::{PerfRing, layout_of, stack_of};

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
    records: PerfRing,
    cpu: u16,
    counter: u32,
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
            Ok(Ring {
                records: PerfRing::map(owner, bytes, self.layout)?,
                cpu: *cpu,
                counter: self.config,
            })
        })
    }
}

impl Perf {
    /// Hands over what the rings hold. It is in order for each CPU, but not across them.
    pub fn drain(&mut self, mut take: impl FnMut(Event)) {
        for Ring { records, cpu, counter } in &mut self.rings {
            records.drain(|record| {
                Ring::event(*counter, *cpu, record).into_iter().for_each(&mut take)
            });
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
    fn event(counter: u32, cpu: u16, record: &RawEventRecord<'_>) -> Option<Event> {
        let is_timer = counter == PERF_COUNT_SW_CPU_CLOCK;
        let what = match record.parse().ok()? {
            EventRecord::ContextSwitch(ContextSwitchRecord::In { .. }) => EventKind::In,
            EventRecord::ContextSwitch(ContextSwitchRecord::Out { preempted, .. }) => {
                EventKind::Out { preempted: preempted == TaskWasPreempted::Yes }
            }
            EventRecord::Sample(sample) if is_timer => {
                let (registers, stack) = stack_of(&sample)?;
                EventKind::Sample { registers, stack }
            }
            EventRecord::Sample(sample) => {
                let major = counter == PERF_COUNT_SW_PAGE_FAULTS_MAJ;
                EventKind::Fault { addr: sample.addr?, major }
            }
            EventRecord::Lost(lost) if is_timer => EventKind::SamplesLost { count: lost.count },
            EventRecord::Lost(lost) => EventKind::Lost { count: lost.count },
            _ => return None,
        };
        let common = record.common_data().ok()?;
        let (pid, tid) = (common.pid? as Pid, common.tid? as Tid);
        Some(Event { time: common.timestamp?, pid, tid, cpu, what })
    }
}
