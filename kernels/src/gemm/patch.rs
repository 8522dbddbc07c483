//! A square of an operand, brought into shared memory so that it can leave in any order.

use ferrotile_device::{Shared, thread};

use super::Matrix;
use crate::dtype::Float;

/// The rows and columns of a patch.
pub const SIDE: u32 = 64;
/// The threads of a block that loads one.
pub const THREADS: u32 = 256;
/// The shared memory that it takes.
pub const SHARED_BYTES: u32 = SIDE * PITCH * 4;

/// Odd, so that a column lies in 32 different banks, as a row does.
const PITCH: u32 = SIDE + 1;

/// A batch of matrices with any strides, to be read patch by patch.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Source {
    /// Where the elements are.
    pub matrix: Matrix,
    /// Their type.
    pub float: Float,
    /// The rows of each matrix.
    pub rows: u32,
    /// The columns of each matrix.
    pub cols: u32,
    /// The patches of the whole batch, one for each block.
    pub patches: u32,
}

/// The patch that this block holds.
pub(super) struct Patch {
    pub batch: u32,
    pub top: u32,
    pub left: u32,
}

impl Patch {
    /// Loads patch number `index`, with zeros past the edges. The whole block calls this.
    #[inline(always)]
    pub fn load(source: &Source, index: u32) -> Self {
        const LOADS: usize = (SIDE * SIDE / THREADS) as usize;
        const STEP: u32 = THREADS / SIDE;
        let (down, across) = (source.rows.div_ceil(SIDE), source.cols.div_ceil(SIDE));
        let (band, left) = (index / across, index % across * SIDE);
        let (batch, top) = (band / down, band % down * SIDE);

        // Neighbouring threads take neighbouring addresses, whichever axis that is.
        let matrix = &source.matrix;
        let (fast, slow) = (thread::thread_idx_x() % SIDE, thread::thread_idx_x() / SIDE);
        let ([row, col], [row_step, col_step]) = if matrix.col_stride <= matrix.row_stride {
            ([slow, fast], [STEP, 0])
        } else {
            ([fast, slow], [0, STEP])
        };
        let (first, step) =
            (matrix.index(batch, top + row, left + col), matrix.index(0, row_step, col_step));
        let (mut starts, mut inside) = ([0; LOADS], [false; LOADS]);
        for i in 0..LOADS as u32 {
            starts[i as usize] = first + u64::from(i) * step;
            inside[i as usize] =
                top + row + i * row_step < source.rows && left + col + i * col_step < source.cols;
        }
        let values = source.float.load_runs::<1, LOADS>(matrix.base, starts, inside);
        for i in 0..LOADS as u32 {
            Self::at(row + i * row_step, col + i * col_step).store(values[i as usize][0]);
        }
        thread::sync_threads();
        Self { batch, top, left }
    }

    /// `V` elements of one row, counted from the patch's corner.
    #[inline(always)]
    pub fn run<const V: usize>(&self, row: u32, col: u32) -> [f32; V] {
        let mut run = [0.0; V];
        for i in 0..V {
            run[i] = Self::at(row, col + i as u32).load();
        }
        run
    }

    #[inline(always)]
    fn at(row: u32, col: u32) -> Shared<f32> {
        Shared::base().add(row * PITCH + col)
    }
}
