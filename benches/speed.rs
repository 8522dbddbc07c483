//! `cargo bench`: products, `add` and a training epoch, on the GPU if there is one.
//!
//! `FERROTILE_DEVICE` names another device. Times are by the wall clock, and include launching.

use std::time::{Duration, Instant};

use criterion::{Bencher, Criterion, Throughput};
use ferrotile::data::Dataset;
use ferrotile::ops::{Gemm, add};
use ferrotile::train::{Model, Options, Trainer};
use ferrotile::{DType, Device, DeviceKind, Precision, Result, Stream, Tensor};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

fn main() -> Result<()> {
    let device =
        Device::open(&std::env::var("FERROTILE_DEVICE").unwrap_or_else(|_| "auto".into()))?;
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    let stream = device.stream()?;
    products(&mut criterion, &stream)?;
    sums(&mut criterion, &stream)?;
    epochs(&mut criterion, &device)?;
    criterion.final_summary();
    Ok(())
}

fn products(criterion: &mut Criterion, stream: &Stream) -> Result<()> {
    let (sides, precisions): (&[usize], _) = match stream.device().kind() {
        DeviceKind::Cuda => (&[256, 1024, 4096], Precision::ALL),
        _ => (&[64, 256, 1024], &[Precision::F32][..]),
    };
    let mut group = criterion.benchmark_group(format!("matmul on {}", stream.device()));
    for (&side, &precision) in sides.iter().flat_map(|s| precisions.iter().map(move |p| (s, p))) {
        let [a, b, mut c] = squares(stream, side, precision.storage())?;
        let gemm = Gemm::new().precision(precision);
        group.throughput(Throughput::Elements(2 * (side as u64).pow(3)));
        group.bench_function(format!("{precision}/{side}"), |bencher| {
            finished(bencher, stream, &mut || gemm.run(stream, a.view(), b.view(), c.view_mut()));
        });
    }
    Ok(())
}

fn sums(criterion: &mut Criterion, stream: &Stream) -> Result<()> {
    let mut group = criterion.benchmark_group(format!("add on {}", stream.device()));
    for side in [256, 4096] {
        let [a, b, mut c] = squares(stream, side, DType::F32)?;
        group.throughput(Throughput::Bytes(3 * 4 * (side as u64).pow(2)));
        group.bench_function(side.to_string(), |bencher| {
            finished(bencher, stream, &mut || add(stream, a.view(), b.view(), c.view_mut()));
        });
    }
    Ok(())
}

fn epochs(criterion: &mut Criterion, device: &Device) -> Result<()> {
    let sample = Dataset::sample();
    let data = Dataset::new(sample.train().take(1024), sample.test().take(64))?;
    let mut options = Options::default();
    options.gamma = 1.0;
    let mut group = criterion.benchmark_group(format!("epoch on {device}"));
    group.throughput(Throughput::Elements(data.train().len() as u64));
    for model in Model::ALL {
        let mut trainer = Trainer::new(device, model.layers(&data)?, &data, &options)?;
        group.bench_function(model.name(), |bencher| {
            let mut epoch = |_| trainer.epoch().expect("training works").epoch_s;
            bencher.iter_custom(|count| Duration::from_secs_f64((0..count).map(&mut epoch).sum()));
        });
    }
    Ok(())
}

/// Times calls until the device has finished them, not only until they are enqueued.
fn finished(bencher: &mut Bencher<'_>, stream: &Stream, call: &mut dyn FnMut() -> Result<()>) {
    bencher.iter_custom(|count| {
        let start = Instant::now();
        let done = (0..count).try_for_each(|_| call()).and_then(|()| stream.synchronize());
        done.expect("the operator works");
        start.elapsed()
    });
}

/// Three matrices of random values from -1 to 1.
fn squares(stream: &Stream, side: usize, dtype: DType) -> Result<[Tensor; 3]> {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let values: Vec<f32> = (0..side * side + 2).map(|_| rng.random_range(-1.0..1.0)).collect();
    let all = Tensor::from_slice(stream, &[values.len()], &values)?;
    let square =
        |offset| all.view().strided(offset, &[side, side], &[side, 1])?.to_tensor(stream, dtype);
    Ok([square(0)?, square(1)?, square(2)?])
}
