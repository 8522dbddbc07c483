//! Dispatch from data: a sweep measures many plans, and a fit turns that into the model's constants.

mod cases;
mod costs;
mod draw;
mod file;
mod fit;
mod least_squares;
mod solver;
mod thresholds;
mod trials;

use std::time::{Duration, Instant};

use ferrotile::ops::Threshold;
use ferrotile::{Error, Precision, Result};
pub use file::Sweep;
pub use fit::{Fit, Score};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use crate::candidates::Selection;
use crate::{Bench, Problem};

/// Plans far behind the favourite, and the longest problems, would take most of the time and teach
/// the least.
const SELECTION: Selection = Selection::Within { times: 2.2, seconds: 1.5e-3 };

/// Adds a problem that it draws to the sweep, or names the problem and what went wrong.
type Step = fn(&mut Bench<'_>, &mut ChaCha8Rng, Precision, &mut Sweep) -> Outcome;
type Outcome = Result<(), (String, Error)>;

/// Each part of a sweep with its share of the time. `f16` has the constants of `bf16`.
const PARTS: [(Step, Precision, f64); 13] = [
    (product, Precision::Bf16, 42.0),
    (convolution, Precision::Bf16, 9.0),
    (product, Precision::Tf32, 21.0),
    (product, Precision::F32, 14.0),
    (product, Precision::F32Split, 7.0),
    (convolution, Precision::Tf32, 5.0),
    (convolution, Precision::F32, 2.0),
    (convolution, Precision::F32Split, 4.0),
    (layer, Precision::Bf16, 20.0),
    (trial, Precision::Bf16, 60.0),
    (trial, Precision::Tf32, 24.0),
    (trial, Precision::F32, 8.0),
    (trial, Precision::F32Split, 8.0),
];

fn product(
    bench: &mut Bench<'_>,
    random: &mut ChaCha8Rng,
    precision: Precision,
    sweep: &mut Sweep,
) -> Outcome {
    let shape = draw::product(random);
    let found = bench.gemm_candidates(shape, precision, None, SELECTION);
    sweep.add(found.map_err(|error| (shape.to_string(), error))?.map(|(found, _)| found));
    Ok(())
}

fn layer(
    bench: &mut Bench<'_>,
    random: &mut ChaCha8Rng,
    precision: Precision,
    sweep: &mut Sweep,
) -> Outcome {
    let task = draw::layer(random, precision);
    let found = bench.layer_candidates(task, SELECTION);
    sweep.add(found.map_err(|error| (Problem::Layer(task).to_string(), error))?);
    Ok(())
}

fn convolution(
    bench: &mut Bench<'_>,
    random: &mut ChaCha8Rng,
    precision: Precision,
    sweep: &mut Sweep,
) -> Outcome {
    let shape = draw::convolution(random);
    let found = bench.conv_candidates(shape, precision, SELECTION);
    sweep.add(
        found.map_err(|error| (shape.to_string(), error))?.into_iter().map(|(found, _)| found),
    );
    Ok(())
}

fn trial(
    bench: &mut Bench<'_>,
    random: &mut ChaCha8Rng,
    precision: Precision,
    sweep: &mut Sweep,
) -> Outcome {
    let concerned: Vec<_> =
        Threshold::all().filter(|&one| cases::concerns(one, precision)).collect();
    let threshold = draw::one_of(random, &concerned);
    let case = cases::draw(threshold, precision, random);
    let times = bench.try_choices(threshold, &case, precision, random);
    let times =
        times.map_err(|error| (format!("{} on {case}", threshold.constant().name), error))?;
    sweep.add_trial(threshold, &case, precision, &times);
    Ok(())
}

impl Bench<'_> {
    /// Measures the plans of random problems in those `precisions` for about `time`. A problem that
    /// fails goes to `failed` and is left out; a fault of the card ends the sweep early.
    pub fn sweep(
        &mut self,
        precisions: &[Precision],
        time: Duration,
        seed: u64,
        failed: &mut dyn FnMut(Error),
    ) -> Result<Sweep> {
        let wanted = |precision| {
            precisions.contains(&precision)
                || precision == Precision::Bf16 && precisions.contains(&Precision::F16)
        };
        let parts = || PARTS.into_iter().enumerate().filter(|(_, part)| wanted(part.1));
        let total: f64 = parts().map(|(_, (.., share))| share).sum();
        let mut end = Instant::now();
        self.make_spacer()?;
        let mut sweep = Sweep::new(self.stream.device().info(), self.spacer().microseconds()?);
        for (index, (step, precision, share)) in parts() {
            // With a stream of its own, a part draws the same problems however far the others got.
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            random.set_stream(index as u64);
            end += time.mul_f64(share / total);
            while Instant::now() < end {
                if let Err((problem, error)) = step(self, &mut random, precision, &mut sweep) {
                    failed(Error::argument("sweep", format!("{problem} in {precision}: {error}")));
                    if self.stream.synchronize().is_err() {
                        return Ok(sweep);
                    }
                }
            }
        }
        Ok(sweep)
    }
}

