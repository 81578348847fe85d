//! Which crates of a binary are someone else's.
//!
//! A plain release build has no line tables to say where a function came from. But any crate that
//! can panic has the path of its source among the binary's strings, and Cargo's paths give it away:
//! `.cargo/registry/src/INDEX/NAME-VERSION/src/lib.rs`.

use std::collections::BTreeSet;

use memchr::memmem;

/// The text that comes before a crate's folder in a path, and how many other folders lie between.
const MARKERS: [(&str, usize); 3] =
    [("/registry/src/", 1), ("/git/checkouts/", 0), ("/rust/deps/", 0)];
const MAX_CRATES: usize = 4096;
const LONGEST_PATH: usize = 200;

pub fn in_strings(strings: &[u8]) -> Vec<String> {
    let mut crates = BTreeSet::new();
    for (marker, folders_between) in MARKERS {
        for at in memmem::find_iter(strings, marker) {
            let rest = &strings[at + marker.len()..];
            let folder = rest[..rest.len().min(LONGEST_PATH)]
                .split(|&byte| byte == b'/')
                .nth(folders_between);
            if crates.len() < MAX_CRATES {
                crates.extend(folder.and_then(crate_name));
            }
        }
    }
    crates.into_iter().collect()
}

/// A version, or for a checkout a hash, follows the name. A version may have dashes of its own.
fn crate_name(folder: &[u8]) -> Option<String> {
    let folder = str::from_utf8(folder).ok()?;
    let (name, _) = folder.split('.').next()?.rsplit_once('-')?;
    let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    is_name.then(|| name.replace('-', "_"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn crates_are_known_by_cargos_paths() {
        let strings = b"src/main.rs/h/.cargo/registry/src/index-1949/tokio-util-0.7.1/src/a.rs\xff\
            /h/.cargo/registry/src/index-1949/sha-1-0.1.0-rc.2/src/b.rs/h/.cargo/git/checkouts/my-dep-0a1b/77/c.rs/registry/src/";
        assert_eq!(super::in_strings(strings), ["my_dep", "sha_1", "tokio_util"]);
    }
}
