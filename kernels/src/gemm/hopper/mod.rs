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

macro_rules! hopper {
    ($main:ident, $m:literal x $n:literal, $stages:literal stages, $rate:literal, $fixed:literal) => {
        GemmKernel {
            name: concat!("hopper-", $m, "x", $n),
            tile: [$m, $n, $main::K],
            arithmetic: $main::ARITHMETIC,
            operands: match $main::OPERANDS {
                // A tile narrower than a panel has no mn-major form.
                Operands::Aligned { a, .. } if $n < 64 => Operands::Aligned { a, b: Major::K },
                operands => operands,
            },
            speed: Some(Speed {
                sm_rate: $rate,
                step_ns: (2 * $m * $n * $main::K) as f32 / $rate,
                fixed_ns: $fixed,
            }),
            entry: Entry::Persistent(kernel!(
                concat!("hopper_", stringify!($main), "_", $m, "x", $n),
                persistent::gemm::<$main, $m, $n, { $n / 2 }, $stages>, PersistentArgs,
                arch: Arch::Sm90a, threads: persistent::threads($m), defers_wait: true,
                shared_bytes: persistent::shared_bytes($m, $n, $stages),
            )),
        }
    };
}

/// The kernels of this family. The last two numbers of a line are its [`Speed`].
pub static KERNELS: &[GemmKernel] = &[
    rung!(128 x 128),
    rung!(128 x 192),
    hopper!(Bf16, 128 x 256, 4 stages, 6400.0, 1000.0),
    hopper!(Bf16, 192 x 192, 3 stages, 6300.0, 1100.0),
    hopper!(Bf16, 128 x 192, 4 stages, 6200.0, 800.0),
    hopper!(Bf16, 128 x 128, 6 stages, 5700.0, 600.0),
    hopper!(Bf16, 128 x 64, 8 stages, 4500.0, 400.0),
    hopper!(Bf16, 64 x 128, 8 stages, 4500.0, 500.0),
    hopper!(Bf16, 64 x 64, 6 stages, 3300.0, 350.0),
    hopper!(Bf16, 64 x 32, 16 stages, 2200.0, 300.0),
    hopper!(F16, 128 x 256, 4 stages, 6400.0, 1000.0),
    hopper!(F16, 192 x 192, 3 stages, 6300.0, 1100.0),
    hopper!(F16, 128 x 192, 4 stages, 6200.0, 800.0),
    hopper!(F16, 128 x 128, 6 stages, 5700.0, 600.0),
    hopper!(F16, 128 x 64, 8 stages, 4500.0, 400.0),
    hopper!(F16, 64 x 128, 8 stages, 4500.0, 500.0),
    hopper!(F16, 64 x 64, 6 stages, 3300.0, 350.0),
    hopper!(F16, 64 x 32, 16 stages, 2200.0, 300.0),
    hopper!(Tf32, 128 x 256, 4 stages, 3200.0, 1700.0),
    hopper!(Tf32, 192 x 192, 3 stages, 3150.0, 1900.0),
    hopper!(Tf32, 128 x 192, 4 stages, 3100.0, 1300.0),
    hopper!(Tf32, 128 x 128, 6 stages, 2850.0, 900.0),
    hopper!(Tf32, 128 x 64, 8 stages, 2250.0, 550.0),
    hopper!(Tf32, 64 x 128, 8 stages, 2250.0, 650.0),
    hopper!(Tf32, 64 x 64, 6 stages, 1650.0, 450.0),
    hopper!(Tf32, 64 x 32, 16 stages, 1100.0, 350.0),
    hopper!(Split, 128 x 192, 4 stages, 2000.0, 2000.0),
    hopper!(Split, 128 x 128, 6 stages, 1850.0, 1500.0),
    hopper!(Split, 64 x 128, 8 stages, 1500.0, 1200.0),
];
