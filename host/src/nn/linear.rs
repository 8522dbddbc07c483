//! The fully connected layer.

use ferrotile_kernels::layers::smooth::Curve;

use super::matrices::Matrices;
use super::parameter::{weight_and_bias, weight_and_bias_of};
use super::{Backward, Context, Layer, Parameter};
use crate::ops::{Activation, Convolution, Gemm, bias_gradient, require_shape};
use crate::{Error, Result, Stream, View, ViewMut};

const OP: &str = "linear";

/// `y = x · Wᵀ + b`, with parameters `weight` of shape `[outputs, inputs]` and `bias`.
///
/// Its backward pass is two more products and a sum: `dx = dy · W`, `dW = dyᵀ · x`, and `db`,
/// the sum of the rows of `dy`.
#[derive(Clone, Copy, Debug)]
pub struct Linear {
    inputs: usize,
    outputs: usize,
    has_bias: bool,
}

impl Linear {
    /// Takes `[batch, .., inputs]` to `[batch, .., outputs]`.
    pub fn new(inputs: usize, outputs: usize) -> Self {
        Self { inputs, outputs, has_bias: true }
    }

    /// Leaves the bias out.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { has_bias: false, ..self }
    }

    /// Sums the rows of the matrix `dy` into f32, in one launch. Only for the PyTorch extension.
    #[doc(hidden)]
    pub fn bias_gradient(stream: &Stream, dy: View<'_>, db: ViewMut<'_>) -> Result<()> {
        bias_gradient(stream, dy, db)
    }

    fn weight_shape(&self) -> [usize; 2] {
        [self.outputs, self.inputs]
    }

    /// Writes the output `y` and `curve` of it, if one kernel is the quickest way to both. Returns
    /// whether it has.
    pub(super) fn forward_through(
        &self,
        context: &Context,
        curve: Curve,
        x: View,
        learnt: &[View],
        [y, activated]: [ViewMut; 2],
    ) -> Result<bool> {
        let (op, activation) = match curve {
            Curve::Gelu => ("linear + gelu", Activation::Gelu),
            Curve::GeluTanh => ("linear + gelu_tanh", Activation::GeluTanh),
            Curve::Silu => ("linear + silu", Activation::Silu),
        };
        let (weight, bias) = weight_and_bias_of(OP, learnt.iter().copied(), self.has_bias)?;
        let matrices = Matrices::of(&[x, y.as_view(), activated.as_view()]);
        if matrices.count() != 1 {
            return Ok(false);
        }
        let product = bias.into_iter().fold(context.gemm(), Gemm::bias).activation(activation);
        let (y, activated) = (matrices.get_mut(y, 0)?, matrices.get_mut(activated, 0)?);
        product.run_if_fused(op, context.stream(), [matrices.get(x, 0)?, weight.t()], activated, y)
    }
}

impl Layer for Linear {
    fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        match input {
            [leading @ .., inputs] if !leading.is_empty() && *inputs == self.inputs => {
                Ok([leading, &[self.outputs]].concat())
            }
            _ => Err(Error::shape(OP, format!("{input:?} is not [batch, .., {}]", self.inputs))),
        }
    }

    fn parameters(&self) -> Vec<Parameter> {
        weight_and_bias(&self.weight_shape(), self.has_bias)
    }

    fn forward(&mut self, context: &Context, x: View, learnt: &[View], y: ViewMut) -> Result<()> {
        let (weight, bias) = weight_and_bias_of(OP, learnt.iter().copied(), self.has_bias)?;
        require_shape(OP, "the weight", weight.shape(), &self.weight_shape())?;
        require_shape(OP, "the output", y.shape(), &self.output_shape(x.shape())?)?;
        let (mut y, mut product) = (y, context.gemm());
        if let Some(bias) = bias {
            product = product.bias(bias);
        }
        if context.fusion.relu {
            product = product.relu();
        }
        let matrices = Matrices::of(&[x, y.as_view()]);
        for index in 0..matrices.count() {
            let (x, y) = (matrices.get(x, index)?, matrices.get_mut(y.reborrow(), index)?);
            product.run_as(OP, context.stream(), x, weight.t(), y)?;
        }
        context.drop_from(y)
    }

    fn backward(&mut self, context: &Context, pass: Backward) -> Result<()> {
        let (weight, _) = weight_and_bias_of(OP, pass.parameters.iter().copied(), self.has_bias)?;
        let (mut dw, db) = weight_and_bias_of(OP, pass.parameter_gradients, self.has_bias)?;
        let (stream, x, dy) = (context.stream(), pass.input, pass.output_gradient);
        require_shape(OP, "the output's gradient", dy.shape(), &self.output_shape(x.shape())?)?;
        context.learn(|| {
            let matrices = Matrices::of(&[x, dy]);
            for index in (0..matrices.count()).filter(|_| !context.fusion.defers_weight) {
                let (x, dy) = (matrices.get(x, index)?, matrices.get(dy, index)?);
                let product = context.gemm().beta(f32::from(index > 0));
                product.run_as("linear dW", stream, dy.t(), x, dw.reborrow())?;
            }
            db.filter(|_| !context.fusion.defers_bias).map_or(Ok(()), |db| sum_rows(stream, dy, db))
        })?;

        let (plain, Some(mut dx)) = (context.gemm(), pass.input_gradient) else { return Ok(()) };
        require_shape(OP, "the input's gradient", dx.shape(), x.shape())?;
        let matrices = Matrices::of(&[x, dy, dx.as_view()]);
        for index in 0..matrices.count() {
            let (x, dy) = (matrices.get(x, index)?, matrices.get(dy, index)?);
            let gated = context.gate().map_or(plain, |scale| plain.alpha(scale).relu_gradient(x));
            gated.run_as(
                "linear dX",
                stream,
                dy,
                weight,
                matrices.get_mut(dx.reborrow(), index)?,
            )?;
        }
        Ok(())
    }
}

/// Sums `dy` over all of its axes but the last.
fn sum_rows(stream: &Stream, dy: View<'_>, db: ViewMut<'_>) -> Result<()> {
    let matrices = Matrices::of(&[dy]);
    if matrices.count() == 1 {
        return bias_gradient(stream, matrices.get(dy, 0)?, db);
    }
    // As images whose channels are the outputs, it may have any strides.
    let shape = [&[1; 4][dy.shape().len()..], dy.shape()].concat();
    Convolution::new().bias_gradient(stream, dy.reshape(&shape)?.permute(&[0, 3, 1, 2])?, db)
}
