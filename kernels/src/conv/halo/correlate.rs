//! The correlation, for filters that fit shared memory and stay there throughout.
//!
//! One warp loads. Three warpgroups take 64 outputs each in rotation, and pass a turn round
//! that keeps them out of step, so that some multiply while another writes its results.

use core::array::from_fn;

use ferrotile_device::mma::Operand;
use ferrotile_device::tma::{self, Tensor, TensorMap};
use ferrotile_device::{Shared, grid, thread, warp};
use ferrotile_tile::{Fragment, Ring, SharedTile, Sums, Turns};

use super::bands::{Bands, PIXEL_BYTES, barriers, fill};
use super::writer::Writer;
use crate::conv::Output;

/// The outputs, gaps included, that a warpgroup takes at a time.
pub const PART: u32 = 64;
/// The most lines of taps, over all planes.
pub const MOST_LINES: u32 = 16;
const CONSUMERS: u32 = 3;
const CONSUMER_WARPS: u32 = 4 * CONSUMERS;
pub(super) const THREADS: u32 = (CONSUMER_WARPS + 1) * warp::SIZE;

/// Where the barriers of the filters start, and those of the turns.
const FILTERS: u32 = Bands::MOST_STAGES * Ring::BARRIER_BYTES;
const TURNS: u32 = FILTERS + MOST_LINES * Ring::BARRIER_BYTES;

/// The arguments of a correlation, with one block for each sharer and tile of output channels.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct HaloCorrelationArgs {
    /// The images by channel, x, y and image, with a band's box.
    pub images: TensorMap,
    /// The filters, each tap in whole halves of planes, as [`filter_box`] says.
    pub filters: TensorMap,
    /// The bands. A stage is their planes.
    pub bands: Bands,
    /// The planes of a band.
    pub planes: u32,
    /// The halves of planes that a tap fills. If they are odd, the filters' last plane ends with
    /// part of the next tap, which is not multiplied.
    pub half_planes: u32,
    /// 1 if the last tap of the filters goes with the first of the box, else 0.
    pub reversed: u32,
    /// Keeps the struct free of padding.
    pub unused: u32,
    /// The results, as images with a multiple of four channels.
    pub output: Output,
}

/// The sizes, strides in filters, and box of the axes that follow the taps of `outputs` filters.
///
/// A thread's columns come in pairs. This box shuffles each 16 filters on their way into shared
/// memory so that those pairs join into runs of four channels, ready to be written.
pub const fn filter_box(outputs: u64) -> ([u64; 3], [u64; 3], [u32; 3]) {
    ([2, outputs / 4, 2], [1, 4, 2], [2, 4, 2])
}

/// A thread holds `R` sums: `RUNS` runs of four channels, for each of two outputs, or `BOTH` in all.
#[inline(always)]
pub fn correlate<T: Operand, const R: usize, const RUNS: usize, const BOTH: usize>(
    args: &HaloCorrelationArgs,
) {
    let (bands, thread) = (&args.bands, thread::thread_idx_x());
    // The shuffle tells the assembler that the whole warp has the same value.
    let warp = warp::shuffle(thread / warp::SIZE, 0);
    // The filters are a ring that is filled once, with a stage for each line of taps.
    let line_bytes = bands.taps[1] * 2 * R as u32 * PIXEL_BYTES;
    let filters = Ring::new(Shared::base(), barriers(FILTERS), MOST_LINES, line_bytes);
    let stages = Shared::base().add(bands.taps[0] * args.planes * line_bytes);
    let (ring, turns) = (bands.ring(stages), |own| Turns::new(barriers(TURNS), own, CONSUMERS));

    match (warp, warp::lane()) {
        (0, line) if line < MOST_LINES => filters.init(line, 1),
        (1, stage) if stage < Bands::MOST_STAGES => ring.init(stage, CONSUMER_WARPS),
        (2, consumer) if consumer < CONSUMERS => turns(consumer).init(4),
        _ => {}
    }
    if thread == CONSUMER_WARPS * warp::SIZE {
        Tensor::new(args, &args.images).prefetch();
        Tensor::new(args, &args.filters).prefetch();
    }
    for plane in 0..bands.stages * args.planes {
        let start = stages.add(plane * bands.plane_bytes);
        fill(start, [bands.box_bytes, bands.plane_bytes], 0, THREADS);
    }
    tma::fence_shared();
    thread::sync_threads();
    grid::wait_for_previous();

    if warp < CONSUMER_WARPS {
        consume::<T, R, RUNS, BOTH>(args, [ring, filters], turns(warp / 4), warp);
    } else if warp::elect() {
        produce(args, [ring, filters], PIXEL_BYTES / T::FORMAT.bytes(), RUNS as u32);
    }
}

/// Loads the first band, then the filters, then the other bands.
#[inline(always)]
fn produce(
    args: &HaloCorrelationArgs,
    [ring, filters]: [Ring; 2],
    plane_channels: u32,
    groups: u32,
) {
    let (bands, images) = (&args.bands, Tensor::new(args, &args.images));
    let ((tile, first), mut ring) = (bands.of_block(), ring.producer());
    let mut band = first;
    while band < bands.grid.len {
        let stage = ring.acquire();
        stage.expect(args.planes * bands.box_bytes);
        for plane in 0..args.planes {
            let corner = bands.box_corner(band, plane * plane_channels);
            stage.load(images, corner, plane * bands.plane_bytes);
        }
        if band == first {
            load_filters(args, filters, tile, [plane_channels, groups]);
        }
        band += bands.sharers.value;
    }
}

