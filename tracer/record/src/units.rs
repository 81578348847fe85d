//! Sizes and durations as people read them.

use std::fmt;

use crate::Nanos;

/// `2 MiB`, `1.5 GiB`, `132 KiB`.
#[derive(Clone, Copy)]
pub struct Bytes(pub u64);

/// `850 ns`, `37.2 us`, `3.2 s`.
#[derive(Clone, Copy)]
pub struct Span(pub Nanos);

/// `1 thread`, `2 threads`.
#[derive(Clone, Copy)]
pub struct Count(pub u64, pub &'static str);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        scaled(f, self.0, 1024, &["B", "KiB", "MiB", "GiB", "TiB"])
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        scaled(f, self.0, 1000, &["ns", "us", "ms", "s"])
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.0, self.1, if self.0 == 1 { "" } else { "s" })
    }
}

/// Writes a value in the unit that suits it, with three figures at most and no `.0`.
fn scaled(f: &mut fmt::Formatter<'_>, value: u64, step: u128, units: &[&str]) -> fmt::Result {
    let power = (u128::from(value).checked_ilog(step).unwrap_or(0) as usize).min(units.len() - 1);
    let unit = step.pow(power as u32);
    let tenths = (u128::from(value) * 10 + unit / 2) / unit;
    let write = |out: &mut dyn fmt::Write| match tenths % 10 {
        tenth @ 1.. if tenths < 1000 => write!(out, "{}.{tenth} {}", tenths / 10, units[power]),
        _ => write!(out, "{} {}", (tenths + 5) / 10, units[power]),
    };
    if f.width().is_none() {
        return write(f);
    }
    let mut text = String::new();
    write(&mut text)?;
    f.pad(&text)
}

/// A part of a whole, as `12.3%`.
pub struct Share(pub u64, pub u64);

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1}%", 100.0 * self.0 as f64 / self.1.max(1) as f64)
    }
}

/// `read (58%)`, or only the name of a part that is as good as the whole.
pub fn with_share(name: &str, part: u64, whole: u64) -> String {
    match (100.0 * part as f64 / whole.max(1) as f64).round() {
        100.0.. => name.into(),
        percent => format!("{name} ({percent}%)"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn picks_a_unit_and_rounds() {
        let sizes = [0, 4096, 135_168, 2 << 20, 2_101_248, 3 << 29, u64::MAX]
            .map(|size| Bytes(size).to_string());
        assert_eq!(sizes, ["0 B", "4 KiB", "132 KiB", "2 MiB", "2 MiB", "1.5 GiB", "16777216 TiB"]);
        let spans = [850, 37_240, 194_600_000, 3_200_000_000].map(|span| Span(span).to_string());
        assert_eq!(spans, ["850 ns", "37.2 us", "195 ms", "3.2 s"]);
        assert_eq!(format!("{:>7}", Bytes(4096)), "  4 KiB");
    }
}
