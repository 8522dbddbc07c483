//! `f32-split`: a persistent kernel on three parts, and the launches that surround it.

use ferrotile_kernels::conv::Implicit;
use ferrotile_kernels::conv::persistent::split::fallback::{self, Fallback, FallbackArgs};
use ferrotile_kernels::conv::persistent::split::{SplitCorrelation, SplitGradient};
use ferrotile_kernels::gemm::Shape;

use super::Persistent;
use crate::ops::conv::images::Images;
use crate::ops::conv::parts::{self, Parts};
use crate::ops::conv::plan::{Class, ConvPlan, Kind};
use crate::ops::conv::problem::{Correlation, GradientPart};
use crate::ops::conv::tiled;
use crate::ops::dispatch::{Constant, Family, Model, Nanoseconds};
use crate::{DeviceInfo, Global, LaunchShape, Result, Work};

/// The nanoseconds of the launches around the product.
const LAUNCHES: Constant = Constant::new("conv split", "launches", 1800.0);
/// The bytes that each SM moves in a nanosecond of splitting.
const RATE: Constant = Constant::new("conv split", "rate", 20.0);

pub(in crate::ops::conv) struct Split<A: 'static> {
    persistent: Persistent<A>,
}

impl Split<SplitCorrelation> {
    /// `plan` as the kernel sees it, with the parts for channels.
    fn of_parts(plan: &ConvPlan) -> ConvPlan {
        let channels = parts::channels(Kind::Correlation, plan.class.channels);
        ConvPlan { class: Class { channels, ..plan.class }, ..*plan }
    }
}

impl<A> Split<A> {
    pub fn new(entry: &'static Implicit<A>, step_clocks: Constant) -> Self {
        Self { persistent: Persistent::new(entry, step_clocks) }
    }

    /// The time to write the parts of the images, and `more_bytes` of others.
    fn splitting(&self, class: &Class, more_bytes: usize, model: &Model<'_>) -> Nanoseconds {
        let written = class.batch * class.parts_bytes.unwrap_or(0) + more_bytes;
        // Each f32 that is read is as large as two parts.
        let moved = written as f64 * (1.0 + 2.0 / parts::count(class.kind) as f64);
        let rate = f64::from(model.get(RATE)) * f64::from(model.card.sm_count);
        f64::from(model.get(LAUNCHES)) + moved / rate
    }
}

/// The elements in the parts of a correlation's filters.
fn filter_parts(plan: &ConvPlan) -> usize {
    let [_, n, k] = Split::of_parts(plan).class.size();
    n * k
}

impl Family<Correlation> for Split<SplitCorrelation> {
    /// The problem as the fallback reads it, and the parts of its images and of its filters.
    type Prepared = (Correlation, Parts, Images);

    fn plans(&self, plain: ConvPlan, card: &DeviceInfo) -> Vec<ConvPlan> {
        if filter_parts(&plain) > i32::MAX as usize {
            return Vec::new();
        }
        let plans = self.persistent.in_each_cluster(Self::of_parts(&plain), card).into_iter();
        plans.map(|plan| ConvPlan { class: plain.class, reads_parts: true, ..plan }).collect()
    }

    fn cost(&self, plan: &ConvPlan, model: &Model<'_>) -> Nanoseconds {
        self.splitting(&plan.class, filter_parts(plan) * size_of::<u16>(), model)
            + self.persistent.time(&Self::of_parts(plan), model)
    }

    unsafe fn prepare(
        &self,
        work: &mut Work<'_>,
        plan: &ConvPlan,
        problem: &Correlation,
    ) -> Result<Self::Prepared> {
        let parts = problem.parts.expect("the images are split for a plan that reads parts");
        // SAFETY: the caller's, and the filters are made readable first.
        unsafe {
            let filters = plan.class.reader.ready_filters(work, problem.filters)?;
            let split = parts.partner(work, Kind::Correlation, filters)?;
            Ok((Correlation { filters, ..*problem }, parts, split))
        }
    }

