//! What the names of functions and files say, and how to write them for people.

/// The most bytes of a name. A longer one is cut, after it has been shortened.
const MAX_NAME_BYTES: usize = 120;

/// These are never the user's own, even in a binary that has none of their paths in it.
const KNOWN_CRATES: [&str; 26] = [
    "std",
    "core",
    "alloc",
    "test",
    "hashbrown",
    "compiler_builtins",
    "__rustc",
    "libc",
    "tokio",
    "mio",
    "futures_util",
    "futures_core",
    "futures_executor",
    "futures_task",
    "async_task",
    "rayon",
    "rayon_core",
    "tracing",
    "tracing_futures",
    "tower",
    "tower_http",
    "tower_service",
    "hyper",
    "hyper_util",
    "axum",
    "axum_core",
];

/// Whether a crate is someone else's. `dependencies` are those whose paths its binary has.
pub fn is_foreign_crate(name: &str, dependencies: &[String]) -> bool {
    KNOWN_CRATES.contains(&name) || dependencies.iter().any(|dependency| dependency == name)
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn is_libc(path: &str) -> bool {
    ["libc.so", "libc-2.", "libpthread", "ld-musl-"]
        .iter()
        .any(|prefix| file_name(path).starts_with(prefix))
}

/// Whether a module is a library that came with the machine, or the vDSO.
pub fn is_system_library(path: &str) -> bool {
    let is_library = ["/usr/lib", "/lib"].iter().any(|folder| path.starts_with(folder))
        && file_name(path).contains(".so");
    is_library || is_libc(path) || path.starts_with('[')
}

/// A symbol calls the body of an async function a closure. Only its name in DWARF says what it is.
pub fn mark_async(symbol: String, dwarf_name: &str) -> String {
    let dwarf_name = without_generics(dwarf_name).unwrap_or_default();
    let last =
        dwarf_name.rsplit_once("::{").map_or(dwarf_name.strip_prefix('{'), |(_, last)| Some(last));
    let Some((kind, _)) =
        last.filter(|last| last.starts_with("async_")).and_then(|last| last.split_once('}'))
    else {
        return symbol;
    };
    match symbol.rsplit_once("::{") {
        Some((parent, last))
            if last == "{closure}}" || (last.starts_with("closure#") && last.ends_with('}')) =>
        {
            format!("{parent}::{{{kind}}}")
        }
        _ => symbol,
    }
}

/// A function's name for people: `svc::login (async)` for `svc::login<T>::{async_fn#0}`, and
/// `a::Log::drop` for `<a::Log<W> as Drop>::drop`.
pub fn short_name(function: &str) -> String {
    let Some(path) = without_generics(function) else { return cut(function.into()) };
    let (anonymous, named): (Vec<_>, Vec<_>) =
        path.split("::").filter(|part| !part.is_empty()).partition(|part| part.starts_with('{'));
    let has = |word: &str| anonymous.iter().any(|part| part.contains(word));
    let kind = if has("async_") {
        "async"
    } else if has("closure") {
        "closure"
    } else {
        ""
    };
    cut(match (named.join("::"), kind) {
        (name, "") if name.is_empty() => path,
        (name, "") => name,
        (name, kind) if name.is_empty() => format!("({kind})"),
        (name, kind) => format!("{name} ({kind})"),
    })
}

fn cut(mut name: String) -> String {
    if name.len() > MAX_NAME_BYTES {
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        name.push_str("...");
    }
    name
}

/// The function's path alone, for comparing with those that are known: `a::Log::drop`.
pub fn plain_path(function: &str) -> String {
    let path = without_generics(function).unwrap_or_default();
    let parts = path.split("::").filter(|part| !part.is_empty() && !part.starts_with('{'));
    parts.collect::<Vec<_>>().join("::")
}

/// The first of the arguments that follow a generic's opening bracket: `A<B, C>` of `A<B, C>, D>`.
pub fn first_argument(arguments: &str) -> &str {
    let is_past =
        |&(at, depth): &(usize, i32)| depth < 0 || (depth == 0 && arguments[at..].starts_with(','));
    depths(arguments).find(is_past).map_or(arguments, |(at, _)| &arguments[..at])
}

/// The crates that a Rust function belongs to: that of its path, or those of its type and its trait.
pub fn crates_of(function: &str) -> impl Iterator<Item = &str> {
    let (of_type, of_trait) = match Qualified::of(function) {
        Some(qualified) => (qualified.owner, qualified.of_trait),
        None => (function, None),
    };
    [Some(of_type), of_trait].into_iter().flatten().filter_map(|path| {
        let (name, _) = bare_type(path).split_once("::")?;
        name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_').then_some(name)
    })
}

/// The closures among a function's generic arguments, as v0 mangling spells them: `svc::run::{closure#0}`.
pub fn closures_in(function: &str) -> impl Iterator<Item = &str> {
    let arguments = function.split_once('<').map_or("", |(_, arguments)| arguments);
    let paths = arguments.split(['<', '>', ',', ' ', '&', '(', ')']);
    paths.filter(|path| path.contains("::{closure#") && !path.starts_with(':'))
}

fn bare_type(name: &str) -> &str {
    name.trim_start_matches(['&', '*', '<'])
        .trim_start_matches("mut ")
        .trim_start_matches("const ")
        .trim_start_matches("dyn ")
}

/// `<owner as of_trait>rest`, or `<owner>rest`.
struct Qualified<'a> {
    owner: &'a str,
    of_trait: Option<&'a str>,
    rest: &'a str,
}

