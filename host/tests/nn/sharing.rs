//! Work that a trainer's launches share, and tensors that it keeps in 16 bits. `cpu` does neither.

use ferrotile::nn::{Conv2d, Dropout, Flatten, Gelu, Linear, MaxPool2d, Relu, Sequential, Silu};
use ferrotile::optim::Rule;
use ferrotile::train::{Samples, Trainer};
use ferrotile::{Arch, Device, DeviceKind, Precision, Result};

use crate::support::{assert_close, batches_of, random, weights};

on_every_device!(
    last_layers_of_any_size,
    the_update_makes_a_wide_gradient,
    a_large_update_starts_early,
    sixteen_bits_need_no_conversions,
);

/// How far two steps of plain descent move the weights, and their losses.
fn steps(
    device: &Device,
    layers: Sequential,
    samples: &Samples,
    precision: Precision,
) -> Result<[Vec<f32>; 2]> {
    let mut options = batches_of(samples.shape()[0].div_ceil(2));
    (options.optimizer, options.learning_rate) = (Rule::sgd(0.0), Some(0.05));
    options.precision = precision;
    let mut trainer = Trainer::with_samples(device, layers, samples, samples, &options)?;
    let stream = device.stream()?;
    let before = weights(&stream, trainer.network())?;
    let losses = trainer.epoch()?.step_losses;
    let after = weights(&stream, trainer.network())?;
    Ok([before.iter().zip(after).map(|(before, after)| after - before).collect(), losses])
}

/// At the limits of the launch that has the last layer and the loss, and just past them.
fn last_layers_of_any_size(device: &Device) -> Result<()> {
    for (count, inputs, outputs, precision, tolerance) in [
        (3, 1, 2, Precision::F32, 1e-4),
        (141, 7, 3, Precision::F32, 1e-4),
        (3, 1024, 16, Precision::F32, 1e-4),
        (3, 1025, 2, Precision::F32, 1e-4),
        (3, 130, 10, Precision::Tf32, 1e-3),
        (5, 133, 5, Precision::Bf16, 1e-2),
        (5, 12, 17, Precision::F16, 2e-3),
    ] {
        let layers = |has_bias| {
            let (first, last) = (Linear::new(3, inputs), Linear::new(inputs, outputs));
            let hidden = Sequential::new().then(first).then(Relu).then(Dropout::new(0.2));
            hidden.then(if has_bias { last } else { last.without_bias() })
        };
        let (shape, features) = ([count, 3], || random(1, 3 * count));
        let labels = (0..count).map(|index| (outputs - 1 - index % outputs) as u32).collect();
        for (samples, has_bias) in [
            (Samples::classification(&shape, features(), labels)?, true),
            (Samples::regression(&shape, features(), random(2, count * outputs))?, false),
        ] {
            let found = steps(device, layers(has_bias), &samples, precision)?;
            let expected = steps(&Device::cpu(), layers(has_bias), &samples, precision)?;
            for (found, expected) in found.iter().zip(&expected) {
                assert_close(&format!("{inputs} to {outputs}"), found, expected, tolerance);
            }
        }
    }
    Ok(())
}

/// Checks two steps against `cpu`, and returns the operators and the kernels of one.
fn checked_step(
    device: &Device,
    layers: impl Fn() -> Sequential,
    shape: &[usize],
    (precision, tolerance): (Precision, f32),
) -> Result<(Vec<&'static str>, Vec<&'static str>)> {
    let labels = (0..shape[0] as u32).map(|index| index % 3).collect();
    let samples = Samples::classification(shape, random(1, shape.iter().product()), labels)?;
    let [found, _] = steps(device, layers(), &samples, precision)?;
    let [expected, _] = steps(&Device::cpu(), layers(), &samples, precision)?;
    assert_close(&format!("{shape:?} in {precision}"), &found, &expected, tolerance);

    let mut options = batches_of(shape[0].div_ceil(2));
    options.precision = precision;
    let records =
        Trainer::with_samples(device, layers(), &samples, &samples, &options)?.profile(1)?;
    let kernels = records.iter().flat_map(|record| record.kernels.clone()).collect();
    Ok((records.iter().map(|record| record.name).collect(), kernels))
}

