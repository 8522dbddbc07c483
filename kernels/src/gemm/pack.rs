//! Copies operands into the layout and type that a fast kernel needs.
//!
//! One pass over memory costs little beside a product, and lets every shape, stride and
//! alignment use the same main loops.

use ferrotile_device::convert::{bf16_to_f32, f16_to_f32, f32_to_bf16, f32_to_f16, round_to_tf32};
use ferrotile_device::{Kernel, kernel, thread};

use super::Matrix;
use super::patch::{self, Patch, Source};
use crate::dtype::Float;

/// The precision to round to, where the stored type holds more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Rounding {
    /// Only what the stored type requires.
    None,
    /// To tf32.
    Tf32,
    /// To bf16.
    Bf16,
    /// To f16.
    F16,
}

/// One operand to repack.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct PackJob {
    /// The operand.
    pub from: Source,
    /// The copy: contiguous, aligned rows with room for a multiple of four columns.
    pub to: Matrix,
    /// The type of the copy.
    pub to_type: Float,
    /// Applied on the way.
    pub rounding: Rounding,
}

/// Both operands share a launch, of one block a patch. The grid may end with the first.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct PackArgs {
    /// The job of the first blocks.
    pub first: PackJob,
    /// The job of the rest.
    pub second: PackJob,
}

/// Repacks up to two operands.
pub static PACK: Kernel<PackArgs> = kernel!(
    "gemm_pack", pack, PackArgs,
    threads: patch::THREADS, min_blocks: 5, shared_bytes: patch::SHARED_BYTES,
);

fn pack(args: &PackArgs) {
    let (job, index) = match thread::block_idx_x().checked_sub(args.first.from.patches) {
        None => (args.first, thread::block_idx_x()),
        Some(index) => (args.second, index),
    };
    let patch = Patch::load(&job.from, index);
    // A warp takes 4 rows by 32 columns, which is one element from each bank.
    let (row, col) = (thread::thread_idx_x() / 8, thread::thread_idx_x() % 8 * 4);
    let first = job.to.index(patch.batch, patch.top + row, 0) + u64::from(patch.left + col);
    let (mut runs, mut starts, mut inside) = ([[0.0; 4]; 4], [0; 4], [false; 4]);
    for i in 0..4 {
        let (down, across) = (32 * (i as u32 / 2), 32 * (i as u32 % 2));
        runs[i] = patch.run(row + down, col + across);
        starts[i] = first + u64::from(down) * job.to.row_stride + u64::from(across);
        inside[i] =
            patch.top + row + down < job.from.rows && patch.left + col + across < job.from.cols;
    }
    match job.rounding {
        Rounding::None => {}
        Rounding::Tf32 => round(&mut runs, round_to_tf32),
        Rounding::Bf16 => round(&mut runs, |x| bf16_to_f32(f32_to_bf16(x))),
        Rounding::F16 => round(&mut runs, |x| f16_to_f32(f32_to_f16(x))),
    }
    job.to_type.store_runs(job.to.base, starts, inside, runs);
}

#[inline(always)]
fn round(runs: &mut [[f32; 4]; 4], each: impl Fn(f32) -> f32) {
    for value in runs.as_flattened_mut() {
        *value = each(*value);
    }
}
