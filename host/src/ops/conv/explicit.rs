//! The explicit path: write the windows out as a matrix, and multiply it like any other.
//!
//! That matrix repeats each pixel once for each tap, so it is made a piece at a time.

use std::ops::Range;

use ferrotile_kernels::conv::{FINISH, FinishArgs, IM2COL, IM2COL_PARTS, IM2COL_TILE, Im2colArgs};
use ferrotile_kernels::dtype::Float;
use ferrotile_kernels::gemm::Matrix;

use super::images::{Windows, pieces, unravel};
use super::problem::{Correlation, WeightGradient};
use super::settings::Settings;
use crate::ops::gemm::{self, Operand, Output, Problem};
use crate::{Global, Kernel, LaunchShape, Result, Work};

/// Rows of this many elements start on 16 bytes in every type.
const ALIGNED: usize = 8;

/// A dense matrix that starts on 16 bytes.
#[derive(Clone, Copy)]
pub(super) struct Table {
    pub address: u64,
    pub float: Float,
    pub cols: usize,
}

impl Table {
    pub fn new(work: &mut Work<'_>, float: Float, [rows, cols]: [usize; 2]) -> Result<Self> {
        Ok(Self { address: work.scratch(rows * cols * float.bytes() as usize)?, float, cols })
    }

    fn operand(self) -> Operand {
        let (base, row_stride) = (Global::from_address(self.address), self.cols as u64);
        let matrix = Matrix { base, row_stride, col_stride: 1, batch_stride: 0 };
        Operand { matrix, float: self.float }
    }

    /// Fills the first rows with `rows` of the matrix of `windows`, and column `ones` with ones.
    ///
    /// # Safety
    ///
    /// The images must be declared to `work`. The table must have that many rows, and a multiple
    /// of four columns.
    pub unsafe fn fill(
        self,
        work: &mut Work<'_>,
        windows: &Windows,
        rows: &Range<usize>,
        ones: Option<u32>,
    ) -> Result<()> {
        // SAFETY: the caller's.
        unsafe { self.launch(work, &IM2COL, windows, rows, ones) }
    }

    /// Fills it with the two tf32 parts of the matrix of `windows`.
    ///
    /// # Safety
    ///
    /// The images must be declared to `work`. The table must be of f32, with as many rows, and
    /// whole groups of both parts in each.
    pub unsafe fn fill_with_parts(self, work: &mut Work<'_>, windows: &Windows) -> Result<()> {
        let (values, rows) = (Self { cols: self.cols / 2, ..self }, 0..windows.rows());
        // SAFETY: the caller's.
        unsafe { values.launch(work, &IM2COL_PARTS, windows, &rows, None) }
    }

    unsafe fn launch(
        self,
        work: &mut Work<'_>,
        kernel: &'static Kernel<Im2colArgs>,
        windows: &Windows,
        rows: &Range<usize>,
        ones: Option<u32>,
    ) -> Result<()> {
        let args = Im2colArgs {
            patches: windows.patches(),
            first: rows.start as u32,
            rows: rows.len() as u32,
            to: Global::from_address(self.address),
            float: self.float,
            cols: self.cols as u32,
            ones: ones.unwrap_or(u32::MAX),
            is_far: (!windows.images.is_near()).into(),
        };
        let blocks = args.rows.div_ceil(IM2COL_TILE[0]) * args.cols.div_ceil(IM2COL_TILE[1]);
        if blocks == 0 {
            return Ok(());
        }
        // SAFETY: the caller's.
        unsafe { work.launch(kernel, LaunchShape::linear(blocks, kernel.info.threads), &args) }
    }
}

/// How many of `rows` rows fit the workspace, when each takes `cols` elements of at most 4 bytes.
fn rows_at_a_time(settings: &Settings<'_>, rows: usize, cols: usize) -> usize {
    (settings.workspace / (4 * cols)).clamp(1, rows.max(1))
}

/// `output = a * b`, over `k` steps.
unsafe fn multiply(
    work: &mut Work<'_>,
    settings: &Settings<'_>,
    [a, b]: [Operand; 2],
    k: usize,
    output: Output,
) -> Result<()> {
    let problem = Problem { a, b, output, k: k as u32, batch: 1, precision: settings.precision };
    // SAFETY: the caller passes distinct tables.
    unsafe { gemm::enqueue(work, problem, settings.choice) }
}

/// # Safety
///
/// The problem's tensors must be declared to `work`.
pub(super) unsafe fn correlate(
    work: &mut Work<'_>,
    settings: &Settings<'_>,
    problem: &Correlation,
) -> Result<()> {
    let (pixels, taps) = (problem.windows.rows(), problem.windows.cols());
    let (outputs, cols) = (problem.output.channels(), taps.next_multiple_of(ALIGNED));
    let most = rows_at_a_time(settings, pixels, cols + outputs);
    let mark = work.scratch_mark();
    let filters = Table::new(work, settings.storage, [outputs, cols])?;
    let patches = Table::new(work, settings.storage, [most, cols])?;
    let sums = Table::new(work, Float::F32, [most, outputs])?;

    // SAFETY: the caller's, and no piece has more rows than the tables.
    unsafe {
        filters.fill(work, &problem.filters.whole(), &(0..outputs), None)?;
        for rows in pieces(pixels, most) {
            patches.fill(work, &problem.windows, &rows, None)?;

            let product = Output::plain(sums.operand(), [rows.len() as u32, outputs as u32]);
            let factors = [patches.operand(), filters.operand().transposed()];
            multiply(work, settings, factors, taps, product)?;

            let args = FinishArgs {
                sums: Global::from_address(sums.address),
                elements: unravel([1, rows.len(), outputs]),
                first: rows.start as u32,
                output: problem.kernel_output(true),
            };
            let threads = FINISH.info.threads;
            let shape = LaunchShape::linear(args.elements.len.div_ceil(threads), threads);
            work.launch(&FINISH, shape, &args)?;
        }
    }
    work.rewind_scratch(mark);
    Ok(())
}

/// # Safety
///
/// The problem's tensors must be declared to `work`.
pub(super) unsafe fn weight_gradient(
    work: &mut Work<'_>,
    settings: &Settings<'_>,
    problem: &WeightGradient,
) -> Result<()> {
    let total = problem.partials(work, 1, problem.windows.cols())?;
    let sums =
        Table { address: total.base.address(), float: Float::F32, cols: 4 * total.runs as usize };
    // One more tap that is always 1 has the bias for its weight.
    let ones = total.bias_col();

    let (pixels, cols) = (problem.windows.rows(), sums.cols.next_multiple_of(ALIGNED));
    let outputs = problem.gradient.channels().next_multiple_of(ALIGNED);
    let most = rows_at_a_time(settings, pixels, cols + outputs);
    let patches = Table::new(work, settings.storage, [most, cols])?;
    let gradient = Table::new(work, settings.storage, [most, outputs])?;

    // SAFETY: the caller's, and no piece has more rows than the tables.
    unsafe {
        for rows in pieces(pixels, most) {
            patches.fill(work, &problem.windows, &rows, Some(ones))?;
            gradient.fill(work, &problem.gradient.pixels(), &rows, None)?;

            let product = Output::plain(sums.operand(), [total.rows, sums.cols as u32]);
            let product = Output { beta: if rows.start == 0 { 0.0 } else { 1.0 }, ..product };
            let factors = [gradient.operand().transposed(), patches.operand()];
            multiply(work, settings, factors, rows.len(), product)?;
        }
        let Windows { taps: [rows, cols], images, .. } = problem.windows;
        problem.reduce(work, total, 1, [rows, cols, images.channels()], [1; 2])
    }
}
