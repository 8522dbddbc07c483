//! The implicit path: choosing a kernel, and feeding it as many images as the workspace allows.

use ferrotile_kernels::conv::{
    CORRELATIONS, CorrelationArgs, GRADIENTS, GradientArgs, Implicit, THIN_CORRELATION,
    THIN_GRADIENT,
};
use ferrotile_kernels::gemm::Shape;

use super::images::pieces;
use super::problem::{Correlation, WeightGradient};
use super::reader::Reader;
use super::{Settings, explicit, halo};
use crate::{DeviceInfo, LaunchShape, Result, Work};

/// A kernel that takes one tile a block, for a product of some size.
struct Plan<A: 'static> {
    entry: &'static Implicit<A>,
    splits: usize,
    /// Its estimated time.
    clocks: usize,
}

impl<A> Plan<A> {
    /// With `split`, k is shared out so that the blocks just fill the card.
    fn new(entry: &'static Implicit<A>, size: [usize; 3], split: bool, card: &DeviceInfo) -> Self {
        let [down, across, steps] =
            [0, 1, 2].map(|i| size[i].div_ceil(entry.tile[i] as usize).max(1));
        let (info, sm_count) = (&entry.kernel.info, card.sm_count as usize);
        let resident = info.min_blocks.min(card.shared_bytes_per_sm / info.shared_bytes) as usize;
        let most_splits = if split { (sm_count * resident / (down * across)).max(1) } else { 1 };
        let steps_each = steps.div_ceil(most_splits);
        let splits = steps.div_ceil(steps_each);
        // Filling the pipeline and emptying the sums take about two steps.
        let steps = (down * across * splits).div_ceil(sm_count) * steps_each + 2;
        Self { entry, splits, clocks: steps * entry.step_clocks as usize }
    }

    fn shapes(&self, [m, n, k]: [usize; 3]) -> (Shape, LaunchShape) {
        let (size, tile) = ([m, n.max(1), k].map(|size| size as u32), self.entry.tile);
        let blocks = size[0].div_ceil(tile[0]) * size[1].div_ceil(tile[1]) * self.splits as u32;
        let launch = LaunchShape::linear(blocks, self.entry.kernel.info.threads);
        (Shape::new(size, 1, self.splits as u32, tile), launch)
    }
}

/// Runs correlations that all read the same images, which are repacked once for them all.
///
/// # Safety
///
/// The problems' tensors must be declared to `work`.
pub(super) unsafe fn correlate(
    work: &mut Work<'_>,
    settings: &Settings<'_>,
    problems: &[Correlation],
) -> Result<()> {
    let Some(largest) = problems.iter().max_by_key(|problem| problem.windows.cols()) else {
        return Ok(());
    };
    let (images, reader) = (largest.windows.images, Reader::of(&largest.windows, settings));
    let readable = largest.windows.cols() == 0 || reader.reads(&images);
    let at_a_time =
        if readable { usize::MAX } else { settings.workspace / reader.copy_bytes(&images) };
    let has_kernel = reader.thin || settings.runnable(CORRELATIONS, work.info()).next().is_some();
    if at_a_time == 0 || !has_kernel {
        // SAFETY: the caller's.
        return problems
            .iter()
            .try_for_each(|one| unsafe { explicit::correlate(work, settings, one) });
    }

    let mark = work.scratch_mark();
    for group in pieces(images.shape[0], at_a_time) {
        // SAFETY: the caller's.
        let source = unsafe { reader.ready(work, images.group(&group), readable)? };
        for problem in problems {
            let (output, gate) = (problem.output.group(&group), problem.gate.group(&group));
            let part =
                Correlation { windows: problem.windows.on(source), output, gate, ..*problem };
            // SAFETY: the caller's, and the images are ready.
            unsafe { launch_correlation(work, settings, reader, part)? };
        }
        work.rewind_scratch(mark);
    }
    Ok(())
}

