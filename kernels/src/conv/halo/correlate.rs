//! The correlation, for filters that fit shared memory and stay there throughout.
//!
//! One warp loads. Three warpgroups take 64 outputs each in rotation, and pass a turn round so
//! that one has the tensor cores to itself while the other two write their results.

use ferrotile_device::mma::Operand;
use ferrotile_device::tma::{self, Tensor, TensorMap};
use ferrotile_device::wgmma::{self, Accumulator, Descriptor};
use ferrotile_device::{Shared, grid, thread, warp};

use super::bands::{Bands, Lap, PIXEL_BYTES, barrier, fill};
use crate::conv::Output;

/// The outputs, gaps included, that a warpgroup takes at a time.
pub const PART: u32 = 64;
/// The most taps times planes.
pub const MOST_STEPS: u32 = 64;
const CONSUMERS: u32 = 3;
const CONSUMER_WARPS: u32 = 4 * CONSUMERS;
pub(super) const THREADS: u32 = (CONSUMER_WARPS + 1) * warp::SIZE;

/// The first barrier of each kind: for the filters of a step, and for a stage or a warpgroup.
const FILTERS: u32 = 0;
const FULL: u32 = FILTERS + MOST_STEPS;
const EMPTY: u32 = FULL + Bands::MOST_STAGES;
const TURN: u32 = EMPTY + Bands::MOST_STAGES;

/// The arguments of a correlation, with one block for each sharer and tile of output channels.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct HaloCorrelationArgs {
    /// The images by channel, x, y and image, with a band's box.
    pub images: TensorMap,
    /// The filters, each tap in whole planes, as [`filter_box`] says.
    pub filters: TensorMap,
    /// The bands. A stage is their planes.
    pub bands: Bands,
    /// The planes of a band.
    pub planes: u32,
    /// Pixels by output channels, which are a multiple of four.
    pub output: Output,
}

/// The sizes, strides in filters, and box of the axes that follow the taps of `outputs` filters.
///
/// `wgmma` deals out columns in pairs. This box shuffles each 16 filters on their way into shared
/// memory so that a thread's pairs join into runs of four channels, ready to be written.
pub const fn filter_box(outputs: u64) -> ([u64; 3], [u64; 3], [u32; 3]) {
    ([2, outputs / 4, 2], [1, 4, 2], [2, 4, 2])
}

/// A thread holds `R` sums: `RUNS` runs of four channels, for each of two outputs.
#[inline(always)]
pub fn correlate<T: Operand, const R: usize, const RUNS: usize>(args: &HaloCorrelationArgs) {
    let (bands, thread) = (&args.bands, thread::thread_idx_x());
    // The shuffle tells the assembler that the whole warp has the same value.
    let warp = warp::shuffle(thread / warp::SIZE, 0);
    let step_bytes = 2 * R as u32 * PIXEL_BYTES;
    let stages = Shared::base().add(bands.taps[0] * bands.taps[1] * args.planes * step_bytes);

    if thread < TURN + CONSUMERS {
        let arrivals = if thread < EMPTY {
            1
        } else if thread < TURN {
            CONSUMER_WARPS
        } else {
            4
        };
        barrier(thread).init(arrivals);
    }
    if thread == CONSUMER_WARPS * warp::SIZE {
        Tensor::new(args, &args.images).prefetch();
        Tensor::new(args, &args.filters).prefetch();
    }
    for plane in 0..bands.stages * args.planes {
        fill(
            stages.add(plane * bands.plane_bytes),
            [bands.box_bytes, bands.plane_bytes],
            0,
            THREADS,
        );
    }
    tma::fence_shared();
    thread::sync_threads();
    grid::wait_for_previous();
    grid::admit_next();

    if warp < CONSUMER_WARPS {
        consume::<T, R, RUNS>(args, stages, warp);
    } else if warp::elect() {
        produce(args, stages, PIXEL_BYTES / T::FORMAT.bytes(), RUNS as u32);
    }
}

/// Loads the first band, then the filters in `groups` groups of 16, then the other bands.
#[inline(always)]
fn produce(args: &HaloCorrelationArgs, stages: Shared<u8>, plane_channels: u32, groups: u32) {
    let (bands, mut lap) = (&args.bands, Lap::default());
    let (images, filters) = (Tensor::new(args, &args.images), Tensor::new(args, &args.filters));
    let (tile, first) = bands.of_block();
    let mut band = first;
    while band < bands.grid.len {
        let (stage, full) = (stages.add(lap.stage * bands.stage_bytes), barrier(FULL + lap.stage));
        barrier(EMPTY + lap.stage).wait(lap.parity ^ 1);
        full.arrive_expecting(args.planes * bands.box_bytes);
        for plane in 0..args.planes {
            let corner = bands.box_corner(band, plane * plane_channels);
            images.load(stage.add(plane * bands.plane_bytes), corner, full);
        }

        let steps = if band == first { bands.taps[0] * bands.taps[1] * args.planes } else { 0 };
        for step in 0..steps {
            barrier(FILTERS + step).arrive_expecting(groups * 16 * PIXEL_BYTES);
            for group in 0..groups {
                let to = Shared::base().add((step * groups + group) * 16 * PIXEL_BYTES);
                let corner = [step * plane_channels, 0, 4 * (tile * groups + group), 0];
                filters.load(to, corner.map(|at| at as i32), barrier(FILTERS + step));
            }
        }
        lap.advance(bands);
        band += bands.sharers.value;
    }
}

