//! The ways to run a fused product, and what each costs.

use std::fmt;

use super::Layer;
use crate::DeviceInfo;
use crate::ops::dispatch::{Constant, Model, Nanoseconds};
use crate::ops::gemm::cost::Pass;
use crate::ops::gemm::hopper::fused as hopper;
use crate::ops::gemm::plan::Plan;

const PASS: Pass = Pass {
    launch: Constant::new("fused", "pass launch", 2000.0),
    rate: Constant::new("fused", "pass rate", 18.94),
};
/// A pass reads an f32 sum, and writes 16 bits.
const PASS_BYTES: f32 = 6.0;

/// A plan for the product, and where the rest of the layer is done.
#[derive(Clone, Copy, Debug)]
pub struct FusedRoute {
    pub(super) plan: Plan,
    pub(super) ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// In the product's kernel, with so many pieces of [`hopper::extra_work`].
    Epilogue(usize),
    /// In a second kernel.
    Pass,
}

impl FusedRoute {
    /// `plan` is a fused one, whose time counts the epilogue already.
    pub(super) fn fused(plan: Plan, layer: &Layer) -> Self {
        Self { plan, ending: Ending::Epilogue(hopper::extra_work(layer)) }
    }

    /// `plan` is that of the plain product into f32 sums.
    pub(super) fn with_pass(plan: Plan, card: &DeviceInfo) -> Self {
        let mut route = Self { plan, ending: Ending::Pass };
        route.plan.nanoseconds += route.ending_time(&Model::fitted(card));
        route
    }

    fn ending_time(&self, model: &Model<'_>) -> Nanoseconds {
        let [rows, width] = self.plan.class.sides.map(|side| side.rows as f32);
        match self.ending {
            Ending::Epilogue(extra) => hopper::epilogue_time(&self.plan, extra, model),
            Ending::Pass => PASS.time(PASS_BYTES * rows * width, model).into(),
        }
    }

    /// The time that the cost model expects.
    pub fn predicted_seconds(&self) -> f64 {
        self.plan.predicted_seconds()
    }

    /// The time that it would expect with other constants.
    pub fn seconds_with(&self, card: &DeviceInfo, values: &dyn Fn(Constant) -> f32) -> f64 {
        self.plan.seconds_with(card, values) + self.ending_time(&Model { card, values }) * 1e-9
    }
}

impl fmt::Display for FusedRoute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ending = if self.ending == Ending::Pass { "and a pass" } else { "fused" };
        write!(f, "{} {ending}", self.plan)
    }
}
