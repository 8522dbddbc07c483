//! The tile sizes that are compiled.

use ferrotile_device::convert::{bf16_to_f32, f16_to_f32, round_to_tf32};
use ferrotile_device::{Arch, kernel};

use super::feed::K;
use super::streamed::Streamed;
use super::tiny::Tiny;
use super::{Portable, batched, copied};
use crate::gemm::{Arithmetic, Entry, GemmArgs, GemmKernel, Major, Operands, TmaArgs};

macro_rules! portable {
    ($m:literal x $n:literal x $k:literal, blocks: $blocks:literal) => {{
        type Loop = Portable<$m, $n, $k>;
        GemmKernel {
            name: concat!("simt-", $m, "x", $n, "x", $k),
            tile: Loop::TILE,
            arithmetic: Arithmetic::F32,
            operands: Operands::Strided,
            is_dispatched: true,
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
        stages: $stages:literal, blocks: $blocks:literal
    ) => {{
        type Loop = Streamed<$m, $n, $rows, $cols, { $k / K }, $stages>;
        GemmKernel {
            name: concat!("streamed-", $m, "x", $n, "x", $k),
            tile: Loop::TILE,
            arithmetic: Arithmetic::F32,
            operands: Operands::Aligned { a: Major::Either, b: Major::Either },
            is_dispatched: true,
            entry: Entry::Tma {
                kernel: kernel!(
                    concat!("streamed_", $m, "x", $n, "x", $k),
                    Loop::gemm::<{ Loop::PITCH }, { Loop::WRITERS }>, TmaArgs,
                    arch: Arch::Sm90a, threads: Loop::THREADS, min_blocks: $blocks,
                    shared_bytes: Loop::SHARED_BYTES, defers_wait: true,
                ),
                a: Loop::BOXES[0],
                b: Loop::BOXES[1],
            },
        }
    }};
}

macro_rules! tiny {
    ($type:ident, $value:expr, 4 x $n:literal x $k:literal, loaders: $loaders:literal) => {{
        type Loop = Tiny<$n, $loaders, { $k * $n / $loaders }>;
        GemmKernel {
            name: concat!("tiny-4x", $n, "x", $k),
            tile: Loop::TILE,
            arithmetic: Arithmetic::$type,
            operands: Operands::Strided,
            is_dispatched: true,
            entry: Entry::Direct(kernel!(
                concat!("tiny_4x", $n, "x", $k, "_", stringify!($type)),
                |args| Loop::gemm(args, $value), GemmArgs,
                threads: Loop::THREADS, min_blocks: 768 / Loop::THREADS,
                shared_bytes: Loop::SHARED_BYTES, defers_wait: true,
            )),
        }
    }};
}

macro_rules! batched {
    ($type:ident, $value:expr) => {
        GemmKernel {
            name: "batched-4x4x4",
            tile: [batched::SIDE as u32; 3],
            arithmetic: Arithmetic::$type,
            operands: Operands::Strided,
            is_dispatched: true,
            entry: Entry::PerThread(kernel!(
                concat!("batched_", stringify!($type)), |args| batched::gemm(args, $value), GemmArgs,
                threads: batched::THREADS, min_blocks: 4,
            )),
        }
    };
}

const COPIED: GemmKernel = GemmKernel {
    name: "copied-32x64x16",
    tile: copied::TILE,
    arithmetic: Arithmetic::F32,
    operands: Operands::Strided,
    is_dispatched: true,
    entry: Entry::Copied(kernel!(
        "copied_32x64x16", copied::gemm, GemmArgs,
        arch: Arch::Sm80, threads: copied::THREADS, min_blocks: 10,
        shared_bytes: copied::SHARED_BYTES, defers_wait: true,
    )),
};

/// Lists `$others`, and then each tiny tile and the batched one in every precision.
macro_rules! table {
    ([$($others:expr,)*] $({$($tile:tt)*})*) => {
        &[$($others,)* $(
            tiny!(F32, |x: f32| x, $($tile)*), tiny!(Tf32, round_to_tf32, $($tile)*),
            tiny!(Bf16, bf16_to_f32, $($tile)*), tiny!(F16, f16_to_f32, $($tile)*),
        )*
            batched!(F32, |x: f32| x), batched!(Tf32, round_to_tf32),
            batched!(Bf16, bf16_to_f32), batched!(F16, f16_to_f32),
        ]
    };
}

/// The kernels of this family.
pub static KERNELS: &[GemmKernel] = table! {
    [
        portable!(128 x 128 x 16, blocks: 1),
        portable!(64 x 64 x 8, blocks: 4),
        COPIED,
        streamed!(128 x 128 x 32, sums: 8 x 16, stages: 3, blocks: 2),
        streamed!(128 x 128 x 64, sums: 8 x 16, stages: 3, blocks: 1),
        streamed!(64 x 128 x 128, sums: 8 x 16, stages: 2, blocks: 1),
        streamed!(64 x 64 x 32, sums: 8 x 4, stages: 2, blocks: 5),
        streamed!(32 x 32 x 32, sums: 4 x 4, stages: 2, blocks: 12),
        streamed!(16 x 32 x 256, sums: 4 x 4, stages: 2, blocks: 2),
    ]
    { 4 x 2 x 1024, loaders: 256 }
    { 4 x 16 x 64, loaders: 128 }
    { 4 x 32 x 16, loaders: 128 }
};
