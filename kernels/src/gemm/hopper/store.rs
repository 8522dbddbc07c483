//! From a warp's registers to the output, by way of a small buffer of its own.
//!
//! A warp holds 16 rows of the tile, scattered in pairs over its lanes. The buffer puts them back
//! in order. Since no two warps share one, none waits for another.

use ferrotile_device::{Shared, thread, tma, warp};

use super::operand::ROW_BYTES;
use crate::gemm::split::Findings;
use crate::gemm::{Epilogue, Tile};

/// The rows that a warp holds.
pub const ROWS: u32 = 16;
/// One box of a TMA store. A buffer has two, so that one fills while the other drains.
pub const BOX_BYTES: u32 = ROWS * ROW_BYTES;

/// The buffers of all the warps of a tile with `m` rows.
pub const fn buffer_bytes(m: u32) -> u32 {
    m / ROWS * 2 * BOX_BYTES
}

/// One warp's rows of a tile.
pub struct WarpTile {
    pub buffer: Shared<u8>,
    pub lane: u32,
    pub output: u32,
    pub row: u32,
    pub col: u32,
}

impl WarpTile {
    /// The part of `tile` that this warp holds, as number `warp` of its team.
    #[inline(always)]
    pub fn new(buffers: Shared<u8>, tile: &Tile, warp: u32) -> Self {
        Self::at(buffers, [tile.output, tile.row + ROWS * warp, tile.col])
    }

    /// The rows that begin at this place in the output.
    #[inline(always)]
    pub fn at(buffers: Shared<u8>, [output, row, col]: [u32; 3]) -> Self {
        let buffer = buffers.add(thread::thread_idx_x() / warp::SIZE * 2 * BOX_BYTES);
        Self { buffer, lane: warp::lane(), output, row, col }
    }

    /// The general way: any strides and any epilogue.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub fn store<const R: usize>(&self, epilogue: &Epilogue, sums: &[f32; R]) {
        const PITCH: u32 = 40;
        let (buffer, (row, col)) = (self.buffer.cast::<f32>(), self.first_sum());
        self.for_each_chunk(
            sums,
            [epilogue.rows, epilogue.cols],
            #[inline(always)]
            |chunk| {
                for i in 0..8 {
                    let at = buffer.add(row * PITCH + col).add(8 * (i % 2) * PITCH + 8 * (i / 2));
                    at.cast().store([chunk[2 * i as usize], chunk[2 * i as usize + 1]]);
                }
            },
            #[inline(always)]
            |left| {
                let corner = [self.output, self.row, left];
                epilogue.store_tile::<ROWS, 32, PITCH, { warp::SIZE }>(buffer, corner, self.lane);
            },
        );
    }

    /// Like [`store`](Self::store), for sums that are the transpose of the output.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub fn store_transposed<const R: usize>(&self, epilogue: &Epilogue, sums: &[f32; R]) {
        const PITCH: u32 = 20;
        let (buffer, (row, col)) = (self.buffer.cast::<f32>(), self.first_sum());
        self.for_each_chunk(
            sums,
            [epilogue.cols, epilogue.rows],
            #[inline(always)]
            |chunk| {
                for i in 0..16 {
                    let step = (8 * (i / 4) + i % 2) * PITCH + 8 * (i / 2 % 2);
                    buffer.add(col * PITCH + row).add(step).store(chunk[i as usize]);
                }
            },
            #[inline(always)]
            |top| {
                let corner = [self.output, top, self.row];
                epilogue.store_tile::<32, ROWS, PITCH, { warp::SIZE }>(buffer, corner, self.lane);
            },
        );
    }

    /// Calls `stage` and then `drain` for each 32 columns that lie within `[rows, cols]`.
    #[inline(always)]
    fn for_each_chunk<const R: usize>(
        &self,
        sums: &[f32; R],
        [rows, cols]: [u32; 2],
        stage: impl Fn(&[f32]),
        drain: impl Fn(u32),
    ) {
        // `drain` is long, so this loop stays rolled. Registers cannot be indexed at run time,
        // and a chain of tests picks them out instead.
        let (mut left, mut pick) = (self.col, 1u32);
        let end = cols.min(self.col + 2 * R as u32);
        while self.row < rows && left < end {
            for chunk in 0..R / 16 {
                if pick >> chunk & 1 != 0 {
                    stage(&sums[16 * chunk..][..16]);
                }
            }
            warp::sync_warp();
            drain(left);
            warp::sync_warp();
            (left, pick) = (left + 32, pick << 1);
        }
    }

    /// Waits until at most `PENDING` of this warp's TMA stores still read its buffer.
    #[inline(always)]
    pub fn wait_for_buffer<const PENDING: u32>(&self) {
        tma::wait_for_stores::<PENDING>();
        warp::sync_warp();
    }

    /// Undoes the scaling of split operands.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub fn unscale<const R: usize>(&self, findings: &Findings, batch: u32, sums: &mut [f32; R]) {
        let row = self.row + self.first_sum().0;
        let by_row = [findings.a.unscale(batch, row), findings.a.unscale(batch, row + 8)];
        let mut fetched = [[0.0]; 8];
        for i in 0..R / 16 {
            fetched[i] = [findings.b.unscale(batch, self.fetched_col(i))];
        }
        for i in 0..R {
            sums[i] *= by_row[i / 2 % 2];
        }
        self.wait_for_buffer::<0>();
        self.combine_columns(sums, fetched, |sum, factor| sum * factor);
    }

    /// The columns that this lane fetches a value for.
    #[inline(always)]
    pub fn fetched_col(&self, index: usize) -> u32 {
        self.col + self.lane + warp::SIZE * index as u32
    }

    /// Combines each sum with the value for its column, which the lanes exchange in the buffer.
    #[inline(always)]
    pub fn combine_columns<const R: usize>(
        &self,
        sums: &mut [f32; R],
        fetched: [[f32; 1]; 8],
        combine: impl Fn(f32, f32) -> f32,
    ) {
        let buffer = self.buffer.cast::<f32>();
        for i in 0..R / 16 {
            buffer.add(self.lane + warp::SIZE * i as u32).store(fetched[i][0]);
        }
        warp::sync_warp();
        for i in 0..R / 4 {
            let pair: [f32; 2] = buffer.add(self.first_sum().1).add(8 * i as u32).cast().load();
            for j in 0..4 {
                sums[4 * i + j] = combine(sums[4 * i + j], pair[j % 2]);
            }
        }
        warp::sync_warp();
    }

    /// The row and column of this lane's first sum.
    #[inline(always)]
    pub fn first_sum(&self) -> (u32, u32) {
        (self.lane / 4, self.lane % 4 * 2)
    }
}
