//! One run: steps through instructions, keeps track of calls, and stands in for what is outside.

use std::rc::Rc;

use tracer_symbols::LiveFrame;
use tracer_symbols::arch::Saved;

use super::builtins::TLS_DESCRIPTOR;
use super::cpu::Cpu;
use super::executable::{Function, Loaded};
use super::memory::{Memory, Sandbox};

const STACK_BYTES: u64 = 8 << 20;
/// Room for the thread's descriptor, on whichever side of the thread pointer it lies.
const DESCRIPTOR_BYTES: u64 = 4096;
/// An instruction that leads no further than this has done nothing to get to a panic.
const LONGEST_BRANCH: u64 = 6;
const LARGEST_TLS_IMAGE: u64 = 64 << 10;

pub struct Run<'a> {
    pub code: &'a mut Loaded,
    pub cpu: Cpu,
    pub memory: Sandbox<'a>,
    /// The address of the instruction that was run last.
    pub last: u64,
    /// Where each call that is under way will return to, outermost first.
    calls: Vec<u64>,
    budget: u64,
    is_clock_stopped: bool,
}

/// What has just happened.
pub enum Step {
    Instruction,
    /// An atomic instruction has run.
    Atomic,
    /// A function with this name is about to begin, by a call or a jump.
    Entering(Rc<str>),
    /// A function outside the executable was called, and has returned an unknown value at once.
    /// These are its first arguments.
    Skipped(Option<Rc<str>>, [Option<u64>; 3]),
}

/// Where an instruction has left the instruction pointer.
pub enum Flow {
    Next,
    /// It is at the next instruction, and the one that ran was atomic.
    Atomic,
    Call {
        returns_to: u64,
    },
    /// It has made an unconditional jump, which may be a tail call.
    Jump,
    Return,
}

/// What an atomic instruction has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    pub kind: AtomicKind,
    pub addr: u64,
    pub width: usize,
    pub old: u64,
    /// The value that was stored, or that a failed compare-and-swap would have stored.
    pub new: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicKind {
    Swap,
    CompareAndSwap,
    Arithmetic,
}

/// Why a run has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The function that it began in has returned.
    Returned,
    /// Going on would take a value that is not known.
    Unknown,
    /// It has touched memory that cannot be read, or an instruction has trapped.
    Fault,
    OutOfBudget,
}

impl<'a> Run<'a> {
    fn new(code: &'a mut Loaded, memory: &'a dyn Memory, budget: u64) -> Self {
        let (cpu, memory) = (Cpu::default(), Sandbox::new(memory));
        Self { code, cpu, memory, last: 0, calls: Vec::new(), budget, is_clock_stopped: false }
    }

    /// Prepares a run as if on a new thread, with a stack and thread-locals of its own.
    pub fn on_new_thread(
        code: &'a mut Loaded,
        memory: &'a dyn Memory,
        budget: u64,
    ) -> Result<Self, Stop> {
        let mut run = Self::new(code, memory, budget);
        let executable = run.code.executable.clone();
        let stack = run.memory.allocate(STACK_BYTES)?;
        // A register with an unknown half would lose its known half whenever a function saves it.
        run.cpu.enter_frame(0, stack + STACK_BYTES, &Saved::default().map(|_| Some(0)));
        let reach = executable.tls.start.unsigned_abs().max(executable.tls.end.unsigned_abs());
        let reach = reach.next_multiple_of(128) + DESCRIPTOR_BYTES;
        let pointer = run.memory.allocate(2 * reach)? + reach;
        let image = &executable.tls_image;
        let len = image.end.saturating_sub(image.start).min(LARGEST_TLS_IMAGE);
        let initial =
            run.memory.load_bytes(image.start.wrapping_add(run.code.bias), len as usize)?;
        run.memory.store_bytes(pointer.wrapping_add_signed(executable.tls.start), &initial)?;
        run.memory.store_word(pointer, pointer)?;
        run.cpu.thread_pointer = Some(pointer);
        Ok(run)
    }

    /// Prepares a run with the thread-locals of a real thread.
    pub fn on_thread(
        code: &'a mut Loaded,
        memory: &'a dyn Memory,
        thread_pointer: u64,
        budget: u64,
    ) -> Self {
        let mut run = Self::new(code, memory, budget);
        run.cpu.thread_pointer = Some(thread_pointer);
        run
    }

    /// Makes the next step the first of `function`.
    pub fn call(&mut self, function: u64, argument: u64) -> Result<(), Stop> {
        self.cpu.call(function, argument, &mut self.memory)
    }

    /// Makes the next step the first of a landing pad, with a new budget. Memory stays as it is. The
    /// exception is left unknown, so a pad that goes on to catch it stops there.
    pub fn land(&mut self, pad: u64, sp: u64, saved: Saved, budget: u64) {
        self.cpu.enter_frame(pad, sp, &saved);
        self.cpu.clear_selector();
        self.calls.clear();
        self.budget = budget;
    }

