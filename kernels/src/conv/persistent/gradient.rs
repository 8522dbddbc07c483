//! The weight gradient, as its transpose: `patchesᵀ * gradient`, in splits of the pixels.
//!
//! The patches run along the channels, not along the sum. In tf32 only A may do that, and B, the
//! output's gradient, must then be in planes.

use ferrotile_device::tma::Tensor;
use ferrotile_device::warp;
use ferrotile_tile::store::Backlog;
use ferrotile_tile::{
    Cluster, Divisor, Fragment, Load, MainLoop, Params, Product, Tile, Tiling, WarpTile,
};

use super::boxes::{Boxes, Corner};
use super::{Chunk, for_each_chunk};
use crate::conv::{Partials, Patches};

/// The parameter of a weight gradient. It leaves out that of the bias.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct PersistentGradient {
    /// A's map is one for im2col. B's has the gradient by channel and pixel in 16 bits, and by
    /// pixel, channel and image in tf32.
    pub product: Product,
    /// Pixels by taps, each tap in whole planes.
    pub patches: Patches,
    /// One part for each split.
    pub partials: Partials,
    /// For A and for B: 1 if the two blocks of a cluster share it, else 0.
    pub is_shared: [u32; 2],
    /// The pixels of an image in B's map: whole stages.
    pub image_pixels: Divisor,
    /// The taps of a window along x.
    pub taps_across: u32,
    /// 1 to add to `partials`, else 0.
    pub accumulate: u32,
}

impl Params for PersistentGradient {
    #[inline(always)]
    fn product(&self) -> &Product {
        &self.product
    }

    #[inline(always)]
    fn load<L: MainLoop>(&self, tiling: Tiling, _: Cluster, tile: &Tile) -> (impl Load, impl Load) {
        let (Tile { row: top, col: left, .. }, maps) = (*tile, &self.product.operands);
        let patches = Boxes {
            tensor: Tensor::new(self, &maps[0][0]),
            top: 0,
            rows: tiling.m,
            k: L::K,
            k_major: false,
            parts: 1,
            is_shared: self.is_shared[0] != 0,
            corner: move |row, k| self.patches.corner(k, top + row),
        };
        let in_planes = L::ELEMENT_BYTES == 4;
        let gradient = Boxes {
            tensor: Tensor::new(self, &maps[1][0]),
            top: tiling.m,
            rows: tiling.n,
            k: L::K,
            k_major: in_planes,
            parts: L::B_PARTS,
            is_shared: self.is_shared[1] != 0,
            corner: move |row, k| {
                let ((image, pixel), output) = (self.image_pixels.divide(k), left + row);
                Corner::Tiled(if in_planes { [pixel, output, image, 0] } else { [output, k, 0, 0] })
            },
        };
        (patches, gradient)
    }

    #[inline(always)]
    fn store<const R: usize>(&self, results: WarpTile<R>, _: bool) -> Backlog {
        let ([split, top, left], lane) = (results.corner(), warp::lane());
        let (Patches { taps, size: [.., channels], .. }, outputs) =
            (self.patches, self.partials.rows);
        let col_of = |i: usize| {
            let row = top + Fragment::<R>::position(lane, [i, 0])[0];
            let [r, s, channel] = taps.position(row);
            ((r * self.taps_across + s) * channels + channel, row < taps.len && channel < channels)
        };
        let cols = [col_of(0), col_of(1)];
        for_each_chunk(
            &results.sums,
            [left, outputs],
            #[inline(always)]
            |left, chunk| {
                let place = |n: usize| {
                    let (col, exists) = cols[n / 8];
                    let output = left + Fragment::<R>::position(lane, [0, n % 8])[1];
                    (exists && output < outputs)
                        .then(|| self.partials.at::<1>([split, output, col]))
                };
                // All the loads come first, so that they are in flight together.
                let mut old = Chunk::default();
                if self.accumulate != 0 {
                    (0..16)
                        .for_each(|n| old[n / 8][n % 8] = place(n).map_or(0.0, |at| at.load()[0]));
                }
                for n in 0..16 {
                    if let Some(at) = place(n) {
                        at.store([old[n / 8][n % 8] + chunk[n / 8][n % 8]]);
                    }
                }
            },
        );
        Backlog::EMPTY
    }
}
