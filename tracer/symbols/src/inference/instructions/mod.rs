//! Reduces machine code to the few things that inference goes by.
//!
//! Constants are followed in the order of the code and not along its branches, which is enough for
//! what a compiler sets up just before a call. Both decoders are built everywhere, so that each can be
//! tested on any machine.

mod aarch64;
mod x86_64;

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    X86_64,
    Aarch64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub bytes: Range<u64>,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// `constants` are those of its first arguments that the code has just set to a number.
    Call {
        target: Target,
        constants: [Option<u32>; 4],
    },
    Branch(u64),
    Jump(u64),
    /// A return, or a jump that leads nobody knows where.
    End,
    Trap,
    Atomic {
        width: u8,
    },
    /// What a thread runs while it spins on a lock.
    SpinHint,
    /// It puts this address into a register.
    Address(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Direct(u64),
    /// The function's address is in this slot of the global offset table.
    Slot(u64),
    Unknown,
}

impl Machine {
    /// The instructions that have an [`Effect`], in `code` that begins at the address `start`.
    pub fn decode(self, code: &[u8], start: u64) -> Vec<Instruction> {
        match self {
            Self::X86_64 => x86_64::decode(code, start),
            Self::Aarch64 => aarch64::decode(code, start),
        }
    }

    /// Where functions begin in `code`, as far as the code alone shows that. `pointers` are addresses
    /// that the binary's data holds.
    pub fn function_starts(self, code: &[u8], start: u64, pointers: &[u64]) -> Vec<u64> {
        match self {
            Self::X86_64 => x86_64::function_starts(code, start, pointers),
            Self::Aarch64 => aarch64::calls(code, start).chain(pointers.iter().copied()).collect(),
        }
    }

    /// Gives `visit` the place and the target of each call and jump, and of each address that the code
    /// makes. Some of them are chance, and lead to no address that the caller knows.
    pub fn references(self, code: &[u8], start: u64, visit: impl FnMut(u64, u64)) {
        match self {
            Self::X86_64 => x86_64::references(code, start, visit),
            Self::Aarch64 => aarch64::references(code, start, visit),
        }
    }

    /// Whether the function that begins with `code` keeps a frame pointer.
    pub fn keeps_frame_pointer(self, code: &[u8]) -> bool {
        self == Self::Aarch64 || code.starts_with(x86_64::FRAME_PROLOGUE)
    }

    pub fn futex_call_number(self) -> u32 {
        match self {
            Self::X86_64 => 202,
            Self::Aarch64 => 98,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Effect::*;
    use super::*;

    fn effects(machine: Machine, code: &[u8]) -> Vec<Effect> {
        machine.decode(code, 0x1000).into_iter().map(|instruction| instruction.effect).collect()
    }

    #[test]
    fn a_call_through_a_register_has_its_slot_and_its_constants() {
        let code = [
            &[0x4c, 0x8b, 0x35, 0xf9, 0x0f, 0, 0][..], // mov r14, [rip + 0xff9]
            &[0xf3, 0x90],                             // pause
            &[0xf0, 0x0f, 0xb0, 0x0b],                 // lock cmpxchg [rbx], cl
            &[0xbf, 0xca, 0, 0, 0],                    // mov edi, 202
            &[0xba, 0x89, 0, 0, 0],                    // mov edx, 137
            &[0xb9, 0xff, 0xff, 0xff, 0xff],           // mov ecx, -1
            &[0x89, 0xea],                             // mov edx, ebp
            &[0x41, 0xff, 0xd6],                       // call r14
            &[0xc3],                                   // ret
        ];
        let call =
            Call { target: Target::Slot(0x2000), constants: [Some(202), None, None, Some(!0)] };
        let expected = [SpinHint, Atomic { width: 1 }, call, End];
        assert_eq!(effects(Machine::X86_64, &code.concat()), expected);
    }

    #[test]
    fn arm64_makes_an_address_of_two_instructions() {
        let code = [
            0xb000_0002u32, // adrp x2, 0x2000
            0x5280_0c40,    // mov w0, #98
            0x9100_4042,    // add x2, x2, #16
            0x1280_0003,    // mov w3, #-1
            0x9400_0004,    // bl +16
            0x3400_0040,    // cbz w0, +8
            0x08e0_7c41,    // casab w0, w1, [x2]
            0xd65f_03c0,    // ret
        ];
        let constants = [Some(98), None, None, Some(!0)];
        let call = Call { target: Target::Direct(0x1020), constants };
        let expected = [Address(0x2010), call, Branch(0x101c), Atomic { width: 1 }, End];
        assert_eq!(effects(Machine::Aarch64, &code.map(u32::to_le_bytes).concat()), expected);
    }

    #[test]
    fn arm64s_calls_and_addresses_are_references() {
        // `adrp x0` of the next page, `add x0, x0, #0x10`, `bl .+8` and `adr x1, .+4`.
        let code = [0xb000_0000u32, 0x9100_4000, 0x9400_0002, 0x1000_0021].map(u32::to_le_bytes);
        let mut found = Vec::new();
        Machine::Aarch64.references(code.as_flattened(), 0x5100, |at, to| found.push((at, to)));
        assert_eq!(found, [(0x5104, 0x6010), (0x5108, 0x5110), (0x510c, 0x5110)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(256))]

        #[test]
        fn any_bytes_decode_anywhere(code: Vec<u8>, start: u64, pointers: Vec<u64>) {
            for machine in [Machine::X86_64, Machine::Aarch64] {
                prop_assert!(machine.decode(&code, start).len() <= code.len());
                machine.function_starts(&code, start, &pointers);
            }
        }
    }
}
