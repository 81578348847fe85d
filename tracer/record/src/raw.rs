//! What travels among the Records of a live trace, and is never stored.
//!
//! A [`Sink`] can take only Records, so none of this can reach a recording, the analysis or a view.

use anyhow::Result;

use super::{
    Area, Exchange, FoundThread, OtherRegisters, Record, Registers, Sample, Sink, StackCopy,
    Stamped, Sysno, WholeCall,
};

pub type RawRecord<'a> = Stamped<Raw<'a>>;

/// What a backend has seen, and means something only while the program's memory and files are at hand.
#[derive(Clone, Debug, PartialEq)]
pub enum Raw<'a> {
    /// The stack at the thread's next event, which becomes an `AtStack`. `saved` has the other registers
    /// that a function must preserve, where they are known.
    Stack { copy: StackCopy<'a>, saved: Option<OtherRegisters> },
    /// A sample whose stack is yet to be unwound.
    Sample { copy: StackCopy<'a>, sample: Sample },
    /// The registers at the timer's sample that has just been passed on.
    Interrupted { registers: Registers, general: [u64; tracer_ebpf::wire::GENERAL_REGISTERS] },
    /// The thread has slept long, with these registers. Its stack is read from outside, for a sample.
    Asleep(Registers),
    /// In a light trace: the thread is still asleep in this call. Its stack and the call's memory are read
    /// from outside, for an `Enter`.
    AsleepIn { nr: Sysno, args: [u64; 6], registers: Registers, saved: OtherRegisters },
    /// `head` is the first of the bytes that the call has moved, or its path, or its socket address.
    WholeCall { call: WholeCall, head: &'a [u8] },
    /// Becomes a `QuickTurn`, or else what it stands for.
    Exchange(Exchange<'a>),
    /// In a light trace: the thread has touched this area of a file's code.
    CodeTouched(Area<'a>),
    /// In a light trace: the thread begins a panic's hook at `ip`, and `location` may say where it has panicked.
    Panic { ip: u64, location: u64 },
    /// The thread has entered an async runtime, whose tasks can be found from these.
    RuntimeThread { thread_pointer: u64, sp: u64 },
    /// What a daemon's probes say of a running thread. Its client makes a survey from these.
    Listed { thread: Box<FoundThread>, registers: Registers },
}

/// A message for whoever is at the other end of a stream. It says nothing of what the program did.
#[derive(Clone, Debug, PartialEq)]
pub enum Control<'a> {
    /// From ptrace: the thread is held at the entry of its call, until it is told whether to tamper with that.
    Candidate,
    /// From the writer of a recording to its reader: what it calls this number.
    CallName { nr: Sysno, name: &'a str },
}

/// Takes all that a backend yields, in the order in which it happened.
pub trait RawSink: Sink {
    fn raw(&mut self, raw: &RawRecord<'_>) -> Result<()>;

    /// A sink ignores the messages that are not meant for it.
    fn control(&mut self, _: &Stamped<Control<'_>>) -> Result<()> {
        Ok(())
    }
}

impl<S: RawSink + ?Sized> RawSink for &mut S {
    fn raw(&mut self, raw: &RawRecord<'_>) -> Result<()> {
        (**self).raw(raw)
    }

    fn control(&mut self, message: &Stamped<Control<'_>>) -> Result<()> {
        (**self).control(message)
    }
}

/// Passes Records on, and drops the rest.
pub struct OnlyStored<S>(pub S);

impl<S: Sink> Sink for OnlyStored<S> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.0.record(record)
    }
}

impl<S: Sink> RawSink for OnlyStored<S> {
    fn raw(&mut self, _: &RawRecord<'_>) -> Result<()> {
        Ok(())
    }
}
