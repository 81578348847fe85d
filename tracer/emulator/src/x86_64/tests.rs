//! Holds the interpreter against the CPU that runs the tests, and feeds it rubbish.

use std::arch::global_asm;
use std::sync::Arc;

use proptest::prelude::*;

use super::flags::Flags;
use super::registers::{RAX, RCX, RDX, RSI};
use crate::{Executable, Image, Loaded, Run, Stop};

/// Each case is a function of `(memory: rdi, rsi, rdx, rcx)`. Before its instructions rax is a copy
/// of rdx, the flags are those of comparing rsi with rcx, and xmm0 and xmm1 hold the first 32 bytes of
/// memory. After them it stores rax, rdx, rsi and xmm0 there.
macro_rules! cases {
    ($($text:literal,)*) => {
        const CASES: &[&str] = &[$($text),*];
        global_asm!(
            ".balign 128",
            ".globl interpreter_cases",
            "interpreter_cases:",
            $(
                "movups xmm0, [rdi]; movups xmm1, [rdi+16]; mov rax, rdx; cmp rsi, rcx",
                $text,
                "mov [rdi+32], rax; mov [rdi+40], rdx; mov [rdi+48], rsi; movups [rdi+56], xmm0",
                "pushfq; pop rax; ret",
                ".balign 128",
            )*
        );
    };
}

cases! {
    "add rax, rsi", "add eax, esi", "add al, sil", "add ah, cl", "add ax, -3", "add [rdi], esi",
    "adc rax, rcx", "adc al, 0x7f", "sub rax, rsi", "sub eax, eax", "sbb eax, esi", "sbb rax, rax",
    "cmp rax, -1", "cmp byte ptr [rdi+1], 3", "cmp eax, esi", "and eax, esi", "or al, [rdi]",
    "xor rax, rsi", "xor eax, eax", "test eax, 0x3fffffff", "test sil, sil", "inc eax",
    "lock dec qword ptr [rdi]", "neg rax", "neg al", "not eax", "bswap rax", "bswap eax",
    "shl rax, cl", "shl eax, cl", "shl al, cl", "shr rax, cl", "shr ax, 3", "sar eax, cl",
    "sar rax, 1", "rol rax, cl", "rol al, cl", "ror eax, 7", "bt rax, rsi", "bts eax, esi",
    "btr rax, 63", "lock btc dword ptr [rdi], 5", "or rsi, 1; bsf rax, rsi", "bsr rax, rsi",
    "tzcnt eax, esi", "lzcnt rax, rsi", "popcnt eax, esi", "imul rax, rsi", "imul eax, esi, -7",
    "mul rsi", "mul esi", "imul rsi", "xor edx, edx; or rsi, 1; div rsi",
    "xor edx, edx; or esi, 1; div esi", "cdqe", "cdq", "cqo", "movzx eax, sil", "movsx rax, si",
    "movsxd rax, dword ptr [rdi+4]", "mov eax, esi", "mov al, cl", "mov qword ptr [rdi], -2",
    "lea eax, [rsi+4*rcx-9]", "xchg [rdi], eax", "xchg rax, rsi", "lock xadd [rdi], eax",
    "lock cmpxchg [rdi], esi", "mov rax, [rdi]; lock cmpxchg [rdi], rsi",
    "mov al, [rdi]; lock cmpxchg [rdi], sil", "push rsi; push -5; pop rax; pop rdx",
    "push rbp; mov rbp, rsp; push rsi; leave", "seta al", "setle al", "seto al", "sets al",
    "cmovb eax, esi", "cmovg rax, [rdi]", "cmovne rax, rsi", "jl 2f; not rax; 2:",
    "jbe 2f; not rax; 2:", "call 2f; jmp 3f; 2: mov rax, rsi; ret; 3:", "movq xmm0, rsi",
    "movd eax, xmm1", "movq [rdi], xmm1", "movsd xmm0, [rdi+8]", "movss [rdi], xmm1",
    "xorps xmm0, xmm0", "pxor xmm0, xmm1", "por xmm0, xmm1", "pand xmm0, xmm1",
    "pcmpeqb xmm0, xmm1; pmovmskb eax, xmm0", "pcmpeqd xmm0, xmm1", "punpcklqdq xmm0, xmm1",
    "pshufd xmm0, xmm1, 0x4e", "punpcklbw xmm0, xmm1", "pshuflw xmm0, xmm1, 0x1c",
    "pandn xmm0, xmm1", "paddb xmm0, xmm1", "paddq xmm0, xmm1", "psubw xmm0, xmm1", "psubd xmm0, xmm1",
    "pcmpeqw xmm0, xmm1", "pcmpgtb xmm0, xmm1", "pcmpgtd xmm0, xmm1", "pminub xmm0, xmm1", "pmaxub xmm0, xmm1",
}

