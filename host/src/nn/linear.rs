//! The fully connected layer.

use super::parameter::{weight_and_bias, weight_and_bias_of};
use super::{Backward, Context, Layer, Parameter};
use crate::ops::{bias_gradient, require_shape};
use crate::{Error, Result, View, ViewMut};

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
    /// Takes `[batch, inputs]` to `[batch, outputs]`.
    pub fn new(inputs: usize, outputs: usize) -> Self {
        Self { inputs, outputs, has_bias: true }
    }

    /// Leaves the bias out.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { has_bias: false, ..self }
    }

    fn weight_shape(&self) -> [usize; 2] {
        [self.outputs, self.inputs]
    }
}

impl Layer for Linear {
    fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        match *input {
            [batch, inputs] if inputs == self.inputs => Ok(vec![batch, self.outputs]),
            _ => Err(Error::shape(OP, format!("{input:?} is not [batch, {}]", self.inputs))),
        }
    }

    fn parameters(&self) -> Vec<Parameter> {
        weight_and_bias(&self.weight_shape(), self.has_bias)
    }

    fn forward(&mut self, context: &Context, x: View, learnt: &[View], y: ViewMut) -> Result<()> {
        let (weight, bias) = weight_and_bias_of(OP, learnt.iter().copied(), self.has_bias)?;
        require_shape(OP, "the weight", weight.shape(), &self.weight_shape())?;
        let (mut y, mut product) = (y, context.gemm());
        if let Some(bias) = bias {
            product = product.bias(bias);
        }
        if context.fusion.relu {
            product = product.relu();
        }
        product.run_as(OP, context.stream(), x, weight.t(), y.reborrow())?;
        context.drop_from(y)
    }

    fn backward(&mut self, context: &Context, pass: Backward) -> Result<()> {
        let (weight, _) = weight_and_bias_of(OP, pass.parameters.iter().copied(), self.has_bias)?;
        let (dw, db) = weight_and_bias_of(OP, pass.parameter_gradients, self.has_bias)?;
        let (stream, x, dy) = (context.stream(), pass.input, pass.output_gradient);
        require_shape(OP, "the output's gradient", dy.shape(), &self.output_shape(x.shape())?)?;
        context.learn(|| {
            context.gemm().run_as("linear dW", stream, dy.t(), x, dw)?;
            db.filter(|_| !context.fusion.defers_bias)
                .map_or(Ok(()), |db| bias_gradient(stream, dy, db))
        })?;

        let (plain, Some(dx)) = (context.gemm(), pass.input_gradient) else { return Ok(()) };
        let gated = context.gate().map_or(plain, |scale| plain.alpha(scale).relu_gradient(x));
        gated.run_as("linear dX", stream, dy, weight, dx)
    }
}
