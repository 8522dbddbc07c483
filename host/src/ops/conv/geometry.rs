//! Where a convolution's windows lie, forwards and backwards.

use ferrotile_kernels::conv::Patches;

use super::ConvError;
use super::images::{Images, Windows};
use crate::{Error, Result};

/// The stride, padding and dilation along height and width.
#[derive(Clone, Copy, Debug)]
pub(super) struct Geometry {
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
}

impl Geometry {
    /// The shape of the output for an input `x` and weights `w`. The other methods rely on this
    /// having succeeded: it keeps every coordinate and count below [`Patches::REACH`].
    pub fn output_shape(&self, op: &'static str, x: &[usize], w: &[usize]) -> Result<[usize; 4]> {
        let (&[batch, channels, height, width], &[outputs, inputs, rows, cols]) = (x, w) else {
            let problem = format!("the input {x:?} and the weights {w:?} must each have four axes");
            return Err(Error::shape(op, problem));
        };
        if channels != inputs {
            let problem = format!(
                "the input {x:?} has {channels} channels, but the weights {w:?} take {inputs}"
            );
            return Err(Error::shape(op, problem));
        }
        let (size, taps) = ([height, width], [rows, cols]);
        for (what, value) in
            [("stride", self.stride), ("dilation", self.dilation), ("kernel", taps)]
        {
            if value.contains(&0) {
                return Err(ConvError::Zero { what, value }.into());
            }
        }

        let input = [0, 1].map(|i| self.padding[i].saturating_mul(2).saturating_add(size[i]));
        let kernel = [0, 1].map(|i| self.dilation[i].saturating_mul(taps[i] - 1).saturating_add(1));
        for (what, [height, width]) in [
            ("each side of the input, with its padding,", input),
            ("the stride", self.stride),
            ("the dilation", self.dilation),
        ] {
            require_reach(what, &[height.max(width)])?;
        }
        if kernel[0] > input[0] || kernel[1] > input[1] {
            return Err(ConvError::KernelExceedsInput { kernel, input }.into());
        }

        let [down, across] = [0, 1].map(|i| (input[i] - kernel[i]) / self.stride[i] + 1);
        require_reach("the number of input pixels in a batch", &[batch, height, width])?;
        require_reach("the number of output pixels in a batch", &[batch, down, across])?;
        let [padded_in, padded_out] = [inputs, outputs].map(|count| count.saturating_add(8));
        let weights = [padded_out, padded_in, rows, cols];
        require_reach("the number of weights, with eight more channels in and out,", &weights)?;
        Ok([batch, outputs, down, across])
    }

    /// The windows of `x` that a kernel of `taps` turns into an output of `positions`.
    pub fn windows(&self, x: Images, taps: [usize; 2], positions: [usize; 2]) -> Windows {
        Windows {
            images: x,
            positions,
            taps,
            spare_channels: 0,
            origin: self.padding.map(|padding| -(padding as i32)),
            stride: self.stride.map(|stride| stride as i32),
            dilation: self.dilation.map(|dilation| dilation as i32),
        }
    }

    /// The phases of `size` input pixels along `axis` that any of `taps` taps reaches, and whether
    /// those are all of them.
    pub fn phases(&self, axis: usize, size: usize, taps: usize) -> (Vec<Phase>, bool) {
        let (stride, padding, dilation) =
            (self.stride[axis], self.padding[axis], self.dilation[axis]);
        let common = greatest_common_divisor(stride, dilation);
        let tap_step = stride / common;
        let phase = |first_tap: usize| {
            // Output `p` reads input `p * stride + reach` through this tap.
            let reach = (first_tap * dilation) as i32 - padding as i32;
            Phase {
                pixels: Progression::below(size, reach.rem_euclid(stride as i32) as usize, stride),
                taps: Progression::below(taps, first_tap, tap_step),
                origin: -reach.div_euclid(stride as i32),
                dilation: -((dilation / common) as i32),
            }
        };
        let phases: Vec<_> =
            (0..tap_step.min(taps)).map(phase).filter(|phase| phase.pixels.count > 0).collect();
        let complete = phases.len() == stride.min(size);
        (phases, complete)
    }
}

/// The input pixels along one axis that leave the same remainder on division by the stride.
///
/// They are all read through the same taps. So their gradient is a correlation of the output's
/// gradient with those taps, at stride 1 and backwards, and nothing is multiplied by a gap.
#[derive(Clone, Copy, Debug)]
pub(super) struct Phase {
    pub pixels: Progression,
    pub taps: Progression,
    /// The output that reads the first pixel through the first tap.
    pub origin: i32,
    /// From that output to the one that reads it through the next tap.
    pub dilation: i32,
}

/// Evenly spaced indices.
#[derive(Clone, Copy, Debug)]
pub(super) struct Progression {
    pub first: usize,
    pub step: usize,
    pub count: usize,
}

impl Progression {
    /// All those below `end`.
    pub fn below(end: usize, first: usize, step: usize) -> Self {
        Self { first, step, count: end.saturating_sub(first).div_ceil(step) }
    }
}

fn require_reach(what: &'static str, factors: &[usize]) -> Result<(), ConvError> {
    let product = factors.iter().fold(1usize, |product, &factor| product.saturating_mul(factor));
    match product < Patches::REACH {
        true => Ok(()),
        false => Err(ConvError::TooLarge { what, limit: Patches::REACH }),
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
