//! How Records are written: in recordings, on the daemon's socket, and between our own threads.
//!
//! ```text
//! time step | tag | length | pid | tid | fields ...
//!                            `------ length -------'
//! ```
//!
//! Every value is in postcard's encoding. The time is a signed step from the Record before. The tag
//! and the length let a reader pass over a Record that it does not know, or cannot decode.
//!
//! Old and new builds read each other's Records as long as changes keep to these rules:
//!
//! - A new Record takes a new tag. A tag is never given another meaning.
//! - A new field goes last in its Record, or in the struct that is the Record's only field. Where
//!   it is absent it reads as zero bytes would: as 0, `false`, `None` or empty.
//! - A new variant goes last in its enum. An older reader counts Records that have it as lost.
//! - No other type that is a field, or lies inside one, may change.

use postcard::{Deserializer, Serializer};
use serde::{Deserialize, Serialize};

use super::{Fact, Nanos, Record};

/// Each line is a Record's tag, and its fields in the order in which they are written.
macro_rules! schema {
    ($($tag:literal => $variant:ident $({ $($field:ident),* })? $(($only:ident))?,)*) => {
        fn tag_of(fact: &Fact<'_>) -> u32 {
            match fact {
                $(Fact::$variant { .. } => $tag,)*
            }
        }

        #[inline]
        fn write_fields(fact: &Fact<'_>, out: &mut Vec<u8>) {
            match fact {
                $(Fact::$variant $({ $($field),* })? $(($only))? => {
                    $($(put($field, out);)*)?
                    $(put($only, out);)?
                })*
            }
        }

        /// Leaves `fact` as it is, and returns false, for a tag that is not known.
        #[inline]
        fn read_fields<'a>(
            tag: u32,
            input: &mut Deserializer<'a, ZeroPadded<'a>>,
            fact: &mut Fact<'a>,
        ) -> postcard::Result<bool> {
            match tag {
                $($tag => {
                    $($(let $field = get(input)?;)*)?
                    $(let $only = get(input)?;)?
                    *fact = Fact::$variant $({ $($field),* })? $(($only))?;
                })*
                _ => return Ok(false),
            }
            Ok(true)
        }
    };
}

schema! {
    1 => Begin(session),
    2 => Finish(ending),
    3 => Tick,
    4 => Lost { count, vital },
    5 => Enter { nr, args, sp, memory },
    6 => Exit { nr, ret, memory },
    7 => CallName { nr, name },
    8 => Fork { child_pid, child_tid },
    9 => Exec { old_tid, path, brk },
    10 => Rename(name),
    11 => End { status },
    12 => Released,
    13 => Survey { brk },
    14 => Mapped(area),
    15 => Peeked { addr, word },
    16 => OwnId { tid, own },
    17 => Found(thread),
    18 => Listed { registers, thread },
    19 => SwitchOut { cpu, reason, next, clocks },
    20 => SwitchIn { cpu },
    21 => Wake { by, cpu },
    22 => SignalSent { info, by, ignored },
    23 => Signal { info, sp, disposition },
    24 => Fault { addr, access, present, major },
    25 => FaultTotals { minor, major },
    26 => StackCopy(copy),
    27 => Module { id, path, build_id, dependencies },
    28 => Symbol { address, frames },
    29 => Stack { id, addresses, is_cut },
    30 => AtStack { id },
    31 => ForgetStacks,
    32 => Variable { addr, name },
    33 => Limits(limits),
    34 => Resident(sample),
    35 => Usage(usage),
    36 => Window { start },
    37 => ThreadSummary(thread),
    38 => MemorySummary(memory),
    39 => RegionSummary(region),
    40 => ActivitySummary(activity),
    41 => Sample { stack, sample, sp },
    42 => RawSample { copy, sample },
    43 => Asleep(registers),
    44 => SamplesLost { count },
    45 => Runtime(runtime),
    46 => Future(future),
    47 => InTask { id, is_async },
    48 => RuntimeThread { thread_pointer, sp },
    49 => TaskOf { id, future },
    50 => TaskFound(task),
    51 => TaskGone { id },
    52 => Census(census),
    53 => StillPolling { id, length },
    54 => TaskStep { step, id, vtable },
    55 => Inspected(inspection),
    56 => Footprint(footprint),
    57 => Throttling(throttling),
    58 => Described(description),
    59 => RingOperation(operation),
    60 => SavedRegisters(values),
    61 => CallOver { has_slept, weight },
    62 => AsleepIn { nr, args, registers, saved },
    63 => Folding { cpu },
    64 => Folded(switches),
    65 => Remapped(map),
    66 => OpenFiles(files),
    67 => Tampered(tampering),
    68 => Candidate,
    69 => Trigger(trigger),
    70 => PeakResident { bytes },
    71 => CodeTouched(area),
}

