//! From images to rows.

use super::{Backward, Context, Layer};
use crate::ops::require_shape;
use crate::{Error, Result, View, ViewMut};

const OP: &str = "flatten";

/// Joins all the axes after the batch's, in PyTorch's order: channel, row, column.
///
/// Inside a network it costs nothing, because the layer before it writes in that order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flatten;

impl Layer for Flatten {
    fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        let flat = input.split_first().and_then(|(&batch, sample)| {
            Some(vec![batch, sample.iter().try_fold(1usize, |all, &size| all.checked_mul(size))?])
        });
        flat.ok_or_else(|| Error::shape(OP, format!("{input:?} is not the shape of a batch")))
    }

    fn forward(&mut self, context: &Context, x: View, _: &[View], y: ViewMut) -> Result<()> {
        require_shape(OP, "the output", y.shape(), &self.output_shape(x.shape())?)?;
        y.reshape(x.shape())?.copy_from(context.stream(), x)
    }

    fn backward(&mut self, context: &Context, pass: Backward) -> Result<()> {
        let (dy, Some(dx)) = (pass.output_gradient, pass.input_gradient) else { return Ok(()) };
        require_shape(OP, "the output's gradient", dy.shape(), &self.output_shape(dx.shape())?)?;
        let dy = dy.reshape(dx.shape())?;
        dx.copy_from(context.stream(), dy)
    }
}
