//! Which locks a blocked thread holds, where it has no cleanup code to say so.
//!
//! Link-time optimisation drops the cleanup of calls that cannot panic, and `panic = "abort"` drops it all.
//! But the thread's ordinary code still unlocks what it holds. So we let its wait end in the emulator,
//! and run on from there. A lock that it then releases without having taken it is one that it holds now.
//!
//! The run is one that the thread could really make: the calls into libc that it meets succeed, and it
//! stops where it would wait again, or would have to guess. The one liberty is that no check panics,
//! since a thread that is joined, say, has yet to leave its result.

use tracer_emulator::{Atomic, AtomicKind, Loaded, Memory, Run, Step, Stop};
use tracer_record::code_names::plain_path;
use tracer_record::{Release, ReleaseKind};
use tracer_symbols::LiveFrame;
use tracer_syscall::futex::Wait;

use super::cleanups::MAX_RELEASES;
use super::releases::{self, Releases};

const BUDGET: u64 = 50_000;
/// A lock's slow path is among this many of the innermost frames.
const MAX_WAITING_FRAMES: usize = 8;

/// What the thread would go on to release, each with the index of its frame. `wait` is the futex wait
/// that it is in.
pub fn releases_ahead(
    code: &mut Loaded,
    memory: &dyn Memory,
    frames: &[LiveFrame],
    wait: Option<&Wait>,
) -> Vec<(Release, usize)> {
    let mut found = Vec::new();
    // However it ends, what was found until then stands.
    let _ = run_on(code, memory, frames, wait, &mut found);
    found
}

fn run_on(
    code: &mut Loaded,
    memory: &dyn Memory,
    frames: &[LiveFrame],
    wait: Option<&Wait>,
    found: &mut Vec<(Release, usize)>,
) -> Result<(), Stop> {
    let mut awaited = wait.and_then(|wait| AwaitedLock::find(code, frames, wait));
    // std's `sleep` takes no lock, and counts its time in registers that may be unknown.
    let is_sleep =
        |name: &str| wait.is_none() && name.starts_with("std::") && name.contains("thread::");
    let first_own = frames.iter().position(|frame| code.has_code_at(frame.pc)).map(|first| {
        first
            + usize::from(code.function_at(frames[first].function).is_some_and(|it| is_sleep(&it)))
    });
    let mut run = Run::on_new_thread(code, memory, BUDGET)?;
    run.stop_clock();
    let mut frame = match &mut awaited {
        Some(lock) => {
            lock.free(&mut run)?;
            // Its own registers may be unknown, but it has saved its caller's.
            run.resume(&frames[lock.frame + 1..], Some((frames[lock.frame].function, lock.addr)))?;
            lock.frame + 1
        }
        None => {
            let first = first_own.ok_or(Stop::Unknown)?;
            run.resume(&frames[first..], None)?;
            first
        }
    };
    let mut releases = Releases::default();
    while found.len() < MAX_RELEASES {
        match run.step_past_checks()? {
            Step::Instruction | Step::Entering(_) => {}
            Step::Atomic => {
                let release = match (run.last_atomic(), &mut awaited) {
                    (Some(atomic), Some(lock)) if atomic.addr == lock.addr => lock.after(atomic),
                    _ => releases.after_atomic(&mut run),
                };
                // A thread that is woken in the ordinary way has not been waiting for this one's end.
                let release = release.filter(|release| release.kind != ReleaseKind::Unpark);
                found.extend(release.map(|release| (release, frame)));
            }
            Step::Skipped(name, arguments) => {
                match (name.as_deref().ok_or(Stop::Unknown)?, arguments) {
                    ("syscall", arguments) if releases::is_futex_wake(arguments) => {
                        run.cpu.set_result(1)
                    }
                    ("syscall" | "abort" | "exit" | "_exit" | "_Unwind_RaiseException", _) => break,
                    (name, arguments) => {
                        result_of(name, arguments).into_iter().for_each(|it| run.cpu.set_result(it))
                    }
                }
            }
        }
        frame = frame.max(frames.len().saturating_sub(run.depth() + 1));
    }
    Ok(())
}

/// What a function of libc's returns when all goes well, if that is plain.
fn result_of(function: &str, [_, _, length]: [Option<u64>; 3]) -> Option<u64> {
    match function {
        "write" | "send" | "pwrite64" => length,
        "getpid" | "gettid" => Some(1),
        "nanosleep" | "clock_nanosleep" | "sched_yield" | "close" | "fsync" | "fdatasync"
        | "munmap" => Some(0),
        _ => None,
    }
}

/// The lock that the thread waits for, which is made free for it to take.
struct AwaitedLock {
    addr: u64,
    width: usize,
    /// Its state when nobody holds it.
    free: u64,
    /// Its state in the process.
    real: u64,
    /// The index of the frame of its slow path.
    frame: usize,
    is_given_back: bool,
}

impl AwaitedLock {
    fn find(code: &mut Loaded, frames: &[LiveFrame], wait: &Wait) -> Option<Self> {
        frames.iter().take(MAX_WAITING_FRAMES).enumerate().find_map(|(frame, it)| {
            let path = plain_path(&code.function_at(it.function)?);
            let (owner, method) = path.rsplit_once("::")?;
            let is_slow_path = method.ends_with("_slow") || method == "wait_for_readers";
            let (addr, width, free) = match (owner.rsplit("::").next()?, method, wait.parking_key())
            {
                ("Mutex", "lock_contended", None) | ("RwLock", "read_contended", None) => {
                    (wait.addr, 4, 0)
                }
                ("RwLock", "write_contended", None) => (wait.addr.wrapping_sub(4), 4, 0),
                // Releases of std have numbered the states differently.
                ("Once", "call", None) if wait.value == 5 => (wait.addr, 4, 0),
                ("Once", "call", None) if wait.value == 6 => (wait.addr, 4, 3),
                ("RawMutex", "lock_slow", Some(key)) => (key, 1, 0),
                ("RawRwLock", _, Some(key)) if is_slow_path => (key & !1, 8, 0),
                _ => return None,
            };
            Some(Self { addr, width, free, real: 0, frame, is_given_back: method == "call" })
        })
    }

    fn free(&mut self, run: &mut Run<'_>) -> Result<(), Stop> {
        self.real = run.memory.load(self.addr, self.width)?.ok_or(Stop::Unknown)? as u64;
        run.memory.store(self.addr, self.width, Some(self.free.into()))
    }

    /// The first release is of what the thread has just taken. One more, of a lock that is then free,
    /// shows that the thread has been waiting for itself.
    fn after(&mut self, atomic: Atomic) -> Option<Release> {
        let mask = u64::MAX >> (64 - 8 * atomic.width.clamp(1, 8));
        let new = match atomic.kind {
            AtomicKind::Arithmetic => {
                self.real.wrapping_add(atomic.new).wrapping_sub(atomic.old) & mask
            }
            AtomicKind::Swap | AtomicKind::CompareAndSwap => atomic.new,
        };
        let of_real = releases::kind_of(Atomic { old: self.real, new, ..atomic });
        let of_real = of_real.filter(|_| atomic.old == self.free);
        if self.is_given_back {
            return of_real.map(|kind| Release { kind, addr: self.addr });
        }
        self.is_given_back = of_real.or(releases::kind_of(atomic)).is_some();
        None
    }
}
