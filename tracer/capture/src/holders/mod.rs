//! Adds to a live trace what blocked threads hold, whichever backend takes it.
//!
//! Once some thread has long waited for a lock, every blocked thread of its process is unwound here,
//! and the [inspector](inspector) runs its [cleanup code](cleanups), or [looks ahead](lookahead). The program runs on meanwhile. So an
//! answer is passed on only when the stream has shown that its thread stayed in the same call throughout.
//!
//! This works for Rust's locks and `Once`, in stripped binaries and under `prefer-dynamic` too. A
//! daemon does none of it for its clients, who do it with their own rights. For its own workload it
//! does it on a thread that has given up its capabilities.
//!
//! # Limits
//!
//! - `panic = "abort"` leaves no cleanup code, and fat LTO drops some of it. A hold is then seen only if
//!   the thread would release it soon after its present wait, and before any other.
//! - Of a thread that was blocked before the trace, or is not in a futex wait, only the instruction,
//!   stack and frame pointers are known. So a few holds are missed, above all of `Once` in a debug
//!   build.
//! - What a thread holds while it waits on a condvar is left out, since the guard that it has passed
//!   in looks held.
//! - Of a child's writes to a full pipe, only its first thread's are looked at.

mod blocked;
mod cleanups;
mod file_locks;
mod inspector;
pub(crate) mod landing_pads;
mod lookahead;
mod pipes;
mod releases;
mod tasks;

use std::collections::{BTreeMap, VecDeque};
use std::io::ErrorKind;
use std::sync::Arc;

use anyhow::Result;
use blocked::{Blocked, BlockedThreads, Call, FIRST_LOOK, Notes};
pub use cleanups::releases;
use inspector::{Answer, Answers, Inspector, Job, Question};
pub use lookahead::releases_ahead;
use rustc_hash::{FxHashMap, FxHashSet};
use tracer_emulator::Executable;
use tracer_procfs as procfs;
use tracer_record::{
    Fact, Gap, Hold, Inspection, ModuleId, Nanos, Pid, RawRecord, Record, Sink, Tid,
};
use tracer_symbols::{LiveFrame, Symbolizer, arch};
use tracer_syscall::futex::Wait;

use super::pipeline::{Next, Resolver, Stage};
use super::tasks::TaskSource;
use super::{Clock, remote};

/// A thread is looked at again when its wait has grown by this factor, since what its cleanup would do
/// depends on other threads too.
const BACKOFF: Nanos = 3;
/// How often a waiting parent is looked at, since its child may fill the pipe at any moment.
const PIPE_POLL: Nanos = 2 * FIRST_LOOK;
const STACK_BYTES: usize = 128 << 10;
/// The most binaries whose code is run for one thread, and the most that are kept in memory.
const MAX_PER_THREAD: usize = 4;
const MAX_EXECUTABLES: usize = 6;

pub struct HolderSource {
    clock: Clock,
    blocked: BlockedThreads,
    /// The inspector is started for the first process that needs it.
    inspector: Option<Inspector>,
    unanswered: usize,
    /// These wait for the stream to catch up with them.
    answered: VecDeque<Answers>,
    /// The code of each binary, or `None` for one that could not be read.
    executables: FxHashMap<ModuleId, Option<Arc<Executable>>>,
}

impl Stage for HolderSource {
    #[inline]
    fn record(&mut self, record: &Record<'_>, next: &mut impl Next) -> Result<()> {
        self.blocked.follow(record);
        next.record(record)?;
        if matches!(record.fact, Fact::Tick) {
            let Resolver { tasks, symbolizer, sink, .. } = next.resolver();
            self.tick(record.ts, tasks, &mut Output { ts: record.ts, symbolizer, sink })?;
        }
        Ok(())
    }

    fn raw(&mut self, raw: &RawRecord<'_>, next: &mut impl Next) -> Result<()> {
        self.blocked.follow_raw(raw);
        next.raw(raw)
    }
}

/// What it takes to add Records to the trace at one moment.
struct Output<'a> {
    ts: Nanos,
    symbolizer: &'a mut Symbolizer,
    sink: &'a mut dyn Sink,
}

impl HolderSource {
    pub fn new(clock: Clock) -> Self {
        let (blocked, answered, executables) = Default::default();
        Self { clock, blocked, inspector: None, unanswered: 0, answered, executables }
    }

    /// The stream has come to the time `now`.
    fn tick(&mut self, now: Nanos, tasks: &TaskSource, out: &mut Output<'_>) -> Result<()> {
        self.executables.retain(|&id, _| out.symbolizer.keeps(id));
        for answers in self.inspector.iter().flat_map(|inspector| inspector.answers.try_iter()) {
            self.unanswered -= 1;
            self.answered.push_back(answers);
        }
        while let Some(Answers { answers, .. }) = self.answered.pop_front_if(|it| it.ts <= now) {
            for answer in answers {
                self.tell(answer, out)?;
            }
        }
        if self.unanswered == 0 {
            self.take_first_looks(now, out);
            for (pid, tids) in self.take_due(now, tasks) {
                self.ask(pid, &tids, tasks, out)?;
            }
        }
        Ok(())
    }

