//! How the producer fills a stage, in as few instructions as possible.
//!
//! One thread issues all copies of an operand, and a stage lasts only a few hundred cycles. So an
//! operand's tensor map has an axis for its panels, and one box, at
//! `[along a row, row, panel, matrix]`, is a block's whole slice of a tile.
//!
//! TMA takes longer to make up zeros than to load real values: twice as long for a row of a panel
//! that the operand's edge cuts short. So a second map serves a slice that falls short, and leaves
//! out what is past the edge. Whatever lies in its place reaches only sums outside the output.

use ferrotile_device::tma::Tensor;

use crate::ring::Stage;
use crate::shared::{ROW_BYTES, panel_bytes};

/// The copies for one tile, stage by stage. A pair of loads is a load.
pub trait Load {
    /// The bytes that reach each stage, from this block and any other.
    fn bytes(&self) -> u32;

    /// Starts the copies for stage number `step` of k. The steps of a tile come in order.
    fn load(&mut self, stage: &Stage, step: u32);
}

impl<A: Load, B: Load> Load for (A, B) {
    #[inline(always)]
    fn bytes(&self) -> u32 {
        self.0.bytes() + self.1.bytes()
    }

    #[inline(always)]
    fn load(&mut self, stage: &Stage, step: u32) {
        self.0.load(stage, step);
        self.1.load(stage, step);
    }
}

/// The blocks of a cluster that need the same tiles of an operand. Each loads a slice for all.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Sharing {
    /// The logarithm of how many there are.
    pub count_log2: u32,
    /// Which of them this block is.
    pub index: u32,
    /// A bit for each, by rank in the cluster.
    pub blocks: u32,
}

/// The rows of a tile that the first of its blocks loads. A panel is never divided.
pub const fn slice_rows(rows: u32, element_bytes: u32, k_major: bool, blocks_log2: u32) -> u32 {
    let width = panel_bytes(rows, element_bytes) / element_bytes;
    if k_major { rows >> blocks_log2 } else { (rows >> blocks_log2).next_multiple_of(width) }
}

/// How many rows are loaded of an mn-major tile that has `rows` inside the operand: whole panels, or
/// whole pieces of 16 bytes if the second map serves nothing but the panel that is cut short.
#[inline(always)]
pub const fn loaded_rows(rows: u32, tile_rows: u32, element_bytes: u32, blocks_log2: u32) -> u32 {
    let width = panel_bytes(tile_rows, element_bytes) / element_bytes;
    let is_alone = slice_rows(tile_rows, element_bytes, false, blocks_log2) == width
        || blocks_log2 == 0 && rows < width;
    let last = if is_alone { 16 / element_bytes } else { width } - 1;
    (rows + last) & !last
}

/// A, or the transpose of B.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    /// In boxes of a whole slice; and of the rows that those leave if k-major, or else of a panel.
    pub maps: [Tensor<'a>; 2],
    /// Whether L2 should evict it first, for an operand that has a choice.
    pub passes: Option<bool>,
    pub k_major: bool,
    pub element_bytes: u32,
    /// The elements along k from one stage to the next.
    pub stride: u32,
    /// How many tiles a stage takes, one after the other along k.
    pub parts: u32,
    pub rows: u32,
    pub tile_rows: u32,
    /// Where its tile lies in a stage.
    pub offset: u32,
    pub sharing: Sharing,
}

/// This block's slice of one tile.
pub(crate) struct Slice<'a> {
    of: Operand<'a>,
    bytes: u32,
    tensor: Tensor<'a>,
    boxes: u32,
    /// Where the first box lands in a stage, and where it starts at the first step of k.
    offset: u32,
    corner: [u32; 4],
}

impl<'a> Operand<'a> {
    /// The rows in a panel.
    #[inline(always)]
    fn width(&self) -> u32 {
        panel_bytes(self.tile_rows, self.element_bytes) / self.element_bytes
    }

    /// The slice of the tile from row `top` on, in matrix `batch`.
    #[inline(always)]
    pub fn slice(self, batch: u32, top: u32) -> Slice<'a> {
        let (Self { k_major, tile_rows, sharing, .. }, width) = (self, self.width());
        let whole = slice_rows(tile_rows, self.element_bytes, k_major, sharing.count_log2);
        let (in_tile, skipped) =
            (self.rows.saturating_sub(top).min(tile_rows), sharing.index * whole);
        let (row, rows) = (top + skipped, in_tile.saturating_sub(skipped).min(whole));
        let tensor = if rows == whole { self.maps[0] } else { self.maps[1] };
        let in_panels = loaded_rows(in_tile, tile_rows, self.element_bytes, sharing.count_log2);
        Slice {
            bytes: self.parts * ROW_BYTES * if k_major { in_tile } else { in_panels },
            tensor: self.passes.map_or(tensor, |passes| tensor.evicted_first_if(passes)),
            boxes: if k_major || rows == whole { rows.min(1) } else { rows.div_ceil(width) },
            offset: self.offset + skipped * ROW_BYTES,
            corner: match (k_major, rows == whole) {
                (true, _) => [0, row, 0, batch],
                (false, true) => [0, 0, row / width, batch],
                (false, false) => [row, 0, 0, batch],
            },
            of: self,
        }
    }
}

impl Load for Slice<'_> {
    #[inline(always)]
    fn bytes(&self) -> u32 {
        self.bytes
    }

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn load(&mut self, stage: &Stage, step: u32) {
        for part in 0..self.of.parts {
            self.load_part(stage, step, part);
        }
    }
}

impl Slice<'_> {
    #[inline(always)]
    fn load_part(&self, stage: &Stage, step: u32, part: u32) {
        let (of, [x, y, panel, batch]) = (&self.of, self.corner);
        let k = (step * of.parts + part) * of.stride;
        let (x, y) = if of.k_major { (k, y) } else { (x, k) };
        // With a constant bound, this unrolls into a chain of tests that is nearly always left early.
        for index in 0..of.tile_rows / of.width() {
            if index == self.boxes {
                break;
            }
            let skip = index * of.width();
            let corner = [(x + skip) as i32, y as i32, panel as i32, batch as i32];
            let offset = self.offset + (part * of.tile_rows + skip) * ROW_BYTES;
            match of.sharing.count_log2 {
                0 => stage.load(self.tensor, corner, offset),
                _ => stage.multicast(self.tensor, corner, offset, of.sharing.blocks as u16),
            }
        }
    }
}
