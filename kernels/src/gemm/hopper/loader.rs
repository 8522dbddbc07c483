//! The producer's copies for one operand, in as few instructions as possible.
//!
//! One thread issues them all, and a stage lasts only a few hundred cycles. So an operand's tensor
//! map has an axis for its panels, and one box, at `[along a row, row, panel, matrix]`, is a
//! block's whole share of a tile.
//!
//! TMA takes longer to make up a line of zeros than to load a real one, so a second map serves a
//! share that falls short, and leaves out the lines past the operand's edge. Whatever lies in their
//! place reaches only sums that are outside the output.

use ferrotile_device::tma::Tensor;
use ferrotile_device::{Mbarrier, Shared};

use super::operand::{ROW_BYTES, panel_row_bytes};

/// One block, or two of a cluster that need the same tiles. Each loads a share and sends it to both.
#[derive(Clone, Copy)]
pub struct Sharing {
    /// Whether there are two.
    pub paired: bool,
    /// Which of them this block is.
    pub index: u32,
    /// One bit for each, by rank in the cluster.
    pub blocks: u16,
}

/// The lines of a tile that its first block loads. A panel is never divided.
pub const fn share(lines: u32, element_bytes: u32, k_major: bool, paired: bool) -> u32 {
    let width = panel_row_bytes(lines, element_bytes) / element_bytes;
    match (paired, k_major) {
        (false, _) => lines,
        (true, true) => lines / 2,
        (true, false) => (lines / 2).next_multiple_of(width),
    }
}

/// Loads the tiles of one operand, which have `LINES` lines.
#[derive(Clone, Copy)]
pub struct Loader<'a, const LINES: u32> {
    /// The operand, in boxes of a whole [`share`].
    pub whole: Tensor<'a>,
    /// The operand in boxes of the lines that those leave if it is k-major, and else of one panel.
    pub edge: Tensor<'a>,
    /// Whether k is its contiguous axis.
    pub k_major: bool,
    /// The bytes of one element.
    pub element_bytes: u32,
    /// The lines of the operand.
    pub end: u32,
    /// Who else wants them.
    pub sharing: Sharing,
}

impl<'a, const LINES: u32> Loader<'a, LINES> {
    /// How to load this block's share of the tile from line `top` on, in matrix `batch`.
    #[inline(always)]
    pub fn tile(&self, batch: u32, top: u32) -> TileLoader<'a, LINES> {
        let Self { k_major, element_bytes, sharing, .. } = *self;
        let width = panel_row_bytes(LINES, element_bytes) / element_bytes;
        let share = share(LINES, element_bytes, k_major, sharing.paired);
        let (in_tile, skipped) = (self.end.saturating_sub(top).min(LINES), sharing.index * share);
        let (line, lines) = (top + skipped, in_tile.saturating_sub(skipped).min(share));
        let is_whole = lines == share;
        TileLoader {
            bytes: ROW_BYTES * if k_major { in_tile } else { in_tile.next_multiple_of(width) },
            tensor: if is_whole { self.whole } else { self.edge },
            boxes: if k_major || is_whole { lines.min(1) } else { lines.div_ceil(width) },
            offset: skipped * ROW_BYTES,
            corner: match (k_major, is_whole) {
                (true, _) => [0, line, 0, batch],
                (false, true) => [0, 0, line / width, batch],
                (false, false) => [line, 0, 0, batch],
            },
            k_major,
            steps: ROW_BYTES / element_bytes,
            width,
            sharing,
        }
    }
}

/// Loads a share of one tile, stage by stage.
pub struct TileLoader<'a, const LINES: u32> {
    /// The bytes that reach each stage, from this block and its partner.
    pub bytes: u32,
    tensor: Tensor<'a>,
    boxes: u32,
    /// Where the first box lands in a stage, and where it starts at the first step of k.
    offset: u32,
    corner: [u32; 4],
    k_major: bool,
    /// The steps of k in a stage, and the lines in a panel.
    steps: u32,
    width: u32,
    sharing: Sharing,
}

impl<const LINES: u32> TileLoader<'_, LINES> {
    /// Starts to load stage number `step` of k.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub fn load(&self, to: Shared<u8>, step: u32, done: Mbarrier) {
        let ([x, y, panel, batch], k) = (self.corner, step * self.steps);
        let (x, y) = if self.k_major { (k, y) } else { (x, k) };
        // With a constant bound, this unrolls into a chain of tests that is nearly always left early.
        for index in 0..LINES / self.width {
            if index == self.boxes {
                break;
            }
            let skip = index * self.width;
            let corner = [(x + skip) as i32, y as i32, panel as i32, batch as i32];
            let to = to.add(self.offset + skip * ROW_BYTES);
            if self.sharing.paired {
                self.tensor.multicast(to, corner, done, self.sharing.blocks);
            } else {
                self.tensor.load(to, corner, done);
            }
        }
    }
}
