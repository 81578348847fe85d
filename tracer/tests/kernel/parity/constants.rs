//! Constants that are newer than the installed strace. The kernel's own headers vouch for those.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use crate::support::{Folder, Run, built, workspace};

pub const NO_HEADERS: &str = "newer kernel headers have not been fetched";

/// `.ci/fetch-headers` puts them there.
fn headers() -> PathBuf {
    built().join("headers")
}

pub fn has_headers() -> bool {
    headers().exists()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
}

fn looks_like_a_constant(word: &str) -> bool {
    word.contains('_') && word.starts_with(|c: char| c.is_ascii_uppercase())
}

/// Whether this is the name of a constant, and one that is nowhere in strace's binary.
pub fn is_unknown_to_strace(word: &str) -> bool {
    static KNOWN: LazyLock<HashSet<String>> = LazyLock::new(|| {
        let folders = std::env::var_os("PATH").unwrap();
        let strace =
            std::env::split_paths(&folders).find_map(|dir| fs::read(dir.join("strace")).ok());
        let strace = String::from_utf8_lossy(&strace.unwrap()).into_owned();
        words(&strace).filter(|word| word.contains('_')).map(String::from).collect()
    });
    // The linker stores a string only once if another ends with it.
    looks_like_a_constant(word) && !KNOWN.iter().any(|known| known.ends_with(word))
}

/// Every file under `folder`, with its text.
fn files_under(folder: &Path) -> Vec<(PathBuf, String)> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(files_under(&path));
        } else {
            let text = String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned();
            files.push((path, text));
        }
    }
    files
}

/// What the C compiler makes of `name` after including `header`, if it compiles.
fn evaluate(name: &str, header: &Path) -> Option<u64> {
    let folder = Folder::new();
    let source = format!(
        "#include <sys/socket.h>\n#include \"{}\"\nint printf(const char *, ...);\n\
         int main(void) {{ printf(\"%llu\", (unsigned long long)({name})); }}\n",
        header.display()
    );
    fs::write(folder.path().join("value.c"), source).unwrap();
    if !Run::of(folder.command("cc -w -o value value.c -I").arg(headers())).status.success() {
        return None;
    }
    Some(Run::of(&mut Command::new(folder.path().join("value"))).stdout.parse().unwrap())
}

/// `None` if the kernel has no constant of this name.
pub fn value_in_the_kernel(name: &str) -> Option<u64> {
    static HEADERS: LazyLock<Vec<(PathBuf, String)>> = LazyLock::new(|| files_under(&headers()));
    static VALUES: LazyLock<Mutex<HashMap<String, Option<u64>>>> = LazyLock::new(Mutex::default);
    let look_up = || {
        let mut candidates = HEADERS.iter().filter(|(_, text)| text.contains(name));
        candidates.find_map(|(header, _)| evaluate(name, header))
    };
    *VALUES.lock().unwrap().entry(name.into()).or_insert_with(look_up)
}

pub fn parse_number(text: &str) -> Option<u64> {
    let (digits, radix) = match text.split_at_checked(2) {
        Some(("0x", digits)) => (digits, 16),
        Some(("0o", digits)) => (digits, 8),
        _ => (text, 10),
    };
    u64::from_str_radix(&digits.replace('_', ""), radix).ok()
}

/// A table takes most values from `linux-raw-sys`, where a misspelt name does not compile. The rest
/// are written `NAME=VALUE`, and a run of `mock_calls` need not come across each of them.
#[test]
fn each_that_a_table_spells_out_is_the_kernels() {
    require!(tool "strace");
    require!(has_headers(), NO_HEADERS);
    let (mut spelt_out, mut wrong) = (0, Vec::new());
    for (_, source) in files_under(&workspace().join("tracer/syscall/src/table")) {
        for entry in source.split([' ', '\n', ')']) {
            let Some((name, value)) = entry.split_once('=') else { continue };
            if !looks_like_a_constant(name) || !words(name).eq([name]) {
                continue;
            }
            let value = parse_number(value).unwrap_or_else(|| panic!("cannot read {entry}"));
            spelt_out += 1;
            if is_unknown_to_strace(name) && value_in_the_kernel(name) != Some(value) {
                wrong.push((name.to_owned(), value, value_in_the_kernel(name)));
            }
        }
    }
    assert!(spelt_out > 100, "the tables are no longer written as this test expects");
    assert!(wrong.is_empty(), "name, our value and the kernel's: {wrong:?}");
}
