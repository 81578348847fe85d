//! The eBPF programs: which of them this kernel needs, and loading and attaching those.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use aya::Btf;
use aya::programs::tp_btf::BtfTracePointLink;
use aya::programs::{BtfTracePoint, Iter, Program, ProgramError};
use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_prog_info};
use tracer_ebpf::config::{Inspection, PERF_TRACEPOINTS, PREEMPTIBLE_PROBES};
use zerocopy::IntoBytes;

use super::maps::{self, Value};
use super::sampling::{Samplers, TimerSlots};
use super::{preemption, sampling};
use crate::perf_event;

/// Each program is named after its tracepoint. They are attached in this order, so that no child
/// is missed, and no skipped probe goes uncounted.
pub const FULL: &[&str] = &[
    "sched_wakeup_new",
    "sched_switch",
    "sched_process_exec",
    "sched_process_exit",
    "task_rename",
    "sched_waking",
    "signal_generate",
    "signal_deliver",
    "sys_exit",
    "sys_enter",
];
pub const LIGHT: &[&str] = &[
    "light_sched_wakeup_new",
    "light_sched_switch",
    "sched_process_exec",
    "sched_process_exit",
    "task_rename",
    "light_sched_waking",
    "signal_generate",
    "signal_deliver",
];
/// A light trace attaches these only now and then.
pub const BURST: &[&str] = &["burst_sys_exit", "burst_sys_enter"];
pub const FAULTS: &str = "page_fault_user";

const TIMER: &str = "sample_timer";
const FAULT_SAMPLER: &str = "sample_fault";
/// A kernel has one of the last two, or without io_uring none at all.
const IO_URING: [&str; 3] = ["io_uring_complete", "io_uring_submit_req", "io_uring_submit_sqe"];

/// The probes that are loaded only if they may be wanted.
#[derive(Clone, Copy)]
pub struct Extras {
    /// All of [`FULL`]. Those of [`LIGHT`] can be loaded later.
    pub calls: bool,
    pub faults: bool,
    pub samples: bool,
}

/// The probes that a kernel may preempt, in the order that the probes' `misses` expects. The first few
/// have a twin for perf.
const PREEMPTIBLE: [&str; PREEMPTIBLE_PROBES] =
    ["sys_enter", "sys_exit", "sched_process_exec", "sched_process_exit", "task_rename"];

/// The program stays attached until this is dropped.
#[expect(dead_code, reason = "each handle is held only to be dropped")]
pub enum Link {
    Btf(BtfTracePointLink),
    Perf(OwnedFd),
    OnEachCpu(Vec<OwnedFd>),
}

pub struct Programs {
    /// perf's ids for the first of [`PREEMPTIBLE`], if they are attached through it.
    perf_ids: Option<[u32; PERF_TRACEPOINTS]>,
    /// The probes themselves put the misses of [`PREEMPTIBLE`] down to the threads that had them.
    watches_misses: bool,
}

impl Programs {
    pub fn load(ebpf: &mut aya::Ebpf, btf: &Btf, extras: Extras) -> Result<Self> {
        let mut programs = Self { perf_ids: None, watches_misses: false };
        if preemption::kernel_preempts_probes() {
            verify(ebpf, &["inspect".into()], btf)?;
            programs.watches_misses = extras.calls;
            match find_perf_ids(ebpf) {
                Ok(ids) => programs.perf_ids = Some(ids),
                Err(why) => log::info!(
                    "this kernel preempts probes, so some events may be lost ({why:#}); \
                     allow perf events, or run as root"
                ),
            }
        }
        let tracepoints = if extras.calls { FULL } else { LIGHT };
        let tracepoints = tracepoints.iter().copied().chain(extras.faults.then_some(FAULTS));
        let mut names: Vec<_> = tracepoints.map(|name| programs.name_for(name)).collect();
        names.push("adopt".into());
        if extras.samples {
            names.extend([TIMER, FAULT_SAMPLER].map(String::from));
        }
        let others = if extras.calls { &IO_URING } else { BURST };
        names.extend(others.iter().map(|&name| name.into()));
        verify(ebpf, &names, btf)?;
        if programs.watches_misses {
            let mut inspection = no_questions();
            for (fd, tracepoint) in inspection.probe_fds.iter_mut().zip(PREEMPTIBLE) {
                *fd = program(ebpf, &programs.name_for(tracepoint))?.fd()?.as_fd().as_raw_fd();
            }
            inspect(ebpf, inspection)?;
        }
        Ok(programs)
    }

    /// Loads those of `tracepoints` that are not loaded yet.
    pub fn add(&self, ebpf: &mut aya::Ebpf, tracepoints: &[&str]) -> Result<()> {
        let mut names: Vec<_> = tracepoints.iter().map(|name| self.name_for(name)).collect();
        names.retain(|name| ebpf.program(name).is_some_and(|program| program.fd().is_err()));
        if names.is_empty() { Ok(()) } else { verify(ebpf, &names, &Btf::from_sys_fs()?) }
    }

    fn perf_id(&self, tracepoint: &str) -> Option<u32> {
        let index = PREEMPTIBLE.iter().position(|&name| name == tracepoint)?;
        self.perf_ids?.get(index).copied()
    }

    fn name_for(&self, tracepoint: &str) -> String {
        match self.perf_id(tracepoint) {
            Some(_) => format!("perf_{tracepoint}"),
            None => tracepoint.into(),
        }
    }

