//! Keeps the plan that was chosen for each class of problem.

use std::fmt::Display;
use std::hash::Hash;
use std::sync::Mutex;

use foldhash::HashMap;

use super::threshold::{Trial, trial};
use super::tuning::{self, Unwritable};
use crate::runtime::lock;
use crate::{DeviceInfo, Result};

/// A program with ever new shapes starts again from here, rather than growing without end.
const REMEMBERED: usize = 4096;

/// The plans `P` chosen so far for classes `C`. The tuning file holds both by their texts.
pub(crate) struct PlanCache<C, P>(Mutex<Vec<Choices<C, P>>>);

/// The choices for one kind of card.
struct Choices<C, P> {
    card: DeviceInfo,
    plans: HashMap<(C, Option<usize>, Trial), P>,
}

impl<C: Copy + Eq + Hash + Display, P: Copy + Display> PlanCache<C, P> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// The tuned one of the `ranked` plans, or else the first; there must be one. `only` identifies
    /// the kernels that the caller has narrowed the choice to, which sets tuned plans aside.
    pub fn choose(
        &self,
        card: &DeviceInfo,
        class: &C,
        only: Option<usize>,
        ranked: impl FnOnce() -> Result<Vec<P>>,
    ) -> Result<P> {
        let mut all = lock(&self.0);
        let index = all.iter().position(|choices| choices.card == *card).unwrap_or_else(|| {
            all.push(Choices { card: card.clone(), plans: HashMap::default() });
            all.len() - 1
        });
        let (plans, key) = (&mut all[index].plans, (*class, only, trial()));
        if let Some(plan) = plans.get(&key) {
            return Ok(*plan);
        }
        let ranked = ranked()?;
        let tuned = only.is_none().then(|| tuning::winner(card, &class.to_string())).flatten();
        let tuned = tuned.and_then(|text| ranked.iter().find(|plan| plan.to_string() == text));
        let plan = *tuned.unwrap_or(&ranked[0]);
        if plans.len() == REMEMBERED {
            plans.clear();
        }
        plans.insert(key, plan);
        Ok(plan)
    }

    /// Stores `plan` in the tuning file, and makes later calls choose again.
    pub fn remember(&self, card: &DeviceInfo, class: &C, plan: &P) -> Result<(), Unwritable> {
        tuning::store(card, class.to_string(), plan.to_string())?;
        lock(&self.0).clear();
        Ok(())
    }
}
