//! Tests that hold the manual to the code.
//!
//! The tables of `docs/reference.md` are generated, so they are also the snapshots of what users
//! rely on: a change to an option, a role, a metric or a kind of finding shows in that file's diff.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use tracer_analysis::model::Role;

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// Asserts that `docs/reference.md` has `expected` between `<!-- generated: NAME -->` and
/// `<!-- end -->`. With `UPDATE_DOCS=1` it writes that text there instead.
pub fn assert_generated(name: &str, expected: &str) {
    // The tests run at once, and each may rewrite the whole file.
    static FILE: Mutex<()> = Mutex::new(());
    let _alone = FILE.lock().unwrap_or_else(PoisonError::into_inner);

    let path = repository().join("docs/reference.md");
    let page = fs::read_to_string(&path).unwrap();
    let marker = format!("<!-- generated: {name} -->\n");
    let (before, rest) = page.split_once(&marker).expect("the page has no such section");
    let (found, after) = rest.split_once("<!-- end -->").expect("the section has no end");
    let expected = expected.trim();
    if std::env::var_os("UPDATE_DOCS").is_some_and(|value| value == "1") {
        return fs::write(path, format!("{before}{marker}\n{expected}\n\n<!-- end -->{after}"))
            .unwrap();
    }
    assert!(
        found.trim() == expected,
        "the {name} in docs/reference.md differ from the code's. Run this test with UPDATE_DOCS=1 \
         and read the diff: whatever a release has documented must keep working"
    );
}

#[test]
fn the_reference_has_every_role() {
    let mut table = String::from("| Role | Evidence |\n|---|---|\n");
    for role in Role::ALL {
        table += &format!("| `{role}` | {} |\n", role.evidence());
    }
    assert_generated("roles", &table);
}

/// The path from the repository's top, and the text, of each Markdown page.
fn pages() -> Vec<(String, String)> {
    let docs = fs::read_dir(repository().join("docs")).unwrap();
    let docs = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let names = docs.chain(["README.md", "CHANGELOG.md"].map(String::from));
    let with_text = |name| {
        let text = fs::read_to_string(repository().join(&name)).unwrap();
        (name, text)
    };
    names.filter(|name| name.ends_with(".md")).map(with_text).collect()
}

/// The lines of a page that are outside its code blocks.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").step_by(2).flat_map(str::lines)
}

/// The anchor that GitHub gives each heading.
fn anchors(page: &str) -> impl Iterator<Item = String> {
    prose(page).filter(|line| line.starts_with('#')).map(|heading| {
        let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    })
}

#[test]
fn every_link_of_the_manual_resolves() {
    let mut broken = Vec::new();
    for (name, text) in pages() {
        let page = repository().join(&name);
        let links = prose(&text).flat_map(|line| line.split("](").skip(1));
        for link in links.filter_map(|rest| Some(rest.split_once(')')?.0)) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = |text: String| anchors(&text).any(|known| known == anchor);
            let resolves = link.contains("://")
                || (anchor.is_empty() && target.exists())
                || fs::read_to_string(&target).is_ok_and(has_anchor);
            broken.extend((!resolves).then(|| format!("{name}: {link}")));
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_manual_stays_short() {
    const MAX_WORDS: usize = 14_000;
    const NOT_THE_USERS_MANUAL: [&str; 5] = [
        "CHANGELOG.md",
        "docs/architecture.md",
        "docs/benchmarks.md",
        "docs/development.md",
        "docs/targets.md",
    ];
    let manual = pages().into_iter().filter(|(name, _)| !NOT_THE_USERS_MANUAL.contains(&&**name));
    let words: usize = manual.map(|(_, text)| text.split_whitespace().count()).sum();
    assert!(words <= MAX_WORDS, "the manual has {words} words; move internals to the crates' docs");
}

#[test]
fn the_reference_has_every_kind_of_finding() {
    assert_generated("findings", &tracer_analysis::findings::table());
}