#[cfg(test)]
mod tests {
    use ferrotile::Device;

    use super::*;
    use crate::{Effort, Operator, Shape, Task};

    #[test]
    fn what_is_measured_can_be_stored_and_fitted() {
        let stream = Device::sim().unwrap().stream().unwrap();
        let mut bench = Bench::new(&stream, Effort::Quick);
        let (mut sweep, two) = (Sweep::new(stream.device().info(), 1.0), Selection::Favourites(2));
        let shape: Shape = "2x24x16x40:tn".parse().unwrap();
        let (found, _) = bench.gemm_candidates(shape, Precision::Bf16, None, two).unwrap().unwrap();
        sweep.add([found]);
        let shape = "1x8x4x4:8x3x3+1".parse().unwrap();
        let parts = bench.conv_candidates(shape, Precision::Bf16, two).unwrap();
        sweep.add(parts.into_iter().map(|(found, _)| found));

        let read: Sweep = sweep.to_string().parse().unwrap();
        assert_eq!((read.problems(), read.plans()), (4, 8));
        let fit = Fit::of(&[read]).unwrap();
        assert_eq!(fit.unknown_plans, 0);
        assert!(fit.source().contains("(\"gemm\", \"launch\", "));
        assert!(fit.source().contains("(\"conv\", \"launch\", "));
        assert!(fit.source().contains("(\"simt-64x64x8 f32\", "), "unmeasured constants stay");
    }

    #[test]
    fn trials_can_be_stored_and_fitted() {
        let (threshold, case) = (Threshold::BandWidth, cases::Case::Product(Shape::STANDARD[0]));
        let times =
            threshold.choices().map(|width| (width, (f64::from(width) - 160.0).abs() + 9.0));
        let mut sweep = Sweep::new(Device::sim().unwrap().info(), 1.0);
        (0..5).for_each(|_| sweep.add_trial(threshold, &case, Precision::Bf16, &times.into()));
        let fit = Fit::of(&[sweep.to_string().parse().unwrap()]).unwrap();
        assert!(fit.source().contains("(\"threshold\", \"band width\", 160.0)"));
        assert_eq!((fit.constants(), fit.scores[0].after.worst), (1, 1.0));
    }

    #[test]
    fn both_routes_of_every_layer_can_be_measured_and_fitted() {
        let stream = Device::sim().unwrap().stream().unwrap();
        let mut bench = Bench::new(&stream, Effort::Quick);
        let mut sweep = Sweep::new(stream.device().info(), 1.0);
        for operator in Operator::layers() {
            let task = Task { operator, precision: Precision::Bf16, sizes: [24, 16, 40] };
            let found = bench.layer_candidates(task, Selection::Favourites(16)).unwrap();
            sweep.add(found);
        }
        let text = sweep.to_string();
        let fit = Fit::of(&[text.parse().unwrap()]).unwrap();
        assert_eq!((sweep.problems(), fit.unknown_plans), (6, 0));
        for name in ["pass launch", "pass rate", "row time"] {
            assert!(fit.source().contains(&format!("(\"fused\", \"{name}\", ")), "{name}");
        }

        let unknown = text.replace("swiglu", "mish").parse().unwrap();
        let error = Fit::of(&[unknown]).err().unwrap().to_string();
        assert!(error.contains("`mish` is no fused layer"), "{error}");
    }
}
