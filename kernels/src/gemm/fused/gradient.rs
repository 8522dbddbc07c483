//! The activation's gradient at the speed of memory, for 16-bit matrices with aligned rows. It
//! also sums the columns of what it writes, which saves a bias's gradient a pass of its own.

use ferrotile_device::convert::{bf16_to_f32, f16_to_f32, f32_to_bf16, f32_to_f16};
use ferrotile_device::{Arch, Global, Kernel, Shared, kernel, thread, warp};
use ferrotile_tile::{Divisor, Float, Matrix, partials};

use super::Function;

/// The threads of a block.
pub const THREADS: u32 = WARPS * warp::SIZE;
/// The rows of a block's tile.
pub const ROWS: u32 = WARPS * DEPTH as u32;
/// Its columns: one for each thread to sum.
pub const COLS: u32 = THREADS;
/// The columns that a thread reads at once.
pub const RUN: usize = 8;

const WARPS: u32 = RUN as u32;
/// The rows that a thread has in flight.
const DEPTH: usize = 4;

/// The arguments of [`GRADIENT`]. Every row consists of aligned runs.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct GradientArgs {
    /// The function's argument. The values of a gate lie to its right.
    pub before: Matrix,
    /// The gradient of the output.
    pub of_output: Matrix,
    /// Receives that of `before`.
    pub of_before: Matrix,
    /// Unless it is null, receives a dense row of column sums for each [`ROWS`] of `of_before`.
    pub sums: Global<f32>,
    /// The rows and columns of the output.
    pub size: [u32; 2],
    /// The tiles that cover a row.
    pub across: Divisor,
    /// The type of all three matrices.
    pub float: Float,
    /// The activation, which is not `Identity`.
    pub function: Function,
    /// 1 for SwiGLU, else 0.
    pub is_gated: u32,
}

impl GradientArgs {
    /// One tile, where `before` has `HALVES` times the output's columns.
    #[inline(always)]
    fn run<const HALVES: usize>(
        &self,
        function: Function,
        widen: impl Fn(u16) -> f32,
        round: impl Fn(f32) -> u16,
    ) {
        let ([rows, cols], thread) = (self.size, thread::thread_idx_x());
        let (down, across) = self.across.divide(thread::block_idx_x());
        let (warp, in_tile) = (thread / warp::SIZE, thread % warp::SIZE * RUN as u32);
        let (top, col) = (down * ROWS + warp * DEPTH as u32, across * COLS + in_tile);
        let is_inside = |i: usize| top + (i as u32) < rows && col < cols;
        let at = |matrix: Matrix, i: usize, half: usize| {
            let matrix = Matrix { col_stride: 1, ..matrix };
            matrix.at::<u16>(0, top + i as u32, col + half as u32 * cols).cast::<Words>()
        };

        // The loads of a batch all start before any is used. Registers allow fewer rows with a gate.
        let (mut sums, batch) = ([[0.0; RUN]; HALVES], DEPTH / HALVES);
        let (mut before, mut of_output) = ([[[0; RUN / 2]; HALVES]; DEPTH], [[0; RUN / 2]; DEPTH]);
        for i in 0..DEPTH {
            for ahead in 0..DEPTH {
                if ahead / batch * batch == i && is_inside(ahead) {
                    (0..HALVES).for_each(|h| before[ahead][h] = at(self.before, ahead, h).load());
                    of_output[ahead] = at(self.of_output, ahead, 0).load();
                }
            }
            let value = (HALVES == 2).then(|| [unpack(before[i][HALVES - 1], &widen)]);
            let (argument, gradient) = (unpack(before[i][0], &widen), unpack(of_output[i], &widen));
            let gradients = function.gradients([argument], value, [gradient]);
            for half in 0..HALVES {
                partials::add(&mut sums[half], gradients[half][0]);
                if is_inside(i) {
                    at(self.of_before, i, half).store(pack(gradients[half][0], &round));
                }
            }
        }
        if !self.sums.is_null() {
            self.add_warps(sums, [down, across]);
        }
    }

    /// Adds up the `sums` of all the block's threads, and writes those of its tile.
    #[inline(always)]
    fn add_warps<const HALVES: usize>(&self, sums: [[f32; RUN]; HALVES], [down, across]: [u32; 2]) {
        let (cols, thread) = (self.size[1], thread::thread_idx_x());
        let buffer = |half: usize| Shared::<f32>::base().add(half as u32 * WARPS * COLS);
        for half in 0..HALVES {
            let ([a, b, c, d, rest @ ..], own) =
                (sums[half], buffer(half).add(thread * RUN as u32));
            own.cast().store([a, b, c, d]);
            own.add(4).cast().store(rest);
        }
        thread::sync_threads();
        let col = across * COLS + thread;
        for half in (0..HALVES).filter(|_| col < cols) {
            let parts = (0..WARPS).map(|warp| buffer(half).add(warp * COLS + thread).load());
            let row = u64::from(down) * HALVES as u64 + half as u64;
            self.sums.add(row * u64::from(cols) + u64::from(col)).store(parts.sum());
        }
    }

    #[inline(always)]
    fn run_in(&self, widen: impl Fn(u16) -> f32, round: impl Fn(f32) -> u16) {
        // With the function as a constant, each row is finished before the next takes registers.
        match self.function {
            _ if self.is_gated != 0 => self.run::<2>(Function::Silu, widen, round),
            Function::Identity | Function::Relu => self.run::<1>(Function::Relu, widen, round),
            Function::Gelu => self.run::<1>(Function::Gelu, widen, round),
            Function::GeluTanh => self.run::<1>(Function::GeluTanh, widen, round),
            Function::Silu => self.run::<1>(Function::Silu, widen, round),
        }
    }
}

/// A run as it is stored.
type Words = [u32; RUN / 2];

#[inline(always)]
fn unpack(words: Words, widen: impl Fn(u16) -> f32) -> [f32; RUN] {
    let mut run = [0.0; RUN];
    (0..RUN).for_each(|j| run[j] = widen((words[j / 2] >> (j % 2 * 16)) as u16));
    run
}

#[inline(always)]
fn pack(run: [f32; RUN], round: impl Fn(f32) -> u16) -> Words {
    let mut words = [0; RUN / 2];
    (0..RUN).for_each(|j| words[j / 2] |= u32::from(round(run[j])) << (j % 2 * 16));
    words
}

fn gradient(args: &GradientArgs) {
    match args.float {
        Float::Bf16 => args.run_in(bf16_to_f32, f32_to_bf16),
        Float::F16 | Float::F32 => args.run_in(f16_to_f32, f32_to_f16),
    }
}

/// Finds the gradient of an activation's argument, and the first step of its bias's. On older
/// cards it would spill registers.
pub static GRADIENT: Kernel<GradientArgs> = kernel!(
    "activation_gradient", gradient, GradientArgs,
    arch: Arch::Sm90a, threads: THREADS, min_blocks: 3, shared_bytes: 2 * WARPS * COLS * 4
);
