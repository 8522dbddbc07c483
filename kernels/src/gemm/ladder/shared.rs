//! Rung 3: a block copies tiles of A and B to shared memory, and all its threads use them.
//!
//! An element of A is now read from global memory once for `N` columns, and one of B once for `M`
//! rows. Each multiply-add still takes two reads, but from shared memory.

use ferrotile_device::math::fma;
use ferrotile_device::{Shared, thread};

use crate::gemm::{GemmArgs, Matrix, Tile};

/// Computes an `M` by `N` tile with `M * N` threads, `K` steps at a time.
#[inline(always)]
pub fn gemm<const M: u32, const N: u32, const K: u32>(args: &GemmArgs) {
    const { assert!(K.is_multiple_of(M) && K.is_multiple_of(N)) };
    let tile = Tile::of_block::<M, N>(&args.shape);
    let (row, col) = (thread::thread_idx_x() / N, thread::thread_idx_x() % N);
    let a = Shared::<f32>::base(); // [M, K]
    let b = a.add(M * K); // [K, N]

    let mut sum = 0.0;
    let mut k = tile.k_start;
    while k < tile.k_end {
        copy::<M, K>(a, &args.a, [tile.batch, tile.row, k], [args.shape.m, tile.k_end], M * N);
        copy::<K, N>(b, &args.b, [tile.batch, k, tile.col], [tile.k_end, args.shape.n], M * N);
        // No thread may read the tiles before all have written their part.
        thread::sync_threads();
        for step in 0..K {
            sum = fma(a.add(row * K + step).load(), b.add(step * N + col).load(), sum);
        }
        // No thread may overwrite the tiles before all have read them.
        thread::sync_threads();
        k += K;
    }
    // Threads outside C had to stay for the barriers. This leaves their sums out.
    args.epilogue.store(tile.output, tile.row + row, tile.col + col, sum);
}

/// Shares the copy of a `ROWS` by `COLS` tile among `threads` threads. What lies past the matrix's
/// `rows` and `cols` becomes zero, and so adds nothing to any sum.
#[inline(always)]
fn copy<const ROWS: u32, const COLS: u32>(
    to: Shared<f32>,
    from: &Matrix,
    [batch, top, left]: [u32; 3],
    [rows, cols]: [u32; 2],
    threads: u32,
) {
    for turn in 0..ROWS * COLS / threads {
        let index = turn * threads + thread::thread_idx_x();
        let (row, col) = (top + index / COLS, left + index % COLS);
        let inside = row < rows && col < cols;
        to.add(index).store(if inside { from.at(batch, row, col).load() } else { 0.0 });
    }
}
