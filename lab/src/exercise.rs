//! Step 3: the passes of a Linear layer, `y = x · Wᵀ + b`, as calls to your [`matmul`].
//!
//! | Matrix | Shape |
//! | --- | --- |
//! | `x`, `dx` | `[batch, inputs]` |
//! | `w`, `dw` | `[outputs, inputs]` |
//! | `b`, `db` | `[1, outputs]` |
//! | `y`, `dy` | `[batch, outputs]` |
//!
//! `view.t()` is a transpose, and copies nothing.

// Until the bodies are written.
#![allow(unused)]

use ferrotile::{Result, Stream, View, ViewMut};

use crate::matmul;

/// Writes `y`.
pub fn forward(stream: &Stream, x: View, w: View, b: View, y: ViewMut) -> Result<()> {
    todo!("step 3: the forward pass")
}

/// Writes the gradient of the loss with respect to `x`.
pub fn input_gradient(stream: &Stream, dy: View, w: View, dx: ViewMut) -> Result<()> {
    todo!("step 3: the gradient of the input")
}

/// Writes the gradient of the loss with respect to `w`.
pub fn weight_gradient(stream: &Stream, dy: View, x: View, dw: ViewMut) -> Result<()> {
    todo!("step 3: the gradient of the weight")
}

/// Writes the gradient of the loss with respect to `b`. `ones` is `[batch, 1]`.
pub fn bias_gradient(stream: &Stream, dy: View, ones: View, db: ViewMut) -> Result<()> {
    todo!("step 3: the gradient of the bias")
}
