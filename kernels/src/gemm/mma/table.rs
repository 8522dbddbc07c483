//! The matmul kernel, the tile sizes that are compiled, and how fast each is.

use ferrotile_device::mma::{Bf16, F16, Operand, Tf32};
use ferrotile_device::{Arch, Shared, kernel, thread};

use super::{Block, Dense, Engine, TensorCores, Tiling, multiply_tile, rung};
use crate::gemm::{Arithmetic, Entry, GemmArgs, GemmKernel, Major, Matrix, Operands, Speed, Tile};

/// Leaves the tile's sums in shared memory. Each of the four layouts has a main loop of its own.
#[inline(always)]
fn multiply_any_layout<E: Engine>(args: &GemmArgs, tile: &Tile) {
    let element = E::BLOCK.element;
    // `matrix` has a row for each line.
    let source = |matrix: Matrix, lines, k_major| Dense::<true> {
        base: matrix.base.byte_add(matrix.index(tile.batch, 0, 0) * u64::from(element)),
        element,
        pitch: if k_major { matrix.row_stride } else { matrix.col_stride },
        end: if k_major { [lines, tile.k_end] } else { [tile.k_end, lines] },
        k_major,
    };
    let a = |k_major| source(args.a, args.shape.m, k_major);
    let b = |k_major| source(args.b.transposed(), args.shape.n, k_major);
    match (args.a.col_stride == 1, args.b.row_stride == 1) {
        (true, true) => multiply_tile::<E>(&a(true), &b(true), tile, false),
        (true, false) => multiply_tile::<E>(&a(true), &b(false), tile, false),
        (false, true) => multiply_tile::<E>(&a(false), &b(true), tile, false),
        (false, false) => multiply_tile::<E>(&a(false), &b(false), tile, false),
    }
}

/// A tile is given as rows by columns by *bytes* of k, which are the same in every format.
macro_rules! mma {
    ($format:ident, $m:literal x $n:literal x $bytes:literal, warps: $warps:expr,
        stages: $stages:literal, blocks: $blocks:literal, speed: $speed:expr) => {{
        enum Shape {}
        impl Tiling for Shape {
            const BLOCK: Block = BLOCK;
        }
        const BLOCK: Block = {
            let element = $format::FORMAT.bytes();
            Block { m: $m, n: $n, k: $bytes / element, element, warps: $warps, stages: $stages }
        };

        #[inline(always)]
        fn gemm(args: &GemmArgs) {
            // Each writing thread takes 16 sums at a time, and a small tile has too few for all.
            const WRITERS: u32 = if $m * $n < 16 * BLOCK.threads() { $m * $n / 16 } else { BLOCK.threads() };
            let tile = Tile::of_block::<$m, $n>(&args.shape);
            multiply_any_layout::<TensorCores<$format, Shape>>(args, &tile);
            let (corner, thread) = ([tile.output, tile.row, tile.col], thread::thread_idx_x());
            if thread < WRITERS {
                let sums = Shared::base();
                args.epilogue.store_tile::<$m, $n, { BLOCK.pitch() }, WRITERS>(sums, corner, thread);
            }
        }

        let [sm_rate, step_ns, fixed_ns] = $speed;
        GemmKernel {
            name: concat!("mma-", $m, "x", $n),
            tile: [$m, $n, BLOCK.k],
            arithmetic: Arithmetic::$format,
            operands: Operands::Aligned { a: Major::Either, b: Major::Either },
            speed: Some(Speed { sm_rate, step_ns, fixed_ns }),
            entry: Entry::Direct(kernel!(
                concat!("mma_", stringify!($format), "_", $m, "x", $n), gemm, GemmArgs,
                arch: Arch::Sm80, threads: BLOCK.threads(), min_blocks: $blocks,
                shared_bytes: BLOCK.shared_bytes(),
            )),
        }
    }};
}

macro_rules! in_each_format {
    ($({$($tile:tt)*} $half:expr, $tf32:expr;)*) => {
        &[
            rung::KERNEL,
            $(
                mma!(Bf16, $($tile)*, speed: $half),
                mma!(F16, $($tile)*, speed: $half),
                mma!(Tf32, $($tile)*, speed: $tf32),
            )*
        ]
    };
}

/// The kernels of this family. After each tile comes its [`Speed`] in 16 bits and in tf32.
pub static KERNELS: &[GemmKernel] = in_each_format! {
    { 128 x 128 x 128, warps: [2, 2, 1], stages: 3, blocks: 2 }
        [3450.0, 700.0, 750.0], [1450.0, 800.0, 1000.0];
    { 128 x 64 x 128, warps: [2, 2, 1], stages: 3, blocks: 3 }
        [2950.0, 450.0, 500.0], [1250.0, 500.0, 600.0];
    { 64 x 64 x 128, warps: [2, 2, 1], stages: 4, blocks: 3 }
        [2400.0, 300.0, 400.0], [1050.0, 320.0, 450.0];
    { 32 x 32 x 256, warps: [1, 1, 4], stages: 6, blocks: 2 }
        [1180.0, 215.0, 1150.0], [660.0, 155.0, 1430.0];
};