    /// A full channel is like a lock that its receiver holds. An idle thread parks in the same way, and
    /// only the names of its functions tell the two apart.
    fn take_first_looks(&mut self, now: Nanos, out: &mut Output<'_>) {
        const INNERMOST_FRAMES: usize = 10;
        const BYTES_OF_THOSE: usize = 8 << 10;
        for (&tid, blocked) in
            self.blocked.by_tid.iter_mut().filter(|(_, it)| it.due <= now && it.notes.is_none())
        {
            let mut notes = Box::new(Notes::new(tid, blocked.call));
            if let (
                Call::Futex(wait @ Wait { value: u32::MAX, is_timed: false, .. }),
                Some(registers),
            ) = (blocked.call, blocked.registers)
            {
                let at = Record { ts: out.ts, pid: blocked.pid, tid, fact: Fact::Tick };
                let stack = remote::read(tid, registers.sp, BYTES_OF_THOSE);
                let frames = out.symbolizer.live_frames(
                    &at,
                    registers,
                    arch::saved(registers, blocked.saved),
                    &stack,
                );
                let mut names = frames.iter().take(INNERMOST_FRAMES).filter_map(|frame| {
                    let (file, bias) = out.symbolizer.program_at(&at, frame.pc)?;
                    file.binary.symbols.function(frame.pc.wrapping_sub(bias))
                });
                let is_send = |name: String| {
                    name.contains("::send")
                        && ["mpmc::", "mpsc::", "crossbeam_channel::"]
                            .iter()
                            .any(|it| name.contains(it))
                };
                notes.lock = notes.lock.or(names.any(is_send).then_some(wait.addr));
            }
            blocked.notes = Some(notes);
        }
    }

    /// The threads that are to be inspected now, by process.
    fn take_due(&mut self, now: Nanos, tasks: &TaskSource) -> BTreeMap<Pid, Vec<Tid>> {
        let (mut due, mut with_stuck_locks) = (BTreeMap::<_, Vec<_>>::new(), FxHashSet::default());
        for blocked in self.blocked.by_tid.values() {
            if blocked.awaited_lock().is_some() {
                with_stuck_locks.insert(blocked.pid);
            }
        }
        for (&tid, blocked) in self.blocked.by_tid.iter_mut().filter(|(_, it)| it.due <= now) {
            let (pid, Some(notes)) = (blocked.pid, &mut blocked.notes) else { continue };
            let has_stuck_lock = with_stuck_locks.contains(&pid);
            let is_wanted = if let Call::Wait(awaited) = blocked.call {
                // Threads that read sockets may be many, and wait for hours.
                let is_read = matches!(awaited, pipes::Awaited::AtPipe(_));
                let age = if is_read { now.saturating_sub(blocked.since) } else { 0 };
                blocked.due = now + PIPE_POLL.max(age);
                let before =
                    std::mem::replace(&mut notes.pipe, pipes::full_pipe(pid, tid, awaited));
                before != notes.pipe || (has_stuck_lock && notes.told.is_none())
            } else if let Call::FileLock(fd) = blocked.call {
                blocked.due =
                    now + now.saturating_sub(blocked.since).clamp(FIRST_LOOK, 10 * FIRST_LOOK);
                std::mem::replace(&mut notes.file_lock, file_locks::awaited(tid, fd))
                    != notes.file_lock
            } else {
                if has_stuck_lock {
                    blocked.due = now + BACKOFF * now.saturating_sub(blocked.since).max(FIRST_LOOK);
                }
                has_stuck_lock
            };
            if is_wanted {
                due.entry(pid).or_default().push(tid);
            }
        }

        // What tasks hold counts only if all their workers are seen blocked at once.
        for (&pid, tids) in &mut due {
            let is_at_lock = |tid: &Tid| {
                self.blocked.by_tid.get(tid).is_some_and(|it| it.awaited_lock().is_some())
            };
            let in_runtime = tasks.watched(pid).next().map(|process| process.threads().clone());
            let waiters: Vec<_> =
                in_runtime.into_iter().flat_map(|it| it.into_keys()).filter(is_at_lock).collect();
            if waiters.iter().any(|tid| tids.contains(tid)) {
                tids.extend(waiters);
            }
            tids.sort_unstable();
            tids.dedup();
        }
        due
    }