/// The problem's tensors must be declared to `work`, and `reader` must read its images.
unsafe fn launch_correlation(
    work: &mut Work<'_>,
    settings: &Settings<'_>,
    reader: Reader,
    mut problem: Correlation,
) -> Result<()> {
    let (windows, card) = (problem.windows, work.info());
    let size = [windows.rows(), problem.output.channels(), windows.cols()];
    let plans =
        settings.runnable(CORRELATIONS, card).map(|entry| Plan::new(entry, size, false, card));
    let plan = plans.min_by_key(|plan| plan.clocks).filter(|_| !reader.thin);
    let quicker = plan.as_ref().and_then(|plan| {
        halo::Plan::correlation(&problem, settings, card).filter(|halo| halo.clocks < plan.clocks)
    });
    let reader = quicker.as_ref().map_or(reader, |halo| reader.in_runs_of(halo.plane_channels()));

    // SAFETY: the caller's, and the filters are brought into the form that the kernel reads.
    unsafe {
        problem.filters = reader.ready_filters(work, problem.filters)?;
        if let Some(halo) = quicker {
            return halo.launch(work, &problem);
        }
        let plan = plan.unwrap_or_else(|| Plan::new(&THIN_CORRELATION, size, false, card));
        let (shape, launch) = plan.shapes(size);
        let args = CorrelationArgs {
            patches: windows.patches(),
            filters: problem.filters.whole().patches(),
            output: problem.kernel_output(true),
            shape,
            rounding: settings.precision.rounding(),
        };
        work.launch(&plan.entry.kernel, launch, &args)
    }
}

/// # Safety
///
/// The problem's tensors must be declared to `work`.
pub(super) unsafe fn weight_gradient(
    work: &mut Work<'_>,
    settings: &Settings<'_>,
    problem: &WeightGradient,
) -> Result<()> {
    let WeightGradient { windows, gradient, .. } = *problem;
    let (images, card, reader) = (windows.images, work.info(), Reader::of(&windows, settings));
    let (reads_images, reads_gradient) = (reader.reads(&images), reader.reads_flat(&gradient));
    let copies = usize::from(!reads_images) * reader.copy_bytes(&images)
        + usize::from(!reads_gradient) * reader.copy_bytes(&gradient);
    let at_a_time = settings.workspace.checked_div(copies).unwrap_or(usize::MAX);
    let entry =
        if reader.thin { Some(&THIN_GRADIENT) } else { settings.runnable(GRADIENTS, card).next() };
    let Some(entry) = entry.filter(|_| at_a_time > 0) else {
        // SAFETY: the caller's.
        return unsafe { explicit::weight_gradient(work, settings, problem) };
    };

    // Every group of images adds to the same parts, so the plan of the first serves for all.
    let (batch, channels) = (gradient.shape[0], reader.channels(&images));
    let (outputs, taps) = (gradient.channels(), windows.taps[0] * windows.taps[1] * channels);
    let first = WeightGradient {
        windows: windows.on(images.group(&(0..batch.min(at_a_time)))),
        ..*problem
    };
    let plan = Plan::new(entry, [outputs, taps, first.windows.rows()], true, card);
    let quicker = (!reader.thin).then(|| halo::Plan::gradient(&first, settings, card)).flatten();
    let quicker = quicker.filter(|halo| halo.clocks < plan.clocks);
    let splits = quicker.as_ref().map_or(plan.splits, |halo| halo.sharers);

    let partials = problem.partials(work, splits, taps)?;
    let mark = work.scratch_mark();
    for group in pieces(batch, at_a_time) {
        let accumulate = group.start > 0;
        // SAFETY: the caller's, and both operands are brought into the form that the kernel reads.
        unsafe {
            let windows = windows.on(reader.ready(work, images.group(&group), reads_images)?);
            let gradient = reader.ready(work, gradient.group(&group), reads_gradient)?;
            if let Some(halo) = &quicker {
                let part = WeightGradient { windows, gradient, ..*problem };
                halo.launch(work, &part, partials, accumulate)?;
            } else {
                let (shape, launch) = plan.shapes([outputs, taps, windows.rows()]);
                let args = GradientArgs {
                    patches: windows.patches(),
                    gradient: gradient.flattened().unwrap_or(gradient).floats,
                    partials,
                    shape,
                    rounding: settings.precision.rounding(),
                    accumulate: accumulate.into(),
                };
                work.launch(&entry.kernel, launch, &args)?;
            }
        }
        work.rewind_scratch(mark);
    }
    // SAFETY: the caller's.
    unsafe { problem.reduce(work, partials, splits, channels) }
}
