//! The thread that empties the rings, surveys after a loss, and notices the end.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::AsFd;
use std::sync::mpsc::{Receiver, SyncSender};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tracer_ebpf::fold::Fold;
use tracer_ebpf::wire::{Found, TASK_DEAD};
use tracer_record::{
    Ending, Fact, FoundState, FoundThread, Name, Nanos, Pid, Raw, RecordBuf, Registers, Stamped,
};

use super::bursts::Bursts;
use super::decode::sysno;
use super::probes::{Confinement, Losses, Probes};
use crate::process::PidFd;
use crate::survey::{ListedThread, survey};
use crate::{Request, TICK, Tracees};

/// The size of a batch, which is small enough to stay in the cache between the copy and the decoding.
const BATCH_BYTES: usize = 256 * 1024;
pub const SPARE_BUFFERS: usize = 16;
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// How long to wait for a last switch. One that the kernel does not report never comes.
const LAST_SWITCH_WITHIN: Nanos = 2_000_000_000;

pub enum Batch {
    Messages(Vec<u8>),
    /// A survey of how things were at this time.
    Survey(Nanos, RecordBuf),
    /// Everything from before `ts` has been sent.
    CaughtUp {
        ts: Nanos,
        losses: Losses,
        /// Under `--light`, the folds as they were just after `ts`.
        folds: Vec<Fold>,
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
    /// The processes for which the decoder has found that a vital probe was skipped.
    gaps: Receiver<Pid>,
    surveys: Surveys,
    /// The processes that were asked for and have not exited. Their children may outlive them.
    roots: Vec<PidFd>,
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
        gaps: Receiver<Pid>,
        surveys: Surveys,
    ) -> Self {
        Self {
            probes,
            request,
            batches,
            spent,
            gaps,
            surveys,
            roots: Vec::new(),
            ticked: Losses::default(),
            surveyed: Losses::default(),
            lingered: 0,
        }
    }

    /// Starts the trace, and returns the losses of earlier ones.
    pub fn begin(&mut self, confinement: Option<Confinement>) -> Result<Losses> {
        let Self { probes, request, roots, .. } = self;
        probes.configure(&request.capture, confinement)?;
        let losses = probes.losses()?;
        self.lingered = probes.lingering()?;
        let mut others = Vec::new();
        for order in request.orders.take() {
            others.extend(probes.obey(order)?);
        }
        probes.attach()?;
        if let rate @ 1.. = request.capture.sample_rate
            && let Err(why) = probes.start_sampling(rate)
        {
            log::warn!("there are no CPU samples, since {why:#}; allow the tracer perf events");
        }
        for &pid in request.tracees.pids() {
            roots.push(PidFd::open(pid).with_context(|| format!("cannot watch process {pid}"))?);
            ensure!(
                probes.list_threads(Some(pid))?.iter().any(|found| found.ids.pid == pid),
                "the probes cannot find process {pid}; check that /proc belongs to this pid namespace"
            );
        }
        for pid in others {
            probes.list_threads(Some(pid))?;
        }
        self.ticked = losses;
        self.surveyed = losses;
        if let Tracees::Attached(_) = self.request.tracees {
            // Every thread that is born from now on is seen, so this second look misses none. It
            // supersedes what has happened so far.
            self.probes.rings.discard();
            let survey = self.survey(|_| true)?;
            self.send(survey)?;
        }
        Ok(losses)
    }

    pub fn has_timer(&self) -> bool {
        self.probes.has_timer()
    }

    pub fn has_uprobes(&self) -> bool {
        self.probes.has_uprobes()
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
        self.probes.end_burst();
        // Only a program that is still there has more to say. Detaching waits for the kernel's grace
        // periods, which on a busy machine outlast a client's patience, so that comes last.
        let is_still_there = !matches!(ending, Ok(Ending::Exited));
        let silenced = if is_still_there { self.probes.unmark_all() } else { Ok(()) };
        let ending = ending.and_then(|ending| silenced.and_then(|()| self.tick()).map(|()| ending));
        // Nobody may be listening any more.
        let _ = self.batches.send(Batch::Ended(ending));
        if is_still_there {
            self.probes.detach();
        }
        self.probes
    }

