//! Where the main loop gets A and B from.

use ferrotile_device::{Global, Shared, copy_async};

/// A matrix whose rows can be read in aligned chunks of 16 bytes.
pub trait Source {
    /// Whether its rows run along k.
    fn k_major(&self) -> bool;

    /// Starts to copy the chunk whose row and column are `corner + offset`, with zeros for what
    /// lies past the end. `offset` is a constant, so the work on `corner` is shared between calls.
    fn copy(&self, to: Shared<[u32; 4]>, corner: [u32; 2], offset: [u32; 2]);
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
    #[inline(always)]
    fn k_major(&self) -> bool {
        self.k_major
    }

    #[inline(always)]
    fn copy(&self, to: Shared<[u32; 4]>, [row, col]: [u32; 2], [down, right]: [u32; 2]) {
        let bytes = |rows: u32, cols: u32| {
            (u64::from(rows) * self.pitch + u64::from(cols)) * u64::from(self.element)
        };
        let from = self.base.byte_add(bytes(row, col)).byte_add(bytes(down, right));
        let left = |end: u32, at: u32| end.wrapping_sub(at) as i32;
        let (rows_left, cols_left) = (left(self.end[0], row), left(self.end[1], col));
        let valid = if rows_left <= down as i32 || cols_left <= right as i32 {
            0
        } else if RAGGED {
            (cols_left as u32 - right).min(16 / self.element) * self.element
        } else {
            16
        };
        copy_async::copy(to, from.cast(), valid);
    }
}
