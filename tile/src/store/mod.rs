//! From a warp's registers to the output, by way of a small buffer of its own.
//!
//! A warp holds 16 rows of the tile, scattered in pairs over its lanes. The buffer puts them back
//! in order. Since no two warps share one, none waits for another.

mod at_once;
mod direct;
mod input;
mod tma;

pub use at_once::WIDEST_AT_ONCE;
use ferrotile_device::tma::{Tensor, wait_for_stores};
use ferrotile_device::{Shared, thread, warp};
pub use tma::{Backlog, output_box};

use crate::shared::ROW_BYTES;
use crate::{Float, Fragment, GemmArgs, Matrix, StandardEpilogue, Tile, Values};

/// The rows that a warp holds.
pub(crate) const ROWS: u32 = 16;
/// One box of a TMA store. A buffer has two, so that one fills while the other drains.
const BOX_BYTES: u32 = ROWS * ROW_BYTES;

/// The buffers of all the warps that hold `rows` rows. Those warps must come first in the block.
pub const fn buffer_bytes(rows: u32) -> u32 {
    rows / ROWS * 2 * BOX_BYTES
}

/// A warp's buffer, and the matrix, row and column of its first sum.
#[derive(Clone, Copy)]
struct Staging {
    buffer: Shared<u8>,
    lane: u32,
    corner: [u32; 3],
}

impl Staging {
    #[inline(always)]
    fn new(buffers: Shared<u8>, corner: [u32; 3]) -> Self {
        let buffer = buffers.add(thread::thread_idx_x() / warp::SIZE * 2 * BOX_BYTES);
        Self { buffer, lane: warp::lane(), corner }
    }

    /// Waits until at most `PENDING` of this warp's TMA stores still read its buffer.
    #[inline(always)]
    fn wait<const PENDING: u32>(&self) {
        wait_for_stores::<PENDING>();
        warp::sync_warp();
    }
}

/// One warp's sums, and where they belong.
pub struct WarpTile<const R: usize> {
    /// This thread's sums.
    pub sums: Fragment<R>,
    /// Whether they are the transpose of the output.
    pub(crate) transposed: bool,
    /// Whether few registers are left beside them.
    pub(crate) is_cramped: bool,
    staging: Staging,
    pub(crate) batch: u32,
    /// The rows and columns that the product has.
    end: [u32; 2],
}

impl<const R: usize> WarpTile<R> {
    /// The `sums` of this warp, which is number `warp` in `tile`.
    #[inline(always)]
    pub fn new(
        sums: Fragment<R>,
        buffers: Shared<u8>,
        of: &GemmArgs,
        tile: &Tile,
        warp: u32,
    ) -> Self {
        let staging = Staging::new(buffers, [tile.output, tile.row + ROWS * warp, tile.col]);
        Self {
            sums,
            transposed: false,
            is_cramped: false,
            staging,
            batch: tile.batch,
            end: [of.shape.m, of.shape.n],
        }
    }

    /// A tile in the same place, with a copy of the `2 * S` columns from `first` on: a multiple of 8.
    #[inline(always)]
    pub fn part<const S: usize>(&self, first: u32) -> WarpTile<S> {
        let mut sums = Fragment([0.0; S]);
        for r in 0..S {
            sums.0[r] = self.sums.0[first as usize / 2 + r];
        }
        let Self { transposed, is_cramped, staging, batch, end, .. } = *self;
        WarpTile { sums, transposed, is_cramped, staging, batch, end }
    }

    /// [`Self::part`], in the place that those columns have.
    #[inline(always)]
    pub fn columns<const S: usize>(&self, first: u32) -> WarpTile<S> {
        let mut part = self.part(first);
        part.staging.corner[2] += first;
        part
    }

    /// The matrix of the output, the row and the column of this warp's first sum.
    #[inline(always)]
    pub fn corner(&self) -> [u32; 3] {
        self.staging.corner
    }

    /// Which matrix of the output the sums go to.
    #[doc(hidden)]
    #[inline(always)]
    pub fn output_mut(&mut self) -> &mut u32 {
        &mut self.staging.corner[0]
    }

    /// [`Self::store_by_tma`], where `c` goes on below the rows that `epilogue` has. A box cannot be
    /// cut short, so a warp that crosses the last of those rows writes directly.
    #[doc(hidden)]
    #[inline(always)]
    pub fn store_rows(self, c: Tensor, epilogue: &StandardEpilogue, may_hold: bool) -> Backlog {
        if self.staging.corner[1] + ROWS <= epilogue.rows {
            return self.store_by_tma(c, epilogue, may_hold);
        }
        self.staging.wait::<0>();
        Self { end: [epilogue.rows, epilogue.cols], ..self }.store(epilogue);
        Backlog::EMPTY
    }

