//! Operators: each checks its arguments and enqueues work on a stream.

mod add;
mod conv;
mod gemm;
mod layers;

pub use add::*;
pub use conv::*;
pub use gemm::*;
pub use layers::*;
