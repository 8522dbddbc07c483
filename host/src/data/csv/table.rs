//! Tells titles, headers and data apart, and collects the data.

use super::columns::Columns;
use crate::data::dataset::checked_size;
use crate::data::{FileProblem, MAX_CLASSES, Split};

/// A label and 2×2 pixels. Shorter rows above the data are titles.
const MIN_CELLS: usize = 5;

/// The rows read so far.
#[derive(Default)]
pub(super) struct Table {
    header: Vec<String>,
    columns: Option<Columns>,
    pixels: Vec<u8>,
    labels: Vec<u8>,
}

impl Table {
    /// Takes a row that does not end in empty cells, or says what is wrong with it.
    pub(super) fn add(&mut self, cells: &[&[u8]]) -> Result<(), String> {
        let Some(first) = cells.first() else { return Ok(()) };
        let filled = cells.iter().filter(|cell| !cell.is_empty()).count();
        // A spreadsheet's #N/A starts a row as a comment does, but numbers follow it.
        if first.starts_with(b"#") && filled < MIN_CELLS {
            return Ok(());
        }
        let columns = match &mut self.columns {
            Some(columns) => columns,
            None if is_header(cells) => {
                self.header = names(cells);
                return Ok(());
            }
            None if filled < MIN_CELLS => return Ok(()),
            unknown => unknown.insert(Columns::infer(cells, &self.header)?),
        };
        // Files that were joined repeat their header.
        let label = cells.get(columns.label).and_then(|cell| number(cell));
        let last = cells.last().and_then(|cell| number(cell));
        let may_be_header = label.is_none() || last.is_none_or(|value| value > 255.0);
        if may_be_header && names(cells) == self.header {
            return Ok(());
        }
        columns.check(cells.len(), filled)?;
        checked_size(self.labels.len() + 1, columns.side(), columns.side())?;
        self.pixels.try_reserve(cells.len()).map_err(|_| "the images do not fit in memory")?;
        self.labels.push(byte(cells, columns.label, "label", (MAX_CLASSES - 1) as u8)?);
        for &column in &columns.pixels {
            self.pixels.push(byte(cells, column, "pixel", u8::MAX)?);
        }
        Ok(())
    }

    /// Whether `cells` could be a data row that was cut short.
    pub(super) fn could_begin_a_row(&self, cells: &[&[u8]]) -> bool {
        self.columns.as_ref().is_some_and(|columns| cells.len() < columns.needed)
            && cells.iter().all(|cell| number(cell).is_some())
    }

    pub(super) fn finish(self) -> Result<Split, FileProblem> {
        let Some(side) = self.columns.as_ref().map(Columns::side) else {
            return Err(FileProblem::Format("no row holds a label and pixels".to_owned()));
        };
        Split::new(side, side, self.pixels, self.labels)
            .map_err(|error| FileProblem::Format(error.to_string()))
    }
}

fn byte(cells: &[&[u8]], column: usize, what: &str, top: u8) -> Result<u8, String> {
    let cell = cells[column];
    let whole = number(cell).filter(|&value| value == f64::from(value as u8));
    whole.map(|value| value as u8).filter(|&value| value <= top).ok_or_else(|| {
        let (column, shown) = (column + 1, String::from_utf8_lossy(&cell[..cell.len().min(24)]));
        format!("column {column} holds {shown:?}, but a {what} is a whole number from 0 to {top}")
    })
}

/// A cell's value: `7`, `7.0`, `7,0` or `7e+00`.
fn number(cell: &[u8]) -> Option<f64> {
    if (1..=3).contains(&cell.len()) && cell.iter().all(u8::is_ascii_digit) {
        return Some(cell.iter().fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0')).into());
    }
    str::from_utf8(cell).ok()?.replace(',', ".").parse().ok()
}

/// Whether a row names columns: mostly words, or the numbering that pandas writes. A data row with
/// a slip in it is neither, so it is reported rather than lost.
fn is_header(cells: &[&[u8]]) -> bool {
    let values: Vec<_> = cells.iter().filter(|c| !c.is_empty()).map(|cell| number(cell)).collect();
    if values.len() < MIN_CELLS {
        return false;
    }
    let words = values.iter().filter(|value| value.is_none()).count();
    let counts_up = values.windows(2).all(|pair| match pair {
        [Some(a), Some(b)] => a + 1.0 == *b,
        _ => true,
    });
    // Pixels too could count up, but neither past 255 nor beside a word.
    2 * words > values.len() || (counts_up && (words > 0 || values.len() > 257))
}

fn names(cells: &[&[u8]]) -> Vec<String> {
    let name = |cell| String::from_utf8_lossy(cell).trim_start_matches(['#', ' ']).to_lowercase();
    cells.iter().map(|cell| name(cell)).collect()
}