    unsafe fn launch(
        &self,
        work: &mut Work<'_>,
        plan: &ConvPlan,
        (ready, parts, filters): Self::Prepared,
    ) -> Result<()> {
        let (Self { persistent }, wide, failed) = (self, &Self::of_parts(plan), parts.failed);
        let split = Correlation { windows: parts.windows(&ready.windows), filters, ..ready };
        let of_parts = persistent.correlation_args(work, wide, &split, true)?;
        let args = SplitCorrelation { of_parts, failed, unused: 0 };
        let (shape, tiles) = tiled::cut(plan.class.size(), 1, fallback::CORRELATION.tile);
        let plain = tiled::correlation_args(plan, &ready, shape);
        // SAFETY: the caller's, and only one of the two writes the output.
        unsafe {
            work.launch(
                &persistent.entry.kernel,
                persistent.launch_shape(wide, work.info()),
                &args,
            )?;
            fall_back(work, &fallback::CORRELATION, (plain, tiles), failed)
        }
    }
}

impl Family<GradientPart> for Split<SplitGradient> {
    /// The problem as the fallback reads it, and the parts of its images and of its gradient.
    type Prepared = (GradientPart, Parts, Images);

    fn plans(&self, plain: ConvPlan, card: &DeviceInfo) -> Vec<ConvPlan> {
        self.persistent.gradient_plans(ConvPlan { reads_parts: true, ..plain }, card)
    }

    fn cost(&self, plan: &ConvPlan, model: &Model<'_>) -> Nanoseconds {
        self.splitting(&plan.class, 0, model) + self.persistent.gradient_time(plan, model)
    }

    unsafe fn prepare(
        &self,
        work: &mut Work<'_>,
        _: &ConvPlan,
        part: &GradientPart,
    ) -> Result<Self::Prepared> {
        // SAFETY: the caller's, and both operands are readable.
        unsafe {
            let parts = Parts::of(work, Kind::WeightGradient, &part.problem.windows)?;
            let gradient = parts.partner(work, Kind::WeightGradient, part.problem.gradient)?;
            Ok((*part, parts, gradient.flattened().expect("parts are dense")))
        }
    }

    unsafe fn launch(
        &self,
        work: &mut Work<'_>,
        plan: &ConvPlan,
        (part, parts, gradient): Self::Prepared,
    ) -> Result<()> {
        let (Self { persistent }, failed) = (self, parts.failed);
        let (plan, windows) =
            (&persistent.of_group(plan, &part), parts.windows(&part.problem.windows));
        let mut of_parts = persistent.gradient_args(work, plan, &part, (&windows, &gradient))?;
        // Each step of k takes a stage for each part.
        let (Shape { m, n, k, splits, .. }, [down, across, step]) =
            (of_parts.product.gemm.shape, persistent.group(plan));
        let count = parts::count(Kind::WeightGradient) as u32;
        let size = [m, n, count * k.next_multiple_of(step)];
        of_parts.product.gemm.shape = Shape::new(size, 1, splits, [down, across, count * step]);
        let part_strides = [parts.images, gradient].map(|images| images.channels() as u32 / count);
        let args = SplitGradient { of_parts, failed, part_strides };

        let size = tiled::gradient_size(plan, &part);
        let (shape, tiles) = tiled::cut(size, plan.splits, fallback::GRADIENT.tile);
        let plain = tiled::gradient_args(plan, &part, shape);
        // SAFETY: the caller's, and only one of the two writes the partial sums.
        unsafe {
            work.launch(
                &persistent.entry.kernel,
                persistent.launch_shape(plan, work.info()),
                &args,
            )?;
            fall_back(work, &fallback::GRADIENT, (plain, tiles), failed)
        }
    }
}

/// Enqueues the f32 kernel that takes the `tiles` of `plain` if the tensor cores have stood down.
/// The problem's tensors must be declared to `work`.
unsafe fn fall_back<A: Copy + Send + Sync>(
    work: &mut Work<'_>,
    Fallback { kernel, .. }: &'static Fallback<A>,
    (plain, tiles): (A, u32),
    failed: Global<u32>,
) -> Result<()> {
    let blocks = tiles.min(work.info().sm_count * kernel.info.min_blocks);
    let shape = LaunchShape::linear(blocks, kernel.info.threads);
    // SAFETY: the caller's.
    unsafe { work.launch(kernel, shape, &FallbackArgs { plain, failed, tiles }) }
}
