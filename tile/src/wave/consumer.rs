//! The warps that set the block up, multiply and store.

use ferrotile_device::mma::Operand;
use ferrotile_device::{Mbarrier, Shared, grid, thread, warp};

use super::bias::{self, Biased};
use super::store::Window;
use super::{Block, CONSUMERS, Params, tall};
use crate::main_loop::{Arithmetic, Pipeline};
use crate::shared::ROW_BYTES;
use crate::{Cluster, Epilogue, Float, Fragment, MainLoop, Ring};

impl Block {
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
    pub(super) fn consume<L: MainLoop + Operand, const R: usize>(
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
        cluster.meet(self.working_threads());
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
        let own = match L::ARITHMETIC {
            Arithmetic::Bf16 => Float::Bf16,
            Arithmetic::F16 => Float::F16,
            Arithmetic::F32 | Arithmetic::Tf32 | Arithmetic::Split | Arithmetic::E4m3 => Float::F32,
        };
        if own != Float::F32 && params.c_bytes == 2 {
            to.fill(&sums, buffer, transposed, own);
        } else {
            to.fill(&sums, buffer, transposed, Float::F32);
        }
    }
}
