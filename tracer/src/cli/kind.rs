//! A kind of finding as `--fail-on` and `--dump-on` name it, or `any`.

use std::fmt;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::findings;

const ANY: &str = "any";
const NEED_EVERY_CALL: [&str; 4] = [ANY, "small-io", "spinning", "panic"];
/// A light trace finds these by its surveys and samples, and any other by its calls.
const NEED_CALLS_OR_SURVEYS: [&str; 2] = ["descriptor-leak", "page-faults"];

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

    /// Why such a trace could miss it, if it could.
    pub fn hidden_because(&self, has_all_calls: bool, is_light: bool) -> Option<&'static str> {
        let is_among = |kinds: &[&str]| kinds.contains(&self.0.as_str());
        if is_light {
            return is_among(&NEED_EVERY_CALL).then_some("--light sees few calls");
        }
        let needs_calls = is_among(&NEED_EVERY_CALL) || is_among(&NEED_CALLS_OR_SURVEYS);
        (needs_calls && !has_all_calls).then_some("-e has left calls out")
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
