//! The reference solution's passes of a Linear layer.

use ferrotile::{Result, Stream, View, ViewMut};

use crate::matmul;

/// `y = x · Wᵀ + b`.
pub fn forward(stream: &Stream, x: View, w: View, b: View, y: ViewMut) -> Result<()> {
    matmul(stream, x, w.t(), Some(b), y)
}

/// `dx = dy · W`.
pub fn input_gradient(stream: &Stream, dy: View, w: View, dx: ViewMut) -> Result<()> {
    matmul(stream, dy, w, None, dx)
}

/// `dW = dyᵀ · x`.
pub fn weight_gradient(stream: &Stream, dy: View, x: View, dw: ViewMut) -> Result<()> {
    matmul(stream, dy.t(), x, None, dw)
}

/// `db = onesᵀ · dy`: the bias is the weight of an input that is always 1.
pub fn bias_gradient(stream: &Stream, dy: View, ones: View, db: ViewMut) -> Result<()> {
    matmul(stream, ones.t(), dy, None, db)
}
