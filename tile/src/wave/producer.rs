//! The two warps that load, one for each operand.

use ferrotile_device::math::opaque;
use ferrotile_device::{grid, thread, warp};

use super::{Block, BoxKind, Params, Tiled};
use crate::shared::ROW_BYTES;
use crate::{Cluster, MainLoop, Ring};

impl Block {
    /// Both producers run the same code, so that it is fetched once.
    #[inline(always)]
    pub(super) fn produce<L: MainLoop>(self, params: &Params, ring: Ring, warp: u32) {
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
                cluster.meet(self.working_threads());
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
}
