//! GELU and SiLU in the launches of their neighbours. `cpu` runs them apart, and is the reference.

use ferrotile::nn::{Dropout, Flatten, Gelu, GeluTanh, Layer, Linear, Relu, Sequential, Silu};
use ferrotile::optim::Rule;
use ferrotile::train::{Options, Samples, Trainer};
use ferrotile::{Device, DeviceKind, Precision, Result};

use crate::support::{assert_close, batches_of, random, weights};

on_every_device!(
    the_loss_takes_the_activation_before_a_narrow_layer,
    a_sixteen_bit_product_takes_the_activation_after_it,
);

fn descent(precision: Precision) -> Options {
    let mut options = batches_of(3);
    (options.optimizer, options.learning_rate) = (Rule::sgd(0.0), Some(0.05));
    options.precision = precision;
    options
}

/// Checks two steps and the test after them against `cpu`, and returns the launches of the first.
fn launches(
    device: &Device,
    layers: impl Fn() -> Sequential,
    features: &[usize],
    options: &Options,
) -> Result<Vec<&'static str>> {
    let shape = [&[5], features].concat();
    let values = random(1, shape.iter().product()).iter().map(|value| 3.0 * value).collect();
    let samples = Samples::classification(&shape, values, vec![0, 2, 1, 1, 0])?;
    let run = |device: &Device| {
        let mut trainer = Trainer::with_samples(device, layers(), &samples, &samples, options)?;
        let stream = device.stream()?;
        let before = weights(&stream, trainer.network())?;
        let (records, report) = (trainer.profile(1)?, trainer.epoch()?);
        let after = weights(&stream, trainer.network())?;
        let moves: Vec<_> =
            before.iter().zip(after).map(|(before, after)| after - before).collect();
        Result::<_>::Ok((records, moves, [report.loss as f32, report.test_loss as f32]))
    };
    let ((records, moves, losses), (_, expected_moves, expected_losses)) =
        (run(device)?, run(&Device::cpu())?);
    let tolerance = match options.precision {
        Precision::Bf16 => 2e-2,
        Precision::Tf32 | Precision::F16 => 3e-3,
        _ => 1e-4,
    };
    assert_close("the weights' change", &moves, &expected_moves, tolerance);
    assert_close("the losses", &losses, &expected_losses, tolerance);
    let step = records.iter().skip(1).take_while(|record| record.name != "count steps");
    Ok(step.flat_map(|record| record.kernels.iter().map(|_| record.name)).collect())
}

fn hidden(activation: impl Layer, width: usize, dropout: f32) -> Sequential {
    let first = Sequential::new().then(Linear::new(8, width)).then(activation);
    first.then(Dropout::new(dropout)).then(Linear::new(width, 3))
}

fn the_loss_takes_the_activation_before_a_narrow_layer(device: &Device) -> Result<()> {
    let is_cpu = device.kind() == DeviceKind::Cpu;
    let cases: [(fn() -> Sequential, _); 4] = [
        (|| hidden(Gelu, 16, 0.0), Precision::F32),
        (|| hidden(GeluTanh, 133, 0.3), Precision::Tf32),
        (|| hidden(Silu, 1024, 0.5), Precision::Bf16),
        (|| hidden(Gelu, 5, 0.2), Precision::F16),
    ];
    for (layers, precision) in cases {
        let mut found = launches(device, layers, &[8], &descent(precision))?;
        // Whether the update makes the first weight's gradient is tested with that feature.
        found.retain(|&name| name != "linear dW");
        assert!(is_cpu || found == ["linear", "linear + loss", "optimizer"], "{found:?}");
    }

    // Clipping makes every gradient in a launch of its own, from the activation's stored output.
    let mut clipped = descent(Precision::F32);
    clipped.max_gradient_norm = Some(0.1);
    let with_gelu = launches(device, || hidden(Gelu, 16, 0.0), &[8], &clipped)?;
    assert_eq!(with_gelu, launches(device, || hidden(Relu, 16, 0.0), &[8], &clipped)?);

    // With nothing before it that learns, and with a flatten on either side.
    let (start, last) = (Sequential::new, Linear::new(8, 3));
    let plain = descent(Precision::F32);
    let first = launches(device, || start().then(Flatten).then(Silu).then(last), &[2, 4], &plain)?;
    assert!(is_cpu || first == ["linear + loss", "optimizer"], "{first:?}");
    let rows = || start().then(Linear::new(5, 4));
    launches(device, || rows().then(Flatten).then(Gelu).then(last), &[2, 5], &plain)?;
    launches(device, || rows().then(Gelu).then(Flatten).then(last), &[2, 5], &plain).map(drop)
}

fn a_sixteen_bit_product_takes_the_activation_after_it(device: &Device) -> Result<()> {
    let layers = |dropout| {
        let first = Sequential::new().then(Linear::new(8, 16)).then(Gelu);
        let second = first.then(Linear::new(16, 24).without_bias()).then(Silu);
        let third = second.then(Dropout::new(dropout)).then(Linear::new(24, 8)).then(GeluTanh);
        third.then(Flatten).then(Linear::new(16, 3))
    };
    let is_hopper = device.kind() != DeviceKind::Cpu && device.info().compute_capability.0 == 9;
    if !is_hopper {
        return launches(device, || layers(0.5), &[2, 8], &descent(Precision::Bf16)).map(drop);
    }
    // The kernel's name selects the fused route wherever it is legal, however small the layer.
    for (precision, dropout, expected) in [
        (Precision::Bf16, 0.0, "linear + gelu, linear + silu, linear + gelu_tanh"),
        (Precision::F16, 0.5, "linear + gelu, linear, silu, linear + gelu_tanh"),
        (Precision::Tf32, 0.0, "linear, gelu, linear, silu, linear, gelu_tanh"),
    ] {
        let mut options = descent(precision);
        options.kernel = Some("hopper-128x256".into());
        let found = launches(device, || layers(dropout), &[2, 8], &options)?.join(", ");
        assert!(found.starts_with(&format!("{expected}, linear, cross_entropy")), "{found}");
    }
    Ok(())
}

/// Dispatch fuses a wide layer on Hopper. Where it would not, the activation keeps its one launch.
#[test]
#[cfg(feature = "sim")]
fn only_a_fused_kernel_replaces_the_activations_launch() -> Result<()> {
    use ferrotile::Card;

    let layers = || hidden(Gelu, 2048, 0.0);
    let samples = Samples::classification(&[64, 8], random(1, 512), vec![0; 64])?;
    let mut options = descent(Precision::Bf16);
    options.batch_size = 64;
    let older = Device::options().emulate(Card::Sm86).open("sim")?;
    for (device, expected) in
        [(Device::sim()?, &["linear + gelu"][..]), (older, &["linear", "gelu"])]
    {
        let records =
            Trainer::with_samples(&device, layers(), &samples, &samples, &options)?.profile(1)?;
        for (record, name) in records[1..].iter().zip(expected) {
            assert_eq!((record.name, record.kernels.len()), (*name, 1), "{records:#?}");
        }
    }
    Ok(())
}
