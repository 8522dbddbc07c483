//! A checked product in the kernels' terms.

mod class;
mod operand;
mod output;

pub(super) use class::{Class, SideClass, Store};
use ferrotile_kernels::gemm::Major;
pub(crate) use operand::Operand;
pub(super) use operand::{ALIGNMENT, STRIDE_LIMIT};
pub(crate) use output::Output;

use super::Precision;

/// `output = a * b`, for `batch` products with sums of `k` terms.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Problem {
    pub a: Operand,
    pub b: Operand,
    pub output: Output,
    pub k: u32,
    pub batch: u32,
    pub precision: Precision,
}

impl Problem {
    /// The same product, transposed if that makes the output row-major, as kernels expect.
    pub(super) fn row_major(self) -> Self {
        if !self.is_column_major() {
            return self;
        }
        let (a, b) = (self.b.transposed(), self.a.transposed());
        Self { a, b, output: self.output.transposed(), ..self }
    }

    pub(super) fn is_column_major(&self) -> bool {
        let (c, [rows, cols]) = (self.output.c.matrix, self.output.size);
        rows != 1 && cols != 1 && c.col_stride > c.row_stride
    }

    /// Whether the output has no elements.
    pub(super) fn is_empty(&self) -> bool {
        self.batch == 0 || self.output.size.contains(&0)
    }

    /// A and the transpose of B, which look alike.
    pub(super) fn sides(&self) -> [Side; 2] {
        let [m, n] = self.output.size;
        [(self.a, m), (self.b.transposed(), n)].map(|(operand, rows)| Side {
            operand,
            rows,
            k: self.k,
            matrices: if operand.matrix.batch_stride == 0 { 1 } else { self.batch },
        })
    }
}

/// An operand seen as `rows` by `k`: A, or the transpose of B.
#[derive(Clone, Copy, Debug)]
pub(super) struct Side {
    pub operand: Operand,
    pub rows: u32,
    pub k: u32,
    /// How many matrices are stored: the batch, or one that serves it all.
    pub matrices: u32,
}

impl Side {
    /// The operand and its matrices, rows and columns, turned so that k runs along a row if
    /// `k_major`, and else down a column.
    pub fn oriented(&self, k_major: bool) -> (Operand, [u32; 3]) {
        match k_major {
            true => (self.operand, [self.matrices, self.rows, self.k]),
            false => (self.operand.transposed(), [self.matrices, self.k, self.rows]),
        }
    }

    /// This side with strides that TMA takes, if `axis` is contiguous and aligned.
    pub fn aligned(&self, axis: Major) -> Option<Self> {
        let operand = match axis {
            Major::K => self.operand.with_aligned_rows([self.rows, self.k]),
            Major::Mn => {
                let stored = self.operand.transposed().with_aligned_rows([self.k, self.rows]);
                stored.map(Operand::transposed)
            }
            Major::Either => return self.aligned(Major::K).or_else(|| self.aligned(Major::Mn)),
        };
        operand.map(|operand| Self { operand, ..*self })
    }
}
