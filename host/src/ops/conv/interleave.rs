//! The input's gradient in planes, at a stride along x.
//!
//! Each phase would write only a part of every sector of memory, which must then be read first. So
//! the phases write a channels-last copy, and one pass turns that into planes.

use super::ConvPath;
use super::explicit::Table;
use super::geometry::Geometry;
use super::images::{Images, pieces};
use super::problem::Correlation;
use super::settings::Settings;
use crate::ops::dispatch::Threshold;
use crate::{Result, Work};

/// The bytes of a copy of one image.
fn bytes(images: &Images) -> usize {
    images.shape[1..].iter().product::<usize>() * images.floats.float.bytes() as usize
}

/// How many images at a time to take this way, if it suits `whole`.
pub(super) fn at_a_time(
    settings: &Settings<'_>,
    whole: &Correlation,
    geometry: &Geometry,
) -> Option<usize> {
    let planes = whole.output.each_flattened()?.permuted([0, 1, 3, 2]);
    let is_dense = planes.flattened()?.strides()[2] == planes.channels() as u64;
    let suits = settings.path == ConvPath::Implicit
        && geometry.stride[1] > 1
        && whole.output.channels() >= Threshold::InterleavedChannels.count()
        && is_dense
        && planes.has_runs_of(4)
        && planes.address().is_multiple_of(16);
    // The rest of the workspace is for a copy of the output's gradient.
    let each = bytes(&whole.output) + bytes(&whole.windows.images);
    Some(settings.workspace / each).filter(|&images| suits && images > 0)
}

/// Runs the phases of `whole`, which must cover its output, for as many images [`at_a_time`].
///
/// # Safety
///
/// The problem's tensors must be declared to `work`, with shapes that agree.
pub(super) unsafe fn input_gradient(
    work: &mut Work<'_>,
    settings: &Settings<'_>,
    whole: &Correlation,
    geometry: &Geometry,
    at_a_time: usize,
) -> Result<()> {
    let mark = work.scratch_mark();
    for group in pieces(whole.output.shape[0], at_a_time) {
        let (result, copy_bytes) = (whole.output.group(&group), group.len() * bytes(&whole.output));
        let (float, [batch, height, width, channels]) = (result.floats.float, result.shape);
        let copy = Images::dense(work.scratch(copy_bytes)?, float, result.shape);
        let windows = whole.windows.on(whole.windows.images.group(&group));
        let part = Correlation { windows, output: copy, gate: whole.gate.group(&group), ..*whole };
        let rest = Settings { workspace: settings.workspace - copy_bytes, ..*settings };
        let flat = Images::dense(copy.address(), float, [batch, 1, height * width, channels]);
        let planes = flat.permuted([0, 1, 3, 2]).pixels();
        // SAFETY: the caller's, and the result is a dense, aligned matrix with a row for each plane.
        unsafe {
            rest.correlate(work, &part.backwards(geometry).0)?;
            let table = Table { address: result.address(), float, cols: height * width };
            table.fill(work, &planes, &(0..planes.rows()), None)?;
        }
        work.rewind_scratch(mark);
    }
    Ok(())
}
