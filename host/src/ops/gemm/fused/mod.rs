//! Products that end in an activation and a residual.
//!
//! A call is checked into a `layer`. That runs on one of Hopper's fused kernels, or else as a plain
//! product into workspace and a `pass` over that. A `route` is one way of doing either.

mod activation;
mod gradient;
mod layer;
mod pass;
mod route;

pub use activation::Activation;
pub(super) use activation::function;
pub(super) use layer::Layer;
use route::Ending;
pub use route::FusedRoute;

use super::problem::{Operand, Output, Problem};
use super::{Gemm, MAX_SIZE, OP, Plan, Precision};
use crate::{DeviceInfo, Error, Result, Stream, View, ViewMut};

/// `c = activation(alpha * a * b + bias) + residual`, which [`Gemm::activation`] and
/// [`Gemm::residual`] make of a [`Gemm`] that has its other options already.
///
/// It takes matrices with any strides and types, and rounds only what it writes. With
/// [`Activation::SwiGlu`], `b` and the bias are twice as wide as `c`. On Hopper a large 16-bit layer
/// is one kernel. Any other takes a second one, and 64 MiB of workspace or a row of f32.
///
/// ```
/// # use ferrotile::{DType, Device, Tensor, ops::{Activation, Gemm}};
/// let stream = Device::auto().stream()?;
/// let x = Tensor::from_slice(&stream, &[1, 2], &[1.0f32, 2.0])?;
/// let weight = Tensor::from_slice(&stream, &[2, 2], &[3.0f32, 4.0, -5.0, -6.0])?;
/// let mut y = Tensor::zeros(&stream, &[1, 2], DType::F32)?;
/// let layer = Gemm::new().activation(Activation::Relu).residual(x.view());
/// layer.run(&stream, x.view(), weight.view().t(), y.view_mut())?;
/// assert_eq!(y.to_vec::<f32>(&stream)?, [12.0, 2.0]);
/// # Ok::<(), ferrotile::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct FusedGemm<'a> {
    gemm: Gemm<'a>,
    activation: Option<Activation>,
    residual: Option<View<'a>>,
    takes_pass: bool,
}

impl<'a> Gemm<'a> {
    /// Applies `activation` after the bias.
    pub fn activation(self, activation: Activation) -> FusedGemm<'a> {
        FusedGemm::from(self).activation(activation)
    }

    /// Last of all adds `residual`, broadcast to the shape of `c`.
    pub fn residual(self, residual: View<'a>) -> FusedGemm<'a> {
        FusedGemm::from(self).residual(residual)
    }
}

/// With neither an activation nor a residual yet.
impl<'a> From<Gemm<'a>> for FusedGemm<'a> {
    fn from(gemm: Gemm<'a>) -> Self {
        Self { gemm, activation: None, residual: None, takes_pass: false }
    }
}

impl<'a> FusedGemm<'a> {
    /// Applies `activation` after the bias.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// Last of all adds `residual`, broadcast to the shape of `c`.
    pub fn residual(self, residual: View<'a>) -> Self {
        Self { residual: Some(residual), ..self }
    }

    /// Enqueues the layer.
    pub fn run(&self, stream: &Stream, a: View<'_>, b: View<'_>, c: ViewMut<'_>) -> Result<()> {
        self.enqueue(OP, stream, [a, b], c, None)
    }

    /// [`Self::run`], which also writes the value `before` the activation, for
    /// [`Activation::gradient`].
    pub fn run_keeping(
        &self,
        stream: &Stream,
        a: View<'_>,
        b: View<'_>,
        c: ViewMut<'_>,
        before: ViewMut<'_>,
    ) -> Result<()> {
        self.enqueue(OP, stream, [a, b], c, Some(before))
    }

