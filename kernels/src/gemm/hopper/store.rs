//! From a warp's registers to the output, by way of a small buffer of its own.
//!
//! A warp holds 16 rows of the tile, scattered in pairs over its lanes. The buffer puts them back
//! in order. Since no two warps share one, none waits for another.

use ferrotile_device::convert::{pack_bf16, pack_f16};
use ferrotile_device::math::fma;
use ferrotile_device::tma::{self, Tensor};
use ferrotile_device::{Shared, mma, thread, warp};

use super::operand::ROW_BYTES;
use crate::dtype::Float;
use crate::gemm::split::Findings;
use crate::gemm::{Epilogue, Tile, TmaBox};

/// The rows that a warp holds.
const ROWS: u32 = 16;
/// One box of a TMA store. A buffer has two, so that one fills while the other drains.
const BOX_BYTES: u32 = ROWS * ROW_BYTES;

/// A row of the output, where a warp holds its columns.
const TRANSPOSED_ROW_BYTES: u32 = 4 * ROWS;

/// The buffers of all the warps of a tile with `m` rows.
pub const fn buffer_bytes(m: u32) -> u32 {
    m / ROWS * 2 * BOX_BYTES
}

/// The box that the output's tensor map must have, if the sums can be sent to it at all.
pub const fn output_box(float: Float, transposed: bool) -> Option<TmaBox> {
    let inner = ROW_BYTES / float.bytes();
    match (transposed, float) {
        (false, _) => Some(TmaBox { inner, outer: ROWS, swizzle: ROW_BYTES }),
        (true, Float::F32) => {
            Some(TmaBox { inner: ROWS, outer: 32, swizzle: TRANSPOSED_ROW_BYTES })
        }
        _ => None,
    }
}

/// One warp's rows of a tile.
pub struct WarpTile {
    buffer: Shared<u8>,
    lane: u32,
    batch: u32,
    output: u32,
    row: u32,
    col: u32,
}

impl WarpTile {
    /// The part of `tile` that this warp holds, as number `warp` of its team.
    #[inline(always)]
    pub fn new(buffers: Shared<u8>, tile: &Tile, warp: u32, lane: u32) -> Self {
        Self {
            buffer: buffers.add(thread::thread_idx_x() / warp::SIZE * 2 * BOX_BYTES),
            lane,
            batch: tile.batch,
            output: tile.output,
            row: tile.row + ROWS * warp,
            col: tile.col,
        }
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

    /// The fast way: finishes the sums in registers, and lets TMA write them while the warp goes
    /// on to its next tile.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub fn send<const R: usize>(&self, c: Tensor, epilogue: &Epilogue, sums: &mut [f32; R]) {
        self.wait_for_buffer::<0>();
        if !epilogue.bias.base.is_null() {
            let Epilogue { bias, bias_type, alpha, .. } = *epilogue;
            let (mut starts, mut inside) = ([0; 8], [false; 8]);
            for i in 0..R / 16 {
                starts[i] = bias.index(self.output, 0, self.fetched_col(i));
                inside[i] = self.fetched_col(i) < epilogue.cols;
            }
            let fetched = bias_type.load_runs(bias.base, starts, inside);
            self.combine_columns(sums, fetched, |sum, bias| fma(alpha, sum, bias));
        } else if epilogue.alpha != 1.0 {
            sums.iter_mut().for_each(|sum| *sum *= epilogue.alpha);
        }
        relu(epilogue, sums);
        match epilogue.c_type {
            Float::F32 => self.send_f32(c, sums),
            Float::Bf16 => self.send_16_bit(c, sums, pack_bf16),
            Float::F16 => self.send_16_bit(c, sums, pack_f16),
        }
    }

