//! What the path of a Rust source file says: whose code it is, and of which package.
//!
//! Cargo gives the compiler a relative path for a workspace's own files, and a whole one for any other.
//! Builders then move or rewrite the start of those, but a dependency's folder still gives it away: it
//! has a version in its name, or lies in a folder of checkouts or of vendored packages.

use crate::code_names::file_name;

/// The crates that come with the compiler, as they are called in its `library` folder.
const STD_CRATES: [&str; 12] = [
    "alloc",
    "backtrace",
    "compiler-builtins",
    "core",
    "panic_abort",
    "panic_unwind",
    "portable-simd",
    "proc_macro",
    "std",
    "std_detect",
    "stdarch",
    "test",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Std,
    Dependency,
    Own,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourcePath<'a> {
    pub origin: Origin,
    /// The package's folder, without any version. A workspace's top package has none.
    pub package: Option<&'a str>,
    /// `src/auth.rs` of `/home/me/svc/src/auth.rs`.
    pub in_package: &'a str,
}

impl<'a> SourcePath<'a> {
    pub fn of(path: &'a str) -> Self {
        let folders: Vec<_> = path.split('/').collect();
        let folders = &folders[..folders.len() - 1];
        let src = folders.iter().rposition(|&folder| folder == "src");
        let (origin, found) = match foreign_package(folders, src) {
            Some((origin, index)) => (origin, Some(index)),
            None => (Origin::Own, None),
        };
        // A checkout may be a workspace, and a package need not keep its code in `src`.
        let src = src.filter(|&src| found.is_none_or(|found| src > found));
        let first_inside = match (src, found) {
            (Some(src), _) => src,
            (None, Some(found)) => found + 1,
            (None, None) => folders.len(),
        };
        let package = match found {
            Some(found) if is_checkout(folders, found) && first_inside <= found + 2 => {
                folders[found].rsplit_once('-').map(|(name, _hash)| name)
            }
            _ => first_inside.checked_sub(1).map(|index| folders[index]),
        };
        let package = package.map(|folder| without_version(folder).unwrap_or(folder));
        let skipped: usize = folders[..first_inside].iter().map(|folder| folder.len() + 1).sum();
        Self {
            origin,
            package: package.filter(|name| !["", ".", ".."].contains(name)),
            in_package: if path.ends_with(".rs") { &path[skipped..] } else { file_name(path) },
        }
    }

    /// The name by which code refers to the package.
    pub fn crate_name(&self) -> Option<String> {
        self.package.map(|package| package.replace('-', "_"))
    }

    /// Stands for the path of any function of the file: `tokio::sync::notify::_`.
    pub fn any_function(&self) -> String {
        let module = self.in_package.trim_start_matches("src/").trim_end_matches(".rs");
        let parts = module.split('/').filter(|part| !["lib", "main", "mod"].contains(part));
        let krate = self.crate_name().unwrap_or_else(|| "crate".into());
        [&*krate].into_iter().chain(parts).chain(["_"]).collect::<Vec<_>>().join("::")
    }

    /// `svc/src/auth.rs`. `top_package` is for a path that has no package in it.
    pub fn with_package(&self, top_package: Option<&str>) -> String {
        match self.package.or(top_package) {
            Some(package) => format!("{package}/{}", self.in_package),
            None => self.in_package.into(),
        }
    }
}

/// `cargo install` builds a program in the registry's folder, like a dependency. This is that folder.
#[derive(Clone, Debug)]
pub struct InstalledPackage {
    /// With a slash at its end.
    folder: String,
    name: String,
}

impl InstalledPackage {
    /// Of a binary with these files and this name, unless it was built in a workspace. Its package has
    /// its `main`, or else its name.
    pub fn find<'a>(paths: impl Iterator<Item = &'a str> + Clone, binary: &str) -> Option<Self> {
        let sources = paths.map(|path| (path, SourcePath::of(path)));
        if sources.clone().any(|(path, it)| it.origin == Origin::Own && !path.starts_with('/')) {
            return None;
        }
        let mut fetched = sources.filter(|(_, source)| source.origin == Origin::Dependency);
        let has_main = |(path, source): &(&str, SourcePath<'_>)| {
            path.ends_with("/main.rs") || source.in_package.starts_with("src/bin/")
        };
        let with_main = fetched.clone().filter(has_main).min_by_key(|(_, it)| it.in_package.len());
        let (path, source) =
            with_main.or_else(|| fetched.find(|(_, it)| it.package == Some(binary)))?;
        Some(Self {
            folder: path.strip_suffix(source.in_package)?.into(),
            name: source.package?.into(),
        })
    }

    /// `path` as a workspace would have it, if it is in this package.
    pub fn shorten(&self, path: &str) -> Option<String> {
        Some(format!("{}/{}", self.name, path.strip_prefix(&self.folder)?))
    }
}

