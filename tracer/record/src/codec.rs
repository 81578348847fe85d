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

use super::{Control, Fact, Nanos, Raw, RawRecord, RawSink, Record, Stamped};

/// What a Record can carry. The three kinds share one space of tags.
pub trait Payload {
    fn tag(&self) -> u32;
    fn write_fields(&self, out: &mut Vec<u8>);
}

/// Each line is a tag, and the fields in the order in which they are written.
macro_rules! schema {
    ($kind:ident: $($tag:literal => $variant:ident $({ $($field:ident),* })? $(($only:ident))?,)*) => {
        impl Payload for $kind<'_> {
            #[inline]
            fn tag(&self) -> u32 {
                match self {
                    $(Self::$variant { .. } => $tag,)*
                }
            }

            #[inline]
            fn write_fields(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant $({ $($field),* })? $(($only))? => {
                        $($(put($field, out);)*)?
                        $(put($only, out);)?
                    })*
                }
            }
        }

        impl<'a> $kind<'a> {
            /// Overwrites `self`. It returns false, and reads nothing, for a tag of another kind.
            #[inline]
            fn read_fields(
                &mut self,
                tag: u32,
                input: &mut Deserializer<'a, ZeroPadded<'a>>,
            ) -> postcard::Result<bool> {
                match tag {
                    $($tag => {
                        $($(let $field = get(input)?;)*)?
                        $(let $only = get(input)?;)?
                        *self = Self::$variant $({ $($field),* })? $(($only))?;
                    })*
                    _ => return Ok(false),
                }
                Ok(true)
            }
        }
    };
}

schema! {
    Fact:
    1 => Begin(session),
    2 => Finish(ending),
    3 => Tick,
    4 => Lost { count, vital },
    5 => Enter { nr, args, sp, memory },
    6 => Exit { nr, ret, memory },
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
    19 => SwitchOut { cpu, reason, next, clocks },
    20 => SwitchIn { cpu },
    21 => Wake { by, cpu },
    22 => SignalSent { info, by, ignored },
    23 => Signal { info, sp, disposition },
    24 => Fault { addr, access, present, major },
    25 => FaultTotals { minor, major },
    27 => Module { id, path, build_id, dependencies },
    28 => Symbol { address, frames, inferred },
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
    44 => SamplesLost { count },
    45 => Runtime(runtime),
    46 => Future(future),
    47 => InTask { id, is_async },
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
    61 => CallOver { has_slept, weight },
    63 => Folding { cpu },
    64 => Folded(switches),
    65 => Remapped(map),
    66 => OpenFiles(files),
    67 => Tampered(tampering),
    69 => Trigger(trigger),
    70 => PeakResident { bytes },
    72 => Sockets(sockets),
    74 => Accessed(access),
    75 => FoldedCalls(calls),
    76 => WholeCall { call, memory },
    77 => Burst { is_on },
    78 => Files(files),
    79 => Arrived(arrival),
    80 => Said { protocol, message },
    82 => Heap(census),
    83 => HeapSite { owner, site, stack },
    85 => QuickTurn { turn, name },
    87 => Panicked { place },
    88 => Zombies { count },
}

// No recording has these, so their fields may change freely. Tag 60 is retired.
schema! {
    Raw:
    18 => Listed { registers, thread },
    26 => Stack { copy, saved },
    42 => Sample { copy, sample },
    43 => Asleep(registers),
    48 => RuntimeThread { thread_pointer, sp },
    62 => AsleepIn { nr, args, registers, saved },
    71 => CodeTouched(area),
    73 => Interrupted { registers, general },
    81 => WholeCall { call, head },
    84 => Exchange(exchange),
    86 => Panic { ip, location },
}

schema! {
    Control:
    7 => CallName { nr, name },
    68 => Candidate,
}

/// Appends `record`, which follows one at the time `previous`.
#[inline]
pub(crate) fn encode(record: &Stamped<impl Payload>, previous: Nanos, out: &mut Vec<u8>) {
    put(&(record.ts.wrapping_sub(previous) as i64), out);
    put(&record.fact.tag(), out);
    // Most lengths take one byte, so that much room is left, and the rest is moved if it is too little.
    let length_at = out.len();
    out.push(0);
    put(&record.pid, out);
    put(&record.tid, out);
    record.fact.write_fields(out);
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
    /// A later build wrote the Record.
    UnknownTag,
    /// The Record's fields make no sense. The next one is unharmed.
    BadFields,
    /// The Record's length makes no sense, so nothing after it can be found.
    BadFraming,
}

impl std::fmt::Display for Unreadable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a Record does not decode")
    }
}

impl std::error::Error for Unreadable {}

/// One item of a stream, as a [`Decoder`] lends it.
pub enum Entry<'d, 'a> {
    Record(&'d mut Record<'a>),
    Raw(&'d RawRecord<'a>),
    Control(&'d Stamped<Control<'a>>),
}

impl Entry<'_, '_> {
    pub fn ts(&self) -> Nanos {
        match self {
            Self::Record(record) => record.ts,
            Self::Raw(raw) => raw.ts,
            Self::Control(message) => message.ts,
        }
    }

    #[inline]
    pub fn send_to(&self, sink: &mut (impl RawSink + ?Sized)) -> anyhow::Result<()> {
        match self {
            Self::Record(record) => sink.record(record),
            Self::Raw(raw) => sink.raw(raw),
            Self::Control(message) => sink.control(message),
        }
    }
}

