//! A stage holds 32 steps of k: of A as it is, of B's high parts, and of B's low parts.

use ferrotile_device::mma::Tf32;
use ferrotile_device::{math, tma, warp};
use ferrotile_tile::main_loop::{Arithmetic, Major, Pipeline};
use ferrotile_tile::ring::Stage;
use ferrotile_tile::shared::{ROW_BYTES, swizzled};
use ferrotile_tile::{Fragment, MainLoop, Sums};

use super::{GROUP, HALF_PLACE, split_run};

/// The products of 8 steps that cover a stage.
const PRODUCTS: u32 = 4;

/// Three tf32 products for each f32 one.
pub enum Tf32x3 {}

impl MainLoop for Tf32x3 {
    const ARITHMETIC: Arithmetic = Arithmetic::Split;
    const MAJORS: [Major; 2] = [Major::Either, Major::K];
    const ELEMENT_BYTES: u32 = 4;
    const B_PARTS: u32 = 2;

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    fn run<const R: usize>(from: &mut Pipeline, steps: u32, meanwhile: impl Fn()) -> Fragment<R> {
        meanwhile();
        let (mut totals, mut sums) = (Fragment::<R>::ZERO, Sums::<R>::default());
        for _ in 0..steps.max(1) {
            let stage = from.ring.wait();
            start(from, &mut sums, &stage);
            sums.wait::<0>();
            // Tensor cores truncate as they add, so each stage's sums move to ordinary registers.
            let found = sums.fragment();
            if is_poisoned(from, &found) {
                add_in_f32(from, &stage, &mut totals);
            } else {
                totals.update(|index, total| total + found[index]);
            }
            tma::fence_shared();
            from.ring.release(stage);
        }
        totals
    }
}

/// The small terms come first, while the sums are small enough to hold their bits. A's low parts
/// are worked out while the first batch runs.
#[inline(always)]
fn start<const R: usize>(from: &Pipeline, sums: &mut Sums<R>, stage: &Stage) {
    let (mut high, mut low) = (from.fragments_of_a(stage), [[0; 4]; PRODUCTS as usize]);
    for i in 0..PRODUCTS as usize {
        [high[i], low[i]] = split_run(high[i].map(f32::from_bits));
    }
    let (_, b_high) = from.operands::<Tf32, false, false>(stage, 2 * R);
    let b_low = b_high.byte_add(2 * R as u32 * ROW_BYTES);
    sums.start_with_fragments(PRODUCTS, false, |i| (high[i as usize], b_low.product(i)));
    sums.start_with_fragments(2 * PRODUCTS, true, |i| {
        let (a, product) = (if i < PRODUCTS { low } else { high }, i % PRODUCTS);
        (a[product as usize], b_high.product(product))
    });
}

/// Whether the warp has NaN among its sums. A part of B spoils a whole column and one of A a whole
/// row, so a lane need only look along its first row, and at one sum of its second.
#[inline(always)]
fn is_poisoned<const R: usize>(from: &Pipeline, sums: &Fragment<R>) -> bool {
    let mut probes = [sums[[1, 0]], -0.0, -0.0, -0.0];
    for j in 0..R / 2 {
        probes[j % 4] += sums[[0, j]];
    }
    if warp::ballot((probes[0] + probes[1] + (probes[2] + probes[3])).is_nan()) == 0 {
        return false;
    }
    // That may have been garbage from past the product's edge.
    let mut first = R;
    for j in (0..R / 2).rev() {
        first = if sums[[0, j]].is_nan() { j } else { first };
    }
    let in_first = (first != R) & from.is_inside::<R>([0, first]);
    warp::ballot(in_first | sums[[1, 0]].is_nan() & from.is_inside::<R>([1, 0])) != 0
}

/// Adds a stage's products without tensor cores. A high part still has all the bits of its value.
#[inline(always)]
fn add_in_f32<const R: usize>(from: &Pipeline, stage: &Stage, totals: &mut Fragment<R>) {
    let b = stage.buffer.add(from.tile_m * ROW_BYTES);
    // Hoisted out of the main loop, these addresses would take its registers.
    let [lane, mut k] = [warp::lane(), 0].map(|value| math::opaque(value.into()) as u32);
    let position = |index| Fragment::<R>::position(lane, index);
    while k < GROUP {
        let mut a = [[0.0; 4]; 2];
        for n in 0..8 {
            a[n / 4][n % 4] = element_of_a(from, stage, position([n / 4, 0])[0], k + n as u32 % 4);
        }
        // The swizzle repeats every 8 columns.
        let first = [0, 1].map(|j| b.add(swizzled(ROW_BYTES, position([0, j])[1], 4 * k)));
        for j in 0..R / 2 {
            let highs: [u32; 4] = first[j % 2].add(j as u32 / 2 * 8 * ROW_BYTES).cast().load();
            for n in 0..8 {
                let (i, b) = (n / 4, f32::from_bits(highs[n % 4].wrapping_sub(HALF_PLACE)));
                totals[[i, j]] = math::fma(a[i][n % 4], b, totals[[i, j]]);
            }
        }
        k += 4;
    }
    // One lane releases the stage for all.
    warp::sync_warp();
}

/// Step `k` of a row among this warp's 16.
#[inline(always)]
fn element_of_a(from: &Pipeline, stage: &Stage, row: u32, k: u32) -> f32 {
    let row = 16 * from.warp + row;
    let [line, along] =
        if from.k_major[0] { [row, k] } else { [row / GROUP * GROUP + k, row % GROUP] };
    stage.buffer.add(swizzled(ROW_BYTES, line, 4 * along)).cast().load()
}
