//! Making batches from a data set that lies on the device.

use ferrotile_kernels::layers::batch::{GATHER, GatherArgs, IMAGES, Order, THREADS, normalize};

use super::cpu::{in_parallel, pointer};
use super::operand::{Operands, count, require_shape};
use crate::{DType, Error, LaunchShape, Result, Stream, View, ViewMut};

/// Fills `batch` and its labels with the normalised images from position `start` on, in the
/// random order that `shuffle` selects or else in the stored one. Both are pairs of images, one
/// a row, and labels.
pub(crate) fn gather_images(
    stream: &Stream,
    (pixels, labels): (View<'_>, View<'_>),
    shuffle: Option<u64>,
    start: usize,
    (batch, batch_labels): (ViewMut<'_>, ViewMut<'_>),
) -> Result<()> {
    const OP: &str = "gather";
    let (images, rows) = (labels.len(), batch_labels.len());
    let area = pixels.shape().last().copied().unwrap_or_default();
    require_shape(OP, "the data set", pixels.shape(), &[images, area])?;
    require_shape(OP, "the batch", batch.shape(), &[rows, area])?;
    if start.saturating_add(rows) > images {
        return Err(Error::shape(OP, format!("{rows} images from {start} on are past {images}")));
    }
    let mut work = stream.work(OP)?;
    let mut operands = Operands { work: &mut work, op: OP };
    let mut args = GatherArgs {
        pixels: operands.dense_input(pixels, DType::U8)?,
        labels: operands.dense_input(labels, DType::U8)?,
        batch: operands.dense_output(&batch, DType::F32)?,
        batch_labels: operands.dense_output(&batch_labels, DType::U32)?,
        order: Order {
            key: shuffle.unwrap_or_default(),
            count: count(OP, images)?,
            shuffled: shuffle.is_some().into(),
        },
        start: start as u32,
        rows: rows as u32,
        area: count(OP, area)?,
        has_runs_of_four: 0,
    };
    let aligned =
        args.pixels.address().is_multiple_of(4) && args.batch.address().is_multiple_of(16);
    args.has_runs_of_four = (aligned && area.is_multiple_of(4)).into();
    if rows == 0 {
        return Ok(());
    }
    work.note_cost(2 * batch.len() as u64, 5 * (batch.len() + rows) as u64);
    if work.is_cpu() {
        // SAFETY: the operands are declared, and hold the positions asked for.
        unsafe { gather_on_cpu(&args) };
        return Ok(());
    }
    // SAFETY: likewise, and each image of the batch has one warp.
    unsafe { work.launch(&GATHER, LaunchShape::linear(args.rows.div_ceil(IMAGES), THREADS), &args) }
}

/// # Safety
///
/// `args` must describe declared operands in host memory.
unsafe fn gather_on_cpu(args: &GatherArgs) {
    let area = args.area as usize;
    in_parallel(args.rows as usize, area, &|rows| {
        for row in rows {
            let image = args.order.image(args.start + row as u32) as usize;
            // SAFETY: the order stays inside the data set, and only this thread has the row.
            unsafe {
                let from = std::slice::from_raw_parts(pointer(args.pixels).add(image * area), area);
                let to = std::slice::from_raw_parts_mut(pointer(args.batch).add(row * area), area);
                to.iter_mut().zip(from).for_each(|(to, &pixel)| *to = normalize(pixel));
                let label = pointer(args.labels).add(image).read();
                pointer(args.batch_labels).add(row).write(label.into());
            }
        }
    });
}
