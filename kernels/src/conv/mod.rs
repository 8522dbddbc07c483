//! Convolution as a matrix product.
//!
//! Lay each window of an image out as one row, and the windows form a matrix of [`Patches`]. Then
//!
//! | Pass | Product |
//! | --- | --- |
//! | forward | `y[pixel, out] = patches(x)[pixel, tap] * w[out, tap]ᵀ` |
//! | input gradient | the same, on the windows of `dy` and with `w` turned about |
//! | weight gradient | `dw[out, tap] = dy[pixel, out]ᵀ * patches(x)[pixel, tap]` |
//!
//! The first two are both *correlations*. The explicit path writes the matrix out with [`IM2COL`]
//! and hands it to a matmul kernel; the implicit kernels read it from the image as they go, and
//! on Hopper those of [`persistent`] leave that to TMA. Those of [`halo`] read each pixel only once.
//!
//! Every tensor here has the axes image, y, x and channel, in that order and with any strides.

mod explicit;
pub mod halo;
mod implicit;
mod mend;
mod multiply_adds;
mod output;
mod partials;
mod patches;
pub mod persistent;
mod table;
mod thin;

pub use explicit::{FINISH, FinishArgs, IM2COL, IM2COL_PARTS, IM2COL_TILE, Im2colArgs};
pub use implicit::{CorrelationArgs, GradientArgs};
pub use mend::{MEND, MendArgs};
pub use output::Output;
pub use partials::{Partials, REDUCE, ReduceArgs};
pub use patches::{Patches, Unravel};
pub use table::{CORRELATIONS, GRADIENTS, Implicit};
pub use thin::{THIN_CORRELATION, THIN_GRADIENT};
