//! Builds the classic convolutional network from layers, trains it on MNIST, and uses it.
//!
//! `cargo run --release --example mnist_cnn [DATA_DIR]`

use ferrotile::data::Dataset;
use ferrotile::nn::{Conv2d, Dropout, Flatten, Linear, MaxPool2d, Relu, Sequential};
use ferrotile::train::{Options, Trainer};
use ferrotile::{Device, Precision, Result};

fn main() -> Result<()> {
    let data = std::env::args_os().nth(1).map_or_else(Dataset::cached_or_sample, Dataset::open)?;
    let layers = Sequential::new()
        .then(Conv2d::new(1, 32, [3, 3]))
        .then(Relu)
        .then(Conv2d::new(32, 64, [3, 3]))
        .then(Relu)
        .then(MaxPool2d::new([2, 2]))
        .then(Dropout::channels(0.25))
        .then(Flatten)
        .then(Linear::new(64 * 12 * 12, 128))
        .then(Relu)
        .then(Dropout::new(0.5))
        .then(Linear::new(128, data.classes()));

    let mut options = Options::default();
    options.precision = Precision::Tf32;
    let device = Device::auto();
    let mut trainer = Trainer::new(&device, layers, &data, &options)?;
    println!("{device}: {} steps an epoch on {}", trainer.steps_per_epoch(), data.source());
    while trainer.epochs_done() < 3 {
        let report = trainer.epoch()?;
        println!("{:.2}% right after {:.3} s", 100.0 * report.test_accuracy, report.epoch_s);
    }

    let first = data.test().take(1);
    let probabilities = trainer.classifier().probabilities(first.pixels())?;
    println!("the first test image is a {}: {probabilities:.3?}", first.labels()[0]);
    Ok(())
}
