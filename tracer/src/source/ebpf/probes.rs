//! The probes in the kernel: loading them, setting them up for a trace, and asking them things.

use std::io::Read;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Mutex;

use anyhow::{Context, Result, bail};
use aya::maps::{Array, Map, MapData};
use aya::programs::tp_btf::BtfTracePointLink;
use aya::programs::{BtfTracePoint, Iter, Program, ProgramError};
use aya::{Btf, EbpfLoader, Endianness, Pod, VerifierLogLevel};
use aya_log::EbpfLogger;
use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_prog_info};
use tracer_ebpf::config::{Control, PID_LIMIT, PIDS_PER_ENTRY, State};
use tracer_ebpf::plan::{PLANNED_CALLS, Plan};
use tracer_ebpf::wire::Found;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::ring::Ring;
use super::rings::{self, Rings};
use super::{btf, support};
use crate::record::{Pid, Sysno};
use crate::syscall::Capture;

static OBJECT: &[u8] = aya::include_bytes_aligned!("probes.o");

/// Each program is named after its tracepoint. Forks come first, so that no child is missed.
const TRACEPOINTS: [&str; 11] = [
    "sched_process_fork",
    "sched_process_exec",
    "sched_process_exit",
    "task_rename",
    "sched_switch",
    "sched_waking",
    "sched_wakeup_new",
    "signal_generate",
    "signal_deliver",
    "sys_exit",
    "sys_enter",
];
const FAULTS: &str = "page_fault_user";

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
    /// Times that the kernel did not run a probe because it was already running on that CPU.
    pub missed: u64,
}

pub struct Probes {
    links: Vec<BtfTracePointLink>,
    pub(super) rings: Rings,
    ebpf: aya::Ebpf,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    control: Control,
    sees_faults: bool,
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Value<T>(T);

// SAFETY: `IntoBytes` rules out padding, and only `State`, for which any bytes will do, is read back.
unsafe impl<T: Copy + IntoBytes + Immutable + 'static> Pod for Value<T> {}

impl Probes {
    /// Loads the programs without attaching them. `buffer_bytes` is a power of two.
    pub fn load(buffer_bytes: u32, faults: bool) -> Result<Self> {
        support::check()?;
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
        let ring_bytes = buffer_bytes / ring_count;
        let ring_names: Vec<_> = (0..ring_count).map(|index| format!("RING{index}")).collect();
        for name in &ring_names {
            loader.map_max_entries(name, ring_bytes);
        }
        let mut ebpf = loader
            .btf(None)
            .verifier_log_level(VerifierLogLevel::DEBUG)
            .override_global("LAYOUT", layout.as_bytes(), true)
            .override_global(aya_log::LEVEL, &log_level, false)
            .override_global("RING_COUNT", &ring_count, true)
            .load(OBJECT)
            .context(
                "cannot load the probes; try a smaller --buffer-size, or see `tracer doctor`",
            )?;
        verify(ebpf.programs_mut().filter(|&(name, _)| faults || name != FAULTS), &btf)?;
        let rings = ring_names.iter().map(|name| match ebpf.map(name) {
            Some(Map::RingBuf(ring)) => Ring::map(ring.fd().as_fd(), ring_bytes as usize),
            _ => bail!("the probes have no ring buffer {name}"),
        });
        let rings = Rings::new(rings.collect::<Result<_>>()?);
        let logger = EbpfLogger::init(&mut ebpf).ok();
        Ok(Self {
            links: Vec::new(),
            rings,
            ebpf,
            logger,
            control: Control::default(),
            sees_faults: false,
        })
    }

    pub(super) fn configure(
        &mut self,
        capture: &Capture,
        faults: bool,
        confinement: Option<Confinement>,
    ) -> Result<()> {
        let mut plans = self.array::<Plan>("PLANS")?;
        for nr in 0..PLANNED_CALLS {
            plans.set(nr, Value(capture.plan(Sysno::Native(nr))), 0)?;
        }
        // Calls that share the last plan may be selected one by one, so the decoder drops the rest.
        plans.set(PLANNED_CALLS, Value(Plan::default()), 0)?;
        let Confinement { uid, gid } = confinement.unwrap_or(Confinement { uid: 0, gid: 0 });
        let flags =
            confinement.map_or(0, |_| Control::CONFINED) | if faults { Control::FAULTS } else { 0 };
        (self.control, self.sees_faults) = (Control { adopt: 0, flags, uid, gid }, faults);
        Ok(())
    }

    pub(super) fn attach(&mut self) -> Result<()> {
        let wanted = TRACEPOINTS.into_iter().chain(self.sees_faults.then_some(FAULTS));
        for name in wanted.skip(self.links.len()) {
            let program = program::<BtfTracePoint>(&mut self.ebpf, name)?;
            let link = program
                .attach()
                .with_context(|| format!("cannot attach to the tracepoint {name}"))?;
            self.links.push(program.take_link(link)?);
        }
        Ok(())
    }

    pub fn is_attached(&self) -> bool {
        !self.links.is_empty()
    }

    pub fn detach(&mut self) {
        self.links.clear();
    }

