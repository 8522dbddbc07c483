//! A producer's copies.
//!
//! The blocks that share a k-major tile each load some of its rows. Those that share an mn-major one
//! each load some steps of k, in every panel. Panels are always 128 bytes wide, and a narrower box
//! fills part of the last, so a tile may have any multiple of 16 rows. As in [`crate::load`], a box
//! of its own keeps TMA from making up zeros past the operand's edge.

use ferrotile_device::tma::Tensor;

use crate::load::Sharing;
use crate::ring::Stage;
use crate::shared::{ROW_BYTES, TmaBox};

/// The boxes of an operand's tensor maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BoxKind {
    /// A block's slice of a tile, or of a panel.
    Whole,
    /// The part of a panel that ends a tile.
    TileEnd,
    /// What the operand's edge leaves of either.
    Edge,
}

impl BoxKind {
    /// In the order of the maps.
    pub const ALL: [Self; 3] = [Self::Whole, Self::TileEnd, Self::Edge];
}

/// A, or the transpose of B, cut into tiles.
#[derive(Clone, Copy, Debug)]
pub struct Tiled {
    /// The rows of the operand.
    pub rows: u32,
    /// The rows of a tile.
    pub tile_rows: u32,
    /// The bytes of an element.
    pub element_bytes: u32,
    /// Whether k is its contiguous axis.
    pub k_major: bool,
    /// The logarithm of how many blocks share a tile.
    pub blocks_log2: u32,
}

impl Tiled {
    /// The rows of a panel, and the steps of k in a stage.
    #[inline(always)]
    const fn side(&self) -> u32 {
        ROW_BYTES / self.element_bytes
    }

    /// TMA moves whole pieces of 16 bytes.
    #[inline(always)]
    const fn in_pieces(&self, rows: u32) -> u32 {
        let last = 16 / self.element_bytes - 1;
        (rows + last) & !last
    }

    /// Whether each block's slice starts where the swizzle does.
    pub const fn can_be_shared(&self) -> bool {
        !self.k_major || self.tile_rows.is_multiple_of(8 << self.blocks_log2)
    }

    /// The box of that `kind`, unless no block needs one.
    pub fn box_of(&self, kind: BoxKind) -> Option<TmaBox> {
        let whole = if self.k_major { self.tile_rows >> self.blocks_log2 } else { self.side() };
        let rows = match kind {
            BoxKind::Whole if self.rows.min(self.tile_rows) >= whole => whole,
            BoxKind::TileEnd if self.rows >= self.tile_rows => self.tile_rows % whole,
            BoxKind::Edge => self.rows % self.tile_rows % whole,
            BoxKind::Whole | BoxKind::TileEnd => 0,
        };
        let [inner, outer] = match self.k_major {
            true => [self.side(), rows],
            false => [self.in_pieces(rows), self.side() >> self.blocks_log2],
        };
        (rows != 0).then_some(TmaBox { inner, outer, swizzle: ROW_BYTES })
    }

    /// This block's copies for the tile from row `top` on.
    #[inline(always)]
    pub(super) fn copies(&self, sharing: Sharing, top: u32) -> Copies {
        let inside = self.rows.saturating_sub(top).min(self.tile_rows);
        let slice = if self.k_major { self.tile_rows } else { self.side() } >> self.blocks_log2;
        let skipped = sharing.index * slice;
        let (rows, whole, has_last, corner, step) = if self.k_major {
            let own = inside.saturating_sub(skipped);
            (
                inside,
                u32::from(own >= slice),
                own != 0 && own < slice,
                [0, top + skipped],
                [self.side(), 0],
            )
        } else {
            let has_last = !inside.is_multiple_of(self.side());
            (
                self.in_pieces(inside),
                inside / self.side(),
                has_last,
                [top, skipped],
                [0, self.side()],
            )
        };
        Copies {
            bytes: rows * ROW_BYTES,
            whole,
            count: whole + u32::from(has_last),
            last: if inside == self.tile_rows { BoxKind::TileEnd } else { BoxKind::Edge },
            offset: skipped * ROW_BYTES,
            corner,
            step,
            side: self.side(),
            blocks: if self.blocks_log2 == 0 { 0 } else { sharing.blocks as u16 },
        }
    }
}

/// What a block loads of one operand, for each stage.
pub(super) struct Copies {
    /// What reaches the stage, from this block and any other.
    pub bytes: u32,
    /// Of its `count` boxes, so many are whole, and any other is of the kind `last`.
    whole: u32,
    count: u32,
    pub last: BoxKind,
    /// Where the first box lands in the operand's tile.
    offset: u32,
    /// Where that box starts in the first stage, and how far it moves with each.
    corner: [u32; 2],
    step: [u32; 2],
    side: u32,
    /// The blocks to multicast to, if any.
    blocks: u16,
}

impl Copies {
    /// Starts them for stage number `step` of k in `matrix`, where the tile lies at byte `start`.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub fn start(
        &self,
        stage: &Stage,
        [whole, last]: [Tensor; 2],
        [step, matrix, start]: [u32; 3],
    ) {
        let [x, y] = [0, 1].map(|axis| self.corner[axis] + step * self.step[axis]);
        // With a constant bound, this unrolls into a chain of tests that is nearly always left early.
        for index in 0..256 / self.side {
            if index == self.count {
                break;
            }
            let tensor = if index < self.whole { whole } else { last };
            let corner = [(x + index * self.side) as i32, y as i32, 0, matrix as i32];
            let offset = start + self.offset + index * self.side * ROW_BYTES;
            match self.blocks {
                0 => stage.load(tensor, corner, offset),
                blocks => stage.multicast(tensor, corner, offset, blocks),
            }
        }
    }
}
