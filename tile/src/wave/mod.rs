//! The skeleton for products whose tiles are all on the card at once, in one *wave* of blocks.
//!
//! Such a product may last a few thousand cycles, and runs most instructions only once. So it pays
//! for each in full, and 100 cycles more for each jump to code that has not run yet. The
//! [persistent](crate::persistent!) skeleton spends half of them on being ready for any schedule and
//! any output. Here a block has one tile, whose place is its place in the grid, and one way out.

mod bias;
mod load;
mod params;
mod store;
mod tall;

use bias::Biased;
use ferrotile_device::math::opaque;
use ferrotile_device::mma::Operand;
use ferrotile_device::{Kernel, Mbarrier, Shared, cluster, grid, thread, warp};
pub use load::{BoxKind, Tiled};
pub use params::Params;
use store::Window;

use crate::main_loop::{Arithmetic, Major, Pipeline};
use crate::shared::ROW_BYTES;
use crate::{Cluster, Epilogue, Float, Fragment, MainLoop, Ring, Tile};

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

/// The block's barriers: after the set-up, and after the main loop.
const ALL_ROLES: u32 = 1;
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

    /// Waits until every barrier that this block will use has been set up.
    #[inline(always)]
    fn meet(self, cluster: Cluster) {
        match cluster.sharers() {
            1 => thread::sync_group(ALL_ROLES, self.working_threads()),
            _ => cluster::wait(),
        }
    }

    /// Both producers run the same code, so that it is fetched once.
    #[inline(always)]
    fn produce<L: MainLoop>(self, params: &Params, ring: Ring, warp: u32) {
        if self.is_tall() {
            thread::release_registers::<40>();
            if warp >= self.warps() + 2 {
                return;
            }
        }
        let is_b = warp % 2 == 1;
        if warp::elect() {
            BoxKind::ALL.into_iter().for_each(|kind| params.map(is_b, kind).prefetch());
        }
        // As a constant, this leaves half of the arithmetic out of the way to the first load.
        match params.cluster.is_single() {
            true => self.fill::<L>(params, ring, is_b, Cluster::SINGLE),
            false => self.fill::<L>(params, ring, is_b, params.cluster),
        }
    }

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn fill<L: MainLoop>(self, params: &Params, ring: Ring, is_b: bool, cluster: Cluster) {
        fn pick<T>(is_b: bool, [a, b]: [T; 2]) -> T {
            if is_b { b } else { a }
        }
        cluster.arrive();
        let (tile, sharing) = (self.tile(params, cluster), pick(is_b, cluster.sharing()));
        let operand = Tiled {
            rows: pick(is_b, params.rows),
            tile_rows: pick(is_b, [self.m, self.n]),
            element_bytes: L::ELEMENT_BYTES,
            k_major: pick(is_b, params.k_major) != 0,
            blocks_log2: sharing.count_log2,
        };
        let copies = operand.copies(sharing, pick(is_b, [tile.row, tile.col]));
        let maps = [BoxKind::Whole, copies.last].map(|kind| params.map(is_b, kind));
        let matrix = tile.batch * u32::from(pick(is_b, params.is_batched));
        let (mut ring, start) = (ring.producer(), pick(is_b, [0, self.m * ROW_BYTES]));
        let (mut step, end, mut has_met) = (tile.k_start / L::K, tile.k_end.div_ceil(L::K), false);
        loop {
            // Ahead of the loop, the compiler would put this before the arithmetic that it should
            // overlap. `opaque` keeps it here.
            if !has_met {
                self.meet(cluster);
                grid::wait_for_previous();
            }
            let stage = ring.acquire();
            if warp::elect() {
                stage.expect(copies.bytes);
                copies.start(&stage, maps, [step, matrix, start]);
            }
            (step, has_met) = (step + 1, opaque(1) != 0);
            if step == end {
                break;
            }
        }
        if !is_b && cluster.sharers() > 1 {
            ring.drain();
        }
    }

    /// Consumer warp `warp`'s part of the barriers. The lanes of one warp would take them in turn.
    #[inline(always)]
    fn set_up(self, cluster: Cluster, ring: Ring, warp: u32) {
        let stage_bytes = self.stage_rows * ROW_BYTES;
        for round in 0..self.stages.div_ceil(self.warps()) {
            let stage = round * self.warps() + warp;
            if stage < self.stages {
                ring.init_for(stage, 2, self.warps() * cluster.sharers());
                // What lies past an operand's edge is never loaded.
                Shared::base().add(stage * stage_bytes).accept_garbage(stage_bytes);
            }
        }
        if warp == 0 {
            self.splits_barrier().init(1);
        }
        Mbarrier::fence_inits();
    }

    #[inline(always)]
    fn consume<L: MainLoop + Operand, const R: usize>(
        self,
        params: &Params,
        ring: Ring,
        warp: u32,
    ) {
        let Params { cluster, epilogue, .. } = params;
        if warp::elect() {
            self.set_up(*cluster, ring, warp);
        }
        cluster.arrive();
        self.meet(*cluster);
        if self.is_tall() {
            thread::claim_registers::<232>();
        }
        let (tile, transposed) = (self.tile(params, *cluster), params.swapped != 0);
        let turned = |[a, b]: [u32; 2]| if transposed { [b, a] } else { [a, b] };
        let window = |warp: u32| Window::new(params, tile.output, [tile.row + 16 * warp, tile.col]);
        let own_window = window(warp);
        grid::wait_for_previous();
        grid::admit_next();
        if params.has_bias != 0 {
            let columns =
                [tile.batch, turned([tile.row, tile.col])[1], turned([self.m, self.n])[1]];
            bias::fetch(epilogue, self.bias(), columns, self.warps() * warp::SIZE);
        }

        let k_major = params.k_major.map(|flag| flag != 0);
        let mut from = Pipeline::new(ring.consumer(cluster.sharers()), warp, self.m, k_major);
        from.has_whole_panels = true;
        let steps = (tile.k_end - tile.k_start).div_ceil(L::K);
        // After this the ring is free, and the bias is there.
        let meet = || thread::sync_group(CONSUMERS, self.warps() * warp::SIZE);
        if self.is_tall() {
            let lower_warp = warp + self.warps();
            let (lower_window, [upper, lower]) =
                (window(lower_warp), tall::run::<L, R>(&mut from, steps));
            meet();
            self.finish::<L, R>(params, upper, warp, own_window);
            return self.finish::<L, R>(params, lower, lower_warp, lower_window);
        }
        let sums = L::run(&mut from, steps, || ());
        meet();
        self.finish::<L, R>(params, sums, warp, own_window);
    }

    /// Finishes the `sums` of the tile's rows from `16 * warp` on, and writes them.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn finish<L: MainLoop, const R: usize>(
        self,
        params: &Params,
        mut sums: Fragment<R>,
        warp: u32,
        to: Window,
    ) {
        let (Params { cluster, epilogue, .. }, transposed) = (params, params.swapped != 0);
        // A plain product passes all this with one jump.
        if params.is_plain == 0 {
            let splits = self.can_add(2) && cluster.splits.value > 1;
            if splits && !cluster.add_splits(&mut sums, [warp, self.warps()], self.splits_barrier())
            {
                return;
            }
            if params.has_epilogue != 0 {
                let bias = self.bias().add(if transposed { 16 * warp } else { 0 });
                epilogue.simple().apply(&mut Biased { sums: &mut sums, bias, transposed });
            }
        }
        let buffer = Cluster::own_slot::<R>(warp);
        match (L::ARITHMETIC, params.c_bytes) {
            (Arithmetic::Bf16, 2) => to.fill(&sums, buffer, transposed, Float::Bf16),
            (Arithmetic::F16, 2) => to.fill(&sums, buffer, transposed, Float::F16),
            (_, _) => to.fill(&sums, buffer, transposed, Float::F32),
        }
    }
}
