//! Matmul by `cp.async` and `mma.sync`, from Ampere on.
//!
//! The main loop, [`multiply_tile`], joins two parts that know nothing of each other. A [`Source`]
//! says where an operand's bytes are, and an [`Engine`] multiplies them once they are in shared
//! memory. Convolution brings a source of its own and shares the rest.

mod panel;
mod pipeline;
#[cfg(feature = "mma")]
mod rung;
mod source;
#[cfg(feature = "mma")]
mod table;
mod tensor_cores;

pub use panel::Panel;
pub use pipeline::{Block, Engine, Tiling, multiply_tile};
pub use source::{Dense, Source};
#[cfg(feature = "mma")]
pub use table::KERNELS;
#[cfg(feature = "mma")]
pub(crate) use table::multiply_any_layout;
#[cfg(feature = "mma")]
pub(crate) use tensor_cores::lane_position;
pub use tensor_cores::{TensorCores, ones};
