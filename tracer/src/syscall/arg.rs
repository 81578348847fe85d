//! The kinds of argument: what to copy out of the program for each, and how to write it.

use tracer_ebpf::plan::{RETURN_VALUE, Shape};

use super::names::Names;
use super::printer::{Bytes, Printer, Text};

#[derive(Clone, Copy)]
pub struct Arg {
    pub format: Format,
    pub flow: Flow,
    pub needs: &'static [Need],
}

pub type WriteValue = fn(&mut Printer, u64);
pub type WriteStruct = fn(&mut Printer, Bytes);

#[derive(Clone, Copy)]
pub enum Format {
    Value(WriteValue),
    /// The id of a thread or process, which `-Y` names.
    Task,
    /// One of the named values, in an int.
    Choice(&'static Names),
    /// Named bits in an int.
    Flags(&'static Names),
    LongFlags(&'static Names),
    /// A pointer to this many bytes, which need not be listed in [`Arg::needs`].
    Struct(u16, WriteStruct),
}

/// Who writes the memory that an argument points to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    In,
    /// The kernel, if the call succeeds.
    Out,
    /// The kernel, in cases that the kind's own code tells apart.
    OutAlways,
}

/// A [`Step`](tracer_ebpf::plan::Step) before its argument and the user's string limit are known.
#[derive(Clone, Copy)]
pub struct Need {
    pub shape: Shape,
    /// The argument to use, if not the one that has this kind.
    pub arg: Option<u8>,
    pub count_arg: u8,
    pub size: Amount,
    pub limit: Amount,
    /// Captured at the entry, although the argument is an output.
    pub early: bool,
}

#[derive(Clone, Copy)]
pub enum Amount {
    Exactly(u16),
    /// This much for each unit of the string limit, which also bounds arrays.
    PerLimit(u16),
    /// The string limit and one more, to tell whether a string ends there.
    PastLimit,
}

impl Need {
    pub const fn new(shape: Shape, size: Amount, limit: Amount) -> Self {
        Self { shape, arg: None, count_arg: 0, size, limit, early: false }
    }

    pub const fn fixed(size: u16) -> Self {
        Self::new(Shape::Fixed, Amount::Exactly(size), Amount::Exactly(0))
    }

    pub const fn string(limit: Amount) -> Self {
        Self::new(Shape::String, Amount::Exactly(0), limit)
    }

    /// As many elements of `size` bytes as `count_arg` says and the string limit lets us show.
    pub const fn array(count_arg: u8, size: u16) -> Self {
        Self::new(Shape::Array, Amount::Exactly(size), Amount::PerLimit(size)).counted_by(count_arg)
    }

    /// As many bytes as `count_arg` says, and at most `limit`.
    pub const fn sized(count_arg: u8, limit: u16) -> Self {
        Self::new(Shape::Array, Amount::Exactly(1), Amount::Exactly(limit)).counted_by(count_arg)
    }

    /// `size` bytes from the pointer that lies `offset` bytes into a struct.
    pub const fn indirect(offset: u16, size: u16) -> Self {
        Self::new(Shape::Indirect, Amount::Exactly(size), Amount::Exactly(offset))
    }

    /// As many bytes as the `socklen_t` that `count_arg` points to says.
    pub const fn socklen(count_arg: u8, limit: Amount) -> Self {
        Self::new(Shape::Socklen, Amount::Exactly(0), limit).counted_by(count_arg)
    }

    /// What the descriptor refers to that is stored `offset` bytes into a struct or an array.
    pub const fn stored_descriptor(offset: u16) -> Self {
        Self::new(Shape::Descriptor, Amount::Exactly(4), Amount::Exactly(offset))
    }

    pub const fn counted_by(self, count_arg: u8) -> Self {
        Self { count_arg, ..self }
    }

    pub const fn early(self) -> Self {
        Self { early: true, ..self }
    }

    pub const fn of_arg(self, arg: u8) -> Self {
        Self { arg: Some(arg), ..self }
    }
}

impl Arg {
    const fn new(format: Format) -> Self {
        Self { format, flow: Flow::In, needs: &[] }
    }

    pub const fn needs(self, needs: &'static [Need]) -> Self {
        Self { needs, ..self }
    }

    pub const fn flow(self, flow: Flow) -> Self {
        Self { flow, ..self }
    }
}

pub const fn value(write: WriteValue) -> Arg {
    Arg::new(Format::Value(write))
}

pub const fn choice(names: &'static Names) -> Arg {
    Arg::new(Format::Choice(names))
}

pub const fn flags(names: &'static Names) -> Arg {
    Arg::new(Format::Flags(names))
}

pub const fn long_flags(names: &'static Names) -> Arg {
    Arg::new(Format::LongFlags(names))
}

pub const fn pointer_to(size: u16, write: WriteStruct) -> Arg {
    Arg::new(Format::Struct(size, write))
}

/// The same kind, filled in by a successful call.
pub const fn out(arg: Arg) -> Arg {
    arg.flow(Flow::Out)
}

/// The same kind, whose own code tells when the kernel has filled it in.
pub const fn out_always(arg: Arg) -> Arg {
    arg.flow(Flow::OutAlways)
}

/// A kind's closure must return `()`, but the printer's methods return the printer, for chaining.
/// This writes the closure with that value dropped.
macro_rules! show {
    (|$p:ident, $value:pat_param| $body:expr) => {
        |$p, $value| {
            $body;
        }
    };
}
pub(super) use show;

pub const PATH_MAX: u16 = 4096;
pub const DESCRIPTOR: Need = Need::new(Shape::Descriptor, Amount::Exactly(0), Amount::Exactly(0));

/// A register that the call ignores, or that another argument's kind writes.
pub const UNUSED: Arg = value(|p, _| p.omit());
pub const HEX: Arg = value(show!(|p, v| p.hex(v)));
pub const HEX32: Arg = value(show!(|p, v| p.hex(v as u32)));
pub const INT: Arg = value(show!(|p, v| p.number(v as i32)));
pub const UINT: Arg = value(show!(|p, v| p.number(v as u32)));
pub const LONG: Arg = value(show!(|p, v| p.number(v as i64)));
pub const ULONG: Arg = value(show!(|p, v| p.number(v)));
pub const PTR: Arg = value(show!(|p, v| p.address(v)));
pub const TASK: Arg = Arg::new(Format::Task);
pub const UID: Arg = value(show!(|p, v| p.id(v as u32)));
pub const SIGNAL: Arg = value(show!(|p, v| p.signal(v as i32)));
pub const MODE: Arg = value(show!(|p, v| p.octal(v as u16)));
pub const FD: Arg = value(show!(|p, v| p.descriptor(v as i32))).needs(&[DESCRIPTOR]);
pub const DIRFD: Arg = value(show!(|p, v| p.directory(v as i32))).needs(&[DESCRIPTOR]);

pub const PATH: Arg = value(show!(|p, v| p.string(v, usize::from(PATH_MAX) - 1)))
    .needs(&[Need::string(Amount::Exactly(PATH_MAX))]);
pub const STRING: Arg =
    value(show!(|p, v| p.string(v, p.limit()))).needs(&[Need::string(Amount::PastLimit)]);
/// Bytes in argument 1, whose length is argument 2.
pub const DATA: Arg = value(show!(|p, v| p.data(v, p.arg(2)))).needs(&[Need::array(2, 1)]);
/// Bytes that the kernel wrote, whose length is the result.
pub const DATA_OUT: Arg =
    out(value(show!(|p, v| p.data(v, p.returned()))).needs(&[Need::array(RETURN_VALUE, 1)]));

pub const INT_PTR: Arg = pointer_to(4, show!(|p, s| p.text("[").number(s.i32(0)).text("]")));
pub const LONG_PTR: Arg = pointer_to(8, show!(|p, s| p.text("[").number(s.i64(0)).text("]")));
pub const UINT_PTR: Arg = pointer_to(4, show!(|p, s| p.text("[").number(s.u32(0)).text("]")));
pub const ULONG_PTR: Arg = pointer_to(8, show!(|p, s| p.text("[").number(s.u64(0)).text("]")));
pub const PTR_PTR: Arg = pointer_to(8, show!(|p, s| p.text("[").address(s.u64(0)).text("]")));