#[inline(always)]
fn consume<T: Operand, const R: usize, const RUNS: usize>(
    args: &HaloCorrelationArgs,
    stages: Shared<u8>,
    warp: u32,
) {
    let (bands, mut lap, own) = (&args.bands, Lap::default(), warp / 4);
    let (tile, mut band) = bands.of_block();
    let (mut sums, mut part, mut turns) = (Accumulator::<R>::default(), own, 0);
    while band < bands.grid.len {
        let [image, top, left] = bands.start(band);
        let rows = bands.size[0].min(bands.positions[0] - top);
        let cols = bands.size[1].min(bands.positions[1] - left);
        let parts = ((rows - 1) * bands.pitch.value + cols).div_ceil(PART);
        let release = || {
            if warp::elect() {
                barrier(EMPTY + lap.stage).arrive();
            }
        };
        barrier(FULL + lap.stage).wait(lap.parity);
        if part >= parts {
            release();
        }

        while part < parts {
            let start = stages.add(lap.stage * bands.stage_bytes + part * PART * PIXEL_BYTES);
            barrier(TURN + own).wait((turns + u32::from(own == 0)) % 2);
            multiply::<T, R>(args, &mut sums, start, turns == 0);
            if warp::elect() {
                barrier(TURN + if own + 1 == CONSUMERS { 0 } else { own + 1 }).arrive();
            }
            wgmma::wait::<0>();
            if part + CONSUMERS >= parts {
                release();
            }

            let (sums, lane) = (*sums.sums(), warp::lane());
            for half in 0..2 {
                let number = part * PART + warp % 4 * 16 + 8 * half as u32 + lane / 4;
                let (y, x) = bands.pitch.divide(number);
                if y < rows && x < cols {
                    let pixel =
                        (image * bands.positions[0] + top + y) * bands.positions[1] + left + x;
                    let mut runs = [[0.0; 4]; RUNS];
                    for i in 0..4 * RUNS {
                        runs[i / 4][i % 4] = sums[i / 2 * 4 + 2 * half + i % 2];
                    }
                    store(&args.output, pixel, 4 * RUNS as u32 * tile + lane % 4, runs);
                }
            }
            (part, turns) = (part + CONSUMERS, turns + 1);
        }
        part -= parts;
        lap.advance(bands);
        band += bands.sharers.value;
    }
}

/// Starts every product of the outputs whose first row in the first plane is `start`.
#[inline(always)]
fn multiply<T: Operand, const R: usize>(
    args: &HaloCorrelationArgs,
    sums: &mut Accumulator<R>,
    start: Shared<u8>,
    is_first: bool,
) {
    let (bands, [mut r, mut s, mut plane]) = (&args.bands, [0; 3]);
    let mut step = 0;
    while r < bands.taps[0] {
        if is_first {
            barrier(FILTERS + step).wait(0);
        }
        let a = Descriptor::k_major(start.add(bands.tap(r, s) + plane * bands.plane_bytes));
        let b = Descriptor::k_major(Shared::base().add(step * 2 * R as u32 * PIXEL_BYTES));
        wgmma::fence();
        for slice in 0..4 {
            let (a, b) = (a.byte_add(32 * slice), b.byte_add(32 * slice));
            sums.multiply::<T, false, false>(a, b, step + slice > 0);
        }
        wgmma::commit();

        (step, plane) = (step + 1, plane + 1);
        if plane == args.planes {
            (plane, s) = (0, s + 1);
        }
        if s == bands.taps[1] {
            (s, r) = (0, r + 1);
        }
    }
}

/// Writes every fourth run of four channels of `pixel`, from run number `first` on.
#[inline(always)]
fn store<const RUNS: usize>(output: &Output, pixel: u32, first: u32, mut runs: [[f32; 4]; RUNS]) {
    if output.epilogue.has_runs_of_four != 0 {
        return output.of_pixel(pixel, 4).store_runs(0, first, 4, 0, runs);
    }
    // Registers cannot be indexed at run time, so the runs queue up for one copy of the code.
    let (epilogue, mut channel) = (output.of_pixel(pixel, 1), 4 * first);
    while channel < epilogue.rows.min(4 * first + 16 * RUNS as u32) {
        epilogue.store_runs(0, channel, 1, 0, runs[0].map(|sum| [sum]));
        for i in 1..RUNS {
            runs[i - 1] = runs[i];
        }
        channel += 16;
    }
}