const CASE_BYTES: usize = 128;
const CODE: u64 = 0x1000;
const DATA: u64 = 0x10_0000;

type Case = unsafe extern "C" fn(*mut [u64; 9], u64, u64, u64) -> u64;

unsafe extern "C" {
    static interpreter_cases: [[u8; CASE_BYTES]; CASES.len()];
}

fn loaded(code: &[u8], image: &Image) -> Loaded {
    let executable = Executable { code_start: CODE, code: code.into(), ..Executable::default() };
    Loaded::new(Arc::new(executable), 0, image)
}

/// Numbers at which carries and signs change, as often as any others.
fn operand() -> impl Strategy<Value = u64> {
    let near_a_power =
        (0..64u32, -1..=1i64).prop_map(|(bit, step)| (1u64 << bit).wrapping_add_signed(step));
    prop_oneof![any::<u64>(), near_a_power, Just(u64::MAX), 0..4u64]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(60))]

    #[test]
    fn every_result_and_every_known_flag_is_the_real_one(
        [a, b, c, d, rsi, rdx, rcx] in prop::array::uniform7(operand())
    ) {
        // SAFETY: the assembly above defines these bytes, and nothing changes them.
        for (text, code) in CASES.iter().zip(unsafe { &interpreter_cases }) {
            let mut real = [a, b, c, d, 0, 0, 0, 0, 0];
            let image = Image { segments: vec![(DATA, zerocopy::IntoBytes::as_bytes(&real).into())] };
            // SAFETY: each case is a function of this type, which touches only that array.
            let flags = unsafe {
                std::mem::transmute::<*const u8, Case>(code.as_ptr())(&raw mut real, rsi, rdx, rcx)
            };

            let mut code = loaded(code, &image);
            let mut run = Run::on_new_thread(&mut code, &image, 100).unwrap();
            run.call(CODE, DATA).unwrap();
            for (register, value) in [(RSI, rsi), (RDX, rdx), (RCX, rcx)] {
                run.cpu.set_register(register, Some(value));
            }
            let stop = std::iter::repeat_with(|| run.step()).find_map(Result::err);
            prop_assert_eq!(stop, Some(Stop::Returned), "{}", text);

            let ours = (0..9).map(|index| run.memory.load_word(DATA + 8 * index).unwrap());
            prop_assert_eq!(ours.collect::<Vec<_>>(), real.map(Some), "{}", text);
            let Flags { carry, zero, sign, overflow } = run.cpu.flags;
            for (flag, bit) in [(carry, 0), (zero, 6), (sign, 7), (overflow, 11)] {
                prop_assert!(flag.is_none_or(|flag| flag == (flags >> bit & 1 == 1)), "{} {}", text, bit);
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1500))]

    #[test]
    fn any_bytes_end_within_the_budget(code in prop::collection::vec(any::<u8>(), 1..60)) {
        let image = Image::default();
        let mut code = loaded(&code, &image);
        let mut run = Run::on_new_thread(&mut code, &image, 50).unwrap();
        run.call(CODE, DATA).unwrap();
        prop_assert!((0..=50).any(|_| run.step().is_err()));
    }
}

#[test]
fn a_branch_on_what_an_unsupported_instruction_wrote_stops_the_run() {
    let image = Image::default();
    // xor eax, eax; cvttsd2si eax, xmm0; test eax, eax; je +0
    let mut code = loaded(&[0x31, 0xc0, 0xf2, 0x0f, 0x2c, 0xc0, 0x85, 0xc0, 0x74, 0], &image);
    let mut run = Run::on_new_thread(&mut code, &image, 50).unwrap();
    run.call(CODE, 0).unwrap();
    assert_eq!(std::iter::repeat_with(|| run.step()).find_map(Result::err), Some(Stop::Unknown));
    assert_eq!(run.cpu.register(RAX), None);
}