    fn ask(
        &mut self,
        pid: Pid,
        tids: &[Tid],
        tasks: &TaskSource,
        out: &mut Output<'_>,
    ) -> Result<()> {
        let threads: Vec<_> = tids.iter().filter_map(|&tid| self.question(tid, out)).collect();
        let memory = match procfs::memory(pid, tids[0]) {
            Ok(memory) => memory,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return threads.into_iter().try_for_each(|question| {
                    let question = Question { code: Vec::new(), ..question };
                    let (releases, task_holds) = Default::default();
                    self.tell(Answer { question, releases, task_holds }, out)
                });
            }
            // The process has ended, and the stream has yet to say so.
            Err(_) => return Ok(()),
        };
        let inspector = match &mut self.inspector {
            Some(inspector) => inspector,
            none => none.insert(Inspector::start(self.clock)?),
        };
        let of_process = self.blocked.by_tid.values().filter(|blocked| blocked.pid == pid);
        let awaited = of_process.filter_map(Blocked::awaited_lock).collect();
        // If the thread could not give up its capabilities, it has said so and ended.
        if inspector
            .jobs
            .send(Job { memory, threads, awaited, tasks: tasks.watched(pid).cloned().collect() })
            .is_ok()
        {
            self.unanswered += 1;
        }
        Ok(())
    }

    fn question(&mut self, tid: Tid, out: &mut Output<'_>) -> Option<Question> {
        let blocked = self.blocked.by_tid.get(&tid)?;
        let at = Record { ts: out.ts, pid: blocked.pid, tid, fact: Fact::Tick };
        let frames = blocked.registers.map(|registers| {
            out.symbolizer.live_frames(
                &at,
                registers,
                arch::saved(registers, blocked.saved),
                &remote::read(tid, registers.sp, STACK_BYTES),
            )
        });
        let (frames, serial, lock) =
            (frames.unwrap_or_default(), blocked.serial, blocked.awaited_lock());
        let wait = if let Call::Futex(wait) = blocked.call { Some(wait) } else { None };
        let code = self.code_of(&at, &frames, out.symbolizer);
        Some(Question { tid, serial, frames, code, wait, lock })
    }

    /// Guards may be in the frames of several binaries: the executable, a plugin, and a shared std.
    fn code_of(
        &mut self,
        at: &Record<'_>,
        frames: &[LiveFrame],
        symbolizer: &mut Symbolizer,
    ) -> Vec<(Arc<Executable>, u64)> {
        let mut code = BTreeMap::new();
        for frame in frames.iter().filter(|frame| !frame.is_in_system_library) {
            if code.len() < MAX_PER_THREAD
                && let Some((executable, bias)) = self.executable(at, frame, symbolizer)
            {
                code.insert(bias, executable);
            }
        }
        code.into_iter().map(|(bias, executable)| (executable, bias)).collect()
    }

    fn executable(
        &mut self,
        at: &Record<'_>,
        frame: &LiveFrame,
        symbolizer: &mut Symbolizer,
    ) -> Option<(Arc<Executable>, u64)> {
        let (file, bias) = symbolizer.program_at(at, frame.pc)?;
        if self.executables.len() >= MAX_EXECUTABLES
            && !self.executables.contains_key(&file.binary.id)
        {
            self.executables.clear();
        }
        let read = || tracer_emulator::load(&file).ok().map(|(executable, _)| Arc::new(executable));
        Some((self.executables.entry(file.binary.id).or_insert_with(read).clone()?, bias))
    }

    fn tell(&mut self, answer: Answer, out: &mut Output<'_>) -> Result<()> {
        let Answer { question: Question { tid, serial, frames, code, .. }, releases, task_holds } =
            answer;
        let blocked = self.blocked.by_tid.get_mut(&tid).filter(|blocked| blocked.serial == serial);
        let Some(Blocked { pid, notes: Some(notes), registers, .. }) = blocked else {
            return Ok(());
        };
        let at = Record { ts: out.ts, pid: *pid, tid, fact: Fact::Tick };

        let instructions: Vec<_> = frames.iter().map(|frame| frame.pc).collect();
        let mut stack_from =
            |frame: usize| out.symbolizer.define_stack(&at, &instructions[frame..], out.sink);
        let mut holds = Vec::new();
        for (release, frame) in releases {
            holds.push(Hold { release, stack: Some(stack_from(frame)?) });
        }
        let inspection = Inspection {
            stack: if frames.is_empty() { None } else { Some(stack_from(0)?) },
            holds,
            task_holds,
            gap: match &code[..] {
                [_, ..] => {
                    let aborts = code.iter().any(|(executable, _)| executable.aborts_on_panic());
                    aborts.then_some(Gap::NoCleanupCode)
                }
                [] => {
                    let error = registers.and_then(|_| procfs::memory(*pid, tid).err());
                    error
                        .filter(|it| it.kind() == ErrorKind::PermissionDenied)
                        .and(Some(Gap::Unreadable))
                }
            },
            is_rwlock_writer: notes.is_rwlock_writer,
            is_forked: tid == *pid && procfs::is_forked(tid),
            pipe: notes.pipe.clone(),
            file_lock: notes.file_lock.clone(),
        };
        if notes.told.as_ref() == Some(&inspection) {
            return Ok(());
        }
        notes.told = Some(inspection.clone());
        out.sink.record(&Record { fact: Fact::Inspected(Box::new(inspection)), ..at })
    }
}

impl Blocked {
    fn awaited_lock(&self) -> Option<u64> {
        self.notes.as_ref()?.lock
    }
}
