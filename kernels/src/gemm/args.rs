//! What a matmul kernel is told, and which part of the product each block takes.

use ferrotile_device::tma::TensorMap;
use ferrotile_device::{Global, thread};

use super::Epilogue;
use super::split::Findings;

/// A batch of matrices in global memory. Strides count elements, and may be zero.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Matrix {
    /// The first element.
    pub base: Global<u8>,
    /// From one row to the next.
    pub row_stride: u64,
    /// From one column to the next.
    pub col_stride: u64,
    /// From one matrix to the next.
    pub batch_stride: u64,
}

impl Matrix {
    /// Stands for an optional matrix that was left out.
    pub const NONE: Self =
        Self { base: Global::NULL, row_stride: 0, col_stride: 0, batch_stride: 0 };

    /// How many elements past the first this one lies.
    #[inline(always)]
    pub fn index(&self, batch: u32, row: u32, col: u32) -> u64 {
        u64::from(batch) * self.batch_stride
            + u64::from(row) * self.row_stride
            + u64::from(col) * self.col_stride
    }

    /// The address of an element, for a matrix of `T`.
    #[inline(always)]
    pub fn at<T>(&self, batch: u32, row: u32, col: u32) -> Global<T> {
        self.base.cast().add(self.index(batch, row, col))
    }

    /// Which of the matrices in memory serves product `batch`: the first, if it is the only one.
    #[inline(always)]
    pub fn stored(&self, batch: u32) -> u32 {
        if self.batch_stride == 0 { 0 } else { batch }
    }

    /// The same memory with rows and columns exchanged.
    #[inline(always)]
    #[must_use]
    pub fn transposed(self) -> Self {
        Self { row_stride: self.col_stride, col_stride: self.row_stride, ..self }
    }
}

/// The sizes of a product. Each is at least 1 and below 2³¹.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Shape {
    /// The rows of A and C.
    pub m: u32,
    /// The columns of B and C.
    pub n: u32,
    /// The columns of A and rows of B.
    pub k: u32,
    /// How many products there are.
    pub batch: u32,
    /// How many blocks share the sum over k. Each writes a matrix of its own, and
    /// a second kernel adds those in order.
    pub splits: u32,
    /// The steps of k in each split but the last: a multiple of the tile's k. No split is empty.
    pub k_per_split: u32,
}

/// The arguments of a kernel that loads its operands by address.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct GemmArgs {
    /// m by k.
    pub a: Matrix,
    /// k by n.
    pub b: Matrix,
    /// The sizes.
    pub shape: Shape,
    /// Where the sums go.
    pub epilogue: Epilogue,
}

/// The arguments of a kernel that loads its operands by TMA. A map's axes are the operand's
/// contiguous one, the other one, and the batch.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct TmaArgs {
    /// Describes `gemm.a`.
    pub a: TensorMap,
    /// Describes `gemm.b`.
    pub b: TensorMap,
    /// The problem. An operand with a batch stride of 0 has a map of one matrix.
    pub gemm: GemmArgs,
}

/// The arguments of a persistent Hopper kernel.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct PersistentArgs {
    /// Describes the output, if `stores_by_tma`.
    pub c: TensorMap,
    /// The problem, with boxes of 128 bytes by this block's share of a tile.
    pub tma: TmaArgs,
    /// What preparing the operands found, for split arithmetic alone.
    pub findings: Findings,
    /// The tiles that a cluster covers, down and across: each a power of two.
    pub cluster: [u32; 2],
    /// How many such groups of tiles there are, over all splits and matrices.
    pub groups: u32,
    /// 1 if the output is aligned, and needs no more than alpha, a row of bias and ReLU.
    pub stores_by_tma: u32,
    /// 1 if the operands and `shape` describe the transpose of the output. For tf32 alone.
    pub swapped: u32,
}

/// One block's part of a product.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    /// Its first row of C.
    pub row: u32,
    /// Its first column of C.
    pub col: u32,
    /// Its matrix of A and B.
    pub batch: u32,
    /// Its matrix of the output, where each split has its own.
    pub output: u32,
    /// Its first step of k.
    pub k_start: u32,
    /// One past its last step of k.
    pub k_end: u32,
}

impl Tile {
    /// This block's `M` by `N` tile, in a 1-D grid of one block for each tile, split and matrix.
    #[inline(always)]
    pub fn of_block<const M: u32, const N: u32>(shape: &Shape) -> Self {
        Self::numbered(thread::block_idx_x(), M, N, shape)
    }

    /// Tile number `index`. Numbers run down a band of a few rows of tiles before moving right,
    /// so that blocks which run together share both operands in L2.
    #[inline(always)]
    pub fn numbered(index: u32, tile_m: u32, tile_n: u32, shape: &Shape) -> Self {
        let band = (2048 / tile_m).max(1);
        let (down, across) = (shape.m.div_ceil(tile_m), shape.n.div_ceil(tile_n));
        let (output, index) = divide(index, down * across);
        let (batch, split) = divide(output, shape.splits);
        let (bands_above, index) = divide(index, band.min(down) * across);
        let top = bands_above * band;
        let (col, row) = divide(index, band.min(down - top));
        let k_start = split * shape.k_per_split;
        Self {
            row: (top + row) * tile_m,
            col: col * tile_n,
            batch,
            output,
            k_start,
            k_end: shape.k.min(k_start + shape.k_per_split),
        }
    }
}

/// Quotient and remainder. A GPU has no divider, and small launches can skip the long way.
#[inline(always)]
fn divide(value: u32, by: u32) -> (u32, u32) {
    match by {
        0 | 1 => (value, 0),
        _ if value < by => (0, value),
        _ => (value / by, value % by),
    }
}
