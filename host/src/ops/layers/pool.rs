//! Max-pooling, with the ReLU before it and the dropout after it.

use ferrotile_device::Global;
use ferrotile_kernels::layers::activations::{Extent, Sites};
use ferrotile_kernels::layers::pool::{
    BACKWARD, BACKWARD_OVERLAPPING, FORWARD, NO_CHOICE, PoolArgs, displaces,
};
use ferrotile_kernels::layers::random::Dropout;

use super::DropoutMask;
use super::cpu::{Line, in_parallel, pointer};
use super::mask::Factors;
use super::operand::{Declared, Operands, count, extent, require_shape, site_launch};
use crate::{DType, Error, Result, Stream, Tensor, View, ViewMut};

const OP: &str = "max_pool";
const GRADIENT_OP: &str = "max_pool dX";

/// The geometry of a pool, as height and width.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pool {
    pub window: [usize; 2],
    pub stride: [usize; 2],
}

impl Pool {
    pub fn output_shape(self, input: &[usize]) -> Result<[usize; 4]> {
        let Self { window, stride } = self;
        let &[images, channels, height, width] = input else {
            return Err(Error::shape(OP, format!("{input:?} is no batch of images with channels")));
        };
        if !(1..=NO_CHOICE.into()).contains(&window[0].saturating_mul(window[1])) {
            let problem = format!("a window of {window:?} must have 1 to {NO_CHOICE} elements");
            return Err(Error::argument(OP, problem));
        }
        if stride.contains(&0) {
            return Err(Error::argument(OP, "the stride must be at least 1"));
        }
        if height < window[0] || width < window[1] {
            let problem = format!("a window of {window:?} does not fit in {height}×{width} pixels");
            return Err(Error::shape(OP, problem));
        }
        let (down, across) = ((height - window[0]) / stride[0], (width - window[1]) / stride[1]);
        Ok([images, channels, down + 1, across + 1])
    }

    /// The bytes that hold the forward pass's choices for the backward pass.
    pub fn choice_bytes(self, input: &[usize]) -> Result<usize> {
        extent(OP, input)?;
        let [images, channels, height, width] = self.output_shape(input)?;
        Ok(images * height * width * channels.next_multiple_of(4))
    }

    /// With `after_relu`, the choices pass no gradient to an input that is not positive.
    pub fn forward(
        self,
        stream: &Stream,
        input: View<'_>,
        after_relu: bool,
        dropout: Option<DropoutMask<'_>>,
        choices: &mut Tensor,
        output: ViewMut<'_>,
    ) -> Result<()> {
        let mut work = stream.work(OP)?;
        let mut operands = Operands { work: &mut work, op: OP };
        let (large, small) = (operands.input(input)?, operands.output(&output)?);
        let mut args = self.args([input.shape(), output.shape()], [large, small], choices)?;
        args.choices = operands.dense_output(&choices.view_mut(), DType::U8)?;
        args.dropout = DropoutMask::declare(dropout, &mut work, args.pooled)?;
        args.floor = if after_relu { 0.0 } else { f32::NAN };
        if output.is_empty() {
            return Ok(());
        }
        let outputs = output.len() as u64;
        work.note_cost(outputs * (self.window[0] * self.window[1]) as u64, outputs);
        if work.is_cpu() {
            // SAFETY: the operands are declared, and `args` has checked their sizes.
            unsafe { forward_on_cpu(&args) };
            return Ok(());
        }
        // SAFETY: likewise, and each output has one thread.
        unsafe { work.launch(&FORWARD, site_launch(&args.sites), &args) }
    }

    /// Sends `scale` times each output's gradient to the input that the forward pass chose.
    pub fn backward(
        self,
        stream: &Stream,
        output_gradient: View<'_>,
        scale: f32,
        choices: &Tensor,
        input_gradient: ViewMut<'_>,
    ) -> Result<()> {
        let mut work = stream.work(GRADIENT_OP)?;
        let mut operands = Operands { work: &mut work, op: GRADIENT_OP };
        let (large, small) = (operands.output(&input_gradient)?, operands.input(output_gradient)?);
        let shapes = [input_gradient.shape(), output_gradient.shape()];
        let mut args = self.args(shapes, [large, small], choices)?;
        args.choices = operands.dense_input(choices.view(), DType::U8)?;
        args.dropout.scale = scale;
        let [height, width] = [0, 1].map(|axis| args.input[axis].div_ceil(args.stride[axis]));
        args.sites = Sites::new(Extent { height, width, ..args.pooled });
        if input_gradient.is_empty() {
            return Ok(());
        }
        work.note_cost(output_gradient.len() as u64, output_gradient.len() as u64);
        if work.is_cpu() {
            // SAFETY: the operands are declared, and `args` has checked their sizes.
            unsafe { backward_on_cpu(&args) };
            return Ok(());
        }
        let overlaps = args.window[0] > args.stride[0] || args.window[1] > args.stride[1];
        let kernel = if overlaps { &BACKWARD_OVERLAPPING } else { &BACKWARD };
        // SAFETY: likewise; each input has one thread, and no address depends on a choice.
        unsafe { work.launch(kernel, site_launch(&args.sites), &args) }
    }

