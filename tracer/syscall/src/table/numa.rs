//! Which NUMA nodes memory comes from.

use linux_raw_sys::mempolicy::*;

use super::prelude::*;
use super::ptrace::negated_error;

calls! {
    mbind(PTR, ULONG, POLICY, nodes::<4>(), ULONG, flags(&MOVE)) [MEMORY];
    set_mempolicy(INT_POLICY, nodes::<2>(), ULONG) [MEMORY];
    get_mempolicy(POLICY_OUT, NODES_OUT, ULONG, PTR, long_flags(&QUERY)) [MEMORY];
    set_mempolicy_home_node(PTR, ULONG, ULONG, HEX) [MEMORY];
    move_pages(TASK, ULONG, PAGES, TARGET_NODES, STATUSES, flags(&MOVE_PAGES)) [MEMORY];
    migrate_pages(TASK, ULONG, nodes::<1>(), nodes::<1>()) [MEMORY];
}

const MODES: Names = names!("MPOL_???": MPOL_DEFAULT=0 MPOL_PREFERRED=1 MPOL_BIND=2
    MPOL_INTERLEAVE=3 MPOL_LOCAL=4 MPOL_PREFERRED_MANY=5 MPOL_WEIGHTED_INTERLEAVE=6);
const MODE_FLAGS: Names = names!("": MPOL_F_STATIC_NODES=0x8000 MPOL_F_RELATIVE_NODES=0x4000
    MPOL_F_NUMA_BALANCING=0x2000);
const MOVE: Names = names!("MPOL_???": MPOL_MF_STRICT MPOL_MF_MOVE MPOL_MF_MOVE_ALL);
const QUERY: Names = names!("MPOL_???": MPOL_F_NODE MPOL_F_ADDR MPOL_F_MEMS_ALLOWED);

const MOVE_PAGES: Names = names!("MPOL_???": MPOL_MF_MOVE MPOL_MF_MOVE_ALL);

const PAGES: Arg =
    value(show!(|p, addr| p.values((addr, p.arg(1), 8), &PTR))).needs(&[Need::array(1, 8)]);
const TARGET_NODES: Arg =
    value(show!(|p, addr| p.values((addr, p.arg(1), 4), &INT))).needs(&[Need::array(1, 4)]);
/// An array in which each element is a node or an error.
const STATUSES: Arg = value(|p, addr| {
    if !p.turn_to_exit().succeeded() && p.arg(1) > 0 {
        return p.address(addr).end();
    }
    p.array((addr, p.arg(1), 4), |p, status| negated_error(p, status.i32(0).into()));
})
.needs(&[Need::array(1, 4).at_exit()]);

const POLICY: Arg = value(|p, policy| {
    let (mode, flags) = (policy & !0xe000, policy & 0xe000);
    match MODES.get(mode) {
        Some(name) => p.symbolic(policy, |p| p.text(name).more_flags(&MODE_FLAGS, flags)),
        None if flags != 0 => p.flags(&MODE_FLAGS, policy),
        None => p.unnamed(&MODES, policy),
    };
});
const INT_POLICY: Arg = value(show!(|p, policy| p.format(&POLICY, (policy as u32).into())));
const POLICY_OUT: Arg =
    out(pointer_to(4, show!(|p, s| p.text("[").choice(&MODES, s.u32(0)).text("]"))));

const NODES_OUT: Arg = out_always(value(|p, addr| {
    p.format_if(p.succeeded() || p.arg(2) == 0, &nodes::<2>(), addr);
}))
.needs(nodes::<2>().needs);

const WORDS: Need = Need::new(Shape::Bits, Amount::Exactly(0), Amount::PerElement(8));

/// A set of nodes. Argument `COUNT` is one more than the number of its bits.
const fn nodes<const COUNT: u8>() -> Arg {
    value(|p, addr| match p.arg(COUNT.into()).checked_add(62).filter(|&bits| bits != 63) {
        Some(bits) => p.array((addr, bits / 64, 8), node_word).end(),
        None => p.address(addr).end(),
    })
    .needs(const { &[WORDS.counted_by(COUNT)] })
}

fn node_word(p: &mut Printer, word: Bytes) {
    match word.u64(0) {
        0 => p.digits(0, 4, 16),
        nodes => p.text("0x").digits(nodes, 4, 14),
    };
}
