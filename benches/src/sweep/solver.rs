//! The constants that best explain some measured plans.
//!
//! It knows no family. It sees which constants a plan's cost asks for, and how the cost moves when
//! each does. The unknowns are the logarithms of the constants, and a plan's error is the logarithm
//! of its predicted over its measured time.

use std::cell::RefCell;
use std::collections::BTreeMap;

use ferrotile::ops::Constant;
use rayon::prelude::*;

use super::costs::Cost;
use super::least_squares::{Quadratic, minimise};

/// An error that all plans of a problem share changes no choice, so this much of it is forgiven.
const FORGIVEN: f64 = 0.9;
/// The weight, against that of one problem, that holds a constant near its present value.
const PRIOR: f64 = 0.005;
/// The change in a logarithm over which a slope is taken.
const NUDGE: f64 = 0.01;
/// The plans are weighed again this many times, as the model's favourites change.
const ROUNDS: usize = 3;
const STEPS_IN_ROUND: usize = 8;

/// One measured plan.
pub(super) struct Sample {
    /// Its predicted microseconds, with the kernel between calls.
    pub cost: Cost,
    /// The constants that it asks for, and their places among the unknowns.
    pub reads: Vec<(Constant, usize)>,
    pub us: f64,
}

/// The plans of one problem.
pub(super) struct Group {
    pub kind: String,
    pub samples: Vec<Sample>,
}

fn same(a: &Constant, b: &Constant) -> bool {
    a.name == b.name && a.scope == b.scope
}

/// The constants that `cost` asks for, each with its place in `all`, to which new ones are added.
pub(super) fn reads(cost: &Cost, all: &mut Vec<Constant>) -> Vec<(Constant, usize)> {
    let asked = RefCell::new(BTreeMap::new());
    cost(&|constant| {
        asked.borrow_mut().insert((constant.scope, constant.name), constant);
        constant.value()
    });
    let place = |constant: Constant| {
        let index = all.iter().position(|other| same(other, &constant)).unwrap_or(all.len());
        all.extend((index == all.len()).then_some(constant));
        (constant, index)
    };
    asked.into_inner().into_values().map(place).collect()
}

impl Sample {
    fn predicted(&self, value: impl Fn(usize) -> f32) -> f64 {
        (self.cost)(&|constant| {
            let read = self.reads.iter().find(|(read, _)| same(read, &constant));
            read.map_or_else(|| constant.value(), |&(_, index)| value(index))
        })
    }

    /// Its error, and with `sloped` the slope of that along each unknown.
    fn error(&self, values: &[f32], sloped: bool) -> (f64, Vec<(usize, f64)>) {
        let (here, factor) = (self.predicted(|index| values[index]), NUDGE.exp() as f32);
        let slope = |&(_, nudged): &(Constant, usize)| {
            let there =
                self.predicted(|i| if i == nudged { values[i] * factor } else { values[i] });
            (nudged, (there / here).ln() / NUDGE)
        };
        ((here / self.us).ln(), self.reads.iter().filter(|_| sloped).map(slope).collect())
    }
}

impl Group {
    fn predictions(&self, values: &[f32]) -> Vec<f64> {
        self.samples.iter().map(|sample| sample.predicted(|index| values[index])).collect()
    }

    fn fastest(&self) -> f64 {
        self.samples.iter().map(|sample| sample.us).fold(f64::INFINITY, f64::min)
    }

    /// Weights that add up to 1. A plan matters if it is fast, or if the model thinks so.
    fn weights(&self, values: &[f32]) -> Vec<f64> {
        let (predictions, fastest) = (self.predictions(values), self.fastest());
        let favourite = predictions.iter().copied().fold(f64::INFINITY, f64::min);
        let weight = |(sample, predicted): (&Sample, f64)| {
            (fastest / sample.us).max(favourite / predicted).powi(12)
        };
        let weights: Vec<_> = self.samples.iter().zip(predictions).map(weight).collect();
        let total: f64 = weights.iter().sum();
        weights.into_iter().map(|weight| weight / total).collect()
    }

    /// The time of the model's favourite over that of the fastest.
    pub fn loss(&self, values: &[f32]) -> f64 {
        let ranked = self.samples.iter().zip(self.predictions(values));
        let favourite = ranked.min_by(|a, b| a.1.total_cmp(&b.1));
        favourite.map_or(1.0, |(sample, _)| sample.us / self.fastest())
    }
}

pub(super) fn solve(groups: &[&Group], constants: &[Constant]) -> Vec<f32> {
    let present: Vec<_> =
        constants.iter().map(|constant| f64::from(constant.value()).ln()).collect();
    let values = |point: &[f64]| point.iter().map(|log| log.exp() as f32).collect::<Vec<_>>();
    let mut point = present.clone();
    for _ in 0..ROUNDS {
        let start = values(&point);
        let weights: Vec<_> = groups.par_iter().map(|group| group.weights(&start)).collect();
        minimise(&mut point, STEPS_IN_ROUND, |point, sloped| {
            let values = values(point);
            let errors = |group: &&Group| -> Vec<_> {
                group.samples.iter().map(|sample| sample.error(&values, sloped)).collect()
            };
            // Summed in order, so that the result does not depend on the threads.
            let errors: Vec<_> = groups.par_iter().map(errors).collect();
            let mut sum = Quadratic::zero(point.len());
            for (errors, weights) in errors.iter().zip(&weights) {
                let (mut mean, mut mean_slopes) = (0.0, BTreeMap::new());
                for ((error, slopes), &weight) in errors.iter().zip(weights) {
                    sum.add_square(weight, *error, slopes);
                    mean += weight * error;
                    for &(index, slope) in slopes {
                        *mean_slopes.entry(index).or_insert(0.0) += weight * slope;
                    }
                }
                sum.add_square(-FORGIVEN, mean, &Vec::from_iter(mean_slopes));
            }
            for (index, (log, start)) in point.iter().zip(&present).enumerate() {
                sum.add_square(PRIOR, log - start, &[(index, 1.0)]);
            }
            sum
        });
    }
    values(&point)
}
