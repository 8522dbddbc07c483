//! Hopper's matmul: TMA fills a ring of stages, and `wgmma` empties it.
//!
//! Read `rung` first. The others are the same idea at full speed: `ferrotile-tile`'s persistent
//! skeleton here, and its skeleton for one tile a block in [`wave`].

mod rung;
pub mod wave;

use ferrotile_device::mma::{Bf16, F16, Tf32};
use ferrotile_device::{Arch, kernel};
use ferrotile_tile::shared::boxes;
use ferrotile_tile::{MainLoop, Product, StreamK, persistent};

use super::split::tf32x3::Tf32x3;
use super::split::{Split, SplitProduct};
use super::{Arithmetic, Entry, GemmKernel, Major, Operands, TmaArgs};

macro_rules! rung {
    ($m:literal x $n:literal) => {
        GemmKernel {
            name: concat!("wgmma-", $m, "x", $n),
            tile: [$m, $n, rung::K],
            arithmetic: Arithmetic::Bf16,
            operands: Operands::Aligned { a: Major::Either, b: Major::Either },
            is_dispatched: false,
            entry: Entry::Tma {
                kernel: kernel!(
                    concat!("wgmma_", $m, "x", $n), rung::gemm::<$m, $n, { $n / 2 }>, TmaArgs,
                    arch: Arch::Sm90a, threads: rung::threads($m),
                    shared_bytes: rung::shared_bytes($m, $n),
                ),
                a: boxes($m, 2),
                b: boxes($n, 2),
            },
        }
    };
}

macro_rules! hopper {
    (Split, $($rest:tt)*) => { hopper!(@ "hopper", Split, SplitProduct, Split, $($rest)*) };
    (Tf32x3, $($rest:tt)*) => { hopper!(@ "tf32x3", Tf32x3, Product, Tf32x3, $($rest)*) };
    ($main:ident, streamk $($rest:tt)*) => { hopper!(@ "streamk", StreamK, StreamK, $main, $($rest)*) };
    ($main:ident, $($rest:tt)*) => { hopper!(@ "hopper", Persistent, Product, $main, $($rest)*) };
    (@ $family:literal, $entry:ident, $params:ty, $main:ident, $m:literal x $n:literal $($suffix:ident)?, $($tiling:tt)*) => {
        GemmKernel {
            name: concat!($family, "-", $m, "x", $n $(, "-", stringify!($suffix))?),
            tile: [$m, $n, $main::K],
            arithmetic: $main::ARITHMETIC,
            operands: Operands::Aligned { a: $main::MAJORS[0], b: $main::MAJORS[1] },
            is_dispatched: true,
            entry: Entry::$entry(persistent!(
                concat!($family, "_", stringify!($main), "_", $m, "x", $n $(, "_", stringify!($suffix))?),
                $main, $params, $m x $n, $($tiling)*
            )),
        }
    };
}

/// Lists the rungs, and then each tile with each of its main loops.
macro_rules! table {
    (@ $main:ident { $($tile:tt)* }) => { hopper!($main, $($tile)*) };
    ([$($rung:expr),*] $($($main:ident)+ => $tile:tt)*) => { &[$($rung,)* $($(table!(@ $main $tile),)+)*] };
}

/// The kernels of this family.
#[rustfmt::skip]
pub static KERNELS: &[GemmKernel] = table! {
    [rung!(128 x 128), rung!(128 x 192)]
    Bf16 F16 Tf32       => { 128 x 256, stages: 4 }
    Bf16 F16 Tf32       => { 128 x 224, stages: 4, exchanges: true }
    Bf16 F16 Tf32       => { 128 x 192, stages: 4, exchanges: true }
    Split               => { 128 x 192, stages: 4 }
    Bf16 F16 Tf32       => { 128 x 160, stages: 5, exchanges: true }
    Bf16 F16            => { 192 x 192, stages: 3 }
    Bf16 F16            => { 192 x 96, stages: 4 }
    Bf16 F16 Tf32 Split => { 128 x 128, stages: 6 }
    Tf32                => { 128 x 96, stages: 6, exchanges: true }
    Bf16 F16 Tf32       => { 128 x 64, stages: 8 }
    Bf16 F16 Tf32 Split => { 64 x 128, stages: 8 }
    Bf16 F16 Tf32       => { 64 x 128 shallow, stages: 4, blocks: 2 }
    Bf16 F16 Tf32       => { 64 x 96, stages: 8, exchanges: true }
    Bf16 F16            => { 64 x 64 deep, stages: 12 }
    Bf16 F16 Tf32       => { 64 x 64, stages: 4, blocks: 2 }
    Bf16 F16 Tf32       => { 64 x 32, stages: 8, blocks: 2, exchanges: true }
    Bf16 F16 Tf32       => { 64 x 256 pingpong, stages: 4, pingpong: true }
    Bf16 F16            => { streamk 128 x 256, stages: 4 }
    Tf32                => { streamk 128 x 192, stages: 4 }
    Bf16 F16            => { streamk 128 x 128, stages: 6 }
    Tf32x3              => { 128 x 128, stages: 4, exchanges: true }
    Tf32x3              => { 128 x 64, stages: 6, exchanges: true }
    Tf32x3              => { 192 x 64, stages: 4, exchanges: true }
};
