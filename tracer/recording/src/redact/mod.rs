//! Takes a program's data out of its trace, so that the trace can be shown to anyone.
//!
//! Nothing is filtered out of a Record. Each is built anew from what is known to be safe, in a match
//! with no wildcard, so whatever a later release learns to capture cannot pass unexamined.

mod harmless;
mod titles;

use anyhow::Result;
use rustc_hash::FxHashMap;
use tracer_record::{
    ActivitySummary, CallSummary, Description, Fact, FileLock, FoundSocket, FoundThread, FullPipe,
    Inspection, NextThread, Pid, Record, RecordBuf, RingOperation, Session, Sink, SnippetBuf,
    Snippets, Sysno, ThreadSummary, Tid, Trigger, TriggerCause,
};
use tracer_syscall::abi::Platform;
use tracer_syscall::{CallEnd, RegisterFilter, public_result, public_token};

use self::harmless::Harmless;
use self::titles::Titles;

pub const WHAT_IS_LEFT: &str = "buffers, the arguments and titles of processes, the environment and the messages of panics are taken out. \
    What is left: the paths of files and programs, the addresses of sockets, the routes and commands of requests, the names of threads, functions, variables and cgroups, \
    ids, sizes, addresses in memory, the kernel's release, and times";

/// The most bytes of Records that wait for a process's program to show. Past that, it goes unnamed.
const MAX_HELD_BYTES: usize = 64 << 20;

/// Where the Records go once they are redacted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Redaction {
    /// They may be stored as they are.
    Stored,
    /// They go only to the model, which needs the bytes around a lock and never shows them.
    Shown,
}

pub struct Redactor {
    pub redaction: Redaction,
    platform: Platform,
    titles: Titles,
    held: RecordBuf,
    registers: RegisterFilter,
    /// What was kept of the entry of the call that each thread is in.
    calls: FxHashMap<Tid, ([u64; 6], SnippetBuf)>,
}

struct Redacting<'a> {
    redactor: &'a mut Redactor,
    sink: &'a mut dyn Sink,
}

impl Sink for Redacting<'_> {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        let redactor = &mut *self.redactor;
        redactor.titles.observe(record);
        if redactor.titles.is_waiting() && redactor.held.as_bytes().len() < MAX_HELD_BYTES {
            redactor.held.push(record);
            return Ok(());
        }
        if !redactor.held.is_empty() {
            let held = std::mem::take(&mut redactor.held);
            let mut records = held.records();
            while let Some(record) = records.advance() {
                redactor.pass(record?, self.sink)?;
            }
        }
        redactor.pass(record, self.sink)
    }
}

impl Redactor {
    pub fn new(redaction: Redaction) -> Self {
        Self {
            redaction,
            platform: Platform::default(),
            titles: Titles::default(),
            held: RecordBuf::default(),
            registers: RegisterFilter::default(),
            calls: FxHashMap::default(),
        }
    }

