//! The weight gradient. The sum runs over the rows of a band, where the output's gradient has
//! zeros in the gaps, so bands must span the width of the image.
//!
//! A block keeps the sums of [`SLOTS`] *slots*, two in each warpgroup. A slot is a tap, or after the
//! last tap an image of ones, which gives the gradient of the bias.

use core::marker::PhantomData;

use ferrotile_device::mma::{Format, Operand, Tf32};
use ferrotile_device::tma::{self, Tensor, TensorMap};
use ferrotile_device::{Global, Shared, grid, thread, warp, wgmma};
use ferrotile_tile::partials::add;
use ferrotile_tile::shared::swizzled;
use ferrotile_tile::{Fragment, Ring, SharedTile, Sums};

use super::bands::{Bands, PIXEL_BYTES, STAGING_BYTES, barriers, fill};
use super::exact::Operands;
use crate::conv::mend::any;
use crate::conv::{Partials, Unravel};
use crate::dtype::Rounding;
use crate::gemm::Divisor;
use crate::gemm::mma::ones;

/// The output channels of a block.
pub const OUTPUTS: u32 = 64;
/// The taps of a block.
pub const SLOTS: u32 = 2 * WARPGROUPS;
const WARPGROUPS: u32 = 5;
const WARPS: u32 = 4 * WARPGROUPS;
pub(super) const THREADS: u32 = WARPGROUPS * wgmma::THREADS;

/// The arguments of a weight gradient, with one block for each sharer and tile.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct HaloGradientArgs {
    /// The images by channel, x, y and image, with a band's box.
    pub images: TensorMap,
    /// The output's gradient likewise, with a box of [`OUTPUTS`] channels that is as wide as that
    /// one and has no halo below. Its rows are swizzled in 16 bits, and not in tf32.
    pub gradient: TensorMap,
    /// The bands. A stage is one plane and then the gradient, and the stages leave
    /// [`Self::RESERVED_BYTES`] free.
    pub bands: Bands,
    /// The block of output channels, plane and set of slots of each tile.
    pub tiles: Unravel,
    /// The taps of a window along x.
    pub taps_across: Divisor,
    /// The channels of the images: a multiple of four.
    pub channels: u32,
    /// One part for each sharer.
    pub partials: Partials,
    /// 1 to add to `partials`, else 0.
    pub accumulate: u32,
    /// What the two maps describe.
    pub operands: Operands,
}

impl HaloGradientArgs {
    /// Sixteen pixels of ones for each slot of a pair. `wgmma` would take the same ones twice, but
    /// `compute-sanitizer` expects room for the whole of an operand after its start.
    pub const RESERVED_BYTES: u32 = 2 * 16 * PIXEL_BYTES;
    const ONES: u32 = STAGING_BYTES - Self::RESERVED_BYTES;

    #[inline(always)]
    fn taps(&self) -> u32 {
        self.bands.taps[0] * self.bands.taps[1]
    }

    /// Where `slot` starts in a plane, if it is a tap.
    #[inline(always)]
    fn start_of(&self, slot: u32) -> Option<u32> {
        let (r, s) = self.taps_across.divide(slot);
        (slot < self.taps()).then(|| self.bands.tap(r, s))
    }

    #[inline(always)]
    fn is_weight(&self, [output, slot, channel]: [u32; 3]) -> bool {
        output < self.partials.rows && slot < self.taps() && channel < self.channels
    }
}

/// Where a thread's sums go, each pair at a constant offset from its first.
struct Corner {
    address: Global<f32>,
    /// The steps from one output and from one slot to the next.
    pitches: [u32; 2],
    /// The outputs, columns and channels from the first pair on.
    left: [u32; 3],
}

impl Corner {
    #[inline(always)]
    fn new(args: &HaloGradientArgs, split: u32, [output, slot, channel]: [u32; 3]) -> Self {
        let (partials, col) = (&args.partials, slot * args.channels + channel);
        // The first channel of the slot of ones is the bias's column, and the last that is wanted.
        let ends = [partials.rows, partials.bias_col() + 1, args.channels];
        Self {
            address: partials.at::<1>([split, output, col]).cast(),
            pitches: [4 * partials.runs, args.channels],
            left: [
                ends[0].saturating_sub(output),
                ends[1].saturating_sub(col),
                ends[2].saturating_sub(channel),
            ],
        }
    }

