//! How a matmul kernel describes itself to the host.
//!
//! Each family exports `KERNELS: &[GemmKernel]`. Dispatch, the benchmarks and the conformance
//! suite all read those lists, so a new line in one is all that a new tile size needs.

use ferrotile_device::tma::TensorMap;
use ferrotile_device::{Kernel, KernelInfo};
use ferrotile_tile::wave::Wave;
use ferrotile_tile::{Persistent, Product, StreamK};

use super::split::SplitProduct;
use super::{Arithmetic, GemmArgs, Major, TmaBox};

/// One compiled matmul kernel.
pub struct GemmKernel {
    /// The name that users select it by. Kernels that differ only in `arithmetic` or `operands`
    /// share a name, and the host picks among them.
    pub name: &'static str,
    /// The rows, columns and steps of k that a block handles at a time.
    pub tile: [u32; 3],
    /// What it multiplies.
    pub arithmetic: Arithmetic,
    /// How A and B must lie in memory. The host repacks one that does not.
    pub operands: Operands,
    /// Whether dispatch may choose it. Any other runs only when named.
    pub is_dispatched: bool,
    /// The code.
    pub entry: Entry,
}

/// The layouts of A and B that a kernel reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operands {
    /// Any strides and any alignment.
    Strided,
    /// One axis has stride 1; the base and the other strides are multiples of 16 bytes. Sizes
    /// need not be. The host sets the stride of the other axis to something other than 1, so
    /// `a.col_stride == 1` and `b.row_stride == 1` tell a kernel that they are k-major.
    Aligned {
        /// The contiguous axis of A.
        a: Major,
        /// The contiguous axis of B.
        b: Major,
    },
}

/// An entry point. The first three are launched with `threads` threads along x, in the 1-D grid
/// that [`Tile::of_block`](super::Tile::of_block) expects.
pub enum Entry {
    /// Loads its operands by address.
    Direct(Kernel<GemmArgs>),
    /// The same an element at a time, which pays only where vectors are impossible.
    Copied(Kernel<GemmArgs>),
    /// Loads its operands by TMA.
    Tma {
        /// The code.
        kernel: Kernel<TmaArgs>,
        /// The box of A, when k-major and when m-major.
        a: [TmaBox; 2],
        /// The box of B, when k-major and when n-major.
        b: [TmaBox; 2],
    },
    /// Loads its operands by address, and has a thread for each tile.
    PerThread(Kernel<GemmArgs>),
    /// Loads its operands by address, straight into the registers that feed the tensor cores.
    #[cfg(feature = "mma")]
    Short(Kernel<super::short::ShortArgs>),
    /// Loads its operands by TMA, in no more blocks than the card holds at once, each taking many tiles.
    Persistent(Persistent<Product>),
    /// The same, on operands that have been [`split`](super::split).
    Split(Persistent<SplitProduct>),
    /// The same, on a B that has been split into [two tf32 parts](super::split::tf32x3).
    Tf32x3(Persistent<Product>),
    /// A persistent kernel whose blocks share out steps of k, not whole tiles.
    StreamK(Persistent<StreamK>),
    /// Loads its operands by TMA, with a block for each tile and the least work around its main loop.
    Wave(Wave),
}

/// The arguments of [`Entry::Tma`]. A map's axes are the contiguous one, the other and the batch.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct TmaArgs {
    /// Describe A and B.
    pub operands: [TensorMap; 2],
    /// The problem. An operand with a batch stride of 0 has a map of one matrix.
    pub gemm: GemmArgs,
}

impl GemmKernel {
    /// Its name and launch bounds.
    pub const fn info(&self) -> &KernelInfo {
        match &self.entry {
            Entry::Direct(kernel) | Entry::Copied(kernel) | Entry::PerThread(kernel) => {
                &kernel.info
            }
            Entry::Tma { kernel, .. } => &kernel.info,
            #[cfg(feature = "mma")]
            Entry::Short(kernel) => &kernel.info,
            Entry::Persistent(entry) | Entry::Tf32x3(entry) => &entry.kernel.info,
            Entry::Split(entry) => &entry.kernel.info,
            Entry::StreamK(entry) => &entry.kernel.info,
            Entry::Wave(entry) => &entry.kernel.info,
        }
    }
}
