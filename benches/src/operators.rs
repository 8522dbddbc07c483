//! Every operator but the matrix product, on random operands too large for the cache.

use std::cell::RefCell;

use ferrotile::nn::{
    Backward, Context, Dropout, Layer, Linear, LogSoftmax, MaxPool2d, Mode, Relu, Sequential,
};
use ferrotile::ops::{Convolution, CrossEntropy, add};
use ferrotile::optim::{Optimizer, Rule};
use ferrotile::{DeviceKind, Precision, Result, Stream, Tensor, View, ViewMut};

use crate::conv_shape::Order;
use crate::pool::Pool;
use crate::timing::{SETS, Trial};
use crate::{Bench, Effort, Timing};

const CHANNELS: usize = 64;
const CLASSES: usize = 1024;

/// An operator's time, and what the library says that it must do.
pub(crate) struct Sample {
    pub(crate) name: String,
    pub(crate) shape: Vec<usize>,
    pub(crate) precision: Precision,
    pub(crate) timing: Timing,
    pub(crate) flops: f64,
    pub(crate) bytes: f64,
}

impl Bench<'_> {
    fn on_gpu(&self) -> bool {
        self.stream.device().kind() == DeviceKind::Cuda
    }

    /// The side of a square of f32 that is far larger than the cache, and still fits thrice.
    fn large_side(&self) -> usize {
        match self.stream.device().info().memory_bytes {
            _ if !self.on_gpu() && self.effort == Effort::Quick => 2048,
            _ if !self.on_gpu() => 4096,
            bytes if bytes as u64 >= 20 << 30 => 16384,
            _ => 8192,
        }
    }

    /// A copy and `add`, which do nothing but move memory.
    pub(crate) fn streaming_operators(&mut self) -> Result<Vec<Sample>> {
        let shape = [self.large_side(); 2];
        let mut run = self.run_with(Precision::F32, [shape[0] * shape[1]; 2])?;
        let (stream, [a, b]) = (run.stream, run.views(&shape, &shape, 0)?);
        let sum = run.output(&shape)?;
        run.time("copy", &shape, &|_| sum.borrow_mut().view_mut().copy_from(stream, a))?;
        run.time("add", &shape, &|_| add(stream, a, b, sum.borrow_mut().view_mut()))?;
        Ok(run.samples)
    }

    /// The layers without weights, the loss, and the optimisers.
    pub(crate) fn layer_operators(&mut self) -> Result<Vec<Sample>> {
        let (side, gpu) = (self.large_side().min(8192), self.on_gpu());
        let len = if gpu { side * side } else { side * side / 4 };
        let mut run = self.run_with(Precision::F32, [len; 2])?;
        let (images, logits) =
            ([len / (64 * 64 * CHANNELS), 64, 64, CHANNELS], [len / CLASSES, CLASSES]);
        run.layer("relu", &mut Relu, &images)?;
        run.layer("dropout", &mut Dropout::new(0.5), &images)?;
        run.layer("max-pool", &mut MaxPool2d::new([2, 2]), &images)?;
        run.layer("log-softmax", &mut LogSoftmax, &logits)?;
        run.cross_entropy(logits)?;
        run.optimizers([len / 4 / 4096, 4096])?;
        Ok(run.samples)
    }

    /// The three passes of a 3×3 convolution from the first stage of a ResNet.
    pub(crate) fn convolution_operators(&mut self, precision: Precision) -> Result<Vec<Sample>> {
        let images = [if self.on_gpu() { 64 } else { 4 }, 56, 56, CHANNELS];
        let filters = [CHANNELS, 3, 3, CHANNELS];
        let mut run = self.run_with(precision, [SETS * images.iter().product::<usize>(); 2])?;
        let sets =
            (0..SETS).map(|set| run.views(&images, &images, set)).collect::<Result<Vec<_>>>()?;
        let ([_, w], stream) = (run.views(&images, &filters, 0)?, run.stream);
        let (y, dw) = (run.output(&images)?, run.output(&filters)?);
        let conv = Convolution::new().padding([1, 1]).precision(precision);
        run.time("conv2d", &images, &|set| {
            conv.forward(stream, sets[set][0], w, axes_mut(&mut y.borrow_mut())?)
        })?;
        run.time("conv2d dX", &images, &|set| {
            conv.input_gradient(stream, sets[set][0], w, axes_mut(&mut y.borrow_mut())?)
        })?;
        run.time("conv2d dW", &images, &|set| {
            let [x, dy] = sets[set];
            conv.weight_gradient(stream, x, dy, axes_mut(&mut dw.borrow_mut())?, None)
        })?;
        Ok(run.samples)
    }

    fn run_with(&mut self, precision: Precision, lens: [usize; 2]) -> Result<Run<'_>> {
        self.fill_pools(precision.storage(), lens)?;
        let (stream, effort, pools) = (self.stream, self.effort, self.pools());
        Ok(Run { stream, effort, pools, precision, samples: Vec::new() })
    }
}

