//! A kind of finding as `--fail-on` and `--dump-on` name it, or `any`.

use std::fmt;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::findings;

const ANY: &str = "any";
const NEED_EVERY_CALL: [&str; 6] =
    [ANY, "descriptor-leak", "small-io", "spinning", "panic", "page-faults"];

#[derive(Clone)]
pub struct Kind(String);

impl Kind {
    pub fn parser() -> impl TypedValueParser<Value = Self> {
        PossibleValuesParser::new(findings::kinds().chain([ANY]))
            .map(|kind| Self(kind.to_lowercase()))
    }

    pub fn is_any(&self) -> bool {
        self.0 == ANY
    }

    pub fn includes(&self, kind: &str) -> bool {
        self.is_any() || self.0 == kind
    }

    pub fn needs_every_call(&self) -> bool {
        NEED_EVERY_CALL.contains(&self.0.as_str())
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
