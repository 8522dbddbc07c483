//! The top rung of the ladder: TMA loads the tiles, and `wgmma` multiplies them in shared memory.
//!
//! No thread touches an operand. One starts the copies, a few stages ahead, and each warpgroup
//! asks the tensor cores for 64 rows of the product. Both units then run by themselves.

use ferrotile_device::mma::Bf16;
use ferrotile_device::tma::{self, Tensor};
use ferrotile_device::{Shared, thread, warp, wgmma};
use ferrotile_tile::main_loop::Pipeline;
use ferrotile_tile::shared::ROW_BYTES;
use ferrotile_tile::{Fragment, Ring, Sums, Tile, WarpTile, store};

use crate::gemm::TmaArgs;

/// The steps of k in a stage.
pub const K: u32 = ROW_BYTES / 2;
const STAGES: u32 = 4;

/// A warpgroup for each 64 rows, and one more warp to load.
pub const fn threads(m: u32) -> u32 {
    m / 64 * wgmma::THREADS + warp::SIZE
}

/// The stages, the epilogue's buffers and the barriers.
pub const fn shared_bytes(m: u32, n: u32) -> u32 {
    STAGES * ((m + n) * ROW_BYTES + Ring::BARRIER_BYTES) + store::buffer_bytes(m)
}

/// One `M` by `N` tile a block. A thread holds `R = N / 2` sums.
#[inline(always)]
pub fn gemm<const M: u32, const N: u32, const R: usize>(args: &TmaArgs) {
    let (gemm, tile) = (&args.gemm, Tile::of_block::<M, N>(&args.gemm.shape));
    let (steps, k_major) = (tile.k_start / K..tile.k_end.div_ceil(K), gemm.k_major());
    let (warp, consumer_warps) = (warp::shuffle(thread::thread_idx_x() / warp::SIZE, 0), M / 16);

    let buffers = Shared::base().add(STAGES * (M + N) * ROW_BYTES);
    let barriers = buffers.add(store::buffer_bytes(M));
    let ring = Ring::new(Shared::base(), barriers, STAGES, (M + N) * ROW_BYTES);
    if thread::thread_idx_x() < STAGES {
        ring.init(thread::thread_idx_x(), consumer_warps);
        tma::fence_shared();
    }
    thread::sync_threads();

    if warp < consumer_warps {
        let from = Pipeline::new(ring.consumer(1), warp, M, k_major);
        // Each layout is a different instruction.
        let sums = match k_major {
            [true, true] => multiply::<R, false, false>(from, steps.len()),
            [true, false] => multiply::<R, false, true>(from, steps.len()),
            [false, true] => multiply::<R, true, false>(from, steps.len()),
            [false, false] => multiply::<R, true, true>(from, steps.len()),
        };
        WarpTile::new(sums, buffers, gemm, &tile, warp).store(&gemm.epilogue);
    } else if warp::lane() == 0 {
        let mut ring = ring.producer();
        for step in steps {
            let stage = ring.acquire();
            stage.expect((M + N) * ROW_BYTES);
            for side in 0..2 {
                let (of, top, rows) = [(gemm.a, tile.row, M), (gemm.b, tile.col, N)][side];
                let (from, k) = (Tensor::new(args, &args.operands[side]), step * K);
                // A k-major tile is one box, and any other is a box for each panel.
                for panel in 0..if k_major[side] { 1 } else { rows / K } {
                    let [x, y] = if k_major[side] { [k, top] } else { [top + panel * K, k] };
                    let corner = [x as i32, y as i32, of.stored(tile.batch) as i32];
                    stage.load(from, corner, (side as u32 * M + panel * K) * ROW_BYTES);
                }
            }
        }
    }
}

#[inline(always)]
fn multiply<const R: usize, const A_MN: bool, const B_MN: bool>(
    mut from: Pipeline,
    steps: usize,
) -> Fragment<R> {
    let mut sums = Sums::default();
    for _ in 0..steps {
        let stage = from.ring.wait();
        let (a, b) = from.operands::<Bf16, A_MN, B_MN>(&stage, 2 * R);
        sums.start_stage(&a, &b, true);
        sums.wait::<0>();
        from.ring.release(stage);
    }
    sums.fragment()
}
