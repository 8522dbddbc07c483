//! The f32 main loop for operands that TMA cannot read, from Ampere on.
//!
//! Repacking such an operand costs a pass through memory, which a narrow product never earns back.
//! Here `cp.async` moves single elements instead, straight to their places: that suits any strides
//! and transposes for free. Nothing waits in registers, so an SM holds twice the warps that
//! [`Portable`](super::Portable) allows, and they hide each other's loads.

use core::ops::Range;

use ferrotile_device::{Global, Shared, copy_async, grid, thread, warp};

use super::spread::Spread;
use super::stage::PADDING;
use crate::gemm::{GemmArgs, Matrix, Tile};

const M: u32 = 32;
const N: u32 = 64;
const K: u32 = 16;
type Sums = Spread<M, N, 8, 4>;

/// The rows, columns and steps of k that a block handles at a time.
pub const TILE: [u32; 3] = [M, N, K];
/// The threads of a block.
pub const THREADS: u32 = Sums::THREADS;
/// Two stages. More would take the room from L1, where neighbouring copies share their sectors.
pub const SHARED_BYTES: u32 = 2 * STAGE * 4;

/// From one step to the next in a stage, for A and for B.
const PITCHES: [u32; 2] = [M + PADDING, N + PADDING];
/// The elements of a stage.
const STAGE: u32 = K * (PITCHES[0] + PITCHES[1]);
/// The elements in 32 bytes, the unit in which memory is read. So many threads copy neighbours.
const SECTOR: u32 = 8;
const _: () = assert!(THREADS == SECTOR * SECTOR && M * PITCHES[1] <= 2 * STAGE);

/// The whole kernel, which must be declared with `defers_wait`.
#[inline(always)]
pub fn gemm(args: &GemmArgs) {
    let (tile, index) = (Tile::of_block::<M, N>(&args.shape), thread::thread_idx_x());
    let [row, col] = Sums::corner(index / warp::SIZE);
    let mut a = Copier::<M>::new(args.a, tile.row..args.shape.m, &tile);
    let mut b = Copier::<N>::new(args.b.transposed(), tile.col..args.shape.n, &tile);
    grid::wait_for_previous();
    grid::admit_next();

    let mut sums = [[0.0; 4]; 8];
    let (mut filling, mut full) = (Shared::<f32>::base(), Shared::base().add(STAGE));
    // Each turn multiplies what the one before copied, so the first has no steps.
    let (mut k, mut steps) = (tile.k_start, 0);
    loop {
        let coming = (tile.k_end - k).min(K);
        if coming > 0 {
            a.copy_next(filling, PITCHES[0], coming);
            b.copy_next(filling.add(K * PITCHES[0]), PITCHES[1], coming);
            copy_async::commit();
        }
        if steps > 0 {
            let firsts = [full.add(row), full.add(K * PITCHES[0] + col)];
            Sums::add_stage::<K>(&mut sums, firsts, PITCHES, steps);
        }
        copy_async::wait::<0>();
        thread::sync_threads();
        if coming == 0 {
            break;
        }
        (filling, full, k, steps) = (full, filling, k + coming, coming);
    }

    const PITCH: u32 = PITCHES[1];
    let totals = Shared::<f32>::base(); // [M, PITCH], in place of the stages
    Sums::store(&sums, totals.add(row * PITCH + col), PITCH);
    thread::sync_threads();
    let corner = [tile.output, tile.row, tile.col];
    args.epilogue.store_tile::<M, N, PITCH, THREADS>(totals, corner, index);
}

/// One thread's share in copying `LINES` rows of A or columns of B, a stage at a time.
struct Copier<const LINES: u32> {
    /// Its first element of the next stage.
    next: Global<f32>,
    /// Where that lies in a stage.
    line: u32,
    step: u32,
    /// The lines from there to the operand's edge.
    lines_left: i32,
    line_stride: u64,
    step_stride: u64,
    /// Whether four lines are an aligned vector at every step.
    has_vectors: bool,
}

impl<const LINES: u32> Copier<LINES> {
    /// For the first of some `rows` of `matrix`, whose columns are the steps of k.
    #[inline(always)]
    fn new(matrix: Matrix, rows: Range<u32>, tile: &Tile) -> Self {
        let (index, first) = (thread::thread_idx_x(), matrix.at::<f32>(tile.batch, 0, 0).address());
        let lines_adjoin = matrix.row_stride == 1;
        let has_vectors = lines_adjoin && (first | (matrix.col_stride * 4)).is_multiple_of(16);
        let [line, step] = match (has_vectors, lines_adjoin) {
            (true, _) => [index * 4 % LINES, index * 4 / LINES],
            (false, true) => [index % SECTOR, index / SECTOR],
            (false, false) => [index / SECTOR, index % SECTOR],
        };
        Self {
            next: matrix.at(tile.batch, rows.start + line, tile.k_start + step),
            line,
            step,
            lines_left: (rows.end - rows.start).min(LINES) as i32 - line as i32,
            line_stride: matrix.row_stride,
            step_stride: matrix.col_stride,
            has_vectors,
        }
    }

    /// Starts to copy the next `steps`, with zeros after them and past the operand's edge.
    #[inline(always)]
    fn copy_next(&mut self, stage: Shared<f32>, pitch: u32, steps: u32) {
        let to = stage.add(self.step * pitch + self.line);
        let step_exists = |ahead: u32| self.step + ahead < steps;
        if self.has_vectors {
            let (gap, bytes) = (4 * THREADS / LINES, self.lines_left.clamp(0, 4) as u32 * 4);
            for i in 0..K / gap {
                let from = self.next.add(u64::from(i * gap) * self.step_stride).cast::<[f32; 4]>();
                let valid = if step_exists(i * gap) { bytes } else { 0 };
                copy_async::copy(to.add(i * gap * pitch).cast(), from, valid);
            }
        } else {
            let mut line = self.next;
            for i in 0..LINES / SECTOR {
                let mut from = line;
                for j in 0..K / SECTOR {
                    let exists =
                        (((i * SECTOR) as i32) < self.lines_left) & step_exists(j * SECTOR);
                    copy_async::copy_or_zero(to.add((j * pitch + i) * SECTOR), from, exists);
                    from = from.add(u64::from(SECTOR) * self.step_stride);
                }
                line = line.add(u64::from(SECTOR) * self.line_stride);
            }
        }
        self.next = self.next.add(u64::from(K) * self.step_stride);
    }
}
