//! The thread that empties the rings, surveys after a loss, and notices the end.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, SyncSender};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tracer_ebpf::wire::{Found, TASK_DEAD};

use super::decode::sysno;
use super::probes::{Confinement, Losses, Probes};
use crate::record::{Ending, Fact, FoundState, FoundThread, Name, Nanos, Pid, Record, RecordBuf};
use crate::source::process::Process;
use crate::source::survey::{Sighting, survey};
use crate::source::{Request, Subject, TICK};

/// Small enough to stay in the cache between the copy and the decoding.
const BATCH_BYTES: usize = 256 * 1024;
pub const SPARE_BUFFERS: usize = 16;
const LONGEST_NAP: Duration = Duration::from_millis(10);
const SHORTEST_NAP: Duration = Duration::from_millis(1);

/// How long to wait for a last switch. One that the kernel does not report never comes.
const LAST_SWITCH_WITHIN: Nanos = 2_000_000_000;

pub enum Batch {
    Messages(Vec<u8>),
    Records(RecordBuf),
    /// Everything from before `ts` has been sent.
    CaughtUp {
        ts: Nanos,
        losses: Losses,
    },
    Ended(Result<Ending>),
}

/// The queue holds twice what the rings do.
pub fn queue_length(buffer_bytes: usize) -> usize {
    (2 * buffer_bytes / BATCH_BYTES).max(2)
}

/// Who reads a running process's maps and memory.
#[derive(Clone, Copy)]
pub enum Surveys {
    Here,
    ByClient,
}

pub struct Drain {
    probes: Probes,
    request: Request,
    batches: SyncSender<Batch>,
    /// Buffers to use again. A new one would have to be faulted in.
    spent: Receiver<Vec<u8>>,
    surveys: Surveys,
    /// The processes that were asked for and have not exited. Their children may outlive them.
    roots: Vec<Process>,
    /// The losses at the last tick, and at the last survey.
    ticked: Losses,
    surveyed: Losses,
    /// What earlier traces left in [`Probes::lingering`].
    lingered: i64,
}

impl Drain {
    pub fn new(
        probes: Probes,
        request: Request,
        batches: SyncSender<Batch>,
        spent: Receiver<Vec<u8>>,
        surveys: Surveys,
    ) -> Self {
        let (roots, ticked, surveyed, lingered) = Default::default();
        Self { probes, request, batches, spent, surveys, roots, ticked, surveyed, lingered }
    }

    /// Returns the losses of earlier traces.
    pub fn begin(&mut self, confinement: Option<Confinement>) -> Result<Losses> {
        let Self { probes, request, roots, .. } = self;
        probes.configure(&request.capture, request.faults, confinement)?;
        let losses = probes.losses()?;
        self.lingered = probes.lingering()?;
        probes.attach()?;
        for &pid in request.subject.pids() {
            roots.push(Process::open(pid).with_context(|| format!("cannot watch process {pid}"))?);
            ensure!(
                probes.census(Some(pid))?.iter().any(|found| found.ids.pid == pid),
                "the probes cannot find process {pid}; check that /proc belongs to this pid namespace"
            );
        }
        (self.ticked, self.surveyed) = (losses, losses);
        if let Subject::Attached(_) = self.request.subject {
            // Every thread that is born from now on is seen, so this second look misses none. It
            // supersedes what has happened so far.
            self.probes.rings.discard();
            let survey = self.survey()?;
            self.send(Batch::Records(survey))?;
        }
        Ok(losses)
    }

    pub fn abandon(mut self) -> Probes {
        self.probes.detach();
        self.probes
    }

