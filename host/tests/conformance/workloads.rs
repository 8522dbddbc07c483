//! Small runs of the kernels that the matmul tables do not list, for [`crate::mutation`]. One fails
//! by a fault on `sim`, or by a wrong result if it has a reference.

use ferrotile::data::{Dataset, Split};
use ferrotile::nn::{Conv2d, Dropout, Flatten, Linear, LogSoftmax, MaxPool2d, Relu, Sequential};
use ferrotile::ops::{Activation, ConvPath, Convolution, Gemm, Precision, Scaling};
use ferrotile::train::{Options, Samples, Trainer};
use ferrotile::{DType, Device, Tensor};

use crate::fused::{gradient_with_sums, tidy_layer};
use crate::grouped::Grouped;
use crate::quantize::Quantizing;
use crate::random::Random;
use crate::scaled::{BLOCKS, ROWS, Scaled};
use crate::suite::{Outcome, seed};

type Workload = (String, Box<dyn Fn() -> Outcome>);

/// The cheap ones come first, so that the others have fewer removals to try.
pub fn all() -> Vec<Workload> {
    let mut all: Vec<Workload> = vec![
        ("training".into(), Box::new(|| train(small_cnn()))),
        ("training with log-softmax".into(), Box::new(|| train(small_cnn().then(LogSoftmax)))),
        ("a wide weight's update".into(), Box::new(update_a_wide_weight)),
        ("thin windows into planes".into(), Box::new(thin_into_planes)),
        ("split-k in a cluster".into(), Box::new(split_k_in_a_cluster)),
        ("a fused GELU".into(), Box::new(|| fused(Activation::Gelu))),
        ("a fused SwiGLU".into(), Box::new(|| fused(Activation::SwiGlu))),
        ("an activation's gradient".into(), Box::new(activation_gradient)),
        ("fp8 with row scales".into(), Box::new(|| scaled(ROWS))),
        ("fp8 with block scales".into(), Box::new(|| scaled(BLOCKS))),
        ("quantize".into(), Box::new(quantize)),
        ("grouped in bf16".into(), Box::new(|| grouped(DType::BF16))),
        ("grouped in f32".into(), Box::new(|| grouped(DType::F32))),
        ("an f32 output with a beta".into(), Box::new(accumulate)),
        ("f32-split".into(), Box::new(|| split("hopper-128x128", 32))),
        ("f32-split on misaligned rows".into(), Box::new(|| split("hopper-128x128", 31))),
        ("3xTF32 out of range".into(), Box::new(|| split("tf32x3-128x64", 160))),
        ("f32-split with a second try".into(), Box::new(split_again)),
    ];
    // Thin windows, a stride, and then enough bands to go round the rings.
    for (x, outputs, stride, path) in [
        ([2, 3, 12, 13], 8, 1, ConvPath::Implicit),
        ([1, 4, 9, 9], 8, 1, ConvPath::Im2col),
        ([2, 16, 23, 29], 56, 2, ConvPath::Implicit),
        ([3, 32, 15, 18], 64, 1, ConvPath::Implicit),
        ([9, 32, 30, 18], 64, 1, ConvPath::Implicit),
    ] {
        for precision in [Precision::Bf16, Precision::Tf32, Precision::F32] {
            // Only tensor cores work in bands.
            if precision == Precision::F32 && x[1] == 32 {
                continue;
            }
            let conv = Convolution::new().padding([1, 1]).stride([stride; 2]).path(path);
            for pass in [Pass::Forward, Pass::WeightGradient] {
                let run = move || convolve(conv.precision(precision), precision, pass, x, outputs);
                all.push((format!("{pass:?} of {x:?} in {precision}"), Box::new(run)));
            }
        }
    }
    all
}

fn device() -> Outcome<Device> {
    Ok(Device::options().sim_seed(seed()).sim_sm_count(2).open("sim")?)
}

/// The input's gradient runs the forward kernels.
#[derive(Clone, Copy, Debug)]
enum Pass {
    Forward,
    WeightGradient,
}

/// One pass of a 3×3 convolution, channels last.
fn convolve(
    conv: Convolution<'static>,
    precision: Precision,
    pass: Pass,
    x: [usize; 4],
    outputs: usize,
) -> Outcome {
    const AXES: [usize; 4] = [0, 3, 1, 2];
    let (stream, w) = (device()?.stream()?, [outputs, x[1], 3, 3]);
    let zeros =
        |[n, c, h, w]: [usize; 4]| Tensor::zeros(&stream, &[n, h, w, c], precision.storage());
    let (mut y, x, mut w) = (zeros(conv.output_shape(&x, &w)?)?, zeros(x)?, zeros(w)?);
    let x = x.view().permute(&AXES)?;
    // The halo kernels have barriers of their own, and dispatch might pass them over.
    let views = [x, w.view().permute(&AXES)?, y.view().permute(&AXES)?];
    let [forward, _, weights] = conv.plans_on(stream.device().info(), views)?;
    let plans = if matches!(pass, Pass::Forward) { forward } else { weights };
    let halo = plans.concat().into_iter().find(|plan| plan.to_string().contains("halo"));
    let conv = halo.map_or(conv, |plan| conv.plan(plan));
    match pass {
        Pass::Forward => {
            conv.forward(&stream, x, w.view().permute(&AXES)?, y.view_mut().permute(&AXES)?)?;
        }
        Pass::WeightGradient => {
            let (dy, dw) = (y.view().permute(&AXES)?, w.view_mut().permute(&AXES)?);
            conv.weight_gradient(&stream, x, dy, dw, None)?;
        }
    }
    Ok(stream.synchronize()?)
}

