//! How a matmul kernel describes itself to the host.
//!
//! Each family exports `KERNELS: &[GemmKernel]`. Dispatch, the benchmarks and the conformance
//! suite all read those lists, so a new line in one is all that a new tile size needs.

use ferrotile_device::{Kernel, KernelInfo};

use super::{GemmArgs, PersistentArgs, TmaArgs};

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
    /// Its figures for the cost model; `None` for a kernel that runs only when named.
    pub speed: Option<Speed>,
    /// The code.
    pub entry: Entry,
}

/// The operand type and the unit that multiplies it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    /// f32 operands, f32 multiply-adds.
    F32,
    /// f32 operands, rounded to tf32 by the kernel or by TMA.
    Tf32,
    /// bf16 operands, f32 sums.
    Bf16,
    /// f16 operands, f32 sums.
    F16,
    /// f32 operands that the host has had split into two f16 parts.
    Split,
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

/// Which axis of an operand is contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Major {
    /// k: a row-major A, or a B that is stored transposed.
    K,
    /// m in A, n in B.
    Mn,
    /// Whichever the caller has.
    Either,
}

/// Measured on Hopper. On other cards the figures still rank the kernels of one family.
#[derive(Clone, Copy, Debug)]
pub struct Speed {
    /// FLOPs a nanosecond that one SM sustains when it is full of these blocks.
    pub sm_rate: f32,
    /// Nanoseconds for one tile of k when a block has its SM to itself.
    pub step_ns: f32,
    /// Nanoseconds that a block spends outside its main loop.
    pub fixed_ns: f32,
}

/// An entry point. The first two are launched with `threads` threads along x, in the 1-D grid
/// that [`Tile::of_block`](super::Tile::of_block) expects.
pub enum Entry {
    /// Loads its operands by address.
    Direct(Kernel<GemmArgs>),
    /// Loads its operands by TMA.
    Tma {
        /// The code.
        kernel: Kernel<TmaArgs>,
        /// The box of A, when k-major and when m-major.
        a: [TmaBox; 2],
        /// The box of B, when k-major and when n-major.
        b: [TmaBox; 2],
    },
    /// Loads its operands by TMA, in no more blocks than the card holds at once, each taking many tiles.
    Persistent {
        /// The code.
        kernel: Kernel<PersistentArgs>,
        /// How many tiles a block has under way: 2 for ping-pong, or 1.
        teams: u32,
    },
}

/// What one TMA load moves.
#[derive(Clone, Copy, Debug)]
pub struct TmaBox {
    /// Elements along the contiguous axis.
    pub inner: u32,
    /// Elements along the other axis.
    pub outer: u32,
    /// The width of the swizzle in bytes: 0 for none, 32, 64 or 128.
    pub swizzle: u32,
}

impl GemmKernel {
    /// Its name and launch bounds.
    pub const fn info(&self) -> &KernelInfo {
        match &self.entry {
            Entry::Direct(kernel) => &kernel.info,
            Entry::Tma { kernel, .. } => &kernel.info,
            Entry::Persistent { kernel, .. } => &kernel.info,
        }
    }
}
