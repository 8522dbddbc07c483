//! The weight gradient of a wide linear layer, for the update's launch to multiply out.
//!
//! With a short batch that product is little arithmetic beside the update's traffic. Made here, it
//! needs no launch, and is not read back from memory. tf32 holds any 16-bit operand exactly, so one
//! `mma` serves three precisions.

use ferrotile_device::math::opaque;
use ferrotile_device::mma::{Tf32, multiply_add};
use ferrotile_device::{Global, Shared, thread, warp};

use super::activations::Quad;
use super::bias::THREADS;
use crate::dtype::{Float, Rounding};
use crate::gemm::Divisor;

/// The outputs and inputs of a block. Each warp takes 16 by 16.
pub const TILE: [u32; 2] = [32, 64];
/// The shared memory of a block: a row for each of [`SAMPLES`] samples.
pub(super) const SHARED_BYTES: u32 = 4 * SAMPLES * PITCH;

/// The samples that a block holds at a time.
const SAMPLES: u32 = 64;
/// A row has a sample's gradients, its inputs, and padding that spreads four rows over the banks.
const PITCH: u32 = TILE[0] + TILE[1] + 8;
/// The quads that a thread brings in: two of gradients, then four of inputs.
const LOADS: usize = 6;

/// A matrix of whole aligned quads, with a row for each sample.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Factor {
    /// The first element.
    pub base: Global<u8>,
    /// From one row to the next.
    pub pitch: u32,
    /// The columns.
    pub cols: u32,
}

/// The weight, and the operands of its gradient.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct WideWeight {
    /// The gradient of the layer's output, and its input.
    pub factors: [Factor; 2],
    /// The rows of both.
    pub samples: u32,
    /// The type of both.
    pub float: Float,
    /// For factors in f32: to tf32 or narrower. Others are multiplied as they are.
    pub rounding: Rounding,
    /// Where the weight starts in the arrays, in quads.
    pub start: u32,
    /// From one of its rows to the next.
    pub row_quads: u32,
    /// The tiles along a row.
    pub tiles_across: Divisor,
    /// The tiles in all, each with a block.
    pub blocks: u32,
    /// The quads of all rows.
    pub quads: u32,
}

/// The factor, and the row and column in its part of the panel, of a thread's quad number `load`.
#[inline(always)]
fn place(load: usize) -> (usize, [u32; 2]) {
    let (side, number) = if load < 2 { (0, load as u32) } else { (1, load as u32 - 2) };
    let (thread, quads) = (thread::thread_idx_x() % THREADS, TILE[side] / 4);
    (side, [thread / quads + number * (THREADS / quads), thread % quads * 4])
}

/// This warp's first output and input within the tile, and this lane's `g` and `t` in a fragment.
#[inline(always)]
fn seat() -> ([u32; 2], [u32; 2]) {
    let (warp, lane) = (thread::thread_idx_x() / warp::SIZE, thread::thread_idx_x() % warp::SIZE);
    ([warp / 4 * 16, warp % 4 * 16], [lane / 4, lane % 4])
}

impl WideWeight {
    /// The first output and input of tile number `block`.
    #[inline(always)]
    fn corner(&self, block: u32) -> [u32; 2] {
        let (down, across) = self.tiles_across.divide(block);
        [down * TILE[0], across * TILE[1]]
    }

    /// The two quads of the arrays that this thread updates, if it has any. One is below the other.
    #[inline(always)]
    pub(super) fn own_quads(&self, block: u32) -> ([u32; 2], bool) {
        let ([top, left], ([row, col], [g, t])) = (self.corner(block), seat());
        let (output, input) = (top + row + 2 * g, left + col + 4 * t);
        let first = self.start + output * self.row_quads + input / 4;
        let exist = (output < self.factors[0].cols) & (input < self.factors[1].cols);
        ([first, first + self.row_quads], exist)
    }

    /// Brings in the first samples.
    #[inline(always)]
    pub(super) fn begin(&self, block: u32) {
        self.stage::<LOADS>(block, 0, 0);
    }

    /// The gradients of this thread's quads, once the whole block has [begun](Self::begin).
    #[inline(always)]
    pub(super) fn multiply(&self, block: u32) -> [Quad; 2] {
        let (mut sums, mut first) = ([[0.0; 4]; 2], 0);
        loop {
            thread::sync_threads();
            add_products(&mut sums);
            first += SAMPLES;
            if first >= self.samples {
                break;
            }
            thread::sync_threads();
            // The sums now take registers too.
            self.stage::<{ LOADS / 2 }>(block, first, 0);
            self.stage::<{ LOADS / 2 }>(block, first, LOADS / 2);
        }
        let [even, odd] = sums;
        [[even[0], odd[0], even[1], odd[1]], [even[2], odd[2], even[3], odd[3]]]
    }

    /// Brings in `N` quads after `skipped`, of the samples from `first` on, or zeros past an edge.
    #[inline(always)]
    fn stage<const N: usize>(&self, block: u32, first: u32, skipped: usize) {
        // Both factors are reached from one base, so that all the loads are in flight together.
        let bytes = u64::from(self.float.bytes());
        // Left in the open, each address would keep its registers from one round to the next.
        let corner = self.corner(opaque(block.into()) as u32);
        let (mut starts, mut exist) = ([0; N], [false; N]);
        for load in 0..N {
            let (side, [row, col]) = place(skipped + load);
            let (Factor { base, pitch, cols }, row, col) =
                (self.factors[side], first + row, corner[side] + col);
            let origin = base.address() >> (bytes / 2);
            starts[load] = origin + u64::from(row) * u64::from(pitch) + u64::from(col);
            exist[load] = (row < self.samples) & (col < cols);
        }
        let quads: [Quad; N] = self.float.load_runs(Global::NULL, starts, exist);
        let store = |rounding: Rounding| {
            for load in 0..N {
                let (side, [row, col]) = place(skipped + load);
                let to = Shared::<f32>::base().add(row * PITCH + side as u32 * TILE[0] + col);
                to.cast().store(rounding.apply(quads[load]));
            }
        };
        match self.rounding {
            Rounding::None => store(Rounding::None),
            Rounding::Tf32 => store(Rounding::Tf32),
            Rounding::Bf16 => store(Rounding::Bf16),
            Rounding::F16 => store(Rounding::F16),
        }
    }
}

/// Adds the samples in shared memory to the sums of a warp's even inputs and of its odd ones. The
/// even outputs are the upper half of A. So a lane reads pairs, and its sums join into quads.
#[inline(always)]
fn add_products(sums: &mut [Quad; 2]) {
    let ([row, col], [g, t]) = seat();
    let own = Shared::<u32>::base().add(t * PITCH + 2 * g);
    for step in 0..SAMPLES / 8 {
        let pairs = |start: u32| -> [[u32; 2]; 2] {
            let first = own.add(start).add(8 * step * PITCH);
            [first.cast().load(), first.add(4 * PITCH).cast().load()]
        };
        let (dy, x) = (pairs(row), pairs(TILE[0] + col));
        let a = [dy[0][0], dy[0][1], dy[1][0], dy[1][1]];
        for odd in 0..2 {
            multiply_add::<Tf32>(&mut sums[odd], a, [x[0][odd], x[1][odd]]);
        }
    }
}
