//! Columns that line up.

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

    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.rows.iter().map(|row| {
            let cell = |column: usize| {
                let (text, width) = (&row[column], self.widths[column].min(u16::MAX.into()));
                if self.left[column] {
                    format!("{text:<width$}")
                } else {
                    format!("{text:>width$}")
                }
            };
            (0..N).map(cell).collect::<Vec<_>>().join("  ").trim_end().to_owned()
        })
    }
}
