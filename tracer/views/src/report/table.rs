//! Columns that line up.

const GAP: &str = "  ";
const MIN_COLUMN_WIDTH: usize = 6;

pub struct Table<const N: usize> {
    rows: Vec<[String; N]>,
    left: [bool; N],
    widths: [usize; N],
}

impl<const N: usize> Table<N> {
    pub fn new(headers: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Self {
        let titles = headers.map(|header| header.trim_start_matches('<').to_owned());
        let rows: Vec<_> = std::iter::once(titles).chain(rows).collect();
        let widths = std::array::from_fn(|column| {
            rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
        });
        Self { rows, left: headers.map(|header| header.starts_with('<')), widths }
    }

    /// The table's lines, of which none is wider than `room`. The widest columns of text give way
    /// first.
    pub fn lines(&self, room: usize) -> impl Iterator<Item = String> {
        let mut widths = self.widths.map(|width| width.min(u16::MAX.into()));
        let excess = (widths.iter().sum::<usize>() + GAP.len() * (N - 1)).saturating_sub(room);
        for _ in 0..excess {
            let can_shrink =
                |column: &usize| self.left[*column] && widths[*column] > MIN_COLUMN_WIDTH;
            let Some(widest) = (0..N).filter(can_shrink).max_by_key(|&column| widths[column])
            else {
                break;
            };
            widths[widest] -= 1;
        }
        self.rows.iter().map(move |row| {
            let cell = |column: usize| {
                let (text, width) = (clip(&row[column], widths[column]), widths[column]);
                if self.left[column] {
                    format!("{text:<width$}")
                } else {
                    format!("{text:>width$}")
                }
            };
            clip((0..N).map(cell).collect::<Vec<_>>().join(GAP).trim_end(), room)
        })
    }
}

/// Cuts out the middle of a text, since a name ends with its function and a site with its line.
fn clip(text: &str, room: usize) -> String {
    let length = text.chars().count();
    if length <= room {
        return text.into();
    }
    let head = room / 3;
    let tail = room.saturating_sub(head + 1);
    text.chars().take(head).chain(['…']).chain(text.chars().skip(length - tail)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_gives_way_to_a_narrow_terminal_and_figures_do_not() {
        let row = ["1234567".into(), "svc::handlers::login at src/auth.rs:63".into()];
        let table = Table::new(["calls", "<site"], std::iter::once(row));
        assert_eq!(table.lines(30).last().unwrap(), "1234567  svc::ha…rc/auth.rs:63");
    }
}