    /// Writes the sums of two neighbouring channels in one slot, or `adds` them.
    #[inline(always)]
    fn store(&self, [output, slot, channel]: [u32; 3], mut sums: [f32; 2], adds: bool) {
        let col = slot * self.pitches[1] + channel;
        let row = self.address.add(u64::from(output) * u64::from(self.pitches[0]));
        let place = row.add((slot * self.pitches[1]).into()).add(channel.into()).cast();
        if (output < self.left[0]) & (col < self.left[1]) & (channel < self.left[2]) {
            if adds {
                add(&mut sums, place.load());
            }
            place.store(sums);
        }
    }
}

/// A warpgroup's sums, in the way that its format allows.
pub trait Slots {
    /// The format.
    const FORMAT: Format;

    /// All zeros.
    fn new() -> Self;

    /// Adds a band of `pixels` rows in the slots from `first` on. The whole block calls this.
    fn add(&mut self, args: &HaloGradientArgs, stage: Shared<u8>, pixels: u32, first: u32);

    /// Visits this thread's pairs of sums, at most 32, each with its number.
    fn for_each_pair(&mut self, visit: impl FnMut(usize, [f32; 2]));

    /// The output, slot and channel of this thread's first pair, within the warpgroup's.
    fn first_pair(warp: u32) -> [u32; 3];

    /// How far from there another pair is, in every thread.
    fn offset(pair: usize) -> [u32; 3];
}

/// Every thread multiplies, and the first also starts the loads.
#[inline(always)]
pub fn weight_gradient<S: Slots>(args: &HaloGradientArgs) {
    let (bands, thread, element) = (&args.bands, thread::thread_idx_x(), S::FORMAT.bytes());
    let warp = warp::shuffle(thread / warp::SIZE, 0);
    let (images, gradient) = (Tensor::new(args, &args.images), Tensor::new(args, &args.gradient));
    let (tile, split) = bands.of_block();
    let [output_tile, plane, slot_set] = args.tiles.position(tile);
    let (output, channel) = (output_tile * OUTPUTS, plane * PIXEL_BYTES / element);
    let (pixels, first_slot) = (bands.size[0] * bands.pitch.value, slot_set * SLOTS + warp / 4 * 2);
    let gradient_bytes = pixels * OUTPUTS * element;
    let buffer = |stage: u32| Shared::<u8>::base().add(stage * bands.stage_bytes);
    let ring = bands.ring(Shared::base());
    let (mut producer, mut consumer) = (ring.producer(), ring.consumer(1));
    let mut load = |band: u32| {
        let stage = producer.take();
        if warp == 0 && band < bands.grid.len && warp::elect() {
            let [image, y, _] = bands.start(band);
            stage.expect(bands.box_bytes + gradient_bytes);
            stage.load(gradient, [output, 0, y, image].map(|at| at as i32), bands.plane_bytes);
            stage.load(images, bands.box_corner(band, channel), 0);
        }
    };

    if thread < bands.stages {
        ring.init(thread, 1);
        images.prefetch();
        gradient.prefetch();
    }
    for stage in 0..bands.stages {
        fill(buffer(stage), [bands.box_bytes, bands.plane_bytes], 0, THREADS);
        fill(buffer(stage), [bands.plane_bytes + gradient_bytes, bands.stage_bytes], 0, THREADS);
    }
    fill(Shared::base(), [HaloGradientArgs::ONES, STAGING_BYTES], ones(S::FORMAT), THREADS);
    tma::fence_shared();
    thread::sync_threads();
    grid::wait_for_previous();

    let (mut sums, mut band) = (S::new(), split);
    (0..bands.stages).for_each(|stage| load(band + stage * bands.sharers.value));
    while band < bands.grid.len {
        sums.add(args, consumer.wait().buffer, pixels, first_slot);
        let next = band + bands.stages * bands.sharers.value;
        if next < bands.grid.len {
            thread::sync_threads();
            load(next);
        }
        band += bands.sharers.value;
    }
    // Any sooner, the next launch would wait on SMs that another branch of a graph could use.
    grid::admit_next();
    finish(args, sums, warp, split, [output, first_slot, channel]);
}

