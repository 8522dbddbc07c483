//! The update of all of a network's parameters.

use std::slice;

use ferrotile_device::Global;
use ferrotile_kernels::layers::bias::{COLS, THREADS};
use ferrotile_kernels::layers::optimizer::{
    self, Bias, Formula, MAX_BIASES, Method, OPTIMIZE, OptimizeArgs,
};

use super::StepNumber;
use super::bias::sum_columns_on_cpu;
use super::cpu::{in_parallel, pointer};
use super::operand::{Operands, count, require_shape};
use crate::{DType, Error, LaunchShape, Result, Stream, Tensor, View};

const OP: &str = "optimizer";

/// A bias whose gradient the update sums by itself.
pub(crate) struct PendingBias<'a> {
    /// Where it starts among the parameters.
    pub start: usize,
    /// The gradient of its layer's output.
    pub output_gradient: View<'a>,
}

/// One step of an optimiser. The arrays are flat, and of one length that is a multiple of 4.
pub(crate) struct Update<'a> {
    pub formula: Formula,
    /// Holds the learning rate.
    pub rate: &'a Tensor,
    pub step: StepNumber<'a>,
    pub gradients: &'a Tensor,
    /// The last parameters, in order, whose entries in `gradients` are not read.
    pub biases: &'a [PendingBias<'a>],
}

impl Update<'_> {
    pub fn run(self, stream: &Stream, values: &mut Tensor, state: &mut [Tensor]) -> Result<()> {
        let length = self.gradients.len() / 4 * 4;
        let summed = self.biases.first().map_or(length, |bias| bias.start.min(length));
        require_shape(OP, "the learning rate", self.rate.shape(), &[1])?;

        let mut work = stream.work(OP)?;
        let step = self.step.declare(&mut work)?;
        let mut operands = Operands { work: &mut work, op: OP };
        let mut args = OptimizeArgs {
            arrays: [Global::NULL; 3],
            gradients: operands.dense_input(self.gradients.view(), DType::F32)?,
            rate: operands.dense_input(self.rate.view(), DType::F32)?,
            step,
            formula: self.formula,
            quads: count(OP, summed / 4)?,
            bias_blocks: 0,
            biases: [Bias::NONE; MAX_BIASES],
        };
        let arrays = 1 + state.len() as u64;
        for (address, array) in args.arrays.iter_mut().zip([values].into_iter().chain(state)) {
            require_shape(OP, "its state", array.shape(), &[length])?;
            *address = operands.dense_output(&array.view_mut(), DType::F32)?;
        }
        let mut end = summed;
        for (index, bias) in self.biases.iter().enumerate() {
            let gradient = operands.input(bias.output_gradient)?.scores(OP)?;
            let follows = bias.start == end && end.is_multiple_of(4);
            end += (gradient.cols as usize).next_multiple_of(4);
            if !follows || end > length || index >= MAX_BIASES {
                return Err(Error::shape(OP, "a bias is not where the layout has it"));
            }
            let (start, first_block) = (count(OP, bias.start / 4)?, args.bias_blocks);
            args.biases[index] = Bias { gradient, start, first_block };
            args.bias_blocks += gradient.cols.div_ceil(COLS);
        }
        if end == 0 {
            return Ok(());
        }
        let flops = if self.formula.method == Method::Sgd { 4 } else { 14 };
        work.note_cost(flops * length as u64, (2 * arrays + 1) * 4 * length as u64);
        if work.is_cpu() {
            // SAFETY: the operands are declared, and the quads and biases lie inside them.
            unsafe { update_on_cpu(&args, self.biases.len()) };
            return Ok(());
        }
        let shape = LaunchShape::linear(args.bias_blocks + args.quads.div_ceil(THREADS), THREADS);
        // SAFETY: likewise, and each quad has one thread.
        unsafe { work.launch(&OPTIMIZE, shape, &args) }
    }
}

/// # Safety
///
/// `args` must describe declared operands in host memory.
unsafe fn update_on_cpu(args: &OptimizeArgs, biases: usize) {
    // SAFETY: the rate is one f32.
    let rate = unsafe { pointer(args.rate).read() };
    let update = optimizer::Update::new(args.formula, rate, args.step.offset);
    let update_from = |start: usize, gradients: &[f32]| {
        let [values, first, second] = args.arrays.map(|array| {
            let first = pointer(array).cast::<f32>();
            // SAFETY: the callers below pass ranges inside the arrays that do not overlap.
            (!array.is_null())
                .then(|| unsafe { slice::from_raw_parts_mut(first.add(start), gradients.len()) })
        });
        if let (Some(values), Some(first)) = (values, first) {
            sweep(&update, values, first, second, gradients);
        }
    };
    in_parallel(4 * args.quads as usize, 1, &|range| {
        let gradients = pointer(args.gradients).cast::<f32>();
        // SAFETY: the range is inside the gradients.
        update_from(range.start, unsafe {
            slice::from_raw_parts(gradients.add(range.start), range.len())
        });
    });
    for bias in &args.biases[..biases] {
        // SAFETY: the matrix is declared.
        update_from(4 * bias.start as usize, &unsafe { sum_columns_on_cpu(&bias.gradient) });
    }
}

/// Runs [`sweep_with`] on the widest vectors that this CPU has; the results are the same.
fn sweep(
    update: &optimizer::Update,
    values: &mut [f32],
    first: &mut [f32],
    second: Option<&mut [f32]>,
    gradients: &[f32],
) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(work: impl FnOnce()) {
            work();
        }
        // SAFETY: the CPU has AVX2.
        return unsafe {
            with_avx2(
                #[inline(always)]
                || sweep_with(update, values, first, second, gradients),
            );
        };
    }
    sweep_with(update, values, first, second, gradients);
}

#[inline(always)]
fn sweep_with(
    update: &optimizer::Update,
    values: &mut [f32],
    first: &mut [f32],
    second: Option<&mut [f32]>,
    gradients: &[f32],
) {
    // Each loop gets its method as a constant, so that it has no branch to keep it scalar.
    let apply = |method, old, gradient| {
        let mut update = *update;
        update.formula.method = method;
        update.apply(old, gradient, f32::sqrt)
    };
    let parameters = values.iter_mut().zip(first).zip(gradients);
    match (update.formula.method, second) {
        (Method::Adam, Some(second)) => {
            for (((value, first), &gradient), second) in parameters.zip(second) {
                [*value, *first, *second] =
                    apply(Method::Adam, [*value, *first, *second], gradient);
            }
        }
        (Method::Adadelta, Some(second)) => {
            for (((value, first), &gradient), second) in parameters.zip(second) {
                [*value, *first, *second] =
                    apply(Method::Adadelta, [*value, *first, *second], gradient);
            }
        }
        _ => {
            for ((value, first), &gradient) in parameters {
                [*value, *first, _] = apply(Method::Sgd, [*value, *first, 0.0], gradient);
            }
        }
    }
}
