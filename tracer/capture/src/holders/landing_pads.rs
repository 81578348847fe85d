//! Reads a function's table in `.gcc_except_table`, which says where a panic in each call would land.

use gimli::{DwEhPe, EndianSlice, LittleEndian, Reader, constants};
use tracer_emulator::Memory;
use tracer_record::SMALLEST_PAGE;

/// No compiler writes a longer list of calls for one function.
const LONGEST_TABLE: u64 = 1 << 20;
const LONGEST_HEADER: u64 = 24;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LandingPad {
    pub addr: u64,
    /// Whether the pad may also stop the panic.
    pub catches: bool,
}

/// The landing pad for `pc`, or `None` if nothing is to be cleaned up there or the table makes no
/// sense.
pub fn find(memory: &dyn Memory, table: u64, function: u64, pc: u64) -> Option<LandingPad> {
    // The header may be the last thing in its mapping.
    let header = read(memory, table, LONGEST_HEADER)
        .or_else(|| read(memory, table, SMALLEST_PAGE - table % SMALLEST_PAGE))?;
    let mut input = Bytes::new(&header, LittleEndian);
    let [base, types] = input.read_u8_array::<[u8; 2]>().ok()?.map(DwEhPe);
    if base != constants::DW_EH_PE_omit {
        return None;
    }
    if types != constants::DW_EH_PE_omit {
        input.skip_leb128().ok()?;
    }
    let encoding = DwEhPe(input.read_u8().ok()?);
    let len = input.read_uleb128().ok().filter(|&len| len <= LONGEST_TABLE)?;

    let calls = read(memory, table.wrapping_add((header.len() - input.len()) as u64), len)?;
    let (mut input, offset) = (Bytes::new(&calls, LittleEndian), pc.checked_sub(function)?);
    loop {
        let mut field = || match encoding {
            constants::DW_EH_PE_uleb128 => input.read_uleb128().ok(),
            constants::DW_EH_PE_udata4 => input.read_u32().ok().map(u64::from),
            _ => None,
        };
        let (start, length, pad) = (field()?, field()?, field()?);
        let action = input.read_uleb128().ok()?;
        if offset.checked_sub(start)? < length {
            let addr = function.wrapping_add(pad);
            return (pad != 0).then_some(LandingPad { addr, catches: action != 0 });
        }
    }
}

fn read(memory: &dyn Memory, addr: u64, len: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; len as usize];
    memory.read(addr, &mut bytes).then_some(bytes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tracer_emulator::Image;

    use super::*;

    fn pad_at(table: &[u8], offset: u64) -> Option<LandingPad> {
        find(
            &Image { segments: vec![(SMALLEST_PAGE, table.into())] },
            SMALLEST_PAGE,
            1000,
            1000 + offset,
        )
    }

    #[test]
    fn each_call_has_the_pad_of_the_range_that_it_is_in() {
        let table = [0xff, 0x9b, 0x20, 1, 12, 4, 5, 90, 0, 9, 3, 0, 0, 20, 5, 99, 1];
        let pad = |addr, catches| Some(LandingPad { addr, catches });
        assert_eq!(
            [3, 4, 8, 9, 15, 24, 25].map(|offset| pad_at(&table, offset)),
            [None, pad(1090, false), pad(1090, false), None, None, pad(1099, true), None]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(500))]

        #[test]
        fn any_list_of_calls_gives_no_pad_or_one_past_the_start(
            calls in prop::collection::vec(0..0x80u8, 0..40),
            offset in 0..200u64,
        ) {
            let table = [&[0xff, 0xff, 1, calls.len() as u8], &calls[..]].concat();
            prop_assert!(pad_at(&table, offset).is_none_or(|pad| pad.addr > 1000));
        }
    }
}
