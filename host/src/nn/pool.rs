//! The pooling layer.

use super::{Backward, Context, Layer};
use crate::ops::Pool;
use crate::{DType, Error, Result, Stream, Tensor, View, ViewMut};

/// Keeps the largest value of each window, channel by channel. As in PyTorch, NaN counts as the
/// largest, and of equal values the first gets the gradient.
#[derive(Debug)]
pub struct MaxPool2d {
    pool: Pool,
    /// Which element of each window the last forward pass chose.
    choices: Option<Tensor>,
}

impl MaxPool2d {
    /// Windows of this height and width, side by side. A window has at most 255 elements.
    pub fn new(window: [usize; 2]) -> Self {
        Self { pool: Pool { window, stride: window }, choices: None }
    }

    /// Sets the distance between windows, down and across.
    #[must_use]
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self { pool: Pool { stride, ..self.pool }, ..self }
    }

    fn choices_for(&mut self, stream: &Stream, input: &[usize]) -> Result<&mut Tensor> {
        let bytes = self.pool.choice_bytes(input)?;
        let fits = |choices: &Tensor| choices.len() >= bytes && choices.device() == stream.device();
        let choices = match self.choices.take().filter(fits) {
            Some(choices) => choices,
            None => Tensor::zeros(stream, &[bytes], DType::U8)?,
        };
        Ok(self.choices.insert(choices))
    }
}

impl Layer for MaxPool2d {
    fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        Ok(self.pool.output_shape(input)?.to_vec())
    }

    fn prepare(&mut self, stream: &Stream, input: &[usize]) -> Result<()> {
        self.choices_for(stream, input).map(drop)
    }

    fn forward(&mut self, context: &Context, x: View, _: &[View], y: ViewMut) -> Result<()> {
        let (pool, stream) = (self.pool, context.stream());
        let (after_relu, dropout) =
            (context.gate().is_some(), context.mask(context.fusion.dropout));
        pool.forward(stream, x, after_relu, dropout, self.choices_for(stream, x.shape())?, y)
    }

    fn backward(&mut self, context: &Context, pass: Backward) -> Result<()> {
        let Some(dx) = pass.input_gradient else { return Ok(()) };
        let Some(choices) = &self.choices else {
            return Err(Error::argument("max_pool", "a backward pass needs a forward pass first"));
        };
        let dropout = context.mask(context.fusion.dropout).map_or(1.0, |mask| mask.scale);
        let scale = dropout * context.gate().unwrap_or(1.0);
        self.pool.backward(context.stream(), pass.output_gradient, scale, choices, dx)
    }
}
