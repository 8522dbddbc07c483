//! The skeleton for products whose tiles are all on the card at once, in one *wave* of blocks.
//!
//! Such a product may last a few thousand cycles, and runs most instructions only once. So it pays
//! for each in full, and 100 cycles more for each jump to code that has not run yet. The
//! [persistent](crate::persistent!) skeleton spends half of them on being ready for any schedule and
//! any output. Here a block has one tile, whose place is its place in the grid, and one way out.

mod bias;
mod consumer;
mod load;
mod params;
mod producer;
mod store;
mod tall;

use ferrotile_device::mma::Operand;
use ferrotile_device::{Kernel, Mbarrier, Shared, thread, warp};
pub use load::{BoxKind, Tiled};
pub use params::Params;

use crate::main_loop::Major;
use crate::shared::ROW_BYTES;
use crate::{Cluster, MainLoop, Ring, Tile};

/// Declares a [`Wave`] kernel.
#[doc(hidden)]
#[macro_export]
macro_rules! wave {
    ($name:expr, $main:ty, $m:literal x $n:literal, stages: $stages:literal, blocks: $blocks:literal) => {{
        const BLOCK: $crate::wave::Block = $crate::wave::Block::new::<$main>($m, $n, $stages);
        $crate::wave::Wave {
            block: BLOCK,
            kernel: $crate::device::kernel!(
                $name, |params| BLOCK.run::<$main, { $n / 2 }>(params), $crate::wave::Params,
                arch: $crate::device::Arch::Sm90a, threads: BLOCK.threads(), defers_wait: true,
                min_blocks: $blocks, shared_bytes: BLOCK.shared_bytes(),
            ),
        }
    }};
}

/// A kernel with a block for each tile. The grid's y and z count clusters down and across. Its x
/// counts the blocks of a cluster, then the splits that add up in workspace, then the matrices.
pub struct Wave {
    /// The code.
    pub kernel: Kernel<Params>,
    /// How a block is laid out.
    pub block: Block,
}

/// The block's barrier after the main loop.
const CONSUMERS: u32 = 2;

/// How a block is laid out.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    m: u32,
    n: u32,
    stages: u32,
    /// The rows that a stage has room for, in whole panels of B.
    stage_rows: u32,
}

impl Block {
    /// Tiles of `m` by `n`.
    pub const fn new<L: MainLoop>(m: u32, n: u32, stages: u32) -> Self {
        assert!(matches!(m, 64 | 128 | 192 | 256) && matches!(n, 16..=256) && n.is_multiple_of(16));
        let panel = if matches!(L::MAJORS[1], Major::K) { 16 } else { L::K };
        let block = Self { m, n, stages, stage_rows: m + n.next_multiple_of(panel) };
        assert!(stages >= 2 && block.can_add(1), "the ring is too small");
        block
    }

    /// The consumers, and a producer warp for each operand.
    pub const fn threads(self) -> u32 {
        self.working_threads() + if self.is_tall() { 2 * warp::SIZE } else { 0 }
    }

    const fn working_threads(self) -> u32 {
        (self.warps() + 2) * warp::SIZE
    }

    /// Whether it has the [`tall`] main loop. That needs registers from the producers, and it takes a
    /// whole warpgroup to hand those over.
    const fn is_tall(self) -> bool {
        self.m == 256
    }

    /// The stages, the bias and the barriers.
    pub const fn shared_bytes(self) -> u32 {
        self.ring_bytes() + bias::BYTES + (self.stages + 1) * Ring::BARRIER_BYTES
    }

    /// Whether the ring has room for a [`Cluster`] to add up this many splits.
    pub const fn can_add(self, splits: u32) -> bool {
        let fits = Cluster::adding_bytes([self.m, self.n], splits) <= self.ring_bytes();
        fits && (splits == 1 || !self.is_tall())
    }

    const fn warps(self) -> u32 {
        if self.is_tall() { tall::GAP_ROWS / 16 } else { self.m / 16 }
    }

    const fn ring_bytes(self) -> u32 {
        self.stages * self.stage_rows * ROW_BYTES
    }

    #[inline(always)]
    fn bias(self) -> Shared<f32> {
        Shared::base().byte_add(self.ring_bytes())
    }

    #[inline(always)]
    fn splits_barrier(self) -> Mbarrier {
        Mbarrier::at(Shared::base().byte_add(self.shared_bytes() - Ring::BARRIER_BYTES))
    }

    /// The whole kernel. A consumer thread holds `R = n / 2` sums.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub fn run<L: MainLoop + Operand, const R: usize>(self, params: &Params) {
        // The shuffle tells the assembler that the whole warp has the same value.
        let warp = warp::shuffle(thread::thread_idx_x() / warp::SIZE, 0);
        let barriers = Shared::base().add(self.ring_bytes() + bias::BYTES);
        let ring = Ring::new(Shared::base(), barriers, self.stages, self.stage_rows * ROW_BYTES);
        if warp < self.warps() {
            self.consume::<L, R>(params, ring, warp);
        } else {
            self.produce::<L>(params, ring, warp);
        }
    }

    #[inline(always)]
    fn tile(self, params: &Params, cluster: Cluster) -> Tile {
        let output = cluster.number();
        let (batch, part) = params.parts.divide(output);
        let [row, col] = [thread::block_idx_y(), thread::block_idx_z()];
        let k_start = part * params.k_per_part;
        let k_end = params.k.min(k_start + params.k_per_part);
        cluster.own_part(Tile { row, col, batch, output, k_start, k_end }, [self.m, self.n])
    }
}