    /// Like [`send`](Self::send), for sums that are the transpose of an f32 output.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub fn send_transposed<const R: usize>(
        &self,
        c: Tensor,
        epilogue: &Epilogue,
        sums: &mut [f32; R],
    ) {
        let (Epilogue { bias, bias_type, alpha, .. }, (col, row)) = (*epilogue, self.first_sum());
        if !bias.base.is_null() || alpha != 1.0 {
            let cols = [self.row + col, self.row + col + 8];
            let starts = [bias.index(self.output, 0, cols[0]), bias.index(self.output, 0, cols[1])];
            let wanted = |col| !bias.base.is_null() && col < epilogue.cols;
            let bias =
                bias_type.load_runs::<1, 2>(bias.base, starts, [wanted(cols[0]), wanted(cols[1])]);
            for i in 0..R {
                sums[i] = fma(alpha, sums[i], bias[i / 2 % 2][0]);
            }
        }
        relu(epilogue, sums);
        self.wait_for_buffer::<0>();
        // The 64-byte swizzle moves the pieces of a row by its number over 2.
        let first = row * TRANSPOSED_ROW_BYTES + ((4 * col) ^ (row / 2 * 16));
        for index in 0..R / 16 {
            let buffer = self.next_box(index);
            for i in 0..16 {
                let at = buffer.add(first ^ (i / 2 % 2 * 32));
                let at = at.add((8 * (i / 4) + i % 2) * TRANSPOSED_ROW_BYTES);
                at.cast().store(sums[16 * index + i as usize]);
            }
            self.send_box(c, buffer, [self.row, self.col + 32 * index as u32]);
        }
    }

    #[inline(always)]
    fn send_f32<const R: usize>(&self, c: Tensor, sums: &[f32; R]) {
        let (row, col) = self.first_sum();
        for index in 0..R / 16 {
            let buffer = self.next_box(index);
            for i in 0..8 {
                let pair = 16 * index + 2 * i as usize;
                let at = swizzled(buffer, row + 8 * (i % 2), 4 * (col + 8 * (i / 2)));
                at.cast().store([sums[pair], sums[pair + 1]]);
            }
            self.send_box(c, buffer, [self.col + 32 * index as u32, self.row]);
        }
    }

    #[inline(always)]
    fn send_16_bit<const R: usize>(
        &self,
        c: Tensor,
        sums: &[f32; R],
        pack: impl Fn(f32, f32) -> u32,
    ) {
        for index in 0..R / 32 {
            let buffer = self.next_box(index);
            for i in 0..4 {
                let mut words = [0; 4];
                for j in 0..4 {
                    let pair = 32 * index + 8 * i as usize + 2 * j;
                    words[j] = pack(sums[pair], sums[pair + 1]);
                }
                let at = swizzled(buffer, self.lane % ROWS, 32 * i + self.lane / ROWS * 16);
                mma::store_matrices(at.cast(), words);
            }
            self.send_box(c, buffer, [self.col + 64 * index as u32, self.row]);
        }
    }

    #[inline(always)]
    fn next_box(&self, index: usize) -> Shared<u8> {
        if index >= 2 {
            self.wait_for_buffer::<1>();
        }
        self.buffer.add(index as u32 % 2 * BOX_BYTES)
    }

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn send_box(&self, c: Tensor, buffer: Shared<u8>, [col, row]: [u32; 2]) {
        tma::fence_shared();
        warp::sync_warp();
        if warp::elect() {
            c.store(buffer, [col as i32, row as i32, self.output as i32]);
            tma::commit_stores();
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
    pub fn unscale<const R: usize>(&self, findings: &Findings, sums: &mut [f32; R]) {
        let row = self.row + self.first_sum().0;
        let by_row = [findings.a.unscale(self.batch, row), findings.a.unscale(self.batch, row + 8)];
        let mut fetched = [[0.0]; 8];
        for i in 0..R / 16 {
            fetched[i] = [findings.b.unscale(self.batch, self.fetched_col(i))];
        }
        for i in 0..R {
            sums[i] *= by_row[i / 2 % 2];
        }
        self.wait_for_buffer::<0>();
        self.combine_columns(sums, fetched, |sum, factor| sum * factor);
    }

    /// The columns that this lane fetches a value for.
    #[inline(always)]
    fn fetched_col(&self, index: usize) -> u32 {
        self.col + self.lane + warp::SIZE * index as u32
    }

    /// Combines each sum with the value for its column, which the lanes exchange in the buffer.
    #[inline(always)]
    fn combine_columns<const R: usize>(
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
    fn first_sum(&self) -> (u32, u32) {
        (self.lane / 4, self.lane % 4 * 2)
    }
}

#[inline(always)]
fn relu<const R: usize>(epilogue: &Epilogue, sums: &mut [f32; R]) {
    if epilogue.relu != 0 {
        sums.iter_mut().for_each(|sum| *sum = if *sum < 0.0 { 0.0 } else { *sum });
    }
}

/// Byte `byte` of row `row` of a box.
#[inline(always)]
fn swizzled(buffer: Shared<u8>, row: u32, byte: u32) -> Shared<u8> {
    buffer.add(row * ROW_BYTES + (byte ^ (row % 8 * 16)))
}
