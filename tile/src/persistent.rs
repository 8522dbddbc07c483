//! The skeleton of the fast Hopper kernels: a producer warp for each operand, and a consumer
//! warpgroup for each 64 rows.
//!
//! A block stays on its SM and takes tile after tile, so the loads of one overlap the epilogue of
//! the last; the blocks of a cluster share their loads; and the set-up runs before the previous
//! launch has finished.

use core::mem::replace;

use ferrotile_device::tma::{self, Tensor};
use ferrotile_device::{Kernel, Mbarrier, Shared, grid, thread, warp, wgmma};

use crate::main_loop::{Arithmetic, Major, Pipeline};
use crate::shared::ROW_BYTES;
use crate::store::{self, Backlog};
use crate::{Cluster, Load, MainLoop, Params, Ring, Turns, WarpTile};

/// Declares a [`Persistent`] kernel from a name, a [`MainLoop`], a [`Params`] type, a tile and any
/// other fields of [`Tiling`]: `persistent!("name", Bf16, Product, 128 x 256, stages: 4)`.
#[macro_export]
macro_rules! persistent {
    ($name:expr, $main:ty, $params:ty, $m:literal x $n:literal $(, $field:ident: $value:expr)*) => {{
        const TILING: $crate::Tiling = {
            let mut tiling = $crate::Tiling::new($m, $n);
            tiling.b_parts = <$main as $crate::MainLoop>::B_PARTS;
            $(tiling.$field = $value;)*
            tiling
        };
        $crate::Persistent::new::<$main>(TILING, $crate::device::kernel!(
            $name, |params| TILING.run::<$main, $params, { $n / 2 }>(params), $params,
            arch: $crate::device::Arch::Sm90a, threads: TILING.threads(), defers_wait: true,
            min_blocks: TILING.blocks, shared_bytes: TILING.shared_bytes(),
        ))
    }};
}

/// A persistent kernel, and what the host must know to prepare its [`Product`](crate::Product).
#[non_exhaustive]
pub struct Persistent<P> {
    /// The code.
    pub kernel: Kernel<P>,
    /// How a block is laid out.
    pub tiling: Tiling,
    /// The steps of k in a stage.
    pub k: u32,
    /// What it multiplies.
    pub arithmetic: Arithmetic,
    /// The layouts of A and B that it reads.
    pub majors: [Major; 2],
}

impl<P> Persistent<P> {
    #[doc(hidden)]
    pub const fn new<L: MainLoop>(tiling: Tiling, kernel: Kernel<P>) -> Self {
        tiling.check();
        Self { kernel, tiling, k: L::K, arithmetic: L::ARITHMETIC, majors: L::MAJORS }
    }
}

/// How a persistent block is laid out.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Tiling {
    /// The rows of a tile: 64, 128 or 192.
    pub m: u32,
    /// Its columns: a multiple of 32, up to 256.
    pub n: u32,
    /// The stages of the ring: at least 2, and 4 by default.
    pub stages: u32,
    /// Whether two consumers take [`Turns`], with tiles of 64 rows.
    pub pingpong: bool,
    /// The blocks that share an SM; 1 by default. More need tiles of 64 rows, without ping-pong.
    pub blocks: u32,
    /// Whether the host may exchange the operands, so that it serves as a tile of `n` by `m` too.
    /// That takes a second copy of the stores, which a tf32 kernel always has.
    #[doc(hidden)]
    pub exchanges: bool,
    /// The main loop's [`MainLoop::B_PARTS`].
    #[doc(hidden)]
    pub b_parts: u32,
}

impl Tiling {
    /// Tiles of `m` by `n`, and the defaults.
    pub const fn new(m: u32, n: u32) -> Self {
        Self { m, n, stages: 4, pingpong: false, blocks: 1, exchanges: false, b_parts: 1 }
    }

    /// The producers need two warps, but it takes a warpgroup to hand registers to the consumers.
    pub const fn threads(self) -> u32 {
        let rows = self.consumer_rows();
        rows / 64 * wgmma::THREADS + if rows > 64 { wgmma::THREADS } else { 2 * warp::SIZE }
    }

    /// The stages, the epilogue's buffers and the barriers.
    pub const fn shared_bytes(self) -> u32 {
        self.barriers() + 2 * Turns::BARRIER_BYTES + self.stages * Ring::BARRIER_BYTES
    }

    /// Whether the ring has room for a [`Cluster`] to add up this many splits.
    #[doc(hidden)]
    pub const fn can_add(self, splits: u32) -> bool {
        let needed = Cluster::adding_bytes([self.m, self.n], splits);
        !self.pingpong && needed <= self.stages * self.stage_bytes()
    }

