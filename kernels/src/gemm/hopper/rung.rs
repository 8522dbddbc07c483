//! The top rung of the ladder: TMA loads the tiles, and `wgmma` multiplies them in shared memory.
//!
//! No thread touches an operand. One starts the copies, a few stages ahead, and each warpgroup
//! asks the tensor cores for 64 rows of the product. Both units then run by themselves.

use core::ops::Range;

use ferrotile_device::mma::Bf16;
use ferrotile_device::tma::{self, Tensor};
use ferrotile_device::wgmma::{self, Accumulator};
use ferrotile_device::{Mbarrier, Shared, thread, warp};

use super::operand::{ROW_BYTES, multiply_stage};
use super::ring::{Ring, Stage};
use super::store::{self, WarpTile};
use crate::gemm::{Tile, TmaArgs};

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
    let tile = Tile::of_block::<M, N>(&args.gemm.shape);
    let steps = tile.k_start / K..tile.k_end.div_ceil(K);
    let (a_k_major, b_k_major) = (args.gemm.a.col_stride == 1, args.gemm.b.row_stride == 1);
    let (warp, lane) = (warp::shuffle(thread::thread_idx_x() / warp::SIZE, 0), warp::lane());
    let consumer_warps = M / 16;

    let buffers = Shared::base().add(STAGES * (M + N) * ROW_BYTES);
    let barriers = buffers.add(store::buffer_bytes(M));
    let mut ring = Ring::new(Shared::base(), barriers, STAGES, (M + N) * ROW_BYTES);
    if thread::thread_idx_x() < STAGES {
        ring.init(thread::thread_idx_x(), consumer_warps);
        tma::fence_shared();
    }
    thread::sync_threads();

    if warp < consumer_warps {
        // Each layout is a different instruction.
        let sums = match (a_k_major, b_k_major) {
            (true, true) => multiply::<M, R, false, false>(ring, steps, warp),
            (true, false) => multiply::<M, R, false, true>(ring, steps, warp),
            (false, true) => multiply::<M, R, true, false>(ring, steps, warp),
            (false, false) => multiply::<M, R, true, true>(ring, steps, warp),
        };
        WarpTile::new(buffers, &tile, warp).store(&args.gemm.epilogue, &sums);
    } else if lane == 0 {
        let (a, b) = (Tensor::new(args, &args.a), Tensor::new(args, &args.b));
        let (a_batch, b_batch) = (args.gemm.a.stored(tile.batch), args.gemm.b.stored(tile.batch));
        for step in steps {
            let Stage { buffer, full, .. } = ring.acquire((M + N) * ROW_BYTES);
            load::<M>(a, a_k_major, [step * K, tile.row, a_batch], buffer, full);
            let buffer = buffer.add(M * ROW_BYTES);
            load::<N>(b, b_k_major, [step * K, tile.col, b_batch], buffer, full);
        }
    }
}

/// Starts to copy `LINES` lines of an operand: one box if it is k-major, and else one a panel.
#[inline(always)]
fn load<const LINES: u32>(
    from: Tensor,
    k_major: bool,
    [k, line, batch]: [u32; 3],
    to: Shared<u8>,
    done: Mbarrier,
) {
    if k_major {
        return from.load(to, [k as i32, line as i32, batch as i32], done);
    }
    for panel in 0..LINES / K {
        let corner = [(line + panel * K) as i32, k as i32, batch as i32];
        from.load(to.add(panel * K * ROW_BYTES), corner, done);
    }
}

#[inline(always)]
fn multiply<const M: u32, const R: usize, const A_MN: bool, const B_MN: bool>(
    mut ring: Ring,
    steps: Range<u32>,
    warp: u32,
) -> [f32; R] {
    let mut sums = Accumulator::<R>::default();
    for _ in steps {
        let stage = ring.wait();
        let a = stage.buffer.add(warp / 4 * 64 * ROW_BYTES);
        let b = stage.buffer.add(M * ROW_BYTES);
        wgmma::fence();
        multiply_stage::<Bf16, A_MN, B_MN, R>(&mut sums, a, b);
        wgmma::commit();
        wgmma::wait::<0>();
        stage.release(warp::lane(), 1);
    }
    *sums.sums()
}
