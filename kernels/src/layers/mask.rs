//! ReLU, dropout and their gradients. Each multiplies an element by a factor that may be zero.

use ferrotile_device::{Kernel, kernel};

use super::activations::{Activations, Extent, THREADS};
use super::random::Dropout;

/// The arguments of [`MASK`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct MaskArgs {
    /// The sizes of all three batches.
    pub extent: Extent,
    /// The values.
    pub input: Activations,
    /// The result is zero where this is not positive; or [`Activations::NONE`].
    pub gate: Activations,
    /// The result, which may be `input` itself.
    pub output: Activations,
    /// Multiplies the values.
    pub dropout: Dropout,
}

/// One element of the result. The comparison lets a NaN gate pass its value, as PyTorch's does.
#[inline(always)]
pub fn masked(value: f32, factor: f32, gate: f32) -> f32 {
    if gate <= 0.0 { 0.0 } else { value * factor }
}

fn mask(args: &MaskArgs) {
    let Some(site) = args.extent.site() else { return };
    let [mut values] = args.input.load([site]);
    let [gate] = if args.gate.base.is_null() { [[1.0; 4]] } else { args.gate.load([site]) };
    let factors = args.dropout.factors(args.dropout.step.load(), site);
    for c in 0..4 {
        values[c] = masked(values[c], factors[c], gate[c]);
    }
    args.output.store(site, values);
}

/// Gates and drops elements. ReLU is the input gated by itself.
pub static MASK: Kernel<MaskArgs> = kernel!("mask", mask, MaskArgs, threads: THREADS);