    /// Whether the sums leave few registers, so that only TMA stores them quickly.
    #[doc(hidden)]
    pub const fn is_cramped(self) -> bool {
        self.m == 192 && self.n > 128
    }

    /// Stops the build of a kernel that would hang or race on a GPU.
    const fn check(self) {
        let Self { m, n, stages, pingpong, blocks, .. } = self;
        assert!(matches!(m, 64 | 128 | 192), "a tile has 64, 128 or 192 rows");
        assert!(m == 64 || !pingpong, "a ping-pong tile has 64 rows");
        assert!(matches!(n, 32..=256) && n % 32 == 0, "a tile has 32, 64, ... or 256 columns");
        assert!(stages >= 2, "a ring needs 2 stages: one is freed only once the next has begun");
        assert!(blocks >= 1, "`blocks` must be at least 1");
        assert!(
            blocks == 1 || self.consumer_rows() == 64,
            "`blocks` must be 1 with several consumers, which claim all of an SM's registers"
        );
    }

    const fn consumer_rows(self) -> u32 {
        if self.pingpong { 2 * self.m } else { self.m }
    }

    const fn working_threads(self) -> u32 {
        (self.consumer_rows() / 16 + 2) * warp::SIZE
    }

    const fn stage_bytes(self) -> u32 {
        (self.m + self.n * self.b_parts) * ROW_BYTES
    }

    const fn barriers(self) -> u32 {
        self.stages * self.stage_bytes() + store::buffer_bytes(self.consumer_rows())
    }

    #[inline(always)]
    fn turns(self, own: u32) -> Option<Turns> {
        self.pingpong.then(|| Turns::new(Shared::base().add(self.barriers()), own, 2))
    }

    /// A block without ping-pong has this in place of the turns.
    #[inline(always)]
    fn splits_barrier(self) -> Mbarrier {
        Mbarrier::at(Shared::base().byte_add(self.barriers()))
    }

    /// The whole kernel. A consumer thread holds `R = n / 2` sums.
    #[doc(hidden)]
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub fn run<L: MainLoop, P: Params, const R: usize>(self, params: &P) {
        // The shuffle tells the assembler that the whole warp has the same value.
        let warp = warp::shuffle(thread::thread_idx_x() / warp::SIZE, 0);
        let (product, consumer_warps) = (params.product(), self.consumer_rows() / 16);
        let barriers = Shared::base().add(self.barriers() + 2 * Turns::BARRIER_BYTES);
        let ring = Ring::new(Shared::base(), barriers, self.stages, self.stage_bytes());

        // A short product takes a few thousand cycles, so the roles set themselves up side by side.
        if warp >= consumer_warps {
            match self.consumer_rows() {
                128 => thread::release_registers::<40>(),
                192 if self.is_cramped() => thread::release_registers::<32>(),
                192 => thread::release_registers::<56>(),
                _ => {}
            }
            match warp - consumer_warps {
                0 => self.produce::<L, P, 0>(params, ring),
                1 => self.produce::<L, P, 1>(params, ring),
                _ => {}
            }
            return;
        }
        if warp::elect() {
            self.set_up(params, ring, warp);
        }
        product.cluster.arrive();
        product.cluster.meet(self.working_threads());
        // Only after a barrier does the assembler trust that a warp is together again.
        match self.consumer_rows() {
            128 => thread::claim_registers::<232>(),
            192 if self.is_cramped() => thread::claim_registers::<160>(),
            192 => thread::claim_registers::<152>(),
            _ => {}
        }
        let (own, warp) = if self.pingpong { (warp / 4, warp % 4) } else { (0, warp) };
        let (ring, k_major) = (ring.consumer(product.cluster.sharers()), product.gemm.k_major());
        self.consume::<L, P, R>(params, Pipeline::new(ring, warp, self.m, k_major), own);
    }

    /// Consumer warp `warp`'s part of the barriers. The lanes of one warp would take them in turn.
    #[inline(always)]
    fn set_up(self, params: &impl Params, ring: Ring, warp: u32) {
        let (product, warps) = (params.product(), self.consumer_rows() / 16);
        let (shape, [down, across]) = (&product.gemm.shape, product.cluster.group_log2);
        for round in 0..self.stages.div_ceil(warps) {
            let stage = round * warps + warp;
            if stage < self.stages {
                ring.init_for(stage, 2, self.m / 16 * product.cluster.sharers());
                if !shape.m.is_multiple_of(self.m << down)
                    || !shape.n.is_multiple_of(self.n << across)
                {
                    // What lies past an operand's edge is never loaded.
                    Shared::base()
                        .add(stage * self.stage_bytes())
                        .accept_garbage(self.stage_bytes());
                }
            }
        }
        match self.turns(warp) {
            Some(turns) if warp < 2 => turns.init(self.m / 16),
            None if warp == 0 => self.splits_barrier().init(1),
            _ => {}
        }
        Mbarrier::fence_inits();
        if warp == 1 && product.stores_by_tma != 0 {
            Tensor::new(params, &product.c).prefetch();
        }
    }

