//! Split-k inside a cluster: TMA copies sums from block to block, and they are added in a fixed order.

use core::array::from_fn;

use ferrotile_device::math::opaque;
use ferrotile_device::{Mbarrier, Shared, cluster, tma, warp};

use crate::{Cluster, Fragment};

impl Cluster {
    /// The shared memory that a block needs to add up this many `splits` of an `m` by `n` tile.
    pub(crate) const fn adding_bytes([m, n]: [u32; 2], splits: u32) -> u32 {
        let slots = m / 16 + (m / 16).div_ceil(splits) * (splits - 1);
        slots * 16 * n * 4
    }

    /// Where `warp` puts its sums to send them. A warp that is sent sums leaves this unused.
    #[inline(always)]
    pub(crate) fn own_slot<const R: usize>(warp: u32) -> Shared<u8> {
        Shared::base().add(warp * 4 * R as u32 * warp::SIZE)
    }

    /// Adds up the splits, through the memory of the rings. A tile's `warps` are dealt out among its
    /// blocks, and this says whether `warp` has its totals here. Every consumer thread of the
    /// cluster calls this once, and all others must exit. `arrived` must be new, and count to 1.
    #[inline(always)]
    pub(crate) fn add_splits<const R: usize>(
        &self,
        sums: &mut Fragment<R>,
        [warp, warps]: [u32; 2],
        arrived: Mbarrier,
    ) -> bool {
        // Hoisted out of the loop over tiles, all this arithmetic would cost the main loop registers.
        let [warp, rank] = [warp, cluster::block_rank()].map(|value| opaque(value.into()) as u32);
        let (splits, own) = (self.splits.value, rank >> (self.group_log2[0] + self.group_log2[1]));
        let ((round, owner), part_bytes) = (self.splits.divide(warp), 4 * R as u32 * warp::SIZE);
        // A slot for each warp's own sums, and then those that this block receives.
        let slot = |index: u32| Shared::<u8>::base().add(index * part_bytes);
        let received = |other: u32| slot(warps + round * (splits - 1) + other);
        let of_lane = |slot: Shared<u8>| slot.cast::<[f32; 4]>().add(warp::lane());
        cluster::arrive_relaxed();
        // The thread that set the barrier up, since racecheck sees no order between it and any other.
        if warp == 0 && warp::elect() {
            let owned = self.splits.divide(warps + splits - 1 - own).0;
            arrived.arrive_expecting(owned * (splits - 1) * part_bytes);
        }
        // After this, no block of the cluster still reads its stages.
        cluster::wait();
        if own != owner {
            let first = of_lane(slot(warp));
            (0..R / 4).for_each(|i| {
                first.add(i as u32 * warp::SIZE).store(from_fn(|j| sums.0[4 * i + j]))
            });
            tma::fence_shared();
            warp::sync_warp();
            if warp::elect() {
                let rank = (rank & (self.sharers() - 1)) + owner * self.sharers();
                let to = received(own - u32::from(own > owner));
                arrived.copy_to_block(rank, to, slot(warp), part_bytes);
            }
            // The block must outlive that copy.
            cluster::arrive_relaxed();
            cluster::wait();
            return false;
        }
        arrived.wait(0);
        cluster::arrive_relaxed();
        let mut other = 0;
        while other < splits - 1 {
            let first = of_lane(received(other));
            for i in 0..R / 4 {
                let values = first.add(i as u32 * warp::SIZE).load();
                (0..4).for_each(|j| sums.0[4 * i + j] += values[j]);
            }
            other += 1;
        }
        true
    }
}