    pub fn attach(&self, ebpf: &mut aya::Ebpf, tracepoint: &str) -> Result<Link> {
        let failure = || format!("cannot attach to the tracepoint {tracepoint}");
        let program = program(ebpf, &self.name_for(tracepoint))?;
        if let Some(id) = self.perf_id(tracepoint) {
            let event = preemption::attach(program.fd()?.as_fd(), id).with_context(failure)?;
            return Ok(Link::Perf(event));
        }
        // Where the kernel has no tracepoint for page faults, perf's counter of them stands in.
        if let Program::PerfEvent(program) = program {
            let events = sampling::attach(program.fd()?.as_fd(), perf_event::every_page_fault());
            return Ok(Link::OnEachCpu(events.with_context(failure)?));
        }
        let program: &mut BtfTracePoint = program.try_into()?;
        let link = program.attach().with_context(failure)?;
        Ok(Link::Btf(program.take_link(link)?))
    }

    /// Attaches those of io_uring's probes that this kernel has. The report says so if it finds a ring
    /// in use, and no operation.
    pub fn attach_to_io_uring(&self, ebpf: &mut aya::Ebpf) -> Vec<Link> {
        IO_URING.iter().filter_map(|tracepoint| self.attach(ebpf, tracepoint).ok()).collect()
    }

    /// How often the kernel has skipped a probe, where we cannot tell for which task.
    pub fn unattributed_misses(&self, ebpf: &aya::Ebpf) -> u64 {
        let is_watched = |name: &str| {
            self.watches_misses && PREEMPTIBLE.contains(&name.trim_start_matches("perf_"))
        };
        let others = ebpf.programs().filter(|(name, _)| !is_watched(name) && !BURST.contains(name));
        let loaded = others.filter_map(|(_, program)| program.fd().ok());
        loaded.map(|fd| recursion_misses(fd.as_fd().as_raw_fd())).sum()
    }
}

pub fn start_sampling(ebpf: &aya::Ebpf, rate: u32, slots: &TimerSlots) -> Result<Samplers> {
    let fd = |name| anyhow::Ok(ebpf.program(name).context("a sampler is missing")?.fd()?.as_fd());
    Samplers::start([fd(TIMER)?, fd(FAULT_SAMPLER)?], rate, slots)
}

/// Runs a task iterator to its end, and returns what it wrote.
pub fn run_iterator(ebpf: &mut aya::Ebpf, name: &str) -> Result<Vec<u8>> {
    let iterator: &mut Iter = program(ebpf, name)?.try_into()?;
    let link = iterator.attach()?;
    let mut file = iterator.take_link(link)?.into_file()?;
    let mut bytes = Vec::new();
    // The kernel breaks off a read that has passed over a million tasks with nothing to say.
    while let Err(error) = std::io::Read::read_to_end(&mut file, &mut bytes) {
        if error.kind() != std::io::ErrorKind::WouldBlock {
            return Err(error).context("cannot list the kernel's tasks");
        }
    }
    Ok(bytes)
}

fn no_questions() -> Inspection {
    Inspection { any_event_fd: -1, probe_fds: [-1; _], ..Inspection::default() }
}

fn inspect(ebpf: &mut aya::Ebpf, questions: Inspection) -> Result<Inspection> {
    maps::array(ebpf, "INSPECTION")?.set(0, Value(questions), 0)?;
    run_iterator(ebpf, "inspect")?;
    Ok(maps::array(ebpf, "INSPECTION")?.get(&0, 0)?.0)
}

fn find_perf_ids(ebpf: &mut aya::Ebpf) -> Result<[u32; PERF_TRACEPOINTS]> {
    let any_event = preemption::any_tracepoint()?;
    let mut questions = Inspection { any_event_fd: any_event.as_raw_fd(), ..no_questions() };
    for (padded, name) in questions.names.iter_mut().zip(PREEMPTIBLE) {
        padded.as_mut_bytes()[..name.len()].copy_from_slice(name.as_bytes());
    }
    let ids = inspect(ebpf, questions)?.ids;
    ensure!(!ids.contains(&0), "perf lacks one of the tracepoints");
    Ok(ids)
}

/// Loads the programs on two threads, since the verifier is much of the time that starting takes.
fn verify(ebpf: &mut aya::Ebpf, names: &[String], btf: &Btf) -> Result<()> {
    let wanted = ebpf.programs_mut().filter(|(name, _)| names.iter().any(|wanted| wanted == name));
    let queue = Mutex::new(wanted.collect::<Vec<_>>());
    let next = || queue.lock().ok()?.pop();
    let work = || -> Result<()> {
        while let Some((name, program)) = next() {
            let loaded = match program {
                Program::BtfTracePoint(program) => program
                    .load(name.trim_start_matches("light_").trim_start_matches("burst_"), btf),
                Program::TracePoint(program) => program.load(),
                Program::PerfEvent(program) => program.load(),
                Program::Iter(program) => program.load("task", btf),
                _ => Err(ProgramError::UnexpectedProgramType),
            };
            if IO_URING.contains(&name) {
                continue;
            }
            loaded.with_context(|| {
                format!(
                    "the kernel refused the probe {name}; use --backend ptrace, and report this"
                )
            })?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(work);
        work().and(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn program<'a>(ebpf: &'a mut aya::Ebpf, name: &str) -> Result<&'a mut Program> {
    ebpf.program_mut(name).with_context(|| format!("there is no probe {name}"))
}

/// How often the kernel has skipped a program. aya's `ProgramInfo` leaves this counter out.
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
