//! Rung 1: one thread for each element of C.
//!
//! A thread walks along a row of A and down a column of B: two reads for each multiply-add.
//! Neighbouring threads take neighbouring *rows*, so in a row-major A the 32 reads of a warp land
//! in 32 different places.

use ferrotile_device::math::fma;
use ferrotile_device::thread;

use crate::gemm::{GemmArgs, Tile};

/// Computes an `M` by `N` tile with `M * N` threads.
#[inline(always)]
pub fn gemm<const M: u32, const N: u32>(args: &GemmArgs) {
    let tile = Tile::of_block::<M, N>(&args.shape);
    let index = thread::thread_idx_x();
    element(args, &tile, tile.row + index % M, tile.col + index / M);
}

/// Computes and writes one element of C, if there is one at `row` and `col`.
#[inline(always)]
pub fn element(args: &GemmArgs, tile: &Tile, row: u32, col: u32) {
    if row >= args.shape.m || col >= args.shape.n {
        return;
    }
    let mut sum = 0.0;
    for k in tile.k_start..tile.k_end {
        let a = args.a.at(tile.batch, row, k).load();
        let b = args.b.at(tile.batch, k, col).load();
        sum = fma(a, b, sum);
    }
    args.epilogue.store(tile.output, row, col, sum);
}
