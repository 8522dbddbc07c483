//! The gradient of a linear layer's bias: the sum of the rows of its output's gradient.

use ferrotile_device::{Global, Kernel, Shared, kernel, thread};

use super::activations::Quad;
use super::softmax::Scores;
use super::take_turn;

/// The columns of one block.
pub const COLS: u32 = 32;
/// The threads of one block.
pub const THREADS: u32 = COLS * TEAMS;
/// The shared memory of one block: a partial sum for each thread.
pub const SHARED_BYTES: u32 = THREADS * 4;

/// The threads that share a column.
const TEAMS: u32 = 8;
/// The loads that a thread keeps in flight.
const DEPTH: usize = 8;

/// Sums the [`COLS`] columns from `left` on. The whole block must call it, before it has waited for
/// the previous launch. Thread `t` of the first `COLS / 4` gets the sums of the four columns from
/// `left + 4 * t` on, zero past the last column.
///
/// `meanwhile` may issue loads of its own, to be in flight with these.
#[inline(always)]
pub fn sum_columns<T>(gradient: Scores, left: u32, meanwhile: impl FnOnce() -> T) -> (Quad, T) {
    let thread = thread::thread_idx_x();
    let (mut row, col) = (thread / COLS, left + thread % COLS);
    let rows = if col < gradient.cols { gradient.rows } else { 0 };
    let mut place = gradient.matrix.at::<f32>(0, row, col);
    let stride = gradient.matrix.row_stride * u64::from(TEAMS);
    take_turn();
    let loaded = meanwhile();

    let mut sum = 0.0;
    while row < rows {
        let mut values = [0.0; DEPTH];
        for i in 0..DEPTH {
            if row < rows {
                values[i] = place.load();
            }
            (row, place) = (row + TEAMS, place.add(stride));
        }
        for i in 0..DEPTH {
            sum += values[i];
        }
    }

    let partial_sums = Shared::<f32>::base();
    partial_sums.add(thread).store(sum);
    thread::sync_threads();
    let mut sums = [0.0; 4];
    if thread < COLS / 4 {
        for team in 0..TEAMS {
            let quad: Quad = partial_sums.add(team * COLS + 4 * thread).cast().load();
            for c in 0..4 {
                sums[c] += quad[c];
            }
        }
    }
    (sums, loaded)
}

/// The arguments of [`BIAS_GRADIENT`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct BiasGradientArgs {
    /// The gradient of the layer's output.
    pub gradient: Scores,
    /// Receives the sum of each column.
    pub sums: Global<f32>,
    /// From one sum to the next.
    pub stride: u64,
}

fn bias_gradient(args: &BiasGradientArgs) {
    let (left, thread) = (thread::block_idx_x() * COLS, thread::thread_idx_x());
    let (sums, ()) = sum_columns(args.gradient, left, || ());
    for c in 0..4 {
        let col = left + 4 * thread + c as u32;
        if thread < COLS / 4 && col < args.gradient.cols {
            args.sums.add(u64::from(col) * args.stride).store(sums[c]);
        }
    }
}

/// Sums columns in a launch of its own. A trainer has the optimiser's launch do it instead.
pub static BIAS_GRADIENT: Kernel<BiasGradientArgs> = kernel!(
    "bias_gradient", bias_gradient, BiasGradientArgs,
    threads: THREADS, shared_bytes: SHARED_BYTES, defers_wait: true
);
