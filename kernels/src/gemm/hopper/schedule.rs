//! Which tiles a persistent block takes, and which blocks of its cluster it shares operands with.

use ferrotile_device::{cluster, thread};

use super::loader::Sharing;
use crate::gemm::{PersistentArgs, Shape, Tile};

/// A block's tiles. Clusters take groups of neighbouring tiles in turn, so each block of one
/// walks the same steps of k, even where its own tile lies outside the output.
pub struct Schedule<'a> {
    shape: &'a Shape,
    tile: [u32; 2],
    /// The logarithms of a group's tiles, down and across.
    paired: [u32; 2],
    /// This block's tile within each group.
    place: [u32; 2],
    next: u32,
    clusters: u32,
    groups: u32,
}

impl<'a> Schedule<'a> {
    /// The schedule of this block, for tiles of `tile` rows and columns.
    #[inline(always)]
    pub fn new(args: &'a PersistentArgs, tile: [u32; 2]) -> Self {
        let [down, across] = args.paired;
        let (rank, size_log2) = (cluster::block_rank(), down + across);
        Self {
            shape: &args.tma.gemm.shape,
            tile,
            paired: args.paired,
            place: [rank & down, rank >> down],
            next: thread::block_idx_x() >> size_log2,
            clusters: thread::grid_dim_x() >> size_log2,
            groups: args.groups,
        }
    }

    /// The blocks that share a tile of A with this one, and those that share a tile of B.
    #[inline(always)]
    pub fn sharing(&self) -> (Sharing, Sharing) {
        let ([down, across], [row, col]) = (self.paired, self.place);
        // Ranks run down first. A pair's other block differs from this one in one bit of its rank.
        let rank = row + (col << down);
        let with = |other: u32| (1u32 << rank | 1 << other) as u16;
        (
            Sharing { paired: across != 0, index: col, blocks: with(rank ^ (across << down)) },
            Sharing { paired: down != 0, index: row, blocks: with(rank ^ down) },
        )
    }
}

impl Iterator for Schedule<'_> {
    type Item = Tile;

    #[inline(always)]
    fn next(&mut self) -> Option<Tile> {
        if self.next >= self.groups {
            return None;
        }
        let ([m, n], [down, across]) = (self.tile, self.paired);
        let mut tile = Tile::numbered(self.next, m << down, n << across, self.shape);
        tile.row += self.place[0] * m;
        tile.col += self.place[1] * n;
        self.next += self.clusters;
        Some(tile)
    }
}