/// Writes the sums of a warpgroup whose first output, slot and channel are `first`.
#[inline(always)]
fn finish<S: Slots>(args: &HaloGradientArgs, mut sums: S, warp: u32, split: u32, first: [u32; 3]) {
    let moved = |from: [u32; 3], by: [u32; 3]| [from[0] + by[0], from[1] + by[1], from[2] + by[2]];
    let own = moved(first, S::first_pair(warp));
    let (corner, mut total) = (Corner::new(args, split, own), [0.0; 2]);
    sums.for_each_pair(|_, sums| add(&mut total, sums));
    // A NaN is left out at first. Each side of a pair has a bit for it.
    let mut spoilt = [0u32; 2];
    if args.accumulate == 0 && !(total[0] + total[1]).is_nan() {
        sums.for_each_pair(
            #[inline(always)]
            |pair, sums| corner.store(S::offset(pair), sums, false),
        );
    } else {
        sums.for_each_pair(
            #[inline(always)]
            |pair, sums| {
                (0..2).for_each(|side| spoilt[side] |= u32::from(sums[side].is_nan()) << pair);
                let sums = sums.map(|sum| if sum.is_nan() { 0.0 } else { sum });
                corner.store(S::offset(pair), sums, args.accumulate != 0);
            },
        );
    }

    let rounding = if matches!(S::FORMAT, Format::Tf32) { Rounding::Tf32 } else { Rounding::None };
    let (plane, mut left) = ([first[2], PIXEL_BYTES / S::FORMAT.bytes()], spoilt[0] | spoilt[1]);
    let votes = barriers(Bands::MOST_STAGES * Ring::BARRIER_BYTES).cast();
    // Unless the images are to blame, a NaN is the true sum.
    let is_suspect = any(left != 0, votes, WARPS)
        && any(args.operands.scan(&args.bands, plane, rounding), votes.add(WARPS), WARPS);
    while left != 0 {
        let pair = left.trailing_zeros();
        let offset = S::offset(pair as usize);
        let at @ [output, slot, channel] = moved(own, offset);
        let (is_spoilt, mut sums) = (spoilt.map(|bits| bits >> pair & 1 != 0), [f32::NAN; 2]);
        if is_suspect && args.is_weight(at) {
            let col = slot * args.channels + channel;
            sums = args.operands.sums(&args.bands, [output, col], is_spoilt, rounding);
        }
        corner.store(offset, [0, 1].map(|i| if is_spoilt[i] { sums[i] } else { 0.0 }), true);
        left &= left - 1;
    }
}

/// 16-bit operands, which `wgmma` reads as they lie: outputs by the channels of two slots.
pub struct InPlace<T>(Sums<64>, PhantomData<T>);

impl<T: Operand> Slots for InPlace<T> {
    const FORMAT: Format = T::FORMAT;

    #[inline(always)]
    fn new() -> Self {
        Self(Sums::default(), PhantomData)
    }

    #[inline(always)]
    fn add(&mut self, args: &HaloGradientArgs, stage: Shared<u8>, pixels: u32, first: u32) {
        let starts = [args.start_of(first), args.start_of(first + 1)];
        let mut done = 0;
        while done < pixels * PIXEL_BYTES {
            let ones = Shared::base().add(HaloGradientArgs::ONES);
            let left = starts[0].map_or(ones, |at| stage.add(at + done));
            let right = starts[1].map_or(ones.add(16 * PIXEL_BYTES), |at| stage.add(at + done));
            let tile = |start, stride| SharedTile::<T, true>::in_panels(start, PIXEL_BYTES, stride);
            let a = stage.add(args.bands.plane_bytes + done);
            self.0.start(1, true, |_| (tile(a, 0), tile(left, right.address() - left.address())));
            done += 16 * PIXEL_BYTES;
        }
        self.0.wait::<0>();
    }

    #[inline(always)]
    fn for_each_pair(&mut self, mut visit: impl FnMut(usize, [f32; 2])) {
        let sums = self.0.fragment();
        for pair in 0..32 {
            let [i, j] = [pair % 2, pair / 2 * 2];
            visit(pair, [sums[[i, j]], sums[[i, j + 1]]]);
        }
    }

    #[inline(always)]
    fn first_pair(warp: u32) -> [u32; 3] {
        let [row, col] = Fragment::<64>::position(warp::lane(), [0, 0]);
        [warp % 4 * 16 + row, 0, col]
    }

    #[inline(always)]
    fn offset(pair: usize) -> [u32; 3] {
        let [row, col] = Fragment::<64>::position(0, [pair % 2, pair / 2 * 2 % 16]);
        [row, pair as u32 / 16, col]
    }
}

