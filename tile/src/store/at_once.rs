//! The quickest way out for a block's only tile, if that is small: the warp puts its rows in order and
//! writes them itself. With no next tile to go on to, waiting for TMA would cost 0.1 µs more.

use ferrotile_device::convert::{pack_bf16, pack_f16};
use ferrotile_device::{Shared, mma, warp};

use super::{ROWS, Staging, WarpTile};
use crate::shared::{panel_bytes, swizzled};
use crate::{Epilogue, Float, Matrix, StandardEpilogue};

/// The most columns of a tile that is stored at once. Wider ones are quicker by TMA.
#[doc(hidden)]
pub const WIDEST_AT_ONCE: u32 = 96;

impl<const R: usize> WarpTile<R> {
    /// [`Self::store_by_tma`] without TMA, for a 16-bit output. The buffer must be unused.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub(crate) fn store_at_once(mut self, epilogue: &StandardEpilogue) {
        epilogue.simple().apply(&mut self);
        match epilogue.c_type {
            Float::Bf16 => self.put_in_order(pack_bf16),
            Float::F16 | Float::F32 => self.put_in_order(pack_f16),
        }
        warp::sync_warp();

        // A lane writes 16 bytes at a time, and its neighbours the rest of a panel's row.
        let Staging { lane, corner: [output, top, left], .. } = self.staging;
        let (in_row, in_panel) = (Self::WIDTH / 16, Self::WIDTH / 32);
        let (row, col) = (lane / in_row, lane % in_row * 8);
        let place =
            |i: u32| [row + i % in_panel * (warp::SIZE / in_row), col + i / in_panel * 8 * in_row];
        let mut pieces = [[0u32; 4]; WIDEST_AT_ONCE as usize / 16];
        for i in 0..R / 8 {
            pieces[i] = self.piece(place(i as u32)).load();
        }
        let c = Matrix { col_stride: 1, ..epilogue.c };
        for i in 0..R / 8 {
            let [row, col] = place(i as u32);
            if top + row < epilogue.rows && left + col < epilogue.cols {
                c.at::<u16>(output, top + row, left + col).cast().store(pieces[i]);
            }
        }
    }

    /// The bytes in a row of one of the buffer's panels.
    const WIDTH: u32 = panel_bytes(2 * R as u32, 2);

    #[inline(always)]
    fn put_in_order(&self, pack: impl Fn(f32, f32) -> u32) {
        let (sums, lane) = (&self.sums.0, self.staging.lane);
        for i in 0..R / 8 {
            let word = |j: usize| pack(sums[8 * i + 2 * j], sums[8 * i + 2 * j + 1]);
            let place = self.piece([lane % ROWS, 16 * i as u32 + lane / ROWS * 8]);
            mma::store_matrices(place, [word(0), word(1), word(2), word(3)]);
        }
    }

    /// Where the buffer keeps the eight results from a row and column on.
    #[inline(always)]
    fn piece(&self, [row, col]: [u32; 2]) -> Shared<[u32; 4]> {
        let (panel, byte) = (2 * col / Self::WIDTH, 2 * col % Self::WIDTH);
        self.staging.buffer.add(swizzled(Self::WIDTH, panel * ROWS + row, byte)).cast()
    }
}
