//! The differences from strace that `docs/strace.md` lists.
//!
//! Each excuses one value in a line. All that comes before and after it must still be the same.

use super::constants::{
    NO_HEADERS, has_headers, is_unknown_to_strace, parse_number, value_in_the_kernel,
};
use crate::support::skip;

const DECODED_FAMILIES: [&str; 4] = ["AF_UNIX", "AF_INET", "AF_INET6", "AF_NETLINK"];

pub fn but_for_known_gaps(theirs: &str, ours: &str) -> bool {
    if theirs == ours {
        return true;
    }
    // strace 6.1 leaves out the bar between flags that have no name and the mode.
    if ["semget(", "msgget(", "shmget("].iter().any(|call| ours.starts_with(call)) {
        return theirs.replace('|', "") == ours.replace('|', "");
    }
    let (theirs, ours) = (tokens(theirs), tokens(ours));
    let (mut theirs, mut ours) = (&theirs[..], &ours[..]);
    loop {
        if let Some(family) = undecoded_address(ours)
            && theirs.starts_with(&["{", "sa_family", "=", family, ","])
        {
            theirs = after_struct(theirs);
            ours = after_struct(ours);
        }
        match (theirs.first(), ours.first()) {
            (None, None) => return true,
            (Some(their), Some(our)) if their == our || differ_by_new_names(their, our) => {}
            _ => return false,
        }
        theirs = &theirs[1..];
        ours = &ours[1..];
    }
}

/// A token is a quoted string, a value such as `A|B|0x8` or `0x8 /* X_??? */`, or one other character.
fn tokens(mut line: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while !line.is_empty() {
        let len = if line.starts_with('"') { string_len(line) } else { value_len(line).max(1) };
        tokens.push(&line[..len]);
        line = &line[len..];
    }
    tokens
}

fn string_len(text: &str) -> usize {
    let mut len = 1;
    while len < text.len() && text.as_bytes()[len] != b'"' {
        len += if text.as_bytes()[len] == b'\\' { 2 } else { 1 };
    }
    text.len().min(len + 1)
}

fn value_len(text: &str) -> usize {
    let is_part = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '|';
    let len = text.find(|c| !is_part(c)).unwrap_or(text.len());
    let rest = &text[len..];
    // The value goes on past a shift, as in `4<<MAP_HUGE_SHIFT`, and past the comment on a nameless number.
    let joint = match rest.strip_prefix(" /* ").and_then(|rest| rest.split_once(" */")) {
        Some((words, _)) if words.ends_with("???") => " /* ".len() + words.len() + " */".len(),
        _ if rest.starts_with("<<") => "<<".len(),
        _ => 0,
    };
    if len == 0 || joint == 0 { len } else { len + joint + value_len(&rest[joint..]) }
}

/// The family, if `tokens` begin with an address of a kind that we show as bytes.
fn undecoded_address<'a>(tokens: &[&'a str]) -> Option<&'a str> {
    match tokens {
        ["{", "sa_family", "=", family, ",", " ", "sa_data", "=", _, "}", ..]
            if !DECODED_FAMILIES.contains(family) =>
        {
            Some(family)
        }
        _ => None,
    }
}

/// What follows the struct with which `tokens` begin.
fn after_struct<'a, 'b>(tokens: &'a [&'b str]) -> &'a [&'b str] {
    let mut depth = 0;
    for (index, &token) in tokens.iter().enumerate() {
        depth += i32::from(token == "{") - i32::from(token == "}");
        if depth == 0 {
            return &tokens[index + 1..];
        }
    }
    &[]
}

/// Whether `ours` is `theirs` once each name that strace lacks is replaced by the kernel's value for it.
/// So `A|NEW` matches `A|0x8` only if the kernel's headers say that `NEW` is 8.
fn differ_by_new_names(theirs: &str, ours: &str) -> bool {
    let (their_names, their_bits) = names_and_bits(theirs);
    let (our_names, mut our_bits) = names_and_bits(ours);
    let (new, old): (Vec<_>, Vec<_>) =
        our_names.into_iter().partition(|name| is_unknown_to_strace(name));
    if new.is_empty() || old != their_names {
        return false;
    }
    if !has_headers() {
        skip(NO_HEADERS);
        return true;
    }
    for name in new {
        let Some(value) = value_in_the_kernel(name) else { return false };
        our_bits |= value;
    }
    our_bits == their_bits
}

/// Splits `A|B|0x8` into its names and its number.
fn names_and_bits(value: &str) -> (Vec<&str>, u64) {
    let (mut names, mut bits) = (Vec::new(), 0);
    for part in value.split('|') {
        let part = part.split_once(" /* ").map_or(part, |(number, _comment)| number);
        match parse_number(part) {
            Some(number) => bits |= number,
            None => names.push(part),
        }
    }
    (names, bits)
}

#[test]
fn a_new_constant_excuses_only_itself_and_only_if_it_is_right() {
    require!(tool "strace");
    require!(has_headers(), NO_HEADERS);
    let theirs = "madvise(0x1000, 4096, 0x66 /* MADV_??? */) = 0";
    let is_new = is_unknown_to_strace("MADV_GUARD_INSTALL");
    assert_eq!(but_for_known_gaps(theirs, "madvise(0x1000, 4096, MADV_GUARD_INSTALL) = 0"), is_new);
    for wrong in [
        "madvise(0x1000, 4096, MADV_GAURD_INSTALL) = 0",
        "madvise(0x1000, 4096, MADV_GUARD_REMOVE) = 0",
        "madvise(0x1000, 8192, MADV_GUARD_INSTALL) = 0",
        "madvise(0x1000, 4096, MADV_GUARD_INSTALL) = 1",
    ] {
        assert!(!but_for_known_gaps(theirs, wrong), "{wrong}");
    }
}

#[test]
fn an_address_excuses_only_itself() {
    require!(tool "strace");
    let theirs = "bind(3, {sa_family=AF_IPX, sipx_port=htons(1), sipx_node={1}}, 16) = 0";
    let ours = r#"bind(3, {sa_family=AF_IPX, sa_data="}\""}, 16) = 0"#;
    assert!(but_for_known_gaps(theirs, ours));
    assert!(!but_for_known_gaps(theirs, &ours.replace("16", "17")));
    assert!(!but_for_known_gaps(&theirs.replace("IPX", "INET"), &ours.replace("IPX", "INET")));
}
