//! The matrix product.
//!
//! A `call` is checked into a `problem`. Each `kernel` of the `catalog` has a family, in `tiled`,
//! `batched` or `hopper`, which lists its `plan`s; `dispatch` picks one, and the family carries it
//! out. `own` does the same with kernels that the caller brings, `nested` with two batch axes, and
//! `fused` adds an activation.

mod batched;
mod batches;
mod call;
mod catalog;
mod cost;
mod cpu;
mod dispatch;
mod error;
mod fp8;
mod fused;
mod grouped;
mod hopper;
mod invariant;
mod kernel;
mod maps;
mod nested;
mod own;
mod partials;
mod plan;
mod precision;
mod problem;
mod product;
mod repack;
mod run;
mod short;
mod slices;
mod tiled;
mod tunable;

pub(crate) use dispatch::Choice;
pub use error::GemmError;
use ferrotile_tile::Epilogue;
pub use fp8::{ScaledMatmul, Scaling, quantize};
pub use fused::{Activation, FusedGemm, FusedRoute};
pub use grouped::{grouped_matmul, grouped_weight_gradient};
pub use kernel::MatmulKernel;
pub use own::{EpilogueInput, OwnCall, OwnFamily};
pub use plan::Plan;
pub use precision::Precision;
pub(crate) use problem::{Operand, Output, Problem};
pub(crate) use run::enqueue;

use crate::{Error, Result, Stream, View, ViewMut};

const OP: &str = "gemm";
/// Kernels count rows, columns and steps of k in 32 bits, with room to round up and to double.
const MAX_SIZE: usize = (1 << 30) - 1024;

/// `c = a * b`, in the precision of the operands' type. [`Gemm`] has the options.
pub fn matmul(stream: &Stream, a: View<'_>, b: View<'_>, c: ViewMut<'_>) -> Result<()> {
    Gemm::new().run(stream, a, b, c)
}

/// The general matrix product, `c = relu(alpha * a * b + beta * c + bias)`.
///
/// `a` is `[m, k]`, `b` is `[k, n]` and `c` is `[m, n]`. All may have any strides and any
/// floating-point type. The same call gives the same bits every time, never makes the host wait, and
/// can be captured in a graph. It takes as workspace at most one padded copy of each operand, and
/// 64 MiB.
///
/// `c` may have one or two leading batch axes, to which the operands' are broadcast. Two that do not
/// step evenly through memory, such as the batch and heads of attention sliced from one tensor, are
/// read where they lie. On Hopper they take one launch, unless a launch for each index of the shorter
/// axis is expected to be quicker. Other cards, and [`Self::family`], take that loop.
///
/// ```
/// # use ferrotile::{DType, Device, Precision, Tensor, ops::Gemm};
/// let stream = Device::auto().stream()?;
/// let x = Tensor::from_slice(&stream, &[1, 2], &[1.0f32, 2.0])?;
/// let weight = Tensor::from_slice(&stream, &[2, 2], &[3.0f32, 4.0, -5.0, -6.0])?;
/// let bias = Tensor::from_slice(&stream, &[2], &[0.5f32, 0.5])?;
/// let mut y = Tensor::zeros(&stream, &[1, 2], DType::F32)?;
/// let layer = Gemm::new().precision(Precision::Tf32).bias(bias.view()).relu();
/// layer.run(&stream, x.view(), weight.view().t(), y.view_mut())?;
/// assert_eq!(y.to_vec::<f32>(&stream)?, [11.5, 0.0]);
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Gemm<'a> {
    precision: Option<Precision>,
    alpha: f32,
    beta: f32,
    bias: Option<View<'a>>,
    relu: bool,
    gate: Option<View<'a>>,
    choice: Choice<'a>,
    is_batch_invariant: bool,
    family: Option<&'a dyn own::Bound>,
}

impl Default for Gemm<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Gemm<'a> {
    /// The plain product `c = a * b`.
    pub const fn new() -> Self {
        let choice = Choice::Dispatch;
        Self {
            precision: None,
            alpha: 1.0,
            beta: 0.0,
            bias: None,
            relu: false,
            gate: None,
            choice,
            is_batch_invariant: false,
            family: None,
        }
    }

    /// Computes in `precision`, rounding the operands to it. By default it follows their type.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision: Some(precision), ..self }
    }

    /// Scales the product. At 0, the operands are not read.
    pub fn alpha(self, alpha: f32) -> Self {
        Self { alpha, ..self }
    }

    /// Adds `beta` times the old `c`. At 0, the default, `c` is not read.
    pub fn beta(self, beta: f32) -> Self {
        Self { beta, ..self }
    }

    /// Adds `bias`, broadcast to the shape of `c`.
    pub fn bias(self, bias: View<'a>) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Replaces negative results by 0.
    pub fn relu(self) -> Self {
        Self { relu: true, ..self }
    }

    /// Last of all, zeroes the result wherever `output`, that of a ReLU, is not positive.
    pub fn relu_gradient(self, output: View<'a>) -> Self {
        Self { gate: Some(output), ..self }
    }

    /// Gives a row of `c` the same bits whatever the number of rows, its place among them, and the
    /// strides and alignment of the tensors. `f32-split` then computes as `f32`. It cannot be
    /// combined with [`Self::kernel`], [`Self::plan`] or [`Self::family`].
    pub fn batch_invariant(self) -> Self {
        let is_free = matches!(self.choice, Choice::Dispatch);
        let choice = if is_free { Choice::Invariant } else { self.choice };
        Self { choice, is_batch_invariant: true, ..self }
    }

    fn check_invariance(&self) -> Result<()> {
        let is_fixed = !matches!(self.choice, Choice::Invariant) || self.family.is_some();
        if self.is_batch_invariant && is_fixed {
            return Err(Error::argument(OP, "a batch-invariant product chooses its own kernel"));
        }
        Ok(())
    }

    /// Runs the [`MatmulKernel`] of this name. `cpu` checks the name, and runs its own code.
    pub fn kernel(self, name: &'a str) -> Self {
        Self { choice: Choice::Kernel(name), ..self }
    }

    /// Multiplies with the kernels of an [`OwnFamily`], whose epilogue acts on `a * b` before all
    /// the rest. [`Self::kernel`] then names one of those. They need Hopper; `cpu` runs the same
    /// epilogue on its own sums.
    pub fn family<E: Epilogue + Copy + Send + Sync, S: Copy + Sync, const N: usize>(
        self,
        call: &'a OwnCall<'a, E, S, N>,
    ) -> Self {
        Self { family: Some(call), ..self }
    }

    /// Runs exactly this plan, one of [`Self::plans`] for the same product.
    pub fn plan(self, plan: Plan) -> Self {
        Self { choice: Choice::Plan(plan), ..self }
    }
}
