//! Launches the quick kernel for an activation's gradient, where the matrices suit it.

use ferrotile_kernels::dtype::Float;
use ferrotile_kernels::gemm::Divisor;
use ferrotile_kernels::gemm::fused::gradient::{COLS, GRADIENT, GradientArgs, ROWS, RUN, THREADS};

use super::pass::Pass;
use super::{Activation, function};
use crate::ops::gemm::partials::Partials;
use crate::ops::gemm::problem::{Operand, Output};
use crate::{Global, LaunchShape, Result, Work};

/// A backward [`Pass`] that the kernel can do.
pub(super) struct AlignedGradient {
    args: GradientArgs,
    blocks: u32,
}

impl AlignedGradient {
    /// `None` off Hopper, and unless the matrices have one 16-bit type and rows of aligned runs.
    pub fn of(pass: &Pass, work: &Work<'_>) -> Option<Self> {
        let ([rows, cols], float) = (pass.size, pass.before.float);
        let aligned = |operand: Operand| {
            Some(operand.with_aligned_rows(pass.size).filter(|_| operand.float == float)?.matrix)
        };
        let blocks = i32::try_from(u64::from(rows.div_ceil(ROWS)) * u64::from(cols.div_ceil(COLS)));
        let blocks = blocks.ok().filter(|&blocks| blocks != 0)? as u32;
        let is_hopper = work.info().supports(GRADIENT.info.arch);
        if !is_hopper || float == Float::F32 || !cols.is_multiple_of(RUN as u32) {
            return None;
        }
        let args = GradientArgs {
            before: aligned(pass.before)?,
            of_output: aligned(pass.after)?,
            of_before: aligned(pass.beside)?,
            sums: Global::NULL,
            size: pass.size,
            across: Divisor::new(cols.div_ceil(COLS)),
            float,
            function: function(pass.activation),
            is_gated: (pass.activation == Some(Activation::SwiGlu)).into(),
        };
        Some(Self { args, blocks })
    }

    /// Also writes the sum of each of the gradient's columns to the row `sums`, if that is given.
    ///
    /// # Safety
    ///
    /// As for [`Pass::enqueue`], with `sums` among the matrices that are written.
    pub unsafe fn enqueue(mut self, work: &mut Work<'_>, sums: Option<Operand>) -> Result<()> {
        let [rows, cols] = self.args.size;
        let target = sums.map(|sums| Output::plain(sums, [1, cols << self.args.is_gated]));
        let parts = target.map(|sums| Partials::new(work, sums, 1, rows.div_ceil(ROWS)));
        let parts = parts.transpose()?;
        self.args.sums = parts.map_or(Global::NULL, |parts| parts.output().c.matrix.base.cast());
        // SAFETY: the caller's. Each run is one thread's, and each band of rows fills one part.
        unsafe {
            work.launch(&GRADIENT, LaunchShape::linear(self.blocks, THREADS), &self.args)?;
            parts.map_or(Ok(()), |parts| parts.reduce(work))
        }
    }
}
