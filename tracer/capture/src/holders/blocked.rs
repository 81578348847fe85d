//! Follows the stream, to know which threads are blocked, where, and since when.

use rustc_hash::FxHashMap;
use tracer_record::{
    Fact, FileLock, FullPipe, Inspection, Nanos, OtherRegisters, Pid, Raw, RawRecord, Record,
    Registers, Snippets, Stamped, Sysno, Tid,
};
use tracer_syscall::descriptors;
use tracer_syscall::futex::{self, Command, Operation, Wait};

use super::pipes::Awaited;
use crate::remote;

/// How long a thread must be blocked before it is inspected. Most waits are over by then, and cost
/// nothing.
pub const FIRST_LOOK: Nanos = 100_000_000;

/// The state of parking_lot's `Once` while it runs and others are parked.
const ONCE_WITH_WAITERS: u8 = 0b1100;

/// A thread in one call.
pub struct Blocked {
    pub pid: Pid,
    /// Tells this call from any other.
    pub serial: u64,
    pub call: Call,
    pub registers: Option<Registers>,
    /// The other registers that a landing pad may rely on. In a debug build no frame has put them on
    /// the stack.
    pub saved: Option<OtherRegisters>,
    pub since: Nanos,
    /// When the thread is next to be looked at.
    pub due: Nanos,
    /// What is known of the wait, from the first look at it on.
    pub notes: Option<Box<Notes>>,
}

#[derive(Clone, Copy)]
pub enum Call {
    Futex(Wait),
    Wait(Awaited),
    /// With the descriptor.
    FileLock(i32),
    Other,
}

#[derive(Default)]
pub struct Notes {
    /// The address at which the thread waits, if that may be for a lock.
    pub lock: Option<u64>,
    pub is_rwlock_writer: bool,
    pub pipe: Option<FullPipe>,
    pub file_lock: Option<FileLock>,
    /// The latest inspection that has been passed on.
    pub told: Option<Inspection>,
}

#[derive(Default)]
pub struct BlockedThreads {
    pub by_tid: FxHashMap<Tid, Blocked>,
    /// The registers of the latest copy of a stack, whose call is a few Records away.
    registers: Option<(Tid, Registers, Option<OtherRegisters>)>,
    serials: u64,
}

impl BlockedThreads {
    #[inline]
    pub fn follow(&mut self, record: &Record<'_>) {
        let &Record { ts, pid, tid, ref fact } = record;
        match *fact {
            Fact::Enter { nr, args, memory, .. } => {
                self.enter(record, Call::of(nr, args, memory), ts + FIRST_LOOK)
            }
            Fact::Found(ref found) => {
                let call =
                    found.call.and_then(|(nr, args)| Call::of(nr, args, Snippets(&found.memory)));
                self.enter(record, call, ts);
            }
            Fact::Exit { .. } | Fact::CallOver { .. } | Fact::End { .. } => self.forget(tid),
            // `-e` may have left out the call that it slept in.
            Fact::SwitchIn { .. }
                if self.by_tid.get(&tid).is_some_and(|it| matches!(it.call, Call::Other)) =>
            {
                self.forget(tid)
            }
            Fact::Exec { .. } | Fact::Released | Fact::Lost { .. } => {
                self.by_tid.retain(|_, blocked| pid != 0 && blocked.pid != pid);
            }
            _ => {}
        }
    }

    pub fn follow_raw(&mut self, raw: &RawRecord<'_>) {
        match raw.fact {
            Raw::Stack { copy, saved } => self.registers = Some((raw.tid, copy.registers, saved)),
            Raw::Asleep(registers) => {
                if !self.by_tid.contains_key(&raw.tid) {
                    self.enter(raw, Some(Call::Other), raw.ts);
                }
                if let Some(blocked) = self.by_tid.get_mut(&raw.tid) {
                    blocked.registers = Some(registers);
                }
            }
            Raw::Sample { .. }
            | Raw::AsleepIn { .. }
            | Raw::CodeTouched(_)
            | Raw::RuntimeThread { .. }
            | Raw::Interrupted { .. }
            | Raw::WholeCall { .. }
            | Raw::Exchange(_)
            | Raw::Panic { .. }
            | Raw::Listed { .. } => {}
        }
    }

    #[inline]
    fn enter<T>(
        &mut self,
        &Stamped { ts, pid, tid, .. }: &Stamped<T>,
        call: Option<Call>,
        due: Nanos,
    ) {
        let (registers, saved) = match self.registers.take_if(|(owner, ..)| *owner == tid) {
            Some((_, registers, saved)) => (Some(registers), saved),
            None => (None, None),
        };
        let Some(call) = call else { return self.forget(tid) };
        self.serials += 1;
        let serial = self.serials;
        self.by_tid.insert(
            tid,
            Blocked { pid, serial, call, registers, saved, since: ts, due, notes: None },
        );
    }

    #[inline]
    fn forget(&mut self, tid: Tid) {
        if !self.by_tid.is_empty() {
            self.by_tid.remove(&tid);
        }
    }
}

impl Call {
    /// Any other call is of interest only once it has slept long.
    #[inline]
    fn of(nr: Sysno, args: [u64; 6], memory: Snippets<'_>) -> Option<Self> {
        if descriptors::is_file_lock(nr, args) {
            return Some(Self::FileLock(args[0] as i32));
        }
        if !futex::is_futex_call(nr) {
            return Awaited::of(nr, args).map(Self::Wait);
        }
        match Operation::of(nr, args, memory)? {
            Operation::Wait(wait) => Some(Self::Futex(wait)),
            Operation::Wake { .. } => None,
        }
    }
}

impl Notes {
    /// Idle threads wait on futexes too, and no process is to be inspected for their sake. This may err
    /// on the side of a lock.
    pub fn new(tid: Tid, call: Call) -> Self {
        let Call::Futex(wait @ Wait { is_timed: false, .. }) = call else { return Self::default() };
        let word = |addr| Some(u32::from_ne_bytes(remote::read(tid, addr, 4).try_into().ok()?));
        let is_rusts = wait.command == Command::WaitBitset && wait.is_private;
        let is_rwlock_writer =
            is_rusts && word(wait.addr.wrapping_sub(4)).is_some_and(futex::has_waiting_writer);
        let lock = match (wait.parking_key(), wait.value) {
            // The low bits of a lock say that threads are parked. Those of a condvar are a pointer's.
            (Some(key), _) => {
                let has_parked = |addr| {
                    let state = remote::read(tid, addr, 1);
                    state.first().is_some_and(|&it| it & 3 != 0 || it == ONCE_WITH_WAITERS)
                };
                (has_parked(key) || has_parked(key & !1)).then_some(key)
            }
            // That is how std parks. A reader with this value has a writer beside it, who is enough.
            (_, u32::MAX) => None,
            (_, 2 | 5..=7 | futex::RWLOCK_READERS_WAITING..) => Some(wait.addr),
            _ => (is_rwlock_writer || wait.command == Command::LockPi).then_some(wait.addr),
        };
        Self { lock, is_rwlock_writer, ..Self::default() }
    }
}
