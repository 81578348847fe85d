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
