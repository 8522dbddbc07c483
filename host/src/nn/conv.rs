//! The convolutional layer.

use super::context::Fusion;
use super::parameter::{weight_and_bias, weight_and_bias_of};
use super::{Backward, Context, Layer, Parameter};
use crate::ops::{Convolution, require_shape};
use crate::{Result, View, ViewMut};

const OP: &str = "conv2d";

/// A 2-D [`Convolution`], with parameters `weight` of shape `[outputs, inputs, height, width]`
/// and `bias`. Every pair is a height and a width.
#[derive(Clone, Copy, Debug)]
pub struct Conv2d {
    weight_shape: [usize; 4],
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
    has_bias: bool,
}

impl Conv2d {
    /// Takes `inputs` channels to `outputs`, with stride 1 and no padding.
    pub fn new(inputs: usize, outputs: usize, [height, width]: [usize; 2]) -> Self {
        let weight_shape = [outputs, inputs, height, width];
        Self { weight_shape, stride: [1; 2], padding: [0; 2], dilation: [1; 2], has_bias: true }
    }

    /// Sets the distance between windows.
    #[must_use]
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// Surrounds the input with zeros.
    #[must_use]
    pub fn padding(self, padding: [usize; 2]) -> Self {
        Self { padding, ..self }
    }

    /// Sets the distance between the elements of a window.
    #[must_use]
    pub fn dilation(self, dilation: [usize; 2]) -> Self {
        Self { dilation, ..self }
    }

    /// Leaves the bias out.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { has_bias: false, ..self }
    }

    fn shaped<'a>(&self, convolution: Convolution<'a>) -> Convolution<'a> {
        convolution.stride(self.stride).padding(self.padding).dilation(self.dilation)
    }
}

impl Layer for Conv2d {
    fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        Ok(self.shaped(Convolution::new()).output_shape(input, &self.weight_shape)?.to_vec())
    }

    fn parameters(&self) -> Vec<Parameter> {
        weight_and_bias(&self.weight_shape, self.has_bias)
    }

    fn forward(&mut self, context: &Context, x: View, learnt: &[View], y: ViewMut) -> Result<()> {
        let (weight, bias) = weight_and_bias_of(OP, learnt.iter().copied(), self.has_bias)?;
        require_shape(OP, "the weight", weight.shape(), &self.weight_shape)?;
        let (mut y, plain) = (y, self.shaped(context.convolution()));
        let biased = bias.map_or(plain, |bias| plain.bias(bias));
        let fused = if context.fusion.relu { biased.relu() } else { biased };
        fused.forward(context.stream(), x, weight, y.reborrow())?;
        context.drop_from(y)
    }

    fn backward(&mut self, context: &Context, pass: Backward) -> Result<()> {
        let Backward { input: x, output_gradient: dy, .. } = pass;
        let (dw, db) = weight_and_bias_of(OP, pass.parameter_gradients, self.has_bias)?;
        let Fusion { shares_card, trusts_weights, .. } = context.fusion;
        let plain = self.shaped(context.convolution()).sharing_the_card(shares_card);
        context.learn(|| plain.weight_gradient(context.stream(), x, dy, dw, db))?;

        let Some(dx) = pass.input_gradient else { return Ok(()) };
        let (weight, _) = weight_and_bias_of(OP, pass.parameters.iter().copied(), self.has_bias)?;
        let gated = context.gate().map_or(plain, |scale| plain.alpha(scale).relu_gradient(x));
        gated.trusting_the_weights(trusts_weights).input_gradient(context.stream(), dy, weight, dx)
    }
}
