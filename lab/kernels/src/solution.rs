//! The reference solution's kernels.

use ferrotile_device::math::fma;
use ferrotile_device::{Shared, thread};

use crate::{Im2colArgs, MatmulArgs, TILE};

pub fn matmul(args: &MatmulArgs) {
    let (x, y) = (thread::thread_idx_x(), thread::thread_idx_y());
    let a_tile = Shared::<f32>::base(); // [TILE, TILE]
    let b_tile = a_tile.add(TILE * TILE); // [TILE, TILE]
    let (row, col) = (thread::block_idx_y() * TILE + y, thread::block_idx_x() * TILE + x);

    let mut sum = 0.0;
    for turn in 0..args.k.div_ceil(TILE) {
        // A thread outside C still copies for the others, and a zero adds nothing to their sums.
        let (a_col, b_row) = (turn * TILE + x, turn * TILE + y);
        let a = if row < args.m && a_col < args.k { args.a.at(row, a_col).load() } else { 0.0 };
        let b = if b_row < args.k && col < args.n { args.b.at(b_row, col).load() } else { 0.0 };
        a_tile.add(y * TILE + x).store(a);
        b_tile.add(y * TILE + x).store(b);
        thread::sync_threads();
        for step in 0..TILE {
            sum = fma(a_tile.add(y * TILE + step).load(), b_tile.add(step * TILE + x).load(), sum);
        }
        thread::sync_threads();
    }
    if row < args.m && col < args.n {
        args.finish(row, col, sum);
    }
}

pub fn im2col(args: &Im2colArgs) {
    let index = thread::block_idx_x() * thread::block_dim_x() + thread::thread_idx_x();
    let Im2colArgs { channels, height, width, size, .. } = *args;
    let across = width - size + 1;
    let windows = (height - size + 1) * across;

    let (row, window) = (index / windows, index % windows);
    let (channel, place) = (row / (size * size), row % (size * size));
    if channel < channels {
        let (y, x) = (window / across + place / size, window % across + place % size);
        let pixel = args.image.add(((channel * height + y) * width + x).into()).load();
        args.columns.add(index.into()).store(pixel);
    }
}
