//! Hopper's matmul for products of one wave of blocks.
//!
//! With one tile for each SM, the tile's size sets the time. So these come in fine steps, and
//! each also serves with the operands exchanged.

use ferrotile_device::mma::{Bf16, F16, Tf32};
use ferrotile_tile::{MainLoop, wave};

use crate::gemm::{Entry, GemmKernel, Operands};

macro_rules! row {
    ($main:ident { $m:literal x $n:literal, $($block:tt)* }) => {
        GemmKernel {
            name: concat!("wave-", $m, "x", $n),
            tile: [$m, $n, $main::K],
            arithmetic: $main::ARITHMETIC,
            operands: Operands::Aligned { a: $main::MAJORS[0], b: $main::MAJORS[1] },
            is_dispatched: true,
            entry: Entry::Wave(wave!(
                concat!("wave_", stringify!($main), "_", $m, "x", $n), $main, $m x $n, $($block)*
            )),
        }
    };
}

/// Lists each tile with each of its main loops.
macro_rules! table {
    ($($($main:ident)+ => $tile:tt)*) => { &[$($(row!($main $tile),)+)*] };
}

/// The kernels of this family.
#[rustfmt::skip]
pub static KERNELS: &[GemmKernel] = table! {
    Bf16 F16      => { 256 x 160, stages: 4, blocks: 1 }
    Bf16 F16      => { 192 x 160, stages: 4, blocks: 1 }
    Bf16 F16      => { 128 x 256, stages: 4, blocks: 1 }
    Bf16 F16      => { 128 x 208, stages: 4, blocks: 1 }
    Bf16 F16      => { 128 x 192, stages: 5, blocks: 1 }
    Bf16 F16 Tf32 => { 128 x 160, stages: 5, blocks: 1 }
    Bf16 F16      => { 128 x 144, stages: 5, blocks: 1 }
    Bf16 F16 Tf32 => { 128 x 128, stages: 7, blocks: 1 }
    Bf16 F16      => { 128 x 112, stages: 7, blocks: 1 }
    Bf16 F16 Tf32 => { 128 x 96, stages: 7, blocks: 1 }
    Bf16 F16 Tf32 => { 128 x 64, stages: 8, blocks: 1 }
    Bf16 F16      => { 64 x 160, stages: 7, blocks: 1 }
    Bf16 F16 Tf32 => { 64 x 128, stages: 8, blocks: 1 }
    Bf16 F16 Tf32 => { 64 x 96, stages: 9, blocks: 1 }
    Bf16 F16      => { 64 x 80, stages: 9, blocks: 1 }
    Bf16 F16 Tf32 => { 64 x 64, stages: 12, blocks: 1 }
    Bf16 F16 Tf32 => { 64 x 48, stages: 6, blocks: 2 }
    Bf16 F16 Tf32 => { 64 x 32, stages: 6, blocks: 2 }
    Bf16 F16 Tf32 => { 64 x 16, stages: 6, blocks: 2 }
};
