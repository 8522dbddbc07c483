//! Two-dimensional convolution and its gradients.

mod catalog;
mod cpu;
mod dispatch;
mod error;
mod explicit;
mod feed;
mod fold;
mod geometry;
mod halo;
mod images;
mod implicit;
mod interleave;
mod mend;
mod passes;
mod path;
mod persistent;
mod plan;
mod pointwise;
mod problem;
mod reader;
mod settings;
mod tiled;
mod tunable;

pub use error::ConvError;
pub use path::ConvPath;
pub use plan::ConvPlan;

use self::geometry::Geometry;
use super::Precision;
use crate::{Result, View};

const DEFAULT_WORKSPACE: usize = 128 << 20;
/// Keeps every copy in the workspace within what the kernels can count.
const MOST_WORKSPACE: usize = 1 << 31;

/// A 2-D convolution, as PyTorch's `conv2d` with one group, and its three gradients.
///
/// Images have the axes `[batch, channels, height, width]` and weights `[outputs, channels,
/// height, width]`. Each tensor may have any strides and any floating-point type. Inputs are
/// fastest channels-last, in the precision's [storage](Precision::storage) type and with a
/// multiple of 16 bytes a pixel; others are repacked first. Results are overwritten, never read,
/// and the same call always gives the same bits. An infinity or a NaN reaches only the sums that
/// it is a term of. As in PyTorch, the zeros of [`Self::padding`] count as pixels of the input.
///
/// ```
/// use ferrotile::ops::Convolution;
/// use ferrotile::{DType, Device, Tensor};
///
/// let stream = Device::auto().stream()?;
/// let x = Tensor::from_slice(&stream, &[1, 1, 2, 3], &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
/// let w = Tensor::from_slice(&stream, &[1, 1, 2, 2], &[1.0f32; 4])?;
/// let conv = Convolution::new().stride([1, 2]).padding([0, 1]);
/// let mut y = Tensor::zeros(&stream, &conv.output_shape(x.shape(), w.shape())?, DType::F32)?;
/// conv.forward(&stream, x.view(), w.view(), y.view_mut())?;
/// assert_eq!(y.to_vec::<f32>(&stream)?, [5.0, 16.0]);
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Convolution<'a> {
    geometry: Geometry,
    precision: Option<Precision>,
    path: ConvPath,
    kernel: Option<&'a str>,
    plan: Option<ConvPlan>,
    workspace: usize,
    alpha: f32,
    bias: Option<View<'a>>,
    relu: bool,
    gate: Option<View<'a>>,
    shares_card: bool,
    mends: bool,
}

impl Default for Convolution<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Convolution<'a> {
    /// Stride 1, no padding and no dilation.
    pub const fn new() -> Self {
        Self {
            geometry: Geometry { stride: [1; 2], padding: [0; 2], dilation: [1; 2] },
            precision: None,
            path: ConvPath::Implicit,
            kernel: None,
            plan: None,
            workspace: DEFAULT_WORKSPACE,
            alpha: 1.0,
            bias: None,
            relu: false,
            gate: None,
            shares_card: false,
            mends: true,
        }
    }

    /// Sets the distance between windows, along height and width.
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self { geometry: Geometry { stride, ..self.geometry }, ..self }
    }

    /// Sets the zeros that surround each image, on both sides of height and of width.
    pub fn padding(self, padding: [usize; 2]) -> Self {
        Self { geometry: Geometry { padding, ..self.geometry }, ..self }
    }

    /// Sets the distance between the pixels of a window, along height and width.
    pub fn dilation(self, dilation: [usize; 2]) -> Self {
        Self { geometry: Geometry { dilation, ..self.geometry }, ..self }
    }

    /// Sets the arithmetic. The default is the two inputs' type if they share one, else `f32`.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision: Some(precision), ..self }
    }

    /// Chooses the path.
    pub fn path(self, path: ConvPath) -> Self {
        Self { path, ..self }
    }

    /// Takes [`ConvPath::Im2col`], with the [kernel](super::MatmulKernel) of this name.
    pub fn kernel(self, name: &'a str) -> Self {
        Self { kernel: Some(name), ..self }
    }

    /// Bounds the workspace for copies of images and windows: 128 MiB unless set, and at least one
    /// window. A copy of the weights, partial sums and a matmul's own workspace come on top.
    pub fn workspace(self, bytes: usize) -> Self {
        Self { workspace: bytes.min(MOST_WORKSPACE), ..self }
    }

    /// Scales the sums of [`Self::forward`] and [`Self::input_gradient`].
    pub fn alpha(self, alpha: f32) -> Self {
        Self { alpha, ..self }
    }

    /// Has [`Self::forward`] add `bias`, of shape `[outputs]`.
    pub fn bias(self, bias: View<'a>) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Has [`Self::forward`] end with ReLU.
    pub fn relu(self) -> Self {
        Self { relu: true, ..self }
    }

    /// Has [`Self::input_gradient`] go on through the ReLU that gave `output`, of the input's
    /// shape: the gradient is zero where that is not positive.
    pub fn relu_gradient(self, output: View<'a>) -> Self {
        Self { gate: Some(output), ..self }
    }

    /// Says that both gradients run at the same time, so that each may keep to half of the card.
    pub(crate) fn sharing_the_card(self, shares_card: bool) -> Self {
        Self { shares_card, ..self }
    }

    /// Lets a weight that is not finite spoil all of its channel in the input's gradient, rather
    /// than all but some edges. That saves a launch.
    pub(crate) fn trusting_the_weights(self, trusts: bool) -> Self {
        Self { mends: !trusts, ..self }
    }

    /// The shape of the output for an input and weights of these shapes.
    pub fn output_shape(&self, x: &[usize], w: &[usize]) -> Result<[usize; 4]> {
        self.geometry.output_shape("conv2d", x, w)
    }
}
