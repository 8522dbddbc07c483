//! The matrix product `C[m, n] = A[m, k] * B[k, n]`.
//!
//! Every kernel takes the same description of the problem and ends in the same [`StandardEpilogue`].
//! They differ in their main loops:
//!
//! | Module | Main loop |
//! | --- | --- |
//! | `ladder` | one idea a rung, written to be read |
//! | `simt` | f32 multiply-adds on the ordinary cores |
//! | `mma` | `cp.async` and `mma.sync`, from Ampere on |
//! | `short` | `mma.sync` straight from global memory, for products of a microsecond |
//! | `hopper` | TMA and `wgmma` |

mod catalog;
#[cfg(feature = "hopper")]
pub mod extended;
pub mod fp8;
pub mod fused;
pub mod grouped;
#[cfg(feature = "hopper")]
pub mod hopper;
#[cfg(feature = "ladder")]
pub mod ladder;
#[cfg(any(feature = "mma", feature = "conv"))]
pub mod mma;
#[cfg(feature = "basic")]
pub mod pack;
#[cfg(feature = "basic")]
pub mod patch;
mod places;
#[cfg(feature = "basic")]
pub mod reduce;
#[cfg(feature = "mma")]
pub mod short;
#[cfg(any(feature = "simt", feature = "ladder"))]
pub mod simt;
pub mod split;

pub use catalog::{Entry, GemmKernel, Operands, TmaArgs};
pub use ferrotile_tile::main_loop::{Arithmetic, Major};
pub use ferrotile_tile::shared::TmaBox;
pub use ferrotile_tile::{Divisor, GemmArgs, Matrix, Shape, StandardEpilogue, Tile};
pub use places::{Places, Steps};
