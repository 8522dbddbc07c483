//! Products that end in an activation and a residual: `activation(a * b + bias) + residual`.
//!
//! `hopper` does that in the product's own epilogue. Wherever it does not apply, `pass` follows a
//! plain product. Both stay out of the standard epilogue, which every other kernel inlines.
//! Backwards, `pass` takes whatever `gradient` does not.

#[cfg(feature = "basic")]
pub mod gradient;
#[cfg(feature = "hopper")]
pub mod hopper;
#[cfg(feature = "basic")]
pub mod pass;

use ferrotile_tile::{Epilogue, Float, Matrix, Runs, Values};

use crate::curve::Curve;

/// An activation of one value. SwiGLU is `Silu` of the gate, times the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Function {
    /// No activation.
    Identity,
    /// Zero for a negative value.
    Relu,
    /// [`Curve::Gelu`].
    Gelu,
    /// [`Curve::GeluTanh`].
    GeluTanh,
    /// [`Curve::Silu`].
    Silu,
}

impl Epilogue for Function {
    #[inline(always)]
    fn apply(&self, values: &mut impl Values) {
        match self {
            Self::Identity => {}
            Self::Relu => values.map(|x| if x < 0.0 { 0.0 } else { x }),
            Self::Gelu => values.map(|x| Curve::Gelu.value(x)),
            Self::GeluTanh => values.map(|x| Curve::GeluTanh.value(x)),
            Self::Silu => values.map(|x| Curve::Silu.value(x)),
        }
    }
}

/// `N` runs of `V` elements in a thread's registers.
pub type Block<const V: usize, const N: usize> = [[f32; V]; N];

impl Function {
    /// The function of each element.
    #[inline(always)]
    pub fn of<const V: usize, const N: usize>(self, mut block: Block<V, N>) -> Block<V, N> {
        self.apply(&mut values(&mut block));
        block
    }

    /// The gradients of `argument` and of `value`, given the `gradient` of the function of the one
    /// times the other. Without a `value`, the second means nothing.
    #[inline(always)]
    pub fn gradients<const V: usize, const N: usize>(
        self,
        argument: Block<V, N>,
        value: Option<Block<V, N>>,
        gradient: Block<V, N>,
    ) -> [Block<V, N>; 2] {
        let mut slope = argument;
        self.differentiate(&mut values(&mut slope));
        // A slope of zero stops even an infinite gradient, as ReLU's does in PyTorch.
        let through = |x: f32, slope: f32| if slope == 0.0 { 0.0 } else { x * slope };
        let times = |factor| zip(gradient, factor, |gradient, factor| gradient * factor);
        match value {
            Some(value) => [zip(times(value), slope, through), times(self.of(argument))],
            None => [zip(gradient, slope, through), gradient],
        }
    }

    /// Replaces each value by the derivative there.
    #[inline(always)]
    fn differentiate(self, values: &mut impl Values) {
        match self {
            Self::Identity => values.map(|_| 1.0),
            Self::Relu => values.map(|x| if x <= 0.0 { 0.0 } else { 1.0 }),
            Self::Gelu => values.map(|x| Curve::Gelu.slope(x)),
            Self::GeluTanh => values.map(|x| Curve::GeluTanh.slope(x)),
            Self::Silu => values.map(|x| Curve::Silu.slope(x)),
        }
    }
}

/// A block for an epilogue that has no inputs.
#[inline(always)]
fn values<const V: usize, const N: usize>(block: &mut Block<V, N>) -> impl Values {
    Runs::new(block, |_: &Matrix, _: Float| [[0.0; V]; N])
}

#[inline(always)]
fn zip<const V: usize, const N: usize>(
    mut left: Block<V, N>,
    right: Block<V, N>,
    function: impl Fn(f32, f32) -> f32,
) -> Block<V, N> {
    for i in 0..N * V {
        left[i / V][i % V] = function(left[i / V][i % V], right[i / V][i % V]);
    }
    left
}