/// tf32, where `wgmma` wants an operand in shared memory to run along the sum. So the gradient is
/// transposed there, and the images go through registers: the channels of two slots by outputs.
///
/// Three orders are chosen to avoid bank conflicts. Of each 8 pixels the even ones come first; of
/// a warp's 16 channels, likewise; and the outputs are dealt into four piles.
pub struct Transposing(Sums<32>);

impl Transposing {
    /// The pixels that make a row of the transpose.
    const BLOCK: u32 = 32;
    const BLOCK_BYTES: u32 = Self::BLOCK * OUTPUTS * 4;

    /// Has one warpgroup transpose a block in place, with zeros from pixel `end` on. An empty
    /// one is left alone.
    #[inline(always)]
    fn transpose(block: Shared<[f32; 4]>, end: u32, warpgroup: u32) {
        let thread = thread::thread_idx_x() % wgmma::THREADS;
        let (quad, chunk) = (thread % 16, thread / 16);
        let mut square = [[0.0; 4]; 4];
        for i in 0..4 {
            let pixel = chunk / 2 * 8 + chunk % 2 + 2 * i as u32;
            if pixel < end {
                square[i] = block.add(16 * pixel + quad).load();
            }
        }
        thread::sync_group(1 + warpgroup, wgmma::THREADS);
        for pile in 0..4 {
            if end == 0 {
                break;
            }
            let place = (16 * pile as u32 + quad) * 8 + (chunk ^ (quad % 8));
            block.add(place).store(square.map(|pixel| pixel[pile]));
        }
    }
}

impl Slots for Transposing {
    const FORMAT: Format = Format::Tf32;

    #[inline(always)]
    fn new() -> Self {
        Self(Sums::default())
    }

    #[inline(always)]
    fn add(&mut self, args: &HaloGradientArgs, stage: Shared<u8>, pixels: u32, first: u32) {
        let warp = warp::shuffle(thread::thread_idx_x() / warp::SIZE, 0);
        let block = |number: u32| stage.add(args.bands.plane_bytes + number * Self::BLOCK_BYTES);
        let (blocks, mut number) = (pixels.div_ceil(Self::BLOCK), warp / 4);
        // `compute-sanitizer` reports false races once warpgroups have passed unequal numbers of barriers.
        while number < blocks.next_multiple_of(WARPGROUPS) {
            Self::transpose(
                block(number).cast(),
                pixels.saturating_sub(number * Self::BLOCK),
                warp / 4,
            );
            number += WARPGROUPS;
        }
        tma::fence_shared();
        thread::sync_threads();

        let (start, lane) = (args.start_of(first + warp / 2 % 2), warp::lane());
        let own = [0, 1].map(|odd| {
            let row = start.unwrap_or(0) / PIXEL_BYTES + lane % 4 * 2 + odd;
            stage.add(swizzled(PIXEL_BYTES, row, warp % 2 * 64 + lane / 4 * 8))
        });
        for number in 0..blocks {
            let mut fragments = [[ones(Format::Tf32); 4]; 4];
            if start.is_some() {
                for slice in 0..4 {
                    let offset = (number * Self::BLOCK + 8 * slice as u32) * PIXEL_BYTES;
                    let [even, odd]: [[u32; 2]; 2] = own.map(|own| own.add(offset).cast().load());
                    fragments[slice] = [even[0], even[1], odd[0], odd[1]];
                }
            }
            self.0
                .start_from_registers(fragments, &SharedTile::<Tf32>::new(block(number), OUTPUTS));
            self.0.wait::<0>();
        }
        // Ordinary loads read this stage, and TMA will overwrite it.
        tma::fence_shared();
    }

    #[inline(always)]
    fn for_each_pair(&mut self, mut visit: impl FnMut(usize, [f32; 2])) {
        let sums = self.0.fragment();
        for j in 0..16 {
            visit(j, [sums[[0, j]], sums[[1, j]]]);
        }
    }

    #[inline(always)]
    fn first_pair(warp: u32) -> [u32; 3] {
        let [row, col] = Fragment::<32>::position(warp::lane(), [0, 0]);
        [col * 4, warp / 2 % 2, warp % 2 * 16 + 2 * row]
    }

    #[inline(always)]
    fn offset(pair: usize) -> [u32; 3] {
        let [_, col] = Fragment::<32>::position(0, [0, pair]);
        [col % 16 * 4 + col / 16, 0, 0]
    }
}
