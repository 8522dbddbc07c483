//! Rung 4: each thread keeps 8 by 8 sums in registers.
//!
//! At each step of k a thread reads 8 elements of A and 8 of B from shared memory and multiplies
//! every pair, so that four vector loads feed 64 multiply-adds. With fewer threads for each sum,
//! the block's tile can grow too, which saves global reads. [`Sums`] says which sums a thread has,
//! and [`Stage`] how the tiles avoid bank conflicts.

use ferrotile_device::thread;

use crate::gemm::simt::{InFlight, Stage, Strided, Sums};
use crate::gemm::{GemmArgs, Tile};

/// Computes an `M` by `N` tile with `M * N / 64` threads, `K` steps at a time.
#[inline(always)]
pub fn gemm<const M: u32, const N: u32, const K: u32>(args: &GemmArgs) {
    let tile = Tile::of_block::<M, N>(&args.shape);
    let (mut a, mut b) = Strided::pair::<M, N, K>(args, &tile);
    let stage = Stage::<M, N, K>::number(0);

    let mut sums = Sums::<M, N>::default();
    for _ in 0..(tile.k_end - tile.k_start).div_ceil(K) {
        stage.fill(&InFlight::load(&mut a, &mut b));
        thread::sync_threads();
        for step in 0..K {
            sums.add_product(&stage.fragments(step));
        }
        thread::sync_threads();
    }
    sums.store(&args.epilogue, &tile);
}
