//! CSV files of a label and a square image a row, as scripts and spreadsheets save them.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use csv::{ByteRecord, ReaderBuilder};

use super::dataset::checked_size;
use super::input::Input;
use super::{FileProblem, MAX_CLASSES, Split};

const MAX_ROW_BYTES: u64 = 8 << 20;
/// Bytes from which the separator is inferred.
const HEAD_BYTES: u64 = 1 << 18;
/// A label and 2×2 pixels. Shorter rows above the data are titles.
const MIN_CELLS: usize = 5;
const LABEL_NAMES: [&str; 6] = ["label", "labels", "class", "target", "digit", "y"];

pub(super) fn read(mut input: Input<'_>) -> Result<Split, FileProblem> {
    let mut text: Box<dyn Read> = match input.peek(2)?[..] {
        [0xff, 0xfe] => Box::new(Utf16::new(input, u16::from_le_bytes)),
        [0xfe, 0xff] => Box::new(Utf16::new(input, u16::from_be_bytes)),
        _ => Box::new(input),
    };
    let mut head = Vec::new();
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    if head.contains(&0) {
        return Err(FileProblem::Format("this is a binary file, not CSV".to_owned()));
    }
    let separator = separator(&head);
    let lines = Lines { text: Cursor::new(head).chain(text), after_return: false };
    let mut reader = ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(lines.chain(&b"\n"[..]).take(MAX_ROW_BYTES));

    let mut table = Table::default();
    let mut record = ByteRecord::new();
    loop {
        let more = reader.read_byte_record(&mut record).map_err(|e| match e.into_kind() {
            csv::ErrorKind::Io(error) => error.into(),
            other => FileProblem::Format(format!("{other:?}")),
        })?;
        // Every row ends in one newline, so the reader now stands on the line after it.
        let line = reader.position().line().saturating_sub(1).max(1);
        if reader.get_ref().limit() == 0 {
            return Err(FileProblem::TooLarge(format!("a row runs past {MAX_ROW_BYTES} bytes")));
        }
        reader.get_mut().set_limit(MAX_ROW_BYTES);
        if !more {
            return table.finish();
        }
        let mut cells: Vec<_> = record.iter().map(trim).collect();
        if separator == b' ' {
            cells.retain(|cell| !cell.is_empty());
        }
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        if let Err(reason) = table.add(&cells) {
            let short = table.layout.is_some_and(|layout| cells.len() < layout.end());
            let numeric = cells.iter().all(|cell| number(cell).is_some());
            let last = matches!(reader.read_byte_record(&mut ByteRecord::new()), Ok(false));
            return Err(if short && numeric && last {
                FileProblem::CutOff(format!("line {line}: {reason}"))
            } else {
                FileProblem::Line { line, reason }
            });
        }
    }
}

/// The byte that separates cells. A comma yields to the others, as it may be a decimal mark.
fn separator(head: &[u8]) -> u8 {
    let count = |wanted| head.iter().filter(|&&byte| byte == wanted).count();
    let counts = [b'\t', b';', b'|', b','].map(|byte| (byte, count(byte)));
    let most = counts.iter().map(|&(_, count)| count).max().unwrap_or(0);
    if count(b' ') > 16 * most {
        return b' ';
    }
    counts.into_iter().find(|&(_, count)| 2 * count > most).map_or(b',', |(byte, _)| byte)
}

/// Strips padding, and the quotes that padding hid from the parser.
fn trim(mut cell: &[u8]) -> &[u8] {
    const NO_BREAK_SPACE: [u8; 2] = [0xc2, 0xa0];
    loop {
        cell = match cell {
            [b' ' | b'\t' | b'"' | b'\'', rest @ ..] | [rest @ .., b' ' | b'\t' | b'"' | b'\''] => {
                rest
            }
            [a, b, rest @ ..] if [*a, *b] == NO_BREAK_SPACE => rest,
            [rest @ .., a, b] if [*a, *b] == NO_BREAK_SPACE => rest,
            _ => return cell,
        };
    }
}

