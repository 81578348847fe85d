//! The kinds of argument: what to copy out of the program for each, and how to write it.

use tracer_ebpf::plan::{Offset, RETURN_VALUE, Shape, UNCOUNTED};

use super::fields::Fields;
use super::names::Names;
use super::printer::{Bytes, Printer, Text};

#[derive(Clone, Copy)]
pub struct Arg {
    pub format: Format,
    pub flow: Flow,
    pub needs: &'static [Need],
    pub public: Public,
}

/// How much of the memory behind an argument a redacted trace keeps.
#[derive(Clone, Copy)]
pub enum Public {
    /// Nothing is kept, since it may be the program's data. This is every kind's default.
    Nothing,
    /// A path or a name, up to its NUL.
    String,
    /// A path or a name that lies behind the argument with this index.
    StringAt(u8),
    /// Numbers for the kernel, with no byte between them that nobody has set.
    Numbers,
    /// Only this many bytes are such numbers.
    FirstBytes(u16),
    /// Numbers that the kernel fills in only if the result is above zero.
    NumbersIfAny,
    /// Structs of `size` bytes, in which the bytes from one offset up to the other may be anything.
    Padded {
        size: u8,
        hole: (u8, u8),
    },
    PollEntries,
    EpollEvents,
    SocketAddress {
        length_arg: u8,
    },
}

pub type WriteValue = fn(&mut Printer, u64);
pub type WriteStruct = fn(&mut Printer, Bytes);

