//! Which column holds the label, and which the pixels.

const LABEL_NAMES: [&str; 6] = ["label", "labels", "class", "target", "digit", "y"];
/// What tools call a column that only numbers the rows.
const INDEX_NAMES: [&str; 4] = ["", "id", "index", "unnamed: 0"];

pub(super) struct Columns {
    pub(super) label: usize,
    /// In the order of the image.
    pub(super) pixels: Vec<usize>,
    /// The cells of a row up to the last that is read.
    pub(super) needed: usize,
    /// The columns that a header names, if there is one.
    named: Option<usize>,
}

impl Columns {
    /// Goes by the header if it fits the first data row, and otherwise by that row alone.
    pub(super) fn infer(cells: &[&[u8]], header: &[String]) -> Result<Self, String> {
        let named = (header.len() >= cells.len()).then_some(header.len());
        let (label, pixels) = match named {
            Some(_) => by_names(header),
            None => {
                let mut filled = (0..cells.len()).filter(|&column| !cells[column].is_empty());
                (filled.next().unwrap_or(0), filled.collect())
            }
        };
        if is_square(pixels.len()) {
            let needed = pixels.iter().fold(label, |last, &column| last.max(column)) + 1;
            return Ok(Self { label, pixels, needed, named });
        }
        let values = pixels.len() + 1;
        let hint = match cells.iter().position(|cell| cell.is_empty()) {
            Some(column) => format!("; column {} is empty", column + 1),
            None if is_square(values) => "; a pixel or the label is missing".to_owned(),
            None => String::new(),
        };
        Err(format!("{values} values are not a label and a square image, such as 1 + 784{hint}"))
    }

    pub(super) fn side(&self) -> usize {
        self.pixels.len().isqrt()
    }

    /// Checks a row of `len` cells, of which `filled` are not empty.
    pub(super) fn check(&self, len: usize, filled: usize) -> Result<(), String> {
        let expected = self.named.unwrap_or(self.pixels.len() + 1);
        let too_many = if self.named.is_some() { len } else { filled } > expected;
        if too_many || len < self.needed {
            return Err(format!("expected {expected} values, but found {filled}"));
        }
        Ok(())
    }
}

/// The label's column and the pixels'. Numbered names, such as `pixel7` or `1x8`, mark the pixels
/// and give their order; other columns are then left out.
fn by_names(header: &[String]) -> (usize, Vec<usize>) {
    let name = |column: usize| header[column].as_str();
    let mut columns: Vec<_> =
        (0..header.len()).filter(|&c| !INDEX_NAMES.contains(&name(c))).collect();
    let numbers = |column: usize| -> Vec<u64> {
        name(column).split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse().ok()).collect()
    };
    let worded: Vec<_> = columns.iter().copied().filter(|&c| numbers(c).is_empty()).collect();
    let named = LABEL_NAMES.iter().find_map(|label| worded.iter().find(|&&c| name(c) == *label));
    let label = *named.or(worded.first()).or(columns.first()).unwrap_or(&0);
    columns.retain(|&column| column != label);

    let mut numbered: Vec<_> =
        columns.iter().copied().filter(|&c| !numbers(c).is_empty()).collect();
    if numbered.len() < worded.len() || !is_square(numbered.len()) {
        return (label, columns);
    }
    // Names such as `x3y0` put the faster axis first, and are in order as they are.
    if !numbered.is_sorted_by_key(|&column| numbers(column).into_iter().rev().collect::<Vec<_>>()) {
        numbered.sort_by_cached_key(|&column| numbers(column));
    }
    (label, numbered)
}

fn is_square(count: usize) -> bool {
    count > 0 && count.isqrt().pow(2) == count
}
