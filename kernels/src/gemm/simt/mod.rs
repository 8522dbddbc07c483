//! Matmul by f32 multiply-adds on the ordinary cores.
//!
//! | Main loop | For |
//! | --- | --- |
//! | [`Portable`] | any card and any strides; the ladder's upper rungs are made of its parts |
//! | `streamed` | Hopper, where TMA does the loading |
//! | `copied` | narrow products of operands that TMA cannot read, where `cp.async` does the loading |
//! | `tiny` | products so small that only latency matters, in every precision |
//! | `batched` | many matrices of a few rows and columns, in every precision |

#[cfg(feature = "simt")]
mod batched;
#[cfg(feature = "simt")]
mod copied;
#[cfg(feature = "simt")]
mod feed;
#[cfg(feature = "simt")]
pub mod nested;
mod operand;
mod portable;
#[cfg(feature = "simt")]
mod spread;
mod stage;
#[cfg(feature = "simt")]
mod streamed;
mod sums;
#[cfg(feature = "simt")]
mod table;
#[cfg(feature = "simt")]
mod tiny;

#[cfg(feature = "simt")]
pub(crate) use feed::Extras;
pub use operand::{Runs, Share, Strided};
pub use portable::Portable;
pub use stage::{InFlight, Stage};
#[cfg(feature = "simt")]
pub(crate) use streamed::Streamed;
pub use sums::{Fragments, Sums};
#[cfg(feature = "simt")]
pub use table::KERNELS;

/// A main loop for large products that leaves registers to spare, for other kernels to wrap.
pub type General = Portable<128, 128, 8>;