/// Appends `record`, which follows one at the time `previous`.
#[inline]
pub fn encode(record: &Record<'_>, previous: Nanos, out: &mut Vec<u8>) {
    put(&(record.ts.wrapping_sub(previous) as i64), out);
    put(&tag_of(&record.fact), out);
    // Most lengths take one byte, so that much room is left, and the rest is moved if it is too little.
    let length_at = out.len();
    out.push(0);
    put(&record.pid, out);
    put(&record.tid, out);
    write_fields(&record.fact, out);
    let length = out.len() - length_at - 1;
    if length < 0x80 {
        out[length_at] = length as u8;
    } else {
        let mut encoded = Vec::new();
        put(&length, &mut encoded);
        out.splice(length_at..=length_at, encoded);
    }
}

/// Why a [`Decoder`] has passed over some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// A later build wrote it.
    UnknownTag,
    /// Its fields make no sense. The next Record is unharmed.
    BadFields,
    /// Its length makes no sense, so nothing after it can be found.
    BadFraming,
}

impl std::fmt::Display for Unreadable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a Record does not decode")
    }
}

impl std::error::Error for Unreadable {}

/// Reads a run of Records. It lends each one, since moving it out would cost as much as decoding it.
pub struct Decoder<'a> {
    bytes: &'a [u8],
    current: Record<'a>,
    /// How many Records have had more fields than this build knows.
    pub with_unknown_fields: u64,
}

impl<'a> Decoder<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, current: Record::global(0, Fact::Tick), with_unknown_fields: 0 }
    }

    #[inline]
    pub fn advance(&mut self) -> Option<Result<&mut Record<'a>, Unreadable>> {
        if self.bytes.is_empty() {
            return None;
        }
        let Some((step, tag, body)) = self.next_frame() else {
            self.bytes = &[];
            return Some(Err(Unreadable::BadFraming));
        };
        self.current.ts = self.current.ts.wrapping_add_signed(step);
        Some(match self.read_body(tag, body) {
            Ok(true) => Ok(&mut self.current),
            Ok(false) => Err(Unreadable::UnknownTag),
            Err(_) => Err(Unreadable::BadFields),
        })
    }

    #[inline]
    fn next_frame(&mut self) -> Option<(i64, u32, &'a [u8])> {
        let mut input = Deserializer::from_bytes(self.bytes);
        let frame = (get(&mut input).ok()?, get(&mut input).ok()?, get(&mut input).ok()?);
        self.bytes = input.finalize().ok()?;
        Some(frame)
    }

    #[inline]
    fn read_body(&mut self, tag: u32, body: &'a [u8]) -> postcard::Result<bool> {
        let mut input =
            Deserializer::from_flavor(ZeroPadded { rest: body, zeros_left: MAX_PADDING });
        self.current.pid = get(&mut input)?;
        self.current.tid = get(&mut input)?;
        let is_known = read_fields(tag, &mut input, &mut self.current.fact)?;
        if is_known && !input.finalize()?.is_empty() {
            self.with_unknown_fields += 1;
        }
        Ok(is_known)
    }
}

#[inline(always)]
fn put(value: &impl Serialize, out: &mut Vec<u8>) {
    let written = value.serialize(&mut Serializer { output: Appending(out) });
    debug_assert!(written.is_ok(), "every field can be encoded");
}

