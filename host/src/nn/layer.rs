//! What a layer is.

use std::any::Any;
use std::fmt::Debug;

use super::{Context, Parameter};
use crate::{Result, Stream, View, ViewMut};

/// A function with a gradient. Implement it to put a layer of your own in a
/// [`Sequential`](super::Sequential).
///
/// Every shape starts with the batch axis, and images are `[batch, channels, height, width]`.
/// A network passes f32 views of any strides. It owns the parameters, outputs and gradients.
///
/// ```
/// use ferrotile::nn::{Backward, Context, Layer};
/// use ferrotile::{Result, View, ViewMut, ops};
///
/// #[derive(Debug)]
/// struct Double;
///
/// impl Layer for Double {
///     fn forward(&mut self, context: &Context, x: View, _: &[View], y: ViewMut) -> Result<()> {
///         ops::add(context.stream(), x, x, y)
///     }
///
///     fn backward(&mut self, context: &Context, pass: Backward) -> Result<()> {
///         let Some(dx) = pass.input_gradient else { return Ok(()) };
///         ops::add(context.stream(), pass.output_gradient, pass.output_gradient, dx)
///     }
/// }
/// ```
pub trait Layer: Any + Debug + Send {
    /// The shape of the output, or an error if the layer cannot take this input.
    /// By default it is the input's.
    fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        Ok(input.to_vec())
    }

    /// What the layer learns, in the order in which both passes receive it.
    fn parameters(&self) -> Vec<Parameter> {
        Vec::new()
    }

    /// Allocates whatever the layer keeps for itself, for batches up to this shape. A network
    /// calls it once, so that no step need allocate.
    fn prepare(&mut self, _stream: &Stream, _input: &[usize]) -> Result<()> {
        Ok(())
    }

    /// Whether the passes may be recorded in a [`Graph`](crate::Graph) once and then replayed.
    /// Return `false` if they copy to or from the host, or keep state there.
    fn is_replayable(&self) -> bool {
        true
    }

    /// Enqueues the work that writes `output`.
    fn forward(
        &mut self,
        context: &Context<'_>,
        input: View<'_>,
        parameters: &[View<'_>],
        output: ViewMut<'_>,
    ) -> Result<()>;

    /// Enqueues the work that overwrites the gradients in `pass`. It follows a forward pass on
    /// the same input, in the same context.
    fn backward(&mut self, context: &Context<'_>, pass: Backward<'_>) -> Result<()>;
}

/// The operands of a backward pass.
#[derive(Debug)]
pub struct Backward<'a> {
    /// The input of the forward pass.
    pub input: View<'a>,
    /// The layer's parameters.
    pub parameters: &'a [View<'a>],
    /// The output of the forward pass.
    pub output: View<'a>,
    /// The gradient of the loss with respect to that output.
    pub output_gradient: View<'a>,
    /// Receives the gradient of the input; `None` when nothing before the layer learns.
    pub input_gradient: Option<ViewMut<'a>>,
    /// Receives the gradient of each parameter.
    pub parameter_gradients: Vec<ViewMut<'a>>,
}
