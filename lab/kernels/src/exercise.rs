//! Your kernels. Each function is run by every thread of the grid.

// Until the bodies are written.
#![allow(unused)]

use ferrotile_device::math::fma;
use ferrotile_device::{Shared, thread};

use crate::{Im2colArgs, MatmulArgs, TILE};

pub fn matmul(args: &MatmulArgs) {
    let (x, y) = (thread::thread_idx_x(), thread::thread_idx_y());
    let a_tile = Shared::<f32>::base(); // [TILE, TILE]
    let b_tile = a_tile.add(TILE * TILE); // [TILE, TILE]

    // Step 1: find this thread's row and column of C, from `thread::block_idx_x()` and its kin.
    // Sum over k with `args.a.at(row, k).load()` and `fma`, and call `args.finish`.
    //
    // Step 2: walk along k a tile at a time. Each thread copies one element of A and one of B to
    // shared memory, with `a_tile.add(index).store(value)`, and then all multiply from there.
    // `thread::sync_threads()` waits for the whole block.
}

pub fn im2col(args: &Im2colArgs) {
    let index = thread::block_idx_x() * thread::block_dim_x() + thread::thread_idx_x();

    // Step 6: write element `index` of `args.columns`, if there is one. Its row says which channel
    // and which place in a window; its column says which window.
}