    /// Forgets the processes and messages of the last trace, so that another can begin.
    pub fn reset(&mut self) -> Result<()> {
        self.links.truncate(TRACEPOINTS.len());
        // A probe that is already running may still send a message, or mark a child.
        self.unmark_all()?;
        outwait_probes();
        self.rings.discard();
        self.unmark_all()?;
        if self.is_attached() {
            // A process can have kept a mark only by forking meanwhile, which leaves a message.
            outwait_probes();
            if self.rings.backlog() > 0 {
                self.detach();
                return self.reset();
            }
        }
        Ok(())
    }

    fn unmark_all(&mut self) -> Result<()> {
        let mut traced = self.array::<[u8; PIDS_PER_ENTRY as usize]>("TRACED")?;
        Ok((0..PID_LIMIT / PIDS_PER_ENTRY)
            .try_for_each(|entry| traced.set(entry, Value([0; _]), 0))?)
    }

    /// Starts to trace `pid`, if one is given, and lists every thread that is traced.
    pub(super) fn census(&mut self, pid: Option<Pid>) -> Result<Vec<Found>> {
        let control = Control { adopt: pid.unwrap_or(0), ..self.control };
        self.array("CONTROL")?.set(0, Value(control), 0)?;
        let iterator = program::<Iter>(&mut self.ebpf, "adopt")?;
        let link = iterator.attach()?;
        let (mut file, mut bytes) = (iterator.take_link(link)?.into_file()?, Vec::new());
        // The kernel breaks off a read that has passed over a million tasks with nothing to say.
        while let Err(error) = file.read_to_end(&mut bytes) {
            if error.kind() != std::io::ErrorKind::WouldBlock {
                return Err(error).context("cannot list the traced threads");
            }
        }
        self.flush_log();
        Ok(bytes
            .chunks(size_of::<Found>())
            .filter_map(|bytes| Found::read_from_bytes(bytes).ok())
            .collect())
    }

    fn state(&mut self) -> Result<State> {
        Ok(self.array(".bss")?.get(&0, 0)?.0)
    }

    /// How many more threads have begun to end than have made their last switch.
    pub(super) fn lingering(&mut self) -> Result<i64> {
        self.state().map(|state| state.ending.wrapping_sub(state.ended) as i64)
    }

    pub(super) fn losses(&mut self) -> Result<Losses> {
        let State { dropped, vital_dropped, .. } = self.state()?;
        let loaded = self.ebpf.programs().filter_map(|(_, program)| program.fd().ok());
        Ok(Losses {
            dropped,
            vital_dropped,
            missed: loaded.map(|fd| recursion_misses(fd.as_fd().as_raw_fd())).sum(),
        })
    }

    pub(super) fn flush_log(&mut self) {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
    }

    fn array<T>(&mut self, name: &str) -> Result<Array<&mut MapData, Value<T>>>
    where
        Value<T>: Pod,
    {
        Ok(self
            .ebpf
            .map_mut(name)
            .with_context(|| format!("the probes have no map {name}"))?
            .try_into()?)
    }
}

/// Probes run as RCU readers, and this barrier is a grace period. A `nohz_full` kernel lacks it.
fn outwait_probes() {
    // SAFETY: the call takes no pointers.
    if unsafe { libc::syscall(libc::SYS_membarrier, libc::MEMBARRIER_CMD_GLOBAL, 0, 0) } != 0 {
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}

/// Loads the programs on two threads, since the verifier is much of the time that starting takes.
fn verify<'a>(programs: impl Iterator<Item = (&'a str, &'a mut Program)>, btf: &Btf) -> Result<()> {
    let queue = Mutex::new(programs.collect::<Vec<_>>());
    let work = || -> Result<()> {
        while let Some((name, program)) = queue.lock().ok().and_then(|mut queue| queue.pop()) {
            match program {
                Program::BtfTracePoint(program) => program.load(name, btf),
                Program::Iter(program) => program.load("task", btf),
                _ => Err(ProgramError::UnexpectedProgramType),
            }
            .with_context(|| refused(name))?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(work);
        work().and(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn read_kernel_btf() -> Result<(Btf, tracer_ebpf::config::Layout)> {
    let bytes = std::fs::read(support::KERNEL_BTF)
        .with_context(|| format!("cannot read {}", support::KERNEL_BTF))?;
    let layout = btf::layout(&bytes)?;
    Ok((Btf::parse(&bytes, Endianness::default())?, layout))
}

fn program<'a, P>(ebpf: &'a mut aya::Ebpf, name: &str) -> Result<&'a mut P>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    Ok(ebpf.program_mut(name).with_context(|| format!("there is no probe {name}"))?.try_into()?)
}

fn refused(name: &str) -> String {
    format!("the kernel refused the probe {name}; use --backend ptrace, and report this")
}

/// aya's `ProgramInfo` leaves this counter out.
fn recursion_misses(program: i32) -> u64 {
    // SAFETY: zeros are valid for both structs, and the kernel writes at most `info_len` bytes to `info`.
    unsafe {
        let (mut attr, mut info): (bpf_attr, bpf_prog_info) = std::mem::zeroed();
        attr.info.bpf_fd = program as u32;
        attr.info.info = &raw mut info as u64;
        attr.info.info_len = size_of_val(&info) as u32;
        libc::syscall(
            libc::SYS_bpf,
            bpf_cmd::BPF_OBJ_GET_INFO_BY_FD as u32,
            &raw mut attr,
            size_of_val(&attr),
        );
        info.recursion_misses
    }
}