    pub fn run(mut self) -> Probes {
        // Where we may, run before the program does: it can fill the ring in a few time slices.
        // SAFETY: takes no pointers. On Linux it affects this thread alone.
        unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, -10) };
        let ending = self.watch();
        // Detaching is slow, and only a program that is still there has more to say meanwhile.
        if !matches!(ending, Ok(Ending::Exited)) {
            self.probes.detach();
        }
        let ending = ending.and_then(|ending| self.tick().map(|()| ending));
        // Nobody may be listening any more.
        let _ = self.batches.send(Batch::Ended(ending));
        self.probes
    }

    fn watch(&mut self) -> Result<Ending> {
        let (mut next_tick, mut nap) = (TICK, SHORTEST_NAP);
        let (mut next_census, mut gone_since) = (0, None);
        while !self.request.stop.is_requested() {
            match self.roots.last() {
                Some(root) if root.wait_for_exit(nap) => drop(self.roots.pop()),
                Some(_) => {}
                // Unless children live on, the end is a moment away.
                None => std::thread::sleep(if next_census == 0 { SHORTEST_NAP } else { nap }),
            }
            let now = self.request.clock.now();
            if self.roots.is_empty() && now >= next_census {
                let threads = self.probes.census(None)?;
                if threads.iter().any(|found| found.exiting == 0) {
                    next_census = now + TICK;
                } else if threads.iter().all(|found| found.state == TASK_DEAD) {
                    // A thread leaves the kernel's lists before its last switch.
                    let is_overdue = now - *gone_since.get_or_insert(now) > LAST_SWITCH_WITHIN;
                    if self.probes.lingering()? <= self.lingered || is_overdue {
                        return Ok(Ending::Exited);
                    }
                }
            }
            let is_filling = self.probes.rings.backlog() > self.probes.rings.capacity() / 16;
            nap = if is_filling { nap / 4 } else { nap + SHORTEST_NAP }
                .clamp(SHORTEST_NAP, LONGEST_NAP);
            if now >= next_tick {
                next_tick = now + TICK;
                self.tick()?;
                self.survey_after_loss()?;
            } else {
                self.empty_rings()?;
            }
        }
        Ok(Ending::Stopped)
    }

    /// Sends what the rings hold now. Under a flood there is always more.
    fn empty_rings(&mut self) -> Result<()> {
        self.probes.rings.look();
        self.send_owed()
    }

    fn send_owed(&mut self) -> Result<()> {
        while self.probes.rings.owe_any() {
            let mut bytes = self.spent.try_recv().unwrap_or_default();
            self.probes.rings.take(BATCH_BYTES, &mut bytes);
            if bytes.is_empty() {
                // A probe is still writing, which takes it less time than any sleep would.
                std::thread::yield_now();
            } else {
                self.send(Batch::Messages(bytes))?;
            }
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<()> {
        let (ts, losses) = (self.request.clock.now(), self.probes.losses()?);
        self.empty_rings()?;
        self.probes.flush_log();
        self.ticked = losses;
        self.send(Batch::CaughtUp { ts, losses })
    }

    /// A survey is of no use while the loss goes on, so wait for a calm moment.
    fn survey_after_loss(&mut self) -> Result<()> {
        let vital = |losses: Losses| losses.vital_dropped + losses.missed;
        if vital(self.ticked) != vital(self.surveyed) && self.probes.losses()? == self.ticked {
            self.surveyed = self.ticked;
            // What came before the survey must be passed on before it, but sending may block.
            self.probes.rings.look();
            let survey = self.survey()?;
            self.send_owed()?;
            self.send(Batch::Records(survey))?;
        }
        Ok(())
    }

    fn survey(&mut self) -> Result<RecordBuf> {
        let ts = self.request.clock.now();
        let mut processes: BTreeMap<Pid, Vec<Sighting>> = BTreeMap::new();
        for found in self.probes.census(None)?.iter().filter(|found| found.exiting == 0) {
            processes.entry(found.ids.pid).or_default().push(sighting(found));
        }
        let mut records = RecordBuf::default();
        for (pid, sightings) in processes {
            match self.surveys {
                Surveys::Here => survey(ts, pid, sightings, &self.request.capture, &mut records),
                Surveys::ByClient => {
                    for Sighting { tid, thread, ip, fp } in sightings {
                        let fact = Fact::Sighted { thread: Box::new(thread), ip, fp };
                        records.push(&Record { ts, pid, tid, fact });
                    }
                }
            }
        }
        Ok(records)
    }

    fn send(&self, batch: Batch) -> Result<()> {
        self.batches.send(batch).ok().context("the trace has no reader")
    }
}

fn sighting(found: &Found) -> Sighting {
    let state = match (u16::try_from(found.cpu), found.state) {
        (Ok(cpu), _) => FoundState::Running { cpu },
        (_, 0) => FoundState::Runnable,
        _ => FoundState::Blocked,
    };
    // The registers of a thread that is not asleep are those of some earlier call.
    let is_in_call = state == FoundState::Blocked && found.number.nr != u32::MAX;
    let known = |addr| Some(addr).filter(|&addr| addr != 0);
    let thread = FoundThread {
        name: Name::new(&found.name),
        state,
        sp: known(found.sp),
        tls: known(found.tls),
        exit_word: known(found.exit_word),
        stack: None,
        alt_stack: known(found.alt_stack_size)
            .map(|size| found.alt_stack..found.alt_stack.saturating_add(size)),
        call: is_in_call.then(|| (sysno(found.number), found.args)),
        memory: Vec::new(),
    };
    Sighting { tid: found.ids.tid, thread, ip: found.ip, fp: found.fp }
}
