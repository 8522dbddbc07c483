//! Matrix addition on a 2-D grid: the first kernel to read.
//!
//! It does one operation for every 12 bytes that it moves, so memory sets its speed. Neighbouring
//! threads take neighbouring columns, which lets a warp's accesses merge into a few wide ones.

use ferrotile_device::{Kernel, kernel, thread};

use crate::strided::{Floats, Index};

/// The columns that one thread of [`ADD_VECTORS`] takes at a time: 16 bytes of f32.
pub const VECTOR: usize = 4;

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

/// One element a thread, for any strides.
pub static ADD: Kernel<AddArgs> = kernel!("add", add::<1>, AddArgs);

/// [`VECTOR`] elements a thread, for aligned rows whose elements are adjacent.
pub static ADD_VECTORS: Kernel<AddArgs> =
    kernel!("add_vectors", add::<VECTOR>, AddArgs, threads: 256, min_blocks: 4);

#[inline(always)]
fn add<const V: usize>(args: &AddArgs) {
    for_my_share::<V>(args.shape, |at| {
        let (a, b) = (args.a.load::<V>(at), args.b.load::<V>(at));
        args.sum.store::<V>(at, core::array::from_fn(|i| a[i] + b[i]));
    });
}

/// Visits this thread's runs of `V` columns. The grid lies over the matrix with x along the
/// columns, y along the rows and z along the matrices. A grid that is too small to cover it moves
/// on by its own size, so every grid gives the same result.
#[inline(always)]
pub(crate) fn for_my_share<const V: usize>(shape: Index, visit: impl Fn(Index)) {
    let [groups, matrices, rows, columns] = shape;
    let times = |blocks: u32, threads: u32| u64::from(blocks) * u64::from(threads);
    let x = times(thread::block_idx_x(), thread::block_dim_x()) + u64::from(thread::thread_idx_x());
    let y = times(thread::block_idx_y(), thread::block_dim_y()) + u64::from(thread::thread_idx_y());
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
