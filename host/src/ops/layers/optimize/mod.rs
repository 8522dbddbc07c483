//! The update of all of a network's parameters.

mod cpu;
mod wide;

use std::ops::Range;

use ferrotile_device::Global;
use ferrotile_kernels::dtype::Float;
use ferrotile_kernels::gemm::Divisor;
use ferrotile_kernels::layers::bias::{COLS, THREADS};
use ferrotile_kernels::layers::clip::{self, SUM_SQUARES, SumSquaresArgs};
use ferrotile_kernels::layers::optimizer::{
    Bias, Formula, MAX_BIASES, Method, OPTIMIZE, OPTIMIZE_WIDE, OptimizeArgs, OptimizeWideArgs,
    Weight,
};
use ferrotile_kernels::layers::wide::WideWeight;

use super::StepNumber;
use super::operand::{Operands, count, require_shape};
use crate::{DType, DeviceKind, Error, LaunchShape, Precision, Result, Stream, Tensor, View, Work};

const OP: &str = "optimizer";

/// A network's side of an update. The arrays are flat, and of one length that is a multiple of 4.
pub(crate) struct Parameters<'a> {
    pub values: &'a mut Tensor,
    /// Receives the new values in 16 bits. `cpu` has none.
    pub copy: Option<&'a mut Tensor>,
    pub gradients: &'a mut Tensor,
    /// The elements to update: whole quads, and all of them on `cpu` or with clipping.
    pub part: Range<usize>,
    /// A weight among the others, if its gradient is still to be made.
    pub wide: Option<PendingWeight<'a>>,
    /// The last parameter but for `biases`, if its gradient is still to be made; not on `cpu`.
    pub weight: Option<PendingWeight<'a>>,
    /// The last parameters, in order, whose gradients are still to be made.
    pub biases: Vec<PendingBias<'a>>,
}

/// A bias whose gradient the update sums by itself.
pub(crate) struct PendingBias<'a> {
    /// Where it starts among the parameters.
    pub start: usize,
    /// The gradient of its layer's output.
    pub output_gradient: View<'a>,
}

/// A linear layer's weight, whose gradient the update multiplies out by itself.
pub(crate) struct PendingWeight<'a> {
    /// Where it starts among the parameters.
    pub start: usize,
    /// From one of its rows to the next.
    pub pitch: usize,
    pub input: View<'a>,
    pub output_gradient: View<'a>,
    pub precision: Precision,
}

/// Scales the gradients down together, so that their norm is at most this.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clip(pub f32);

/// One step of an optimiser.
pub(crate) struct Update<'a> {
    pub formula: Formula,
    /// Holds the learning rate.
    pub rate: &'a Tensor,
    pub step: StepNumber<'a>,
    /// It needs every gradient, so none may be pending.
    pub clip: Option<Clip>,
}

