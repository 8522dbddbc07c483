//! Scalar arithmetic.

use std::cell::Cell;

use half::f16;

thread_local! {
    static FLOPS: Cell<u64> = const { Cell::new(0) };
}

/// The operations that [`fma`] has ever done on this OS thread.
pub(crate) fn scalar_flops() -> u64 {
    FLOPS.get()
}

/// `fma.rn.f32`
#[inline(never)]
pub fn fma(a: f32, b: f32, c: f32) -> f32 {
    FLOPS.set(FLOPS.get() + 2);
    a.mul_add(b, c)
}

/// `cvt.f32.f16`
pub fn f16_to_f32(bits: u16) -> f32 {
    f16::from_bits(bits).to_f32()
}

/// `cvt.rn.f16.f32`
pub fn f32_to_f16(x: f32) -> u16 {
    if x.is_nan() { 0x7fff } else { f16::from_f32(x).to_bits() }
}
