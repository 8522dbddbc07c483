//! What happens to finished sums before they are stored.

use core::ptr;

use ferrotile_device::math::fma;

use crate::{Float, Matrix};

/// Some elements of the output, wherever they are: in registers, or in the memory of a CPU.
pub trait Values {
    /// Replaces each value by a function of it.
    fn map(&mut self, function: impl Fn(f32) -> f32);

    /// The same, given also the value's own element of `input`, a matrix of `float`.
    fn combine(&mut self, input: &Matrix, float: Float, function: impl Fn(f32, f32) -> f32);
}

/// Arithmetic on sums. It knows nothing of threads or layouts, so every kernel can run it.
pub trait Epilogue {
    /// Finishes `values`.
    fn apply(&self, values: &mut impl Values);
}

/// The output, and the work that every kernel fuses into writing it:
/// `c = gate(relu(alpha * sum + beta * c + bias))`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct StandardEpilogue {
    /// The output.
    pub c: Matrix,
    /// Added to the output, usually through a row stride of 0; or [`Matrix::NONE`].
    pub bias: Matrix,
    /// A ReLU's output: the result is zeroed where it is not positive; or [`Matrix::NONE`].
    pub gate: Matrix,
    /// The type of `c`.
    pub c_type: Float,
    /// The type of `bias`.
    pub bias_type: Float,
    /// The type of `gate`.
    pub gate_type: Float,
    /// The rows of the output.
    pub rows: u32,
    /// The columns of the output.
    pub cols: u32,
    /// Scales the sums.
    pub alpha: f32,
    /// Scales the old output, which is not read when this is 0.
    pub beta: f32,
    /// 1 to apply ReLU, else 0.
    pub relu: u32,
    /// 1 when all three matrices can be reached in aligned runs of four columns, else 0.
    pub has_runs_of_four: u32,
    /// Keeps the struct free of padding.
    #[doc(hidden)]
    pub unused: u32,
}

impl Epilogue for StandardEpilogue {
    #[inline(always)]
    fn apply(&self, values: &mut impl Values) {
        if self.alpha != 1.0 {
            values.map(|sum| self.alpha * sum);
        }
        if self.beta != 0.0 {
            values.combine(&self.c, self.c_type, |value, old| fma(self.beta, old, value));
        }
        if !self.bias.base.is_null() {
            values.combine(&self.bias, self.bias_type, |value, bias| value + bias);
        }
        if self.relu != 0 {
            // Written as a comparison so that NaN passes through, as in PyTorch.
            values.map(|value| if value < 0.0 { 0.0 } else { value });
        }
        if !self.gate.base.is_null() {
            values.combine(&self.gate, self.gate_type, |x, gate| if gate <= 0.0 { 0.0 } else { x });
        }
    }
}

impl StandardEpilogue {
    /// The same, for one that has no more than alpha, a row of bias and ReLU. Spelling out what the host
    /// has checked leaves the other paths out of the code.
    #[inline(always)]
    pub(crate) fn simple(&self) -> Self {
        Self { bias: Matrix { row_stride: 0, ..self.bias }, gate: Matrix::NONE, beta: 0.0, ..*self }
    }

    /// Of what was read ahead from the old output, the bias and the gate: that from `input`.
    #[doc(hidden)]
    #[inline(always)]
    pub fn pick<T>(&self, input: &Matrix, [old, bias, gate]: [T; 3]) -> T {
        let others = if ptr::eq(input, &self.bias) { bias } else { gate };
        if ptr::eq(input, &self.c) { old } else { others }
    }
}

/// `N` runs of `V` values in a thread's registers.
pub struct Runs<'a, const V: usize, const N: usize, F>(&'a mut [[f32; V]; N], F);

impl<'a, const V: usize, const N: usize, F> Runs<'a, V, N, F> {
    /// `fetch` gives the same elements of an input.
    #[inline(always)]
    pub fn new(runs: &'a mut [[f32; V]; N], fetch: F) -> Self {
        Self(runs, fetch)
    }
}

impl<const V: usize, const N: usize, F> Values for Runs<'_, V, N, F>
where
    F: Fn(&Matrix, Float) -> [[f32; V]; N],
{
    #[inline(always)]
    fn map(&mut self, function: impl Fn(f32) -> f32) {
        for i in 0..N * V {
            self.0[i / V][i % V] = function(self.0[i / V][i % V]);
        }
    }

    #[inline(always)]
    fn combine(&mut self, input: &Matrix, float: Float, function: impl Fn(f32, f32) -> f32) {
        let inputs = self.1(input, float);
        for i in 0..N * V {
            self.0[i / V][i % V] = function(self.0[i / V][i % V], inputs[i / V][i % V]);
        }
    }
}