impl<'a> Qualified<'a> {
    fn of(function: &'a str) -> Option<Self> {
        let inside = function.strip_prefix('<')?;
        let (end, _) = depths(inside).find(|&(_, depth)| depth < 0)?;
        let is_as = |&(at, depth): &(usize, i32)| depth == 0 && inside[at..].starts_with(" as ");
        let split = depths(&inside[..end]).find(is_as).map(|(at, _)| at);
        let of_trait = split.and_then(|at| inside.get(at + " as ".len()..end));
        Some(Self { owner: &inside[..split.unwrap_or(end)], of_trait, rest: &inside[end + 1..] })
    }
}

/// Each character's place, and how many angle brackets are open after it.
fn depths(text: &str) -> impl Iterator<Item = (usize, i32)> {
    text.char_indices().scan(0, move |depth, (at, letter)| {
        match letter {
            '<' => *depth += 1,
            '>' if !text[..at].ends_with('-') => *depth -= 1,
            _ => {}
        }
        Some((at, *depth))
    })
}

/// A function's name without its generics, or `None` where the brackets do not pair up, as in C++'s
/// `operator<`.
fn without_generics(function: &str) -> Option<String> {
    let path = match Qualified::of(function) {
        // A type without a path, such as `T` or `u32`, says less than the trait does.
        Some(Qualified { owner, of_trait: Some(of_trait), rest })
            if crates_of(owner).next().is_none() =>
        {
            format!("{of_trait}{rest}")
        }
        Some(Qualified { owner, rest, .. }) => format!("{}{rest}", bare_type(owner)),
        None => function.into(),
    };
    let (mut short, mut before) = (String::new(), 0);
    for ((_, depth), letter) in depths(&path).zip(path.chars()) {
        if depth == 0 && before == 0 {
            short.push(letter);
        }
        before = depth;
    }
    (before == 0).then_some(short)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_are_short_in_both_manglings() {
        for (full, short) in [
            ("svc::login::{async_fn#0}", "svc::login (async)"),
            ("svc::main::{{closure}}::{{closure}}", "svc::main (closure)"),
            ("<svc::Log<alloc::vec::Vec<u8>> as core::ops::drop::Drop>::drop", "svc::Log::drop"),
            (
                "<std::sys::sync::mutex::futex::Mutex>::lock_contended",
                "std::sys::sync::mutex::futex::Mutex::lock_contended",
            ),
            ("<&T as core::fmt::Debug>::fmt", "core::fmt::Debug::fmt"),
            (
                "core::ptr::drop_in_place::<fn(u8) -> alloc::vec::Vec<u8>>",
                "core::ptr::drop_in_place",
            ),
            ("svc::{impl#3}::get<u32>", "svc::get"),
            ("{async_fn#0}<T>", "(async)"),
            ("Tree::operator<", "Tree::operator<"),
            ("main", "main"),
        ] {
            assert_eq!(short_name(full), short);
        }
    }

    #[test]
    fn a_method_belongs_to_its_type_and_to_its_trait() {
        let crates = |function| crates_of(function).collect::<Vec<_>>();
        assert_eq!(
            crates("<&mut alloc::vec::Vec<svc::Row> as svc::Encode>::encode"),
            ["alloc", "svc"]
        );
        assert_eq!(crates("tokio::task::spawn::<svc::run::{closure#0}>"), ["tokio"]);
        assert_eq!(crates("push<svc::Row>"), [""; 0]);
    }

    #[test]
    fn only_a_closure_that_dwarf_calls_async_is_marked() {
        assert_eq!(
            mark_async("svc::login::{{closure}}".into(), "{async_fn#0}<a::{closure#0}>"),
            "svc::login::{async_fn#0}"
        );
        assert_eq!(
            mark_async("svc::main::{closure#1}".into(), "{closure#1}"),
            "svc::main::{closure#1}"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(512))]

        #[test]
        fn any_name_has_a_short_one(name in "([<>{}&é-]|::| as |a){0,30}") {
            prop_assert!(short_name(&name).len() <= name.len() + " (closure)".len());
            prop_assert!(crates_of(&name).count() <= 2);
        }
    }
}