/// Measurements in one precision. Shapes are in memory order.
struct Run<'a> {
    stream: &'a Stream,
    effort: Effort,
    pools: [&'a Pool; 2],
    precision: Precision,
    samples: Vec<Sample>,
}

impl<'a> Run<'a> {
    /// Two unrelated random tensors, from the set with that index.
    fn views(&self, first: &[usize], second: &[usize], set: usize) -> Result<[View<'a>; 2]> {
        let view = |pool: &'a Pool, shape: &[usize]| {
            axes(pool.view(set * shape.iter().product::<usize>(), shape)?)
        };
        Ok([view(self.pools[0], first)?, view(self.pools[1], second)?])
    }

    fn output(&self, shape: &[usize]) -> Result<RefCell<Tensor>> {
        Tensor::zeros(self.stream, shape, self.precision.storage()).map(RefCell::new)
    }

    fn time(
        &mut self,
        name: &str,
        shape: &[usize],
        call: &dyn Fn(usize) -> Result<()>,
    ) -> Result<()> {
        self.stream.start_profile()?;
        call(0)?;
        let records = self.stream.take_profile()?;
        self.samples.push(Sample {
            name: name.to_owned(),
            shape: shape.to_vec(),
            precision: self.precision,
            timing: Trial::new(self.stream, self.effort, true, Box::new(call))?.run(self.effort)?,
            flops: records.iter().map(|record| record.flops as f64).sum(),
            bytes: records.iter().map(|record| record.bytes as f64).sum(),
        });
        Ok(())
    }

    /// Both passes of a layer.
    fn layer(&mut self, name: &str, layer: &mut dyn Layer, shape: &[usize]) -> Result<()> {
        let [x, _] = self.views(shape, shape, 0)?;
        let mut out_shape = layer.output_shape(x.shape())?;
        if out_shape.len() == 4 {
            out_shape[1..].rotate_left(1);
        }
        let [_, dy] = self.views(shape, &out_shape, 0)?;
        let (y, dx) = (self.output(&out_shape)?, self.output(shape)?);
        layer.prepare(self.stream, x.shape())?;
        let (layer, context) = (RefCell::new(layer), Context::new(self.stream).training(1));
        self.time(name, shape, &|_| {
            layer.borrow_mut().forward(&context, x, &[], axes_mut(&mut y.borrow_mut())?)
        })?;
        self.time(&format!("{name} dX"), shape, &|_| {
            let (y, mut dx) = (y.borrow(), dx.borrow_mut());
            let pass = Backward {
                input: x,
                parameters: &[],
                output: axes(y.view())?,
                output_gradient: dy,
                input_gradient: Some(axes_mut(&mut dx)?),
                parameter_gradients: Vec::new(),
            };
            layer.borrow_mut().backward(&context, pass)
        })
    }

    fn cross_entropy(&mut self, shape: [usize; 2]) -> Result<()> {
        let (stream, [logits, _]) = (self.stream, self.views(&shape, &shape, 0)?);
        let labels: Vec<_> = (0..shape[0]).map(|row| (row % shape[1]) as u32).collect();
        let labels = Tensor::from_slice(stream, &shape[..1], &labels)?;
        let (losses, gradient) = (self.output(&shape[..1])?, self.output(&shape)?);
        self.time("cross-entropy", &shape, &|_| {
            let (mut losses, mut gradient) = (losses.borrow_mut(), gradient.borrow_mut());
            CrossEntropy::new().gradient(gradient.view_mut()).run(
                stream,
                logits,
                labels.view(),
                losses.view_mut(),
            )
        })
    }

    /// Each optimiser, on the weights of one Linear layer with real gradients.
    fn optimizers(&mut self, shape @ [outputs, inputs]: [usize; 2]) -> Result<()> {
        let (stream, [x, dy]) = (self.stream, self.views(&[8, inputs], &[8, outputs], 0)?);
        let mut network =
            Sequential::new().then(Linear::new(inputs, outputs)).build(stream, x.shape(), 1)?;
        network.forward(stream, x, Mode::Training)?;
        network.backward(stream, x, dy)?;
        let network = RefCell::new(network);
        for rule in [Rule::SGD, Rule::ADAM, Rule::ADADELTA] {
            let optimizer = RefCell::new(Optimizer::new(stream, &network.borrow(), rule, 1e-4)?);
            self.time(rule.name(), &shape, &|_| {
                optimizer.borrow_mut().step(stream, &mut network.borrow_mut())
            })?;
        }
        Ok(())
    }
}

/// Puts the axes of channels-last images in the order that operators take.
fn axes(view: View<'_>) -> Result<View<'_>> {
    if view.shape().len() == 4 { view.permute(&Order::ChannelsLast.axes()) } else { Ok(view) }
}

fn axes_mut(tensor: &mut Tensor) -> Result<ViewMut<'_>> {
    let view = tensor.view_mut();
    if view.shape().len() == 4 { view.permute(&Order::ChannelsLast.axes()) } else { Ok(view) }
}
