//! Implicit GEMM for windows with few taps, as in a network's first layer.
//!
//! Such a layer has little arithmetic and too few channels for 16-byte copies. These kernels read
//! single elements of any type and layout, round them to the precision, and multiply in f32.

use ferrotile_device::math::{fma, opaque};
use ferrotile_device::{Shared, grid, kernel, thread, warp};
use ferrotile_tile::partials::add;

use super::patches::Places;
use super::{CorrelationArgs, GradientArgs, Implicit, Patches};
use crate::dtype::Rounding;
use crate::gemm::{Arithmetic, Tile};

const THREADS: u32 = 256;
const WARPS: u32 = THREADS / warp::SIZE;
/// The pixels, output channels and taps that a block handles at a time.
const PIXELS: u32 = 128;
const CHANNELS: u32 = 32;
const TAPS: u32 = 16;

/// A panel in shared memory has a row for each tap. The padding lets a warp write a column.
const PITCH: u32 = PIXELS + 4;
const SUMS_PITCH: u32 = CHANNELS + 4;

/// A thread's `N` elements of a panel, `step` apart from `first` on. Pairs are line and tap.
struct Elements<const N: usize> {
    first: [u32; 2],
    step: [u32; 2],
}

impl<const N: usize> Elements<N> {
    /// A thread keeps to one place along `axis`, of length `len`. Where that axis is the one that
    /// the main loop does not walk along, few registers carry over from one step to the next.
    #[inline(always)]
    fn new(axis: usize, len: u32) -> Self {
        let thread = thread::thread_idx_x() % THREADS;
        let (mut first, mut step) = ([thread / len; 2], [THREADS / len; 2]);
        (first[axis], step[axis]) = (thread % len, 0);
        Self { first, step }
    }

    /// Finds them in the panel at `corner` of `patches`.
    #[inline(always)]
    fn locate(&self, patches: &Patches, corner: [u32; 2]) -> Places<N> {
        let first = [corner[0] + self.first[0], corner[1] + self.first[1]];
        patches.locate_each::<u32, N>(first, self.step)
    }

    #[inline(always)]
    fn store(&self, values: [f32; N], panel: Shared<f32>, rounding: Rounding) {
        let (values, start) = (rounding.apply(values), self.first[1] * PITCH + self.first[0]);
        for i in 0..N {
            panel.add(start).add(i as u32 * (self.step[1] * PITCH + self.step[0])).store(values[i]);
        }
    }
}

/// A thread sums four pixels by four channels.
#[inline(always)]
fn correlate(args: &CorrelationArgs) {
    let tile = Tile::of_block::<PIXELS, CHANNELS>(&args.shape);
    let (patches, filters) = (Shared::base(), Shared::base().add(TAPS * PITCH));
    let (row, col) = (thread::thread_idx_x() / 8 * 4, thread::thread_idx_x() % 8 * 4);
    let (own_patches, own_filters) =
        (Elements::<8>::new(0, PIXELS), Elements::<2>::new(0, CHANNELS));
    let direct = args.output.direct();

    // Finding the first elements is much of the work, and need not wait for the previous launch.
    let (mut sums, mut first) = ([[0.0; 4]; 4], 0);
    let bias = loop {
        let in_patches = own_patches.locate(&args.patches, [tile.row, first]).settled();
        let in_filters = own_filters.locate(&args.filters, [tile.col, first]).settled();
        grid::wait_for_previous();
        grid::admit_next();
        let (pixels, weights) = (args.patches.read(in_patches), args.filters.read(in_filters));
        let bias = direct.as_ref().map_or([0.0; 4], |direct| direct.bias(tile.col + col));
        own_patches.store(pixels, patches, args.rounding);
        own_filters.store(weights, filters, args.rounding);
        thread::sync_threads();
        for tap in 0..TAPS.min(args.shape.k - first) {
            let a: [f32; 4] = patches.add(tap * PITCH + row).cast().load();
            let b: [f32; 4] = filters.add(tap * PITCH + col).cast().load();
            for i in 0..4 {
                for j in 0..4 {
                    sums[i][j] = fma(a[i], b[j], sums[i][j]);
                }
            }
        }
        first += TAPS;
        if first >= args.shape.k {
            break bias;
        }
        thread::sync_threads();
    };
    if let Some(direct) = direct {
        return direct.store([tile.row + row, tile.col + col], sums, bias);
    }

    thread::sync_threads();
    let finished = Shared::<f32>::base();
    for i in 0..4 {
        finished.add((row + i) * SUMS_PITCH + col).cast().store(sums[i as usize]);
    }
    thread::sync_threads();
    args.output.store_tile::<PIXELS, CHANNELS, SUMS_PITCH, THREADS>(finished, [tile.row, tile.col]);
}

