//! Tables of fixed widths, so that each row can be printed as soon as it is measured.

/// A heading and a width. A negative width aligns to the left.
pub type Column = (&'static str, isize);

pub struct Table<'a>(pub &'a [Column]);

impl Table<'_> {
    pub fn heading(&self) -> String {
        self.row(&self.0.iter().map(|(title, _)| (*title).to_owned()).collect::<Vec<_>>())
    }

    pub fn row(&self, cells: &[String]) -> String {
        let pad = |(cell, &(_, width)): (&String, &Column)| match width.unsigned_abs() {
            size if width < 0 => format!("{cell:<size$}"),
            size => format!("{cell:>size$}"),
        };
        let padded: Vec<_> = cells.iter().zip(self.0).map(pad).collect();
        padded.join("  ").trim_end().to_owned()
    }
}

/// A figure with at least three significant digits.
pub fn figure(value: f64) -> String {
    let decimals = if value.is_normal() { 2.0 - value.abs().log10().floor() } else { 0.0 };
    format!("{value:.*}", decimals.clamp(0.0, 6.0) as usize)
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

pub fn scientific(value: f64) -> String {
    format!("{value:.1e}")
}

/// A dash for a figure that was not measured.
pub fn or_dash<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| "-".to_owned(), show)
}

/// Sizes joined as in `64x128x32`.
pub fn sizes<T: ToString>(sizes: &[T]) -> String {
    sizes.iter().map(T::to_string).collect::<Vec<_>>().join("x")
}
