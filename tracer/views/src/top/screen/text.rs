//! Styles, figures and columns. Only the terminal's own foreground and three of its basic colours
//! are used, and no meaning rests on colour alone, so any background will do.

use ratatui::style::Style;
use tracer_record::{Nanos, units};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::report::table::Table;
use crate::top::SECOND;
use crate::top::feed::Mode;

pub type Line = ratatui::text::Line<'static>;
pub type Span = ratatui::text::Span<'static>;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dim();
pub const INVERSE: Style = Style::new().reversed();
pub const ALARM: Style = Style::new().red().bold();
pub const UNKNOWN: &str = "-";

pub fn style_of(mode: Mode) -> Style {
    match mode {
        Mode::Running => PLAIN.green(),
        Mode::Runnable => PLAIN.magenta(),
        Mode::Contending => PLAIN.red(),
        Mode::Blocked => FAINT,
    }
}

pub fn width(text: &str) -> usize {
    text.width()
}

/// Cuts `text` to at most `room` columns, with an ellipsis if any is cut.
pub fn clip(text: &str, room: usize) -> String {
    if text.width() <= room {
        return text.into();
    }
    let mut clipped = String::new();
    let mut used = 0;
    for letter in text.chars() {
        used += letter.width().unwrap_or(0);
        // The last column is for the ellipsis.
        if used >= room {
            break;
        }
        clipped.push(letter);
    }
    if room > 0 {
        clipped.push('…');
    }
    clipped
}

/// Cuts the start instead, for a path, whose end says the most.
pub fn clip_start(text: &str, room: usize) -> String {
    let reversed = |text: &str| text.chars().rev().collect::<String>();
    reversed(&clip(&reversed(text), room))
}

/// Cuts or fills `text` to exactly `room` columns.
pub fn pad(text: &str, room: usize) -> String {
    let text = clip(text, room);
    format!("{text}{}", " ".repeat(room.saturating_sub(text.width())))
}

/// Breaks at spaces. Lines after the first are indented to match `lead`.
pub fn wrap(lead: &str, text: &str, room: usize, style: Style) -> Vec<Line> {
    let mut lines = vec![String::new()];
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.is_empty() => line.push_str(word),
            Some(line) if lead.width() + line.width() + 1 + word.width() <= room => {
                line.extend([" ", word])
            }
            _ => lines.push(word.into()),
        }
    }
    let leads = std::iter::once(lead.to_owned()).chain(std::iter::repeat(pad("", lead.width())));
    leads
        .zip(lines)
        .map(|(lead, line)| Line::from(vec![Span::styled(lead, BOLD), Span::styled(line, style)]))
        .collect()
}

/// A bar of one column. Anything more than nothing shows.
pub fn bar(part: u64, whole: u64) -> char {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let eighths = (16 * u128::from(part) / u128::from(whole.max(1))).div_ceil(2);
    if part == 0 { ' ' } else { BARS[eighths.clamp(1, 8) as usize - 1] }
}

pub fn sparkline(values: &[u64]) -> String {
    let most = values.iter().copied().max().unwrap_or(0);
    values.iter().map(|&value| bar(value, most)).collect()
}

/// Writes a number in five columns at most: `0.3`, `812`, `12.4k`.
pub fn figure(value: f64) -> String {
    match value {
        0.0 => "0".into(),
        ..0.05 => "<0.1".into(),
        ..0.95 => format!("{value:.1}"),
        ..9999.5 => format!("{value:.0}"),
        ..99_950.0 => format!("{:.1}k", value / 1e3),
        ..999_500.0 => format!("{:.0}k", value / 1e3),
        ..99_950_000.0 => format!("{:.1}M", value / 1e6),
        _ => format!("{:.0}M", value / 1e6),
    }
}

/// As the report lays it out. With no rows it has no lines.
pub fn table<const N: usize>(
    headers: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    room: usize,
) -> Vec<Line> {
    let mut lines: Vec<_> = Table::new(headers, rows).lines(room).collect();
    let header = Line::styled(pad(&lines.remove(0).to_uppercase(), room), BOLD.underlined());
    let header = (!lines.is_empty()).then_some(header);
    header.into_iter().chain(lines.iter().map(|line| Line::from(clip(line, room)))).collect()
}

pub fn or_unknown(text: Option<impl ToString>) -> String {
    text.map_or_else(|| UNKNOWN.into(), |text| text.to_string())
}

pub fn duration(time: Nanos) -> String {
    units::Span(time).to_string()
}

/// A time in the trace, with as many places as tell apart two that are `precision` apart.
pub fn moment(ts: Nanos, precision: Nanos) -> String {
    match 9u32.saturating_sub(precision.max(1).ilog10()) {
        0 => format!("{} s", ts / SECOND),
        places => {
            let fraction = ts % SECOND / 10u64.pow(9 - places);
            format!("{}.{fraction:0places$} s", ts / SECOND, places = places as usize)
        }
    }
}

/// A rule with a title, as in `── title ─────`.
pub fn rule(title: &str, room: usize) -> Line {
    let rest = "─".repeat(room.saturating_sub(title.width() + 4));
    Line::from(vec![
        Span::styled("── ", FAINT),
        Span::styled(title.to_owned(), BOLD),
        Span::styled(format!(" {rest}"), FAINT),
    ])
}

/// Joins as many of `parts` as fit.
pub fn as_many_as_fit(parts: impl IntoIterator<Item = Vec<Span>>, room: usize) -> Line {
    let mut line = Line::default();
    for part in parts {
        let gap = if line.spans.is_empty() { "" } else { "  " };
        if !gap.is_empty()
            && line.width() + gap.len() + part.iter().map(Span::width).sum::<usize>() > room
        {
            break;
        }
        line.extend(std::iter::once(Span::raw(gap)).chain(part));
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_fitted_by_its_width_on_the_screen() {
        assert_eq!([pad("線程線程", 6), pad("ab", 3), pad("ab", 0)], ["線程… ", "ab ", ""]);
        assert_eq!(
            [0.0, 0.01, 0.3, 812.4, 12_440.0, 2.5e6].map(figure),
            ["0", "<0.1", "0.3", "812", "12.4k", "2.5M"]
        );
        assert_eq!(
            [SECOND, 20_000_000, 1].map(|step| moment(1_023_000_004, step)),
            ["1 s", "1.02 s", "1.023000004 s"]
        );
        assert_eq!(sparkline(&[0, 1, 500, 1000]), " ▁▄█");
    }
}
