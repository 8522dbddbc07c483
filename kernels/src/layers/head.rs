//! A narrow last linear layer, its loss and its input gradient, in one launch.
//!
//! Each of the three is a few hundred multiply-adds a sample, far less than a launch costs, and
//! none looks at another sample. So a block takes one sample, and a thread four of its inputs. The
//! thread's weights stay in registers from the forward product to the backward one. So does the
//! slope of a GELU or SiLU before the layer, which then needs no launch of its own either way.

use ferrotile_device::math::{exp, fma, ln};
use ferrotile_device::{Global, Kernel, Shared, kernel, thread, warp};

use super::activations::{Activations, Quad, Site};
use super::mask::masked;
use super::random::Dropout;
use super::{combine_lanes, take_turn};
use crate::curve::Curve;
use crate::dtype::Rounding;
use crate::gemm::Matrix;

/// The most outputs: half a warp holds one each.
pub const MAX_OUTPUTS: usize = 16;
/// The most inputs.
pub const MAX_INPUTS: u32 = 4 * MAX_WARPS * warp::SIZE;

const MAX_WARPS: u32 = 8;
const OUTPUTS: u32 = MAX_OUTPUTS as u32;

/// The arguments of [`HEAD`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct HeadArgs {
    /// The layer's input.
    pub input: Activations,
    /// Receives its gradient; or [`Activations::NONE`].
    pub input_gradient: Activations,
    /// Multiplies the input, in memory too; or [`Dropout::NONE`].
    pub dropout: Dropout,
    /// A row for each output, filled up to whole quads with zeros.
    pub weight: Global<Quad>,
    /// Or null.
    pub bias: Global<f32>,
    /// Each sample's class, for cross-entropy; or null, for the squared error.
    pub labels: Global<u32>,
    /// The f32 targets of the squared error.
    pub targets: Matrix,
    /// Receives each sample's loss.
    pub losses: Global<f32>,
    /// Receives the f32 gradient of the mean loss with respect to the layer's output.
    pub gradient: Matrix,
    /// The layer's inputs.
    pub inputs: u32,
    /// The layer's outputs.
    pub outputs: u32,
    /// From one row of `weight` to the next.
    pub row_quads: u32,
    /// Of the operands of both products.
    pub rounding: Rounding,
    /// A sample's part in the mean.
    pub share: f32,
    /// 1 if the input gradient goes on through the ReLU that gave the input, else 0.
    pub is_gated: u32,
    /// Multiplies the input gradient.
    pub scale: f32,
    /// The warps of a block, which has a thread for each quad of inputs.
    pub warps: u32,
}

impl HeadArgs {
    #[inline(always)]
    fn drop_in_place(&self, site: Site, step: u64, mut values: Quad) -> Quad {
        let factors = self.dropout.factors(step, site.offset(&self.dropout.strides));
        for c in 0..4 {
            values[c] *= factors[c];
        }
        self.input.store(site, self.input.at(site), values);
        values
    }
}

/// A smooth activation before the layer, with the dropout after it.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Prologue {
    /// Receives what the layer multiplies, for its weight gradient.
    pub output: Activations,
    /// Multiplies the activation.
    pub dropout: Dropout,
    /// The activation.
    pub curve: Curve,
}

impl Prologue {
    /// The layer's input at `site`, and its derivative.
    #[inline(always)]
    fn apply(&self, site: Site, mut values: Quad) -> (Quad, Quad) {
        let Self { output, dropout, curve } = self;
        let mut slopes = dropout.factors(dropout.step.load(), site.offset(&dropout.strides));
        for c in 0..4 {
            (values[c], slopes[c]) =
                (curve.value(values[c]) * slopes[c], curve.slope(values[c]) * slopes[c]);
        }
        output.store(site, output.at(site), values);
        (values, slopes)
    }
}

/// The arguments of [`SMOOTH_HEAD`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct SmoothHeadArgs {
    /// Its `input` and `input_gradient` are the activation's.
    pub head: HeadArgs,
    /// The activation.
    pub prologue: Prologue,
}

fn head(args: &HeadArgs) {
    learn(args, None);
}

fn smooth_head(args: &SmoothHeadArgs) {
    learn(&args.head, Some(&args.prologue));
}

