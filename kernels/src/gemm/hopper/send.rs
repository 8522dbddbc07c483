//! The fast way out: a warp finishes its sums in registers, and TMA writes them while the warp
//! goes on to its next tile.

use ferrotile_device::convert::{pack_bf16, pack_f16};
use ferrotile_device::math::fma;
use ferrotile_device::tma::{self, Tensor};
use ferrotile_device::{Shared, mma, warp};

use super::operand::{ROW_BYTES, panel_row_bytes};
use super::store::{BOX_BYTES, ROWS, WarpTile};
use crate::dtype::Float;
use crate::gemm::{Epilogue, TmaBox};

/// A row of the output, where a warp holds its columns.
const TRANSPOSED_ROW_BYTES: u32 = 4 * ROWS;

/// The box that the output's tensor map must have, if the sums can be sent to it at all.
pub const fn output_box(tile_n: u32, float: Float, transposed: bool) -> Option<TmaBox> {
    let swizzle = panel_row_bytes(tile_n, float.bytes());
    match (transposed, float) {
        (false, _) => Some(TmaBox { inner: swizzle / float.bytes(), outer: ROWS, swizzle }),
        (true, Float::F32) => {
            Some(TmaBox { inner: ROWS, outer: 32, swizzle: TRANSPOSED_ROW_BYTES })
        }
        _ => None,
    }
}

/// A lane's share of one box of 16-bit results.
type Packed = [[u32; 4]; 4];

/// The boxes of a 16-bit tile that did not fit the buffer. Every SM ends a tile at the same moment,
/// so the buffer drains slowly just then. These wait in registers until the next tile is under way.
pub struct Backlog {
    /// Its matrix, row and column.
    corner: Option<[u32; 3]>,
    boxes: [Packed; 2],
}

impl Backlog {
    /// Nothing to send. The zeros tell the compiler that the registers are free.
    pub const EMPTY: Self = Self { corner: None, boxes: [[[0; 4]; 4]; 2] };

    /// Sends what is left of a tile of `R` sums a thread.
    #[inline(always)]
    pub fn send<const R: usize>(&self, c: Tensor, buffers: Shared<u8>) {
        let Some(corner) = self.corner else { return };
        let part = WarpTile::at(buffers, corner);
        for index in 2..R / 32 {
            part.send_packed(c, index, self.boxes[index - 2]);
        }
    }
}

impl WarpTile {
    /// Applies alpha, a row of bias and ReLU, and sends the results, but for those that it
    /// `may_hold` back.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub fn send<const R: usize>(
        &self,
        c: Tensor,
        epilogue: &Epilogue,
        sums: &mut [f32; R],
        may_hold: bool,
    ) -> Backlog {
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
            Float::F32 => {
                self.send_f32(c, sums);
                Backlog::EMPTY
            }
            Float::Bf16 => self.send_16_bit(c, sums, may_hold, pack_bf16),
            Float::F16 => self.send_16_bit(c, sums, may_hold, pack_f16),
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
        may_hold: bool,
        pack: impl Fn(f32, f32) -> u32,
    ) -> Backlog {
        let mut backlog = Backlog::EMPTY;
        if panel_row_bytes(2 * R as u32, 2) != ROW_BYTES {
            self.send_narrow_boxes(c, sums, pack);
            return backlog;
        }
        for index in 0..R / 32 {
            let mut packed: Packed = [[0; 4]; 4];
            for i in 0..16 {
                packed[i / 4][i % 4] = pack(sums[32 * index + 2 * i], sums[32 * index + 2 * i + 1]);
            }
            match index.checked_sub(2) {
                Some(place) if may_hold => backlog.boxes[place] = packed,
                _ => self.send_packed(c, index, packed),
            }
        }
        backlog.corner = (may_hold && R / 32 > 2).then_some([self.output, self.row, self.col]);
        backlog
    }

    /// For 16-bit results whose columns do not fill whole boxes: rows of 64 bytes.
    #[inline(always)]
    fn send_narrow_boxes<const R: usize>(
        &self,
        c: Tensor,
        sums: &[f32; R],
        pack: impl Fn(f32, f32) -> u32,
    ) {
        let (row, piece) = (self.lane % ROWS, self.lane / ROWS);
        for index in 0..R / 16 {
            let buffer = self.next_box(index);
            for half in 0..2 {
                let mut words = [0; 4];
                for i in 0..4 {
                    let pair = 16 * index + 8 * half as usize + 2 * i;
                    words[i] = pack(sums[pair], sums[pair + 1]);
                }
                let place = (2 * half + piece) ^ (row / 2 % 4);
                mma::store_matrices(buffer.add(row * 64 + place * 16).cast(), words);
            }
            self.send_box(c, buffer, [self.col + 32 * index as u32, self.row]);
        }
    }

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn send_packed(&self, c: Tensor, index: usize, packed: Packed) {
        let (buffer, lane) = (self.next_box(index), self.lane);
        for i in 0..4 {
            let at = swizzled(buffer, lane % ROWS, 32 * i as u32 + lane / ROWS * 16);
            mma::store_matrices(at.cast(), packed[i]);
        }
        self.send_box(c, buffer, [self.col + 64 * index as u32, self.row]);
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
