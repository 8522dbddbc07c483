//! 3xTF32: two tf32 parts, and three products. A is split in registers, on its way to the tensor
//! cores, so only B is written out in parts first.
//!
//! That takes twice the tensor cores' time of two f16 parts. It wins where a product is small or
//! narrow, so that passes over A would cost more, and it needs no scales, which a convolution's
//! pixels cannot have.
//!
//! A value that two parts cannot hold gets a low part of NaN. A warp that finds NaN among a stage's
//! sums does that stage again with f32 multiply-adds, so no other kernel stands by.

#[cfg(any(feature = "hopper", feature = "conv"))]
mod main_loop;
#[cfg(feature = "basic")]
pub mod parts;

#[cfg(any(feature = "hopper", feature = "conv"))]
pub use main_loop::Tf32x3;

use super::power_of_two;

/// B in parts is k-major f32, in rows of this many high parts and then as many low parts.
pub const GROUP: u32 = 32;

/// Half of tf32's last place. Tensor cores truncate, which rounds a value that has had this added.
const HALF_PLACE: u32 = 1 << 12;
/// Below 2 to this power, a low part may be subnormal.
const LEAST_EXPONENT: i32 = -103;

/// The high and the low part of `value`. Infinities and the largest numbers need no test: they
/// make NaN by themselves.
#[inline(always)]
pub fn split(value: f32) -> [u32; 2] {
    let high = value.to_bits().wrapping_add(HALF_PLACE);
    let low = value - f32::from_bits(high & !(2 * HALF_PLACE - 1));
    let is_too_small = (value.abs() < power_of_two(LEAST_EXPONENT)) & (value != 0.0);
    [high, if is_too_small { f32::NAN } else { low }.to_bits()]
}

/// The high parts of a run of values, and their low parts.
#[inline(always)]
pub fn split_run(run: [f32; 4]) -> [[u32; 4]; 2] {
    let mut parts = [[0; 4]; 2];
    for i in 0..4 {
        [parts[0][i], parts[1][i]] = split(run[i]);
    }
    parts
}
