//! The persistent kernel on split operands: a main loop and an epilogue of its own.

use ferrotile_device::mma::{F16, Operand};
use ferrotile_tile::main_loop::{Arithmetic, Pipeline};
use ferrotile_tile::{Float, Fragment, MainLoop, Matrix, Params, Product, Values};

use super::{Findings, GROUP, Lines};

/// Three f16 products for each f32 one.
pub enum Split {}

impl MainLoop for Split {
    const ARITHMETIC: Arithmetic = Arithmetic::Split;
    const ELEMENT_BYTES: u32 = 2;
    const K: u32 = GROUP;

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn run<const R: usize>(from: &mut Pipeline, steps: u32, meanwhile: impl Fn()) -> Fragment<R> {
        meanwhile();
        // Products 2 and 3 of a stage hold the low parts.
        sum_pairs::<F16, R>(from, steps, [[2, 0], [3, 1], [0, 2], [1, 3], [0, 0], [1, 1]])
    }
}

/// Sums the products of these `pairs` of pieces of A and B, in each stage. The small terms must
/// come first, while the sum is small enough to hold their bits.
#[inline(always)]
pub(super) fn sum_pairs<T: Operand, const R: usize>(
    from: &mut Pipeline,
    steps: u32,
    pairs: [[u32; 2]; 6],
) -> Fragment<R> {
    from.promoting(
        [steps, 2, 2],
        #[inline(always)]
        |from, sums, stage, keep| {
            let (a, b) = from.operands::<T, false, false>(stage, 2 * R);
            let pair = |i: u32| (a.product(pairs[i as usize][0]), b.product(pairs[i as usize][1]));
            sums.start(6, keep, pair);
        },
    )
}

/// The parameter of a product of split operands.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct SplitProduct {
    /// The product of the parts.
    pub product: Product,
    /// What preparing them found.
    pub findings: Findings,
    /// Keeps the struct free of padding.
    pub unused: u64,
}

impl Params for SplitProduct {
    #[inline(always)]
    fn product(&self) -> &Product {
        &self.product
    }

    #[inline(always)]
    fn is_wanted(&self) -> bool {
        self.findings.two_failed.load() == 0
    }

    #[inline(always)]
    fn epilogue(&self, values: &mut impl Values) {
        let factors = |lines: Lines| Matrix {
            batch_stride: u64::from(lines.batch_step * Lines::WORDS) * u64::from(lines.count),
            ..Matrix::per_row(lines.unscale(0, 0))
        };
        values.combine(&factors(self.findings.a), Float::F32, |sum, factor| sum * factor);
        values.combine(&factors(self.findings.b).transposed(), Float::F32, |sum, factor| {
            sum * factor
        });
    }
}
