//! Chooses each threshold's value from the trials of some sweeps.

use ferrotile::ops::Threshold;

use super::file::Row;

/// The standard errors by which a value must beat the present one, so that noise moves nothing.
const CERTAINTY: f64 = 2.0;

/// One problem's times under the choices of a threshold, in their order.
pub(super) struct Trial([f64; 7]);

impl Trial {
    /// `None` unless `row` tried every choice that `threshold` has in this build.
    pub fn of(threshold: Threshold, row: &Row) -> Option<Self> {
        row.threshold.as_ref().filter(|name| *name == threshold.constant().name)?;
        let times = threshold.choices().into_iter().map(|value| row.us.get(&value.to_string()));
        let times: Vec<_> = times.map(|time| time.copied()).collect::<Option<_>>()?;
        Some(Self(times.try_into().ok()?))
    }

    /// The time under choice number `index`, over that under the fastest.
    pub fn loss(&self, index: usize) -> f64 {
        self.0[index] / self.0.into_iter().fold(f64::INFINITY, f64::min)
    }
}

/// The number of the choice that dispatch has now, or of the nearest.
pub(super) fn present(threshold: Threshold) -> usize {
    let (choices, value) = (threshold.choices(), threshold.constant().value());
    choices.iter().position(|&choice| choice >= value).unwrap_or(choices.len() - 1)
}

/// The number of the choice with the least mean loss, of those that beat the `present`. Losses are
/// squared, since one large one hurts a program more than many small ones.
pub(super) fn best(trials: &[&Trial], present: usize) -> usize {
    let count = trials.len() as f64;
    let sure_gain = |index: usize| {
        let gains =
            || trials.iter().map(|trial| trial.loss(present).powi(2) - trial.loss(index).powi(2));
        let mean = gains().sum::<f64>() / count;
        let variance = gains().map(|gain| (gain - mean).powi(2)).sum::<f64>() / (count - 1.0);
        (mean > CERTAINTY * (variance / count).sqrt()).then_some((index, mean))
    };
    let gains = (0..trials.first().map_or(0, |trial| trial.0.len())).filter_map(sure_gain);
    gains.max_by(|a, b| a.1.total_cmp(&b.1)).map_or(present, |(index, _)| index)
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// Choice `i` takes the first of two ways up to size `i`, and the second way is `dearer` up to
    /// size 5 and as much cheaper above. Times have 2% of noise.
    fn best_of_imagined(dearer: f64, count: usize) -> usize {
        let random = &mut ChaCha8Rng::seed_from_u64(1);
        let trial = |number: usize| {
            let size = number % 7;
            let second = if size <= 5 { dearer } else { dearer.recip() };
            let time = |choice| if size <= choice { 1.0 } else { second };
            Trial(std::array::from_fn(|choice| time(choice) * random.random_range(0.98..1.02)))
        };
        let trials: Vec<_> = (0..count).map(trial).collect();
        best(&trials.iter().collect::<Vec<_>>(), 3)
    }

    #[test]
    fn a_threshold_moves_to_where_the_ways_cross() {
        assert_eq!(best_of_imagined(1.2, 100), 5);
    }

    #[test]
    fn noise_and_too_few_trials_move_nothing() {
        assert_eq!([(1.0, 100), (1.2, 1), (1.2, 0)].map(|(d, n)| best_of_imagined(d, n)), [3; 3]);
    }
}