/// Loads `groups` groups of 16 filters, in the order in which [`multiply`] wants them.
#[inline(always)]
fn load_filters(args: &HaloCorrelationArgs, lines: Ring, tile: u32, [channels, groups]: [u32; 2]) {
    const GROUP_BYTES: u32 = 16 * PIXEL_BYTES;
    let (filters, [down, across]) = (Tensor::new(args, &args.filters), args.bands.taps);
    let (mut lines, mut plane, mut tap) = (lines.producer(), 0, 0);
    while plane < args.planes {
        let (line, mut offset) = (lines.take(), 0);
        line.expect(across * groups * GROUP_BYTES);
        while offset < across * groups * GROUP_BYTES {
            let stored = if args.reversed != 0 { down * across - 1 - tap } else { tap };
            let first = (stored * args.half_planes + 2 * plane) * (channels / 2);
            for group in 0..groups {
                let corner = [first, 0, 4 * (tile * groups + group), 0];
                line.load(filters, corner.map(|at| at as i32), offset);
                offset += GROUP_BYTES;
            }
            tap += 1;
        }
        if tap == down * across {
            (tap, plane) = (0, plane + 1);
        }
    }
}

#[inline(always)]
fn consume<T: Operand, const R: usize, const RUNS: usize, const BOTH: usize>(
    args: &HaloCorrelationArgs,
    [ring, filters]: [Ring; 2],
    mut turns: Turns,
    warp: u32,
) {
    let (bands, mut ring, mut filters) = (&args.bands, ring.consumer(1), Some(filters));
    let ((tile, mut band), lane) = (bands.of_block(), warp::lane());
    let position = |row: usize| Fragment::<R>::position(lane, [row, 0]);
    let writer = Writer::<RUNS, BOTH>::new(&args.output, 2 * R as u32 * tile + 2 * position(0)[1]);
    let mut part = warp / 4;
    while band < bands.grid.len {
        let [image, top, left] = bands.start(band);
        let rows = bands.size[0].min(bands.positions[0] - top);
        let cols = bands.size[1].min(bands.positions[1] - left);
        let parts = ((rows - 1) * bands.pitch.value + cols).div_ceil(PART);
        let stage = ring.wait();
        let (start, mut held) = (stage.buffer, Some(stage));
        let mut release_if =
            |is_over: bool| held.take_if(|_| is_over).map(|stage| ring.release(stage));
        release_if(part >= parts);

        while part < parts {
            let pixel = |row: usize| {
                let (y, x) = bands.pitch.divide(part * PART + warp % 4 * 16 + position(row)[0]);
                ([image, top + y, left + x], (y < rows) & (x < cols))
            };
            let (upper, lower) = (pixel(0), pixel(1));
            let pixels = writer.prepare([upper.0, lower.0], [upper.1, lower.1]);
            // Sums that start from zero leave their registers to the writer in between.
            let mut sums = Sums::<R>::default();
            turns.wait();
            multiply::<T, R>(
                args,
                &mut sums,
                start.add(part * PART * PIXEL_BYTES),
                &turns,
                filters.take(),
            );
            part += CONSUMERS;
            release_if(part >= parts);

            let sums = sums.fragment();
            writer
                .store(pixels, from_fn(|run| from_fn(|i| sums[[run / RUNS, run % RUNS * 4 + i]])));
        }
        part -= parts;
        band += bands.sharers.value;
    }
    // Any sooner, the next launch would wait on SMs that another branch of a graph could use.
    grid::admit_next();
}

/// Sums the outputs whose first row in the first plane is `start`, waiting for `filters` if given.
/// One warpgroup cannot issue such small products fast enough, so it soon lets the next one in.
#[inline(always)]
fn multiply<T: Operand, const R: usize>(
    args: &HaloCorrelationArgs,
    sums: &mut Sums<R>,
    start: Shared<u8>,
    turns: &Turns,
    filters: Option<Ring>,
) {
    let (bands, lines) = (&args.bands, args.planes * args.bands.taps[0]);
    let whole_lines = args.half_planes / 2 * bands.taps[0];
    let mut plane = SharedTile::<T>::new(start, PART);
    let mut b = SharedTile::<T>::new(Shared::base(), 2 * R as u32);
    let (mut line, mut r) = (0, 0);
    let mut filters = filters.map(|filters| filters.consumer(1));
    while line < lines {
        filters.iter_mut().for_each(|filters| _ = filters.wait());
        let a = plane.byte_add(bands.tap(r, 0));
        if line < whole_lines {
            multiply_line::<T, R, 4>(bands, sums, a, &mut b);
        } else {
            multiply_line::<T, R, 2>(bands, sums, a, &mut b);
        }
        if line == (lines - 1) / 3 {
            turns.pass();
        }
        (line, r) = (line + 1, r + 1);
        if r == bands.taps[0] {
            (r, plane) = (0, plane.byte_add(bands.plane_bytes));
        }
    }
    sums.wait::<0>();
}

/// Starts the first `PRODUCTS` of each tap in a line, and moves `b` on to the next line.
#[inline(always)]
fn multiply_line<T: Operand, const R: usize, const PRODUCTS: u32>(
    bands: &Bands,
    sums: &mut Sums<R>,
    mut a: SharedTile<T>,
    b: &mut SharedTile<T>,
) {
    let mut left = bands.taps[1];
    while left > 0 {
        sums.start(PRODUCTS, true, |i| (a.product(i), b.product(i)));
        (a, *b) = (a.byte_add(bands.tap_steps[1]), b.byte_add(2 * R as u32 * PIXEL_BYTES));
        left -= 1;
    }
}