/// A cell's value: `7`, `7.0`, `7,0` or `7e+00`.
fn number(cell: &[u8]) -> Option<f64> {
    if (1..=3).contains(&cell.len()) && cell.iter().all(u8::is_ascii_digit) {
        return Some(cell.iter().fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0')).into());
    }
    str::from_utf8(cell).ok()?.replace(',', ".").parse().ok()
}

/// Which columns hold what.
#[derive(Clone, Copy)]
struct Layout {
    /// Leading columns to ignore: empty ones, or an index.
    skip: usize,
    label: usize,
    side: usize,
}

impl Layout {
    fn end(self) -> usize {
        self.skip + 1 + self.side * self.side
    }

    /// Infers the layout from the first data row and the header above it, if any.
    fn infer(cells: &[&[u8]], header: &[String]) -> Result<Self, String> {
        let header = if header.len() >= cells.len() { header } else { &[] };
        let is_index = |name: &str| matches!(name, "" | "id" | "index" | "unnamed: 0");
        let skip = match header {
            [] => cells.iter().take_while(|cell| cell.is_empty()).count(),
            names => names.iter().take_while(|name| is_index(name)).count(),
        };
        let columns = cells.len().max(header.len()).saturating_sub(skip);
        let side = columns.saturating_sub(1).isqrt();
        if side == 0 || side * side + 1 != columns {
            let hint =
                if columns.isqrt().pow(2) == columns { "; the label is missing" } else { "" };
            return Err(format!(
                "{columns} values, but a row must be a label and a square image, such as 1 + 784 \
                 for 28x28{hint}"
            ));
        }
        let named = header.iter().position(|name| LABEL_NAMES.contains(&name.as_str()));
        Ok(Self { skip, label: named.unwrap_or(skip), side })
    }
}

/// The rows read so far.
#[derive(Default)]
struct Table {
    header: Vec<String>,
    layout: Option<Layout>,
    pixels: Vec<u8>,
    labels: Vec<u8>,
}

impl Table {
    fn add(&mut self, cells: &[&[u8]]) -> Result<(), String> {
        if cells.first().is_none_or(|first| first.starts_with(b"#")) && !is_header(cells) {
            return Ok(());
        }
        let layout = match self.layout {
            Some(layout) => layout,
            None if is_header(cells) => {
                self.header = names(cells);
                return Ok(());
            }
            None if cells.iter().filter(|cell| !cell.is_empty()).count() < MIN_CELLS => {
                return Ok(());
            }
            None => *self.layout.insert(Layout::infer(cells, &self.header)?),
        };
        // Files that were joined repeat their header.
        if cells.last().and_then(|cell| number(cell)).is_none() && names(cells) == self.header {
            return Ok(());
        }
        if cells.len() != layout.end() {
            return Err(format!("{} values, but rows have {}", cells.len(), layout.end()));
        }
        checked_size(self.labels.len() + 1, layout.side, layout.side)?;
        self.pixels.try_reserve(cells.len()).map_err(|_| "the images do not fit in memory")?;
        for (column, cell) in cells.iter().enumerate().skip(layout.skip) {
            let (values, what, top) = if column == layout.label {
                (&mut self.labels, "label", (MAX_CLASSES - 1) as u8)
            } else {
                (&mut self.pixels, "pixel", u8::MAX)
            };
            match number(cell) {
                Some(value) if value == f64::from(value as u8) && value as u8 <= top => {
                    values.push(value as u8);
                }
                _ => {
                    let shown = String::from_utf8_lossy(&cell[..cell.len().min(24)]);
                    return Err(format!(
                        "column {} holds {shown:?}, but a {what} is a whole number from 0 to {top}",
                        column + 1
                    ));
                }
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<Split, FileProblem> {
        let Some(Layout { side, .. }) = self.layout else {
            return Err(FileProblem::Format("no row holds a label and pixels".to_owned()));
        };
        Split::new(side, side, self.pixels, self.labels)
            .map_err(|error| FileProblem::Format(error.to_string()))
    }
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

/// Turns CRLF and CR into LF, so that lines are counted alike on every system.
struct Lines<R> {
    text: R,
    after_return: bool,
}

impl<R: Read> Read for Lines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.text.read(buffer)?;
            let mut kept = 0;
            for index in 0..count {
                let byte = buffer[index];
                if !(self.after_return && byte == b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
                self.after_return = byte == b'\r';
            }
            if kept > 0 || count == 0 {
                return Ok(kept);
            }
        }
    }
}

/// Reads a spreadsheet's "Unicode text" as ASCII; only titles hold anything else.
struct Utf16<'a> {
    input: BufReader<Input<'a>>,
    unit: fn([u8; 2]) -> u16,
}

impl<'a> Utf16<'a> {
    fn new(input: Input<'a>, unit: fn([u8; 2]) -> u16) -> Self {
        Self { input: BufReader::new(input), unit }
    }
}

impl Read for Utf16<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = 0;
        while count < buffer.len() && !self.input.fill_buf()?.is_empty() {
            let mut pair = [0; 2];
            self.input.read_exact(&mut pair).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => {
                    io::Error::other(FileProblem::CutOff("it ends inside a character".to_owned()))
                }
                _ => error,
            })?;
            buffer[count] = match (self.unit)(pair) {
                0xfeff => continue,
                ascii @ 0..0x80 => ascii as u8,
                _ => b'?',
            };
            count += 1;
        }
        Ok(count)
    }
}
