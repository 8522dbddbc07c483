//! A matrix transpose through shared memory, so that both its reads and its writes are coalesced.

#![no_std]

use ferrotile_device::{Global, Kernel, Shared, kernel, thread};

/// The side of the square that a block moves, with one thread an element.
pub const TILE: u32 = 32;
/// One spare word a row puts the elements of a column in 32 different banks.
const PITCH: u32 = TILE + 1;

/// `to[column, row] = from[row, column]`, both dense.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct TransposeArgs {
    pub from: Global<f32>,
    pub to: Global<f32>,
    pub rows: u32,
    pub columns: u32,
}

pub static TRANSPOSE: Kernel<TransposeArgs> = kernel!(
    "transpose", transpose, TransposeArgs, threads: TILE * TILE, shared_bytes: TILE * PITCH * 4,
);

fn transpose(&TransposeArgs { from, to, rows, columns }: &TransposeArgs) {
    let tile = Shared::<f32>::base();
    let (x, y) = (thread::thread_idx_x(), thread::thread_idx_y());
    let (top, left) = (thread::block_idx_y() * TILE, thread::block_idx_x() * TILE);
    let index = |row: u32, width: u32, at: u32| u64::from(row) * u64::from(width) + u64::from(at);

    if top + y < rows && left + x < columns {
        tile.add(y * PITCH + x).store(from.add(index(top + y, columns, left + x)).load());
    }
    // Remove this line, and `cargo test` names the read that comes too early.
    thread::sync_threads();
    if left + y < columns && top + x < rows {
        to.add(index(left + y, rows, top + x)).store(tile.add(x * PITCH + y).load());
    }
}
