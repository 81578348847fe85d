//! `--allow`: findings that the program's author intends.

use std::str::FromStr;

use tracer_record::code_names::plain_path;
use wildmatch::WildMatch;

use super::{Finding, Kind, Severity};

/// `KIND`, or `KIND:FUNCTION` for only the findings in that function or under it.
#[derive(Clone, Debug)]
pub struct Allowance {
    kind: Kind,
    /// It matches the end of a function's path, from the start of any of its parts.
    function: Option<WildMatch>,
}

impl FromStr for Allowance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, function) =
            text.split_once(':').map_or((text, None), |(kind, rest)| (kind, Some(rest.trim())));
        let kind = Kind::named(kind.trim()).ok_or_else(|| {
            let kinds: Vec<_> = Kind::ALL.iter().map(|kind| kind.name()).collect();
            format!("write KIND or KIND:FUNCTION, where KIND is one of {}", kinds.join(", "))
        })?;
        if function == Some("") {
            return Err("name a function after the colon, or leave the colon out".into());
        }
        // A report writes an async function as `name (async)`. A file's path is matched as a function's is.
        let pattern = |name: &str| {
            let name = name.trim_start_matches('~').replace('/', "::");
            WildMatch::new(&format!("*::{}", plain_path(name.trim_end_matches(" (async)"))))
        };
        Ok(Self { kind, function: function.map(pattern) })
    }
}

impl Allowance {
    pub(super) fn covers_all(&self, kind: Kind) -> bool {
        self.kind == kind && self.function.is_none()
    }

    fn covers(&self, finding: &Finding) -> bool {
        let on_stack = finding.stack.iter().map(|frame| (&frame.function, &frame.source));
        let mut places = on_stack.chain(finding.site.iter().map(|it| (&it.function, &it.source)));
        self.kind == finding.kind
            && self.function.as_ref().is_none_or(|pattern| {
                let is_it = |path: &str| pattern.matches(&format!("::{path}"));
                places.any(|(function, source)| {
                    function.as_ref().is_some_and(|function| is_it(&plain_path(function)))
                        || source.as_ref().is_some_and(|file| is_it(&file.replace('/', "::")))
                })
            })
    }
}

pub fn apply(allowed: &[Allowance], findings: &mut [Finding]) {
    for finding in findings {
        if allowed.iter().any(|allowance| allowance.covers(finding)) {
            finding.severity = Severity::Note;
            finding.is_allowed = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Allowance;
    use crate::findings::testing::*;

    #[test]
    fn an_allowed_finding_is_a_note_and_comes_after_the_faults() {
        let mut story = Story::new();
        for (addr, function, time) in [
            (0x1000, "app::Cache<T>::refresh::{{closure}}", SECOND),
            (0x2000, "app::save", SECOND / 2),
        ] {
            locks(&mut story, 101, addr);
            story.by(MAIN).called_from(&[("app", function), ("app", "app::serve")]);
            story.enter(nr::NANOSLEEP, &[], &[]).after(time).exit(nr::NANOSLEEP, 0);
            story.call(nr::FUTEX, &[addr, 129, 1], 1).by(101).exit(nr::FUTEX, 0);
        }
        for (text, faults) in [
            ("contention", 2),
            ("long-hold:fresh", 2),
            ("long-hold:refresh", 1),
            ("LONG-HOLD:app::Cache<T>::refresh", 1),
            ("long-hold:Cache::*", 1),
            ("long-hold:serve", 0),
            ("long-hold", 0),
        ] {
            let findings = Diagnosis::allowing(story.snapshot(), &[text.parse().unwrap()]).findings;
            let are_faults: Vec<_> = findings.iter().map(Finding::is_fault).collect();
            assert_eq!(are_faults, [faults > 0, faults > 1], "{text}");
            assert_eq!(findings[0].function().unwrap() == "app::save", faults == 1, "{text}");
        }
        for text in ["", "long-holds", "long-hold:", ":refresh"] {
            assert!(text.parse::<Allowance>().is_err(), "{text}");
        }
    }
}
