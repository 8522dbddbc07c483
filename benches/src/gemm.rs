//! One product: against cuBLAS, and under each of its plans.

use ferrotile::ops::{Gemm, Plan};
use ferrotile::{Error, Precision, Result};
use serde::Serialize;

use crate::{Bench, Measured, Rival, Shape};

/// A product in ferrotile and in cuBLAS.
#[derive(Clone, Debug, Serialize)]
pub struct GemmRow {
    /// The precision's name.
    pub precision: &'static str,
    /// The product.
    #[serde(flatten)]
    pub shape: Shape,
    /// The kernel and launch that ran; none on `cpu`.
    pub plan: Option<String>,
    /// Ferrotile's result.
    #[serde(flatten)]
    pub ours: Measured,
    /// The rival's, in f32 for `f32-split`.
    pub cublas: Option<Rival>,
    /// Our speed over the rival's.
    pub ratio: Option<f64>,
}

/// One way to run a product.
#[derive(Clone, Debug, Serialize)]
pub struct Candidate {
    /// The kernel and launch.
    pub plan: String,
    /// What the cost model expects, in microseconds.
    pub predicted_us: f64,
    /// What it took.
    #[serde(flatten)]
    pub measured: Measured,
    #[serde(skip)]
    handle: Plan,
}

/// A product's plans, measured.
#[derive(Clone, Debug, Serialize)]
pub struct Candidates {
    /// The precision's name.
    pub precision: &'static str,
    /// The product.
    #[serde(flatten)]
    pub shape: Shape,
    /// The plans in the cost model's order: the first is what dispatch takes without tuning.
    pub candidates: Vec<Candidate>,
    /// The index of the fastest.
    pub best: usize,
    /// The first one's time over the fastest one's.
    pub default_over_best: f64,
}

fn product(precision: Precision, kernel: Option<&str>) -> Gemm<'_> {
    let gemm = Gemm::new().precision(precision);
    kernel.map_or(gemm, |name| gemm.kernel(name))
}

impl Bench<'_> {
    /// Measures one product, with dispatch's choice or the named kernel.
    pub fn gemm(
        &mut self,
        shape: Shape,
        precision: Precision,
        kernel: Option<&str>,
    ) -> Result<GemmRow> {
        let (stream, gemm) = (self.stream, product(precision, kernel));
        let contest = self.contest(shape, precision)?;
        let plan = contest.operands.with(|a, b, c| gemm.chosen_plan(stream, a, b, c.as_view()))?;
        let (ours, cublas) = contest.race(Some(&|a, b, c| gemm.run(stream, a, b, c)))?;
        let ours = ours.expect("ours was entered");
        Ok(GemmRow {
            precision: precision.name(),
            shape,
            plan: plan.map(|plan| plan.to_string()),
            ours,
            cublas,
            ratio: cublas.map(|rival| ours.tflops / rival.measured.tflops),
        })
    }

    /// Measures the `count` plans that the cost model likes best, of any kernel or the named one.
    pub fn candidates(
        &mut self,
        shape: Shape,
        precision: Precision,
        kernel: Option<&str>,
        count: usize,
    ) -> Result<Candidates> {
        let (stream, gemm) = (self.stream, product(precision, kernel));
        let contest = self.contest(shape, precision)?;
        let plans = contest.operands.with(|a, b, c| gemm.plans(stream, a, b, c.as_view()))?;
        let measure = |&handle: &Plan| {
            let measured = contest.measure(&|a, b, c| gemm.plan(handle).run(stream, a, b, c));
            let measured =
                measured.map_err(|e| Error::argument("plan", format!("{handle}: {e}")))?;
            let predicted_us = handle.predicted_seconds() * 1e6;
            Ok(Candidate { plan: handle.to_string(), predicted_us, measured, handle })
        };
        let candidates = plans.iter().take(count).map(measure).collect::<Result<Vec<_>>>()?;
        let time = |index: usize| candidates[index].measured.timing.us;
        let best = (0..candidates.len()).min_by(|&a, &b| time(a).total_cmp(&time(b)));
        let best = best.ok_or_else(|| Error::argument("plans", "there are none to choose from"))?;
        let default_over_best = time(0) / time(best);
        Ok(Candidates { precision: precision.name(), shape, candidates, best, default_over_best })
    }

    /// Measures `count` plans, and stores the fastest in the tuning file.
    pub fn tune(&mut self, shape: Shape, precision: Precision, count: usize) -> Result<Candidates> {
        let (stream, found) = (self.stream, self.candidates(shape, precision, None, count)?);
        let winner = product(precision, None).plan(found.candidates[found.best].handle);
        let contest = self.contest(shape, precision)?;
        contest.operands.with(|a, b, c| winner.remember_plan(stream, a, b, c.as_view()))?;
        Ok(found)
    }
}