/// An infinity sends `f32-split` to a fallback, here with more tiles than blocks.
fn split(kernel: &str, k: usize) -> Outcome {
    let stream = device()?.stream()?;
    let mut values = vec![1.0; 400 * k];
    values[0] = f32::INFINITY;
    let (a, b) = (
        Tensor::from_slice(&stream, &[400, k], &values)?,
        Tensor::from_slice(&stream, &[k, 8], &values[..k * 8])?,
    );
    let mut c = Tensor::zeros(&stream, &[400, 8], DType::F32)?;
    let gemm = Gemm::new().precision(Precision::F32Split).kernel(kernel);
    gemm.run(&stream, a.view(), b.view(), c.view_mut())?;
    Ok(stream.synchronize()?)
}

fn small_cnn() -> Sequential {
    Sequential::new()
        .then(Conv2d::new(1, 4, [3, 3]))
        .then(MaxPool2d::new([2, 2]))
        .then(Relu)
        .then(Flatten)
        .then(Dropout::new(0.25))
        .then(Linear::new(16, 3))
}

/// One step with clipped gradients, and a test pass.
fn train(layers: Sequential) -> Outcome {
    let images = Split::new(6, 6, (0..3 * 36).collect(), vec![0, 1, 2])?;
    let (data, mut options) = (Dataset::new(images.take(3), images)?, Options::default());
    options.max_gradient_norm = Some(1.0);
    Trainer::new(&device()?, layers, &data, &options)?.epoch()?;
    Ok(())
}

/// One step on more samples than a block holds at a time.
fn update_a_wide_weight() -> Outcome {
    let samples = Samples::regression(&[72, 4], vec![1.0; 72 * 4], vec![0.0; 72])?;
    let layers = Sequential::new().then(Linear::new(4, 4)).then(Linear::new(4, 1));
    let mut options = Options::default();
    (options.batch_size, options.precision) = (72, Precision::Tf32);
    Trainer::with_samples(&device()?, layers, &samples, &samples, &options)?.epoch()?;
    Ok(())
}

/// Such an output goes through shared memory.
fn thin_into_planes() -> Outcome {
    let stream = device()?.stream()?;
    let zeros = |shape: [usize; 4]| Tensor::zeros(&stream, &shape, DType::F32);
    let (x, w, mut y) = (zeros([1, 1, 6, 6])?, zeros([4, 1, 3, 3])?, zeros([1, 4, 4, 4])?);
    Convolution::new().forward(&stream, x.view(), w.view(), y.view_mut())?;
    Ok(stream.synchronize()?)
}

/// With a bias, a residual and the kept value.
fn fused(activation: Activation) -> Outcome {
    let layer = tidy_layer([64, 64, 64], Precision::Bf16, Some(activation), 3);
    let gemm = Gemm::new().kernel("hopper-128x256");
    layer.check(gemm, &device()?.stream()?, Precision::Bf16).map(drop)
}

fn activation_gradient() -> Outcome {
    gradient_with_sums(&device()?.stream()?, Activation::Silu, [32, 8], DType::BF16)
}

/// Two SMs share a k this long.
fn scaled(scalings: [Scaling; 2]) -> Outcome {
    let product = Scaled::new(&mut Random::new(0), [8, 16, 1024], scalings, DType::BF16, true);
    product.check(&device()?.stream()?).map(drop)
}

fn quantize() -> Outcome {
    let x = Random::new(0).reals([1, 2, 300]);
    Quantizing::new(x, Scaling::Tensor, DType::E4M3).check(&device()?.stream()?)
}

fn grouped(dtype: DType) -> Outcome {
    Grouped::of_integers([16, 8, 8], &[3, 16], dtype, true).check(&device()?.stream()?)
}

fn accumulate() -> Outcome {
    let stream = device()?.stream()?;
    let a = Tensor::zeros(&stream, &[64, 64], DType::BF16)?;
    let mut c = Tensor::zeros(&stream, &[64, 64], DType::F32)?;
    let gemm = Gemm::new().kernel("hopper-128x128").beta(1.0);
    gemm.run(&stream, a.view(), a.view(), c.view_mut())?;
    Ok(stream.synchronize()?)
}

fn split_k_in_a_cluster() -> Outcome {
    let stream = device()?.stream()?;
    let zeros = |shape: [usize; 2]| Tensor::zeros(&stream, &shape, DType::BF16);
    let (a, b, mut c) = (zeros([64, 256])?, zeros([256, 32])?, zeros([64, 32])?);
    let gemm = Gemm::new().kernel("hopper-64x32");
    let mut plans = gemm.plans(&stream, a.view(), b.view(), c.view())?.into_iter();
    let plan = plans.find(|plan| plan.to_string().contains("in cluster")).expect("such a plan");
    gemm.plan(plan).run(&stream, a.view(), b.view(), c.view_mut())?;
    Ok(stream.synchronize()?)
}

/// Large enough to be tried again, with a value too large for two parts.
fn split_again() -> Outcome {
    let stream = Device::options().sim_seed(seed()).sim_sm_count(1).open("sim")?.stream()?;
    let mut values = vec![1.0; 256 * 512];
    values[0] = 2f32.powi(60);
    let a = Tensor::from_slice(&stream, &[256, 512], &values)?;
    let mut c = Tensor::zeros(&stream, &[256, 256], DType::F32)?;
    let gemm = Gemm::new().precision(Precision::F32Split).kernel("hopper-128x128");
    gemm.run(&stream, a.view(), a.view().t(), c.view_mut())?;
    Ok(stream.synchronize()?)
}
