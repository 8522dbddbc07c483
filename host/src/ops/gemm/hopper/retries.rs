//! The launches behind a split product, which take over on the device if its data defeats it.

use ferrotile_kernels::gemm::split::GROUP;
use ferrotile_kernels::gemm::split::fallback::{
    FALLBACK, FallbackArgs, STREAMED, STREAMED_BOXES, STREAMED_TILE, StreamedArgs, TILE,
};
use ferrotile_kernels::gemm::split::resplit::{RESPLIT, ResplitArgs};
use ferrotile_kernels::gemm::split::wide::{WIDE, WideProduct};
use ferrotile_kernels::gemm::{Major, Shape};

use super::arguments;
use super::split::Parts;
use crate::ops::dispatch::Threshold;
use crate::ops::gemm::plan::Plan;
use crate::ops::gemm::problem::Side;
use crate::ops::gemm::product::Product;
use crate::ops::gemm::tiled::tma_args;
use crate::ops::{MatmulKernel, Precision};
use crate::{DeviceInfo, Global, LaunchShape, Result, Work};

/// TMA's coordinates, which count three parts, have 31 bits.
const LONGEST_K: u32 = 1 << 29;

pub(super) fn is_worth_a_second_try(plan: &Plan, card: &DeviceInfo) -> bool {
    let class = &plan.class;
    let sizes = [class.sides[0].rows, class.sides[1].rows, class.k, class.batch];
    let work: f64 = sizes.into_iter().map(f64::from).product();
    let each = work / f64::from(card.sm_count) / f64::from(1 << 20);
    each >= Threshold::ThreePartWork.get() && class.k <= LONGEST_K
}

/// # Safety
///
/// `product` must describe f32 operands and an output that are declared to `work`, and `parts`
/// must have been made from them.
pub(super) unsafe fn enqueue(
    work: &mut Work<'_>,
    plan: &Plan,
    product: &Product,
    parts: &Parts,
) -> Result<()> {
    // SAFETY: the caller's.
    unsafe {
        if let Some(three_failed) = parts.three_failed {
            try_three_parts(work, plan, product, parts, three_failed)?;
        }
        fall_back(work, plan, *product, parts.three_failed.unwrap_or(parts.findings.two_failed))
    }
}

/// # Safety
///
/// As for [`enqueue`], and the rows of `parts` must have room for three.
unsafe fn try_three_parts(
    work: &mut Work<'_>,
    plan: &Plan,
    product: &Product,
    parts: &Parts,
    three_failed: Global<u32>,
) -> Result<()> {
    // The split kernel with the same tile describes this one to the host, and the splits stay.
    let ([m, n], card) = ([WIDE.tiling.m, WIDE.tiling.n], work.info());
    let kernel = MatmulKernel::find(&format!("hopper-{m}x{n}"), Precision::F32Split)?.0;
    let (Shape { batch, splits, .. }, [a, b]) = (product.shape, product.sides);
    let down = if a.rows > m && card.sm_count > 1 { 2 } else { 1 };
    let plan = Plan { kernel, splits, adds_in_cluster: false, cluster: [down, 1], ..*plan };
    let mut of_parts = product.of(parts.sides.map(|side| Side { k: side.k / 2 * 3, ..side }));
    of_parts.shape = Shape::new([a.rows, b.rows, a.k], batch, splits, [m * down, n, GROUP]);

    let (operands, two_failed) = (parts.jobs, parts.findings.two_failed);
    let patches = operands.a.from.patches + operands.b.from.patches;
    let blocks = patches.min(card.sm_count * RESPLIT.info.min_blocks);
    let (by_patch, by_tile) =
        (LaunchShape::linear(blocks, RESPLIT.info.threads), arguments::launch_shape(&plan, card));
    let args =
        WideProduct { product: arguments::of(work, &plan, &of_parts)?, two_failed, three_failed };
    // SAFETY: the caller's.
    unsafe {
        work.launch(&RESPLIT, by_patch, &ResplitArgs { operands, two_failed, three_failed })?;
        work.launch(&WIDE.kernel, by_tile, &args)
    }
}

/// Enqueues the f32 product that runs if the tensor cores stood down.
///
/// # Safety
///
/// `product` must describe f32 operands and an output that are declared to `work`.
unsafe fn fall_back(
    work: &mut Work<'_>,
    plan: &Plan,
    mut product: Product,
    needs_f32: Global<u32>,
) -> Result<()> {
    let [a, b] = product.sides.map(|side| side.aligned(Major::Either));
    let aligned = a.zip(b).map(<[Side; 2]>::from);
    let tile = if aligned.is_some() { STREAMED_TILE } else { TILE };
    let Shape { m, n, k, batch, splits, .. } = product.shape;
    product.shape = Shape::new([m, n, k], batch, splits, tile);
    let tiles = m.div_ceil(tile[0]) * n.div_ceil(tile[1]) * splits * batch;
    let blocks = tiles.min(work.info().sm_count);
    let Some(sides) = aligned else {
        let args = FallbackArgs { gemm: product.args(), needs_f32, tiles };
        // SAFETY: it computes exactly the tiles of the caller's problem.
        return unsafe {
            work.launch(&FALLBACK, LaunchShape::linear(blocks, FALLBACK.info.threads), &args)
        };
    };
    let product = tma_args(work, &product.of(sides), STREAMED_BOXES, plan.kernel)?;
    let args = StreamedArgs { product, needs_f32, tiles };
    // SAFETY: likewise.
    unsafe { work.launch(&STREAMED, LaunchShape::linear(blocks, STREAMED.info.threads), &args) }
}
