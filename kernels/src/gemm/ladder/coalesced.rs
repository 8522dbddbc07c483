//! Rung 2: neighbouring threads take neighbouring *columns*.
//!
//! Each thread reads as much as before. But a warp now reads one element of A, which is broadcast,
//! and 32 adjacent elements of a row-major B, which arrive together: 5 transactions, not 33.

use ferrotile_device::thread;

use super::naive::element;
use crate::gemm::{GemmArgs, Tile};

/// Computes an `M` by `N` tile with `M * N` threads.
#[inline(always)]
pub fn gemm<const M: u32, const N: u32>(args: &GemmArgs) {
    let tile = Tile::of_block::<M, N>(&args.shape);
    let index = thread::thread_idx_x();
    element(args, &tile, tile.row + index / N, tile.col + index % N);
}