/// The correlation, on any card.
pub static THIN_CORRELATION: Implicit<CorrelationArgs> = Implicit {
    tile: [PIXELS, CHANNELS, TAPS],
    arithmetic: Arithmetic::F32,
    step_clocks: 2000,
    kernel: kernel!(
        "conv_thin", correlate, CorrelationArgs,
        threads: THREADS, min_blocks: 3, shared_bytes: 4 * PIXELS * SUMS_PITCH, defers_wait: true,
    ),
};

/// The runs of four that a thread sums: its taps, and one that starts with the bias's gradient.
const RUNS: u32 = TAPS / 4 + 1;

/// A lane takes one output channel and every tap, and the warps share the pixels.
#[inline(always)]
fn weight_gradient(args: &GradientArgs) {
    const OWN: usize = (PIXELS / WARPS) as usize;
    let tile = Tile::of_block::<CHANNELS, TAPS>(&args.shape);
    let (warp, lane) = (thread::thread_idx_x() / warp::SIZE, thread::thread_idx_x() % warp::SIZE);
    let (patches, channel) = (Shared::<f32>::base(), tile.row + lane);
    let (gradient, taps) = (&args.gradient, args.patches.taps.len - tile.col);
    let [_, _, pixel_stride, channel_stride] = gradient.place.strides;
    let channel_index = (channel_stride as u32).wrapping_mul(channel);

    let own_start = warp * OWN as u32;
    let own_end = if channel < args.shape.m { tile.k_end.saturating_sub(own_start) } else { 0 };

    let (mut sums, mut first) = ([[0.0; 4]; RUNS as usize], tile.k_start);
    while first < tile.k_end {
        let (mut indices, mut exist) = ([0; OWN], [false; OWN]);
        let step = opaque(pixel_stride) as u32;
        let mut index = step.wrapping_mul(first + own_start).wrapping_add(channel_index);
        for i in 0..OWN {
            (indices[i], exist[i]) = (index.into(), (i as u32) < own_end.saturating_sub(first));
            index = index.wrapping_add(step);
        }
        let own = gradient.float.load_runs(gradient.place.base, indices, exist);
        // The larger operand is on its way while the patches are found.
        let own_patches = Elements::<8>::new(1, TAPS);
        let pixels = args.patches.read(own_patches.locate(&args.patches, [first, tile.col]));
        own_patches.store(pixels, patches, args.rounding);
        let own = args.rounding.apply(own.map(|[value]| value));
        thread::sync_threads();

        for tap in 0..TAPS as usize {
            if (tap as u32) < taps {
                let (sum, row) = (&mut sums[tap / 4][tap % 4], patches.add(own_start));
                for quad in 0..OWN / 4 {
                    let run: [f32; 4] = row.add(tap as u32 * PITCH + 4 * quad as u32).cast().load();
                    for i in 0..4 {
                        *sum = fma(own[4 * quad + i], run[i], *sum);
                    }
                }
            }
        }
        sums[RUNS as usize - 1][0] += own.iter().sum::<f32>();
        thread::sync_threads();
        first += PIXELS;
    }

    // [warp, run, lane]. Warp number `run` then adds that run up.
    let parts = Shared::<[f32; 4]>::base().add(lane);
    for run in 0..RUNS {
        parts.add((warp * RUNS + run) * warp::SIZE).store(sums[run as usize]);
    }
    thread::sync_threads();
    let (is_taps, is_bias) =
        (warp < RUNS - 1 && 4 * warp < taps, warp == RUNS - 1 && tile.col == 0);
    if channel < args.shape.m && (is_taps || is_bias) {
        let mut total = [0.0; 4];
        for other in 0..WARPS {
            add(&mut total, parts.add((other * RUNS + warp) * warp::SIZE).load());
        }
        let col = if is_bias { args.partials.bias_col() } else { tile.col + 4 * warp };
        args.partials.store([tile.output, channel, col], total, args.accumulate != 0);
    }
}

/// The weight gradient, on any card. With no taps at all it gives the bias's gradient alone.
pub static THIN_GRADIENT: Implicit<GradientArgs> = Implicit {
    tile: [CHANNELS, TAPS, PIXELS],
    arithmetic: Arithmetic::F32,
    step_clocks: 2000,
    kernel: kernel!(
        "conv_thin_dw", weight_gradient, GradientArgs,
        threads: THREADS, min_blocks: 3, shared_bytes: 16 * RUNS * THREADS,
    ),
};
