//! Call frame information: for each instruction, how to find the frame of its function's caller.
//!
//! Compilers put it in `.eh_frame` whether or not they keep frame pointers. Debian's musl, for one,
//! is built with almost none.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, Encoding,
    EvaluationResult, FrameDescriptionEntry, Location, ParsedEhFrameHdr, Pointer, Register,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Value,
};
use rustc_hash::FxHashMap;
use tracer_record::Registers;

use super::elf::{Elf, Reader};
use crate::arch::{
    CALLEE_SAVED, FRAME_POINTER, RETURN_ADDRESS, Saved, VENDOR, plain_address, value_of,
};

/// Rules are looked up anew once this many are cached.
const MAX_CACHED: usize = 1 << 16;
/// A hostile expression may loop.
const MAX_EXPRESSION_STEPS: u32 = 64;

#[derive(Default)]
pub struct Cfi {
    table: Option<Table>,
    cache: RefCell<FxHashMap<u64, Option<Rc<Rule>>>>,
}

struct Table {
    section: EhFrame<Reader>,
    bases: BaseAddresses,
    index: Index,
}

enum Index {
    InFile(ParsedEhFrameHdr<Reader>),
    /// A static program has no index, so we build one. These are the functions' addresses in order,
    /// with their entries.
    Own(Vec<(u64, EhFrameOffset)>),
}

pub struct Rule {
    /// The canonical frame address, which is the caller's stack pointer.
    cfa: CfaRule<usize>,
    return_address: Option<RegisterRule<usize>>,
    frame_pointer: Option<RegisterRule<usize>>,
    saved: [Option<RegisterRule<usize>>; CALLEE_SAVED.len()],
    encoding: Encoding,
    /// Where the function begins, and where its table of landing pads is.
    pub function: u64,
    pub exception_table: Option<u64>,
    /// What has been pushed for the call that is under way.
    pub pushed_argument_bytes: u64,
    /// Whether the function is the one to which a signal handler returns.
    pub is_signal_trampoline: bool,
}

pub enum Step {
    Caller(Registers),
    /// The rule says that nothing has called this function.
    Outermost,
    /// The rule needs a register that we lack, or memory that was not copied.
    Stuck,
}

/// Whether `caller` lies further out on the stack than `callee`. A walk ends where it does not, and so
/// cannot loop. Only a function that returns by the link register may have no frame.
pub fn is_further_out(caller: Registers, callee: Registers) -> bool {
    caller.sp > callee.sp || (caller.sp == callee.sp && callee.link != 0)
}

impl Cfi {
    pub fn read(elf: &Elf<'_>) -> Result<Self> {
        let Some(frames) = elf.section(".eh_frame")? else { return Ok(Self::default()) };
        let mut section = EhFrame::from(Reader::new(frames.bytes, gimli::LittleEndian));
        section.set_vendor(VENDOR);
        let mut bases = BaseAddresses::default().set_eh_frame(frames.address);
        let mut in_file = None;
        if let Some(header) = elf.section(".eh_frame_hdr")? {
            bases = bases.set_eh_frame_hdr(header.address);
            let header = EhFrameHdr::from(Reader::new(header.bytes, gimli::LittleEndian));
            in_file = header.parse(&bases, 8).ok().filter(|parsed| parsed.table().is_some());
        }
        let index = in_file.map_or_else(|| own_index(&section, &bases), Index::InFile);
        Ok(Self { table: Some(Table { section, bases, index }), cache: RefCell::default() })
    }

    /// The code of each function that has rules.
    pub fn functions(&self) -> impl Iterator<Item = Range<u64>> {
        self.table.iter().flat_map(|it| entries(&it.section, &it.bases)).map(|(code, _)| code)
    }

    #[inline]
    pub fn rule(&self, address: u64) -> Option<Rc<Rule>> {
        let mut cache = self.cache.borrow_mut();
        if let Some(known) = cache.get(&address) {
            return known.clone();
        }
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        let rule = self.table.as_ref().and_then(|table| table.rule(address)).map(Rc::new);
        cache.insert(address, rule.clone());
        rule
    }