#[derive(Clone, Copy)]
pub enum Format {
    Value(WriteValue),
    /// One of the named values, in an int.
    Choice(&'static Names),
    /// Named bits in an int.
    Flags(&'static Names),
    LongFlags(&'static Names),
    /// As a `Choice`, where a value with no name is written in decimal.
    Numbered(&'static Names),
    /// A pointer to this many bytes, which need not be listed in [`Arg::needs`].
    Struct(u16, WriteStruct),
    /// A pointer to a struct of `whole` bytes, of which only the first `short` are wanted without
    /// `--no-abbrev`.
    Abridged {
        short: u16,
        whole: u16,
        write: WriteStruct,
    },
    /// A pointer to a struct with these fields.
    Record(Fields),
    /// A pointer to as many such structs as this argument says.
    Records(u8, Fields),
    /// A pointer to one value of this size and kind, which is written in brackets.
    Boxed(u8, &'static Arg),
    /// Only for a field: a struct that lies within its own.
    Nested(Fields),
    /// Only for a field: bytes that are no number.
    Inline(WriteStruct),
    /// Only for a field: a union or a set of bit fields, which writes its own names and commas.
    Merged(WriteStruct),
}

/// Who writes the memory that an argument points to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    In,
    /// The kernel writes it, if the call succeeds.
    Out,
    /// The kernel writes it, in cases that the kind's own code tells apart.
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
    pub address_field: Offset,
    pub count_field: Offset,
    pub offset: u8,
    pub time: Time,
    /// Whether this is captured only under `--no-abbrev`.
    pub is_unabridged: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Time {
    /// At the entry for an input, and at the exit for an output.
    Usual,
    Entry,
    Exit,
}

#[derive(Clone, Copy)]
pub enum Amount {
    Exactly(u16),
    /// As many bytes as the string limit says, and no fewer than this.
    Limit(u16),
    /// This much for each element of an array that is shown.
    PerElement(u16),
    /// The string limit and this many more. It takes one more to tell whether a string ends there.
    PastLimit(u16),
}

impl Need {
    pub const fn new(shape: Shape, size: Amount, limit: Amount) -> Self {
        Self {
            shape,
            arg: None,
            count_arg: UNCOUNTED,
            size,
            limit,
            address_field: Offset::NONE,
            count_field: Offset::NONE,
            offset: 0,
            time: Time::Usual,
            is_unabridged: false,
        }
    }

    pub const fn fixed(size: u16) -> Self {
        Self::new(Shape::Fixed, Amount::Exactly(size), Amount::Exactly(0))
    }

    pub const fn string(limit: Amount) -> Self {
        Self::new(Shape::String, Amount::Exactly(0), limit)
    }

    /// As many elements of `size` bytes as `count_arg` says and the string limit lets us show.
    pub const fn array(count_arg: u8, size: u16) -> Self {
        let limit = Amount::PerElement(size);
        Self::new(Shape::Array, Amount::Exactly(size), limit).counted_by(count_arg)
    }

    /// As many bytes of a program's own data as `count_arg` says and the string limit lets us show.
    pub const fn data(count_arg: u8) -> Self {
        Self::new(Shape::Array, Amount::Exactly(1), Amount::Limit(1)).counted_by(count_arg)
    }

    /// At most `size` bytes of a struct whose length depends on more than a plan can tell.
    pub const fn loose(size: u16) -> Self {
        Self::new(Shape::Loose, Amount::Exactly(size), Amount::Exactly(0))
    }

    /// As many iovecs as `count_arg` says, with their data.
    pub const fn iovecs(count_arg: u8) -> Self {
        Self::new(Shape::Iovecs, Amount::PerElement(1), Amount::Limit(1)).counted_by(count_arg)
    }

    /// `limit` bytes from wherever the first `words` of a struct point.
    pub const fn pointees(words: u16, limit: Amount) -> Self {
        Self::new(Shape::Pointees, Amount::Exactly(words), limit)
    }

    /// As many bytes as `count_arg` says, and at most `limit`.
    pub const fn sized(count_arg: u8, limit: u16) -> Self {
        Self::new(Shape::Array, Amount::Exactly(1), Amount::Exactly(limit)).counted_by(count_arg)
    }

    /// As many bytes as the `socklen_t` that `count_arg` points to says.
    pub const fn socklen(count_arg: u8, limit: Amount) -> Self {
        Self::new(Shape::Socklen, Amount::Exactly(0), limit).counted_by(count_arg)
    }

    /// What the descriptors refer to that lie `offset` bytes into elements of `size` bytes.
    pub const fn descriptors(count_arg: u8, size: u16, offset: u8) -> Self {
        let most = Amount::Exactly(tracer_ebpf::capture::MAX_ROUNDS as u16);
        Self::new(Shape::Descriptors, Amount::Exactly(size), most)
            .counted_by(count_arg)
            .skipping(offset)
    }

    /// What `count` descriptors refer to that lie side by side, `offset` bytes into a struct.
    pub const fn stored_descriptors(offset: u8, count: u16) -> Self {
        Self { limit: Amount::Exactly(count), ..Self::descriptors(UNCOUNTED, 4, offset) }
    }

    pub const fn skipping(self, offset: u8) -> Self {
        Self { offset, ..self }
    }

    pub const fn counted_by(self, count_arg: u8) -> Self {
        Self { count_arg, ..self }
    }

    /// The argument points to a struct, which has the address this many bytes in.
    pub const fn behind_field(self, offset: u8) -> Self {
        Self { address_field: Offset::of(offset), ..self }
    }

    /// The struct that has the address also has the count, this many bytes in.
    pub const fn counted_by_field(self, offset: u8) -> Self {
        Self { count_field: Offset::of(offset), ..self }
    }

    pub const fn at_entry(self) -> Self {
        Self { time: Time::Entry, ..self }
    }

    pub const fn at_exit(self) -> Self {
        Self { time: Time::Exit, ..self }
    }

    pub const fn unabridged(self) -> Self {
        Self { is_unabridged: true, ..self }
    }

    pub const fn of_arg(self, arg: u8) -> Self {
        Self { arg: Some(arg), ..self }
    }
}

impl Arg {
    const fn new(format: Format) -> Self {
        Self { format, flow: Flow::In, needs: &[], public: Public::Nothing }
    }

    pub const fn needs(self, needs: &'static [Need]) -> Self {
        Self { needs, ..self }
    }

    pub const fn public(self, public: Public) -> Self {
        Self { public, ..self }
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

pub const fn numbered(names: &'static Names) -> Arg {
    Arg::new(Format::Numbered(names))
}

pub const fn long_flags(names: &'static Names) -> Arg {
    Arg::new(Format::LongFlags(names))
}

pub const fn pointer_to(size: u16, write: WriteStruct) -> Arg {
    Arg::new(Format::Struct(size, write))
}

pub const fn abridged(short: u16, whole: u16, write: WriteStruct) -> Arg {
    Arg::new(Format::Abridged { short, whole, write })
}

pub const fn record(fields: Fields) -> Arg {
    Arg::new(Format::Record(fields))
}

pub const fn records(count_arg: u8, fields: Fields) -> Arg {
    Arg::new(Format::Records(count_arg, fields))
}

pub const fn boxed(size: u8, kind: &'static Arg) -> Arg {
    Arg::new(Format::Boxed(size, kind))
}

pub const fn nested(fields: Fields) -> Arg {
    Arg::new(Format::Nested(fields))
}

pub const fn inline(write: WriteStruct) -> Arg {
    Arg::new(Format::Inline(write))
}

pub const fn merged(write: WriteStruct) -> Arg {
    Arg::new(Format::Merged(write))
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
pub const SHORT: Arg = value(show!(|p, v| p.number(v as i16)));
pub const UINT: Arg = value(show!(|p, v| p.number(v as u32)));
pub const LONG: Arg = value(show!(|p, v| p.number(v as i64)));
pub const ULONG: Arg = value(show!(|p, v| p.number(v)));
pub const PTR: Arg = value(show!(|p, v| p.address(v)));
pub const TASK: Arg = value(show!(|p, v| p.task(v as i32)));
pub const UID: Arg = value(show!(|p, v| p.id(v as u32)));
pub const SIGNAL: Arg = value(show!(|p, v| p.signal(v as i32)));
pub const MODE: Arg = value(show!(|p, v| p.octal(v as u16)));
pub const FD: Arg = value(show!(|p, v| p.descriptor(v as i32))).needs(&[DESCRIPTOR]);
pub const DIRFD: Arg = value(show!(|p, v| p.directory(v as i32))).needs(&[DESCRIPTOR]);

pub const PATH: Arg = value(show!(|p, v| p.path(v)))
    .needs(&[Need::string(Amount::Exactly(PATH_MAX))])
    .public(Public::String);
pub const STRING: Arg =
    value(show!(|p, v| p.string(v, p.limit()))).needs(&[Need::string(Amount::PastLimit(1))]);
/// Only for a field: a string in an array of its own.
pub const CHARS: Arg = inline(show!(|p, s| p.chars(s)));

/// Bytes whose length is argument `LEN`.
pub const fn data<const LEN: u8>() -> Arg {
    value(show!(|p, v| p.data(v, p.arg(LEN.into())))).needs(const { &[Need::data(LEN)] })
}

pub const DATA: Arg = data::<2>();
/// Bytes that the kernel wrote, whose length is the result.
pub const DATA_OUT: Arg =
    out(value(show!(|p, v| p.data(v, p.returned()))).needs(&[Need::data(RETURN_VALUE)]));

pub const INT_PTR: Arg = boxed(4, &INT).public(Public::Numbers);
pub const LONG_PTR: Arg = boxed(8, &LONG);
pub const UINT_PTR: Arg = boxed(4, &UINT);
pub const ULONG_PTR: Arg = boxed(8, &ULONG);
pub const PTR_PTR: Arg = boxed(8, &PTR);
