//! The probes in the kernel: loading them, setting them up for a trace, and asking them things.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use aya::maps::Map;
use aya::{Btf, EbpfLoader, Endianness, VerifierLogLevel};
use aya_log::EbpfLogger;
use nix::time::{ClockId, clock_getres};
use tracer_ebpf::config::{
    Control, Layout, MAX_SAMPLE_SLOTS, PID_LIMIT, PIDS_PER_ENTRY, SAMPLE_SLOTS, SCRATCH_SLOTS,
    State,
};
use tracer_ebpf::fold::Fold;
use tracer_ebpf::plan::{PLANNED_CALLS, Plan};
use tracer_ebpf::wire::{Found, Panic};
use tracer_record::{Nanos, Pid};
use tracer_syscall::CaptureSpec;
use tracer_syscall::abi::{HOST, host_page};
use zerocopy::{FromBytes, IntoBytes};

use super::folds::FoldTable;
use super::maps::{self, Value};
use super::programs::{self, BURST, Extras, FAULTS, FULL, LIGHT, Link, Programs};
use super::ring::Ring;
use super::rings::{self, Rings};
use super::sampling::{Samplers, TimerSlots};
use super::uprobes::Uprobes;
use super::{btf, support};
use crate::Order;

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("probes-x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("probes-aarch64.o");

/// The credentials of a reader without privileges. See [`Control::CONFINED`].
#[derive(Clone, Copy, Debug)]
pub struct Confinement {
    pub uid: u32,
    pub gid: u32,
}

/// Totals since the probes were loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    pub dropped: u64,
    pub vital_dropped: u64,
    /// Times that the kernel skipped a probe, for a task that may or may not have been traced.
    pub missed: u64,
}

pub struct Probes {
    links: Vec<(&'static str, Link)>,
    samplers: Option<Samplers>,
    timer_slots: TimerSlots,
    io_uring: Vec<Link>,
    burst: Vec<Link>,
    uprobes: Option<Uprobes>,
    pub(super) rings: Rings,
    /// The table of folds, during a light trace.
    folds: Option<FoldTable>,
    ebpf: aya::Ebpf,
    programs: Programs,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    control: Control,
}

impl Probes {
    /// Loads the programs without attaching them. `buffer_bytes` is a power of two.
    pub fn load(buffer_bytes: u32, extras: Extras) -> Result<Self> {
        support::check()?;
        Self::try_to_load(buffer_bytes, extras).map_err(|error| match support::OldKernel::if_so() {
            Some(old) => error.context(old),
            None => error,
        })
    }

