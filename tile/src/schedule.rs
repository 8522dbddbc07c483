//! Which tiles a persistent block takes, and which blocks of its cluster it shares operands with.

use core::iter;

use ferrotile_device::{cluster, thread};

use crate::load::Sharing;
use crate::{Divisor, Shape, Tile};

/// The blocks of a cluster. They cover a group of neighbouring tiles, once for each split of k.
/// Ranks run down first, then across, then along k.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Cluster {
    /// The logarithms of a group's tiles, down and across.
    pub(crate) group_log2: [u32; 2],
    pub(crate) splits: Divisor,
    k_per_split: u32,
}

impl Cluster {
    /// A block on its own.
    pub(crate) const SINGLE: Self = Self::new([1, 1], 1, 0);

    /// Groups of 1, 2 or 4 tiles each way, in at most 8 blocks. With several `splits`, each takes
    /// `k_per_split` steps of k and none may be empty, and the grid needs a cluster for each group.
    pub const fn new(group: [u32; 2], splits: u32, k_per_split: u32) -> Self {
        let k_per_split = if splits == 1 { i32::MAX as u32 } else { k_per_split };
        Self {
            group_log2: [group[0].ilog2(), group[1].ilog2()],
            splits: Divisor::new(splits),
            k_per_split,
        }
    }

    /// The blocks that share their loads.
    #[inline(always)]
    pub(crate) fn sharers(&self) -> u32 {
        1 << (self.group_log2[0] + self.group_log2[1])
    }

    #[inline(always)]
    pub(crate) fn is_single(&self) -> bool {
        self.sharers() * self.splits.value == 1
    }

    #[inline(always)]
    fn rank(&self) -> u32 {
        if self.is_single() { 0 } else { cluster::block_rank() }
    }

    /// This block's place down, across and along k.
    #[inline(always)]
    fn place(&self) -> [u32; 3] {
        let (rank, [down, across]) = (self.rank(), self.group_log2);
        [rank & ((1 << down) - 1), (rank >> down) & ((1 << across) - 1), rank >> (down + across)]
    }

    /// The blocks that share a tile of A with this one, and those that share a tile of B.
    #[inline(always)]
    pub fn sharing(&self) -> [Sharing; 2] {
        let ([down, across], [row, col, _]) = (self.group_log2, self.place());
        let (rank, first_bits) = (self.rank(), |count: u32| (1u32 << count) - 1);
        // Every rank, every second one or every fourth.
        let in_row = (0x11_55_ff >> (8 * down)) & first_bits(self.sharers());
        [
            Sharing { count_log2: across, index: col, blocks: in_row << (rank - (col << down)) },
            Sharing { count_log2: down, index: row, blocks: first_bits(1 << down) << (rank - row) },
        ]
    }

    /// This block's tile of `[m, n]` in a `group`, with all of k.
    #[inline(always)]
    pub(crate) fn tile(&self, shape: &Shape, group: u32, [m, n]: [u32; 2]) -> Tile {
        let ([down, across], place) = (self.group_log2, self.place());
        let tile = Tile::numbered(group, m << down, n << across, shape);
        Tile { row: tile.row + place[0] * m, col: tile.col + place[1] * n, ..tile }
    }

    /// Tells the blocks that share loads with this one that this thread has set up its barriers.
    #[inline(always)]
    pub(crate) fn arrive(&self) {
        if self.sharers() > 1 {
            cluster::arrive_relaxed();
        }
    }

    /// After [`Self::arrive`], waits until every barrier that this block will use has been set up.
    /// So many of its `threads` come here, and outside a cluster they take barrier 1.
    #[inline(always)]
    pub(crate) fn meet(&self, threads: u32) {
        match self.sharers() {
            1 => thread::sync_group(1, threads),
            _ => cluster::wait(),
        }
    }

    /// The number of this block's cluster along x.
    #[inline(always)]
    pub(crate) fn number(&self) -> u32 {
        self.splits.divide(thread::block_idx_x() >> (self.group_log2[0] + self.group_log2[1])).0
    }

    /// This block's tile of `[m, n]` in `group`, whose row and column count groups.
    #[inline(always)]
    pub(crate) fn own_part(&self, group: Tile, [m, n]: [u32; 2]) -> Tile {
        let ([down, across], place) = (self.group_log2, self.place());
        let k_start = group.k_start + place[2] * self.k_per_split;
        Tile {
            row: ((group.row << down) + place[0]) * m,
            col: ((group.col << across) + place[1]) * n,
            k_start,
            k_end: group.k_end.min(k_start + self.k_per_split),
            ..group
        }
    }

    /// This block's tiles of `[m, n]`. Clusters take the `groups` in turn, so the blocks that share
    /// loads walk the same steps of k, even where a tile lies outside the output.
    #[inline(always)]
    pub fn tiles(self, shape: &Shape, groups: u32, [m, n]: [u32; 2]) -> impl Iterator<Item = Tile> {
        let ([down, across], place) = (self.group_log2, self.place());
        let block = thread::block_idx_x();
        let mut next =
            if self.is_single() { block } else { self.splits.divide(block >> (down + across)).0 };
        iter::from_fn(
            #[inline(always)]
            move || {
                let group = (next < groups).then_some(next)?;
                next += thread::grid_dim_x() >> (down + across);
                let tile = Tile::numbered(group, m << down, n << across, shape);
                let k_start = tile.k_start + place[2] * self.k_per_split;
                let k_end = tile.k_end.min(k_start + self.k_per_split);
                let (row, col) = (tile.row + place[0] * m, tile.col + place[1] * n);
                Some(Tile { row, col, k_start, k_end, ..tile })
            },
        )
    }
}
