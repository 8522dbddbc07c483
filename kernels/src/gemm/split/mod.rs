//! `f32-split`: the accuracy of f32 from f16 tensor cores.
//!
//! Each *line* (a row of A or a column of B) is scaled by a power of two that brings its largest
//! value into `[2¹⁴, 2¹⁵)`. Each value then becomes two f16 parts, `high + low`, and the main loop
//! sums `high·high + high·low + low·high`.
//!
//! The two parts hold 22 bits of any value from 2⁻³ up. A smaller one, called *tiny*, may be off
//! by 2⁻²⁵, and so moves an output by at most 2⁻¹⁰. That is harmless when the same output also
//! has *large* terms, with both factors from 2⁷ up: one of those outweighs eight such errors from
//! each side by 2²⁰. So each line keeps a sample of where its large values are, and a line with
//! tiny values must share enough of those places with every line that it meets. If one does not,
//! or a line is out of range, that product stands down. A large one is tried again by `wide`, and
//! what is left goes to an f32 kernel, all without the host.
//!
//! Small and narrow products, and convolutions, go by way of [`tf32x3`] instead.

use ferrotile_device::Global;
pub use product::{Split, SplitProduct};

#[cfg(feature = "simt")]
pub mod fallback;
#[cfg(feature = "basic")]
pub mod prepare;
mod product;
#[cfg(feature = "basic")]
pub mod resplit;
pub mod tf32x3;
pub mod three;
#[cfg(feature = "hopper")]
pub mod wide;

/// A split operand is k-major f16, in rows of this many high parts and then as many low parts.
pub const GROUP: u32 = 32;
/// The same for three bf16 parts.
pub const WIDE_GROUP: u32 = 16;

/// The words of a line's sample: one bit for each of up to 256 steps of k.
pub const SAMPLE_WORDS: u32 = 8;

/// What is known of each line of one operand. Starts as zeros.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Lines {
    /// Dense, of shape `[batch, Lines::WORDS, count]`.
    pub words: Global<u32>,
    /// The lines of one matrix.
    pub count: u32,
    /// 1, or 0 when one matrix serves the whole batch.
    pub batch_step: u32,
}

impl Lines {
    /// The words kept for each line.
    pub const WORDS: u32 = 3 + SAMPLE_WORDS;

    /// The bits of the line's largest magnitude, which order as the magnitudes do.
    #[inline(always)]
    pub fn largest(&self, batch: u32, line: u32) -> Global<u32> {
        self.word(batch, 0, line)
    }

    /// How many tiny values the line has.
    #[inline(always)]
    pub fn tiny(&self, batch: u32, line: u32) -> Global<u32> {
        self.word(batch, 1, line)
    }

    /// One word of the line's sample.
    #[inline(always)]
    pub fn sample(&self, batch: u32, line: u32, word: u32) -> Global<u32> {
        self.word(batch, 3 + word, line)
    }

    /// The factor that undoes the scaling of the line.
    #[inline(always)]
    pub fn unscale(&self, batch: u32, line: u32) -> Global<f32> {
        self.word(batch, 2, line).cast()
    }

    #[inline(always)]
    fn word(&self, batch: u32, word: u32, line: u32) -> Global<u32> {
        let row = u64::from(batch * self.batch_step) * u64::from(Self::WORDS) + u64::from(word);
        self.words.add(row * u64::from(self.count) + u64::from(line))
    }
}

/// What preparing the operands tells the kernels that follow.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Findings {
    /// The rows of A.
    pub a: Lines,
    /// The columns of B.
    pub b: Lines,
    /// Nonzero when the error bound cannot be promised of two parts.
    pub two_failed: Global<u32>,
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits(((exponent + 127) as u32) << 23)
}
