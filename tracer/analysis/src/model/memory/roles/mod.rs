//! The rules that give memory its roles, one in each file.
//!
//! A role comes from a relation between events, or from who asked for the memory. A size can bear
//! such evidence out, as an arena's does, but decides nothing alone: the same 1,052,672 bytes can be a
//! thread's stack, a fiber's, or a malloc block.

pub mod alt_stack;
pub mod arena;
pub mod code;
pub mod fiber;
pub mod main_stack;
pub mod stack;
pub mod tls;

use std::rc::Rc;

use tracer_syscall::mapping::Mapping;

use super::region::Purpose;
use crate::model::frame::Frame;
use crate::model::role::{Role, with_roles};

/// Recognises a role from one anonymous mmap. Each file that the table of roles names has one, called `RULE`.
pub struct Rule {
    /// What a note calls such memory.
    pub noun: &'static str,
    /// `None` if it is not such memory. Otherwise a name that the note adds in brackets, or `""`.
    pub recognise: fn(&Mmap<'_>) -> Option<&'static str>,
}

pub struct Mmap<'a> {
    pub mapping: &'a Mapping<'a>,
    /// Its callers, innermost first. Empty where no stack was captured.
    pub frames: &'a [Rc<Frame>],
}

macro_rules! declare_rules {
    ($(#[$evidence:meta] $variant:ident $name:literal $(by $rule:ident)?;)*) => {
        $($(pub mod $rule;)?)*

        const RULES: &[(Role, &Rule)] = &[$($((Role::$variant, &$rule::RULE),)?)*];
    };
}
with_roles!(declare_rules);

/// Where two rules agree to take a mapping, the one that is later in the table has it.
pub fn recognise(mmap: &Mmap<'_>) -> Option<Purpose> {
    RULES.iter().rev().find_map(|&(role, rule)| {
        let name = (rule.recognise)(mmap)?;
        Some(Purpose::Recognised { role, name: name.as_bytes().into() })
    })
}

pub fn rule_for(wanted: Role) -> Option<&'static Rule> {
    RULES.iter().find(|(role, _)| *role == wanted).map(|&(_, rule)| rule)
}
