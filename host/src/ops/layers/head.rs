//! A narrow last linear layer, its loss and its input gradient, in one launch with both passes of
//! the activation before it.

use ferrotile_device::{Global, warp};
use ferrotile_kernels::gemm::Matrix;
use ferrotile_kernels::layers::activations::Activations;
use ferrotile_kernels::layers::head::{
    HEAD, HeadArgs, MAX_INPUTS, MAX_OUTPUTS, Prologue, SMOOTH_HEAD, SmoothHeadArgs,
};
use ferrotile_kernels::layers::random::Dropout;
use ferrotile_kernels::layers::smooth::Curve;

use super::operand::{Operands, extent, require_shape};
use super::{DropoutMask, Targets};
use crate::ops::dispatch::Threshold;
use crate::{DType, DeviceKind, Error, LaunchShape, Precision, Result, Stream, View, ViewMut};

const OP: &str = "linear + loss";

/// The layer and its operands.
pub(crate) struct Head<'a> {
    pub input: HeadInput<'a>,
    /// Dense, with its rows filled up to whole quads with zeros.
    pub weight: View<'a>,
    pub bias: Option<View<'a>>,
    pub precision: Precision,
    /// What multiplies the input gradient where the input is positive, if a ReLU gave the input.
    pub gate: Option<f32>,
    /// What lies between `input` and the layer, in place of a gate.
    pub curve: Option<HeadCurve<'a>>,
}

/// What a [`Head`] reads.
pub(crate) enum HeadInput<'a> {
    Ready(View<'a>),
    /// A ReLU's output, which the launch first puts through this dropout, in place.
    Undropped(ViewMut<'a>, DropoutMask<'a>),
}

impl HeadInput<'_> {
    pub fn view(&self) -> View<'_> {
        match self {
            Self::Ready(view) => *view,
            Self::Undropped(view, _) => view.as_view(),
        }
    }
}

/// A smooth activation before a [`Head`], with the dropout after it.
pub(crate) struct HeadCurve<'a> {
    pub curve: Curve,
    pub dropout: Option<DropoutMask<'a>>,
    /// Receives what the layer multiplies.
    pub output: ViewMut<'a>,
}

impl Head<'_> {
    /// Whether there is such a launch for a layer with an input and an output of these shapes.
    pub fn takes(stream: &Stream, input: &[usize], output: &[usize]) -> bool {
        let (&[rows, inputs], &[_, outputs]) = (input, output) else { return false };
        stream.device().kind() != DeviceKind::Cpu
            && (1..=Threshold::HeadSamples.count()).contains(&rows)
            && (1..=MAX_INPUTS as usize).contains(&inputs)
            && (1..=MAX_OUTPUTS).contains(&outputs)
    }

    /// Writes what [`Targets::compare`] does, and the gradient of `input`.
    pub fn run(
        self,
        stream: &Stream,
        targets: Targets<'_>,
        losses: ViewMut<'_>,
        gradient: ViewMut<'_>,
        input_gradient: Option<ViewMut<'_>>,
    ) -> Result<()> {
        let Self { input: source, weight, bias, precision, gate, curve } = self;
        let input = source.view();
        if !Self::takes(stream, input.shape(), gradient.shape()) {
            return Err(Error::shape(OP, format!("{input:?} is past its limits")));
        }
        let (rows, inputs, outputs) = (input.shape()[0], input.shape()[1], gradient.shape()[1]);
        let row_quads = weight.len() / outputs / 4;
        let padded = (4 * row_quads).max(inputs);
        require_shape(OP, "the weight", weight.shape(), &[outputs, padded])?;
        require_shape(OP, "the gradient", gradient.shape(), &[rows, outputs])?;
        require_shape(OP, "losses", losses.shape(), &[rows])?;

        let mut work = stream.work(OP)?;
        let mut dropout = Dropout::NONE;
        if let HeadInput::Undropped(values, mask) = &source {
            work.write(values)?;
            dropout = DropoutMask::declare(Some(*mask), &mut work, extent(OP, input.shape())?)?;
        }
        let mut operands = Operands { work: &mut work, op: OP };
        let mut args = HeadArgs {
            input: operands.input(input)?.activations(),
            input_gradient: Activations::NONE,
            dropout,
            weight: operands.dense_input(weight, DType::F32)?,
            bias: Global::NULL,
            labels: Global::NULL,
            targets: Matrix::NONE,
            losses: operands.dense_output(&losses, DType::F32)?,
            gradient: operands.output(&gradient)?.scores(OP)?.matrix,
            inputs: inputs as u32,
            outputs: outputs as u32,
            row_quads: row_quads as u32,
            rounding: precision.rounding(),
            share: 1.0 / rows as f32,
            is_gated: gate.is_some().into(),
            scale: gate.unwrap_or(1.0),
            warps: (inputs as u32).div_ceil(4 * warp::SIZE),
        };
        if let Some(bias) = bias {
            require_shape(OP, "the bias", bias.shape(), &[outputs])?;
            args.bias = operands.dense_input(bias, DType::F32)?;
        }
        match targets {
            Targets::Classes(labels) => {
                require_shape(OP, "labels", labels.shape(), &[rows])?;
                args.labels = operands.dense_input(labels, DType::U32)?;
            }
            Targets::Values(values) => {
                require_shape(OP, "the targets", values.shape(), &[rows, outputs])?;
                args.targets = operands.input(values)?.scores(OP)?.matrix;
            }
        }
        if let Some(dx) = &input_gradient {
            require_shape(OP, "the input's gradient", dx.shape(), input.shape())?;
            args.input_gradient = operands.output(dx)?.activations();
        }
        let products = 1 + u64::from(input_gradient.is_some());
        work.note_cost(
            2 * products * (input.len() * outputs) as u64,
            4 * (weight.len() + 2 * rows) as u64,
        );
        let shape = LaunchShape::linear(rows as u32, args.warps * warp::SIZE);
        let Some(HeadCurve { curve, dropout, output }) = curve else {
            // SAFETY: the operands are declared, their shapes agree, and each sample has one block.
            return unsafe { work.launch(&HEAD, shape, &args) };
        };
        require_shape(OP, "the activation's output", output.shape(), input.shape())?;
        let dropout = DropoutMask::declare(dropout, &mut work, extent(OP, input.shape())?)?;
        let output = Operands { work: &mut work, op: OP }.output(&output)?.activations();
        let args = SmoothHeadArgs { head: args, prologue: Prologue { output, dropout, curve } };
        // SAFETY: likewise.
        unsafe { work.launch(&SMOOTH_HEAD, shape, &args) }
    }
}