    fn watch(&mut self) -> Result<Ending> {
        let (mut next_tick, mut nap) = (TICK, MIN_POLL_INTERVAL);
        let (mut next_listing, mut gone_since) = (0, None);
        let mut bursts = self.request.capture.has_bursts().then(Bursts::default);
        // A light trace is passed on only at ticks, and each time that we wake costs the program too.
        let longest_nap = if self.request.capture.is_light {
            Duration::from_nanos(TICK)
        } else {
            MAX_POLL_INTERVAL
        };
        while !self.request.stop.is_requested() {
            // Unless children live on, the end is a moment away.
            let is_ending = self.roots.is_empty() && next_listing == 0 && !self.request.awaits_more;
            let is_bursting =
                bursts.as_ref().is_some_and(|it| it.is_young(self.request.clock.now()));
            self.nap(if is_ending || is_bursting { MIN_POLL_INTERVAL } else { nap });
            self.take_orders()?;
            let now = self.request.clock.now();
            if let Some(bursts) = &mut bursts
                && let Some(is_on) = bursts.adjust(&mut self.probes, now)?
            {
                let (ts, mut records) =
                    (if is_on { now } else { self.request.clock.now() }, RecordBuf::default());
                records.push(&Stamped::global(ts, Fact::Burst { is_on }));
                self.send(Batch::Survey(ts, records))?;
            }
            if self.roots.is_empty() && !self.request.awaits_more && now >= next_listing {
                let threads = self.probes.list_threads(None)?;
                if threads.iter().any(|found| found.exiting == 0) {
                    next_listing = now + TICK;
                } else if threads.iter().all(|found| found.state == TASK_DEAD) {
                    // A thread leaves the kernel's lists before its last switch.
                    let is_overdue = now - *gone_since.get_or_insert(now) > LAST_SWITCH_WITHIN;
                    if self.probes.lingering()? <= self.lingered || is_overdue {
                        return Ok(Ending::Exited);
                    }
                }
            }
            let is_filling = self.probes.rings.backlog() > self.probes.rings.capacity() / 16;
            nap = if is_filling { nap / 4 } else { nap + longest_nap / 10 }
                .clamp(MIN_POLL_INTERVAL, longest_nap);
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

    /// Sleeps for `length`, or until a process that was asked for exits or a CPU needs its timer.
    fn nap(&mut self, length: Duration) {
        let watched = [self.roots.last().map(AsFd::as_fd), self.probes.doorbell()];
        let mut watched: Vec<_> =
            watched.into_iter().flatten().map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        // A signal only cuts the nap short.
        let _ = poll(&mut watched, PollTimeout::try_from(length).unwrap_or(PollTimeout::MAX));
        if watched.first().and_then(PollFd::any) == Some(true) {
            self.roots.pop_if(|root| root.has_exited());
        }
        self.probes.adjust_timers(self.request.clock.now());
    }

    fn take_orders(&mut self) -> Result<()> {
        let mut newcomers = BTreeSet::new();
        for order in self.request.orders.take() {
            match self.probes.obey(order) {
                Ok(pid) => newcomers.extend(pid),
                Err(why) => log::warn!("some async tasks are not seen: {why:#}"),
            }
        }
        if newcomers.is_empty() {
            return Ok(());
        }
        for found in self.probes.list_threads(None)? {
            newcomers.remove(&found.ids.pid);
        }
        for &pid in &newcomers {
            self.probes.list_threads(Some(pid))?;
        }
        self.send_survey(|pid| newcomers.contains(&pid))
    }

    /// Sends what the rings hold now. Under a flood there is always more.
    fn empty_rings(&mut self) -> Result<()> {
        self.probes.rings.mark_ends();
        self.send_marked()
    }

    fn send_marked(&mut self) -> Result<()> {
        while self.probes.rings.have_unread() {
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
        let folds = self.probes.folds();
        self.empty_rings()?;
        self.probes.flush_log();
        self.ticked = losses;
        self.send(Batch::CaughtUp { ts, losses, folds })
    }

    /// A survey is of no use while the loss goes on, so this waits for a calm moment.
    fn survey_after_loss(&mut self) -> Result<()> {
        let vital = |losses: Losses| losses.vital_dropped + losses.missed;
        let affects_all = vital(self.ticked) != vital(self.surveyed);
        if affects_all && self.probes.losses()? != self.ticked {
            return Ok(());
        }
        let affected: BTreeSet<Pid> = self.gaps.try_iter().collect();
        if !affects_all && affected.is_empty() {
            return Ok(());
        }
        self.surveyed = self.ticked;
        self.send_survey(|pid| affects_all || affected.contains(&pid))
    }

    fn send_survey(&mut self, is_wanted: impl Fn(Pid) -> bool) -> Result<()> {
        // What came before the survey must be passed on before it. Sending may block, and the survey
        // should be taken at once, so the rings' ends are only marked for now.
        self.probes.rings.mark_ends();
        let survey = self.survey(is_wanted)?;
        self.send_marked()?;
        self.send(survey)
    }

    fn survey(&mut self, is_wanted: impl Fn(Pid) -> bool) -> Result<Batch> {
        let ts = self.request.clock.now();
        let mut processes: BTreeMap<Pid, Vec<ListedThread>> = BTreeMap::new();
        for found in self.probes.list_threads(None)? {
            if found.exiting == 0 && is_wanted(found.ids.pid) {
                processes.entry(found.ids.pid).or_default().push(listed_thread(&found));
            }
        }
        let mut records = RecordBuf::default();
        for (pid, threads) in processes {
            match self.surveys {
                Surveys::Here => survey(ts, pid, threads, &self.request.capture, &mut records),
                Surveys::ByClient => {
                    for ListedThread { tid, thread, registers } in threads {
                        let fact = Raw::Listed { thread: Box::new(thread), registers };
                        records.push(&Stamped { ts, pid, tid, fact });
                    }
                }
            }
        }
        Ok(Batch::Survey(ts, records))
    }

    fn send(&self, batch: Batch) -> Result<()> {
        self.batches.send(batch).ok().context("the trace has no reader")
    }
}

fn listed_thread(found: &Found) -> ListedThread {
    let registers = Registers::from(found.registers);
    let state = match (u16::try_from(found.cpu), found.state) {
        (Ok(cpu), _) => FoundState::Running { cpu },
        (_, 0) => FoundState::Runnable,
        _ => FoundState::Blocked,
    };
    // The registers of a thread that is not asleep are those of some earlier call.
    let is_in_call = state == FoundState::Blocked && found.number.nr != u32::MAX;
    let known = |addr: u64| (addr != 0).then_some(addr);
    let thread = FoundThread {
        name: Name::new(&found.name),
        state,
        sp: known(registers.sp),
        tls: known(found.tls),
        exit_word: known(found.exit_word),
        stack: None,
        alt_stack: known(found.alt_stack_size)
            .map(|size| found.alt_stack..found.alt_stack.saturating_add(size)),
        call: is_in_call.then(|| (sysno(found.number), found.args)),
        memory: Vec::new(),
    };
    ListedThread { tid: found.ids.tid, thread, registers }
}
