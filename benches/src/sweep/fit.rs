//! Finds the constants with which the cost model ranks a sweep's plans as they were measured.

use std::collections::BTreeMap;
use std::fmt::Write;

use ferrotile::ops::{Constant, Threshold};
use ferrotile::{Error, Result};
use serde::Serialize;

use super::costs::{Cost, costs};
use super::file::Sweep;
use super::solver::{Group, Sample, reads, solve};
use super::thresholds::{Trial, best, present};
use crate::Ratios;

/// One problem in so many is kept out of a first fit, to score it.
const HELD_OUT: usize = 5;

/// The constants that some sweeps give.
pub struct Fit {
    /// How well a fit to the other problems ranks those that were held out.
    pub scores: Vec<Score>,
    /// The measured plans that this build no longer has.
    pub unknown_plans: usize,
    constants: Vec<(Constant, f32)>,
    cards: Vec<String>,
}

/// The time of the model's favourite over that of the fastest plan, on problems held out.
#[derive(Clone, Debug, Serialize)]
pub struct Score {
    /// The operator and the precision, or the threshold.
    pub problems: String,
    /// With the constants that dispatch has now.
    pub before: Ratios,
    /// With the fitted ones.
    pub after: Ratios,
}

impl Fit {
    /// Starts from the constants that dispatch has now.
    pub fn of(sweeps: &[Sweep]) -> Result<Self> {
        let (mut constants, mut groups, mut unknown_plans) = (Vec::new(), Vec::new(), 0);
        for Sweep { header, rows } in sweeps {
            let card = header.device_info()?;
            for row in rows.iter().filter(|row| row.threshold.is_none()) {
                let costs = costs(row, &card, header.spacer_us)?;
                let sample = |(text, cost): (String, Cost)| {
                    let us = *row.us.get(&text)?;
                    Some(Sample { reads: reads(&cost, &mut constants), cost, us })
                };
                let samples: Vec<_> = costs.into_iter().filter_map(sample).collect();
                unknown_plans += row.us.len().saturating_sub(samples.len());
                let operator = match (row.pass, &row.layer) {
                    (_, Some(_)) => "fused layer",
                    (Some(_), None) => "convolution",
                    (None, None) => "matmul",
                };
                groups.push(Group { kind: format!("{operator} {}", row.precision), samples });
            }
        }
        groups.retain(|group| !group.samples.is_empty());
        let rows = || sweeps.iter().flat_map(|sweep| &sweep.rows);
        let trials = |of| (of, rows().filter_map(|row| Trial::of(of, row)).collect::<Vec<_>>());
        let tried: Vec<_> =
            Threshold::all().map(trials).filter(|(_, all)| !all.is_empty()).collect();
        if groups.is_empty() && tried.is_empty() {
            return Err(Error::argument("fit", "no plan of this build was measured"));
        }

        let [held_out, rest] = divide(&groups);
        let current: Vec<_> = constants.iter().map(|constant| constant.value()).collect();
        let mut scores = scores(&held_out, &current, &solve(&rest, &constants));
        let values = solve(&groups.iter().collect::<Vec<_>>(), &constants);
        let mut constants: Vec<_> = constants.into_iter().zip(values).collect();
        for (threshold, trials) in tried {
            scores.extend(threshold_score(threshold, &trials));
            let chosen = best(&trials.iter().collect::<Vec<_>>(), present(threshold));
            constants.push((threshold.constant(), threshold.choices()[chosen]));
        }
        let mut cards: Vec<_> = sweeps.iter().map(|sweep| sweep.header.card.clone()).collect();
        cards.dedup();
        Ok(Self { scores, unknown_plans, constants, cards })
    }

    /// How many constants were fitted.
    pub fn constants(&self) -> usize {
        self.constants.len()
    }

    /// The text of `host/src/ops/dispatch/fitted.rs`. Constants that were not measured are kept.
    pub fn source(&self) -> String {
        let mut text = format!(
            "//! The cost model's constants, as `ferrotile bench fit` wrote them. Do not edit.\n\n\
             /// Scope, name and value, last fitted on: {}.\n\
             #[rustfmt::skip]\n\
             #[allow(clippy::approx_constant)]\n\
             pub(super) static FITTED: &[(&str, &str, f32)] = &[\n",
            self.cards.join(", ").escape_debug()
        );
        let kept = Constant::fitted().iter().map(|&(scope, name, value)| ((scope, name), value));
        let new = self.constants.iter().map(|&(new, value)| ((new.scope, new.name), value));
        for ((scope, name), value) in BTreeMap::from_iter(kept.chain(new)) {
            let four_digits: f32 = format!("{value:.3e}").parse().unwrap_or(value);
            let _ = writeln!(text, "    ({scope:?}, {name:?}, {four_digits:?}),");
        }
        text + "];\n"
    }
}

