//! Windows of one pixel at stride 1, for which every pass is a matmul of the tensors as they lie.
//!
//! Channels-last images are one matrix of pixels by channels, and images in planes are one each.

use ferrotile_kernels::gemm::Matrix;

use super::images::{Images, Windows};
use super::problem::{Correlation, WeightGradient};
use super::reader::Reader;
use super::settings::Settings;
use crate::ops::dispatch::Threshold;
use crate::ops::gemm::{self, Operand, Output, Problem};
use crate::{Result, Work};

fn is_pointwise(windows: &Windows, settings: &Settings<'_>) -> bool {
    (windows.taps, windows.origin, windows.stride) == ([1; 2], [0; 2], [1; 2])
        && windows.positions == windows.images.size()
        && !Reader::of(windows, settings).thin
}

/// Tensors of the same pixels, each in one row: that of the batch if they all allow it, and
/// otherwise that of an image. The first must be given.
fn in_rows<const N: usize>(tensors: [Images; N]) -> Option<[Images; N]> {
    let each = |flatten: fn(&Images) -> Option<Images>| {
        let flat = tensors.iter().map(|one| if one.is_none() { Some(*one) } else { flatten(one) });
        <[Images; N]>::try_from(flat.collect::<Option<Vec<_>>>()?).ok()
    };
    let is_large = |flat: &[Images; N]| flat[0].shape[2] >= Threshold::PointwisePixels.count();
    each(Images::flattened).or_else(|| each(Images::each_flattened).filter(is_large))
}

/// Weights of one tap, as a matrix of outputs by channels.
fn weights(weights: Images) -> Operand {
    weights.permuted([1, 2, 0, 3]).operand()
}

/// The matmul that a correlation is, if it is one.
pub(super) fn correlation(settings: &Settings<'_>, problem: &Correlation) -> Option<Problem> {
    let Correlation { windows, filters, output, alpha, bias, relu, gate, .. } = *problem;
    if !is_pointwise(&windows, settings) {
        return None;
    }
    let [images, output, gate] = in_rows([windows.images, output, gate])?;
    let [batch, _, pixels, outputs] = output.shape.map(|size| size as u32);
    let plain = Output::plain(output.operand(), [pixels, outputs]);
    Some(Problem {
        a: images.operand(),
        b: weights(filters).transposed(),
        output: Output { alpha, bias: bias.operand(), relu, gate: gate.operand(), ..plain },
        k: images.channels() as u32,
        batch,
        precision: settings.precision,
    })
}

/// The matmul that a weight gradient is, if it is one. A batch of them is a part for each image,
/// and pays only while those parts are small beside the operands.
pub(super) fn gradient(settings: &Settings<'_>, problem: &WeightGradient) -> Option<Problem> {
    if !is_pointwise(&problem.windows, settings) {
        return None;
    }
    let [images, gradient] = in_rows([problem.windows.images, problem.gradient])?;
    let ([batch, _, pixels, channels], outputs) = (images.shape, gradient.channels());
    let part_bytes = outputs * channels * size_of::<f32>();
    let image_bytes = pixels * (channels + outputs) * settings.storage.bytes() as usize;
    let pays = part_bytes as f64 <= Threshold::PointwiseParts.get() * image_bytes as f64
        && part_bytes <= settings.workspace / batch * 2;
    (batch == 1 || pays).then(|| Problem {
        a: gradient.operand().transposed(),
        b: images.operand(),
        output: Output::plain(weights(problem.weights), [outputs as u32, channels as u32]),
        k: pixels as u32,
        batch: batch as u32,
        precision: settings.precision,
    })
}

/// Runs the [`gradient`] of `problem`, which leaves out the bias.
///
/// # Safety
///
/// The problem's tensors must be declared to `work`.
pub(super) unsafe fn weight_gradient(
    work: &mut Work<'_>,
    settings: &Settings<'_>,
    problem: &WeightGradient,
    mut product: Problem,
) -> Result<()> {
    if product.batch == 1 {
        // SAFETY: the caller's.
        return unsafe { gemm::enqueue(work, product, settings.choice) };
    }
    let (parts, channels) = (product.batch as usize, problem.windows.images.channels());
    let partials = problem.partials(work, parts, channels)?;
    let row_stride = 4 * u64::from(partials.runs);
    let batch_stride = row_stride * u64::from(partials.rows);
    let matrix = Matrix { base: partials.base.cast(), row_stride, col_stride: 1, batch_stride };
    product.output.c = Operand { matrix, ..Operand::NONE };
    // SAFETY: the caller's, and the workspace has a part for each product.
    unsafe {
        gemm::enqueue(work, product, settings.choice)?;
        problem.without_bias().reduce(work, partials, parts, [1, 1, channels], [1; 2])
    }
}
