//! Trains on MNIST with the lab's layer, and shows where a step's time goes.
//!
//! `cargo run --release -- [auto|cuda|sim|cpu]`

use std::collections::BTreeMap;
use std::process::ExitCode;

use ferrotile::data::Dataset;
use ferrotile::train::{Options, Trainer};
use ferrotile::{Device, DeviceKind, OpRecord, Result};

fn main() -> ExitCode {
    let device = std::env::args().nth(1).unwrap_or_else(|| "auto".into());
    match train(&device) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn train(device: &str) -> Result<()> {
    let (device, mut data) = (Device::open(device)?, Dataset::cached_or_sample()?);
    let (mut hidden, mut profiled_steps) = (512, 32);
    if device.kind() == DeviceKind::Sim {
        // The simulator checks every access, so it gets a far smaller task.
        data = Dataset::new(data.train().take(640), data.test().take(128))?;
        (hidden, profiled_steps) = (16, 1);
    }
    println!("training on {device}, with {} images", data.train().len());

    let layers = ferrotile_lab::classifier(hidden);
    let mut trainer = Trainer::new(&device, layers, &data, &Options::default())?;
    for _ in 0..3 {
        let report = trainer.epoch()?;
        let percent = 100.0 * report.test_accuracy;
        println!("epoch {}: loss {:.3}, {percent:.1}% right", report.epoch, report.loss);
    }
    print_profile(&trainer.profile(profiled_steps)?, profiled_steps);
    Ok(())
}

fn print_profile(records: &[OpRecord], steps: u64) {
    let mut totals = BTreeMap::<&str, (f64, f64)>::new();
    for record in records {
        let (seconds, flops) = totals.entry(record.name).or_default();
        *seconds += record.duration.as_secs_f64();
        *flops += record.flops as f64;
    }
    println!("\n{:<20}{:>12}{:>12}", "operator", "µs a step", "GFLOP/s");
    for (name, (seconds, flops)) in totals {
        println!("{name:<20}{:>12.1}{:>12.1}", 1e6 * seconds / steps as f64, flops / seconds / 1e9);
    }
}