/// With ragged tiles, with one and two rounds of samples, and just past the limits.
fn the_update_makes_a_wide_gradient(device: &Device) -> Result<()> {
    for (count, inputs, outputs, precision, fits) in [
        (3, 68, 36, (Precision::Tf32, 1e-3), true),
        (255, 12, 8, (Precision::Tf32, 1e-3), true),
        (19, 132, 12, (Precision::Tf32, 1e-3), true),
        (139, 12, 36, (Precision::Bf16, 1e-2), true),
        (5, 12, 12, (Precision::F16, 2e-3), true),
        (258, 12, 8, (Precision::Tf32, 1e-3), false),
        (5, 13, 8, (Precision::Tf32, 1e-3), false),
        (5, 12, 8, (Precision::F32, 1e-4), false),
    ] {
        // The wide weight has other parameters on both sides.
        let layers = || {
            let wide =
                Sequential::new().then(Linear::new(3, inputs)).then(Linear::new(inputs, outputs));
            wide.then(Relu).then(Linear::new(outputs, 5)).then(Linear::new(5, 3))
        };
        let (ops, kernels) = checked_step(device, layers, &[count, 3], precision)?;
        if device.kind() != DeviceKind::Cpu {
            let fits = fits && device.info().supports(Arch::Sm80);
            assert_eq!(kernels.contains(&"optimize_wide"), fits, "{kernels:?}");
            let products = ops.iter().filter(|&&op| op == "linear dW").count();
            assert_eq!(products, 3 - usize::from(fits), "{ops:?}");
        }
    }
    Ok(())
}

/// Its two gradients of a convolution also run side by side.
fn a_large_update_starts_early(device: &Device) -> Result<()> {
    let device = &match device.kind() {
        DeviceKind::Sim => Device::options().sim_sm_count(2).open("sim")?,
        _ => device.clone(),
    };
    let hidden = 32 * device.info().sm_count.max(2) as usize;
    let layers = || {
        let images = Sequential::new().then(Conv2d::new(1, 16, [3, 3]));
        let flat = images.then(Conv2d::new(16, 8, [3, 3])).then(Flatten);
        flat.then(Linear::new(128, hidden)).then(Linear::new(hidden, 3))
    };
    let (ops, _) = checked_step(device, layers, &[5, 1, 8, 8], (Precision::Tf32, 2e-3))?;
    if device.kind() != DeviceKind::Cpu {
        assert!(ops.join(", ").contains("conv2d dX, optimizer, conv2d dW, optimizer"), "{ops:?}");
    }
    Ok(())
}

fn sixteen_bits_need_no_conversions(device: &Device) -> Result<()> {
    keeps_sixteen_bits(device, || {
        let images = Sequential::new().then(Conv2d::new(1, 8, [3, 3])).then(Relu);
        let pooled = images.then(Conv2d::new(8, 8, [3, 3])).then(Relu).then(MaxPool2d::new([2, 2]));
        let hidden = pooled.then(Flatten).then(Linear::new(32, 24)).then(Relu);
        hidden.then(Linear::new(24, 19)).then(Relu).then(Linear::new(19, 3))
    })?;
    keeps_sixteen_bits(device, || {
        let first = Sequential::new().then(Flatten).then(Linear::new(64, 24)).then(Gelu);
        let second = first.then(Dropout::new(0.2)).then(Linear::new(24, 19)).then(Silu);
        second.then(Linear::new(19, 3))
    })
}

fn keeps_sixteen_bits(device: &Device, layers: fn() -> Sequential) -> Result<()> {
    let samples = Samples::classification(&[4, 1, 8, 8], random(1, 256), vec![0, 2, 1, 1])?;
    for (precision, tolerance) in [(Precision::Bf16, 2e-2), (Precision::F16, 3e-3)] {
        let [found, _] = steps(device, layers(), &samples, precision)?;
        let [expected, _] = steps(&Device::cpu(), layers(), &samples, precision)?;
        assert_close(precision.name(), &found, &expected, tolerance);

        let mut options = batches_of(4);
        options.precision = precision;
        let records =
            Trainer::with_samples(device, layers(), &samples, &samples, &options)?.profile(1)?;
        let products = records.iter().filter(|record| record.name.starts_with("linear"));
        let kernels: Vec<_> = products.flat_map(|record| &record.kernels).collect();
        if device.kind() != DeviceKind::Cpu {
            assert!(
                kernels.len() >= 5 && !kernels.iter().any(|name| name.contains("pack")),
                "{kernels:?}"
            );
        }
    }
    Ok(())
}
