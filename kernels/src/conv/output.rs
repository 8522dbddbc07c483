//! The matmul's epilogue, for an output whose pixels need not be evenly spaced.

use ferrotile_device::{Shared, thread};
use ferrotile_tile::{Epilogue, Runs};

use super::Unravel;
use crate::dtype::Float;
use crate::gemm::{Matrix, StandardEpilogue};

/// Where a correlation's sums go: a row for each pixel and a column for each channel.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Output {
    /// The fused work. Its matrices are images, and its row strides are those along x.
    pub epilogue: StandardEpilogue,
    /// The strides along y of the output and of the gate.
    pub y_strides: [u64; 2],
    /// The image, y and x of each row.
    pub pixels: Unravel,
    /// 1 when the row strides alone reach every pixel, in runs of four channels; else 0.
    pub is_matrix: u32,
}

impl Output {
    /// Where the pixel at an image, y and x starts, in the output and in the gate.
    #[inline(always)]
    pub(super) fn indices(&self, [image, y, x]: [u32; 3]) -> [u64; 2] {
        let index = |matrix: &Matrix, y_stride| matrix.index(image, x, 0) + u64::from(y) * y_stride;
        [index(&self.epilogue.c, self.y_strides[0]), index(&self.epilogue.gate, self.y_strides[1])]
    }

    /// The epilogue of row `pixel`, as [`Self::at`] gives it.
    #[inline(always)]
    pub(super) fn of_pixel(&self, pixel: u32, run: u32) -> StandardEpilogue {
        self.at(self.pixels.position(pixel), run)
    }

    /// The epilogue of one pixel, whose rows are its runs of `run` channels.
    #[inline(always)]
    pub fn at(&self, position: [u32; 3], run: u32) -> StandardEpilogue {
        let (all, [in_output, in_gate]) = (&self.epilogue, self.indices(position));
        let moved = |matrix: Matrix, index: u64, float: Float| {
            let base = matrix.base.byte_add(index * u64::from(float.bytes()));
            Matrix { base, row_stride: u64::from(run) * matrix.col_stride, ..matrix }
        };
        StandardEpilogue {
            c: moved(all.c, in_output, all.c_type),
            gate: moved(all.gate, in_gate, all.gate_type),
            bias: Matrix { row_stride: u64::from(run) * all.bias.col_stride, ..all.bias },
            rows: all.cols / run,
            cols: run,
            beta: 0.0,
            ..*all
        }
    }

    /// The way from registers straight to the output, if there is one.
    #[inline(always)]
    pub(super) fn direct(&self) -> Option<Direct<'_>> {
        let is_plain = self.is_matrix != 0 && self.epilogue.gate.base.is_null();
        is_plain.then_some(Direct(&self.epilogue))
    }

    /// Finishes and writes a tile of sums from shared memory, as [`StandardEpilogue::store_tile`] does.
    #[inline(always)]
    pub(super) fn store_tile<
        const ROWS: u32,
        const COLS: u32,
        const PITCH: u32,
        const THREADS: u32,
    >(
        &self,
        sums: Shared<f32>,
        [top, left]: [u32; 2],
    ) {
        let thread = thread::thread_idx_x() % THREADS;
        if self.is_matrix != 0 {
            // Spelling out what the host has checked leaves the other paths out of the code.
            let epilogue = StandardEpilogue { beta: 0.0, has_runs_of_four: 1, ..self.epilogue };
            return epilogue.store_tile::<ROWS, COLS, PITCH, THREADS>(sums, [0, top, left], thread);
        }

        // Neighbouring threads take neighbouring pixels, which suits an output with planes.
        let width = COLS / (THREADS / ROWS).max(1);
        let (mut row, first) = (thread % ROWS, thread / ROWS * width);
        while row < ROWS && top + row < self.pixels.len {
            let (sums, pixel) = (sums.add(row * PITCH + first), top + row);
            if self.epilogue.has_runs_of_four != 0 {
                store_channels::<4, 2>(&self.of_pixel(pixel, 4), sums, left + first, width);
            } else {
                store_channels::<1, 4>(&self.of_pixel(pixel, 1), sums, left + first, width);
            }
            row += THREADS;
        }
    }
}

/// An output that is a matrix with no gate.
pub(super) struct Direct<'a>(&'a StandardEpilogue);

impl Direct<'_> {
    /// Reads the bias of four channels from `col` on, early enough to be in flight with the operands.
    #[inline(always)]
    pub fn bias(&self, col: u32) -> [f32; 4] {
        let all = self.0;
        let exists = !all.bias.base.is_null() & (col < all.cols);
        all.bias_type.load_runs(all.bias.base, [col.into()], [exists])[0]
    }

    /// Finishes and writes four pixels by four channels.
    #[inline(always)]
    pub fn store(&self, [row, col]: [u32; 2], mut sums: [[f32; 4]; 4], bias: [f32; 4]) {
        let all = StandardEpilogue { beta: 0.0, gate: Matrix::NONE, ..*self.0 };
        all.apply(&mut Runs::new(&mut sums, |_: &Matrix, _| [bias; 4]));
        let (mut starts, mut inside) = ([all.c.index(0, row, col); 4], [col < all.cols; 4]);
        for i in 0..4 {
            starts[i] += i as u64 * all.c.row_stride;
            inside[i] &= row + (i as u32) < all.rows;
        }
        all.c_type.store_runs(all.c.base, starts, inside, sums);
    }
}

/// Writes `count` channels of one pixel from `first` on, `N` runs of `V` at a time.
#[inline(always)]
fn store_channels<const V: usize, const N: usize>(
    pixel: &StandardEpilogue,
    mut sums: Shared<f32>,
    first: u32,
    count: u32,
) {
    let (mut run, end) = (first / V as u32, pixel.rows.min((first + count) / V as u32));
    while run < end {
        let mut runs = [[0.0; V]; N];
        for quad in 0..V * N / 4 {
            let values: [f32; 4] = sums.add(4 * quad as u32).cast().load();
            runs.as_flattened_mut()[4 * quad..][..4].copy_from_slice(&values);
        }
        pixel.store_runs(0, run, 1, 0, runs);
        (run, sums) = (run + N as u32, sums.add((V * N) as u32));
    }
}
