//! The way out for a block's only tile. The ring is free by then, so a warp puts all its results in
//! order there at once, and writes them itself: waiting for TMA would only delay the end.

use ferrotile_device::convert::{pack_bf16, pack_f16};
use ferrotile_device::math::opaque;
use ferrotile_device::{Global, Shared, mma, warp};

use super::Params;
use crate::shared::{ROW_BYTES, panel_bytes, swizzled};
use crate::store::ROWS;
use crate::{Float, Fragment, Matrix};

/// The bytes that a lane writes at a time.
const PIECE: u32 = 16;

/// Where a warp's results go.
#[derive(Clone, Copy)]
pub(super) struct Window {
    first: Global<u8>,
    /// The bytes from one row of the output to the next.
    pitch: u64,
    /// The rows of the output from `first` on, and the bytes in each.
    room: [u32; 2],
}

/// A warp's results as the output has them, in swizzled panels.
#[derive(Clone, Copy)]
struct Sheet {
    start: Shared<u8>,
    rows: u32,
    row_bytes: u32,
    panel_bytes: u32,
    lane: u32,
}

impl Sheet {
    #[inline(always)]
    fn at<T>(&self, row: u32, byte: u32) -> Shared<T> {
        let width = self.panel_bytes;
        self.start.add(byte / width * self.rows * width + swizzled(width, row, byte % width)).cast()
    }

    #[inline(always)]
    fn put_f32<const R: usize, const TRANSPOSED: bool>(&self, sums: &Fragment<R>) {
        for pair in 0..R / 2 {
            let [i, j] = [pair % 2, pair / 2 * 2];
            let [row, col] = Fragment::<R>::position(self.lane, [i, j]);
            let pair = [sums[[i, j]], sums[[i, j + 1]]];
            match TRANSPOSED {
                false => self.at(row, 4 * col).store(pair),
                true => (0..2).for_each(|n| self.at(col + n, 4 * row).store(pair[n as usize])),
            }
        }
    }

    #[inline(always)]
    fn put_16_bit<const R: usize, const TRANSPOSED: bool>(
        &self,
        sums: &Fragment<R>,
        pack: impl Fn(f32, f32) -> u32,
    ) {
        let lane = self.lane;
        for i in 0..R / 8 {
            let word = |j: usize| pack(sums.0[8 * i + 2 * j], sums.0[8 * i + 2 * j + 1]);
            let (words, col) =
                ([word(0), word(1), word(2), word(3)], 16 * i as u32 + lane / ROWS * 8);
            match TRANSPOSED {
                false => mma::store_matrices(self.at(lane % ROWS, 2 * col), words),
                true => mma::store_matrices_transposed(
                    self.at(col + lane % 8, lane / 8 % 2 * PIECE),
                    words,
                ),
            }
        }
    }

    /// Writes it in the longest runs that a power of two of lanes can cover, since each run that
    /// does not start on 128 bytes costs L2 a further request.
    #[inline(always)]
    fn write(&self, to: Window) {
        const LONGEST: u32 = warp::SIZE * PIECE;
        for strip in 0..self.row_bytes / LONGEST {
            self.write_strip(to, strip * LONGEST, warp::SIZE);
        }
        for halvings in 1..5 {
            let bytes = LONGEST >> halvings;
            if self.row_bytes & bytes != 0 {
                self.write_strip(to, self.row_bytes & !(2 * bytes - 1), bytes / PIECE);
            }
        }
    }

    /// A piece for each of `lanes` lanes in every row, from byte `left` on.
    #[inline(always)]
    fn write_strip(&self, to: Window, left: u32, lanes: u32) {
        const BATCH: u32 = 4;
        let (row, byte, step) =
            (self.lane / lanes, left + self.lane % lanes * PIECE, warp::SIZE / lanes);
        let rows = if byte < to.room[1] { to.room[0].saturating_sub(row) } else { 0 };
        let (count, mut place) =
            (self.rows / step, to.first.add(u64::from(row) * to.pitch + u64::from(byte)));
        for batch in 0..count.div_ceil(BATCH) {
            let (mut pieces, mut places) = ([[0u32; 4]; BATCH as usize], [0; BATCH as usize]);
            let below = |i: usize| (batch * BATCH + i as u32) * step;
            for i in 0..BATCH as usize {
                if below(i) < self.rows {
                    pieces[i] = self.at(row + below(i), byte).load();
                    // With the addresses ready, the stores take a predicate each, and no branch.
                    places[i] = opaque(place.address());
                    place = place.add(u64::from(step) * to.pitch);
                }
            }
            for i in 0..BATCH as usize {
                if below(i) < self.rows && below(i) < rows {
                    Global::from_address(places[i]).store(pieces[i]);
                }
            }
        }
    }
}

impl Window {
    /// For the sums from `corner` on, in one `matrix` of the output.
    #[inline(always)]
    pub fn new(of: &Params, matrix: u32, corner: [u32; 2]) -> Self {
        let turned = |[a, b]: [u32; 2]| if of.swapped != 0 { [b, a] } else { [a, b] };
        let ([row, col], [rows, cols]) = (turned(corner), turned(of.rows));
        let (c, bytes) = (Matrix { col_stride: 1, ..of.epilogue.c }, of.c_bytes);
        let first = c.base.add(c.index(matrix, row, col) * u64::from(bytes));
        Self {
            // This keeps the arithmetic here, where the warp has nothing else to do.
            first: Global::from_address(opaque(first.address())),
            pitch: c.row_stride * u64::from(bytes),
            room: [rows.saturating_sub(row), cols.saturating_sub(col).min(256) * bytes],
        }
    }

    /// Writes a warp's `sums` or their transpose, through a `buffer` with room for them in f32.
    #[inline(always)]
    pub fn fill<const R: usize>(
        self,
        sums: &Fragment<R>,
        buffer: Shared<u8>,
        transposed: bool,
        float: Float,
    ) {
        match transposed {
            false => self.fill_as::<R, false>(sums, buffer, float),
            true => self.fill_as::<R, true>(sums, buffer, float),
        }
    }

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn fill_as<const R: usize, const TRANSPOSED: bool>(
        self,
        sums: &Fragment<R>,
        start: Shared<u8>,
        float: Float,
    ) {
        let [rows, cols] = if TRANSPOSED { [2 * R as u32, ROWS] } else { [ROWS, 2 * R as u32] };
        let row_bytes = cols * float.bytes();
        let panel_bytes = match float {
            // These fill the buffer, which leaves no room for a panel that is used in part.
            Float::F32 => panel_bytes(cols, 4),
            Float::Bf16 | Float::F16 => row_bytes.next_power_of_two().min(ROW_BYTES),
        };
        let sheet = Sheet { start, rows, row_bytes, panel_bytes, lane: warp::lane() };
        match float {
            Float::F32 => sheet.put_f32::<R, TRANSPOSED>(sums),
            Float::Bf16 => sheet.put_16_bit::<R, TRANSPOSED>(sums, pack_bf16),
            Float::F16 => sheet.put_16_bit::<R, TRANSPOSED>(sums, pack_f16),
        }
        warp::sync_warp();
        sheet.write(self);
    }
}