impl Update<'_> {
    pub fn run(self, stream: &Stream, of: Parameters<'_>, state: &mut [Tensor]) -> Result<()> {
        let (length, part) = (of.gradients.len() / 4 * 4, of.part);
        let starts = of.weight.iter().map(|weight| weight.start);
        let summed =
            starts.chain(of.biases.iter().map(|bias| bias.start)).fold(part.end, usize::min);
        let is_whole = part == (0..length);
        let needs_whole = self.clip.is_some() || stream.device().kind() == DeviceKind::Cpu;
        let is_inside = part.start <= summed && part.end <= length;
        if !is_inside || !(part.start | part.end).is_multiple_of(4) || needs_whole && !is_whole {
            return Err(misplaced());
        }
        require_shape(OP, "the learning rate", self.rate.shape(), &[1])?;

        let mut work = stream.work(OP)?;
        let step = self.step.declare(&mut work)?;
        let mut operands = Operands { work: &mut work, op: OP };
        let mut args = OptimizeArgs {
            arrays: [Global::NULL; 3],
            copy: Global::NULL,
            gradients: operands.dense_output(&of.gradients.view_mut(), DType::F32)?,
            rate: operands.dense_input(self.rate.view(), DType::F32)?,
            step,
            squares: Global::NULL,
            max_norm: self.clip.map_or(f32::INFINITY, |Clip(max_norm)| max_norm),
            copy_type: Float::F32,
            formula: self.formula,
            quads: count(OP, summed / 4)? - (part.start / 4) as u32,
            bias_blocks: 0,
            first_quad: (part.start / 4) as u32,
            weight: Weight::NONE,
            biases: [Bias::NONE; MAX_BIASES],
        };
        let arrays = 1 + state.len() as u64;
        for (address, array) in args.arrays.iter_mut().zip([of.values].into_iter().chain(state)) {
            require_shape(OP, "its state", array.shape(), &[length])?;
            *address = operands.dense_output(&array.view_mut(), DType::F32)?;
        }
        if let Some(copy) = of.copy {
            require_shape(OP, "the copy", copy.shape(), &[length])?;
            let written = operands.output(&copy.view_mut())?.activations();
            (args.copy, args.copy_type) = (written.base, written.float);
        }
        let mut wide = None;
        if let Some(weight) = &of.wide {
            let len = weight.pitch * weight.output_gradient.shape()[1];
            let is_inside = part.start <= weight.start && weight.start + len <= summed;
            if !is_inside || !weight.fits_tiles(stream) {
                return Err(misplaced());
            }
            args.quads -= wide.insert(weight.declare_wide(&mut operands)?).quads;
        }
        let mut end = summed;
        if let Some(weight) = &of.weight {
            args.weight = weight.declare(&mut operands)?;
            end += weight.pitch * weight.output_gradient.shape()[1];
        }
        for (index, bias) in of.biases.iter().enumerate() {
            let (gradient, float) = operands.input(bias.output_gradient)?.matrix(OP)?;
            let is_narrow = float != Float::F32;
            let follows = bias.start == end && end.is_multiple_of(4);
            if !follows || index >= MAX_BIASES || is_narrow && float != args.copy_type {
                return Err(misplaced());
            }
            end += (gradient.cols as usize).next_multiple_of(4);
            let (start, first_block) = (count(OP, bias.start / 4)?, args.bias_blocks);
            let is_narrow = is_narrow.into();
            args.biases[index] = Bias { gradient, start, first_block, is_narrow, unused: 0 };
            args.bias_blocks += gradient.cols.div_ceil(COLS);
        }
        if end != part.end {
            return Err(misplaced());
        }
        if part.is_empty() {
            return Ok(());
        }
        let flops = if self.formula.method == Method::Sgd { 4 } else { 14 };
        work.note_cost(flops * part.len() as u64, (2 * arrays + 1) * 4 * part.len() as u64);
        // SAFETY: the operands are declared, and the quads, weight and biases lie inside them.
        unsafe {
            if work.is_cpu() {
                cpu::update(&args, of.biases.len(), self.clip);
                return Ok(());
            }
            launch(&mut work, args, wide, self.clip)
        }
    }
}

fn misplaced() -> Error {
    Error::shape(OP, "a parameter is not where the layout has it")
}

impl PendingWeight<'_> {
    fn declare(&self, operands: &mut Operands) -> Result<Weight> {
        let (input, float) = operands.input(self.input)?.matrix(OP)?;
        let gradient = operands.input(self.output_gradient)?.scores(OP)?;
        let fits = gradient.rows == input.rows && (1..=self.pitch).contains(&(input.cols as usize));
        if !fits || !(self.start | self.pitch).is_multiple_of(4) {
            return Err(misplaced());
        }
        operands.work.note_cost(2 * self.input.len() as u64 * u64::from(gradient.cols), 0);
        let blocks_a_row = input.cols.div_ceil(COLS);
        Ok(Weight {
            input,
            gradient: gradient.matrix,
            float,
            rounding: self.precision.rounding(),
            start: count(OP, self.start / 4)?,
            row_quads: count(OP, self.pitch / 4)?,
            blocks_a_row: Divisor::new(blocks_a_row),
            blocks: blocks_a_row * gradient.cols,
        })
    }
}

/// # Safety
///
/// `args` and `wide` must describe operands declared to `work`.
unsafe fn launch(
    work: &mut Work<'_>,
    mut args: OptimizeArgs,
    wide: Option<WideWeight>,
    clip: Option<Clip>,
) -> Result<()> {
    if clip.is_some() {
        let parts = Global::from_address(work.scratch(4 * clip::PARTS as usize)?);
        let sum = SumSquaresArgs { gradients: args.gradients, quads: args.quads.into(), parts };
        // SAFETY: the caller's, and each block writes its own part.
        unsafe {
            work.launch(&SUM_SQUARES, LaunchShape::linear(clip::PARTS, clip::THREADS), &sum)
        }?;
        args.squares = parts;
    }
    let blocks = args.bias_blocks + args.weight.blocks + args.quads.div_ceil(THREADS);
    let shape = LaunchShape::linear(blocks + wide.map_or(0, |wide| wide.blocks), THREADS);
    // SAFETY: the caller's, and each quad has one thread.
    unsafe {
        match wide {
            Some(wide) => {
                work.launch(&OPTIMIZE_WIDE, shape, &OptimizeWideArgs { rest: args, wide })
            }
            None => work.launch(&OPTIMIZE, shape, &args),
        }
    }
}
