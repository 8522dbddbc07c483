//! Fast matrix products and neural-network layers on GPU kernels written in Rust.

pub mod data;
mod driver;
mod error;
pub mod nn;
pub mod ops;
pub mod optim;
mod runtime;
mod tensor;
pub mod train;

pub use error::*;
pub use ops::Precision;
pub use runtime::*;
pub use tensor::*;
