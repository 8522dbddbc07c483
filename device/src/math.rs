//! Arithmetic that `core` lacks or that rustc would not choose.

use core::f32::consts::{LN_2, LOG2_E};

/// `a * b + c` in one instruction, rounded once. rustc never fuses the two by itself.
#[inline(always)]
pub fn fma(a: f32, b: f32, c: f32) -> f32 {
    instruction! { gpu: core::intrinsics::fmaf32(a, b, c), sim: isa::fma(a, b, c) }
}

/// Returns `value`, hiding it from the optimiser. What is computed from the result stays where it
/// is written, instead of being hoisted out of a loop and held in registers throughout.
#[inline(always)]
pub fn opaque(value: u64) -> u64 {
    instruction! {
        gpu: result_of!(
            reg64: u64, "mov.b64 {0}, {1};", in(reg64) value, options(nomem, nostack)
        ),
        sim: value,
    }
}

/// The square root, correctly rounded.
#[inline(always)]
pub fn sqrt(x: f32) -> f32 {
    instruction! { gpu: core::intrinsics::sqrtf32(x), sim: x.sqrt() }
}

/// 2 to the power `x`, within 2 units in the last place.
#[inline(always)]
pub fn exp2(x: f32) -> f32 {
    instruction! {
        gpu: result_of!(
            reg32: f32, "ex2.approx.f32 {0}, {1};", in(reg32) x, options(pure, nomem, nostack)
        ),
        sim: x.exp2(),
    }
}

/// The logarithm to base 2, with an error of about 2⁻²².
#[inline(always)]
pub fn log2(x: f32) -> f32 {
    instruction! {
        gpu: result_of!(
            reg32: f32, "lg2.approx.f32 {0}, {1};", in(reg32) x, options(pure, nomem, nostack)
        ),
        sim: x.log2(),
    }
}

/// e to the power `x`, by way of [`exp2`].
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    exp2(x * LOG2_E)
}

/// The natural logarithm, by way of [`log2`].
#[inline(always)]
pub fn ln(x: f32) -> f32 {
    log2(x) * LN_2
}
