//! Reading JSON for a claim.
//!
//! A claim such as "no lock is contended" would hold of a report with no list of locks. So each of
//! these functions panics if what it is asked for is missing or has another type. `Claims::check`
//! turns that panic into a claim that fails.

use std::ops::Range;

use serde_json::Value;

#[track_caller]
fn expect<T>(found: Option<T>, kind: &str, value: &Value) -> T {
    match found {
        Some(found) => found,
        None => panic!("{value} in place of {kind}"),
    }
}

#[track_caller]
pub fn first<'a>(values: impl IntoIterator<Item = &'a Value>) -> &'a Value {
    expect(values.into_iter().next(), "an entry", &Value::Null)
}

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    expect(value.as_array().map(Vec::as_slice), "a list", value)
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    expect(value.as_str(), "a string", value)
}

#[track_caller]
pub fn flag(value: &Value) -> bool {
    expect(value.as_bool(), "true or false", value)
}

#[track_caller]
pub fn num(value: &Value) -> f64 {
    expect(value.as_f64(), "a number", value)
}

/// A number, or an address written as `"0x..."`.
#[track_caller]
pub fn int(value: &Value) -> u64 {
    let address = || u64::from_str_radix(value.as_str()?.strip_prefix("0x")?, 16).ok();
    expect(value.as_u64().or_else(address), "an integer", value)
}

/// `start..end`, or `NAME_start..NAME_end` for a `prefix` of `NAME_`.
#[track_caller]
pub fn range(value: &Value, prefix: &str) -> Range<u64> {
    int(&value[format!("{prefix}start")])..int(&value[format!("{prefix}end")])
}

#[track_caller]
pub fn size(value: &Value) -> u64 {
    let range = range(value, "");
    range.end - range.start
}

/// Of one field of `values`, of which there must be some.
#[track_caller]
pub fn sum<'a>(values: impl IntoIterator<Item = &'a Value>, key: &str) -> f64 {
    let mut values = values.into_iter();
    let mut total = num(&first(&mut values)[key]);
    for value in values {
        total += num(&value[key]);
    }
    total
}

pub fn count<T>(values: impl IntoIterator<Item = T>, holds: impl FnMut(&T) -> bool) -> usize {
    values.into_iter().filter(holds).count()
}
