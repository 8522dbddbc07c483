//! Convolution on Hopper's persistent matmul, for any stride and window.
//!
//! TMA's im2col mode loads a box of the patch matrix straight from the images: 128 bytes of one
//! tap, for a run of pixels. So each tap counts as a whole number of such *planes*, and TMA fills
//! the last one up with zeros. Only the loads and the stores differ from the matmul's.

mod boxes;
mod correlate;
mod gradient;

pub use correlate::PersistentCorrelation;
use ferrotile_device::mma::{Bf16, F16, Tf32};
use ferrotile_tile::{Fragment, MainLoop, persistent};
pub use gradient::PersistentGradient;

use super::Implicit;
use crate::gemm::split::tf32x3::Tf32x3;

/// The columns that a thread stores at a time, and its sums in each of its two rows of them.
const CHUNK: u32 = 32;
type Chunk = [[f32; 8]; 2];

/// Visits the chunks of a tile that starts at column `first`, as far as `end`, each with its column.
#[inline(always)]
fn for_each_chunk<const R: usize>(
    sums: &Fragment<R>,
    [first, end]: [u32; 2],
    visit: impl Fn(u32, Chunk),
) {
    // The loop stays rolled. Registers cannot be indexed at run time, so tests pick them out.
    let (mut left, mut pick) = (first, 1u32);
    while left < end.min(first + 2 * R as u32) {
        let mut chunk = Chunk::default();
        for number in 0..R / 16 {
            if pick >> number & 1 != 0 {
                (0..16).for_each(|n| chunk[n / 8][n % 8] = sums[[n / 8, 8 * number + n % 8]]);
            }
        }
        visit(left, chunk);
        (left, pick) = (left + CHUNK, pick << 1);
    }
}

macro_rules! table {
    ($name:literal, $params:ty; $($($main:ident)+ => $tile:tt)*) => {
        &[$($(table!(@ $name, $params, $main, $tile),)+)*]
    };
    (@ $name:literal, $params:ty, $main:ident,
        { $m:literal x $n:literal, stages: $stages:literal, clocks: $clocks:literal }) => {
        Implicit {
            tile: [$m, $n, $main::K],
            arithmetic: $main::ARITHMETIC,
            step_clocks: $clocks,
            kernel: persistent!(
                concat!($name, "_", stringify!($main), "_", $m, "x", $n),
                $main, $params, $m x $n, stages: $stages
            ).kernel,
        }
    };
}

/// Tiles of pixels by output channels.
pub static CORRELATIONS: &[Implicit<PersistentCorrelation>] = table! {
    "conv_hopper", PersistentCorrelation;
    Bf16 F16 Tf32 => { 192 x 128, stages: 4, clocks: 850 }
    Bf16 F16 Tf32 => { 128 x 128, stages: 6, clocks: 600 }
    Bf16 F16 Tf32 => { 192 x 64, stages: 5, clocks: 600 }
    Tf32x3 => { 128 x 128, stages: 4, clocks: 1800 }
    Tf32x3 => { 192 x 64, stages: 4, clocks: 1400 }
    Tf32x3 => { 192 x 32, stages: 5, clocks: 800 }
};

/// Tiles of taps by output channels.
pub static GRADIENTS: &[Implicit<PersistentGradient>] = table! {
    "conv_hopper_dw", PersistentGradient;
    Bf16 F16 => { 192 x 128, stages: 4, clocks: 850 }
    Bf16 F16 => { 192 x 64, stages: 5, clocks: 600 }
    Tf32 => { 192 x 128, stages: 4, clocks: 1000 }
    Tf32 => { 192 x 64, stages: 5, clocks: 800 }
    Tf32x3 => { 128 x 128, stages: 4, clocks: 1800 }
    Tf32x3 => { 192 x 64, stages: 4, clocks: 1400 }
};
