//! Brings a warp the scales of each stage. A load from L2 can take longer than a stage does, so the
//! lanes share out the scales of several stages, and fetch them as many stages ahead.

use ferrotile_device::warp;
use ferrotile_tile::{Fragment, Shape, Tile};

use super::{BLOCK, Scales};

/// The rows of a warp.
const ROWS: u32 = 16;
/// The stages whose scales are fetched together.
const AHEAD: u32 = 4;

/// A lane's share of the scales of [`AHEAD`] stages.
#[derive(Clone, Copy)]
struct Share {
    /// Each has one stage in each half of the warp.
    of_rows: [f32; 2],
    /// The stages lie in neighbouring lanes.
    of_columns: f32,
}

/// The scales of a warp's rows and its tile's columns, stage after stage.
pub struct BlockScales<'a> {
    of: &'a [Scales; 2],
    /// This lane's row, and the tile's first column.
    place: [u32; 2],
    /// The tile's first step of k, and its last.
    k: [u32; 2],
    ready: Share,
    coming: Share,
}

impl<'a> BlockScales<'a> {
    /// Starts to fetch the first scales of warp number `warp` in `tile`.
    #[inline(always)]
    pub fn new(of: &'a [Scales; 2], shape: &Shape, tile: &Tile, warp: u32) -> Self {
        let row = tile.row + ROWS * warp + warp::lane() % ROWS;
        // Sums past an edge borrow the last scale.
        let place = [row.min(shape.m - 1), tile.col.min(shape.n - 1)];
        let (k, none) =
            ([tile.k_start, tile.k_end - 1], Share { of_rows: [0.0; 2], of_columns: 0.0 });
        let mut scales = Self { of, place, k, ready: none, coming: none };
        scales.fetch(0);
        scales
    }

    #[inline(always)]
    fn fetch(&mut self, first: u32) {
        let ([a, b], [row, col], lane) = (self.of, self.place, warp::lane());
        let k = |step: u32| (self.k[0] + (first + step) * BLOCK).min(self.k[1]);
        let of_rows = [a.load(row, k(lane / ROWS)), a.load(row, k(lane / ROWS + 2))];
        self.coming = Share { of_rows, of_columns: b.load(col, k(lane % AHEAD)) };
    }

    /// The scale of each of this lane's two rows of sums in stage number `step`. Every lane must
    /// call this for each stage in turn.
    #[inline(always)]
    pub fn next(&mut self, step: u32) -> [f32; 2] {
        if step.is_multiple_of(AHEAD) {
            self.ready = self.coming;
            self.fetch(step + AHEAD);
        } else if step.is_multiple_of(2) {
            self.ready.of_rows[0] = self.ready.of_rows[1];
        }
        let of_columns = warp::shuffle(self.ready.of_columns, step % AHEAD);
        let of_row = |i: usize| {
            let [row, _] = Fragment::<4>::position(warp::lane(), [i, 0]);
            warp::shuffle(self.ready.of_rows[0], step % 2 * ROWS + row)
        };
        [of_row(0) * of_columns, of_row(1) * of_columns]
    }
}
