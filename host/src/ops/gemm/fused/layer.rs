//! A checked fused product, and the choice between its two routes.

use ferrotile_kernels::dtype::Float;
use ferrotile_kernels::gemm::Matrix;

use super::Activation;
use super::pass::Pass;
use super::route::FusedRoute;
use crate::ops::gemm::dispatch::Choice;
use crate::ops::gemm::hopper::fused as hopper;
use crate::ops::gemm::plan::Plan;
use crate::ops::gemm::problem::{Operand, Output, Problem};
use crate::ops::gemm::{self, repack};
use crate::{DeviceInfo, Global, Result, Work};

/// The most workspace that the sums take, unless one row needs more.
const SUMS_LIMIT: u64 = 64 << 20;

/// `c = activation(product) + residual`.
#[derive(Clone, Copy)]
pub(in crate::ops::gemm) struct Layer {
    /// With alpha and the bias. It has the size of the sums, and its output is `kept`.
    pub product: Problem,
    pub activation: Option<Activation>,
    pub residual: Operand,
    pub c: Operand,
    /// Whether the caller asked for the route with a separate pass.
    pub takes_pass: bool,
}

impl Layer {
    pub fn is_gated(&self) -> bool {
        self.activation == Some(Activation::SwiGlu)
    }

    /// That of `c`.
    pub fn size(&self) -> [u32; 2] {
        let [rows, width] = self.product.output.size;
        [rows, if self.is_gated() { width / 2 } else { width }]
    }

    /// Where the value before the activation goes, or [`Operand::NONE`].
    pub fn kept(&self) -> Operand {
        self.product.output.c
    }

    /// The plan that does it all in one kernel, if there is one and it beats a separate pass.
    pub(super) fn fused_plan(&self, card: &DeviceInfo, choice: Choice<'_>) -> Result<Option<Plan>> {
        let only = choice.kernel(self.product.precision)?;
        let multiplies = choice.class_to_plan(&self.product, card)?.is_some();
        // Which route a product takes depends on its rows and its alignment.
        if !multiplies || self.takes_pass || matches!(choice, Choice::Invariant) {
            return Ok(None);
        }
        if let Choice::Plan(plan) = choice {
            return hopper::accept(self, plan, card).map(Some);
        }
        let Some(fused) = hopper::plan(self, card, only)? else { return Ok(None) };
        if only.is_some() {
            return Ok(Some(fused));
        }
        let apart = choice.plan(&self.sums(), card)?.map(|plan| FusedRoute::with_pass(plan, card));
        Ok(apart.is_none_or(|apart| fused.nanoseconds <= apart.plan.nanoseconds).then_some(fused))
    }

    /// Every way to run it, the most promising first. A pass in several bands is left out, since no
    /// one plan need suit them all.
    pub(super) fn routes(&self, card: &DeviceInfo) -> Result<Vec<FusedRoute>> {
        let Some(class) = Choice::Dispatch.class_to_plan(&self.sums(), card)? else {
            return Ok(Vec::new());
        };
        let mut routes = Vec::new();
        if hopper::can_run(self, card) {
            let plans = hopper::ranked(self, card, None).into_iter();
            routes.extend(plans.map(|plan| FusedRoute::fused(plan, self)));
        }
        if self.band_height() == self.size()[0] {
            let plans = Choice::Dispatch.plans(&class, card)?.into_iter();
            routes.extend(plans.map(|plan| FusedRoute::with_pass(plan, card)));
        }
        routes.sort_by(|x, y| x.plan.nanoseconds.total_cmp(&y.plan.nanoseconds));
        Ok(routes)
    }

    /// The whole product into f32, for planning, which looks only at the address's alignment.
    fn sums(&self) -> Problem {
        let [rows, width] = self.product.output.size;
        let row_stride = u64::from(width).next_multiple_of(4);
        let matrix = Matrix { base: Global::NULL, row_stride, col_stride: 1, batch_stride: 0 };
        self.band(0, rows, Operand { matrix, float: Float::F32 })
    }

    /// The rows whose sums the workspace holds at a time.
    fn band_height(&self) -> u32 {
        let [rows, width] = self.product.output.size;
        let most = (SUMS_LIMIT / (4 * u64::from(width).next_multiple_of(32))).max(1);
        // A power of two keeps the bands aligned, and their tiles whole.
        if u64::from(rows) <= most { rows } else { 1 << most.ilog2() }
    }

    /// The product of some `rows` from `top` on, into `sums`.
    fn band(&self, top: u32, rows: u32, sums: Operand) -> Problem {
        let Problem { a, output, .. } = self.product;
        let (size, bias) = ([rows, output.size[1]], output.bias.starting_at([top, 0]));
        let output = Output { c: sums, size, bias, ..output };
        Problem { a: a.starting_at([top, 0]), output, ..self.product }
    }

    /// # Safety
    ///
    /// The matrices must be declared to `work`, and the outputs must overlap nothing.
    pub(super) unsafe fn enqueue(&self, work: &mut Work<'_>, choice: Choice<'_>) -> Result<()> {
        if let Some(plan) = self.fused_plan(work.info(), choice)? {
            // SAFETY: the caller's, and the plan is this layer's.
            return unsafe { hopper::launch(work, &plan, self) };
        }
        if self.product.is_empty() {
            return Ok(());
        }
        let ([rows, cols], width) = (self.size(), u64::from(self.product.output.size[1]));
        let height = self.band_height();
        let sums = repack::allocate(work, Float::F32, [1, height], width)?;
        for top in (0..rows).step_by(height as usize) {
            let height = height.min(rows - top);
            let pass = Pass {
                activation: self.activation,
                size: [height, cols],
                before: sums,
                beside: self.kept().starting_at([top, 0]),
                after: self.c.starting_at([top, 0]),
                residual: self.residual.starting_at([top, 0]),
                is_backward: false,
            };
            // SAFETY: the caller's, and the workspace holds a band of sums.
            unsafe {
                gemm::enqueue(work, self.band(top, height, sums), choice)?;
                pass.enqueue(work)?;
            }
        }
        Ok(())
    }
}