    fn try_to_load(buffer_bytes: u32, extras: Extras) -> Result<Self> {
        let (loader, kernel) = std::thread::scope(|scope| {
            // aya parses the kernel's BTF here whether it is wanted or not, so do ours meanwhile.
            let kernel = scope.spawn(read_kernel_btf);
            (EbpfLoader::new(), kernel.join())
        });
        let (mut loader, Ok(kernel)) = (loader, kernel) else {
            bail!("cannot read the kernel's BTF")
        };
        let (btf, layout) = kernel?;
        let verbose = log::log_enabled!(log::Level::Debug);
        let log_level = if verbose { aya_log::Level::Debug } else { aya_log::Level::Error } as u8;
        let ring_count = rings::count(buffer_bytes);
        let ring_bytes = (buffer_bytes / ring_count).max(host_page() as u32);
        let page_shift = host_page().ilog2();
        let ring_names: Vec<_> = (0..ring_count).map(|index| format!("RING{index}")).collect();
        for name in &ring_names {
            loader.map_max_entries(name, ring_bytes);
        }
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| error);
        let cpus = cpus.context("cannot count the CPUs")? as u32;
        if extras.samples {
            loader.map_max_entries("SAMPLE_SPACE", (cpus * SAMPLE_SLOTS).min(MAX_SAMPLE_SLOTS));
        }
        loader.map_max_entries("TIMER_SLOTS", cpus).map_max_entries("SCRATCH", scratch_slots(cpus));
        let mut ebpf = loader
            .btf(None)
            .verifier_log_level(VerifierLogLevel::DEBUG)
            .override_global("LAYOUT", layout.as_bytes(), true)
            .override_global(aya_log::LEVEL, &log_level, false)
            .override_global("PAGE_SHIFT", &page_shift, true)
            .override_global("RING_COUNT", &ring_count, true)
            .load(OBJECT)
            .context(
                "cannot load the probes; try a smaller --buffer-size, or see `tracer doctor`",
            )?;
        let programs = Programs::load(&mut ebpf, &btf, extras)?;
        let rings = ring_names.iter().map(|name| match ebpf.map(name) {
            Some(Map::RingBuf(ring)) => Ring::map(ring.fd().as_fd(), ring_bytes as usize),
            _ => bail!("the probes have no ring buffer {name}"),
        });
        let rings = Rings::new(rings.collect::<Result<_>>()?);
        let (Some(Map::Array(slots)), Some(Map::RingBuf(doorbell))) =
            (ebpf.map("TIMER_SLOTS"), ebpf.map("DOORBELL"))
        else {
            bail!("the probes have no table of CPUs")
        };
        let timer_slots =
            TimerSlots::map(slots.fd().as_fd(), cpus as usize, doorbell.fd().as_fd())?;
        let logger = EbpfLogger::init(&mut ebpf).ok();
        Ok(Self {
            links: Vec::new(),
            samplers: None,
            timer_slots,
            io_uring: Vec::new(),
            burst: Vec::new(),
            uprobes: None,
            rings,
            folds: None,
            ebpf,
            programs,
            logger,
            control: Control::default(),
        })
    }

    pub(super) fn configure(
        &mut self,
        capture: &CaptureSpec,
        confinement: Option<Confinement>,
    ) -> Result<()> {
        let mut plans = maps::array::<Plan>(&mut self.ebpf, "PLANS")?;
        for nr in 0..PLANNED_CALLS {
            plans.set(nr, Value(capture.plan((HOST.call)(nr))), 0)?;
        }
        // Calls that share the last plan may be selected one by one, so the decoder drops the rest.
        plans.set(PLANNED_CALLS, Value(Plan::default()), 0)?;
        let Confinement { uid, gid } = confinement.unwrap_or(Confinement { uid: 0, gid: 0 });
        let flag = |is_set: bool, flag: u32| if is_set { flag } else { 0 };
        let flags = flag(confinement.is_some(), Control::CONFINED)
            | flag(capture.faults, Control::FAULTS)
            | flag(capture.stacks, Control::SIGNAL_STACKS)
            | flag(capture.sample_rate > 0, Control::SAMPLES)
            | flag(capture.is_light, Control::LIGHT)
            | flag(capture.folds_calls, Control::FOLDS_CALLS)
            | flag(capture.follows_rings(), Control::IO_URING);
        let jiffy = Duration::from(clock_getres(ClockId::CLOCK_MONOTONIC_COARSE)?);
        let (trace, jiffy_micros) = (self.control.trace + 1, jiffy.as_micros() as u32);
        self.control = Control {
            adopt: 0,
            flags,
            uid,
            gid,
            task_layouts: 0,
            trace,
            jiffy_micros,
            ..self.control
        };
        let mut layouts = maps::task_layouts(&mut self.ebpf)?;
        for key in layouts.keys().collect::<Result<Vec<_>, _>>()? {
            layouts.remove(&key)?;
        }
        Ok(())
    }

