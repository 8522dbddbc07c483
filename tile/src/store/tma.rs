//! The fast way out: a warp finishes its sums in registers, and TMA writes them while the warp
//! goes on to its next tile.

use ferrotile_device::convert::{pack_bf16, pack_f16};
use ferrotile_device::tma::{self, Tensor};
use ferrotile_device::{Shared, mma, warp};

use super::{BOX_BYTES, ROWS, Staging, WarpTile};
use crate::shared::{ROW_BYTES, TmaBox, panel_bytes, swizzled};
use crate::{Epilogue, Float, StandardEpilogue};

/// The box that the output's tensor map must have.
pub const fn output_box(tile_n: u32, float: Float, transposed: bool) -> TmaBox {
    let cols = panel_bytes(tile_n, float.bytes()) / float.bytes();
    let [inner, outer] = if transposed { [ROWS, cols] } else { [cols, ROWS] };
    TmaBox { inner, outer, swizzle: inner * float.bytes() }
}

/// A lane's part of one box of 16-bit results: four words for each 16 columns.
type Packed = [[u32; 4]; 4];

/// The boxes of a 16-bit tile that did not fit the buffer. Every SM ends a tile at the same moment,
/// so the buffer drains slowly just then. These wait in registers until the next tile is under way.
pub struct Backlog {
    corner: Option<[u32; 3]>,
    boxes: [Packed; 2],
}

impl Backlog {
    /// Nothing to store. The zeros tell the compiler that the registers are free.
    pub const EMPTY: Self = Self { corner: None, boxes: [[[0; 4]; 4]; 2] };

    /// Stores what is left of a tile of `R` sums a thread.
    #[inline(always)]
    pub(crate) fn store<const R: usize>(&self, c: Tensor, buffers: Shared<u8>) {
        let Some(corner) = self.corner else { return };
        let staging = Staging::new(buffers, corner);
        for index in 2..R / 32 {
            staging.store_packed(c, index, ROW_BYTES, self.boxes[index - 2]);
        }
    }
}

impl<const R: usize> WarpTile<R> {
    /// Applies an epilogue of no more than alpha, a row of bias and ReLU, and starts to store the
    /// results in boxes of [`output_box`], but for those that it `may_hold` back.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub fn store_by_tma(
        mut self,
        c: Tensor,
        epilogue: &StandardEpilogue,
        may_hold: bool,
    ) -> Backlog {
        epilogue.simple().apply(&mut self);
        self.staging.wait::<0>();
        match epilogue.c_type {
            Float::F32 => self.store_f32(c),
            Float::Bf16 => return self.store_16_bit(c, may_hold, pack_bf16),
            Float::F16 => return self.store_16_bit(c, may_hold, pack_f16),
        }
        Backlog::EMPTY
    }

    #[inline(always)]
    fn store_f32(&self, c: Tensor) {
        let [_, top, left] = self.staging.corner;
        for index in 0..R / 16 {
            let (buffer, left) = (self.staging.next_box(index), left + 32 * index as u32);
            if self.transposed {
                self.for_each_pair(index, |[row, col], pair| {
                    let at = |i: usize| buffer.add(swizzled(4 * ROWS, col + i as u32, 4 * row));
                    (0..2).for_each(|i| at(i).cast().store(pair[i]));
                });
            } else {
                let at = |[row, col]: [u32; 2]| buffer.add(swizzled(ROW_BYTES, row, 4 * col));
                self.for_each_pair(index, |place, pair| at(place).cast().store(pair));
            }
            self.staging.store_box(
                c,
                buffer,
                if self.transposed { [top, left] } else { [left, top] },
            );
        }
    }

    #[inline(always)]
    fn store_16_bit(&self, c: Tensor, may_hold: bool, pack: impl Fn(f32, f32) -> u32) -> Backlog {
        let (width, mut backlog) = (panel_bytes(2 * R as u32, 2), Backlog::EMPTY);
        // A lane has a word in each 8 bytes of a box's width.
        let words = width as usize / 8;
        let may_hold = may_hold && width == ROW_BYTES && R > 64 && !self.transposed;
        for index in 0..R / 2 / words {
            let mut packed: Packed = [[0; 4]; 4];
            for i in 0..words {
                let first = 2 * (words * index + i);
                packed[i / 4][i % 4] = pack(self.sums.0[first], self.sums.0[first + 1]);
            }
            match index.checked_sub(2) {
                Some(place) if may_hold => backlog.boxes[place] = packed,
                _ if self.transposed => self.staging.store_transposed(c, index, width, packed),
                _ => self.staging.store_packed(c, index, width, packed),
            }
        }
        Backlog { corner: may_hold.then_some(self.staging.corner), ..backlog }
    }
}

impl Staging {
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn store_packed(&self, c: Tensor, index: usize, width: u32, packed: Packed) {
        let (buffer, [_, top, left]) = (self.next_box(index), self.corner);
        for i in 0..width / 32 {
            let at = swizzled(width, self.lane % ROWS, 32 * i + self.lane / ROWS * 16);
            mma::store_matrices(buffer.add(at).cast(), packed[i as usize]);
        }
        self.store_box(c, buffer, [left + width / 2 * index as u32, top]);
    }

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn store_transposed(&self, c: Tensor, index: usize, width: u32, packed: Packed) {
        let (buffer, [_, top, left]) = (self.next_box(index), self.corner);
        for i in 0..width / 32 {
            let col = 16 * i + self.lane / ROWS * 8 + self.lane % 8;
            let at = swizzled(2 * ROWS, col, self.lane / 8 % 2 * 16);
            mma::store_matrices_transposed(buffer.add(at).cast(), packed[i as usize]);
        }
        self.store_box(c, buffer, [top, left + width / 2 * index as u32]);
    }

    #[inline(always)]
    fn next_box(&self, index: usize) -> Shared<u8> {
        if index >= 2 {
            self.wait::<1>();
        }
        self.buffer.add(index as u32 % 2 * BOX_BYTES)
    }

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn store_box(&self, c: Tensor, buffer: Shared<u8>, [col, row]: [u32; 2]) {
        tma::fence_shared();
        warp::sync_warp();
        if warp::elect() {
            c.store(buffer, [col as i32, row as i32, self.corner[0] as i32]);
            tma::commit_stores();
        }
    }
}
