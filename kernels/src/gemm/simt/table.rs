//! The tile sizes that are compiled, and how fast each is.

use ferrotile_device::{Arch, kernel};

use super::Portable;
use super::ring::{K, boxes};
use super::streamed::Streamed;
use super::tiny::{self, Tiny};
use crate::gemm::{Arithmetic, Entry, GemmArgs, GemmKernel, Major, Operands, Speed, TmaArgs};

const fn speed(sm_rate: f32, step_ns: f32, fixed_ns: f32) -> Option<Speed> {
    Some(Speed { sm_rate, step_ns, fixed_ns })
}

macro_rules! portable {
    ($m:literal x $n:literal x $k:literal, blocks: $blocks:literal, $speed:expr) => {{
        type Loop = Portable<$m, $n, $k>;
        GemmKernel {
            name: concat!("simt-", $m, "x", $n, "x", $k),
            tile: Loop::TILE,
            arithmetic: Arithmetic::F32,
            operands: Operands::Strided,
            speed: $speed,
            entry: Entry::Direct(kernel!(
                concat!("simt_", $m, "x", $n, "x", $k), Loop::gemm, GemmArgs,
                threads: Loop::THREADS, min_blocks: $blocks, shared_bytes: Loop::SHARED_BYTES,
            )),
        }
    }};
}

macro_rules! streamed {
    (
        $m:literal x $n:literal x $k:literal, sums: $rows:literal x $cols:literal,
        stages: $stages:literal, blocks: $blocks:literal, $speed:expr
    ) => {{
        type Loop = Streamed<$m, $n, $rows, $cols, { $k / K }, $stages>;
        GemmKernel {
            name: concat!("streamed-", $m, "x", $n, "x", $k),
            tile: Loop::TILE,
            arithmetic: Arithmetic::F32,
            operands: Operands::Aligned { a: Major::Either, b: Major::Either },
            speed: $speed,
            entry: Entry::Tma {
                kernel: kernel!(
                    concat!("streamed_", $m, "x", $n, "x", $k),
                    Loop::gemm::<{ Loop::PITCH }, { Loop::WRITERS }>, TmaArgs,
                    arch: Arch::Sm90a, threads: Loop::THREADS, min_blocks: $blocks,
                    shared_bytes: Loop::SHARED_BYTES, defers_wait: true,
                ),
                a: boxes($m),
                b: boxes($n),
            },
        }
    }};
}

macro_rules! tiny {
    ($type:ident, 4 x $n:literal x $k:literal, loaders: $loaders:literal, $speed:expr) => {{
        type Loop = Tiny<$n, $loaders, { $k * $n / $loaders }>;
        GemmKernel {
            name: concat!("tiny-4x", $n, "x", $k),
            tile: Loop::TILE,
            arithmetic: Arithmetic::$type,
            operands: Operands::Strided,
            speed: $speed,
            entry: Entry::Direct(kernel!(
                concat!("tiny_4x", $n, "x", $k, "_", stringify!($type)),
                Loop::gemm::<tiny::$type>, GemmArgs,
                threads: Loop::THREADS, min_blocks: 768 / Loop::THREADS,
                shared_bytes: Loop::SHARED_BYTES, defers_wait: true,
            )),
        }
    }};
}

const LONG_K: Option<Speed> = speed(35.0, 500.0, 250.0);
const MIDDLING_K: Option<Speed> = speed(40.0, 400.0, 300.0);
const SHORT_K: Option<Speed> = speed(40.0, 280.0, 200.0);

/// The kernels of this family.
pub static KERNELS: &[GemmKernel] = &[
    portable!(128 x 128 x 16, blocks: 1, speed(370.0, 1400.0, 2500.0)),
    portable!(64 x 64 x 8, blocks: 4, speed(325.0, 500.0, 2000.0)),
    streamed!(128 x 128 x 32, sums: 8 x 16, stages: 3, blocks: 2, speed(416.0, 2750.0, 2500.0)),
    streamed!(128 x 128 x 64, sums: 8 x 16, stages: 3, blocks: 1, speed(400.0, 3000.0, 2500.0)),
    streamed!(64 x 128 x 128, sums: 8 x 16, stages: 2, blocks: 1, speed(402.0, 2000.0, 2600.0)),
    streamed!(64 x 64 x 32, sums: 8 x 4, stages: 2, blocks: 5, speed(366.0, 850.0, 1160.0)),
    streamed!(32 x 32 x 32, sums: 4 x 4, stages: 2, blocks: 12, speed(230.0, 500.0, 390.0)),
    streamed!(16 x 32 x 256, sums: 4 x 4, stages: 2, blocks: 2, speed(265.0, 930.0, 620.0)),
    tiny!(F32, 4 x 2 x 1024, loaders: 256, LONG_K),
    tiny!(Tf32, 4 x 2 x 1024, loaders: 256, LONG_K),
    tiny!(Bf16, 4 x 2 x 1024, loaders: 256, LONG_K),
    tiny!(F16, 4 x 2 x 1024, loaders: 256, LONG_K),
    tiny!(F32, 4 x 16 x 64, loaders: 128, MIDDLING_K),
    tiny!(Tf32, 4 x 16 x 64, loaders: 128, MIDDLING_K),
    tiny!(Bf16, 4 x 16 x 64, loaders: 128, MIDDLING_K),
    tiny!(F16, 4 x 16 x 64, loaders: 128, MIDDLING_K),
    tiny!(F32, 4 x 32 x 16, loaders: 128, SHORT_K),
    tiny!(Tf32, 4 x 32 x 16, loaders: 128, SHORT_K),
    tiny!(Bf16, 4 x 32 x 16, loaders: 128, SHORT_K),
    tiny!(F16, 4 x 32 x 16, loaders: 128, SHORT_K),
];
