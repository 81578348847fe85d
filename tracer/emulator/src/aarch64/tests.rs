//! Each program was assembled by GNU as. x0 begins as the address of some zeroed memory.

use proptest::prelude::*;

use super::*;
use crate::Image;

/// Returns the CPU at the program's end, and the kinds of its atomic steps.
fn run(program: &[u32]) -> Result<(Cpu, Vec<AtomicKind>), Stop> {
    let image = Image::default();
    let (mut cpu, mut memory, mut atomics) = (Cpu::default(), Sandbox::new(&image), Vec::new());
    cpu.general[0] = Some(memory.allocate(256)? + 128);
    for _ in 0..1000 {
        let Some(&word) = program.get(cpu.ip as usize / 4) else { break };
        if matches!(cpu.execute(&Instruction(word), &mut memory)?, Flow::Atomic) {
            atomics.push(cpu.atomic_kind(&Instruction(word)).0);
        }
    }
    Ok((cpu, atomics))
}

/// x1 and those after it.
fn results<const N: usize>(program: &[u32]) -> [Option<u64>; N] {
    *run(program).unwrap().0.general[1..].first_chunk().unwrap()
}

#[test]
fn constants_shifts_and_fields() {
    let program = &[
        0xb208_9fe1, // mov x1, #0xff00ff00ff00ff00
        0xf2a2_4681, // movk x1, #0x1234, lsl #16
        0xd350_6c22, // ubfx x2, x1, #16, #12
        0x1304_7c23, // asr w3, w1, #4
        0x1280_0024, // mov w4, #-2
        0x9340_7c84, // sxtw x4, w4
        0xd34c_2c45, // lsl x5, x2, #52
        0xb37c_1c85, // bfi x5, x4, #4, #8
        0x1382_2046, // ror w6, w2, #8
        0x9bc4_7c87, // umulh x7, x4, x4
        0x5ac0_1048, // clz w8, w2
    ];
    let expected =
        [0xff00_ff00_1234_ff00, 0x234, 0x0123_4ff0, !1, 0x2340_0000_0000_0fe0, 0x3400_0002, !3, 22];
    assert_eq!(results(program), expected.map(Some));
}

#[test]
fn conditions_follow_the_flags() {
    let program = &[
        0xd280_00a9, // mov x9, #5
        0xf100_1d21, // subs x1, x9, #7
        0x9a9f_27e2, // cset x2, lo
        0x9a9f_b7e3, // cset x3, ge
        0xfa45_b920, // ccmp x9, #5, #0, lt
        0x9a89_1524, // cinc x4, x9, eq
        0xd280_0005, // mov x5, #0
        0x8b09_00a5, // 1: add x5, x5, x9
        0xf100_0529, // subs x9, x9, #1
        0x54ff_ffc1, // b.ne 1b
        0x8b21_c8a6, // add x6, x5, w1, sxtw #2
    ];
    assert_eq!(results(program), [!1, 1, 0, 6, 15, 7].map(Some));
}

#[test]
fn memory_is_moved_in_every_form() {
    let program = &[
        0x9280_0049, // mov x9, #-3
        0xd280_002a, // mov x10, #1
        0xa9bf_2809, // stp x9, x10, [x0, #-16]!
        0x39c0_0001, // ldrsb w1, [x0]
        0xf86a_7802, // ldr x2, [x0, x10, lsl #3]
        0x3cc2_0400, // ldr q0, [x0], #32
        0x3c9f_8000, // stur q0, [x0, #-8]
        0x785f_8003, // ldurh w3, [x0, #-8]
        0x6f00_e401, // movi v1.2d, #0
        0x4e18_1d21, // mov v1.d[1], x9
        0x3d80_0401, // str q1, [x0, #16]
        0xa941_1404, // ldp x4, x5, [x0, #16]
        0x4e04_0d42, // dup v2.4s, w10
        0x9e66_0046, // fmov x6, d2
    ];
    assert_eq!(results(program), [0xffff_fffd, 1, 0xfffd, 0, !2, 1 << 32 | 1].map(Some));
}

#[test]
fn an_atomic_has_its_kind_as_one_instruction_and_as_a_loop() {
    let program = &[
        0x5280_0049, // mov w9, #2
        0xb869_8001, // swpl w9, w1, [x0]
        0xb869_0002, // ldaddl w9, w2, [x0]
        0x5280_0083, // mov w3, #4
        0x88e3_7c09, // casa w3, w9, [x0]
        0x885f_7c04, // ldxr w4, [x0]
        0x880a_fc1f, // stlxr w10, wzr, [x0]
        0x885f_7c05, // ldxr w5, [x0]
        0x1100_1cab, // add w11, w5, #7
        0x880a_fc0b, // stlxr w10, w11, [x0]
        0x885f_fc06, // ldaxr w6, [x0]
        0x3400_0046, // cbz w6, 1f
        0x880a_7c09, // stxr w10, w9, [x0]
        0x88df_fc07, // 1: ldar w7, [x0]
    ];
    assert_eq!(results(program), [0, 2, 4, 2, 0, 7, 2].map(Some));
    let kinds = [AtomicKind::Swap, AtomicKind::Arithmetic, AtomicKind::CompareAndSwap];
    assert_eq!(run(program).unwrap().1, [kinds, kinds].concat());
}

#[test]
fn what_is_not_known_spreads_and_decides_no_branch() {
    let program = &[
        0xd280_0021, // mov x1, #1
        0x9e67_0020, // fmov d0, x1
        0x1e60_2800, // fadd d0, d0, d0
        0x9e66_0001, // fmov x1, d0
        0x9100_0422, // add x2, x1, #1
        0xb400_0022, // cbz x2, 1f
        0xd503_201f, // 1: nop
    ];
    assert_eq!(results(&program[..5]), [None, None]);
    assert_eq!(run(program).err(), Some(Stop::Unknown));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn no_instruction_panics(words in prop::collection::vec(any::<u32>(), 2000), value: u64) {
        let image = Image::default();
        let mut memory = Sandbox::new(&image);
        for word in words {
            let (general, vectors) = ([Some(value); 32], [Some(value.into()); 32]);
            let mut cpu = Cpu { general, vectors, flags: Some(0), ..Cpu::default() };
            let outcome = cpu.execute(&Instruction(word), &mut memory);
            prop_assert!(outcome.is_err() || cpu.ip != 0 || matches!(word >> 26 & 0b111, 0b101));
        }
    }
}
