//! The matrix product `C[m, n] = A[m, k] * B[k, n]`.
//!
//! Every kernel takes the same description of the problem and ends in the same [`Epilogue`].
//! They differ in their main loops:
//!
//! | Module | Main loop |
//! | --- | --- |
//! | `ladder` | one idea a rung, written to be read |
//! | `simt` | f32 multiply-adds on the ordinary cores |
//! | `mma` | `cp.async` and `mma.sync`, from Ampere on |
//! | `hopper` | TMA and `wgmma` |

mod args;
mod catalog;
mod epilogue;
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
#[cfg(feature = "basic")]
pub mod reduce;
#[cfg(any(feature = "simt", feature = "ladder"))]
pub mod simt;
pub mod split;

pub use args::{BAND_ROWS, GemmArgs, Matrix, PersistentArgs, Shape, Tile, TmaArgs};
pub use catalog::{Arithmetic, Entry, GemmKernel, Major, Operands, Speed, TmaBox};
pub use epilogue::Epilogue;