    pub fn before<'a>(&'a mut self, sink: &'a mut dyn Sink) -> impl Sink {
        Redacting { redactor: self, sink }
    }

    fn pass(&mut self, record: &Record<'_>, sink: &mut dyn Sink) -> Result<()> {
        use Fact::*;
        let &Record { ts, pid, tid, ref fact } = record;
        let kept;
        let fact = match *fact {
            Begin(ref session) => Begin(self.session(session).into()),
            Described(ref description) => {
                let Description { argv: _, parent, descriptors, is_forked } = &**description;
                let (argv, descriptors) = (self.titles.command(pid), descriptors.rebuilt());
                Described(
                    Description { argv, parent: *parent, descriptors, is_forked: *is_forked }
                        .into(),
                )
            }
            Enter { nr, args, sp, memory } => {
                let (args, memory) = self.enter(tid, nr, args, memory);
                kept = memory;
                Enter { nr, args, sp, memory: kept.view() }
            }
            Exit { nr, ret, memory } => {
                let (args, entry) = self.calls.remove(&tid).unwrap_or_default();
                let exit = Some((ret, entry.view()));
                kept = CallEnd { abi: self.platform.abi, nr, args, memory, exit }.public_memory();
                Exit { nr, ret: public_result(nr, ret), memory: kept.view() }
            }
            // Its memory is a path or a socket's address.
            WholeCall { mut call, memory } => {
                call.args = self.enter(tid, call.nr, call.args, memory).0;
                self.calls.remove(&tid);
                WholeCall { call: call.rebuilt(), memory }
            }
            Found(ref thread) => Found(self.found(pid, tid, thread).into()),
            ThreadSummary(ref thread) => ThreadSummary(self.thread_summary(pid, thread).into()),
            ActivitySummary(ref activity) => ActivitySummary(self.activity(tid, activity).into()),
            Inspected(ref inspection) => Inspected(self.inspection(inspection).into()),
            RingOperation(operation) => RingOperation(ring_operation(operation)),

            // A main thread's new name is a title, unless an exec follows. The exec then brings it.
            Rename(_) if tid == pid => return Ok(()),
            Rename(name) => Rename(name),
            Exec { old_tid, path, brk } => {
                if let Some(name) = self.titles.process_name(pid)
                    && (old_tid == pid || old_tid == 0)
                {
                    sink.record(&Record { ts, pid, tid, fact: Rename(name) })?;
                }
                if let Some(call) = self.calls.remove(&old_tid) {
                    self.calls.insert(tid, call);
                }
                Exec { old_tid, path, brk }
            }
            End { status } => {
                self.calls.remove(&tid);
                End { status }
            }
            SwitchOut { cpu, reason, next, clocks } => {
                // The name is that of some other process on the machine, and may be its title.
                let next = next.map(|NextThread { tid, name: _ }| NextThread { tid, name: None });
                SwitchOut { cpu, reason, next, clocks: clocks.rebuilt() }
            }

            Finish(ending) => Finish(ending),
            Tick => Tick,
            Lost { count, vital } => Lost { count, vital },
            CallOver { has_slept, weight } => CallOver { has_slept, weight },
            FoldedCalls(ref calls) => FoldedCalls(calls.rebuilt()),
            Burst { is_on } => Burst { is_on },
            Files(ref files) => Files(files.rebuilt()),
            Arrived(arrival) => Arrived(arrival.rebuilt()),
            QuickTurn { turn, name } => QuickTurn { turn: turn.rebuilt(), name },
            Said { protocol, message } => Said { protocol, message },
            Tampered(tampering) => Tampered(tampering.rebuilt()),
            Fork { child_pid, child_tid } => Fork { child_pid, child_tid },
            Released => Released,
            Survey { brk } => Survey { brk },
            Mapped(ref area) => Mapped(area.rebuilt()),
            Peeked { addr, word } => Peeked { addr, word },
            OwnId { tid, own } => OwnId { tid, own },
            Remapped(ref map) => Remapped(map.rebuilt()),
            SwitchIn { cpu } => SwitchIn { cpu },
            Wake { by, cpu } => Wake { by, cpu },
            Folding { cpu } => Folding { cpu },
            Folded(ref switches) => Folded(switches.rebuilt()),
            SignalSent { info, by, ignored } => SignalSent { info: info.rebuilt(), by, ignored },
            Signal { info, sp, disposition } => Signal { info: info.rebuilt(), sp, disposition },
            Fault { addr, access, present, major } => Fault { addr, access, present, major },
            FaultTotals { minor, major } => FaultTotals { minor, major },
            Module { id, path, build_id, ref dependencies } => {
                Module { id, path, build_id, dependencies: dependencies.rebuilt() }
            }
            Symbol { address, ref frames, ref inferred } => Symbol {
                address: address.rebuilt(),
                frames: frames.rebuilt(),
                inferred: inferred.rebuilt(),
            },
            Stack { id, ref addresses, is_cut } => {
                Stack { id, addresses: addresses.rebuilt(), is_cut }
            }
            AtStack { id } => AtStack { id },
            ForgetStacks => ForgetStacks,
            Variable { addr, name } => Variable { addr, name },
            Sample { stack, sample, sp } => Sample { stack, sample: sample.rebuilt(), sp },
            // A load's address may be made of what it has just loaded.
            Accessed(access) if !access.is_write && self.redaction == Redaction::Stored => {
                return Ok(());
            }
            Accessed(access) => Accessed(access.rebuilt()),
            Heap(ref census) => Heap(census.rebuilt()),
            HeapSite { owner, site, stack } => HeapSite { owner, site, stack },
            SamplesLost { count } => SamplesLost { count },
            Runtime(ref runtime) => Runtime(runtime.rebuilt()),
            Future(ref future) => Future(future.rebuilt()),
            InTask { id, is_async } => InTask { id, is_async },
            TaskOf { id, future } => TaskOf { id, future },
            TaskFound(ref task) => TaskFound(task.rebuilt()),
            TaskGone { id } => TaskGone { id },
            Census(census) => Census(census.rebuilt()),
            StillPolling { id, length } => StillPolling { id, length },
            Zombies { count } => Zombies { count },
            Panicked { place } => Panicked { place },
            TaskStep { step, id, vtable } => TaskStep { step, id, vtable },
            Limits(ref limits) => Limits(limits.rebuilt()),
            Resident(ref sample) => Resident(sample.rebuilt()),
            Usage(usage) => Usage(usage.rebuilt()),
            Footprint(footprint) => Footprint(footprint.rebuilt()),
            PeakResident { bytes } => PeakResident { bytes },
            Throttling(ref throttling) => Throttling(throttling.rebuilt()),
            OpenFiles(ref files) => OpenFiles(files.rebuilt()),
            Sockets(ref sockets) => {
                let public =
                    |it: FoundSocket| FoundSocket { token: it.token.map(public_token), ..it };
                Sockets(sockets.rebuilt().into_iter().map(public).collect())
            }
            Window { start } => Window { start },
            Trigger(ref saved_for) => Trigger(trigger(saved_for).into()),
            MemorySummary(ref memory) => MemorySummary(memory.rebuilt()),
            RegionSummary(ref region) => RegionSummary(region.rebuilt()),
        };
        sink.record(&Record { ts, pid, tid, fact })
    }

    fn session(&mut self, session: &Session) -> Session {
        self.platform = Platform::of_or_host(&session.machine);
        macro_rules! keeping {
            ($($field:ident),*) => {{
                let Session { command, backend, is_redacted: _, $($field),* } = session;
                // The user has typed the name of a launched program, so that is no title.
                let command = match session.attached.first() {
                    Some(&pid) => self.titles.command(pid),
                    None => command.iter().take(1).cloned().collect(),
                };
                Session { command, backend: *backend, is_redacted: true, $($field: $field.rebuilt()),* }
            }};
        }
        keeping! {
            attached, started, utc_offset, kernel, cpus, sees_all_calls, sees_switches, sees_wakes,
            sees_faults, string_limit, machine, sample_rate, sees_cpu_samples, sees_kernel_samples,
            sees_tasks, sees_polls, is_light, has_details, has_callers, is_unabridged, has_dumps,
            folds_calls, has_bursts, probes_panics
        }
    }

    fn enter(
        &mut self,
        tid: Tid,
        nr: Sysno,
        args: [u64; 6],
        memory: Snippets<'_>,
    ) -> ([u64; 6], SnippetBuf) {
        let args = self.registers.used(nr, args);
        let entry = CallEnd { abi: self.platform.abi, nr, args, memory, exit: None };
        let mut kept = entry.public_memory();
        if self.redaction == Redaction::Shown {
            entry.keep_lock_words(&mut kept);
        }
        self.calls.insert(tid, (args, kept.clone()));
        (args, kept)
    }

    fn found(&mut self, pid: Pid, tid: Tid, thread: &FoundThread) -> FoundThread {
        let &FoundThread { name, state, sp, tls, exit_word, call, .. } = thread;
        let FoundThread { stack, alt_stack, memory, .. } = thread;
        let entry = call.map(|(nr, args)| (nr, self.enter(tid, nr, args, Snippets(memory))));
        FoundThread {
            name: self.titles.thread_name(pid, name),
            state,
            sp,
            tls,
            exit_word,
            stack: stack.rebuilt(),
            alt_stack: alt_stack.rebuilt(),
            call: entry.as_ref().map(|&(nr, (args, _))| (nr, args)),
            memory: entry.map(|(_, (_, kept))| kept.view().0.into()).unwrap_or_default(),
        }
    }

    fn thread_summary(&self, pid: Pid, thread: &ThreadSummary) -> ThreadSummary {
        let &ThreadSummary { name, unnamed, calls, exit_word, shares_exit_word, arena, is_exiting } =
            thread;
        let name = name.map(|name| self.titles.thread_name(pid, name));
        ThreadSummary { name, unnamed, calls, exit_word, shares_exit_word, arena, is_exiting }
    }

    fn activity(&mut self, tid: Tid, activity: &ActivitySummary) -> ActivitySummary {
        let call = activity.call.as_ref().map(|call| {
            let &CallSummary { nr, args, sp, ref memory, was_found } = call;
            let (args, kept) = self.enter(tid, nr, args, Snippets(memory));
            CallSummary { nr, args, sp, memory: kept.view().0.into(), was_found }
        });
        ActivitySummary { call, state: activity.state }
    }

    fn inspection(&self, inspection: &Inspection) -> Inspection {
        let pipe = inspection.pipe.as_ref().map(|pipe| FullPipe {
            writer: pipe.writer,
            writer_name: self.titles.process_name(pipe.writer),
            write_end: pipe.write_end,
            read_ends: pipe.read_ends.rebuilt(),
        });
        Inspection {
            stack: inspection.stack,
            holds: inspection.holds.rebuilt(),
            task_holds: inspection.task_holds.rebuilt(),
            gap: inspection.gap.rebuilt(),
            is_rwlock_writer: inspection.is_rwlock_writer,
            is_forked: inspection.is_forked,
            pipe,
            file_lock: inspection.file_lock.as_ref().map(|lock| FileLock {
                path: lock.path.rebuilt(),
                holder: lock.holder,
                holder_name: lock.holder.and_then(|pid| self.titles.process_name(pid)),
            }),
        }
    }
}

/// Its text is the names of kinds of finding and of code.
fn trigger(&Trigger { pid, began, length, ref cause }: &Trigger) -> Trigger {
    use TriggerCause::*;
    let cause = match *cause {
        Killed => Killed,
        SlowRequest => SlowRequest,
        Finding { ref kind, ref function } => {
            Finding { kind: kind.clone(), function: function.clone() }
        }
        LockWait { addr } => LockWait { addr },
        WorkerStall { tid, ref site } => WorkerStall { tid, site: site.clone() },
    };
    Trigger { pid, began, length, cause }
}

fn ring_operation(operation: RingOperation) -> RingOperation {
    let RingOperation { opcode, fd, is_registered, result, took, user_data, is_submission } =
        operation;
    let user_data = public_token(user_data);
    RingOperation { opcode, fd, is_registered, result, took, user_data, is_submission }
}
