//! The correlation, for filters that fit shared memory and stay there throughout.
//!
//! One warp loads. Three warpgroups take 64 outputs each in rotation, and pass a turn round
//! that keeps them out of step, so that some multiply while another writes its results.

use ferrotile_device::mma::Operand;
use ferrotile_device::tma::{self, Tensor, TensorMap};
use ferrotile_device::wgmma::{self, Accumulator, Descriptor};
use ferrotile_device::{Shared, grid, thread, warp};

use super::bands::{Bands, Lap, PIXEL_BYTES, barrier, fill};
use super::writer::Writer;
use crate::conv::Output;

/// The outputs, gaps included, that a warpgroup takes at a time.
pub const PART: u32 = 64;
/// The most lines of taps, over all planes.
pub const MOST_LINES: u32 = 16;
const CONSUMERS: u32 = 3;
const CONSUMER_WARPS: u32 = 4 * CONSUMERS;
pub(super) const THREADS: u32 = (CONSUMER_WARPS + 1) * warp::SIZE;

/// The first barrier of each kind: for the filters of a line, and for a stage or a warpgroup.
const FILTERS: u32 = 0;
const FULL: u32 = FILTERS + MOST_LINES;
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
    /// 1 if the last tap of the filters goes with the first of the box, else 0.
    pub reversed: u32,
    /// The results, as images with a multiple of four channels.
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

/// Loads the first band, then the filters, then the other bands.
#[inline(always)]
fn produce(args: &HaloCorrelationArgs, stages: Shared<u8>, plane_channels: u32, groups: u32) {
    let (bands, images) = (&args.bands, Tensor::new(args, &args.images));
    let ((tile, first), mut lap) = (bands.of_block(), Lap::default());
    let mut band = first;
    while band < bands.grid.len {
        let (stage, full) = (stages.add(lap.stage * bands.stage_bytes), barrier(FULL + lap.stage));
        barrier(EMPTY + lap.stage).wait(lap.parity ^ 1);
        full.arrive_expecting(args.planes * bands.box_bytes);
        for plane in 0..args.planes {
            let corner = bands.box_corner(band, plane * plane_channels);
            images.load(stage.add(plane * bands.plane_bytes), corner, full);
        }
        if band == first {
            load_filters(args, tile, plane_channels, groups);
        }
        lap.advance(bands);
        band += bands.sharers.value;
    }
}

/// Loads `groups` groups of 16 filters, in the order in which [`multiply`] wants them.
#[inline(always)]
fn load_filters(args: &HaloCorrelationArgs, tile: u32, plane_channels: u32, groups: u32) {
    const GROUP_BYTES: u32 = 16 * PIXEL_BYTES;
    let (filters, [down, across]) = (Tensor::new(args, &args.filters), args.bands.taps);
    let (mut to, mut plane, mut tap) = (Shared::base(), 0, 0);
    for line in 0..args.planes * down {
        barrier(FILTERS + line).arrive_expecting(across * groups * GROUP_BYTES);
        let end = tap + across;
        while tap < end {
            let stored = if args.reversed != 0 { down * across - 1 - tap } else { tap };
            let first = (stored * args.planes + plane) * plane_channels;
            for group in 0..groups {
                let corner = [first, 0, 4 * (tile * groups + group), 0];
                filters.load(to, corner.map(|at| at as i32), barrier(FILTERS + line));
                to = to.add(GROUP_BYTES);
            }
            tap += 1;
        }
        if tap == down * across {
            (tap, plane) = (0, plane + 1);
        }
    }
}

#[inline(always)]
fn consume<T: Operand, const R: usize, const RUNS: usize>(
    args: &HaloCorrelationArgs,
    stages: Shared<u8>,
    warp: u32,
) {
    let (bands, mut lap, own) = (&args.bands, Lap::default(), warp / 4);
    let ((tile, mut band), lane) = (bands.of_block(), warp::lane());
    let writer = Writer::<RUNS>::new(&args.output, 2 * R as u32 * tile + lane % 4 * 4);
    let (mut sums, mut part, mut turns) = (Accumulator::<R>::default(), own, 0);
    while band < bands.grid.len {
        let [image, top, left] = bands.start(band);
        let rows = bands.size[0].min(bands.positions[0] - top);
        let cols = bands.size[1].min(bands.positions[1] - left);
        let parts = ((rows - 1) * bands.pitch.value + cols).div_ceil(PART);
        barrier(FULL + lap.stage).wait(lap.parity);
        if part >= parts {
            arrive(EMPTY + lap.stage);
        }

        while part < parts {
            let first = part * PART + warp % 4 * 16 + lane / 4;
            let [(y, x), (lower_y, lower_x)] = [first, first + 8].map(|n| bands.pitch.divide(n));
            let upper = writer.prepare([image, top + y, left + x], y < rows && x < cols);
            let inside = lower_y < rows && lower_x < cols;
            let lower = writer.prepare([image, top + lower_y, left + lower_x], inside);

            let start = stages.add(lap.stage * bands.stage_bytes + part * PART * PIXEL_BYTES);
            barrier(TURN + own).wait((turns + u32::from(own == 0)) % 2);
            multiply::<T, R>(args, &mut sums, start, own, turns == 0);
            if part + CONSUMERS >= parts {
                arrive(EMPTY + lap.stage);
            }

            let (sums, mut runs) = (*sums.sums(), [[[0.0; 4]; RUNS]; 2]);
            for i in 0..R {
                runs[i / 2 % 2][i / 8][i / 4 % 2 * 2 + i % 2] = sums[i];
            }
            writer.store(upper, runs[0]);
            writer.store(lower, runs[1]);
            (part, turns) = (part + CONSUMERS, turns + 1);
        }
        part -= parts;
        lap.advance(bands);
        band += bands.sharers.value;
    }
}

/// Has this warp arrive at a barrier.
#[inline(always)]
#[track_caller]
fn arrive(index: u32) {
    if warp::elect() {
        barrier(index).arrive();
    }
}

/// Has warpgroup `own` sum the outputs whose first row in the first plane is `start`. One
/// warpgroup cannot issue such small products fast enough, so it soon lets the next one in.
#[inline(always)]
fn multiply<T: Operand, const R: usize>(
    args: &HaloCorrelationArgs,
    sums: &mut Accumulator<R>,
    start: Shared<u8>,
    own: u32,
    is_first: bool,
) {
    let (bands, lines) = (&args.bands, args.planes * args.bands.taps[0]);
    let (mut plane, mut b) = (Descriptor::k_major(start), Descriptor::k_major(Shared::base()));
    let (mut line, mut r, mut keep) = (0, 0, false);
    while line < lines {
        if is_first {
            barrier(FILTERS + line).wait(0);
        }
        let (mut a, mut left) = (plane.byte_add(bands.tap(r, 0)), bands.taps[1]);
        while left > 0 {
            wgmma::fence();
            for slice in 0..4 {
                sums.multiply::<T, false, false>(
                    a.byte_add(32 * slice),
                    b.byte_add(32 * slice),
                    keep,
                );
                keep = true;
            }
            wgmma::commit();
            (a, b) = (a.byte_add(bands.tap_steps[1]), b.byte_add(2 * R as u32 * PIXEL_BYTES));
            left -= 1;
        }
        if line == (lines - 1) / 3 {
            arrive(TURN + if own + 1 == CONSUMERS { 0 } else { own + 1 });
        }
        (line, r) = (line + 1, r + 1);
        if r == bands.taps[0] {
            (r, plane) = (0, plane.byte_add(bands.plane_bytes));
        }
    }
    wgmma::wait::<0>();
}
