//! Copies between views, with any strides and a change of floating-point type.

use ferrotile_kernels::add::VECTOR;
use ferrotile_kernels::copy::{CONVERT, CONVERT_VECTORS, COPIES, ConvertArgs, CopyArgs};

use super::elementwise::{Walk, load_on_host, store_on_host};
use crate::{DType, Result, Stream, Tensor, View, ViewMut, Work};

const OP: &str = "copy";

impl View<'_> {
    /// A dense copy with elements of type `dtype`: see [`ViewMut::copy_from`].
    pub fn to_tensor(self, stream: &Stream, dtype: DType) -> Result<Tensor> {
        let mut tensor = Tensor::unfilled(stream.device(), self.shape(), dtype)?;
        tensor.view_mut().copy_from(stream, self)?;
        Ok(tensor)
    }
}

impl ViewMut<'_> {
    /// Copies a view of the same shape. The element types must be the same, or both floating
    /// point, in which case values are rounded to the nearest.
    pub fn copy_from(self, stream: &Stream, from: View<'_>) -> Result<()> {
        self.enqueue_copy(&mut stream.work(OP)?, from)
    }

    /// [`Self::copy_from`] as one step of another operator.
    pub(crate) fn enqueue_copy(self, work: &mut Work<'_>, from: View<'_>) -> Result<()> {
        let walk = Walk::new(OP, [from, self.as_view()])?.simplified();
        work.read(&from)?;
        work.write(&self)?;
        work.note_cost(0, (self.len() * (from.dtype().size() + self.dtype().size())) as u64);
        // SAFETY: the walk covers the two views, which are declared, and the output is exclusive.
        unsafe { if from.dtype() == self.dtype() { copy(work, walk) } else { convert(work, walk) } }
    }
}

/// # Safety
///
/// The operands must be declared to `work`, and the output must overlap nothing.
unsafe fn copy(work: &mut Work<'_>, mut walk: Walk<2>) -> Result<()> {
    let size = walk.operands[0].dtype.size();
    if walk.is_empty() {
        return Ok(());
    }
    if work.is_cpu() {
        let steps = walk.operands.map(|operand| operand.step());
        walk.for_each_piece(&|[from, to], len| {
            let (pieces, bytes) =
                if steps == [size as u64; 2] { (1, len * size) } else { (len, size) };
            for i in 0..pieces as u64 {
                let (from, to) = (from + i * steps[0], to + i * steps[1]);
                // SAFETY: these are elements of the operands, and no other task has them.
                unsafe { (to as *mut u8).copy_from_nonoverlapping(from as *const u8, bytes) };
            }
        });
        return Ok(());
    }
    let fits = |unit: usize| {
        let width = unit / size;
        unit == size || walk.has_runs_of(width) && walk.shape[3].is_multiple_of(width as u64)
    };
    let (unit, kernel) = COPIES.iter().find(|(unit, _)| fits(*unit)).expect("each size has a unit");
    // Count in units from here on. Within a row they are adjacent, if they are not elements.
    let width = (unit / size) as u64;
    walk.shape[3] /= width;
    for operand in &mut walk.operands {
        operand.place.strides[..3].iter_mut().for_each(|stride| *stride /= width);
    }
    let [from, to] = walk.operands.map(|operand| operand.place);
    let shape = walk.launch_shape(1, walk.default_block(1));
    // SAFETY: the kernel touches exactly the operands' elements, each once.
    unsafe { work.launch(kernel, shape, &CopyArgs { shape: walk.shape, from, to }) }
}

/// # Safety
///
/// As for [`copy`].
unsafe fn convert(work: &mut Work<'_>, walk: Walk<2>) -> Result<()> {
    let arguments = |Walk { shape, operands: [from, to] }: Walk<2>| -> Result<_> {
        Ok(ConvertArgs { shape, from: from.floats(OP)?, to: to.floats(OP)? })
    };
    let args = arguments(walk)?;
    if work.is_cpu() {
        let steps = walk.operands.map(|operand| operand.step());
        walk.for_each_piece(&|[from, to], len| {
            for i in 0..len as u64 {
                // SAFETY: these are elements of the operands, and no other task has them.
                unsafe {
                    let value = load_on_host(args.from.float, from + i * steps[0]);
                    store_on_host(args.to.float, to + i * steps[1], value);
                }
            }
        });
        return Ok(());
    }
    let (runs, rest) = walk.split_runs(VECTOR);
    for (part, kernel, width) in [(runs, &CONVERT_VECTORS, VECTOR), (rest, &CONVERT, 1)] {
        if !part.is_empty() {
            let shape = part.launch_shape(width, part.default_block(width));
            // SAFETY: the kernel touches exactly the part's elements, each once.
            unsafe { work.launch(kernel, shape, &arguments(part)?) }?;
        }
    }
    Ok(())
}
