//! The forward pass and the input's gradient: `output = patches * filtersᵀ`.

use ferrotile_device::tma::Tensor;
use ferrotile_device::warp;
use ferrotile_tile::store::Backlog;
use ferrotile_tile::{
    Cluster, Fragment, Load, MainLoop, Params, Product, StandardEpilogue, Tile, Tiling, WarpTile,
};

use super::boxes::{Boxes, Corner};
use super::for_each_chunk;
use crate::conv::{Output, Patches};

/// The parameter of a correlation.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct PersistentCorrelation {
    /// A's map is one for im2col. B's has the filters by channel, x, y and output; or, in 16 bits,
    /// by output, x, y and channel, which is how the input's gradient finds the weights.
    pub product: Product,
    /// Pixels by taps, each tap in whole planes.
    pub patches: Patches,
    /// The results. TMA writes them if they are a plain matrix.
    pub output: Output,
    /// For A and for B: 1 if the two blocks of a cluster share it, else 0.
    pub is_shared: [u32; 2],
    /// The y and x of the filters' tap that goes with a window's first: their first or their last.
    pub first_tap: [u32; 2],
}

impl Params for PersistentCorrelation {
    #[inline(always)]
    fn product(&self) -> &Product {
        &self.product
    }

    #[inline(always)]
    fn load<L: MainLoop>(&self, tiling: Tiling, _: Cluster, tile: &Tile) -> (impl Load, impl Load) {
        let (Tile { row: top, col: left, .. }, maps) = (*tile, &self.product.operands);
        let k_major = L::ELEMENT_BYTES == 4 || self.product.gemm.k_major()[1];
        let patches = Boxes {
            tensor: Tensor::new(self, &maps[0][0]),
            top: 0,
            rows: tiling.m,
            k: L::K,
            k_major: true,
            parts: 1,
            is_shared: self.is_shared[0] != 0,
            corner: move |row, k| self.patches.corner(top + row, k),
        };
        let filters = Boxes {
            tensor: Tensor::new(self, &maps[1][0]),
            top: tiling.m,
            rows: tiling.n,
            k: L::K,
            k_major,
            parts: L::B_PARTS,
            is_shared: self.is_shared[1] != 0,
            corner: move |row, k| {
                let ([r, s, channel], output) = (self.patches.taps.position(k), left + row);
                let (y, x) = (r.abs_diff(self.first_tap[0]), s.abs_diff(self.first_tap[1]));
                Corner::Tiled(if k_major {
                    [channel, x, y, output]
                } else {
                    [output, x, y, channel]
                })
            },
        };
        (patches, filters)
    }

    #[inline(always)]
    fn store<const R: usize>(&self, results: WarpTile<R>, may_hold: bool) -> Backlog {
        let Product { c, gemm, stores_by_tma, .. } = &self.product;
        if *stores_by_tma != 0 {
            return results.store_by_tma(Tensor::new(self, c), &gemm.epilogue, may_hold);
        }
        scatter(&self.output, &results.sums, results.corner());
        Backlog::EMPTY
    }
}

/// Writes a warp's sums from its registers. Eight lanes hold neighbouring pixels and four hold
/// neighbouring channels, so planes and channels-last both get whole sectors.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
fn scatter<const R: usize>(output: &Output, sums: &Fragment<R>, [_, top, left]: [u32; 3]) {
    let (lane, cols) = (warp::lane(), [left, output.epilogue.cols]);
    let pixel = |i: usize, run: u32| {
        let row = top + Fragment::<R>::position(lane, [i, 0])[0];
        let epilogue = output.of_pixel(row, run);
        StandardEpilogue {
            rows: if row < output.pixels.len { epilogue.rows } else { 0 },
            ..epilogue
        }
    };
    // A thread's first pair of columns, and the step from one pair to its next.
    let first_col = || Fragment::<R>::position(lane, [0, 0])[1];
    let step = const { Fragment::<R>::position(0, [0, 2])[1] };
    if output.epilogue.has_runs_of_four != 0 {
        // An odd lane's run is the one around its second pair.
        let (pixels, first_run) =
            ([pixel(0, 4), pixel(1, 4)], lane % 2 * (step / 4) + first_col() / 4);
        for_each_chunk(
            sums,
            cols,
            #[inline(always)]
            |left, chunk| {
                for i in 0..2 {
                    let runs = [run_of_four(&chunk[i], 0), run_of_four(&chunk[i], 4)];
                    pixels[i].store_runs(0, left / 4 + first_run, 2 * step / 4, 0, runs);
                }
            },
        );
    } else {
        let pixels = [pixel(0, 1), pixel(1, 1)];
        for_each_chunk(
            sums,
            cols,
            #[inline(always)]
            |left, chunk| {
                for n in 0..4 {
                    let (row, j) = (&chunk[n / 2], n % 2);
                    let runs = [[row[j]], [row[j + 2]], [row[j + 4]], [row[j + 6]]];
                    pixels[n / 2].store_runs(0, left + first_col() + j as u32, step, 0, runs);
                }
            },
        );
    }
}

/// Of the two pairs from `first` on, an even lane takes its neighbour's first and gives its own
/// second. Each is left with four channels in a row.
#[inline(always)]
fn run_of_four(row: &[f32; 8], first: usize) -> [f32; 4] {
    let ([a, b], [c, d]) = ([row[first], row[first + 1]], [row[first + 2], row[first + 3]]);
    let is_even = warp::lane().is_multiple_of(2);
    let exchange = |even, odd| warp::shuffle_xor(if is_even { even } else { odd }, 1);
    let (x, y) = (exchange(c, a), exchange(d, b));
    if is_even { [a, b, x, y] } else { [x, y, c, d] }
}
