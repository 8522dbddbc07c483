//! One operand's part of a stage in shared memory.
//!
//! A panel keeps the orientation that the operand has in global memory, so it is filled by plain
//! 16-byte copies. Its rows are cut into *strips* of at most 128 bytes, the width of the 32 banks,
//! and the 16-byte *chunks* of each row are permuted so that a column of them covers every bank:
//!
//! ```text
//!   row 0:  0 1 2 3 4 5 6 7
//!   row 1:  1 0 3 2 5 4 7 6      chunk c of row r is stored in place c ^ (r % 8)
//!   row 2:  2 3 0 1 6 7 4 5
//! ```

use ferrotile_device::{Shared, thread};

use super::Source;

/// The bytes that one copy or one row of `ldmatrix` moves.
const CHUNK: u32 = 16;

/// `lines` rows of A or columns of B, by `steps` steps of k.
#[derive(Clone, Copy)]
pub struct Panel {
    /// Its first byte.
    pub start: Shared<u8>,
    /// Whether a row is a line, running along k, rather than a step, running across the lines.
    pub k_major: bool,
    /// Rows of A or columns of B.
    pub lines: u32,
    /// Steps of k.
    pub steps: u32,
    /// The bytes of an element.
    pub element: u32,
}

impl Panel {
    /// Orders a pair of `line` and `step` as row and column.
    #[inline(always)]
    fn oriented(self, line: u32, step: u32) -> [u32; 2] {
        if self.k_major { [line, step] } else { [step, line] }
    }

    #[inline(always)]
    fn strip_bytes(self) -> u32 {
        let [_, cols] = self.oriented(self.lines, self.steps);
        if (cols * self.element).is_multiple_of(128) { 128 } else { 64 }
    }

    /// The chunk that starts at `line` and `step`.
    #[inline(always)]
    pub fn chunk(self, line: u32, step: u32) -> Shared<[u32; 4]> {
        let [rows, _] = self.oriented(self.lines, self.steps);
        let [row, col] = self.oriented(line, step);
        let (width, byte) = (self.strip_bytes(), col * self.element);
        let twist = if width == 64 {
            row / 2 % 4
        } else if self.element == 4 && !self.k_major {
            // `ldmatrix` cannot transpose these, and is replaced by reads of 4 rows by 2 chunks.
            row % 4 * 2
        } else {
            row % 8
        };
        let place = (byte % width) ^ (twist * CHUNK);
        self.start.byte_add((byte / width * rows + row) * width + place).cast()
    }

    /// The chunk `lines` lines and `steps` steps past `chunk`. The move must be by whole strips,
    /// and by rows that are permuted alike.
    #[inline(always)]
    pub fn past(self, chunk: Shared<[u32; 4]>, lines: u32, steps: u32) -> Shared<[u32; 4]> {
        let [height, _] = self.oriented(self.lines, self.steps);
        let [rows, cols] = self.oriented(lines, steps);
        chunk.byte_add(rows * self.strip_bytes() + cols * self.element * height)
    }

    /// The row and column of this thread's first chunk. Neighbours take neighbouring chunks.
    #[inline(always)]
    fn own_chunk(self, threads: u32) -> [u32; 2] {
        let (thread, across) = (thread::thread_idx_x() % threads, self.strip_bytes() / CHUNK);
        [thread / across, thread % across * (CHUNK / self.element)]
    }

    /// Where this thread starts in `source`, for panels from `line` and `step` on.
    #[inline(always)]
    pub fn cursor<S: Source>(self, source: &S, line: u32, step: u32, threads: u32) -> S::Cursor {
        let ([top, left], [row, col]) = (self.oriented(line, step), self.own_chunk(threads));
        source.cursor([top + row, left + col])
    }

    /// Starts this thread's share of the copies that fill the panel, and moves on to the next.
    #[inline(always)]
    pub fn fill<S: Source>(self, source: &S, cursor: &mut S::Cursor, threads: u32) {
        let [rows, cols] = self.oriented(self.lines, self.steps);
        let pass_rows = threads * CHUNK / self.strip_bytes();
        let strip_cols = self.strip_bytes() / self.element;
        let [row, col] = self.own_chunk(threads);
        let [line, step] = self.oriented(row, col);
        let first = self.chunk(line, step);

        for pass in 0..rows / pass_rows {
            for strip in 0..cols / strip_cols {
                let offset = [pass * pass_rows, strip * strip_cols];
                let [lines, steps] = self.oriented(offset[0], offset[1]);
                source.copy(self.past(first, lines, steps), source.moved(*cursor, offset));
            }
        }
        *cursor = source.moved(*cursor, self.oriented(0, self.steps));
    }
}