    /// Finishes and writes the sums, whatever the strides and the epilogue.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub fn store(&self, epilogue: &StandardEpilogue) {
        if self.transposed {
            self.store_as::<true>(epilogue)
        } else {
            self.store_as::<false>(epilogue)
        }
    }

    #[inline(always)]
    fn store_as<const TRANSPOSED: bool>(&self, epilogue: &StandardEpilogue) {
        const PITCH: u32 = 40;
        let Staging { buffer, lane, corner: [output, top, first] } = self.staging;
        // Draining 32 columns takes long, so this loop stays rolled. Registers cannot be indexed
        // at run time, and a chain of tests picks them out instead.
        let (buffer, mut left, mut pick) = (buffer.cast::<f32>(), first, 1u32);
        while top < self.end[0] && left < self.end[1].min(first + 2 * R as u32) {
            for chunk in 0..R / 16 {
                if pick >> chunk & 1 != 0 {
                    self.for_each_pair(chunk, |[row, col], pair| match TRANSPOSED {
                        false => buffer.add(row * PITCH + col).cast().store(pair),
                        true => (0..2).for_each(|i| {
                            buffer.add((col + i) * (PITCH / 2) + row).store(pair[i as usize])
                        }),
                    });
                }
            }
            warp::sync_warp();
            match TRANSPOSED {
                false if self.is_cramped => {
                    epilogue.store_each::<ROWS, 32, PITCH>(buffer, [output, top, left], lane)
                }
                true if self.is_cramped => {
                    epilogue.store_each::<32, ROWS, 20>(buffer, [output, left, top], lane)
                }
                false => {
                    epilogue.store_tile::<ROWS, 32, PITCH, 32>(buffer, [output, top, left], lane)
                }
                true => epilogue.store_tile::<32, ROWS, 20, 32>(buffer, [output, left, top], lane),
            }
            warp::sync_warp();
            (left, pick) = (left + 32, pick << 1);
        }
    }

    /// Visits this lane's pairs of sums in a chunk of 32 columns, with their places in that chunk.
    #[inline(always)]
    fn for_each_pair(&self, chunk: usize, visit: impl Fn([u32; 2], [f32; 2])) {
        for pair in 0..8 {
            let [i, j] = [pair % 2, pair / 2 * 2];
            let sums = [self.sums[[i, 8 * chunk + j]], self.sums[[i, 8 * chunk + j + 1]]];
            visit(Fragment::<R>::position(self.staging.lane, [i, j]), sums);
        }
    }

    /// The elements of `input` at `N` places in this warp's rows; 0 outside the product.
    #[inline(always)]
    fn fetch<const N: usize>(
        &self,
        (input, float): (&Matrix, Float),
        place: impl Fn(usize) -> Option<[u32; 2]>,
    ) -> [[f32; 1]; N] {
        let (mut starts, mut inside, [_, top, left]) = ([0; N], [false; N], self.staging.corner);
        for i in 0..N {
            let Some([row, col]) = place(i) else { continue };
            starts[i] = input.index(self.batch, top + row, left + col);
            inside[i] = top + row < self.end[0] && left + col < self.end[1];
        }
        float.load_runs(input.base, starts, inside)
    }
}

impl<const R: usize> Values for WarpTile<R> {
    #[inline(always)]
    fn map(&mut self, function: impl Fn(f32) -> f32) {
        self.sums.update(|_, sum| function(sum));
    }

    /// Pass the strides as constants where they are known, and only one of these paths is compiled.
    #[inline(always)]
    fn combine(&mut self, input: &Matrix, float: Float, function: impl Fn(f32, f32) -> f32) {
        let Staging { buffer, lane, .. } = self.staging;
        let position = |index| Fragment::<R>::position(lane, index);
        let is_vector = input.row_stride == 0 || input.col_stride == 0;
        let by_column = (input.row_stride == 0) != self.transposed;
        let input = (&if self.transposed { input.transposed() } else { *input }, float);
        if is_vector && by_column {
            // Each lane fetches every 32nd value, and they exchange those in the buffer.
            let (buffer, col) = (buffer.cast::<f32>(), |i: usize| lane + warp::SIZE * i as u32);
            let fetched = self.fetch::<8>(input, |i| (i < R / 16).then(|| [0, col(i)]));
            self.staging.wait::<0>();
            (0..R / 16).for_each(|i| buffer.add(col(i)).store(fetched[i][0]));
            warp::sync_warp();
            for pair in 0..R / 4 {
                let inputs: [f32; 2] = buffer.add(position([0, 2 * pair])[1]).cast().load();
                for n in 0..4 {
                    let (index, input) = ([n / 2, 2 * pair + n % 2], inputs[n % 2]);
                    self.sums[index] = function(self.sums[index], input);
                }
            }
            warp::sync_warp();
        } else if is_vector {
            let fetched = self.fetch::<2>(input, |i| Some([position([i, 0])[0], 0]));
            self.sums.update(|[i, _], sum| function(sum, fetched[i][0]));
        } else {
            for chunk in 0..R / 8 {
                let index = |n: usize| [n % 2, 4 * chunk + n / 2];
                let fetched = self.fetch::<8>(input, |n| Some(position(index(n))));
                for n in 0..8 {
                    self.sums[index(n)] = function(self.sums[index(n)], fetched[n][0]);
                }
            }
        }
    }
}
