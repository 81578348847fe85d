//! What `--fail-on` and `--dump-on` look for.

use std::fmt;

use super::{Allowance, Finding, Kind, STRIPPED, Severity};
use crate::model::snapshot::{Names, Snapshot};

#[derive(Clone, Copy, PartialEq)]
pub enum Kinds {
    AnyFault,
    /// Its notes count too, unless they are allowed.
    One(Kind),
}

impl Kinds {
    pub const ANY: &str = "any";

    pub fn includes(self, finding: &Finding) -> bool {
        match self {
            Self::AnyFault => finding.is_fault(),
            Self::One(kind) => finding.kind == kind && !finding.is_allowed,
        }
    }

    /// Why this trace may have missed one of them. A kind that is allowed everywhere is not looked for.
    pub fn hidden_because<'a>(self, run: &'a Snapshot, allowed: &[Allowance]) -> Option<&'a str> {
        let Self::One(kind) = self else {
            let is_asked = |kind: &&Kind| {
                kind.rule().severity == Severity::Fault
                    && !allowed.iter().any(|it| it.covers_all(**kind))
            };
            let why =
                Kind::ALL.iter().filter(is_asked).find_map(|it| it.rule().hidden_because(run));
            return why.or((run.names == Names::Missing).then_some(STRIPPED));
        };
        kind.rule().hidden_because(run)
    }
}

impl fmt::Display for Kinds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AnyFault => f.write_str(Self::ANY),
            Self::One(kind) => kind.fmt(f),
        }
    }
}
