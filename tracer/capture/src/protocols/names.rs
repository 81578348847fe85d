//! Spells the name of a request, so that it has no value in it.

const MAX_SEGMENTS: usize = 6;
const MAX_WORD_BYTES: usize = 48;

/// Appends `target` without its host and its query, and with `*` for each segment that may be an id.
pub fn route(target: &str, name: &mut String) {
    let path = target.split(['?', '#', ';']).next().unwrap_or_default();
    let path = match (!path.starts_with('/')).then(|| path.split_once("://")).flatten() {
        Some((_, rest)) => rest.find('/').map_or("/", |at| &rest[at..]),
        None => path,
    };
    let Some(path) = path.strip_prefix('/') else { return name.push('*') };
    for (index, segment) in path.split('/').take(MAX_SEGMENTS + 1).enumerate() {
        name.push('/');
        name.push_str(if index < MAX_SEGMENTS && is_word(segment) { segment } else { "*" });
    }
}

/// A word may end in a short number, as `v2` and `oauth2` do.
fn is_word(segment: &str) -> bool {
    let is_part = |part: &str| {
        let stem = part.trim_end_matches(|it: char| it.is_ascii_digit());
        let is_version = stem.len() == 1 && stem.starts_with('v');
        stem.bytes().all(|byte| byte.is_ascii_alphabetic())
            && (part.len() == stem.len()
                || (part.len() == stem.len() + 1 && (is_version || !is_hex(stem))))
    };
    // A token of letters alone changes case far more often than a name does.
    let capitals = segment.bytes().filter(u8::is_ascii_uppercase).count();
    let is_token = segment.len() >= 8 && (is_hex(segment) || 3 * capitals > segment.len());
    segment.len() <= MAX_WORD_BYTES && !is_token && segment.split(['-', '_', '.']).all(is_part)
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Appends the first word of `text` in capitals, if it is among `known`.
pub fn command(text: &[u8], known: &str, name: &mut String) -> bool {
    let word = text
        .trim_ascii_start()
        .split(|byte| !byte.is_ascii_alphabetic())
        .next()
        .unwrap_or_default();
    let found = known.split(' ').find(|it| it.as_bytes().eq_ignore_ascii_case(word));
    found.map(|it| name.push_str(it)).is_some()
}
