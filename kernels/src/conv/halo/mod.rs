//! Hopper's convolution at stride 1, which loads each pixel once rather than once a tap.
//!
//! TMA brings a *band* of an image into shared memory together with its halo, a row of 128 bytes
//! for each pixel, and fills the padding with zeros. Number the outputs by the width of that box,
//! gaps and all, and the operand of every tap is the same run of rows from a different start:
//!
//! ```text
//!   box   0  1  2  3  4     outputs   0  1  2  .  .     tap (0, 0) reads rows 0, 1, 2, ...
//!         5  6  7  8  9               5  6  7  .  .     tap (0, 1) reads rows 1, 2, 3, ...
//!        10 11 12 13 14                                 tap (1, 0) reads rows 5, 6, 7, ...
//!        15 16 17 18 19
//! ```
//!
//! `wgmma` can start at any row, because the swizzle follows the address. The gaps are computed
//! and thrown away.

mod bands;
mod correlate;
mod exact;
mod gradient;
mod writer;

pub use bands::{Bands, PIXEL_BYTES, STAGING_BYTES};
pub use correlate::{HaloCorrelationArgs, MOST_LINES, PART, filter_box};
pub use exact::Operands;
use ferrotile_device::mma::{Bf16, F16, Tf32};
use ferrotile_device::{Arch, kernel};
pub use gradient::{HaloGradientArgs, OUTPUTS, SLOTS};

use super::Implicit;
use crate::gemm::Arithmetic;

macro_rules! halo {
    ($format:ident, $n:literal x $k:literal, $clocks:literal) => {
        halo!(@ concat!("conv_halo_", stringify!($format), "_", $n), correlate, HaloCorrelationArgs,
            correlate::correlate::<$format, { $n / 2 }, { $n / 16 }, { $n / 8 }>, $format, [PART, $n, $k], $clocks)
    };
    ($format:ident, $slots:ty, $channels:literal x $k:literal, $clocks:literal) => {
        halo!(@ concat!("conv_halo_dw_", stringify!($format)), gradient, HaloGradientArgs,
            gradient::weight_gradient::<$slots>, $format, [OUTPUTS, $channels, $k], $clocks)
    };
    (@ $name:expr, $module:ident, $args:ty, $body:expr, $format:ident, $tile:expr, $clocks:literal) => {
        Implicit {
            tile: $tile,
            arithmetic: Arithmetic::$format,
            step_clocks: $clocks,
            kernel: kernel!(
                $name, $body, $args, arch: Arch::Sm90a, threads: $module::THREADS,
                shared_bytes: bands::SHARED_BYTES, defers_wait: true,
            ),
        }
    };
}

/// Tiles of pixels by output channels by the channels of one tap.
pub static CORRELATIONS: &[Implicit<HaloCorrelationArgs>] = &[
    halo!(Bf16, 64 x 64, 175),
    halo!(Bf16, 32 x 64, 125),
    halo!(F16, 64 x 64, 175),
    halo!(F16, 32 x 64, 125),
    halo!(Tf32, 64 x 32, 175),
    halo!(Tf32, 32 x 32, 125),
];

/// Tiles of output channels by the input channels of each of [`SLOTS`] taps, by pixels.
pub static GRADIENTS: &[Implicit<HaloGradientArgs>] = &[
    halo!(Bf16, gradient::InPlace<Bf16>, 64 x 16, 340),
    halo!(F16, gradient::InPlace<F16>, 64 x 16, 340),
    halo!(Tf32, gradient::Transposing, 32 x 32, 850),
];
