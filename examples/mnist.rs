//! Trains a network with one hidden layer on MNIST.
//!
//! `cargo run --release --example mnist [DATA_DIR]`

use ferrotile::data::Dataset;
use ferrotile::train::{Model, Options, Trainer};
use ferrotile::{Device, Result};

fn main() -> Result<()> {
    let data = match std::env::args_os().nth(1) {
        Some(folder) => Dataset::open(folder)?,
        None => Dataset::cached_or_sample()?,
    };
    let device = Device::auto();
    println!("training on {device}, with {} images from {}", data.train().len(), data.source());

    let mut trainer = Trainer::new(&device, Model::Mlp.layers(&data)?, &data, &Options::default())?;
    for _ in 0..5 {
        let report = trainer.epoch()?;
        let (epoch, loss, percent) = (report.epoch, report.loss, 100.0 * report.test_accuracy);
        println!("epoch {epoch}: loss {loss:.4}, {percent:.2}% right, {:.3} s", report.epoch_s);
    }
    Ok(())
}
