//! Matmul by f32 multiply-adds on the ordinary cores.

mod operand;
mod portable;
mod stage;
mod sums;
#[cfg(feature = "simt")]
mod table;
#[cfg(feature = "simt")]
mod tiny;

pub use operand::{Operand, Runs, Share, Strided};
pub use portable::Portable;
pub use stage::{InFlight, Stage};
pub use sums::{Fragments, Sums};
#[cfg(feature = "simt")]
pub use table::KERNELS;

/// The main loop for large products on any card. Two of its blocks fit an SM.
pub type General = Portable<128, 128, 8>;
