//! Writes a matmul's B in two parts.

use ferrotile_device::{Kernel, kernel, thread};

use super::{GROUP, split_run};
use crate::gemm::Matrix;
use crate::gemm::patch::{self, Patch, Source};

/// The arguments of [`PARTS`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct PartsArgs {
    /// The transpose of B.
    pub from: Source,
    /// Its parts, in aligned rows with room for whole groups.
    pub to: Matrix,
}

/// Runs one block a patch.
pub static PARTS: Kernel<PartsArgs> = kernel!(
    "split_tf32", write_parts, PartsArgs,
    threads: patch::THREADS, min_blocks: 5, shared_bytes: patch::SHARED_BYTES,
);

fn write_parts(PartsArgs { from, to }: &PartsArgs) {
    let patch = Patch::load(from, thread::block_idx_x());
    // A warp takes 4 rows of a group, which is one element from each bank.
    let (row, col) = (thread::thread_idx_x() / 8, thread::thread_idx_x() % 8 * 4);
    for i in 0..4 {
        let (row, group) = (row + i / 2 * 32, i % 2 * GROUP);
        if patch.top + row < from.rows && patch.left + group < from.cols {
            let [high, low] = split_run(patch.run(row, group + col));
            let at = to.at::<u32>(patch.batch, patch.top + row, 2 * (patch.left + group) + col);
            at.cast().store(high);
            at.add(GROUP.into()).cast().store(low);
        }
    }
}
