//! The plans of one problem, each checked and timed as in use: what tuning and sweeps are made of.

use std::fmt;
use std::iter::successors;

use ferrotile::ops::{Constant, ConvPlan, FusedRoute, Plan};
use ferrotile::{DeviceInfo, Error, Result};
use serde::Serialize;

use crate::{ConvShape, Measured, Pass, Shape, Task};

/// What a list of plans is for.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Problem {
    /// A matrix product.
    Product(Shape),
    /// A product with an activation or a residual.
    Layer(Task),
    /// One part of a pass of a convolution. Only an input's gradient with a stride has several.
    Convolution {
        /// The layer.
        convolution: ConvShape,
        /// The pass, all of which is timed.
        pass: Pass,
        /// The part, as the tuning file names it.
        part: String,
    },
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Product(shape) => shape.fmt(f),
            Self::Layer(task) => write!(f, "{task} {}", task.operator.form().unwrap_or_default()),
            Self::Convolution { convolution, pass, .. } => write!(f, "{convolution} {pass}"),
        }
    }
}

/// A plan of any operator.
pub(crate) trait AnyPlan: Copy + fmt::Display + Send + Sync + 'static {
    /// The time that dispatch expects.
    fn seconds(&self) -> f64;

    /// The time that the cost model gives with other constants.
    fn seconds_with(&self, card: &DeviceInfo, values: &dyn Fn(Constant) -> f32) -> f64;
}

macro_rules! any_plan {
    ($($plan:ty),*) => {$(
        impl AnyPlan for $plan {
            fn seconds(&self) -> f64 {
                self.predicted_seconds()
            }

            fn seconds_with(&self, card: &DeviceInfo, values: &dyn Fn(Constant) -> f32) -> f64 {
                <$plan>::seconds_with(self, card, values)
            }
        }
    )*};
}

any_plan!(Plan, ConvPlan, FusedRoute);

/// Which of the ranked plans to measure.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Selection {
    /// So many of the first.
    Favourites(usize),
    /// A sample of those that are expected to take at most `times` as long as the first, unless
    /// that is expected to take over `seconds`.
    Within { times: f64, seconds: f64 },
}

impl Selection {
    pub(crate) fn of<P: AnyPlan>(self, ranked: &[P]) -> Vec<P> {
        match (self, ranked.first()) {
            (Self::Favourites(count), _) => ranked[..count.min(ranked.len())].to_vec(),
            (Self::Within { times, seconds }, Some(first)) if first.seconds() <= seconds => {
                let end = ranked.partition_point(|plan| plan.seconds() <= times * first.seconds());
                thinning_ranks(end).map(|rank| ranked[rank]).collect()
            }
            (Self::Within { .. }, _) => Vec::new(),
        }
    }
}

/// Each of the first 16 ranks, and then ever fewer: a product may have hundreds of plans.
fn thinning_ranks(end: usize) -> impl Iterator<Item = usize> {
    successors(Some(0), |rank| Some(rank + 1 + rank / 16 * 2)).take_while(move |&rank| rank < end)
}

/// One way to run a problem.
#[derive(Clone, Debug, Serialize)]
pub struct Candidate {
    /// The kernel and launch.
    pub plan: String,
    /// What the cost model expects, in microseconds.
    pub predicted_us: f64,
    /// What it took, with the kernel between calls.
    #[serde(flatten)]
    pub measured: Measured,
}

/// A problem's plans, measured.
#[derive(Clone, Debug, Serialize)]
pub struct Candidates {
    /// The precision's name.
    pub precision: &'static str,
    /// The problem.
    #[serde(flatten)]
    pub problem: Problem,
    /// The plans in the cost model's order: the first is what dispatch takes without tuning.
    pub candidates: Vec<Candidate>,
    /// The index of the fastest.
    pub best: usize,
    /// The first one's time over the fastest one's.
    pub default_over_best: f64,
}

impl Candidates {
    /// Measures each of `plans`, and returns the fastest too; `None` if there are none.
    pub(crate) fn measure<P: AnyPlan>(
        precision: &'static str,
        problem: Problem,
        plans: &[P],
        measure: impl Fn(P) -> Result<Measured>,
    ) -> Result<Option<(Self, P)>> {
        let candidate = |&plan: &P| {
            let measured =
                measure(plan).map_err(|e| Error::argument("plan", format!("{plan}: {e}")))?;
            Ok(Candidate { plan: plan.to_string(), predicted_us: plan.seconds() * 1e6, measured })
        };
        let candidates = plans.iter().map(candidate).collect::<Result<Vec<_>>>()?;
        let time = |index: usize| candidates[index].measured.timing.us;
        let Some(best) = (0..plans.len()).min_by(|&a, &b| time(a).total_cmp(&time(b))) else {
            return Ok(None);
        };
        let default_over_best = time(0) / time(best);
        Ok(Some((Self { precision, problem, candidates, best, default_over_best }, plans[best])))
    }
}
