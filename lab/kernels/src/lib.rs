//! The lab's kernels: what they are told, and how they are launched. The bodies are in
//! `exercise.rs`, for you to write, and in `solution.rs`.

#![no_std]

mod exercise;
mod solution;

pub use ferrotile_device::Global;
use ferrotile_device::{Kernel, kernel};

/// A block of the matmul is `TILE` by `TILE` threads, and computes as many elements of C.
pub const TILE: u32 = 16;
/// The threads of a block of im2col.
pub const IM2COL_THREADS: u32 = 256;

/// An f32 matrix in global memory.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Matrix {
    /// The first element.
    pub base: Global<f32>,
    /// The elements from one row to the next.
    pub row_stride: u64,
    /// The elements from one column to the next.
    pub col_stride: u64,
}

impl Matrix {
    /// The address of an element. Nothing checks that there is one.
    pub fn at(&self, row: u32, col: u32) -> Global<f32> {
        self.base.add(u64::from(row) * self.row_stride + u64::from(col) * self.col_stride)
    }
}

/// `C = A · B + bias`. The grid lies over C, with x along its columns and y along its rows.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MatmulArgs {
    /// m by k.
    pub a: Matrix,
    /// k by n.
    pub b: Matrix,
    /// m by n, or null.
    pub bias: Matrix,
    /// m by n.
    pub c: Matrix,
    /// The rows of A and C.
    pub m: u32,
    /// The columns of B and C.
    pub n: u32,
    /// The columns of A and rows of B.
    pub k: u32,
}

impl MatmulArgs {
    /// Adds the bias to `sum`, and writes it to C.
    pub fn finish(&self, row: u32, col: u32, sum: f32) {
        let bias = if self.bias.base.is_null() { 0.0 } else { self.bias.at(row, col).load() };
        self.c.at(row, col).store(sum + bias);
    }
}

/// Copies each square window of an image into a column of a matrix. The grid is 1-D, and has at
/// least one thread for each element of that matrix.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Im2colArgs {
    /// Dense, of shape `[channels, height, width]`.
    pub image: Global<f32>,
    /// Dense, of shape `[channels * size * size, (height - size + 1) * (width - size + 1)]`.
    pub columns: Global<f32>,
    /// The planes of the image.
    pub channels: u32,
    /// The rows of a plane.
    pub height: u32,
    /// The columns of a plane.
    pub width: u32,
    /// The side of a window.
    pub size: u32,
}

/// One set of answers.
pub struct Kernels {
    /// The product, with shared memory for one tile of A and one of B.
    pub matmul: Kernel<MatmulArgs>,
    /// The first half of a convolution.
    pub im2col: Kernel<Im2colArgs>,
}

macro_rules! kernels {
    ($module:ident) => {
        Kernels {
            matmul: kernel!(
                concat!(stringify!($module), "_matmul"), $module::matmul, MatmulArgs,
                threads: TILE * TILE, shared_bytes: 2 * TILE * TILE * 4,
            ),
            im2col: kernel!(
                concat!(stringify!($module), "_im2col"), $module::im2col, Im2colArgs,
                threads: IM2COL_THREADS,
            ),
        }
    };
}

/// Yours.
pub static EXERCISE: Kernels = kernels!(exercise);
/// The reference.
pub static SOLUTION: Kernels = kernels!(solution);
