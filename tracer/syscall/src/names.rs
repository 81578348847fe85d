//! Tables from numbers to the names of constants.

/// Flags are written in the order of the table, so a name for several bits goes before its parts.
pub struct Names {
    pub entries: &'static [(u64, &'static str)],
    /// The comment on a value that has no name, such as `PROT_???`.
    pub unknown: &'static str,
}

impl Names {
    pub fn get(&self, value: u64) -> Option<&'static str> {
        self.entries.iter().find(|entry| entry.0 == value).map(|entry| entry.1)
    }
}

/// `names!("X_???": X_ONE X_TWO=2)` takes each value from the constant in scope, unless it is given.
/// With `"X_???" in PATH:`, the constants of that module or enum are in scope too.
macro_rules! names {
    ($unknown:literal in $($module:ident)::+: $($entries:tt)*) => {{
        use $($module)::+::*;
        names!($unknown: $($entries)*)
    }};
    ($unknown:literal: $($name:ident $(= $value:literal)?)*) => {
        $crate::names::Names {
            entries: &[$((names!(@value $name $($value)?), stringify!($name))),*],
            unknown: $unknown,
        }
    };
    (@value $name:ident) => { $name as u64 };
    (@value $name:ident $value:literal) => { $value };
}
pub(super) use names;
