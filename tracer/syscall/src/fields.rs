//! Structs as data: a list of fields, laid out as C would lay them out.

use super::arg::{Arg, INT, LONG, SHORT, ULONG, value};
use super::printer::{Printer, Text};

pub type Fields = &'static [Field];

pub struct Field {
    /// A field that is called `_` is never shown.
    pub name: &'static str,
    pub size: usize,
    /// The size of one element of an array, and otherwise of the field. It is also the alignment.
    pub element: usize,
    pub kind: Arg,
    pub shown: Shown,
}

#[derive(Clone, Copy)]
pub enum Shown {
    Always,
    UnlessZero,
    /// The field is shown only under `--no-abbrev`. Otherwise the struct ends with `...`.
    Unabridged,
    If(fn(&Printer) -> bool),
}

/// A type that a field can have.
pub trait Member {
    const ELEMENT: usize;
    /// How a field of this type is written, unless the field says otherwise.
    const KIND: Arg;
}

macro_rules! members {
    ($($type:ty => $kind:expr,)*) => {$(
        impl Member for $type {
            const ELEMENT: usize = size_of::<Self>();
            const KIND: Arg = $kind;
        }
    )*};
}

members! {
    u8 => ULONG, u16 => ULONG, u32 => ULONG, u64 => ULONG,
    i8 => value(|p, byte| p.number(byte as i8).end()), i16 => SHORT, i32 => INT, i64 => LONG,
}

impl<T: Member, const N: usize> Member for [T; N] {
    const ELEMENT: usize = T::ELEMENT;
    const KIND: Arg = T::KIND;
}

/// Each field with its offset.
pub fn with_offsets(fields: Fields) -> impl Iterator<Item = (usize, &'static Field)> {
    fields.iter().scan(0, |end: &mut usize, field| {
        let offset = end.next_multiple_of(field.element);
        *end = offset + field.size;
        Some((offset, field))
    })
}

/// The size of a struct up to the end of its last field, with no padding after it.
pub fn size(fields: Fields) -> usize {
    with_offsets(fields).last().map_or(0, |(offset, field)| offset + field.size)
}

/// Each field reads `name: TYPE = KIND => SHOWN`, and may leave out either of the last two.
/// The kind of an array is that of its elements, unless it is one for a whole field.
macro_rules! fields {
    ($($name:tt: $type:ty $(= $kind:expr)? $(=> $shown:expr)?),* $(,)?) => {
        &[$($crate::fields::Field {
            name: stringify!($name),
            size: size_of::<$type>(),
            element: <$type as $crate::fields::Member>::ELEMENT,
            kind: fields!(@either $($kind,)? <$type as $crate::fields::Member>::KIND),
            shown: fields!(@either $($shown,)? $crate::fields::Shown::Always),
        }),*]
    };
    (@either $chosen:expr $(, $default:expr)?) => { $chosen };
}
pub(crate) use fields;
