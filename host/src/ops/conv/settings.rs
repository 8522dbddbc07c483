//! From a checked problem to the path that runs it.

use ferrotile_kernels::dtype::Float;

use super::plan::ConvPlan;
use super::problem::{Correlation, WeightGradient};
use super::{ConvPath, cpu, explicit, implicit};
use crate::ops::gemm::{Choice, Precision};
use crate::{Result, Work};

/// How a checked problem is to be run.
pub(super) struct Settings<'a> {
    pub precision: Precision,
    pub storage: Float,
    pub path: ConvPath,
    pub choice: Choice<'a>,
    pub plan: Option<ConvPlan>,
    /// Whether another pass of the same size runs beside it.
    pub shares_card: bool,
    pub workspace: usize,
}

impl Settings<'_> {
    /// # Safety
    ///
    /// The problems' tensors must be declared to `work`, with shapes that agree. All read the same
    /// images, and each has an output of its own that is not empty.
    pub unsafe fn correlate(&self, work: &mut Work<'_>, problems: &[Correlation]) -> Result<()> {
        let each = match self.path {
            _ if work.is_cpu() => cpu::correlate,
            ConvPath::Im2col => explicit::correlate,
            // SAFETY: the caller's.
            ConvPath::Implicit => return unsafe { implicit::correlate(work, self, problems) },
        };
        // SAFETY: the caller's.
        problems.iter().try_for_each(|problem| unsafe { each(work, self, problem) })
    }

    /// # Safety
    ///
    /// The problem's tensors must be declared to `work`, with shapes that agree.
    pub unsafe fn weight_gradient(
        &self,
        work: &mut Work<'_>,
        problem: &WeightGradient,
    ) -> Result<()> {
        let run = match self.path {
            _ if problem.gradient.channels() == 0 => return Ok(()),
            _ if problem.weights.is_empty() && problem.bias.is_none() => return Ok(()),
            _ if work.is_cpu() => cpu::weight_gradient,
            ConvPath::Im2col => explicit::weight_gradient,
            ConvPath::Implicit => implicit::weight_gradient,
        };
        // SAFETY: the caller's.
        unsafe { run(work, self, problem) }
    }
}
