//! Chooses the plan of each part of a pass, and lets `ferrotile tune` choose better.

use super::catalog;
use super::plan::{Class, ConvPlan};
use super::settings::Settings;
use crate::ops::dispatch::{Constant, Model, Nanoseconds, PlanCache, Threshold};
use crate::{DeviceInfo, Result};

static CHOSEN: PlanCache<Class, ConvPlan> = PlanCache::new();

/// The plan of `settings` if it is for this class, which some kernel must serve, or else the best.
pub(super) fn plan(class: &Class, card: &DeviceInfo, settings: &Settings<'_>) -> Result<ConvPlan> {
    if let Some(forced) = settings.plan.filter(|plan| plan.class == *class) {
        return Ok(forced);
    }
    let whole = CHOSEN.choose(card, class, None, || Ok(catalog::ranked(class, card)))?;
    if !settings.shares_card {
        return Ok(whole);
    }
    let on_half = || Ok(vec![on_half_the_card(&whole, card).unwrap_or(whole)]);
    CHOSEN.choose(card, class, Some(1), on_half)
}

/// A short pass spends much of its time filling and emptying the SMs, which two passes can do at
/// once. Only the kernels that work on bands keep to the SMs that they are given.
fn on_half_the_card(whole: &ConvPlan, card: &DeviceInfo) -> Option<ConvPlan> {
    let half = DeviceInfo { sm_count: card.sm_count.div_ceil(2), ..card.clone() };
    let mut plans = catalog::ranked(&whole.class, &half).into_iter();
    let plan = plans.find(|plan| plan.band_height.is_some())?;
    (plan.nanoseconds < Threshold::HalfCardSlowing.get() * whole.nanoseconds).then_some(plan)
}

/// The time that the cost model expects of its own favourite, whatever has been tuned.
pub(super) fn least_time(class: &Class, card: &DeviceInfo) -> Nanoseconds {
    let favourite = CHOSEN.choose(card, class, Some(0), || Ok(catalog::ranked(class, card)));
    favourite.map_or(Nanoseconds::INFINITY, |plan| plan.nanoseconds)
}

impl ConvPlan {
    /// The part that it runs, as the tuning file names it.
    pub fn part(&self) -> String {
        self.class.to_string()
    }

    /// The time that the cost model expects of the part.
    pub fn predicted_seconds(&self) -> f64 {
        self.nanoseconds * 1e-9
    }

    /// The time that it would expect with other constants.
    pub fn seconds_with(&self, card: &DeviceInfo, values: &dyn Fn(Constant) -> f32) -> f64 {
        catalog::cost(self, &Model { card, values }) * 1e-9
    }

    /// Stores it in the tuning file, so that dispatch takes it from now on for this part.
    pub fn remember(&self, card: &DeviceInfo) -> Result<()> {
        Ok(CHOSEN.remember(card, &self.class, self)?)
    }
}
