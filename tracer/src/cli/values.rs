//! Pids, times and sizes, as people type them.

use std::time::Duration;

use crate::record::Pid;
use crate::source::live::Target;

const SMALLEST_BUFFER: u64 = 4 << 10;
const LARGEST_BUFFER: u64 = 1 << 30;

#[derive(Clone)]
pub struct Pids(Vec<Pid>);

impl Pids {
    pub fn target(all: &[Self]) -> Target {
        Target::Attach(all.iter().flat_map(|pids| pids.0.clone()).collect())
    }
}

pub fn pids(text: &str) -> Result<Pids, String> {
    let words = text.split([',', ' ', '\t', '\n']).filter(|word| !word.is_empty());
    let pid = |word: &str| {
        word.parse::<i32>()
            .ok()
            .filter(|&pid| pid > 0)
            .map(|pid| pid as Pid)
            .ok_or(format!("'{word}' is not a pid"))
    };
    let pids = words.map(pid).collect::<Result<Vec<_>, _>>()?;
    if pids.is_empty() {
        Err("there is no pid here; is the program running?".into())
    } else {
        Ok(Pids(pids))
    }
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    parsed
        .or_else(|| humantime::parse_duration(text).ok())
        .ok_or_else(|| "write a time such as 500ms, 1.5s or 2m".into())
}

/// The kernel's rings come only in powers of two.
pub fn buffer_size(text: &str) -> Result<u32, String> {
    size(text).map(u32::next_power_of_two)
}

pub fn size(text: &str) -> Result<u32, String> {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = ["", "k", "m", "g"].iter().position(|&known| {
        unit.to_lowercase().trim_end_matches("ib").trim_end_matches('b') == known
    });
    let bytes = digits
        .parse::<u64>()
        .ok()
        .zip(shift)
        .and_then(|(number, shift)| number.checked_mul(1 << (10 * shift)));
    let bytes = bytes.filter(|bytes| (SMALLEST_BUFFER..=LARGEST_BUFFER).contains(bytes));
    bytes.map(|bytes| bytes as u32).ok_or_else(|| "write a size from 4K to 1G, such as 64M".into())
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
        assert!(["-1", "nan", "soon", ""].iter().all(|text| duration(text).is_err()));
        assert_eq!(pids("1,2 3\n4").unwrap().0, [1, 2, 3, 4]);
        assert!(["", "0", "x", "-1"].iter().all(|text| pids(text).is_err()));
    }
}
