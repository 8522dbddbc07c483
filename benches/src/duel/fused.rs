//! A fused layer: against a product that is stored and then read by an elementwise kernel, and by
//! each of its routes.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use ferrotile::ops::{Activation, FusedGemm, FusedRoute, Gemm, add};
use ferrotile::{Error, Result, ViewMut};

use super::ring::{Operand, Ring};
use super::{Contender, Task};
use crate::answer::{Answer, dot};
use crate::candidates::Selection;
use crate::{Bench, Candidates, Problem};

/// The activation of an element, or of SwiGLU's gate.
fn curve(activation: Activation) -> Result<fn(f64) -> f64> {
    Ok(match activation {
        Activation::Relu => |x| x.max(0.0),
        Activation::Gelu => |x| x * (1.0 + libm::erf(x / SQRT_2)) / 2.0,
        Activation::GeluTanh => {
            |x| x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()) / 2.0
        }
        Activation::Silu | Activation::SwiGlu => |x| x / (1.0 + (-x).exp()),
        other => return Err(Error::argument("bench", format!("{other} has no f64 form"))),
    })
}

/// A layer with a bias, and an activation or else a residual, on a ring's operands.
#[derive(Clone, Copy)]
struct Layer<'a> {
    ring: Ring<'a>,
    gemm: Gemm<'a>,
    activation: Option<Activation>,
    x: Operand<'a>,
    w: Operand<'a>,
    residual: Operand<'a>,
    bias: Operand<'a>,
}

impl<'a> Layer<'a> {
    fn product(self, set: usize) -> Result<Gemm<'a>> {
        Ok(self.gemm.bias(self.bias.view(set)?))
    }

    fn fused(self, set: usize) -> Result<FusedGemm<'a>> {
        Ok(match self.activation {
            Some(activation) => self.product(set)?.activation(activation),
            None => self.product(set)?.residual(self.residual.view(set)?),
        })
    }

    fn run(self, fused: FusedGemm<'_>, set: usize, y: ViewMut<'_>) -> Result<()> {
        fused.run(self.ring.stream, self.x.view(set)?, self.w.view(set)?.t(), y)
    }
}

impl Bench<'_> {
    fn layer(&mut self, task: Task) -> Result<(Layer<'_>, Answer)> {
        let ([m, n, k], width) = (task.sizes, task.product_sizes()[1]);
        let activation = task.operator.activation();
        let residual_rows = if activation.is_none() { m } else { 0 };
        let (ring, [x, w, residual, bias]) =
            self.ring(task, [[m, k], [width, k], [residual_rows, n], [1, width]])?;
        // This keeps the sums where the activations bend, as a layer's small weights would.
        let (alpha, curve) = ((k as f32).sqrt().recip(), activation.map(curve).transpose()?);
        let sum = |row, at| f64::from(alpha) * dot(&x.row(row), &w.row(at)) + bias.at(0, at);
        let answer = Answer::of([m, n], 1.0, |row, column| match curve {
            Some(curve) if width > n => curve(sum(row, column)) * sum(row, n + column),
            Some(curve) => curve(sum(row, column)),
            None => sum(row, column) + residual.at(row, column),
        });
        let gemm = Gemm::new().precision(task.precision).alpha(alpha);
        Ok((Layer { ring, gemm, activation, x, w, residual, bias }, answer))
    }

    pub(super) fn fused(&mut self, task: Task) -> Result<[Contender; 2]> {
        let ([m, n, _], width) = (task.sizes, task.product_sizes()[1]);
        let (layer @ Layer { ring, x, w, residual, .. }, answer) = self.layer(task)?;
        let fused = ring
            .enter_product(&[m, n], &answer, move |set, y| layer.run(layer.fused(set)?, set, y))?;
        let (stream, sums) = (ring.stream, ring.output(&[m, width])?);
        let unfused = ring.enter_product(&[m, n], &answer, move |set, y| {
            let mut sums = sums.borrow_mut();
            layer.product(set)?.run(stream, x.view(set)?, w.view(set)?.t(), sums.view_mut())?;
            match layer.activation {
                Some(activation) => activation.apply(stream, sums.view(), y),
                None => add(stream, sums.view(), residual.view(set)?, y),
            }
        })?;
        ring.race([fused, unfused])
    }

    /// The measured routes of a fused layer, unless `selection` takes none.
    pub(crate) fn layer_candidates(
        &mut self,
        task: Task,
        selection: Selection,
    ) -> Result<Option<Candidates>> {
        let (layer @ Layer { ring, x, w, .. }, answer) = self.layer(task)?;
        let (card, y) = (ring.stream.device().info(), ring.output(&task.sizes[..2])?.into_inner());
        let ranked = layer.fused(0)?.routes_on(card, [x.view(0)?, w.view(0)?.t(), y.view()])?;
        let expected = ranked.first().map_or(0.0, FusedRoute::predicted_seconds);
        let measure = |route| {
            ring.measure_briefly(&task.sizes[..2], &answer, expected, |set, y| {
                layer.run(layer.fused(set)?.route(route), set, y)
            })
        };
        let (precision, routes) = (task.precision.name(), selection.of(&ranked));
        let found = Candidates::measure(precision, Problem::Layer(task), &routes, measure)?;
        Ok(found.map(|(found, _)| found))
    }
}
