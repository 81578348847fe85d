//! Reads the calls out of our text or strace's, and compares them.

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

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

pub fn assert_same(expected: &[String], seen: &[String], names_descriptors: bool) {
    let differs = |(theirs, ours): &(&String, &String)| {
        theirs != ours && !is_known_gap(theirs, ours, names_descriptors)
    };
    let pairs = expected.iter().zip(seen).filter(differs).take(8);
    let report: Vec<_> =
        pairs.map(|(theirs, ours)| format!("expected {theirs}\n    seen {ours}")).collect();
    assert!(report.is_empty(), "{}", report.join("\n"));
    assert_eq!(expected.len(), seen.len());
}

/// The differences that `docs/syscalls.md` lists.
fn is_known_gap(theirs: &str, ours: &str, names_descriptors: bool) -> bool {
    let is_rare_address = ours.contains("sa_data=") && !theirs.contains("sa_data=");
    let lacks_names = names_descriptors
        && ["select(", "pselect6(", "clone3("].iter().any(|call| ours.starts_with(call));
    is_rare_address
        || lacks_names
        || constants(ours).any(|name| !theirs.contains(name) && is_too_new(name))
}

fn constants(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.contains('_') && word.starts_with(|c: char| c.is_ascii_uppercase()))
}

/// Whether the installed strace lacks this constant, which we name.
fn is_too_new(name: &str) -> bool {
    static KNOWN: LazyLock<HashSet<String>> = LazyLock::new(|| {
        let folders = std::env::var_os("PATH").unwrap();
        let strace =
            std::env::split_paths(&folders).find_map(|dir| std::fs::read(dir.join("strace")).ok());
        constants(&String::from_utf8_lossy(&strace.unwrap())).map(String::from).collect()
    });
    // The linker stores a string only once if another ends with it.
    !name.contains("RT_") && !KNOWN.iter().any(|known| known.ends_with(name))
}
