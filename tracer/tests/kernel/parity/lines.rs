//! Reads the calls out of our text or strace's, and compares them.

use std::collections::{BTreeMap, BTreeSet};

/// Each thread's calls, with those that were shown in two parts joined, and without our notes.
pub fn calls_in(trace: &str) -> BTreeMap<u32, Vec<String>> {
    let mut threads: BTreeMap<u32, Vec<String>> = BTreeMap::new();
    for (tid, text) in trace.lines().filter_map(thread_and_text) {
        let calls = threads.entry(tid).or_default();
        let text = match text.rsplit_once("  # ") {
            Some((call, note)) if !note.contains(") = ") => call,
            _ => text,
        };
        let name = text.split_once('(').map_or(" ", |(name, _)| name);
        if let Some((_, rest)) =
            text.strip_prefix("<... ").and_then(|text| text.split_once(" resumed>"))
        {
            calls.last_mut().unwrap().push_str(rest);
        } else if !name.contains(' ') {
            calls.push(text.trim_end_matches(" <unfinished ...>").into());
        }
    }
    threads
}

/// `1234 text` from strace, or `0.000412 name[1234] text` from us.
fn thread_and_text(line: &str) -> Option<(u32, &str)> {
    let (first, rest) = line.split_once(' ')?;
    if let Ok(tid) = first.parse() {
        return Some((tid, rest.trim_start()));
    }
    let (thread, text) = rest.split_once("] ")?;
    Some((thread.rsplit_once('[')?.1.parse().ok()?, text))
}

/// `agree` is given an expected call and the one that was seen in its place.
pub fn assert_same(expected: &[String], seen: &[String], agree: impl Fn(&str, &str) -> bool) {
    let mut names = BTreeSet::new();
    let differences: Vec<_> = expected
        .iter()
        .zip(seen)
        .filter(|(theirs, ours)| !agree(theirs, ours))
        // One example of each call is enough.
        .filter(|(theirs, _)| names.insert(theirs.split('(').next()))
        .map(|(theirs, ours)| format!("expected {theirs}\n    seen {ours}"))
        .collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert_eq!(expected.len(), seen.len());
}

pub fn to_the_letter(expected: &str, seen: &str) -> bool {
    expected == seen
}
