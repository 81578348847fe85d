//! `seccomp`, and the instructions of classic and extended BPF.

use linux_raw_sys::ptrace::*;

use super::prelude::*;

calls! {
    seccomp(OP, HEX32, PTR) or OPERATIONS;
}

const OPERATIONS: Cases = cases! {
    arg 0 & u32::MAX;
    SECCOMP_SET_MODE_FILTER => (OP, flags(&FLAGS), SECCOMP_PROGRAM);
    SECCOMP_GET_ACTION_AVAIL => (OP, HEX32, boxed(4, &choice(&ACTIONS)));
    SECCOMP_GET_NOTIF_SIZES => (OP, HEX32, out(record(SIZES)));
};

const OP: Arg =
    choice(&names!("SECCOMP_SET_MODE_???": SECCOMP_SET_MODE_STRICT SECCOMP_SET_MODE_FILTER
    SECCOMP_GET_ACTION_AVAIL SECCOMP_GET_NOTIF_SIZES));
pub const FLAGS: Names = names!("SECCOMP_FILTER_FLAG_???": SECCOMP_FILTER_FLAG_TSYNC
    SECCOMP_FILTER_FLAG_LOG SECCOMP_FILTER_FLAG_SPEC_ALLOW SECCOMP_FILTER_FLAG_NEW_LISTENER
    SECCOMP_FILTER_FLAG_TSYNC_ESRCH SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
const ACTIONS: Names = names!("SECCOMP_RET_???": SECCOMP_RET_KILL_PROCESS SECCOMP_RET_KILL_THREAD
    SECCOMP_RET_TRAP SECCOMP_RET_ERRNO SECCOMP_RET_USER_NOTIF SECCOMP_RET_TRACE SECCOMP_RET_LOG
    SECCOMP_RET_ALLOW);
const SIZES: Fields = fields! { seccomp_notif: u16, seccomp_notif_resp: u16, seccomp_data: u16 };

const CLASSES: Names =
    names!("BPF_???": BPF_LD BPF_LDX BPF_ST BPF_STX BPF_ALU BPF_JMP BPF_RET BPF_MISC);
const EXTENDED_CLASSES: Names = names!("BPF_???" in aya_obj::generated: BPF_LD BPF_LDX BPF_ST BPF_STX BPF_ALU BPF_JMP
        BPF_JMP32 BPF_ALU64);
const WIDTHS: Names = names!("BPF_???" in aya_obj::generated: BPF_W BPF_H BPF_B BPF_DW);
const MODES: Names = names!("BPF_???" in aya_obj::generated: BPF_IMM BPF_ABS BPF_IND BPF_MEM
    BPF_LEN BPF_MSH BPF_XADD);
const SOURCES: Names = names!("BPF_???": BPF_K BPF_X);
const RESULTS: Names = names!("BPF_???": BPF_K BPF_X BPF_A);
const ARITHMETIC: Names = names!("BPF_???" in aya_obj::generated: BPF_ADD BPF_SUB BPF_MUL BPF_DIV
    BPF_OR BPF_AND BPF_LSH BPF_RSH BPF_NEG BPF_MOD BPF_XOR BPF_MOV BPF_ARSH BPF_END);
const JUMPS: Names = names!("BPF_???" in aya_obj::generated: BPF_JA BPF_JEQ BPF_JGT BPF_JGE
    BPF_JSET BPF_JNE BPF_JSGT BPF_JSGE BPF_CALL BPF_EXIT BPF_JLT BPF_JLE BPF_JSLT BPF_JSLE);
const TRANSFERS: Names = names!("BPF_???": BPF_TAX BPF_TXA);
const REGISTERS: Names = names!("BPF_REG_???": BPF_REG_0=0 BPF_REG_1=1 BPF_REG_2=2 BPF_REG_3=3
    BPF_REG_4=4 BPF_REG_5=5 BPF_REG_6=6 BPF_REG_7=7 BPF_REG_8=8 BPF_REG_9=9 BPF_REG_10=10);
const ANCILLARY: Names = names!("SKF_AD_???": SKF_AD_PROTOCOL SKF_AD_PKTTYPE SKF_AD_IFINDEX
    SKF_AD_NLATTR SKF_AD_NLATTR_NEST SKF_AD_MARK SKF_AD_QUEUE SKF_AD_HATYPE SKF_AD_RXHASH
    SKF_AD_CPU SKF_AD_ALU_XOR_X SKF_AD_VLAN_TAG SKF_AD_VLAN_TAG_PRESENT SKF_AD_PAY_OFFSET
    SKF_AD_RANDOM SKF_AD_VLAN_TPID);

/// An instruction of extended BPF.
pub const INSTRUCTION: Fields = fields! {
    code: u8 = value(|p, code| opcode(p, &EXTENDED_CLASSES, code)),
    registers: u8 = merged(|p, s| {
        p.text(", dst_reg=").choice(&REGISTERS, s.uint() & 0xf);
        p.text(", src_reg=").choice(&REGISTERS, s.uint() >> 4);
    }),
    off: i16,
    imm: u32 = HEX,
};

/// The instructions of a `sock_fprog`, which has their count first.
pub const INSTRUCTIONS: Need = Need::array(UNCOUNTED, 8).behind_field(8).unabridged();
pub const SECCOMP_PROGRAM: Arg =
    pointer_to(16, |p, s| program(p, s, seccomp_operand)).needs(&[INSTRUCTIONS]);
pub const SOCKET_PROGRAM: Arg = pointer_to(16, |p, s| program(p, s, socket_operand));

/// Writes the constant of an instruction that has this code.
type WriteOperand = fn(&mut Printer, u32, u32);

fn program(p: &mut Printer, s: Bytes, operand: WriteOperand) {
    p.text("{len=").number(s.u16(0)).text(", filter=");
    instructions(p, s.u64(8), s.u16(0).into(), operand);
    p.text("}");
}

pub fn instructions(p: &mut Printer, addr: u64, count: u64, operand: WriteOperand) {
    if p.is_abbreviated() {
        return p.address(addr).end();
    }
    p.array((addr, count, 8), |p, s| {
        let (code, [if_true, if_false]) = (s.u16(0), s.at::<[u8; 2]>(2));
        let is_jump = if_true != 0 || if_false != 0;
        opcode(p.text(if is_jump { "BPF_JUMP(" } else { "BPF_STMT(" }), &CLASSES, code.into());
        if is_jump {
            p.text(", ").hex(s.u32(4)).text(", ").hex(if_true).text(", ").hex(if_false);
        } else {
            operand(p.text(", "), code.into(), s.u32(4));
        }
        p.text(")");
    });
}

/// The low three bits are the class, which says how the others are divided.
fn opcode(p: &mut Printer, classes: &Names, code: u64) {
    let class = classes.get(code & 7).unwrap_or_default();
    let parts: &[(u64, Names)] = match class {
        "BPF_ALU" | "BPF_ALU64" => &[(0x08, SOURCES), (0xf0, ARITHMETIC)],
        "BPF_JMP" | "BPF_JMP32" => &[(0x08, SOURCES), (0xf0, JUMPS)],
        "BPF_RET" => &[(0x18, RESULTS)],
        "BPF_MISC" => &[(0xf8, TRANSFERS)],
        "BPF_ST" | "BPF_STX" if classes.get(7) == Some("BPF_MISC") => &[],
        _ => &[(0x18, WIDTHS), (0xe0, MODES)],
    };
    p.choice(classes, code & 7);
    for (mask, names) in parts {
        p.text("|").choice(names, code & mask);
    }
    let rest = parts.iter().fold(code & !7, |rest, (mask, _)| rest & !mask);
    if rest != 0 {
        p.text("|").unnamed(classes, rest);
    }
}

fn seccomp_operand(p: &mut Printer, code: u32, operand: u32) {
    if code & 7 != BPF_RET {
        return p.hex(operand).end();
    }
    p.choice(&ACTIONS, operand & SECCOMP_RET_ACTION_FULL);
    if operand & SECCOMP_RET_DATA != 0 {
        p.text("|").hex(operand & SECCOMP_RET_DATA);
    }
}

/// A load from a negative offset reads a header, or a fact about the packet.
pub fn socket_operand(p: &mut Printer, code: u32, operand: u32) {
    const AREAS: Names = names!("": SKF_AD_OFF SKF_NET_OFF SKF_LL_OFF);
    let is_load = code & 0xe7 == BPF_LD | BPF_ABS;
    let area = AREAS.entries.iter().find(|(start, _)| is_load && operand >= *start as u32);
    let Some(&(start, name)) = area else { return p.hex(operand).end() };
    p.symbolic(start as u32, |p| p.text(name)).text("+");
    match name {
        "SKF_AD_OFF" => p.choice(&ANCILLARY, operand - start as u32),
        _ => p.number(operand - start as u32),
    };
}
