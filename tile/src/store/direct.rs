//! The way out that any card and any strides allow: each thread writes its own results.

use ferrotile_device::math::opaque;
use ferrotile_device::{Shared, warp};

use crate::{Epilogue, Float, Matrix, Runs, StandardEpilogue};

/// Stands for the size of an output whose edges need no test.
const NO_EDGE: u32 = u32::MAX;

/// Every method leaves out what lies outside the output, so a main loop need not care about edges.
impl StandardEpilogue {
    /// The same output with rows and columns exchanged, to be written element by element.
    #[inline(always)]
    #[must_use]
    pub fn transposed(&self) -> Self {
        Self {
            c: self.c.transposed(),
            bias: self.bias.transposed(),
            gate: self.gate.transposed(),
            rows: self.cols,
            cols: self.rows,
            has_runs_of_four: 0,
            ..*self
        }
    }

    /// The same epilogue, with its address arithmetic done from here on. Hoisted out of a loop,
    /// that arithmetic would take registers while the sums still need them.
    #[inline(always)]
    fn recomputed(&self) -> Self {
        let anew = |matrix: Matrix| Matrix { row_stride: opaque(matrix.row_stride), ..matrix };
        Self { c: anew(self.c), bias: anew(self.bias), gate: anew(self.gate), ..*self }
    }

    /// Finishes and writes one element of matrix `output`.
    #[inline(always)]
    pub fn store(&self, output: u32, row: u32, col: u32, sum: f32) {
        self.store_runs(output, row, 0, col, [[sum]]);
    }

    /// Finishes and writes `V` columns from `col` on, in `N` rows that are `row_step` apart.
    /// `V` is 1, or 2 or 4 if `has_runs_of_four` and `col` is a multiple of it.
    ///
    /// This is a few hundred instructions, so call it in a loop that stays rolled.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub fn store_runs<const V: usize, const N: usize>(
        &self,
        output: u32,
        row: u32,
        row_step: u32,
        col: u32,
        mut runs: [[f32; V]; N],
    ) {
        let mut inside = [false; N];
        for i in 0..N {
            inside[i] =
                self.rows == NO_EDGE || row + i as u32 * row_step < self.rows && col < self.cols;
        }
        let starts = |matrix: &Matrix| {
            let mut starts = [matrix.index(output, row, col); N];
            for i in 1..N {
                starts[i] = starts[i - 1] + u64::from(row_step) * matrix.row_stride;
            }
            starts
        };
        self.apply(&mut Runs::new(
            &mut runs,
            #[inline(always)]
            |matrix: &Matrix, float: Float| float.load_runs(matrix.base, starts(matrix), inside),
        ));
        self.c_type.store_runs(self.c.base, starts(&self.c), inside, runs);
    }

    /// Reads what [`Self::store_with`] needs for one element. A short kernel calls this before
    /// its main loop, which then hides the latency.
    #[doc(hidden)]
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub fn read(&self, output: u32, row: u32, col: u32) -> [f32; 3] {
        let read = |wanted: bool, matrix: &Matrix, float: Float| {
            let inside = wanted && row < self.rows && col < self.cols;
            float.load_runs::<1, 1>(matrix.base, [matrix.index(output, row, col)], [inside])[0][0]
        };
        [
            read(self.beta != 0.0, &self.c, self.c_type),
            read(!self.bias.base.is_null(), &self.bias, self.bias_type),
            read(!self.gate.base.is_null(), &self.gate, self.gate_type),
        ]
    }

    /// [`Self::store`], with the `inputs` that [`Self::read`] gave for the same element.
    #[doc(hidden)]
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub fn store_with(&self, inputs: [f32; 3], output: u32, row: u32, col: u32, sum: f32) {
        let mut runs = [[sum]];
        self.apply(&mut Runs::new(&mut runs, |matrix: &Matrix, _| [[self.pick(matrix, inputs)]]));
        let inside = row < self.rows && col < self.cols;
        self.c_type.store_runs(self.c.base, [self.c.index(output, row, col)], [inside], runs);
    }

    /// Finishes and writes a `ROWS` by `COLS` tile of sums from shared memory, whose rows are
    /// `PITCH` elements apart and whose corner is `[output, row, col]`. `THREADS` threads share
    /// the work, and this is number `thread`. Neighbours write neighbouring addresses.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub fn store_tile<const ROWS: u32, const COLS: u32, const PITCH: u32, const THREADS: u32>(
        &self,
        sums: Shared<f32>,
        corner: [u32; 3],
        thread: u32,
    ) {
        const { assert!(COLS.is_multiple_of(4) && PITCH.is_multiple_of(4)) };
        const { assert!(THREADS.is_multiple_of(COLS) && (ROWS * COLS).is_multiple_of(16 * THREADS)) };
        let geometry = [ROWS, COLS, PITCH, THREADS];
        match (self.bare([corner[1] + ROWS, corner[2] + COLS]), self.has_runs_of_four != 0) {
            (Some(bare), true) => bare.sweep::<4, 4>(sums, geometry, corner, thread),
            (Some(bare), false) => bare.sweep::<1, 16>(sums, geometry, corner, thread),
            (None, true) => self.sweep::<4, 4>(sums, geometry, corner, thread),
            (None, false) => self.sweep::<1, 4>(sums, geometry, corner, thread),
        }
    }

    /// [`Self::store_tile`] for one warp, an element at a time, which takes the fewest registers.
    #[inline(always)]
    pub(crate) fn store_each<const ROWS: u32, const COLS: u32, const PITCH: u32>(
        &self,
        sums: Shared<f32>,
        corner: [u32; 3],
        lane: u32,
    ) {
        self.sweep::<1, 1>(sums, [ROWS, COLS, PITCH, warp::SIZE], corner, lane);
    }

    /// If nothing is fused and no edge lies before `[row, col]`: the same epilogue, saying so in
    /// constants. Most tiles qualify, and their code then has no tests left in it.
    #[inline(always)]
    fn bare(&self, [row, col]: [u32; 2]) -> Option<Self> {
        let fused = (self.beta != 0.0)
            | (self.relu != 0)
            | !self.bias.base.is_null()
            | !self.gate.base.is_null();
        let (bias, gate) = (Matrix::NONE, Matrix::NONE);
        let bare = Self { bias, gate, beta: 0.0, relu: 0, rows: NO_EDGE, cols: NO_EDGE, ..*self };
        (!fused & (row <= self.rows) & (col <= self.cols)).then_some(bare)
    }

    #[inline(always)]
    fn sweep<const V: usize, const N: usize>(
        &self,
        sums: Shared<f32>,
        [rows, cols, pitch, threads]: [u32; 4],
        [output, top, left]: [u32; 3],
        thread: u32,
    ) {
        let runs_in_row = cols / V as u32;
        let row_step = threads / runs_in_row;
        let (mut row, col) = (thread / runs_in_row, thread % runs_in_row * V as u32);
        // With no constant bound to go by, LLVM leaves this loop rolled.
        let end = rows.min(self.rows.saturating_sub(top));
        while row < end {
            let mut runs = [[0.0; V]; N];
            for i in 0..N {
                runs[i] =
                    sums.add(row * pitch + col).add(i as u32 * row_step * pitch).cast().load();
            }
            self.recomputed().store_runs(output, top + row, row_step, left + col, runs);
            row += N as u32 * row_step;
        }
    }
}
