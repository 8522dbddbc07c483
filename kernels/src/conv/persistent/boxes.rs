//! An operand's tile, loaded box by box.

use ferrotile_device::cluster;
use ferrotile_device::tma::Tensor;
use ferrotile_tile::Load;
use ferrotile_tile::ring::Stage;
use ferrotile_tile::shared::ROW_BYTES;

use crate::conv::Patches;

/// Where a box starts.
pub(super) enum Corner {
    /// In an ordinary map.
    Tiled([u32; 4]),
    /// In one for im2col: the first window, and the tap.
    Windows([i32; 4], [u8; 2]),
}

impl Patches {
    /// The box that starts at `row` and `col`. The dilation must be positive. A box that lies
    /// outside the matrix reaches no result, so any other will do for it.
    #[inline(always)]
    pub(super) fn corner(&self, row: u32, col: u32) -> Corner {
        let [image, p, q] = self.pixels.position(if row < self.pixels.len { row } else { 0 });
        let [r, s, channel] = self.taps.position(if col < self.taps.len { col } else { 0 });
        let y = self.origin[0] + self.stride[0] * p as i32;
        let x = self.origin[1] + self.stride[1] * q as i32;
        let tap = [(s * self.dilation[1] as u32) as u8, (r * self.dilation[0] as u32) as u8];
        Corner::Windows([channel as i32, x, y, image as i32], tap)
    }
}

/// A tile that is one box if it is k-major, and otherwise a box for each panel.
pub(super) struct Boxes<'a, F> {
    pub tensor: Tensor<'a>,
    /// The row of a stage at which the tile starts, and its own rows.
    pub top: u32,
    pub rows: u32,
    /// The steps of k in a stage, which are also the rows of a panel.
    pub k: u32,
    pub k_major: bool,
    /// How many tiles a stage takes, one after the other along k, in an ordinary map.
    pub parts: u32,
    /// Whether the cluster's two blocks both need the tile. Each then loads every second box, and
    /// a k-major tile is two.
    pub is_shared: bool,
    /// The box that starts at a row of the tile and a step of k.
    pub corner: F,
}

impl<F: Fn(u32, u32) -> Corner> Load for Boxes<'_, F> {
    #[inline(always)]
    fn bytes(&self) -> u32 {
        self.parts * self.rows * ROW_BYTES
    }

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn load(&mut self, stage: &Stage, step: u32) {
        const BOTH: u16 = 0b11;
        let (tensor, is_shared) = (self.tensor, self.is_shared);
        let box_rows = if self.k_major { self.rows >> u32::from(is_shared) } else { self.k };
        for index in 0..(self.rows / self.k).max(2) {
            let row = index * box_rows;
            if row >= self.rows || is_shared && index % 2 != cluster::block_rank() {
                continue;
            }
            let offset = (self.top + row) * ROW_BYTES;
            match (self.corner)(row, step * self.k) {
                Corner::Tiled([first, x, y, image]) => {
                    for part in 0..self.parts {
                        let at = [first * self.parts + part * self.k, x, y, image];
                        let offset = offset + part * self.rows * ROW_BYTES;
                        match is_shared {
                            false => stage.load(tensor, at.map(|at| at as i32), offset),
                            true => stage.multicast(tensor, at.map(|at| at as i32), offset, BOTH),
                        }
                    }
                }
                Corner::Windows(first, tap) => {
                    stage.load_im2col(tensor, first, tap, offset, is_shared.then_some(BOTH))
                }
            }
        }
    }
}