    /// Carries out an order. Returns the process that is to be adopted, if any, since that takes a
    /// survey too.
    pub(super) fn obey(&mut self, order: Order) -> Result<Option<Pid>> {
        match order {
            Order::Layout(key, layout) => {
                let mut layouts = maps::task_layouts(&mut self.ebpf)?;
                let outcome = match layout.id_below {
                    0 => layouts.remove(&key),
                    _ => layouts.insert(key, Value(layout), 0),
                };
                if outcome.is_err() && layout.id_below != 0 {
                    log::warn!(
                        "too many processes have tokio in them; the tasks of one are not seen"
                    );
                }
                self.control.task_layouts += 1;
                maps::array(&mut self.ebpf, "CONTROL")?.set(0, Value(self.control), 0)?;
            }
            Order::Polls { pid, path, sites } => self.uprobes()?.attach(pid, &path, &sites)?,
            Order::Panics { pid, path, offset } => {
                let sites = [(offset, Panic::COOKIE)];
                if let Err(why) = self.uprobes().and_then(|it| it.attach(pid, &path, &sites)) {
                    log::debug!("the panics of process {pid} are not seen: {why:#}");
                }
            }
            Order::Adopt(pid) => return Ok(Some(pid)),
            Order::Verdict { .. } => {}
        }
        Ok(None)
    }

    fn uprobes(&mut self) -> Result<&mut Uprobes> {
        Ok(match &mut self.uprobes {
            Some(uprobes) => uprobes,
            none => none.insert(Uprobes::load(OBJECT, &self.ebpf)?),
        })
    }

    /// Attaches what this trace needs, and detaches what is left from another kind of trace.
    pub(super) fn attach(&mut self) -> Result<()> {
        let has = |flag| self.control.flags & flag != 0;
        let mut wanted = if has(Control::LIGHT) { LIGHT } else { FULL }.to_vec();
        wanted.extend(has(Control::FAULTS).then_some(FAULTS));
        self.links.retain(|(tracepoint, _)| wanted.contains(tracepoint));
        self.programs.add(&mut self.ebpf, &wanted)?;
        for tracepoint in wanted {
            if !self.links.iter().any(|(attached, _)| *attached == tracepoint) {
                self.links.push((tracepoint, self.programs.attach(&mut self.ebpf, tracepoint)?));
            }
        }
        if has(Control::LIGHT) {
            self.io_uring.clear();
            let Some(Map::Array(table)) = self.ebpf.map("FOLD_TABLE") else {
                bail!("the probes have no table of folds")
            };
            self.folds = Some(FoldTable::map(table.fd().as_fd())?);
        } else if has(Control::IO_URING) && self.io_uring.is_empty() {
            self.io_uring = self.programs.attach_to_io_uring(&mut self.ebpf);
        }
        Ok(())
    }

    /// Attaches the probes of a burst, which is to have this many calls.
    pub(super) fn begin_burst(&mut self, calls: u64) -> Result<()> {
        self.programs.add(&mut self.ebpf, BURST)?;
        self.control.burst = self.control.burst % u32::from(u16::MAX) + 1;
        self.control.burst_limit = (self.state()?.burst_calls + calls) as u32;
        maps::array(&mut self.ebpf, "CONTROL")?.set(0, Value(self.control), 0)?;
        for tracepoint in BURST {
            self.burst.push(self.programs.attach(&mut self.ebpf, tracepoint)?);
        }
        Ok(())
    }

    pub(super) fn end_burst(&mut self) {
        self.burst.clear();
    }

    pub(super) fn folds(&self) -> Vec<Fold> {
        self.folds.as_ref().map(FoldTable::in_use).unwrap_or_default()
    }

    pub(super) fn start_sampling(&mut self, rate: u32) -> Result<()> {
        self.samplers = Some(programs::start_sampling(&self.ebpf, rate, &self.timer_slots)?);
        Ok(())
    }

    pub(super) fn has_uprobes(&self) -> bool {
        self.uprobes.as_ref().is_some_and(Uprobes::is_attached)
    }

    pub(super) fn has_timer(&self) -> bool {
        self.samplers.is_some()
    }