    /// Applies `rule` to find the caller's registers. `read` gives a word of the stack.
    #[inline]
    pub fn step(
        &self,
        rule: &Rule,
        registers: Registers,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Step {
        let return_address = match &rule.return_address {
            Some(RegisterRule::Undefined) => return Step::Outermost,
            // The return address is still in the link register, on an architecture that has one.
            None | Some(RegisterRule::SameValue) if registers.link != 0 => {
                &RegisterRule::Register(RETURN_ADDRESS)
            }
            None => return Step::Stuck,
            Some(return_address) => return_address,
        };
        let frame = Frame { cfi: self, rule, registers, read };
        let Some(cfa) = frame.cfa() else { return Step::Stuck };
        let Some(ip) = frame.restore(return_address, cfa) else { return Step::Stuck };
        // In an epilogue the saved value has been popped already, and so is below what was copied.
        let fp = rule.frame_pointer.as_ref().and_then(|fp| frame.restore(fp, cfa));
        Step::Caller(Registers {
            ip: plain_address(ip),
            sp: cfa,
            fp: fp.unwrap_or(registers.fp),
            link: 0,
        })
    }

    /// What the caller had in its callee-saved registers, given what this frame has.
    pub fn restore_saved(
        &self,
        rule: &Rule,
        registers: Registers,
        saved: Saved,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Saved {
        let frame = Frame { cfi: self, rule, registers, read };
        let cfa = frame.cfa();
        std::array::from_fn(|index| match &rule.saved[index] {
            None | Some(RegisterRule::SameValue) => saved[index],
            Some(rule) => frame.restore(rule, cfa?),
        })
    }
}

/// Each function's code, and its entry.
fn entries<'a>(
    section: &'a EhFrame<Reader>,
    bases: &'a BaseAddresses,
) -> impl Iterator<Item = (Range<u64>, EhFrameOffset)> {
    let mut entries = section.entries(bases);
    // Nearly all functions share a few headers, which would otherwise be parsed for each.
    let mut headers = FxHashMap::default();
    std::iter::from_fn(move || entries.next().ok()?).filter_map(move |entry| {
        let CieOrFde::Fde(partial) = entry else { return None };
        let function = partial.parse(|section, bases, offset: EhFrameOffset| {
            let parse = || section.cie_from_offset(bases, offset);
            headers.entry(offset.0).or_insert_with(parse).clone()
        });
        function.ok().map(|it| (it.initial_address()..it.end_address(), EhFrameOffset(it.offset())))
    })
}

fn own_index(section: &EhFrame<Reader>, bases: &BaseAddresses) -> Index {
    let mut index: Vec<_> =
        entries(section, bases).map(|(code, entry)| (code.start, entry)).collect();
    index.sort_unstable_by_key(|&(address, _)| address);
    Index::Own(index)
}

impl Table {
    fn function(&self, address: u64) -> Option<FrameDescriptionEntry<Reader>> {
        let Self { section, bases, index } = self;
        let function = match index {
            Index::InFile(header) => {
                header.table()?.fde_for_address(section, bases, address, EhFrame::cie_from_offset)
            }
            Index::Own(entries) => {
                let after = entries.partition_point(|&(start, _)| start <= address);
                section.fde_from_offset(bases, entries[..after].last()?.1, EhFrame::cie_from_offset)
            }
        };
        function.ok().filter(|function| function.contains(address))
    }

    fn rule(&self, address: u64) -> Option<Rule> {
        let function = self.function(address)?;
        let mut context = UnwindContext::new();
        let row = function
            .unwind_info_for_address(&self.section, &self.bases, &mut context, address)
            .ok()?;
        Some(Rule {
            cfa: row.cfa().clone(),
            return_address: row.register(RETURN_ADDRESS),
            frame_pointer: row.register(FRAME_POINTER),
            saved: CALLEE_SAVED.map(|register| row.register(register)),
            function: function.initial_address(),
            exception_table: match function.lsda() {
                Some(Pointer::Direct(table @ 1..)) => Some(table),
                _ => None,
            },
            pushed_argument_bytes: row.saved_args_size(),
            encoding: function.cie().encoding(),
            is_signal_trampoline: function.is_signal_trampoline(),
        })
    }
}

/// All that a rule is applied to.
struct Frame<'a, F> {
    cfi: &'a Cfi,
    rule: &'a Rule,
    registers: Registers,
    read: &'a F,
}

impl<F: Fn(u64) -> Option<u64>> Frame<'_, F> {
    #[inline]
    fn cfa(&self) -> Option<u64> {
        match self.rule.cfa {
            CfaRule::RegisterAndOffset { register, offset } => {
                self.register(register)?.checked_add_signed(offset)
            }
            CfaRule::Expression(expression) => self.evaluate(expression, None),
        }
    }

    fn register(&self, register: Register) -> Option<u64> {
        value_of(register, self.registers)
    }

    /// The value that a register had in the caller.
    #[inline]
    fn restore(&self, rule: &RegisterRule<usize>, cfa: u64) -> Option<u64> {
        match *rule {
            RegisterRule::Offset(offset) => (self.read)(cfa.checked_add_signed(offset)?),
            RegisterRule::ValOffset(offset) => cfa.checked_add_signed(offset),
            RegisterRule::Register(other) => self.register(other),
            RegisterRule::Expression(expression) => {
                (self.read)(self.evaluate(expression, Some(cfa))?)
            }
            RegisterRule::ValExpression(expression) => self.evaluate(expression, Some(cfa)),
            _ => None,
        }
    }

    /// Evaluates a DWARF expression. Linker stubs and functions that realign their stack have such
    /// rules.
    #[cold]
    fn evaluate(&self, expression: UnwindExpression<usize>, cfa: Option<u64>) -> Option<u64> {
        let section = &self.cfi.table.as_ref()?.section;
        let mut evaluation = expression.get(section).ok()?.evaluation(self.rule.encoding);
        evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut progress = evaluation.evaluate();
        loop {
            progress = match progress.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.register(register)?))
                }
                EvaluationResult::RequiresMemory { address, .. } => {
                    evaluation.resume_with_memory(Value::Generic((self.read)(address)?))
                }
                _ => return None,
            };
        }
        match evaluation.as_result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}
