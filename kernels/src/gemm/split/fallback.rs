//! The f32 kernel that takes over when the tensor cores stand down.

use ferrotile_device::{Global, Kernel, kernel};

use crate::gemm::GemmArgs;
use crate::gemm::simt::General;

/// Its tile. It counts k in the split kernels' steps, so that it keeps their splits.
pub const TILE: [u32; 3] = [General::TILE[0], General::TILE[1], super::GROUP];
const _: () = assert!(super::GROUP.is_multiple_of(General::TILE[2]));

/// The arguments of [`FALLBACK`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct FallbackArgs {
    /// The product, on the original operands.
    pub gemm: GemmArgs,
    /// The verdict of the check.
    pub needs_f32: Global<u32>,
}

/// Follows every split product, and usually does nothing.
pub static FALLBACK: Kernel<FallbackArgs> = kernel!(
    "split_fallback", fallback, FallbackArgs,
    threads: General::THREADS, min_blocks: 2, shared_bytes: General::SHARED_BYTES,
);

fn fallback(args: &FallbackArgs) {
    if args.needs_f32.load() != 0 {
        General::gemm(&args.gemm);
    }
}
