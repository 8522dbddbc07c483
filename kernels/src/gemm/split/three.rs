//! Three bf16 parts, which add up to an f32 value exactly, with no scaling.
//!
//! Six of their nine products are summed. The three that are left out are each below 2⁻²⁴ of the
//! whole.

use ferrotile_device::convert::{bf16_to_f32, f32_to_bf16};
use ferrotile_device::mma::Bf16;
use ferrotile_tile::Fragment;
use ferrotile_tile::main_loop::Pipeline;

use super::power_of_two;
use super::product::sum_pairs;

/// The exponents between which every part of a value is a normal number or zero, and no product of
/// two parts overflows.
const EXPONENTS: [i32; 2] = [-103, 63];

/// The parts of A and B that are multiplied, counted from the high one. Small products come first.
const PAIRS: [[u32; 2]; 6] = [[2, 0], [0, 2], [1, 1], [1, 0], [0, 1], [0, 0]];

/// Whether three parts can stand for `value`.
#[inline(always)]
pub fn is_in_range(value: f32) -> bool {
    let (least, end) = (power_of_two(EXPONENTS[0]), power_of_two(EXPONENTS[1]));
    (value == 0.0) | (least <= value.abs()) & (value.abs() < end)
}

/// Rounds each of `rest` to bf16, and leaves what that misses.
#[inline(always)]
pub fn take_part<const N: usize>(rest: &mut [f32; N]) -> [u16; N] {
    let mut part = [0; N];
    for i in 0..N {
        part[i] = f32_to_bf16(rest[i]);
        rest[i] -= bf16_to_f32(part[i]);
    }
    part
}

/// Sums `steps` stages whose rows start with the high, middle and low parts of one group.
#[inline(always)]
pub fn sum_groups<const R: usize>(from: &mut Pipeline, steps: u32) -> Fragment<R> {
    sum_pairs::<Bf16, R>(from, steps, PAIRS)
}
