//! Cross-entropy and log-softmax.

use ferrotile_device::Global;
use ferrotile_kernels::gemm::Matrix;
use ferrotile_kernels::layers::softmax::{
    CROSS_ENTROPY, CrossEntropyArgs, LOG_SOFTMAX, LogSoftmaxArgs, ROWS, Scores, THREADS,
};

use super::cpu::{Line, pointer};
use super::operand::{Operands, require_shape};
use crate::{DType, LaunchShape, Result, Stream, View, ViewMut};

/// Softmax cross-entropy: the loss, and in the same launch its gradient and the accuracy.
///
/// ```
/// # use ferrotile::{DType, Device, Tensor, ops::CrossEntropy};
/// let stream = Device::auto().stream()?;
/// let logits = Tensor::from_slice(&stream, &[1, 2], &[3.0f32, 3.0])?;
/// let labels = Tensor::from_slice(&stream, &[1], &[1u32])?;
/// let mut losses = Tensor::zeros(&stream, &[1], DType::F32)?;
/// let mut gradient = Tensor::zeros(&stream, &[1, 2], DType::F32)?;
/// let loss = CrossEntropy::new().gradient(gradient.view_mut());
/// loss.run(&stream, logits.view(), labels.view(), losses.view_mut())?;
/// assert_eq!(gradient.to_vec::<f32>(&stream)?, [0.5, -0.5]);
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Debug, Default)]
#[must_use]
pub struct CrossEntropy<'a> {
    gradient: Option<ViewMut<'a>>,
    correct: Option<ViewMut<'a>>,
}

impl<'a> CrossEntropy<'a> {
    /// Computes the losses alone.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also writes the gradient of the mean loss, which has the shape of the logits.
    pub fn gradient(self, gradient: ViewMut<'a>) -> Self {
        Self { gradient: Some(gradient), ..self }
    }

    /// Also adds to `counter`, a `u32` of shape `[1]`, the number of rows whose first largest
    /// logit is the right one.
    pub fn count_correct(self, counter: ViewMut<'a>) -> Self {
        Self { correct: Some(counter), ..self }
    }

    /// Takes f32 `logits` of shape `[samples, classes]` and dense `u32` `labels`, and writes each
    /// sample's loss to dense `losses`. A label that is no class gives a loss of NaN.
    pub fn run(
        self,
        stream: &Stream,
        logits: View<'_>,
        labels: View<'_>,
        losses: ViewMut<'_>,
    ) -> Result<()> {
        const OP: &str = "cross_entropy";
        let mut work = stream.work(OP)?;
        let mut operands = Operands { work: &mut work, op: OP };
        let mut args = CrossEntropyArgs {
            logits: operands.input(logits)?.scores(OP)?,
            labels: operands.dense_input(labels, DType::U32)?,
            losses: operands.dense_output(&losses, DType::F32)?,
            gradient: Matrix::NONE,
            correct: Global::NULL,
            share: 1.0 / labels.len() as f32,
            unused: 0,
        };
        require_shape(OP, "labels", labels.shape(), &logits.shape()[..1])?;
        require_shape(OP, "losses", losses.shape(), &logits.shape()[..1])?;
        if let Some(gradient) = &self.gradient {
            require_shape(OP, "the gradient", gradient.shape(), logits.shape())?;
            args.gradient = operands.output(gradient)?.scores(OP)?.matrix;
        }
        if let Some(counter) = &self.correct {
            require_shape(OP, "the counter", counter.shape(), &[1])?;
            args.correct = operands.dense_output(counter, DType::U32)?;
        }
        if labels.is_empty() {
            return Ok(());
        }
        work.note_cost(5 * logits.len() as u64, 8 * labels.len() as u64);
        if work.is_cpu() {
            // SAFETY: the operands are declared, and their shapes agree.
            unsafe { cross_entropy_on_cpu(&args) };
            return Ok(());
        }
        // SAFETY: likewise; each row has one warp, and no address depends on a label.
        unsafe { work.launch(&CROSS_ENTROPY, row_launch(&args.logits), &args) }
    }
}

