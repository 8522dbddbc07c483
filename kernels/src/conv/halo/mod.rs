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
mod gradient;
mod writer;

pub use bands::{Bands, PIXEL_BYTES, STAGING_BYTES};
pub use correlate::{HaloCorrelationArgs, MOST_LINES, PART, filter_box};
use ferrotile_device::mma::{Bf16, F16, Tf32};
use ferrotile_device::{Arch, kernel};
pub use gradient::{HaloGradientArgs, OUTPUTS, SLOTS};

use super::Implicit;
use crate::gemm::Arithmetic;

macro_rules! halo {
    ($name:expr, $body:expr, $args:ty, $format:ident, $tile:expr, $threads:expr, $clocks:literal) => {
        Implicit {
            tile: $tile,
            arithmetic: Arithmetic::$format,
            step_clocks: $clocks,
            kernel: kernel!(
                $name, $body, $args,
                arch: Arch::Sm90a, threads: $threads, shared_bytes: bands::SHARED_BYTES,
                defers_wait: true,
            ),
        }
    };
}

macro_rules! correlation {
    ($format:ident, $n:literal x $k:literal, $clocks:literal) => {
        halo!(
            concat!("conv_halo_", stringify!($format), "_", $n),
            correlate::correlate::<$format, { $n / 2 }, { $n / 16 }>,
            HaloCorrelationArgs,
            $format,
            [PART, $n, $k],
            correlate::THREADS,
            $clocks
        )
    };
}

macro_rules! gradient {
    ($format:ident, $sums:ty, $channels:literal x $k:literal, $clocks:literal) => {
        halo!(
            concat!("conv_halo_dw_", stringify!($format)),
            gradient::weight_gradient::<$sums>,
            HaloGradientArgs,
            $format,
            [OUTPUTS, $channels, $k],
            gradient::THREADS,
            $clocks
        )
    };
}

/// Tiles of pixels by output channels by the channels of one tap.
pub static CORRELATIONS: &[Implicit<HaloCorrelationArgs>] = &[
    correlation!(Bf16, 64 x 64, 175),
    correlation!(Bf16, 32 x 64, 125),
    correlation!(F16, 64 x 64, 175),
    correlation!(F16, 32 x 64, 125),
    correlation!(Tf32, 64 x 32, 175),
    correlation!(Tf32, 32 x 32, 125),
];

/// Tiles of output channels by the input channels of each of [`SLOTS`] taps, by pixels.
pub static GRADIENTS: &[Implicit<HaloGradientArgs>] = &[
    gradient!(Bf16, gradient::InPlace<Bf16>, 64 x 16, 340),
    gradient!(F16, gradient::InPlace<F16>, 64 x 16, 340),
    gradient!(Tf32, gradient::Transposing, 32 x 32, 850),
];
