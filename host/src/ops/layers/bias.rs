//! The gradient of a linear layer's bias.

use ferrotile_kernels::layers::bias::{BIAS_GRADIENT, BiasGradientArgs, COLS, THREADS};
use ferrotile_kernels::layers::softmax::Scores;

use super::cpu::Line;
use super::operand::{Operands, require_shape};
use crate::{LaunchShape, Result, Stream, View, ViewMut};

/// Writes the sum of each column of `output_gradient`.
pub(crate) fn bias_gradient(
    stream: &Stream,
    output_gradient: View<'_>,
    sums: ViewMut<'_>,
) -> Result<()> {
    const OP: &str = "linear db";
    let mut work = stream.work(OP)?;
    let mut operands = Operands { work: &mut work, op: OP };
    let gradient = operands.input(output_gradient)?.scores(OP)?;
    require_shape(OP, "the bias's gradient", sums.shape(), &output_gradient.shape()[1..])?;
    let written = operands.output(&sums)?.activations();
    let args = BiasGradientArgs { gradient, sums: written.base, stride: written.strides[0] };
    if sums.is_empty() {
        return Ok(());
    }
    work.note_cost(output_gradient.len() as u64, 0);
    if work.is_cpu() {
        // SAFETY: the operands are declared, and there is a sum for each column.
        unsafe { Line::new(args.sums, args.stride).write(&sum_columns_on_cpu(&gradient)) };
        return Ok(());
    }
    let shape = LaunchShape::linear(gradient.cols.div_ceil(COLS), THREADS);
    // SAFETY: likewise, and each sum has one thread.
    unsafe { work.launch(&BIAS_GRADIENT, shape, &args) }
}

/// # Safety
///
/// `gradient` must describe a declared operand in host memory.
pub(super) unsafe fn sum_columns_on_cpu(gradient: &Scores) -> Vec<f32> {
    let mut sums = vec![0.0; gradient.cols as usize];
    let mut values = sums.clone();
    for row in 0..gradient.rows as usize {
        // SAFETY: the matrix has this row.
        unsafe { Line::of_row(&gradient.matrix, row).read(&mut values) };
        sums.iter_mut().zip(&values).for_each(|(sum, value)| *sum += value);
    }
    sums
}
