//! Times some work under each value that a threshold may take.

use ferrotile::ops::{Gemm, Threshold};
use ferrotile::{Precision, Result};
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use super::cases::Case;
use crate::{Bench, Shape};

/// What a call is taken to last, which sets the number of calls that are timed together.
const USUAL_SECONDS: f64 = 50e-6;
/// What makes values too small for two parts: 2⁻⁶⁶, which rounds none of them.
const FAINT: f32 = 1.0 / (1u128 << 66) as f32;

/// The microseconds under each choice.
pub(super) type Times = Vec<(f32, f64)>;

impl Bench<'_> {
    /// Checks and times `case`. The choices come in a random order, since the card's clock drifts.
    pub(super) fn try_choices(
        &mut self,
        threshold: Threshold,
        case: &Case,
        precision: Precision,
        random: &mut ChaCha8Rng,
    ) -> Result<Times> {
        let mut choices: Vec<_> = threshold.choices().into_iter().enumerate().collect();
        choices.shuffle(random);
        let each = |time: &dyn Fn() -> Result<f64>| {
            let timed = |&(index, value)| Ok((value, threshold.trying(index, time)?));
            choices.iter().map(timed).collect()
        };
        match *case {
            Case::Product(shape) => each(&self.product_timer(shape, precision)?),
            Case::FaintProduct(shape) => self.with_scaled_pool(shape, FAINT, |bench| {
                each(&bench.product_timer(shape, precision)?)
            }),
            Case::Grouped(task) => each(&self.grouped_timer(task, USUAL_SECONDS)?),
            Case::Convolution(shape, pass, order) => {
                let run = self.conv_operands(shape, precision, order)?.pass(pass)?;
                each(&|| Ok(run.measure(shape.operator(precision), USUAL_SECONDS)?.timing.us))
            }
            Case::Training(ref net) => each(&net.step_timer(self.stream, precision)?),
        }
    }

    fn product_timer(
        &mut self,
        shape: Shape,
        precision: Precision,
    ) -> Result<impl Fn() -> Result<f64>> {
        let (stream, gemm) = (self.stream, Gemm::new().precision(precision));
        let contest = self.contest_of_plans(shape, precision)?;
        Ok(move || {
            let measured =
                contest.measure_briefly(USUAL_SECONDS, &|a, b, c| gemm.run(stream, a, b, c));
            Ok(measured?.timing.us)
        })
    }
}

#[cfg(test)]
mod tests {
    use ferrotile::Device;
    use rand::SeedableRng;

    use super::*;
    use crate::conv_shape::Order;
    use crate::sweep::cases::{concerns, draw};
    use crate::training::Net;
    use crate::{Effort, Operator, Pass, Task};

    /// The least work that `threshold` decides.
    fn small_case(threshold: Threshold) -> Case {
        use Threshold::*;
        let conv = |text: &str, pass, order| Case::Convolution(text.parse().unwrap(), pass, order);
        let net = |batch, filters: &[usize], hidden: &[usize]| {
            let (filters, hidden) = (filters.into(), hidden.into());
            Case::Training(Net { batch, side: 6, filters, hidden, classes: 3 })
        };
        match threshold {
            BatchedK => Case::Product("8x4x4x96:nt".parse().unwrap()),
            PassingB | StayingBand | PassingRows => Case::Product("16x32x64:nt".parse().unwrap()),
            ThreePartWork => Case::FaintProduct("24x16x40:nt".parse().unwrap()),
            GroupRows | GroupTiles | PassingGroupRows => {
                let operator = Operator::Grouped { groups: 2, pass: Pass::Forward };
                Case::Grouped(Task { operator, precision: Precision::Bf16, sizes: [80, 16, 24] })
            }
            ThinChannels => conv("1x7x6x6:8x2x2", Pass::Forward, Order::Planes),
            ThinTaps => conv("1x3x8x8:8x7x7+3", Pass::WeightGradient, Order::ChannelsLast),
            FoldedChannels => conv("1x40x5x5:8x3x3/2+1", Pass::WeightGradient, Order::Planes),
            PointwisePixels => conv("2x32x3x3:32x1x1", Pass::InputGradient, Order::Planes),
            PointwiseParts => conv("2x64x16x16:64x1x1", Pass::WeightGradient, Order::Planes),
            InterleavedChannels => conv("1x3x6x6:16x3x3/2+1", Pass::InputGradient, Order::Planes),
            BandWidth => conv("1x16x2x130:16x3x3+1", Pass::Forward, Order::ChannelsLast),
            ReducedSplits => conv("4x1x14x14:8x3x3", Pass::WeightGradient, Order::ChannelsLast),
            HalfCardSlowing => net(2, &[8, 8], &[]),
            HeadSamples | WideSamples => net(136, &[], &[8]),
            EarlyParameters => net(4, &[], &[32, 32]),
        }
    }

    #[test]
    fn every_choice_of_every_threshold_gives_the_right_result() {
        let stream = Device::options().sim_sm_count(2).open("sim").unwrap().stream().unwrap();
        let (mut bench, mut random) =
            (Bench::new(&stream, Effort::Quick), ChaCha8Rng::seed_from_u64(0));
        for threshold in Threshold::all() {
            let precisions = [Precision::Bf16, Precision::F32Split].into_iter();
            let precision = precisions.into_iter().find(|&p| concerns(threshold, p)).unwrap();
            let times =
                bench.try_choices(threshold, &small_case(threshold), precision, &mut random);
            assert_eq!(times.map_err(|error| format!("{threshold:?}: {error}")).unwrap().len(), 7);
        }
    }

    #[test]
    fn every_threshold_has_cases_that_fit_a_card() {
        let random = &mut ChaCha8Rng::seed_from_u64(0);
        for threshold in (0..100).flat_map(|_| Threshold::all()) {
            match draw(threshold, Precision::Bf16, random) {
                Case::Product(shape) | Case::FaintProduct(shape) => assert!(shape.flops() > 0.0),
                Case::Grouped(task) => assert!(task.sizes.iter().all(|&size| size > 0)),
                Case::Convolution(shape, ..) => assert_eq!(shape.to_string().parse(), Ok(shape)),
                Case::Training(net) => assert!(net.batch > 0 && net.side > 2 * net.filters.len()),
            }
        }
    }
}
