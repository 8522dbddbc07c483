//! Twenty steps of each optimiser, against PyTorch in f64. `fixtures/make.py` has its side.

use ferrotile::data::{Dataset, Split};
use ferrotile::nn::{Conv2d, Dropout, Flatten, Linear, MaxPool2d, Relu, Sequential};
use ferrotile::optim::Rule;
use ferrotile::train::{Checkpoint, Trainer};
use ferrotile::{Device, Result};
use safetensors::SafeTensors;

use crate::support::{assert_close, batches_of};

on_every_device!(twenty_steps_match);

fn network() -> Sequential {
    let convolutions = Sequential::new().then(Conv2d::new(1, 4, [3, 3])).then(Relu);
    let features = convolutions.then(Conv2d::new(4, 6, [3, 3])).then(Relu);
    let pooled = features.then(MaxPool2d::new([2, 2])).then(Dropout::channels(0.0)).then(Flatten);
    pooled.then(Linear::new(54, 9)).then(Relu).then(Linear::new(9, 3))
}

fn twenty_steps_match(device: &Device) -> Result<()> {
    let results = SafeTensors::deserialize(include_bytes!("fixtures/results.safetensors")).unwrap();
    let bytes = |name: &str| results.tensor(name).unwrap().data();
    let expected = |name: String| -> Vec<f32> {
        bytes(&name).as_chunks().0.iter().map(|&value| f64::from_le_bytes(value) as f32).collect()
    };
    let images = Split::new(10, 10, bytes("pixels").into(), bytes("labels").into())?;
    let data = Dataset::new(images.clone(), images.take(2))?;
    // Through a file of its own, so that the test binary runs away from the sources too.
    let start = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&start, include_bytes!("fixtures/start.safetensors")).unwrap();

    let stream = device.stream()?;
    for rule in [Rule::SGD, Rule::ADAM, Rule::ADADELTA] {
        let mut options = batches_of(4);
        (options.optimizer, options.shuffle) = (rule, false);
        let mut trainer = Trainer::new(device, network(), &data, &options)?;
        trainer.load_weights(&Checkpoint::read(&start)?)?;
        let losses = [trainer.epoch()?.step_losses, trainer.epoch()?.step_losses].concat();
        assert_close(rule.name(), &losses, &expected(format!("{rule}.losses")), 2e-6);

        let network = trainer.classifier().network();
        for name in network.parameter_names() {
            let (found, name) =
                (network.parameter(name)?.to_vec(&stream)?, format!("{rule}.{name}"));
            assert_close(&name, &found, &expected(name.clone()), 5e-6);
        }
    }
    Ok(())
}
