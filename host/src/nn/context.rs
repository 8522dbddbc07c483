//! What a layer is told besides its operands.

use ferrotile_kernels::layers::random::draw;

use super::Dropout;
use crate::ops::{Convolution, DropoutMask, Gemm, Mask, StepNumber};
use crate::{Precision, Result, Stream, ViewMut};

/// The stream and the settings of a pass. A network makes one for each of its layers; make your
/// own to run a layer by itself.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    stream: &'a Stream,
    precision: Precision,
    kernel: Option<&'a str>,
    /// In training, the key and the step that select random numbers.
    pub(super) noise: Option<(u64, StepNumber<'a>)>,
    pub(super) fusion: Fusion,
}

/// The work of its neighbours that a built-in layer does in its own launches.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Fusion {
    /// Apply ReLU to the output. The next layer, which has a `gate`, applies its gradient.
    pub relu: bool,
    /// Then apply this to the output.
    pub dropout: Option<Dropout>,
    /// The input came from a fused ReLU, through a dropout of this scale. It is positive just
    /// where both let the gradient pass.
    pub gate: Option<f32>,
    /// Leave the bias's gradient to the optimiser's launch.
    pub defers_bias: bool,
    /// And the weight's.
    pub defers_weight: bool,
    /// Only a trainer reads the input's gradient, and a weight that is not finite ends its run.
    pub trusts_weights: bool,
    /// The network vouches that nothing needs the parameters' gradients, or overwrites what they
    /// are made from, until its backward pass ends.
    pub learns_aside: bool,
    /// That work is known to run beside the input's gradient, as a trainer will replay it.
    pub shares_card: bool,
}

impl<'a> Context<'a> {
    /// For inference in `f32`.
    pub fn new(stream: &'a Stream) -> Self {
        let (precision, fusion) = (Precision::F32, Fusion::default());
        Self { stream, precision, kernel: None, noise: None, fusion }
    }

    /// Sets the arithmetic of matrix products and convolutions.
    #[must_use]
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Names the kernel of matrix products; convolutions then use it through im2col.
    #[must_use]
    pub fn kernel(self, name: &'a str) -> Self {
        Self { kernel: Some(name), ..self }
    }

    /// Turns dropout on, with the masks that `seed` selects.
    #[must_use]
    pub fn training(self, seed: u64) -> Self {
        Self { noise: Some((seed, StepNumber::ZERO)), ..self }
    }

    /// The context for part number `index` of a layer that is made of others, so that each part
    /// draws masks of its own.
    #[must_use]
    pub fn part(self, index: usize) -> Self {
        Self { noise: self.noise.map(|(key, step)| (draw(key, index as u64), step)), ..self }
    }

    /// Where the layer's work goes.
    pub fn stream(&self) -> &'a Stream {
        self.stream
    }

    /// Whether the pass is part of training.
    pub fn is_training(&self) -> bool {
        self.noise.is_some()
    }

    /// A matrix product with this context's precision and kernel.
    pub fn gemm(&self) -> Gemm<'a> {
        let gemm = Gemm::new().precision(self.precision);
        if let Some(name) = self.kernel { gemm.kernel(name) } else { gemm }
    }

    /// A convolution with this context's precision and kernel.
    pub fn convolution(&self) -> Convolution<'a> {
        let convolution = Convolution::new().precision(self.precision);
        if let Some(name) = self.kernel { convolution.kernel(name) } else { convolution }
    }

    /// The mask of `dropout` in this pass, if it drops anything.
    pub(super) fn mask(&self, dropout: Option<Dropout>) -> Option<DropoutMask<'a>> {
        let ((key, step), dropout) = (self.noise?, dropout?);
        dropout.mask(key, step)
    }

    /// What multiplies the input's gradient where the input is positive, if that is fused.
    pub(super) fn gate(&self) -> Option<f32> {
        self.fusion.gate.map(|scale| if self.is_training() { scale } else { 1.0 })
    }

    /// Enqueues the work on the parameters' gradients: in a graph, beside the rest of the pass.
    pub(super) fn learn(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<()> {
        // SAFETY: the network has vouched for the operands, and rejoins at the end of its pass.
        if self.fusion.learns_aside { unsafe { self.stream.aside(enqueue) } } else { enqueue() }
    }

    /// Applies the fused dropout, if there is one, in place.
    pub(super) fn drop_from(&self, output: ViewMut<'_>) -> Result<()> {
        match self.mask(self.fusion.dropout) {
            None => Ok(()),
            dropout => Mask { dropout, ..Mask::default() }.run(self.stream, "dropout", output),
        }
    }
}