/// Which of a [`Decoder`]'s three slots holds what it has just read.
enum Slot {
    Record,
    Raw,
    Control,
}

/// Reads a run of Records. It lends each one, since moving it out would cost as much as decoding it.
pub struct Decoder<'a> {
    bytes: &'a [u8],
    /// Its time and thread are those of the latest entry of any kind.
    record: Record<'a>,
    raw: RawRecord<'a>,
    control: Stamped<Control<'a>>,
    /// How many Records have had more fields than this build knows.
    pub with_unknown_fields: u64,
}

impl<'a> Decoder<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            record: Stamped::global(0, Fact::Tick),
            raw: Stamped::global(0, Raw::Asleep(Default::default())),
            control: Stamped::global(0, Control::Candidate),
            with_unknown_fields: 0,
        }
    }

    /// The next Record. Entries of the other kinds are passed over.
    #[inline]
    pub fn advance(&mut self) -> Option<Result<&mut Record<'a>, Unreadable>> {
        loop {
            match self.read()? {
                Ok(Slot::Raw | Slot::Control) => {}
                outcome => return Some(outcome.map(|_| &mut self.record)),
            }
        }
    }

    #[inline]
    pub fn next_entry(&mut self) -> Option<Result<Entry<'_, 'a>, Unreadable>> {
        Some(self.read()?.map(|slot| match slot {
            Slot::Record => Entry::Record(&mut self.record),
            Slot::Raw => Entry::Raw(&self.raw),
            Slot::Control => Entry::Control(&self.control),
        }))
    }

    #[inline]
    fn read(&mut self) -> Option<Result<Slot, Unreadable>> {
        if self.bytes.is_empty() {
            return None;
        }
        let Some((step, tag, body)) = self.next_frame() else {
            self.bytes = &[];
            return Some(Err(Unreadable::BadFraming));
        };
        self.record.ts = self.record.ts.wrapping_add_signed(step);
        Some(match self.read_body(tag, body) {
            Ok(slot) => slot.ok_or(Unreadable::UnknownTag),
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
    fn read_body(&mut self, tag: u32, body: &'a [u8]) -> postcard::Result<Option<Slot>> {
        let mut input =
            Deserializer::from_flavor(ZeroPadded { rest: body, zeros_left: MAX_PADDING });
        let (ts, pid, tid) = (self.record.ts, get(&mut input)?, get(&mut input)?);
        (self.record.pid, self.record.tid) = (pid, tid);
        let slot = if self.record.fact.read_fields(tag, &mut input)? {
            Slot::Record
        } else if self.raw.fact.read_fields(tag, &mut input)? {
            (self.raw.ts, self.raw.pid, self.raw.tid) = (ts, pid, tid);
            Slot::Raw
        } else if self.control.fact.read_fields(tag, &mut input)? {
            (self.control.ts, self.control.pid, self.control.tid) = (ts, pid, tid);
            Slot::Control
        } else {
            return Ok(None);
        };
        if !input.finalize()?.is_empty() {
            self.with_unknown_fields += 1;
        }
        Ok(Some(slot))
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

    /// No stored recording has these, so their bytes are pinned here.
    #[test]
    fn quick_turns_panics_and_zombies_keep_their_bytes() {
        use crate::{Protocol, QuickCall, QuickTurn};
        let turn = QuickTurn {
            fd: 3,
            task: 7,
            protocol: Protocol::Redis,
            status: 4,
            is_error: true,
            unread: 5,
            handling: 9,
            read: QuickCall { nr: Sysno::Native(45), bytes: 10, took: 11 },
            write: QuickCall { nr: Sysno::Native(44), bytes: 12, took: 13 },
        };
        let fields = [6, 7, 3, 4, 1, 5, 9, 0, 45, 10, 11, 0, 44, 12, 13, 3, b'G', b'E', b'T'];
        let bytes = [raw(85, &fields), raw(87, b"\x03a:1"), raw(88, &[20])].concat();
        let expected = vec![
            Ok((10, Fact::QuickTurn { turn, name: "GET" })),
            Ok((20, Fact::Panicked { place: "a:1" })),
            Ok((30, Fact::Zombies { count: 20 })),
        ];
        assert_eq!(read(&bytes), (expected, 0));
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

    #[test]
    fn the_kinds_share_no_tag_and_only_records_reach_a_sink() {
        let mut kinds = [0; 3];
        for tag in 0..u8::MAX.into() {
            let is_known = |outcome: postcard::Result<bool>| outcome != Ok(false);
            let input = || Deserializer::from_flavor(ZeroPadded { rest: &[], zeros_left: 0 });
            let mut slots = Decoder::new(&[]);
            let known = [
                is_known(slots.record.fact.read_fields(tag, &mut input())),
                is_known(slots.raw.fact.read_fields(tag, &mut input())),
                is_known(slots.control.fact.read_fields(tag, &mut input())),
            ];
            assert!(known.iter().filter(|&&is_known| is_known).count() <= 1, "tag {tag}");
            (0..3).for_each(|kind| kinds[kind] += u32::from(known[kind]));
        }
        assert!(kinds.iter().all(|&count| count > 0));
        let bytes = [raw(43, &[1, 2, 3, 4]), raw(68, &[]), raw(3, &[])].concat();
        assert_eq!(read(&bytes), (vec![Ok((30, Fact::Tick))], 0));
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
