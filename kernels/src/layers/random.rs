//! Counter-based random numbers. A value depends only on a key and its own index, so threads need
//! no state, and every device draws the same ones.

use super::activations::Quad;
use super::step::Step;

/// Value number `index` of the SplitMix64 sequence that starts from `key`.
#[inline(always)]
pub fn draw(key: u64, index: u64) -> u64 {
    let x = key.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// Where `index` goes in the random permutation of `0..count` that `key` selects.
///
/// A Feistel network permutes the next power of four; a result past the end is put through it
/// again, which must come back into range because `index` is on the same cycle.
#[inline(always)]
pub fn permute(key: u64, count: u32, mut index: u32) -> u32 {
    let half = (u32::BITS - count.leading_zeros()).div_ceil(2);
    let low_bits = (1 << half) - 1;
    loop {
        let (mut left, mut right) = (index >> half, index & low_bits);
        for round in 0..6 {
            let noise = draw(key, round << 32 | u64::from(right)) as u32;
            (left, right) = (right, left ^ (noise & low_bits));
        }
        index = left << half | right;
        if index < count {
            return index;
        }
    }
}

/// A dropout mask, which changes with the step.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Dropout {
    /// Tells this mask from those of other layers and seeds.
    pub key: u64,
    /// The training step.
    pub step: Step,
    /// From an element's image, channel, row and column to the index of its random number.
    /// Elements that share a number are dropped together.
    pub strides: [u64; 4],
    /// The probability of dropping, times 2³¹. With 0 there is no mask.
    pub threshold: u32,
    /// Multiplies what is kept.
    pub scale: f32,
}

impl Dropout {
    /// Keeps everything.
    pub const NONE: Self =
        Self { key: 0, step: Step::ZERO, strides: [0; 4], threshold: 0, scale: 1.0 };

    /// What multiplies element `index` at a step whose key is `draw(self.key, step)`.
    #[inline(always)]
    pub fn factor(&self, step_key: u64, index: u64) -> f32 {
        if ((draw(step_key, index) >> 33) as u32) < self.threshold { 0.0 } else { self.scale }
    }

    /// What multiplies each channel of the quad whose first element is number `first`.
    #[inline(always)]
    pub fn factors(&self, step: u64, first: u64) -> Quad {
        let mut factors = [self.scale; 4];
        if self.threshold != 0 {
            let step_key = draw(self.key, step);
            for c in 0..4 {
                factors[c] = self.factor(step_key, first + c as u64 * self.strides[1]);
            }
        }
        factors
    }
}
