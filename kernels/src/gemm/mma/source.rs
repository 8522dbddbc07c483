//! Where the main loop gets A and B from.

use ferrotile_device::{Global, Shared, copy_async};

/// A matrix whose rows can be read in aligned chunks of 16 bytes. Pairs are row and column.
pub trait Source {
    /// What a thread remembers of its place in the matrix.
    type Cursor: Copy;

    /// Whether the rows run along k.
    fn k_major(&self) -> bool;

    /// The place of the chunk at `corner`.
    fn cursor(&self, corner: [u32; 2]) -> Self::Cursor;

    /// The place that lies a constant `offset` further on.
    fn moved(&self, cursor: Self::Cursor, offset: [u32; 2]) -> Self::Cursor;

    /// Starts to copy a chunk, with zeros for what lies past the end.
    fn copy(&self, to: Shared<[u32; 4]>, from: Self::Cursor);
}

/// A matrix that is stored row after row. `RAGGED` lets a row end inside a chunk, which costs a
/// few instructions a copy.
pub struct Dense<const RAGGED: bool> {
    /// The first element, aligned to 16 bytes.
    pub base: Global<u8>,
    /// The bytes of an element.
    pub element: u32,
    /// The elements from one row to the next: a multiple of 16 bytes.
    pub pitch: u64,
    /// The rows and columns.
    pub end: [u32; 2],
    /// Whether the rows run along k.
    pub k_major: bool,
}

impl<const RAGGED: bool> Source for Dense<RAGGED> {
    /// The address, and the rows and columns that are left.
    type Cursor = (Global<u8>, [i32; 2]);

    #[inline(always)]
    fn k_major(&self) -> bool {
        self.k_major
    }

    #[inline(always)]
    fn cursor(&self, corner: [u32; 2]) -> Self::Cursor {
        self.moved((self.base, [self.end[0] as i32, self.end[1] as i32]), corner)
    }

    #[inline(always)]
    fn moved(&self, (from, [rows, cols]): Self::Cursor, [down, right]: [u32; 2]) -> Self::Cursor {
        let elements = u64::from(down) * self.pitch + u64::from(right);
        let left = [rows.wrapping_sub(down as i32), cols.wrapping_sub(right as i32)];
        (from.byte_add(elements * u64::from(self.element)), left)
    }

    #[inline(always)]
    fn copy(&self, to: Shared<[u32; 4]>, (from, [rows, cols]): Self::Cursor) {
        let in_row = match RAGGED {
            true => cols.clamp(0, 16 / self.element as i32) as u32 * self.element,
            false => 16 * u32::from(cols > 0),
        };
        copy_async::copy(to, from.cast(), if rows > 0 { in_row } else { 0 });
    }
}