    /// The producer of A (`SIDE` 0) or of B (1).
    #[inline(always)]
    fn produce<L: MainLoop, P: Params, const SIDE: usize>(self, params: &P, ring: Ring) {
        let product = params.product();
        if warp::elect() {
            (0..2).for_each(|map| Tensor::new(params, &product.operands[SIDE][map]).prefetch());
        }
        // As a constant, this leaves a third of the arithmetic out of the way to the first load.
        match product.cluster.is_single() {
            true => self.fill::<L, P, SIDE>(params, ring, Cluster::SINGLE),
            false => self.fill::<L, P, SIDE>(params, ring, product.cluster),
        }
    }

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn fill<L: MainLoop, P: Params, const SIDE: usize>(
        self,
        params: &P,
        ring: Ring,
        cluster: Cluster,
    ) {
        cluster.arrive();
        let (mut ring, mut has_met) = (ring.producer(), false);
        for tile in params.schedule(self, cluster) {
            let (mut a, mut b) = params.load::<L>(self, cluster, &tile);
            for step in tile.k_start / L::K..tile.k_end.div_ceil(L::K) {
                // As late as can be, so that all the arithmetic above overlaps the waiting.
                if !replace(&mut has_met, true) {
                    cluster.meet(self.working_threads());
                    if !may_start(params) {
                        return;
                    }
                }
                let stage = ring.acquire();
                if warp::elect() {
                    stage.expect(if SIDE == 0 { a.bytes() } else { b.bytes() });
                    if SIDE == 0 { a.load(&stage, step) } else { b.load(&stage, step) }
                }
            }
        }
        if !has_met {
            cluster.meet(self.working_threads());
        } else if SIDE == 0 && cluster.sharers() > 1 {
            ring.drain();
        }
    }

    /// The consumers' side, where this warp belongs to consumer `own` of a ping-pong, or else to 0.
    #[inline(always)]
    fn consume<L: MainLoop, P: Params, const R: usize>(
        self,
        params: &P,
        mut from: Pipeline,
        own: u32,
    ) {
        let (product, buffers) =
            (params.product(), Shared::base().add(self.stages * self.stage_bytes()));
        let (c, mut backlog) = (Tensor::new(params, &product.c), Backlog::EMPTY);
        let (mut turns, mut is_ours) = (self.turns(own), own == 0);
        let mut schedule = params.schedule(self, product.cluster);
        let mut next = schedule.next();
        if !may_start(params) {
            return;
        }
        while let Some(tile) = next {
            let steps = (tile.k_end - tile.k_start).div_ceil(L::K);
            if is_ours {
                let shape = &product.gemm.shape;
                from.remaining =
                    [shape.m.saturating_sub(tile.row), shape.n.saturating_sub(tile.col)];
                turns.iter_mut().for_each(Turns::wait);
                let mut sums = params.multiply::<L, R>(
                    &mut from,
                    (&tile, steps),
                    #[inline(always)]
                    || backlog.store::<R>(c, buffers),
                );
                turns.iter().for_each(Turns::pass);
                if !self.pingpong && product.cluster.splits.value > 1 {
                    let warps = [from.warp, self.m / 16];
                    if !product.cluster.add_splits(&mut sums, warps, self.splits_barrier()) {
                        return;
                    }
                }
                let may_swap = self.exchanges || L::ARITHMETIC == Arithmetic::Tf32;
                let mut results = WarpTile::new(sums, buffers, &product.gemm, &tile, from.warp);
                results.transposed = may_swap && product.swapped != 0;
                results.is_cramped = self.is_cramped();
                params.epilogue(&mut results);
                backlog = params.store(results, L::HAS_SPARE_REGISTERS);
            } else {
                from.ring.skip(steps);
            }
            is_ours ^= self.pingpong;
            next = schedule.next();
        }
        backlog.store::<R>(c, buffers);
        // Shared memory must outlive the stores that read it.
        tma::wait_for_stores::<0>();
    }
}

/// Waits for the previous launch, and says whether this one is still wanted.
#[inline(always)]
fn may_start(params: &impl Params) -> bool {
    grid::wait_for_previous();
    grid::admit_next();
    params.is_wanted()
}
