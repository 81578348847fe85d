//! The same bytes as postcard's for the facts that make up nearly all of a trace, at a third of the cost.

use super::{Clocks, Fact, Memory, Record, SwitchReason, Sysno};

/// The places of these variants in [`Fact`].
const ENTER: u8 = 4;
const EXIT: u8 = 5;
const SWITCH_OUT: u8 = 15;
const SWITCH_IN: u8 = 16;
const WAKE: u8 = 17;
const BACKTRACE: u8 = 24;

/// Returns false, with nothing written, for any other Record.
#[inline]
pub fn encode(step: i64, record: &Record<'_>, out: &mut Vec<u8>) -> bool {
    let mut put = Put { bytes: [0; 128], len: 0 };
    put.signed(step).number(record.pid).number(record.tid);
    let mut tail = Memory::default();
    match record.fact {
        Fact::Enter { nr: Sysno::Native(nr), ref args, sp, memory } => {
            put.byte(ENTER).byte(0).number(nr);
            args.iter().for_each(|&arg| _ = put.number(arg));
            put.number(sp).number(memory.0.len() as u64);
            tail = memory;
        }
        Fact::Exit { nr: Sysno::Native(nr), ret, memory } => {
            put.byte(EXIT).byte(0).number(nr).signed(ret).number(memory.0.len() as u64);
            tail = memory;
        }
        Fact::SwitchOut {
            cpu,
            reason: SwitchReason::Blocked,
            next: None,
            clocks: Some(clocks),
        } => {
            put.byte(SWITCH_OUT).number(cpu).byte(1).byte(0).byte(1);
            put.number(clocks.running).number(clocks.runnable);
        }
        Fact::SwitchIn { cpu } => _ = put.byte(SWITCH_IN).number(cpu),
        Fact::Wake { by: Some(by), cpu } => _ = put.byte(WAKE).byte(1).number(by).number(cpu),
        Fact::Backtrace { id } => _ = put.byte(BACKTRACE).number(id),
        _ => return false,
    }
    out.extend_from_slice(&put.bytes[..put.len]);
    if !tail.0.is_empty() {
        out.extend_from_slice(tail.0);
    }
    true
}

/// Puts the Record that follows `record` in its place, and returns the bytes after it. `None`, with
/// nothing changed, is for postcard to decode or to refuse.
#[inline]
pub fn decode<'a>(bytes: &'a [u8], record: &mut Record<'a>) -> Option<&'a [u8]> {
    let mut get = Get(bytes);
    let (step, pid, tid) = (get.signed()?, get.number()?, get.number()?);
    match get.byte()? {
        ENTER => {
            let (nr, mut args) = (get.call()?, [0; 6]);
            for arg in &mut args {
                *arg = get.number()?;
            }
            record.fact = Fact::Enter { nr, args, sp: get.number()?, memory: get.memory()? };
        }
        EXIT => {
            record.fact = Fact::Exit { nr: get.call()?, ret: get.signed()?, memory: get.memory()? }
        }
        SWITCH_OUT => {
            let cpu = get.number()?;
            get.0 = get.0.strip_prefix(&[1, 0, 1])?;
            let clocks = Some(Clocks { running: get.number()?, runnable: get.number()? });
            record.fact =
                Fact::SwitchOut { cpu, reason: SwitchReason::Blocked, next: None, clocks };
        }
        SWITCH_IN => record.fact = Fact::SwitchIn { cpu: get.number()? },
        WAKE => {
            get.0 = get.0.strip_prefix(&[1])?;
            record.fact = Fact::Wake { by: Some(get.number()?), cpu: get.number()? };
        }
        BACKTRACE => record.fact = Fact::Backtrace { id: get.number()? },
        _ => return None,
    }
    (record.ts, record.pid, record.tid) = (record.ts.wrapping_add_signed(step), pid, tid);
    Some(get.0)
}

/// The longest fact, an entry, takes 107 bytes before its memory.
struct Put {
    bytes: [u8; 128],
    len: usize,
}

impl Put {
    #[inline(always)]
    fn byte(&mut self, byte: u8) -> &mut Self {
        self.bytes[self.len % 128] = byte;
        self.len += 1;
        self
    }

    #[inline(always)]
    fn number(&mut self, number: impl Into<u64>) -> &mut Self {
        let mut rest = number.into();
        while rest >= 0x80 {
            self.byte(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.byte(rest as u8)
    }

    #[inline(always)]
    fn signed(&mut self, number: i64) -> &mut Self {
        self.number(((number << 1) ^ (number >> 63)) as u64)
    }
}

struct Get<'a>(&'a [u8]);

impl<'a> Get<'a> {
    #[inline(always)]
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline(always)]
    fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let mut number = 0;
        for shift in (0..8 * size_of::<T>()).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return number.try_into().ok().filter(|_| shift < 63 || byte <= 1);
            }
        }
        None
    }

    #[inline(always)]
    fn signed(&mut self) -> Option<i64> {
        self.number().map(|zigzag: u64| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    #[inline(always)]
    fn call(&mut self) -> Option<Sysno> {
        self.0 = self.0.strip_prefix(&[0])?;
        self.number().map(Sysno::Native)
    }

    #[inline(always)]
    fn memory(&mut self) -> Option<Memory<'a>> {
        let len: usize = self.number()?;
        self.0.split_off(..len).map(Memory)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn facts(words: [u64; 8], memory: Memory<'_>) -> [Fact<'_>; 6] {
        let [a, b, args @ ..] = words;
        let (nr, cpu) = (Sysno::Native(a as u32), b as u16);
        let clocks = Some(Clocks { running: a, runnable: b });
        [
            Fact::Enter { nr, args, sp: b, memory },
            Fact::Exit { nr, ret: b as i64, memory },
            Fact::SwitchOut { cpu, reason: SwitchReason::Blocked, next: None, clocks },
            Fact::SwitchIn { cpu },
            Fact::Wake { by: Some(a as u32), cpu },
            Fact::Backtrace { id: a as u32 },
        ]
    }

    fn of_any_length() -> impl Strategy<Value = u64> {
        (any::<u64>(), -32..64i32).prop_map(|(word, shift)| word >> shift.max(0))
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn it_agrees_with_postcard_both_ways_and_on_damage(
            [ts, id] in prop::array::uniform(of_any_length()),
            words in prop::array::uniform(of_any_length()),
            memory in prop::collection::vec(any::<u8>(), 0..200),
            (place, flip) in (any::<prop::sample::Index>(), any::<u8>()),
        ) {
            for fact in facts(words, Memory(&memory)) {
                let record = Record { ts, pid: id as u32, tid: !id as u32, fact };
                let mut bytes = Vec::new();
                prop_assert!(encode(ts as i64, &record, &mut bytes));
                let fields = (ts as i64, record.pid, record.tid, &record.fact);
                prop_assert_eq!(&bytes, &postcard::to_stdvec(&fields).unwrap());
                let mut read = Record::global(0, Fact::Tick);
                prop_assert_eq!(decode(&bytes, &mut read), Some(&[][..]));
                prop_assert_eq!(&read, &record);

                let mut damaged = bytes.clone();
                *place.get_mut(&mut damaged) ^= flip;
                let mut read = Record::global(0, Fact::Tick);
                if let Some(tail) = decode(&damaged, &mut read) {
                    let fields = (read.ts as i64, read.pid, read.tid, read.fact);
                    prop_assert_eq!(postcard::take_from_bytes(&damaged), Ok((fields, tail)));
                }
            }
        }
    }
}
