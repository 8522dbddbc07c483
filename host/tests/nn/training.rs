//! The trainer.

use std::sync::{Arc, Mutex};

use ferrotile::data::{Dataset, Split};
use ferrotile::nn::{Backward, Context, Flatten, Layer, Linear, Relu, Sequential};
use ferrotile::optim::Rule;
use ferrotile::train::{Model, Options, Trainer};
use ferrotile::{Device, DeviceKind, Precision, Result, View, ViewMut};

use crate::support::{
    assert_close, assert_error, batches_of, small_cnn, stripes, weights, with_other_cards,
};

on_every_device!(
    agrees_with_the_cpu,
    every_precision_on_every_card,
    each_image_comes_once_an_epoch,
    many_linear_layers,
    divergence_is_an_error,
    profile_names_each_launch,
);

/// Shuffling, dropout and a short last batch all take part.
fn agrees_with_the_cpu(device: &Device) -> Result<()> {
    let run = |device: &Device| {
        let mut trainer = Trainer::new(device, small_cnn(), &stripes(14, 8), &batches_of(4))?;
        let reports = [trainer.epoch()?, trainer.epoch()?];
        assert_eq!((trainer.epochs_done(), trainer.steps_done()), (2, 8));
        assert_eq!((reports[1].epoch, reports[1].train_images), (2, 14));
        Result::<_>::Ok((weights(&device.stream()?, trainer.classifier().network())?, reports))
    };
    let ((found, reports), (expected, cpu_reports)) = (run(device)?, run(&Device::cpu())?);
    assert_close("weights", &found, &expected, 1e-5);
    assert_close("losses", &reports[1].step_losses, &cpu_reports[1].step_losses, 1e-5);
    assert_eq!(reports[1].test_accuracy, cpu_reports[1].test_accuracy);
    Ok(())
}

fn every_precision_on_every_card(device: &Device) -> Result<()> {
    let losses = |device: &Device, precision| {
        let mut options = batches_of(3);
        options.precision = precision;
        Ok(Trainer::new(device, small_cnn(), &stripes(6, 8), &options)?.epoch()?.step_losses)
    };
    let expected: Result<_> = losses(&Device::cpu(), Precision::F32);
    let expected = expected?;
    for device in with_other_cards(device) {
        for &precision in Precision::ALL {
            assert_close(precision.name(), &losses(&device, precision)?, &expected, 5e-3);
        }
    }
    Ok(())
}

/// Notes the first pixel of each training image, which a graph could not do.
#[derive(Debug)]
struct Spy(Arc<Mutex<Vec<u8>>>);

impl Layer for Spy {
    fn is_replayable(&self) -> bool {
        false
    }

    fn forward(&mut self, context: &Context, x: View, _: &[View], y: ViewMut) -> Result<()> {
        if context.is_training() {
            let seen = x.slice(1, 0..1)?.to_vec::<f32>(context.stream())?;
            let pixel = |value: &f32| ((value * 0.3081 + 0.1307) * 255.0).round() as u8;
            self.0.lock().unwrap().extend(seen.iter().map(pixel));
        }
        y.copy_from(context.stream(), x)
    }

    fn backward(&mut self, _: &Context, _: Backward) -> Result<()> {
        unreachable!("nothing before it learns")
    }
}

/// There are more batches than one graph takes, and images of a size that is no multiple of 4.
fn each_image_comes_once_an_epoch(device: &Device) -> Result<()> {
    let numbers: Vec<u8> = (0..101).collect();
    let pixels = numbers.iter().flat_map(|&number| [number, 255 - number, 7]).collect();
    let images = Split::new(1, 3, pixels, numbers.iter().map(|number| number % 2).collect())?;
    let data = Dataset::new(images.clone(), images.take(2))?;
    let run = |first: Sequential| {
        let mut trainer =
            Trainer::new(device, first.then(Linear::new(3, 2)), &data, &batches_of(3))?;
        Result::<_>::Ok([trainer.epoch()?.step_losses, trainer.epoch()?.step_losses])
    };
    let seen = Arc::default();
    let spied = run(Sequential::new().then(Flatten).then(Spy(Arc::clone(&seen))))?;
    assert_eq!(spied, run(Sequential::new().then(Flatten))?, "graphs change nothing");

    let mut seen = seen.lock().unwrap();
    let (first, second) = seen.split_at_mut(numbers.len());
    assert_ne!(first, second);
    for epoch in [first, second] {
        let rises = epoch.windows(2).filter(|pair| pair[0] < pair[1]).count();
        assert!((38..=62).contains(&rises), "{epoch:?} is hardly shuffled");
        epoch.sort_unstable();
        assert_eq!(epoch, numbers);
    }
    Ok(())
}

/// More biases than the optimiser's launch can sum, and one that takes it several blocks.
fn many_linear_layers(device: &Device) -> Result<()> {
    let mut layers = Sequential::new().then(Flatten);
    for pair in [4, 70, 5, 5, 5, 5, 5, 5, 5, 5, 3].windows(2) {
        layers = layers.then(Linear::new(pair[0], pair[1]));
    }
    let mut options = batches_of(6);
    (options.optimizer, options.learning_rate) = (Rule::ADAM, Some(0.5));
    let mut trainer = Trainer::new(device, layers, &stripes(6, 2), &options)?;
    let stream = device.stream()?;
    let before = weights(&stream, trainer.classifier().network())?;
    trainer.epoch()?;
    // Adam's first step moves every parameter that has a gradient by the learning rate.
    let after = weights(&stream, trainer.classifier().network())?;
    let moves = before.iter().zip(after).map(|(before, after)| (before - after).abs());
    assert!(moves.clone().all(|distance| distance > 0.01 && distance < 0.501));
    Ok(())
}

