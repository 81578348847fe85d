//! Pids, times and sizes, as people type them.

use std::time::Duration;

use tracer_record::Pid;
use tracer_record::escape::Escaped;

const SMALLEST_BUFFER: u64 = 4 << 10;
const LARGEST_BUFFER: u64 = 1 << 30;

#[derive(Clone)]
pub struct Pids(pub Vec<Pid>);

pub fn pids(text: &str) -> Result<Pids, String> {
    let words = text.split([',', ' ', '\t', '\n']).filter(|word| !word.is_empty());
    let pid = |word: &str| {
        word.parse::<i32>()
            .ok()
            .filter(|&pid| pid > 0)
            .map(|pid| pid as Pid)
            .ok_or(format!("'{}' is not a pid", Escaped(word.as_bytes())))
    };
    let pids = words.map(pid).collect::<Result<Vec<_>, _>>()?;
    if pids.is_empty() {
        Err("there is no pid here; is the program running?".into())
    } else {
        Ok(Pids(pids))
    }
}

/// A bare number is seconds. Units may be in either case, so `1M` is a minute.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    parsed
        .or_else(|| humantime::parse_duration(&with_whole_decimals(&text.to_lowercase())).ok())
        .ok_or_else(|| "write a time such as 500ms, 1.5s or 2m".into())
}

/// Makes `.5s` into `0.5s` and `5.s` into `5.0s`, since humantime wants a digit on each side.
fn with_whole_decimals(text: &str) -> String {
    let is_digit = |c: char| c.is_ascii_digit();
    let mut whole = String::new();
    for (index, c) in text.char_indices() {
        if c != '.' {
            whole.push(c);
            continue;
        }
        let digit_before = text[..index].ends_with(is_digit);
        let digit_after = text[index + 1..].starts_with(is_digit);
        whole.push_str(match (digit_before, digit_after) {
            (false, true) => "0.",
            (true, false) => ".0",
            _ => ".",
        });
    }
    whole
}

/// Parses the size of a buffer, and rounds it up: the kernel's rings come only in powers of two.
pub fn buffer_size(text: &str) -> Result<u32, String> {
    size(text).map(u32::next_power_of_two)
}

pub fn size(text: &str) -> Result<u32, String> {
    let bytes = bytes(text).filter(|bytes| (SMALLEST_BUFFER..=LARGEST_BUFFER).contains(bytes));
    bytes.map(|bytes| bytes as u32).ok_or_else(|| "write a size from 4K to 1G, such as 64M".into())
}

/// `64M`, `64 MB` and `64MiB` all count in 1024s.
pub fn bytes(text: &str) -> Option<u64> {
    scaled(text.to_lowercase().trim_end_matches("ib").trim_end_matches('b'), 1024.0)
}

/// Parses `12000`, `12_000`, `12,000` or `12k`.
pub fn count(text: &str) -> Result<u64, String> {
    // Any other comma may be meant as a decimal one.
    let is_in_thousands = text.split(',').skip(1).all(|group| group.len() == 3);
    let count =
        scaled(&text.to_lowercase().replace(['_', ','], ""), 1000.0).filter(|_| is_in_thousands);
    count.ok_or_else(|| "write a whole number, such as 1200 or 12k".into())
}

fn scaled(text: &str, step: f64) -> Option<u64> {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let power = ["", "k", "m", "g"].iter().position(|&known| unit.trim() == known)?;
    Some((digits.parse::<f64>().ok()? * step.powi(power as i32)).round() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_times_and_pids_are_read_as_people_type_them() {
        assert_eq!(
            ["16M", "3m", "64KiB", "4096"].map(buffer_size),
            [16 << 20, 4 << 20, 64 << 10, 4096].map(Ok)
        );
        assert!(
            ["0", "2G", "1T", "M", "-1", "99999999999999999999G"]
                .iter()
                .all(|text| buffer_size(text).is_err())
        );
        assert_eq!(
            ["1.5", "1.5s", "1500ms"].map(duration),
            [1500; 3].map(|millis| Ok(Duration::from_millis(millis)))
        );
        for (text, millis) in [
            ("1M", 60_000),
            ("1m", 60_000),
            ("1S", 1000),
            ("5MS", 5),
            ("1H", 3_600_000),
            (".5s", 500),
            ("2.s", 2000),
            (".5", 500),
            ("1m .5s", 60_500),
            ("1M30S", 90_000),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        assert!(
            ["-1", "nan", "soon", "", ".s", "1..5s"].iter().all(|text| duration(text).is_err())
        );
        assert_eq!(pids("1,2 3\n4").unwrap().0, [1, 2, 3, 4]);
        assert!(["", "0", "x", "-1"].iter().all(|text| pids(text).is_err()));
    }
}
