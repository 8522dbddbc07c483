//! Rung 5: load the next tiles while multiplying these.
//!
//! A global load takes hundreds of cycles, but a thread waits only when it uses the value. So it
//! starts the loads, multiplies the current stage, and only then writes what has arrived to a
//! second stage. As nobody reads the stage being written, one barrier a turn is enough.

use ferrotile_device::thread;

use crate::gemm::simt::{InFlight, Stage, Strided, Sums};
use crate::gemm::{GemmArgs, Tile};

/// Computes an `M` by `N` tile with `M * N / 64` threads, `K` steps at a time.
#[inline(always)]
pub fn gemm<const M: u32, const N: u32, const K: u32>(args: &GemmArgs) {
    let tile = Tile::of_block::<M, N>(&args.shape);
    let (mut a, mut b) = Strided::pair::<M, N, K>(args, &tile);
    let (mut current, mut next) = (Stage::<M, N, K>::number(0), Stage::number(1));

    let mut sums = Sums::<M, N>::default();
    let mut loading = InFlight::load(&mut a, &mut b);
    for _ in 0..(tile.k_end - tile.k_start).div_ceil(K) {
        current.fill(&loading);
        thread::sync_threads();
        // Past the end of k, this reads nothing.
        loading = InFlight::load(&mut a, &mut b);
        for step in 0..K {
            sums.add_product(&current.fragments(step));
        }
        (current, next) = (next, current);
    }
    sums.store(&args.epilogue, &tile);
}
