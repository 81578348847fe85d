//! One row of the table, and the notation that rows are written in.

use super::arg::Arg;
use super::numbers::Native;

pub struct Signature {
    pub call: Native,
    /// Bits from [`class`].
    pub classes: u32,
    /// The form when no case applies. What it captures is captured in every case.
    pub form: Form,
    pub cases: Cases,
}

/// A kind for each register in turn, and one for the result.
#[derive(Clone, Copy)]
pub struct Form {
    pub args: &'static [Arg],
    pub result: Arg,
}

/// The forms of a call such as `fcntl`, where the bits of `arg` under `mask` choose the operation.
pub struct Cases {
    pub arg: u8,
    pub mask: u32,
    pub forms: &'static [(&'static [u32], Form)],
}

impl Cases {
    pub const NONE: Self = Self { arg: 0, mask: 0, forms: &[] };
}

impl Signature {
    /// The number of arguments of the call's longest form.
    pub fn arg_count(&self) -> usize {
        let forms = self.cases.forms.iter().map(|(_, form)| form);
        forms.fold(self.form.args.len(), |most, form| most.max(form.args.len()))
    }

    pub fn form_for(&self, args: &[u64; 6]) -> &Form {
        self.case_for(args).unwrap_or(&self.form)
    }

    pub fn case_for(&self, args: &[u64; 6]) -> Option<&Form> {
        let operation = args[usize::from(self.cases.arg)] as u32 & self.cases.mask;
        let case = self.cases.forms.iter().find(|(values, _)| values.contains(&operation));
        case.map(|(_, form)| form)
    }
}

pub mod class {
    pub const DESC: u32 = 1 << 0;
    pub const FILE: u32 = 1 << 1;
    pub const MEMORY: u32 = 1 << 2;
    pub const NETWORK: u32 = 1 << 3;
    pub const PROCESS: u32 = 1 << 4;
    pub const SIGNAL: u32 = 1 << 5;
    pub const FUTEX: u32 = 1 << 6;
    pub const SCHED: u32 = 1 << 7;
    pub const IPC: u32 = 1 << 8;
    pub const CLOCK: u32 = 1 << 9;
    pub const CREDS: u32 = 1 << 10;
    pub const PURE: u32 = 1 << 11;
    pub const STAT: u32 = 1 << 12;
    pub const LSTAT: u32 = 1 << 13;
    pub const FSTAT: u32 = 1 << 14;
    pub const ANY_STAT: u32 = 1 << 15;
    pub const STATFS: u32 = 1 << 16;
    pub const FSTATFS: u32 = 1 << 17;
    pub const ANY_STATFS: u32 = 1 << 18;
}

/// Each row reads `name(KIND, ...) -> RESULT [CLASS ...] or CASES;`, and may stop after any part.
macro_rules! calls {
    ($($name:ident $args:tt $(-> $result:ident)? $([$($class:ident)+])? $(or $cases:ident)?;)*) => {
        pub const CALLS: &[$crate::signature::Signature] = &[$(
            $crate::signature::Signature {
                call: $crate::numbers::Native::$name,
                classes: 0 $($(| $crate::signature::class::$class)+)?,
                form: calls!(@form $args $($result)?),
                cases: calls!(@cases $($cases)?),
            }
        ),*];
    };
    (@form $args:tt) => { calls!(@form $args ULONG) };
    (@form ($($arg:expr),*) $result:ident) => {
        $crate::signature::Form { args: &[$($arg),*], result: $result }
    };
    (@cases) => { $crate::signature::Cases::NONE };
    (@cases $cases:ident) => { $cases };
}

/// `cases! { arg 1 & MASK; A | B => (KIND, ...) -> RESULT; ... }`
macro_rules! cases {
    (arg $arg:literal & $mask:expr; $($($value:tt)|+ => ($($kind:expr),*) $(-> $result:ident)?;)*) => {
        $crate::signature::Cases {
            arg: $arg,
            mask: $mask,
            forms: &[$((&[$($value as u32),+], calls!(@form ($($kind),*) $($result)?))),*],
        }
    };
}
pub(super) use calls;
pub(super) use cases;
