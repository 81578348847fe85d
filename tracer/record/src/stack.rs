//! A thread's user stack, before and after it is unwound.

use serde::{Deserialize, Serialize};

/// Counted from one. Zero stands for code that is in no file.
pub type ModuleId = u32;
pub type StackId = u32;

/// The registers that a walk up a stack keeps track of. Compilers find a frame from one of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    /// The frame pointer register, whatever the code uses it for.
    pub fp: u64,
    /// On arm64, where a function that has called none returns to. Zero where it is not known.
    pub link: u64,
}

impl From<[u64; 4]> for Registers {
    fn from([ip, sp, fp, link]: [u64; 4]) -> Self {
        Self { ip, sp, fp, link }
    }
}

/// The other registers that a function must preserve. They never leave the machine, so their number may
/// be its own.
pub type OtherRegisters = [u64; tracer_ebpf::wire::OTHER_REGISTERS];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StackCopy<'a> {
    pub registers: Registers,
    /// Memory from `sp` up.
    #[serde(serialize_with = "super::as_bytes")]
    pub bytes: &'a [u8],
}

/// An instruction, wherever its module was loaded. For a caller it is the last byte of the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CodeAddress {
    pub module: ModuleId,
    /// The address as the module's own symbols count it. In a file that could not be read it is the
    /// offset in that file, and with no module it is the plain address.
    pub offset: u64,
}

/// One function at an address, and the place in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceFrame {
    /// The function's name, demangled and without a hash.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// What was worked out of an address from the code there, where symbols or lines are missing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inferred {
    /// Where the function that holds the address begins.
    pub function_start: u64,
    /// Code that was inlined at the address, innermost first.
    pub inlined: Vec<InferredFrame>,
    /// The function itself, if it has no symbol and anything is known of it.
    pub holder: Option<InferredFrame>,
    /// For a library's function that was made for one closure, the function that has written that.
    pub closure_of: Option<String>,
}

/// Either a well-known function, by its name, or any other by the panics that its code can raise.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InferredFrame {
    /// Its line is that of the panic that lies nearest to the address.
    pub name: SourceFrame,
    /// The first and the last line of that file at which the function can panic.
    pub lines: Option<(u32, u32)>,
}
