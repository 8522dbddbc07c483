//! Hopper's matmul: TMA fills a ring of stages, and `wgmma` empties it.
//!
//! Read `rung` first. `persistent` is the same idea at full speed, put together from a
//! `schedule`, a `loader`, a `main_loop` and a `store` or `send`.

mod loader;
mod main_loop;
mod operand;
mod persistent;
mod ring;
mod rung;
mod schedule;
mod send;
mod store;
mod turns;

use ferrotile_device::mma::{Bf16, F16, Tf32};
use ferrotile_device::{Arch, kernel};
pub use loader::share;
use main_loop::{MainLoop, Split};
pub use operand::boxes;
pub use send::output_box;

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
                a: boxes($m, 2),
                b: boxes($n, 2),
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
            operands: $main::OPERANDS,
            speed: Some(Speed { sm_rate: $rate as f32, step_ns: $step as f32, fixed_ns: $fixed as f32 }),
            entry: Entry::Persistent { teams: $teams, kernel: kernel!(
                concat!("hopper_", stringify!($main), "_", $m, "x", $n $(, "_", stringify!($suffix))?),
                persistent::gemm::<$main, $m, $n, { $n / 2 }, $stages, $teams>, PersistentArgs,
                arch: Arch::Sm90a, threads: persistent::threads($m * $teams), min_blocks: $blocks,
                shared_bytes: persistent::shared_bytes($m, $n, $stages, $teams), defers_wait: true,
            ) },
        }
    };
}

/// Lists the rungs and then the persistent kernels, each of the first block in both 16-bit formats.
macro_rules! table {
    ([$($rung:expr),*] $({$($tile:tt)*})* [$($other:expr,)*]) => {
        &[$($rung,)* $(hopper!(Bf16, $($tile)*),)* $(hopper!(F16, $($tile)*),)* $($other,)*]
    };
}

/// The kernels of this family.
#[rustfmt::skip]
pub static KERNELS: &[GemmKernel] = table! {
    [rung!(128 x 128), rung!(128 x 192)]
    { 128 x 256, 4, 1, 1, [7040, 200, 850] }
    { 128 x 224, 4, 1, 1, [6760, 200, 950] }
    { 128 x 192, 4, 1, 1, [7230, 200, 520] }
    { 128 x 160, 5, 1, 1, [6470, 205, 760] }
    { 192 x 96, 4, 1, 1, [5920, 220, 470] }
    { 128 x 128, 6, 1, 1, [6500, 190, 450] }
    { 128 x 64, 8, 1, 1, [5720, 210, 420] }
    { 64 x 128, 8, 1, 1, [5670, 165, 400] }
    { 64 x 128 shallow, 4, 1, 2, [5740, 70, 200] }
    { 64 x 96, 8, 1, 1, [4970, 160, 420] }
    { 64 x 64 deep, 12, 1, 1, [4420, 90, 530] }
    { 64 x 64, 4, 1, 2, [3150, 55, 80] }
    { 64 x 32, 8, 1, 2, [2280, 50, 310] }
    { 64 x 256 pingpong, 4, 2, 1, [7180, 170, 650] }
    [
        hopper!(Tf32, 128 x 256, 4, 1, 1, [3470, 200, 1130]),
        hopper!(Tf32, 128 x 224, 4, 1, 1, [3430, 205, 940]),
        hopper!(Tf32, 128 x 192, 4, 1, 1, [3520, 205, 530]),
        hopper!(Tf32, 128 x 160, 5, 1, 1, [3440, 200, 670]),
        hopper!(Tf32, 128 x 128, 6, 1, 1, [3060, 195, 500]),
        hopper!(Tf32, 128 x 64, 8, 1, 1, [2840, 260, 440]),
        hopper!(Tf32, 64 x 128, 8, 1, 1, [2760, 190, 440]),
        hopper!(Tf32, 64 x 128 shallow, 4, 1, 2, [2520, 70, 260]),
        hopper!(Tf32, 64 x 96, 8, 1, 1, [2480, 165, 330]),
        hopper!(Tf32, 64 x 64, 4, 1, 2, [1540, 60, 150]),
        hopper!(Tf32, 64 x 32, 8, 1, 2, [930, 60, 160]),
        hopper!(Tf32, 64 x 256 pingpong, 4, 2, 1, [3580, 175, 810]),
        hopper!(Split, 128 x 192, 4, 1, 1, [2150, 200, 3000]),
        hopper!(Split, 128 x 128, 6, 1, 1, [2100, 200, 2200]),
        hopper!(Split, 64 x 128, 8, 1, 1, [1800, 200, 1550]),
    ]
};