    fn args(
        self,
        [input, output]: [&[usize]; 2],
        [large, small]: [Declared<'_>; 2],
        choices: &Tensor,
    ) -> Result<PoolArgs> {
        require_shape(OP, "the output", output, &self.output_shape(input)?)?;
        if choices.len() < self.choice_bytes(input)? {
            return Err(Error::shape(OP, "the forward pass had a smaller input"));
        }
        let (Extent { height, width, .. }, pooled) = (extent(OP, input)?, extent(OP, output)?);
        // A longer stride selects the same single window.
        let stride = [self.stride[0].min(input[2]), self.stride[1].min(input[3])];
        let stride = [count(OP, stride[0])?, count(OP, stride[1])?];
        Ok(PoolArgs {
            large: large.activations(),
            small: small.activations(),
            choices: Global::NULL,
            dropout: Dropout::NONE,
            pooled,
            sites: Sites::new(pooled),
            input: [height, width],
            window: self.window.map(|size| size as u32),
            stride,
            floor: f32::NAN,
            unused: 0,
        })
    }
}

/// The sizes of the output, and the first choice of one of its pixels.
fn pooled_sizes(args: &PoolArgs) -> ([usize; 4], impl Fn(usize, usize, usize) -> *mut u8 + Sync) {
    let Extent { images, channels, height, width } = args.pooled;
    let sizes = [images, channels, height, width].map(|size| size as usize);
    let (choices, [_, channels, height, width]) = (args.choices, sizes);
    (sizes, move |image, row, col| {
        let quads = ((image * height + row) * width + col) * channels.div_ceil(4);
        pointer(choices.add(quads as u64)).cast()
    })
}

/// # Safety
///
/// `args` must describe declared operands in host memory.
unsafe fn forward_on_cpu(args: &PoolArgs) {
    let ([images, channels, height, width], choices_at) = pooled_sizes(args);
    let [window, stride] = [args.window, args.stride].map(|pair| pair.map(|size| size as usize));
    in_parallel(images, channels * height * width * window[0] * window[1], &|images| {
        let mut factors = Factors::new(&args.dropout, channels);
        let (mut values, mut best) = (vec![0.0; channels], vec![0.0; channels]);
        // As wide as the values, so that one vector comparison selects both.
        let mut chosen = vec![0u32; channels];
        for pixel in images.start * height * width..images.end * height * width {
            let (image, row, col) =
                (pixel / (height * width), pixel / width % height, pixel % width);
            best.fill(f32::NEG_INFINITY);
            chosen.fill(0);
            for number in 0..window[0] * window[1] {
                let (y, x) = (number / window[1], number % window[1]);
                let line =
                    Line::of_pixel(&args.large, image, row * stride[0] + y, col * stride[1] + x);
                // SAFETY: every window lies inside the input.
                unsafe { line.read(&mut values) };
                keep_larger(&mut best, &mut chosen, &values, number as u32);
            }
            // SAFETY: the pixel has that many choices, and only this thread has the pixel.
            let choices =
                unsafe { std::slice::from_raw_parts_mut(choices_at(image, row, col), channels) };
            let (factors, floor) = (factors.of_pixel(image, row, col), args.floor);
            for (((best, choice), &chosen), &factor) in
                best.iter_mut().zip(choices).zip(&chosen).zip(factors)
            {
                *choice = if (*best <= floor) | (factor == 0.0) { NO_CHOICE } else { chosen as u8 };
                *best *= factor;
            }
            // SAFETY: likewise.
            unsafe { Line::of_pixel(&args.small, image, row, col).write(&best) };
        }
    });
}

/// # Safety
///
/// `args` must describe declared operands in host memory.
unsafe fn backward_on_cpu(args: &PoolArgs) {
    let ([images, channels, height, width], choices_at) = pooled_sizes(args);
    let [window, stride, input] =
        [args.window, args.stride, args.input].map(|pair| pair.map(|size| size as usize));
    // The windows along one axis that contain `place`, last first as on the GPU.
    let windows = |axis: usize, place: usize, count: usize| {
        let first = (place + 1).saturating_sub(window[axis]).div_ceil(stride[axis]);
        (first..count.min(place / stride[axis] + 1)).rev()
    };
    in_parallel(images, channels * input[0] * input[1], &|images| {
        let (mut gradients, mut sums) = (vec![0.0; height * width * channels], vec![0.0; channels]);
        for image in images {
            for (pixel, values) in gradients.chunks_exact_mut(channels).enumerate() {
                // SAFETY: the pixel is inside the output's gradient.
                unsafe {
                    Line::of_pixel(&args.small, image, pixel / width, pixel % width).read(values)
                };
            }
            for (y, x) in (0..input[0]).flat_map(|y| (0..input[1]).map(move |x| (y, x))) {
                sums.fill(0.0);
                for row in windows(0, y, height) {
                    for col in windows(1, x, width) {
                        let number = (y - row * stride[0]) * window[1] + x - col * stride[1];
                        // SAFETY: the pixel has that many choices.
                        let choices = unsafe {
                            std::slice::from_raw_parts(choices_at(image, row, col), channels)
                        };
                        let values = &gradients[(row * width + col) * channels..];
                        add_chosen(&mut sums, values, choices, number as u8, args.dropout.scale);
                    }
                }
                // SAFETY: the pixel is inside the input's gradient, and only this thread has it.
                unsafe { Line::of_pixel(&args.large, image, y, x).write(&sums) };
            }
        }
    });
}

// These two select by masks: a branch on data would be mispredicted, and keep the loop scalar.

fn keep_larger(best: &mut [f32], chosen: &mut [u32], values: &[f32], number: u32) {
    for ((best, chosen), &value) in best.iter_mut().zip(chosen).zip(values) {
        let wins = u32::from(displaces(value, *best)).wrapping_neg();
        *best = f32::from_bits(value.to_bits() & wins | best.to_bits() & !wins);
        *chosen = (*chosen).max(number & wins);
    }
}

fn add_chosen(sums: &mut [f32], values: &[f32], choices: &[u8], number: u8, scale: f32) {
    for ((sum, &value), &choice) in sums.iter_mut().zip(values).zip(choices) {
        *sum +=
            f32::from_bits((value * scale).to_bits() & u32::from(choice == number).wrapping_neg());
    }
}
