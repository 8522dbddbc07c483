//! Hopper's matmul: TMA fills a ring of stages, and `wgmma` empties it.
//!
//! Read `rung` first. `persistent` is the same idea at full speed, put together from a
//! `schedule`, a `main_loop` and a `store`.

mod main_loop;
mod operand;
mod persistent;
mod ring;
mod rung;
mod schedule;
mod store;
mod turns;

use ferrotile_device::mma::{Bf16, F16, Tf32};
use ferrotile_device::{Arch, kernel};
use main_loop::{MainLoop, Split};
pub use operand::boxes;
pub use store::output_box;

use super::{Arithmetic, Entry, GemmKernel, Major, Operands, PersistentArgs, Speed, TmaArgs};

macro_rules! rung {
    ($m:literal x $n:literal) => {
        GemmKernel {
            name: concat!("wgmma-", $m, "x", $n),
            tile: [$m, $n, rung::K],
            arithmetic: Arithmetic::Bf16,
            operands: Operands::Aligned { a: Major::Either, b: Major::Either },
            speed: None,
            entry: Entry::Tma {
                kernel: kernel!(
                    concat!("wgmma_", $m, "x", $n), rung::gemm::<$m, $n, { $n / 2 }>, TmaArgs,
                    arch: Arch::Sm90a, threads: rung::threads($m),
                    shared_bytes: rung::shared_bytes($m, $n),
                ),
                a: boxes($m, 2, 1),
                b: boxes($n, 2, 1),
            },
        }
    };
}

/// One persistent kernel: its main loop, tile, stages, teams, blocks an SM, and [`Speed`].
macro_rules! hopper {
    ($main:ident, $m:literal x $n:literal $($suffix:ident)?, $stages:literal, $teams:literal,
     $blocks:literal, [$rate:literal, $step:literal, $fixed:literal]) => {
        GemmKernel {
            name: concat!("hopper-", $m, "x", $n $(, "-", stringify!($suffix))?),
            tile: [$m, $n, $main::K],
            arithmetic: $main::ARITHMETIC,
            operands: match $main::OPERANDS {
                // A tile narrower than a panel has no mn-major form.
                Operands::Aligned { a, .. } if $n < 64 => Operands::Aligned { a, b: Major::K },
                operands => operands,
            },
            speed: Some(Speed { sm_rate: $rate as f32, step_ns: $step as f32, fixed_ns: $fixed as f32 }),
            entry: Entry::Persistent(kernel!(
                concat!("hopper_", stringify!($main), "_", $m, "x", $n $(, "_", stringify!($suffix))?),
                persistent::gemm::<$main, $m, $n, { $n / 2 }, $stages, $teams>, PersistentArgs,
                arch: Arch::Sm90a, threads: persistent::threads($m * $teams), min_blocks: $blocks,
                shared_bytes: persistent::shared_bytes($m, $n, $stages, $teams), defers_wait: true,
            )),
        }
    };
}

/// The kernels of this family.
#[rustfmt::skip]
pub static KERNELS: &[GemmKernel] = &[
    rung!(128 x 128),
    rung!(128 x 192),
    hopper!(Bf16, 128 x 256, 4, 1, 1, [6400, 200, 1000]),
    hopper!(Bf16, 192 x 192, 3, 1, 1, [6300, 200, 1100]),
    hopper!(Bf16, 128 x 192, 4, 1, 1, [6300, 200, 800]),
    hopper!(Bf16, 128 x 128, 6, 1, 1, [5700, 200, 600]),
    hopper!(Bf16, 128 x 64, 8, 1, 1, [4500, 200, 400]),
    hopper!(Bf16, 64 x 128, 8, 1, 1, [4500, 200, 500]),
    hopper!(Bf16, 64 x 128 shallow, 4, 1, 2, [4500, 200, 500]),
    hopper!(Bf16, 64 x 64, 4, 1, 2, [3300, 200, 350]),
    hopper!(Bf16, 64 x 256 pingpong, 4, 2, 1, [5600, 200, 300]),
    hopper!(Bf16, 64 x 128 pingpong, 8, 2, 1, [4500, 200, 300]),
    hopper!(F16, 128 x 256, 4, 1, 1, [6400, 200, 1000]),
    hopper!(F16, 192 x 192, 3, 1, 1, [6300, 200, 1100]),
    hopper!(F16, 128 x 192, 4, 1, 1, [6300, 200, 800]),
    hopper!(F16, 128 x 128, 6, 1, 1, [5700, 200, 600]),
    hopper!(F16, 128 x 64, 8, 1, 1, [4500, 200, 400]),
    hopper!(F16, 64 x 128, 8, 1, 1, [4500, 200, 500]),
    hopper!(F16, 64 x 64, 4, 1, 2, [3300, 200, 350]),
    hopper!(Tf32, 128 x 256, 4, 1, 1, [3200, 200, 2000]),
    hopper!(Tf32, 128 x 192, 4, 1, 1, [3150, 200, 1600]),
    hopper!(Tf32, 128 x 128, 6, 1, 1, [2850, 200, 1200]),
    hopper!(Tf32, 128 x 64, 8, 1, 1, [2250, 200, 800]),
    hopper!(Tf32, 64 x 128, 8, 1, 1, [2250, 200, 1000]),
    hopper!(Tf32, 64 x 128 shallow, 4, 1, 2, [2250, 200, 1000]),
    hopper!(Tf32, 64 x 64, 4, 1, 2, [1650, 200, 700]),
    hopper!(Tf32, 64 x 256 pingpong, 4, 2, 1, [2800, 200, 600]),
    hopper!(Tf32, 64 x 128 pingpong, 8, 2, 1, [2250, 200, 600]),
    hopper!(Split, 128 x 192, 4, 1, 1, [2000, 200, 2000]),
    hopper!(Split, 128 x 128, 6, 1, 1, [1950, 200, 1500]),
    hopper!(Split, 64 x 128, 8, 1, 1, [1500, 200, 1200]),
];
