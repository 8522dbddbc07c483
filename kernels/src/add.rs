//! Matrix addition on a 2-D grid: the first kernel to read.
//!
//! It does one operation for every 12 bytes that it moves, so memory sets its speed. Neighbouring
//! threads take neighbouring columns, which lets a warp's accesses merge into a few wide ones.

use core::array::from_fn;

use ferrotile_device::{Kernel, kernel, thread};

use crate::strided::{Floats, Index};

/// The elements of one wide access: 16 bytes of f32.
pub const VECTOR: usize = 4;
/// The vectors that a thread of [`ADD_VECTORS`] takes. With one, 16-bit types would keep too few
/// bytes in flight to hide the memory's latency.
pub const VECTORS: usize = 2;

/// `sum = a + b`, all of one shape.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct AddArgs {
    /// The shape.
    pub shape: Index,
    /// The first term.
    pub a: Floats,
    /// The second term.
    pub b: Floats,
    /// The output.
    pub sum: Floats,
}

/// For aligned rows whose elements are adjacent. The grid must cover the shape, whose first axis
/// must be 1.
pub static ADD_VECTORS: Kernel<AddArgs> =
    kernel!("add_vectors", add_vectors, AddArgs, threads: 256, min_blocks: 4);

/// One element at a time, for any strides and any grid.
pub static ADD: Kernel<AddArgs> = kernel!("add", add, AddArgs);

#[inline(always)]
fn add_vectors(args: &AddArgs) {
    let [_, _, rows, columns] = args.shape;
    let ([x, row], matrix) = (place_in_grid(), thread::block_idx_z().into());
    // A thread's vectors lie a block's width apart, so that each access of a warp has no gaps.
    let width = thread::block_dim_x();
    let first = x + times(thread::block_idx_x(), width) * (VECTORS as u64 - 1);
    let at: [Index; VECTORS] =
        from_fn(|i| [0, matrix, row, (first + times(i as u32, width)) * VECTOR as u64]);
    // Blocks at the edges reach past the matrix.
    add_at::<VECTOR, VECTORS>(args, at, from_fn(|i| row < rows && at[i][3] < columns));
}

#[inline(always)]
fn add(args: &AddArgs) {
    for_my_share::<1>(args.shape, |at| add_at::<1, 1>(args, [at], [true]));
}

#[inline(always)]
fn add_at<const V: usize, const N: usize>(args: &AddArgs, at: [Index; N], inside: [bool; N]) {
    let (a, b) = (args.a.load_each::<V, N>(at, inside), args.b.load_each::<V, N>(at, inside));
    args.sum.store_each::<V, N>(at, inside, from_fn(|run| from_fn(|i| a[run][i] + b[run][i])));
}

/// This thread's x and y among all threads. The grid lies over a matrix with x along its columns
/// and y along its rows, and z counts matrices.
#[inline(always)]
fn place_in_grid() -> [u64; 2] {
    [
        times(thread::block_idx_x(), thread::block_dim_x()) + u64::from(thread::thread_idx_x()),
        times(thread::block_idx_y(), thread::block_dim_y()) + u64::from(thread::thread_idx_y()),
    ]
}

#[inline(always)]
fn times(blocks: u32, threads: u32) -> u64 {
    u64::from(blocks) * u64::from(threads)
}

/// Visits this thread's runs of `V` columns. A grid that is too small to cover the shape moves on
/// by its own size, so every grid gives the same result.
#[inline(always)]
pub(crate) fn for_my_share<const V: usize>(shape: Index, visit: impl Fn(Index)) {
    let [groups, matrices, rows, columns] = shape;
    let [x, y] = place_in_grid();
    let width = times(thread::grid_dim_x(), thread::block_dim_x());
    let height = times(thread::grid_dim_y(), thread::block_dim_y());

    let mut z = u64::from(thread::block_idx_z());
    while z < groups * matrices {
        // Division is slow, and only a tensor with four axes needs it.
        let (group, matrix) = if groups == 1 { (0, z) } else { (z / matrices, z % matrices) };
        let mut row = y;
        while row < rows {
            let mut column = x * V as u64;
            while column < columns {
                visit([group, matrix, row, column]);
                column += width * V as u64;
            }
            row += height;
        }
        z += u64::from(thread::grid_dim_z());
    }
}
