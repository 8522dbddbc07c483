//! The implicit path: feeding the kernels as many images at a time as the workspace allows.

use super::catalog::{CORRELATIONS, GRADIENTS};
use super::feed::Feed;
use super::images::pieces;
use super::plan::Class;
use super::problem::{Correlation, GradientPart, WeightGradient};
use super::settings::Settings;
use super::{dispatch, explicit, pointwise};
use crate::ops::gemm;
use crate::{Result, Work};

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
    if let [problem] = problems
        && let Some(product) = pointwise::correlation(settings, problem)
    {
        // SAFETY: the caller's.
        return unsafe { gemm::enqueue(work, product, settings.choice) };
    }
    let Some(feed) = Feed::of_correlations(settings, problems, work.info()) else {
        // SAFETY: the caller's.
        return problems
            .iter()
            .try_for_each(|one| unsafe { explicit::correlate(work, settings, one) });
    };
    let (first, start) = (problems[0], work.scratch_mark());
    // SAFETY: the caller's.
    let folded = feed.fold.map(|fold| unsafe { fold.filters(work, first.filters) }).transpose()?;
    let (images, mark) = (first.windows.images, work.scratch_mark());
    for group in pieces(images.shape[0], feed.at_a_time) {
        // SAFETY: the caller's.
        let ready = unsafe { feed.ready(work, first.windows.on(images.group(&group)))? };
        for problem in problems {
            let (output, gate) = (problem.output.group(&group), problem.gate.group(&group));
            let (windows, filters) = match folded {
                Some(filters) => (ready, filters),
                None => (problem.windows.on(ready.images), problem.filters),
            };
            let class = feed.correlation_class(settings, problem);
            let class = Class { batch: group.len(), ..class };
            let plan = dispatch::plan(&class, work.info(), settings)?;
            let part = Correlation { windows, filters, output, gate, ..*problem };
            // SAFETY: the caller's, and the images are ready.
            unsafe { CORRELATIONS.run(work, &plan, &part)? };
        }
        work.rewind_scratch(mark);
    }
    work.rewind_scratch(start);
    Ok(())
}

/// # Safety
///
/// The problem's tensors must be declared to `work`.
pub(super) unsafe fn weight_gradient(
    work: &mut Work<'_>,
    settings: &Settings<'_>,
    problem: &WeightGradient,
) -> Result<()> {
    let (WeightGradient { gradient, bias, .. }, mark) = (*problem, work.scratch_mark());
    // SAFETY: the caller's.
    unsafe {
        let has_bias = if let Some(product) = pointwise::gradient(settings, problem) {
            pointwise::weight_gradient(work, settings, problem, product).map(|()| false)?
        } else if let Some(feed) = Feed::of_gradient(settings, problem, work.info()) {
            feed_gradient(work, settings, problem, &feed)?
        } else {
            explicit::weight_gradient(work, settings, problem).map(|()| true)?
        };
        work.rewind_scratch(mark);
        if has_bias || bias.is_none() {
            return Ok(());
        }
        weight_gradient(work, settings, &WeightGradient::of_bias(gradient, bias))
    }
}

/// Gives the gradient of the weights, and says whether that of the bias came with it. The problem's
/// tensors must be declared to `work`.
unsafe fn feed_gradient(
    work: &mut Work<'_>,
    settings: &Settings<'_>,
    problem: &WeightGradient,
    feed: &Feed,
) -> Result<bool> {
    let (WeightGradient { windows, gradient, .. }, reader) = (*problem, feed.reader);
    let class = feed.gradient_class(settings, problem);
    let plan = dispatch::plan(&class, work.info(), settings)?;

    let partials = problem.partials(work, plan.splits, class.size()[1])?;
    let reads_gradient = plan.copies_gradient || reader.reads_flat(&gradient);
    let mark = work.scratch_mark();
    for group in pieces(gradient.shape[0], feed.at_a_time) {
        // SAFETY: the caller's, and both operands are brought into the form that the kernel reads.
        unsafe {
            let windows = feed.ready(work, windows.on(windows.images.group(&group)))?;
            let gradient = reader.ready(work, gradient.group(&group), reads_gradient)?;
            let problem = WeightGradient { windows, gradient, ..*problem };
            let part = GradientPart { problem, partials, accumulate: group.start > 0 };
            GRADIENTS.run(work, &plan, &part)?;
        }
        work.rewind_scratch(mark);
    }
    let results = if plan.sums_bias { *problem } else { problem.without_bias() };
    let taps = [class.taps[0], class.taps[1], class.channels];
    let folded = feed.fold.map_or([1; 2], |fold| fold.taps(&windows));
    // SAFETY: the caller's.
    unsafe { results.reduce(work, partials, plan.splits, taps, folded)? };
    Ok(plan.sums_bias)
}