/// The innermost folder that is a package of someone else's. `src` is the index of the last such folder.
fn foreign_package(folders: &[&str], src: Option<usize>) -> Option<(Origin, usize)> {
    (0..folders.len()).rev().find_map(|index| {
        let parent = index.checked_sub(1).map_or("", |parent| folders[parent]);
        // A program may have a module called `vendor`, but that has no `src` inside it.
        let is_vendored = (parent == "vendor" || parent.contains("-vendor"))
            && src.is_some_and(|src| src > index);
        if parent == "library" && STD_CRATES.contains(&folders[index]) {
            Some((Origin::Std, index))
        } else {
            let has_version = without_version(folders[index]).is_some();
            (has_version || is_vendored || is_checkout(folders, index))
                .then_some((Origin::Dependency, index))
        }
    })
}

fn is_checkout(folders: &[&str], index: usize) -> bool {
    folders[..index].ends_with(&["git", "checkouts"])
}

/// `sha-1` of `sha-1-0.1.0-rc.2`.
fn without_version(folder: &str) -> Option<&str> {
    let mut parts = folder.split('.');
    let (name, major) = parts.next()?.rsplit_once('-')?;
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let (minor, patch) = (parts.next()?, parts.next()?.split(['-', '+']).next()?);
    [major, minor, patch].into_iter().all(is_number).then_some(name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Origin::*;
    use super::*;

    #[test]
    fn whose_code_it_is_holds_however_the_build_has_moved_it() {
        for (path, origin, shown) in [
            ("src/main.rs", Own, "top/src/main.rs"),
            ("/home/me/svc/src/auth.rs", Own, "svc/src/auth.rs"),
            ("crates/core/main.rs", Own, "core/main.rs"),
            ("src/vendor/acme/mod.rs", Own, "top/src/vendor/acme/mod.rs"),
            ("library/shop/src/lib.rs", Own, "shop/src/lib.rs"),
            ("/rustc/59807616/library/std/src/rt.rs", Std, "std/src/rt.rs"),
            ("library/core/src/fmt/mod.rs", Std, "core/src/fmt/mod.rs"),
            ("/usr/src/rustc-1.63.0/library/alloc/src/vec.rs", Std, "alloc/src/vec.rs"),
            ("/rust/deps/gimli-0.32.3/src/read.rs", Dependency, "gimli/src/read.rs"),
            ("/h/registry/src/i-19/sha-1-0.1.0-rc.2/src/a.rs", Dependency, "sha-1/src/a.rs"),
            ("/h/registry/src/i-19/fnv-1.0.7/lib.rs", Dependency, "fnv/lib.rs"),
            ("/usr/share/cargo/registry/memchr-2.5.0/src/a.rs", Dependency, "memchr/src/a.rs"),
            ("tokio-util-0.7.1/src/a.rs", Dependency, "tokio-util/src/a.rs"),
            ("/home/me/svc/vendor/tokio/src/a.rs", Dependency, "tokio/src/a.rs"),
            ("/build/svc-1.0-vendor.tar.gz/mio/src/a.rs", Dependency, "mio/src/a.rs"),
            ("/h/git/checkouts/my-dep-0a1b/77/src/c.rs", Dependency, "my-dep/src/c.rs"),
            ("/h/git/checkouts/ws-0a1b/77/crates/part/src/c.rs", Dependency, "part/src/c.rs"),
        ] {
            let found = SourcePath::of(path);
            assert_eq!((found.origin, &*found.with_package(Some("top"))), (origin, shown));
        }
    }

    #[test]
    fn a_file_stands_for_its_module() {
        let function = |path| SourcePath::of(path).any_function();
        assert_eq!(function("/r/rayon-core-1.12.1/src/sleep/mod.rs"), "rayon_core::sleep::_");
        assert_eq!(function("src/main.rs"), "crate::_");
    }

    #[test]
    fn an_installed_program_is_its_own_and_a_workspace_has_no_other() {
        let [main, other] = ["/r/fd-find-1.0.0/src/main.rs", "/r/ignore-0.4.1/src/walk.rs"];
        let package = InstalledPackage::find([other, main].into_iter(), "fd").unwrap();
        assert_eq!(
            [main, other].map(|it| package.shorten(it)),
            [Some("fd-find/src/main.rs".into()), None]
        );
        assert!(InstalledPackage::find([other].into_iter(), "ignore").is_some());
        assert!(
            InstalledPackage::find([other, main, "src/lib.rs"].into_iter(), "ignore").is_none()
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(512))]

        #[test]
        fn any_text_is_some_path(path in r"(/|src|vendor|git/checkouts|library/std|é-1\.2\.3|\.rs){0,12}") {
            prop_assert!(path.ends_with(SourcePath::of(&path).in_package));
        }
    }
}
