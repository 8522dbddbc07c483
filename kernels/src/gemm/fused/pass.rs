//! The activation as a pass of its own, forwards and backwards, for any card, type and strides.

use ferrotile_device::{Kernel, kernel, thread};
use ferrotile_tile::{Divisor, Float, Matrix};

use super::{Block, Function, zip};

/// The threads of a block.
pub const THREADS: u32 = 128;
/// The rows and the columns that a thread takes.
pub const SIDE: usize = 4;

/// A thread's elements of one matrix.
pub type Square = Block<SIDE, SIDE>;

/// A matrix of the pass's size.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Array {
    /// Its elements, or [`Matrix::NONE`] if it was left out.
    pub matrix: Matrix,
    /// Their type.
    pub float: Float,
    /// 1 if its rows consist of aligned runs of four, else 0.
    pub has_runs_of_four: u32,
}

impl Array {
    #[inline(always)]
    fn is_given(&self) -> bool {
        !self.matrix.base.is_null()
    }
}

/// Reaches the same square of each array. Nothing is read or written past an edge.
pub trait Place {
    /// Reads the square.
    fn load(&self, from: &Array) -> Square;

    /// Rounds and writes it.
    fn store(&self, to: &Array, square: Square);
}

/// The arguments of [`PASS`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct PassArgs {
    /// The function's argument, and the value that multiplies its result if it is a gate.
    pub before: [Array; 2],
    /// Forwards, optional copies of `before`. Backwards, its gradients.
    pub beside: [Array; 2],
    /// Forwards, the output. Backwards, its gradient.
    pub after: Array,
    /// Optionally added to the output.
    pub residual: Array,
    /// The rows and columns of every array.
    pub size: [u32; 2],
    /// The squares that cover a row.
    pub across: Divisor,
    /// The activation.
    pub function: Function,
    /// 1 for the backward pass, else 0.
    pub is_backward: u32,
    /// Keeps the struct free of padding.
    pub unused: u32,
}

impl PassArgs {
    /// The first row and column of the square with that index.
    #[inline(always)]
    pub fn corner(&self, index: u32) -> [u32; 2] {
        let (down, across) = self.across.divide(index);
        [down * SIDE as u32, across * SIDE as u32]
    }

    /// Does the work of one square.
    #[inline(always)]
    pub fn run(&self, place: &impl Place) {
        let (argument, is_gated) = (place.load(&self.before[0]), self.before[1].is_given());
        let value = if is_gated { place.load(&self.before[1]) } else { [[1.0; SIDE]; SIDE] };
        if self.is_backward != 0 {
            let gradient = place.load(&self.after);
            let gradients = self.function.gradients(argument, is_gated.then_some(value), gradient);
            place.store(&self.beside[0], gradients[0]);
            if is_gated {
                place.store(&self.beside[1], gradients[1]);
            }
            return;
        }
        let mut result = zip(self.function.of(argument), value, |gate, value| gate * value);
        if self.residual.is_given() {
            result = zip(result, place.load(&self.residual), |x, residual| x + residual);
        }
        place.store(&self.after, result);
        if self.beside[0].is_given() {
            place.store(&self.beside[0], argument);
        }
        if self.beside[1].is_given() {
            place.store(&self.beside[1], value);
        }
    }
}

/// A square in global memory.
struct OnDevice {
    corner: [u32; 2],
    size: [u32; 2],
}

impl OnDevice {
    /// Where each row starts, from `skip` columns into the square, and whether that is inside.
    #[inline(always)]
    fn rows(&self, matrix: &Matrix, skip: usize) -> ([u64; SIDE], [bool; SIDE]) {
        let (mut starts, mut inside) = ([0; SIDE], [false; SIDE]);
        for i in 0..SIDE {
            let (row, col) = (self.corner[0] + i as u32, self.corner[1] + skip as u32);
            starts[i] = matrix.index(0, row, col);
            inside[i] = row < self.size[0] && col < self.size[1];
        }
        (starts, inside)
    }
}

impl Place for OnDevice {
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn load(&self, from: &Array) -> Square {
        if from.has_runs_of_four != 0 {
            let (starts, inside) = self.rows(&from.matrix, 0);
            return from.float.load_runs(from.matrix.base, starts, inside);
        }
        let mut square = [[0.0; SIDE]; SIDE];
        for j in 0..SIDE {
            let (starts, inside) = self.rows(&from.matrix, j);
            let column = from.float.load_runs::<1, SIDE>(from.matrix.base, starts, inside);
            for i in 0..SIDE {
                square[i][j] = column[i][0];
            }
        }
        square
    }

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn store(&self, to: &Array, square: Square) {
        if to.has_runs_of_four != 0 {
            let (starts, inside) = self.rows(&to.matrix, 0);
            return to.float.store_runs(to.matrix.base, starts, inside, square);
        }
        for j in 0..SIDE {
            let ((starts, inside), mut column) = (self.rows(&to.matrix, j), [[0.0]; SIDE]);
            for i in 0..SIDE {
                column[i][0] = square[i][j];
            }
            to.float.store_runs(to.matrix.base, starts, inside, column);
        }
    }
}

fn pass(args: &PassArgs) {
    let corner = args.corner(thread::block_idx_x() * THREADS + thread::thread_idx_x());
    if corner[0] < args.size[0] {
        args.run(&OnDevice { corner, size: args.size });
    }
}

/// Applies an activation and a residual, or finds the activation's gradient.
pub static PASS: Kernel<PassArgs> =
    kernel!("activation_pass", pass, PassArgs, threads: THREADS, min_blocks: 4);
