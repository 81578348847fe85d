//! On arm64, sampled instructions are not decoded. The rules that need them say so.

use tracer_record::{MemoryAccess, Record, Registers};
use tracer_symbols::Symbolizer;

#[derive(Default)]
pub struct Accesses {}

impl Accesses {
    pub fn at(
        &mut self,
        _: &Record<'_>,
        _: Registers,
        _: &[u64],
        _: &mut Symbolizer,
    ) -> Option<MemoryAccess> {
        None
    }
}