#[inline(always)]
fn learn(args: &HeadArgs, prologue: Option<&Prologue>) {
    let (sample, thread) = (thread::block_idx_x(), thread::thread_idx_x());
    let (channel, output) = (4 * thread, thread % OUTPUTS);
    let channels_left = args.inputs.wrapping_sub(channel);
    let site = Site { image: sample, channel, row: 0, col: 0, channels_left };
    let (has_inputs, has_output) = (channel < args.inputs, output < args.outputs);
    take_turn();

    let mut weights = [[0.0; 4]; MAX_OUTPUTS];
    for o in 0..MAX_OUTPUTS {
        if has_inputs && (o as u32) < args.outputs {
            weights[o] = args.weight.add((o as u32 * args.row_quads + thread).into()).load();
        }
    }
    let has_bias = has_output && !args.bias.is_null();
    let bias = if has_bias { args.bias.add(output.into()).load() } else { 0.0 };
    let (mut label, mut target) = (0, 0.0);
    if !args.labels.is_null() {
        label = args.labels.add(sample.into()).load();
    } else if has_output {
        target = args.targets.at(0, sample, output).load();
    }
    let step = args.dropout.step.load();
    let [input] =
        if has_inputs { args.input.load(site, [args.input.at(site)]) } else { [[0.0; 4]] };
    let (input, slopes) = match prologue {
        Some(prologue) if has_inputs => prologue.apply(site, input),
        None if has_inputs && args.dropout.threshold != 0 => {
            (args.drop_in_place(site, step, input), [1.0; 4])
        }
        _ => (input, [1.0; 4]),
    };

    let (rounded, mut products) = (args.rounding.apply(input), [0.0; MAX_OUTPUTS]);
    // The format is a constant in each arm, so that it is tested once for all the weights.
    match args.rounding {
        Rounding::None => {}
        Rounding::Tf32 => round(&mut weights, Rounding::Tf32),
        Rounding::Bf16 => round(&mut weights, Rounding::Bf16),
        Rounding::F16 => round(&mut weights, Rounding::F16),
    }
    for o in 0..MAX_OUTPUTS {
        for c in 0..4 {
            products[o] = fma(rounded[c], weights[o][c], products[o]);
        }
    }
    let value = sum_over_block(products, args.warps) + bias;

    let (loss, gradient) = match args.labels.is_null() {
        true => squared_error(if has_output { value - target } else { 0.0 }, args.outputs),
        false => cross_entropy(if has_output { value } else { f32::NEG_INFINITY }, output == label),
    };
    let gradient = if has_output { gradient * args.share } else { 0.0 };
    if thread == label {
        args.losses.add(sample.into()).store(loss);
    }
    if thread < args.outputs {
        args.gradient.at(0, sample, output).store(gradient);
    }
    if args.input_gradient.base.is_null() {
        return;
    }

    let ([gradient], mut sums) = (args.rounding.apply([gradient]), [0.0; 4]);
    for o in 0..MAX_OUTPUTS {
        let gradient = warp::shuffle(gradient, o as u32);
        for c in 0..4 {
            sums[c] = fma(gradient, weights[o][c], sums[c]);
        }
    }
    for c in 0..4 {
        sums[c] = match prologue {
            Some(_) => sums[c] * slopes[c],
            None => masked(sums[c], args.scale, if args.is_gated != 0 { input[c] } else { 1.0 }),
        };
    }
    if has_inputs {
        args.input_gradient.store(site, args.input_gradient.at(site), sums);
    }
}

#[inline(always)]
fn round(weights: &mut [Quad; MAX_OUTPUTS], rounding: Rounding) {
    for o in 0..MAX_OUTPUTS {
        weights[o] = rounding.apply(weights[o]);
    }
}

/// Sums each of `values` over the block, and gives thread `t` sum number `t % MAX_OUTPUTS`.
#[inline(always)]
fn sum_over_block(mut values: [f32; MAX_OUTPUTS], warps: u32) -> f32 {
    let thread = thread::thread_idx_x();
    // Two lanes exchange halves of what they hold, which takes 15 shuffles in place of 64.
    fold::<8>(&mut values, thread);
    fold::<4>(&mut values, thread);
    fold::<2>(&mut values, thread);
    fold::<1>(&mut values, thread);
    let partial_sums = Shared::<f32>::base();
    partial_sums.add(thread).store(values[0]);
    thread::sync_threads();
    let mut sum = 0.0;
    for half_warp in 0..2 * MAX_WARPS {
        if half_warp < 2 * warps {
            sum += partial_sums.add(half_warp * OUTPUTS + thread % OUTPUTS).load();
        }
    }
    sum
}

/// Of its first `2 * HALF` values, a lane keeps the half that bit `HALF` of its number selects,
/// and adds the same half of the lane that differs in that bit.
#[inline(always)]
fn fold<const HALF: usize>(values: &mut [f32; MAX_OUTPUTS], lane: u32) {
    let is_upper = lane & HALF as u32 != 0;
    for i in 0..HALF {
        let (lower, upper) = (values[i], values[i + HALF]);
        let (kept, sent) = if is_upper { (upper, lower) } else { (lower, upper) };
        values[i] = kept + warp::shuffle_xor(sent, HALF as u32);
    }
}

/// The loss if this lane's class is the right one, and the gradient of this lane's logit.
#[inline(always)]
fn cross_entropy(logit: f32, is_right: bool) -> (f32, f32) {
    let shifted = logit - combine_lanes::<4>(logit, f32::max);
    let sum = combine_lanes::<4>(exp(shifted), |a, b| a + b);
    (ln(sum) - shifted, exp(shifted) / sum - if is_right { 1.0 } else { 0.0 })
}

/// The loss, and the gradient of this lane's output.
#[inline(always)]
fn squared_error(error: f32, outputs: u32) -> (f32, f32) {
    let share = 1.0 / outputs as f32;
    (combine_lanes::<4>(error * error, |a, b| a + b) * share, 2.0 * share * error)
}

/// Runs the layer forwards, the loss, and the layer's input gradient.
pub static HEAD: Kernel<HeadArgs> = kernel!(
    "linear_loss", head, HeadArgs,
    threads: MAX_WARPS * warp::SIZE, shared_bytes: 4 * MAX_WARPS * warp::SIZE, defers_wait: true
);

/// The same, with both passes of the activation before the layer.
pub static SMOOTH_HEAD: Kernel<SmoothHeadArgs> = kernel!(
    "smooth_linear_loss", smooth_head, SmoothHeadArgs,
    threads: MAX_WARPS * warp::SIZE, shared_bytes: 4 * MAX_WARPS * warp::SIZE, defers_wait: true
);
