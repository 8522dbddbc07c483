//! Layers without parameters that keep the shape of their input.

use super::{Backward, Context, Layer};
use crate::ops::{DropoutMask, Mask, StepNumber, log_softmax, log_softmax_gradient};
use crate::{Error, Result, View, ViewMut};

/// Replaces negative values with zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct Relu;

impl Layer for Relu {
    fn forward(&mut self, context: &Context, x: View, _: &[View], y: ViewMut) -> Result<()> {
        Mask { input: Some(x), gate: Some(x), dropout: None }.run(context.stream(), "relu", y)
    }

    fn backward(&mut self, context: &Context, pass: Backward) -> Result<()> {
        let Some(dx) = pass.input_gradient else { return Ok(()) };
        let (input, gate) = (Some(pass.output_gradient), Some(pass.output));
        Mask { input, gate, dropout: None }.run(context.stream(), "relu dX", dx)
    }
}

/// In training, zeroes values at random and scales the rest up to keep their mean.
///
/// A mask depends on the seed, the layer, the step and the element's indices. It is the same on
/// every device and in every layout.
#[derive(Clone, Copy, Debug)]
pub struct Dropout {
    probability: f32,
    whole_channels: bool,
}

impl Dropout {
    /// Drops each element with this probability.
    pub fn new(probability: f32) -> Self {
        Self { probability, whole_channels: false }
    }

    /// Drops each whole channel of each image with this probability, as PyTorch's `Dropout2d`.
    pub fn channels(probability: f32) -> Self {
        Self { probability, whole_channels: true }
    }

    pub(super) fn scale(self) -> f32 {
        if self.probability < 1.0 { 1.0 / (1.0 - self.probability) } else { 0.0 }
    }

    pub(super) fn mask(self, key: u64, step: StepNumber<'_>) -> Option<DropoutMask<'_>> {
        let (Self { probability, whole_channels }, scale) = (self, self.scale());
        (probability > 0.0).then_some(DropoutMask { probability, scale, whole_channels, key, step })
    }

    fn apply(self, context: &Context, op: &'static str, from: View, to: ViewMut) -> Result<()> {
        self.output_shape(from.shape())?;
        let dropout = context.mask(Some(self));
        Mask { input: Some(from), gate: None, dropout }.run(context.stream(), op, to)
    }
}

impl Layer for Dropout {
    fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        if !(0.0..=1.0).contains(&self.probability) {
            let problem = format!("the probability {} is not from 0 to 1", self.probability);
            return Err(Error::argument("dropout", problem));
        }
        Ok(input.to_vec())
    }

    fn forward(&mut self, context: &Context, x: View, _: &[View], y: ViewMut) -> Result<()> {
        self.apply(context, "dropout", x, y)
    }

    fn backward(&mut self, context: &Context, pass: Backward) -> Result<()> {
        let Some(dx) = pass.input_gradient else { return Ok(()) };
        self.apply(context, "dropout dX", pass.output_gradient, dx)
    }
}

/// Turns each row of `[batch, classes]` into the logarithms of probabilities.
///
/// Cross-entropy includes it, so a network learns the same with or without it as its last layer.
#[derive(Clone, Copy, Debug, Default)]
pub struct LogSoftmax;

impl Layer for LogSoftmax {
    fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        match input {
            [_, _] => Ok(input.to_vec()),
            _ => Err(Error::shape("log_softmax", format!("{input:?} is not [batch, classes]"))),
        }
    }

    fn forward(&mut self, context: &Context, x: View, _: &[View], y: ViewMut) -> Result<()> {
        log_softmax(context.stream(), x, y)
    }

    fn backward(&mut self, context: &Context, pass: Backward) -> Result<()> {
        let Some(dx) = pass.input_gradient else { return Ok(()) };
        log_softmax_gradient(context.stream(), pass.output, pass.output_gradient, dx)
    }
}
