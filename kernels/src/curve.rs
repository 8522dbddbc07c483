//! The arithmetic of GELU and SiLU, for layers and for epilogues.

use core::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use ferrotile_device::math::{exp, exp2_flushed, fma, recip};

/// √(2/π).
const PEAK: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
/// Of the cubic in GELU's approximation.
const CUBIC: f32 = 0.044715;

/// An activation of the form `x * gate(x)`, where the gate rises from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Curve {
    /// The gate is the normal distribution function.
    Gelu,
    /// The gate is that function's approximation by `tanh`.
    GeluTanh,
    /// The gate is the logistic function.
    Silu,
}

impl Curve {
    /// The activation at `x`.
    #[inline(always)]
    pub fn value(self, x: f32) -> f32 {
        x * self.gate(x)
    }

    /// Its derivative.
    #[inline(always)]
    pub fn slope(self, x: f32) -> f32 {
        let gate = self.gate(x);
        let gate_slope = match self {
            Self::Gelu => 0.5 * PEAK * exp(-0.5 * x * x),
            Self::GeluTanh => gate * (1.0 - gate) * 2.0 * PEAK * (1.0 + 3.0 * CUBIC * x * x),
            Self::Silu => gate * (1.0 - gate),
        };
        gate + x * gate_slope
    }

    #[inline(always)]
    fn gate(self, x: f32) -> f32 {
        // The logistic function of u, given -u * log2(e).
        let logistic = |power: f32| recip(1.0 + exp2_flushed(power));
        match self {
            Self::Gelu => normal_distribution(x),
            Self::GeluTanh => {
                // (1 + tanh u) / 2 is the logistic function of 2u.
                const LINEAR: f32 = -2.0 * LOG2_E * PEAK;
                logistic(x * fma(x * x, LINEAR * CUBIC, LINEAR))
            }
            Self::Silu => logistic(-LOG2_E * x),
        }
    }
}

/// To within 2⁻²¹, in fewer instructions than by way of `erf`. An epilogue pays for each of them.
#[inline(always)]
fn normal_distribution(x: f32) -> f32 {
    // A minimax fit of log2(2 tail) / |x|, lowest power first. It goes on falling, so needs no clamp.
    const EXPONENT: [f32; 5] = [-1.1510913, -0.4592547, -0.052561168, 0.0073974645, -0.0005204487];
    let mut sum = EXPONENT[4];
    for power in (0..4).rev() {
        sum = fma(sum, x.abs(), EXPONENT[power]);
    }
    let tail = exp2_flushed(fma(sum, x.abs(), -1.0));
    if x < 0.0 { tail } else { 1.0 - tail }
}