    /// [`Self::run_keeping`] under the name `op`, unless that would take a separate pass. Returns
    /// whether it ran.
    pub(crate) fn run_if_fused(
        &self,
        op: &'static str,
        stream: &Stream,
        [a, b]: [View<'_>; 2],
        c: ViewMut<'_>,
        before: ViewMut<'_>,
    ) -> Result<bool> {
        let layer = self.layer([a, b, c.as_view()], Some(before.as_view()))?;
        if layer.fused_plan(stream.device().info(), self.gemm.choice)?.is_none() {
            return Ok(false);
        }
        self.enqueue(op, stream, [a, b], c, Some(before)).map(|()| true)
    }

    /// The plan on which [`Self::run`] does everything in the product's kernel, if it does.
    pub fn fused_plan(
        &self,
        stream: &Stream,
        a: View<'_>,
        b: View<'_>,
        c: View<'_>,
    ) -> Result<Option<Plan>> {
        self.layer([a, b, c], None)?.fused_plan(stream.device().info(), self.gemm.choice)
    }

    /// The ways to run it on `card`, the cost model's favourite first. Only for `ferrotile bench`.
    #[doc(hidden)]
    pub fn routes_on(&self, card: &DeviceInfo, views: [View<'_>; 3]) -> Result<Vec<FusedRoute>> {
        self.layer(views, None)?.routes(card)
    }

    /// Runs by one of [`Self::routes_on`]. Only for `ferrotile bench`.
    #[doc(hidden)]
    pub fn route(self, route: FusedRoute) -> Self {
        Self { gemm: self.gemm.plan(route.plan), takes_pass: route.ending == Ending::Pass, ..self }
    }

    fn enqueue(
        &self,
        op: &'static str,
        stream: &Stream,
        [a, b]: [View<'_>; 2],
        c: ViewMut<'_>,
        kept: Option<ViewMut<'_>>,
    ) -> Result<()> {
        let layer = self.layer([a, b, c.as_view()], kept.as_ref().map(ViewMut::as_view))?;
        let (mut work, mut bytes) = (stream.work(op)?, 0u64);
        for input in [Some(a), Some(b), self.gemm.bias, self.residual].iter().flatten() {
            work.read(input)?;
            bytes = bytes.saturating_add(input.bytes());
        }
        work.write(&c)?;
        kept.as_ref().map(|kept| work.write(kept)).transpose()?;
        let kept_bytes = kept.as_ref().map_or(0, |kept| kept.as_view().bytes());
        let bytes = bytes.saturating_add(c.as_view().bytes() + kept_bytes);
        work.note_cost((a.len() as u64).saturating_mul(2 * b.shape()[1] as u64), bytes);
        // SAFETY: the layer describes these views, and the outputs are exclusive.
        unsafe { layer.enqueue(&mut work, self.gemm.choice) }
    }

    fn layer(&self, [a, b, c]: [View<'_>; 3], kept: Option<View<'_>>) -> Result<Layer> {
        let (gemm, activation) = (&self.gemm, self.checked_activation()?);
        let ([m, k], [b_rows, width]) = (matrix_size(a.shape())?, matrix_size(b.shape())?);
        let n = activation.map_or(Ok(width), |activation| activation.output_width(width))?;
        let refuse = |why: String| {
            let (a, b, c) = (a.shape(), b.shape(), c.shape());
            Err(Error::shape(OP, format!("cannot multiply {a:?} by {b:?} into {c:?}: {why}")))
        };
        if k != b_rows {
            return refuse(format!("A has {k} columns, but B has {b_rows} rows"));
        }
        if c.shape() != [m, n] {
            return refuse(format!("the result is {m} by {n}"));
        }
        if kept.is_some_and(|kept| kept.shape() != [m, width]) {
            return refuse(format!("the value before the activation is {m} by {width}"));
        }
        let optional = |view: Option<View<'_>>, shape: [usize; 2]| match view {
            Some(view) => Operand::of(OP, &view.broadcast_for(OP, &shape)?),
            None => Ok(Operand::NONE),
        };
        let sums = Output::plain(optional(kept, [m, width])?, [m as u32, width as u32]);
        let product = Problem {
            a: Operand::of(OP, &a)?,
            b: Operand::of(OP, &b)?,
            output: Output { alpha: gemm.alpha, bias: optional(gemm.bias, [m, width])?, ..sums },
            k: if gemm.alpha == 0.0 { 0 } else { k as u32 },
            batch: 1,
            precision: gemm.precision.unwrap_or(Precision::following(a.dtype(), b.dtype())),
        };
        let (residual, c) = (optional(self.residual, [m, n])?, Operand::of(OP, &c)?);
        Ok(Layer { product, activation, residual, c, takes_pass: self.takes_pass })
    }

    /// The activation, unless the product has an option that a layer cannot honour.
    fn checked_activation(&self) -> Result<Option<Activation>> {
        let gemm = &self.gemm;
        gemm.check_invariance()?;
        let options = [
            (gemm.beta != 0.0, "beta"),
            (gemm.relu && self.activation.is_some(), "relu"),
            (gemm.gate.is_some(), "relu_gradient"),
            (gemm.family.is_some(), "family"),
        ];
        match options.into_iter().find(|(is_set, _)| *is_set) {
            Some((_, name)) => {
                Err(Error::argument(OP, format!("`{name}` does not go with a fused product")))
            }
            None => Ok(self.activation.or(gemm.relu.then_some(Activation::Relu))),
        }
    }
}

fn matrix_size(shape: &[usize]) -> Result<[usize; 2]> {
    match *shape {
        [rows, cols] if rows.max(cols) <= MAX_SIZE => Ok([rows, cols]),
        _ => {
            let wanted = format!("two axes of up to {MAX_SIZE}");
            Err(Error::shape(OP, format!("a fused product takes {wanted}, not {shape:?}")))
        }
    }
}