    /// Goes on in the first of `frames` as if its call had returned zero, or with `again`, as if it were
    /// calling that function with that argument, and zero for any others.
    pub fn resume(&mut self, frames: &[LiveFrame], again: Option<(u64, u64)>) -> Result<(), Stop> {
        let frame = frames.first().ok_or(Stop::Returned)?;
        self.cpu.enter_frame(frame.resumes_at, frame.sp, &frame.saved);
        let waiting = &frames[usize::from(again.is_none())..];
        self.calls = waiting.iter().rev().map(|frame| frame.resumes_at).collect();
        match again {
            Some((function, argument)) => {
                self.cpu.set_all_arguments(0);
                self.call(function, argument)
            }
            None => {
                self.cpu.set_result(0);
                Ok(())
            }
        }
    }

    /// Like [`Self::step`], but takes it that the program does not panic, whatever its memory says.
    pub fn step_past_checks(&mut self) -> Result<Step, Stop> {
        let step = self.step();
        let may_have_branched = self.cpu.ip.wrapping_sub(self.last) > LONGEST_BRANCH;
        if (matches!(step, Err(Stop::Unknown)) || (step.is_ok() && may_have_branched))
            && let Some(next) = self.code.past_check(self.last)
        {
            self.cpu.ip = next;
            return Ok(Step::Instruction);
        }
        step
    }

    /// From now on every clock reads zero, so no time ever seems to have passed.
    pub fn stop_clock(&mut self) {
        self.is_clock_stopped = true;
    }

    /// How many instructions are left.
    pub fn budget(&self) -> u64 {
        self.budget
    }

    /// What the instruction of a [`Step::Atomic`] has just done, unless one of its values is unknown.
    pub fn last_atomic(&mut self) -> Option<Atomic> {
        let (instruction, _) = self.code.fetch(self.last).ok()?;
        let (kind, offered) = self.cpu.atomic_kind(instruction);
        let read = self.memory.accesses.first().filter(|access| !access.is_write)?;
        let written = self.memory.accesses.last().filter(|access| access.is_write);
        let new = written.map_or(offered, |access| access.value.map(|value| value as u64))?;
        Some(Atomic { kind, addr: read.addr, width: read.width, old: read.value? as u64, new })
    }

    /// The calls that are under way, innermost first, each by the address of its last byte.
    pub fn callers(&self) -> impl Iterator<Item = u64> {
        self.calls.iter().rev().map(|addr| addr.wrapping_sub(1))
    }

    pub fn depth(&self) -> usize {
        self.calls.len()
    }

    #[inline]
    pub fn step(&mut self) -> Result<Step, Stop> {
        self.budget = self.budget.checked_sub(1).ok_or(Stop::OutOfBudget)?;
        self.memory.accesses.clear();
        self.last = self.cpu.ip;
        let (instruction, _) = self.code.fetch(self.cpu.ip)?;
        match self.cpu.execute(instruction, &mut self.memory)? {
            Flow::Next => Ok(Step::Instruction),
            Flow::Atomic => Ok(Step::Atomic),
            Flow::Call { returns_to } => {
                self.calls.push(returns_to);
                self.arrive()
            }
            Flow::Jump => self.arrive(),
            Flow::Return => self.calls.pop().map(|_| Step::Instruction).ok_or(Stop::Returned),
        }
    }

    /// A call or a jump may have led to a function.
    fn arrive(&mut self) -> Result<Step, Stop> {
        let (ip, args) = (self.cpu.ip, self.cpu.arguments());
        let is_inside = self.code.has_code_at(ip);
        let function =
            if is_inside { self.code.fetch(ip)?.1.clone() } else { self.code.import(ip).cloned() };
        match function {
            Some(Function { builtin: Some(builtin), .. }) => {
                let (result, cost) = builtin.call(args, &mut self.memory, self.is_clock_stopped)?;
                self.budget = self.budget.saturating_sub(cost);
                self.return_with(result).map(|()| Step::Instruction)
            }
            Some(Function { name, .. }) if is_inside => Ok(Step::Entering(name)),
            None if is_inside => Ok(Step::Instruction),
            Some(Function { name, .. }) if self.find_thread_local(&name, args[0]).is_some() => {
                Ok(Step::Instruction)
            }
            outside => {
                self.return_with(None)?;
                Ok(Step::Skipped(outside.map(|function| function.name), args))
            }
        }
    }

    /// Stands in for the function `name`, if it is one by which a library finds its thread-locals.
    fn find_thread_local(&mut self, name: &str, slot: Option<u64>) -> Option<()> {
        let (executable, slot) = (&self.code.executable, slot?);
        let offset = *executable.tls_slots.get(&slot.wrapping_sub(self.code.bias))?;
        let start = executable.tls.start;
        match name {
            "__tls_get_addr" => {
                let offset = self.memory.load_word(slot.wrapping_add(8)).ok()??;
                let addr = self.cpu.thread_pointer?.wrapping_add_signed(start).wrapping_add(offset);
                self.return_with(Some(addr)).ok()
            }
            // It keeps every register.
            TLS_DESCRIPTOR => {
                self.cpu.ip = self.calls.pop()?;
                self.cpu.set_result(start.wrapping_add(offset) as u64);
                Some(())
            }
            _ => None,
        }
    }

    /// Leaves out the function that is about to begin.
    pub fn return_with(&mut self, result: Option<u64>) -> Result<(), Stop> {
        self.calls.pop().ok_or(Stop::Returned)?;
        self.cpu.return_with(result, &mut self.memory)
    }
}
