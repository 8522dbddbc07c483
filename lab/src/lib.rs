//! The host side of the lab, which `docs/lab.md` walks through. Only `exercise.rs` is left to write.

pub mod exercise;
mod launch;
mod layer;
pub mod solution;

#[cfg(not(feature = "solution"))]
use {exercise as answers, lab_kernels::EXERCISE as KERNELS};
#[cfg(feature = "solution")]
use {lab_kernels::SOLUTION as KERNELS, solution as answers};

pub use launch::{im2col, matmul};
pub use layer::{Linear, classifier};
