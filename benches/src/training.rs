//! The time of a training step, for small networks on random images.

use std::fmt;

use ferrotile::nn::{Conv2d, Flatten, Linear, MaxPool2d, Relu, Sequential};
use ferrotile::train::{Options, Samples, Trainer};
use ferrotile::{DeviceKind, Precision, Result, Stream};

use crate::answer::distance;
use crate::pool::normal_values;
use crate::tolerance::check_within;

/// About the most features in an epoch, which is copied to the device for every timing.
const MOST_FEATURES: usize = 1 << 22;
/// The rows of each parameter that are compared.
const CHECKED_ROWS: usize = 8;
/// How far two right first steps may differ: rounding can flip a ReLU. A wrong one is at about 1.
const MOST_DISTANCE: f64 = 0.3;

/// 3×3 convolutions and a pool on grey images, then linear layers, all with ReLUs.
#[derive(Clone, Debug)]
pub(crate) struct Net {
    pub batch: usize,
    pub side: usize,
    /// The outputs of each convolution, and of each linear layer but the last.
    pub filters: Vec<usize>,
    pub hidden: Vec<usize>,
    pub classes: usize,
}

impl fmt::Display for Net {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { batch, side, filters, hidden, classes } = self;
        write!(f, "{batch}x{side}x{side} {filters:?} {hidden:?} {classes}")
    }
}

impl Net {
    /// Gives the microseconds of a step of a new trainer, whose first must agree with today's.
    pub fn step_timer<'a>(
        &'a self,
        stream: &'a Stream,
        precision: Precision,
    ) -> Result<impl Fn() -> Result<f64> + 'a> {
        let steps = match stream.device().kind() {
            DeviceKind::Sim => 1,
            _ => (MOST_FEATURES / (self.batch * self.side * self.side)).clamp(8, 32),
        };
        let (train, test) = (self.samples(steps * self.batch)?, self.samples(1)?);
        let mut options = Options::default();
        (options.precision, options.batch_size) = (precision, self.batch);
        let start = move || -> Result<_> {
            let mut trainer =
                Trainer::with_samples(stream.device(), self.layers(), &train, &test, &options)?;
            let change = first_change(stream, &mut trainer)?;
            Ok((trainer, change))
        };
        let (_, answer) = start()?;
        Ok(move || {
            let (mut trainer, change) = start()?;
            check_within(distance(&change, &answer), MOST_DISTANCE)?;
            let mut step_seconds = f64::INFINITY;
            for _ in 0..steps.min(4) {
                let report = trainer.epoch()?;
                step_seconds = step_seconds.min(report.epoch_s / report.step_losses.len() as f64);
            }
            Ok(step_seconds * 1e6)
        })
    }

    fn samples(&self, count: usize) -> Result<Samples> {
        let features = normal_values(0, count * self.side * self.side);
        let labels = (0..count).map(|sample| (sample % self.classes) as u32).collect();
        Samples::classification(&[count, 1, self.side, self.side], features, labels)
    }

    fn layers(&self) -> Sequential {
        let (mut layers, mut width, mut side) = (Sequential::new(), 1, self.side);
        for &filters in &self.filters {
            layers = layers.then(Conv2d::new(width, filters, [3, 3])).then(Relu);
            (width, side) = (filters, side - 2);
        }
        if !self.filters.is_empty() {
            (layers, side) = (layers.then(MaxPool2d::new([2, 2])), side / 2);
        }
        (layers, width) = (layers.then(Flatten), width * side * side);
        for &outputs in &self.hidden {
            (layers, width) = (layers.then(Linear::new(width, outputs)).then(Relu), outputs);
        }
        layers.then(Linear::new(width, self.classes))
    }
}

/// What the first step adds to some rows of every parameter.
fn first_change(stream: &Stream, trainer: &mut Trainer) -> Result<Vec<f64>> {
    let read = |trainer: &Trainer| -> Result<Vec<f32>> {
        let mut values = Vec::new();
        for name in trainer.network().parameter_names() {
            let all = trainer.network().parameter(name)?;
            let rows = all.slice(0, 0..all.shape()[0].min(CHECKED_ROWS))?;
            values.extend(rows.to_vec::<f32>(stream)?);
        }
        Ok(values)
    };
    let before = read(trainer)?;
    trainer.epoch_with(Some(1), &mut |_, _| {})?;
    Ok(read(trainer)?.into_iter().zip(before).map(|(new, old)| f64::from(new - old)).collect())
}
