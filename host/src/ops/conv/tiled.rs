//! The family of implicit kernels that take one tile of the product a block.

use ferrotile_kernels::conv::{CorrelationArgs, GradientArgs, Implicit};
use ferrotile_kernels::gemm::Shape;

use super::plan::{CLOCKS_A_NANOSECOND, ConvPlan};
use super::problem::{Correlation, GradientPart, WeightGradient};
use crate::ops::dispatch::{Constant, Family, Model, Nanoseconds};
use crate::{DeviceInfo, LaunchShape, Result, Work};

/// The steps that it takes to fill the pipeline and to empty the sums.
const OUTSIDE_LOOP: Constant = Constant::new("conv tiled", "steps outside the loop", 2.0);

pub(super) struct Tiled<A: 'static> {
    entry: &'static Implicit<A>,
    step_clocks: Constant,
}

impl<A> Tiled<A> {
    pub fn new(entry: &'static Implicit<A>, step_clocks: Constant) -> Self {
        Self { entry, step_clocks }
    }

    /// The tiles of the output, and the steps of k in each.
    fn tiles_and_steps(&self, plan: &ConvPlan) -> (usize, usize) {
        let size = plan.class.size();
        let [down, across, steps] =
            [0, 1, 2].map(|i| size[i].div_ceil(self.entry.tile[i] as usize).max(1));
        (down * across, steps)
    }

    fn time(&self, plan: &ConvPlan, model: &Model<'_>) -> Nanoseconds {
        let (tiles, steps) = self.tiles_and_steps(plan);
        let rounds = (tiles * plan.splits).div_ceil(model.card.sm_count as usize);
        let each = steps.div_ceil(plan.splits) as f64 + f64::from(model.get(OUTSIDE_LOOP));
        let steps = rounds as f64 * each;
        steps * f64::from(model.get(self.step_clocks)) / CLOCKS_A_NANOSECOND
    }

    fn shapes(&self, size: [usize; 3], splits: usize) -> (Shape, LaunchShape) {
        let (shape, tiles) = cut(size, splits, self.entry.tile);
        (shape, LaunchShape::linear(tiles, self.entry.kernel.info.threads))
    }
}

/// A product's shape, and its tiles over all splits.
pub(super) fn cut([m, n, k]: [usize; 3], splits: usize, tile: [u32; 3]) -> (Shape, u32) {
    let size = [m, n.max(1), k].map(|size| size as u32);
    let tiles = size[0].div_ceil(tile[0]) * size[1].div_ceil(tile[1]) * splits as u32;
    (Shape::new(size, 1, splits as u32, tile), tiles)
}

pub(super) fn correlation_args(
    plan: &ConvPlan,
    ready: &Correlation,
    shape: Shape,
) -> CorrelationArgs {
    CorrelationArgs {
        patches: ready.windows.patches(),
        filters: ready.filters.whole().patches(),
        output: ready.kernel_output(true),
        shape,
        rounding: plan.class.precision.rounding(),
    }
}

/// The m, n and k of `part`, which may have fewer images than its class.
pub(super) fn gradient_size(plan: &ConvPlan, part: &GradientPart) -> [usize; 3] {
    let [m, n, _] = plan.class.size();
    [m, n, part.problem.windows.rows()]
}

pub(super) fn gradient_args(plan: &ConvPlan, part: &GradientPart, shape: Shape) -> GradientArgs {
    let WeightGradient { windows, gradient, .. } = part.problem;
    GradientArgs {
        patches: windows.patches(),
        gradient: gradient.flattened().unwrap_or(gradient).floats,
        partials: part.partials,
        shape,
        rounding: plan.class.precision.rounding(),
        accumulate: part.accumulate.into(),
    }
}

impl Family<Correlation> for Tiled<CorrelationArgs> {
    type Prepared = Correlation;

    fn plans(&self, plain: ConvPlan, _: &DeviceInfo) -> Vec<ConvPlan> {
        vec![plain]
    }

    fn cost(&self, plan: &ConvPlan, model: &Model<'_>) -> Nanoseconds {
        self.time(plan, model)
    }

    unsafe fn prepare(
        &self,
        work: &mut Work<'_>,
        plan: &ConvPlan,
        problem: &Correlation,
    ) -> Result<Correlation> {
        // SAFETY: the caller's.
        let filters = unsafe { plan.class.reader.ready_filters(work, problem.filters) }?;
        Ok(Correlation { filters, ..*problem })
    }

    unsafe fn launch(
        &self,
        work: &mut Work<'_>,
        plan: &ConvPlan,
        ready: Correlation,
    ) -> Result<()> {
        let (shape, launch) = self.shapes(plan.class.size(), 1);
        let args = correlation_args(plan, &ready, shape);
        // SAFETY: the caller's.
        unsafe { work.launch(&self.entry.kernel, launch, &args) }
    }
}

impl Family<GradientPart> for Tiled<GradientArgs> {
    type Prepared = GradientPart;

    /// Shares out k so that the blocks just fill the card.
    fn plans(&self, plain: ConvPlan, card: &DeviceInfo) -> Vec<ConvPlan> {
        let ((tiles, steps), info) = (self.tiles_and_steps(&plain), &self.entry.kernel.info);
        let resident = info.min_blocks.min(card.shared_bytes_per_sm / info.shared_bytes);
        let most_splits = ((card.sm_count * resident) as usize / tiles).max(1);
        vec![ConvPlan { splits: steps.div_ceil(steps.div_ceil(most_splits)), ..plain }]
    }

    fn cost(&self, plan: &ConvPlan, model: &Model<'_>) -> Nanoseconds {
        self.time(plan, model)
    }

    unsafe fn prepare(
        &self,
        _: &mut Work<'_>,
        _: &ConvPlan,
        part: &GradientPart,
    ) -> Result<GradientPart> {
        Ok(*part)
    }

    unsafe fn launch(
        &self,
        work: &mut Work<'_>,
        plan: &ConvPlan,
        part: GradientPart,
    ) -> Result<()> {
        let (shape, launch) = self.shapes(gradient_size(plan, &part), plan.splits);
        let args = gradient_args(plan, &part, shape);
        // SAFETY: the caller's.
        unsafe { work.launch(&self.entry.kernel, launch, &args) }
    }
}