/// Those that are held out, and the rest.
fn divide<T>(all: &[T]) -> [Vec<&T>; 2] {
    let is_held_out = |index: usize| index % HELD_OUT == HELD_OUT - 1;
    [true, false].map(|wanted| {
        (0..all.len()).filter(|&i| is_held_out(i) == wanted).map(|i| &all[i]).collect()
    })
}

fn threshold_score(threshold: Threshold, trials: &[Trial]) -> Option<Score> {
    let ([held_out, rest], now) = (divide(trials), present(threshold));
    let losses = |index| Ratios::of_times(held_out.iter().map(|trial| trial.loss(index)));
    let problems = threshold.constant().name.to_owned();
    Some(Score { problems, before: losses(now)?, after: losses(best(&rest, now))? })
}

fn scores(groups: &[&Group], before: &[f32], after: &[f32]) -> Vec<Score> {
    let mut kinds = BTreeMap::<&str, Vec<&Group>>::new();
    groups.iter().for_each(|group| kinds.entry(&group.kind).or_default().push(group));
    let score = |(kind, groups): (&str, Vec<&Group>)| {
        let losses = |values| Ratios::of_times(groups.iter().map(|group| group.loss(values)));
        Some(Score { problems: kind.to_owned(), before: losses(before)?, after: losses(after)? })
    };
    kinds.into_iter().filter_map(score).collect()
}

#[cfg(test)]
mod tests {
    use ferrotile::{Device, Precision};
    use rand::SeedableRng;
    use rand::rngs::ChaCha8Rng;

    use super::*;
    use crate::sweep::draw;
    use crate::sweep::file::Row;

    /// An imagined card, on which each constant is up to twice or half its present value.
    fn imagined(constant: Constant) -> f32 {
        let text = constant.scope.bytes().chain(constant.name.bytes());
        let hash = text.fold(0u32, |hash, byte| (hash * 31 + u32::from(byte)) % 1009);
        constant.value() * 2f32.powf(hash as f32 / 504.0 - 1.0)
    }

    /// A sweep of 100 problems on a card with those `values`. `draw` gives each shape and layer.
    fn imagined_sweep(
        values: fn(Constant) -> f32,
        draw: fn(&mut ChaCha8Rng) -> (String, Option<String>),
    ) -> Sweep {
        let device = Device::options().sim_sm_count(132).open("sim").unwrap();
        let card = device.info();
        let (mut sweep, mut random) = (Sweep::new(card, 1.0), ChaCha8Rng::seed_from_u64(0));
        for _ in 0..100 {
            let ((shape, layer), us) = (draw(&mut random), BTreeMap::new());
            let mut row =
                Row { precision: "bf16".into(), shape, pass: None, layer, threshold: None, us };
            let costs = costs(&row, card, 1.0).unwrap().into_iter().take(40);
            row.us = costs.map(|(plan, cost)| (plan, cost(&values))).collect();
            sweep.rows.push(row);
        }
        sweep
    }

    #[test]
    fn the_fit_learns_what_fusing_costs_on_an_imagined_card() {
        let dearer = |of: Constant| of.value() * if of.scope == "fused" { 1.6 } else { 1.0 };
        // Only plain products tell a kernel's own fixed time from that of the pass after it.
        let products = imagined_sweep(dearer, |random| (draw::product(random).to_string(), None));
        let layers = imagined_sweep(dearer, |random| {
            let task = draw::layer(random, Precision::Bf16);
            (task.shape().to_string(), task.operator.form())
        });
        let mut found = Fit::of(&[products, layers]).unwrap().constants;
        found.retain(|(constant, _)| constant.scope == "fused");
        assert_eq!(found.len(), 3);
        for (constant, value) in found {
            let wanted = dearer(constant);
            assert!((value / wanted - 1.0).abs() < 0.1, "{constant:?}: {value}, not {wanted}");
        }
    }

    #[test]
    fn no_cost_of_any_plan_rests_on_a_guess() {
        let mut asked = Vec::new();
        let Sweep { header, rows } = include_str!("../../sweeps/h200-all.jsonl").parse().unwrap();
        let card = header.device_info().unwrap();
        for row in rows.iter().filter(|row| row.threshold.is_none()).step_by(16) {
            for (_, cost) in costs(row, &card, 0.0).unwrap() {
                reads(&cost, &mut asked);
            }
        }
        assert!(asked.len() > 300, "{}", asked.len());
        let fitted = Constant::fitted();
        asked.retain(|one| !fitted.iter().any(|other| (other.0, other.1) == (one.scope, one.name)));
        assert!(asked.is_empty(), "{asked:?}");
    }

    #[test]
    fn the_fit_learns_the_ranking_of_an_imagined_card() {
        let sweep = imagined_sweep(imagined, |random| (draw::product(random).to_string(), None));
        let Score { before, after, .. } = Fit::of(&[sweep]).unwrap().scores.remove(0);
        let [lost_before, lost_after] = [before, after].map(|loss| loss.geometric_mean - 1.0);
        assert!(lost_after < lost_before / 3.0, "{before:?} became {after:?}");
    }
}
