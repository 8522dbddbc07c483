//! For `f32-split`, the copy of B in two tf32 parts: the filters, or the output's gradient.

use ferrotile_kernels::dtype::Float;
use ferrotile_kernels::gemm::split::tf32x3::GROUP;

use crate::ops::conv::explicit::Table;
use crate::ops::conv::images::Windows;
use crate::ops::dispatch::{Constant, Model, Nanoseconds};
use crate::{Result, Work};

const LAUNCH: Constant = Constant::new("conv parts", "launch", 1800.0);
/// The bytes of parts that each SM writes in a nanosecond.
const RATE: Constant = Constant::new("conv parts", "rate", 14.0);

/// The length of a row of `cols` values, in parts.
pub(super) fn width(cols: usize) -> usize {
    2 * cols.next_multiple_of(GROUP as usize)
}

/// The workspace for the parts of a matrix.
pub(in crate::ops::conv) fn bytes([rows, cols]: [usize; 2]) -> usize {
    rows * width(cols) * size_of::<f32>()
}

pub(super) fn time(size: [usize; 2], model: &Model<'_>) -> Nanoseconds {
    let rate = f64::from(model.get(RATE)) * f64::from(model.card.sm_count);
    f64::from(model.get(LAUNCH)) + bytes(size) as f64 / rate
}

/// Writes the matrix of `windows`, whose images must be declared to `work`.
pub(super) unsafe fn write(work: &mut Work<'_>, windows: &Windows) -> Result<Table> {
    let table = Table::new(work, Float::F32, [windows.rows(), width(windows.cols())])?;
    // SAFETY: the caller's, and the table was sized for them.
    unsafe { table.fill_with_parts(work, windows) }.map(|()| table)
}