    /// A descriptor that becomes readable when [`Self::adjust_timers`] has something to do at once.
    pub(super) fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        self.has_timer().then(|| self.timer_slots.doorbell())
    }

    pub(super) fn adjust_timers(&mut self, now: Nanos) {
        if let Some(samplers) = &mut self.samplers {
            samplers.adjust(&mut self.timer_slots, now);
        }
    }

    pub fn is_attached(&self) -> bool {
        !self.links.is_empty()
    }

    pub fn detach(&mut self) {
        self.uprobes = None;
        self.end_burst();
        self.io_uring.clear();
        self.samplers = None;
        self.links.clear();
    }

    /// Forgets the processes and messages of the last trace, so that another can begin.
    pub fn reset(&mut self) -> Result<()> {
        self.samplers = None;
        self.links.retain(|&(tracepoint, _)| tracepoint != FAULTS);
        // A probe that is already running may still send a message, or mark a child.
        self.unmark_all()?;
        wait_for_running_probes();
        self.rings.discard();
        self.unmark_all()?;
        if self.is_attached() {
            // A process can have kept a mark only by forking meanwhile, which leaves a message.
            wait_for_running_probes();
            if self.rings.backlog() > 0 {
                self.detach();
                return self.reset();
            }
        }
        if let Some(mut folds) = self.folds.take() {
            folds.clear();
        }
        Ok(())
    }

    pub(super) fn unmark_all(&mut self) -> Result<()> {
        let mut traced = maps::array::<[u8; PIDS_PER_ENTRY as usize]>(&mut self.ebpf, "TRACED")?;
        for entry in 0..PID_LIMIT / PIDS_PER_ENTRY {
            traced.set(entry, Value([0; _]), 0)?;
        }
        Ok(())
    }

    /// Starts to trace `pid`, if one is given, and lists every thread that is traced.
    pub(super) fn list_threads(&mut self, pid: Option<Pid>) -> Result<Vec<Found>> {
        let control = Control { adopt: pid.unwrap_or(0), ..self.control };
        maps::array(&mut self.ebpf, "CONTROL")?.set(0, Value(control), 0)?;
        let bytes = programs::run_iterator(&mut self.ebpf, "adopt")?;
        self.flush_log();
        Ok(bytes
            .chunks(size_of::<Found>())
            .filter_map(|bytes| Found::read_from_bytes(bytes).ok())
            .collect())
    }

    pub(super) fn state(&mut self) -> Result<State> {
        Ok(maps::array(&mut self.ebpf, ".bss")?.get(&0, 0)?.0)
    }

    /// How many more threads have begun to end than have made their last switch.
    pub(super) fn lingering(&mut self) -> Result<i64> {
        self.state().map(|state| state.ending.wrapping_sub(state.ended) as i64)
    }

    pub(super) fn losses(&mut self) -> Result<Losses> {
        let State { dropped, vital_dropped, .. } = self.state()?;
        Ok(Losses { dropped, vital_dropped, missed: self.programs.unattributed_misses(&self.ebpf) })
    }

    pub(super) fn flush_log(&mut self) {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
    }
}

/// The number of scratch slots, each of which takes 29 KiB for every CPU. Two serve a probe and another
/// that interrupts it. The others are for probes that the kernel has preempted, which is rare, and
/// without them is counted as a loss.
fn scratch_slots(cpus: u32) -> u32 {
    if cpus <= 64 { SCRATCH_SLOTS } else { 2 }
}

/// Probes run as RCU readers, and this barrier is a grace period. A `nohz_full` kernel lacks it.
fn wait_for_running_probes() {
    // SAFETY: the call takes no pointers.
    if unsafe { libc::syscall(libc::SYS_membarrier, libc::MEMBARRIER_CMD_GLOBAL, 0, 0) } != 0 {
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn read_kernel_btf() -> Result<(Btf, Layout)> {
    let bytes = std::fs::read(support::KERNEL_BTF)
        .with_context(|| format!("cannot read {}", support::KERNEL_BTF))?;
    let layout = btf::layout(&bytes)?;
    Ok((Btf::parse(&bytes, Endianness::default())?, layout))
}