#[inline(always)]
fn get<'a, T: Deserialize<'a>>(
    input: &mut Deserializer<'a, impl postcard::de_flavors::Flavor<'a>>,
) -> postcard::Result<T> {
    T::deserialize(input)
}

struct Appending<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Appending<'_> {
    type Output = ();

    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        // Most values are a single byte, for which a call of memcpy is dear.
        match bytes {
            &[byte] => self.0.push(byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Room for this many absent fields. Without a limit, a list that claims to be long would never end.
const MAX_PADDING: u8 = 64;

/// A Record's bytes, and then zeros for the fields that an earlier build did not write.
struct ZeroPadded<'a> {
    rest: &'a [u8],
    zeros_left: u8,
}

impl<'a> postcard::de_flavors::Flavor<'a> for ZeroPadded<'a> {
    type Remainder = &'a [u8];
    type Source = &'a [u8];

    #[inline(always)]
    fn pop(&mut self) -> postcard::Result<u8> {
        if let Some(&byte) = self.rest.split_off_first() {
            return Ok(byte);
        }
        let zeros_left = self.zeros_left.checked_sub(1);
        self.zeros_left = zeros_left.ok_or(postcard::Error::DeserializeUnexpectedEnd)?;
        Ok(0)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.rest.len())
    }

    #[inline(always)]
    fn try_take_n(&mut self, count: usize) -> postcard::Result<&'a [u8]> {
        self.rest.split_off(..count).ok_or(postcard::Error::DeserializeUnexpectedEnd)
    }

    fn finalize(self) -> postcard::Result<&'a [u8]> {
        Ok(self.rest)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{Snippets, Sysno};

    /// A Record of thread 2 of process 1, ten nanoseconds after the one before.
    fn raw(tag: u8, fields: &[u8]) -> Vec<u8> {
        [&[20, tag, 2 + fields.len() as u8, 1, 2], fields].concat()
    }

    type Decoded<'a> = Result<(Nanos, Fact<'a>), Unreadable>;

    fn read(bytes: &[u8]) -> (Vec<Decoded<'_>>, u64) {
        let (mut decoder, mut all) = (Decoder::new(bytes), Vec::new());
        while let Some(record) = decoder.advance() {
            all.push(record.map(|record| (record.ts, record.fact.clone())));
        }
        (all, decoder.with_unknown_fields)
    }

    #[test]
    fn what_is_unknown_or_bad_costs_only_itself() {
        let bytes =
            [raw(99, &[1, 2, 3]), raw(4, &[5, 7]), raw(4, &[5, 1, 42]), raw(3, &[])].concat();
        let expected = vec![
            Err(Unreadable::UnknownTag),
            Err(Unreadable::BadFields),
            Ok((30, Fact::Lost { count: 5, vital: true })),
            Ok((40, Fact::Tick)),
        ];
        assert_eq!(read(&bytes), (expected, 1));
    }

    #[test]
    fn an_absent_field_is_zero_and_an_endless_list_is_refused() {
        assert_eq!(read(&raw(4, &[5])).0, [Ok((10, Fact::Lost { count: 5, vital: false }))]);
        assert_eq!(read(&raw(29, &[0, 0xff, 0xff, 0xff, 0x7f])).0, [Err(Unreadable::BadFields)]);
        assert_eq!(read(&[20, 3, 9, 1]).0, [Err(Unreadable::BadFraming)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(256))]

        #[test]
        fn a_record_of_any_length_comes_back(
            times: [u64; 2],
            args: [u64; 6],
            memory in prop::collection::vec(any::<u8>(), 0..300),
        ) {
            let fact = Fact::Enter { nr: Sysno::Native(9), args, sp: 8, memory: Snippets(&memory) };
            let mut bytes = Vec::new();
            encode(&Record::global(times[0], fact.clone()), 0, &mut bytes);
            encode(&Record::global(times[1], Fact::Tick), times[0], &mut bytes);
            prop_assert_eq!(read(&bytes), (vec![Ok((times[0], fact)), Ok((times[1], Fact::Tick))], 0));
        }
    }
}