pub(crate) fn log_softmax(stream: &Stream, input: View<'_>, output: ViewMut<'_>) -> Result<()> {
    either_pass(stream, "log_softmax", input, None, output)
}

pub(crate) fn log_softmax_gradient(
    stream: &Stream,
    output: View<'_>,
    output_gradient: View<'_>,
    input_gradient: ViewMut<'_>,
) -> Result<()> {
    either_pass(stream, "log_softmax dX", output_gradient, Some(output), input_gradient)
}

fn either_pass(
    stream: &Stream,
    op: &'static str,
    input: View<'_>,
    forward_output: Option<View<'_>>,
    output: ViewMut<'_>,
) -> Result<()> {
    require_shape(op, "the result", output.shape(), input.shape())?;
    let mut work = stream.work(op)?;
    let mut operands = Operands { work: &mut work, op };
    let mut args = LogSoftmaxArgs {
        input: operands.input(input)?.scores(op)?,
        forward_output: Matrix::NONE,
        output: operands.output(&output)?.scores(op)?.matrix,
    };
    if let Some(view) = forward_output {
        require_shape(op, "the output", view.shape(), input.shape())?;
        args.forward_output = operands.input(view)?.scores(op)?.matrix;
    }
    if input.is_empty() {
        return Ok(());
    }
    work.note_cost(4 * input.len() as u64, 0);
    if work.is_cpu() {
        // SAFETY: the operands are declared, and all of one shape.
        unsafe { log_softmax_on_cpu(&args) };
        return Ok(());
    }
    // SAFETY: likewise, and each row has one warp.
    unsafe { work.launch(&LOG_SOFTMAX, row_launch(&args.input), &args) }
}

fn row_launch(scores: &Scores) -> LaunchShape {
    LaunchShape::linear(scores.rows.div_ceil(ROWS), THREADS)
}

/// The largest value, and the sum of `exp(value - largest)`.
fn normalizer(values: &[f32]) -> (f32, f32) {
    let largest = values.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    (largest, values.iter().map(|value| (value - largest).exp()).sum())
}

/// # Safety
///
/// `args` must describe declared operands in host memory.
unsafe fn cross_entropy_on_cpu(args: &CrossEntropyArgs) {
    let mut values = vec![0.0; args.logits.cols as usize];
    for row in 0..args.logits.rows as usize {
        // SAFETY: every operand has this row.
        unsafe {
            Line::of_row(&args.logits.matrix, row).read(&mut values);
            let label = pointer(args.labels).add(row).read() as usize;
            let (largest, sum) = normalizer(&values);
            let loss = values.get(label).map_or(f32::NAN, |logit| sum.ln() - (logit - largest));
            pointer(args.losses).add(row).write(loss);
            if !args.correct.is_null() && values.iter().position(|&v| v == largest) == Some(label) {
                let correct = pointer(args.correct);
                correct.write(correct.read().wrapping_add(1));
            }
            if !args.gradient.base.is_null() {
                for (col, value) in values.iter_mut().enumerate() {
                    *value =
                        ((*value - largest).exp() / sum - f32::from(col == label)) * args.share;
                }
                Line::of_row(&args.gradient, row).write(&values);
            }
        }
    }
}

/// # Safety
///
/// `args` must describe declared operands in host memory.
unsafe fn log_softmax_on_cpu(args: &LogSoftmaxArgs) {
    let mut values = vec![0.0; args.input.cols as usize];
    let mut log_probabilities = values.clone();
    for row in 0..args.input.rows as usize {
        // SAFETY: every operand has this row.
        unsafe {
            Line::of_row(&args.input.matrix, row).read(&mut values);
            if args.forward_output.base.is_null() {
                let (largest, sum) = normalizer(&values);
                values.iter_mut().for_each(|value| *value = *value - largest - sum.ln());
            } else {
                Line::of_row(&args.forward_output, row).read(&mut log_probabilities);
                let sum: f32 = values.iter().sum();
                for (value, log_probability) in values.iter_mut().zip(&log_probabilities) {
                    *value -= log_probability.exp() * sum;
                }
            }
            Line::of_row(&args.output, row).write(&values);
        }
    }
}
