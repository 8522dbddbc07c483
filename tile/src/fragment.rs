//! A warpgroup's sums: 64 rows, of which each warp has 16 and each thread two.

use core::ops::{Index, IndexMut};

use ferrotile_device::mma::{Operand, Tf32};
use ferrotile_device::wgmma::{self, Accumulator};

use crate::SharedTile;
use crate::shared::PRODUCTS;

/// A thread's `R` finished sums, of `2 * R` columns. Index `[i, j]` is the `i`th of its two rows and
/// the `j`th of its `R / 2` columns, which come in neighbouring pairs.
#[derive(Clone, Copy)]
pub struct Fragment<const R: usize>(pub(crate) [f32; R]);

impl<const R: usize> Fragment<R> {
    /// The sums of no terms.
    pub const ZERO: Self = Self([0.0; R]);

    /// The row among its warp's 16, and the column, of sum `[i, j]` in `lane`.
    #[inline(always)]
    pub const fn position(lane: u32, [i, j]: [usize; 2]) -> [u32; 2] {
        [lane / 4 + 8 * i as u32, lane % 4 * 2 + (j / 2 * 8 + j % 2) as u32]
    }

    /// Replaces each sum by a function of its index and itself.
    #[inline(always)]
    pub fn update(&mut self, function: impl Fn([usize; 2], f32) -> f32) {
        for r in 0..R {
            self.0[r] = function([r / 2 % 2, r / 4 * 2 + r % 2], self.0[r]);
        }
    }
}

impl<const R: usize> Index<[usize; 2]> for Fragment<R> {
    type Output = f32;

    #[inline(always)]
    fn index(&self, [i, j]: [usize; 2]) -> &f32 {
        &self.0[j / 2 * 4 + 2 * i + j % 2]
    }
}

impl<const R: usize> IndexMut<[usize; 2]> for Fragment<R> {
    #[inline(always)]
    fn index_mut(&mut self, [i, j]: [usize; 2]) -> &mut f32 {
        &mut self.0[j / 2 * 4 + 2 * i + j % 2]
    }
}

/// Sums that the tensor cores may still be adding to. All of a warpgroup makes each call.
#[derive(Default)]
pub struct Sums<const R: usize>(Accumulator<R>);

impl<const R: usize> Sums<R> {
    /// Starts a batch of `count` products, given their operands. It adds to the sums if `keep`.
    /// Only 8-bit formats may differ between A and B.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub fn start<A: Operand, B: Operand, const A_MN: bool, const B_MN: bool>(
        &mut self,
        count: u32,
        keep: bool,
        operands: impl Fn(u32) -> (SharedTile<A, A_MN>, SharedTile<B, B_MN>),
    ) {
        wgmma::fence();
        for i in 0..count {
            let (a, b) = operands(i);
            self.0.multiply_mixed::<A, B, A_MN, B_MN>(a.descriptor, b.descriptor, keep || i != 0);
        }
        wgmma::commit();
    }

    /// Starts the products of a whole stage: 64 rows of A, by all of B.
    #[inline(always)]
    pub fn start_stage<A: Operand, B: Operand, const A_MN: bool, const B_MN: bool>(
        &mut self,
        a: &SharedTile<A, A_MN>,
        b: &SharedTile<B, B_MN>,
        keep: bool,
    ) {
        self.start(PRODUCTS, keep, |i| (a.product(i), b.product(i)));
    }

    /// Starts to add products whose A is in registers, as `mma` fragments.
    #[inline(always)]
    pub fn start_from_registers<const P: usize>(&mut self, a: [[u32; 4]; P], b: &SharedTile<Tf32>) {
        self.start_with_fragments(P as u32, true, |i| (a[i as usize], b.product(i)));
    }

    /// [`Self::start`], with each product's A in registers.
    #[doc(hidden)]
    #[inline(always)]
    pub fn start_with_fragments(
        &mut self,
        count: u32,
        keep: bool,
        operands: impl Fn(u32) -> ([u32; 4], SharedTile<Tf32>),
    ) {
        wgmma::fence();
        for i in 0..count {
            let (a, b) = operands(i);
            self.0.multiply_tf32_fragment(a, b.descriptor, keep || i != 0);
        }
        wgmma::commit();
    }

    /// Waits for all but the `PENDING` newest batches. Their operands may then be overwritten.
    #[inline(always)]
    #[track_caller]
    pub fn wait<const PENDING: u32>(&self) {
        wgmma::wait::<PENDING>();
    }

    /// The sums, once every batch has been waited for.
    #[inline(always)]
    #[track_caller]
    pub fn fragment(&mut self) -> Fragment<R> {
        Fragment(*self.0.sums())
    }
}