fn divergence_is_an_error(device: &Device) -> Result<()> {
    let mut options = batches_of(3);
    (options.optimizer, options.learning_rate) = (Rule::SGD, Some(1e30));
    let hidden = Sequential::new().then(Flatten).then(Linear::new(4, 4)).then(Relu);
    let mut trainer =
        Trainer::new(device, hidden.then(Linear::new(4, 3)), &stripes(12, 2), &options)?;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    trainer.save(&path)?;
    let good = std::fs::read(&path).unwrap();

    assert_error(trainer.epoch(), "the loss became NaN or infinite by step 2");
    assert_error(trainer.save(&path), "a weight became NaN");
    assert_eq!(std::fs::read(&path).unwrap(), good);
    Ok(())
}

fn profile_names_each_launch(device: &Device) -> Result<()> {
    let mut trainer = Trainer::new(device, small_cnn(), &stripes(6, 8), &batches_of(3))?;
    let records = trainer.profile(3)?;
    assert_eq!((trainer.epochs_done(), trainer.steps_done()), (1, 3));
    assert!(records.is_sorted_by_key(|record| record.start));

    // No ReLU, flatten, dropout gradient or bias gradient has a launch of its own.
    let last_layer = match device.kind() {
        DeviceKind::Cpu => "dropout, linear, cross_entropy, linear dW, linear dX",
        _ => "linear + loss",
    };
    let step = format!(
        "conv2d, conv2d, max_pool, linear, {last_layer}, linear dW, linear dX, \
         max_pool dX, conv2d dW, conv2d dX, conv2d dW, optimizer"
    );
    let names: Vec<_> = records.iter().map(|record| record.name).collect();
    assert!(names.join(", ").starts_with(&format!("gather, {step}, {step}, ")), "{names:?}");
    assert!(records[..17].iter().all(|record| record.flops > 0 && record.bytes > 0));
    Ok(())
}

#[test]
#[cfg(feature = "sample")]
fn the_models_learn_real_digits() -> Result<()> {
    let sample = Dataset::sample();
    for (model, images, least) in
        [(Model::Linear, 5000, 0.82), (Model::Mlp, 2500, 0.82), (Model::Cnn, 500, 0.6)]
    {
        let data = Dataset::new(sample.train().take(images), sample.test().take(200))?;
        let mut trainer =
            Trainer::new(&Device::cpu(), model.layers(&data)?, &data, &batches_of(32))?;
        let accuracy = trainer.epoch()?.test_accuracy;
        assert!(accuracy > least, "{model} has {accuracy}");
    }
    Ok(())
}

#[test]
fn a_run_stops_at_its_last_step() -> Result<()> {
    let data = stripes(100, 2);
    let mut trainer =
        Trainer::new(&Device::cpu(), Model::Linear.layers(&data)?, &data, &batches_of(2))?;
    let mut heard = Vec::new();
    let report = trainer.epoch_with(Some(40), &mut |done, total| heard.push((done, total)))?;
    assert_eq!((report.train_images, report.step_losses.len(), trainer.epochs_done()), (80, 40, 0));
    assert_eq!(heard, [(32, 40), (40, 40)]);
    assert_error(trainer.epoch_with(Some(40), &mut |_, _| {}), "already taken 40 steps");
    assert_eq!((trainer.epoch()?.train_images, trainer.epochs_done()), (20, 1));
    Ok(())
}

#[test]
fn unfit_options_and_data_are_refused() -> Result<()> {
    let data = stripes(6, 4);
    let start = |change: fn(&mut Options)| {
        let mut options = Options::default();
        change(&mut options);
        Trainer::new(&Device::cpu(), Model::Linear.layers(&data)?, &data, &options)?.epoch()
    };
    assert_error(start(|options| options.batch_size = 0), "batch size");
    assert_error(start(|options| options.gamma = -1.0), "gamma");
    assert_error(start(|options| options.learning_rate = Some(f32::INFINITY)), "learning rate");
    assert_error(start(|options| options.kernel = Some("none-such".into())), "none-such");
    assert_eq!(start(|options| options.batch_size = usize::MAX)?.step_losses.len(), 1);

    assert_error(Model::Cnn.layers(&data), "layer 2");
    let wide = Sequential::new().then(Flatten).then(Linear::new(16, 10));
    assert_error(Trainer::new(&Device::cpu(), wide, &data, &Options::default()), "3 classes");
    Ok(())
}

#[test]
#[cfg(feature = "sim")]
fn data_too_large_for_the_device_gives_both_sizes() -> Result<()> {
    use ferrotile::{DType, Tensor};

    let (device, data) = (Device::sim()?, stripes(991, 8));
    let _rest =
        Tensor::zeros(&device.stream()?, &[device.free_memory().unwrap() - 4096], DType::U8)?;
    let trainer = Trainer::new(&device, Model::Linear.layers(&data)?, &data, &Options::default());
    assert_error(trainer, "needs 65000 bytes on `sim`, which has 4096 bytes free");
    Ok(())
}
