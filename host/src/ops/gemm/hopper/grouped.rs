//! The persistent kernels for grouped products. The host cannot see the ends, so it goes by the
//! mean size of a group.

use ferrotile_kernels::dtype::Float;
use ferrotile_kernels::gemm::grouped::hopper::{self as kernels, LARGE, SMALL};
use ferrotile_kernels::gemm::{Divisor, GemmArgs, Shape};
use ferrotile_tile::shared::ROW_BYTES;
use ferrotile_tile::store::output_box;
use ferrotile_tile::{Cluster, Product};

use super::maps;
use crate::ops::dispatch::Threshold;
use crate::ops::gemm::MatmulKernel;
use crate::ops::gemm::grouped::Grouped;
use crate::ops::gemm::maps::Stored;
use crate::ops::gemm::problem::{Output, Side};
use crate::{DeviceInfo, LaunchShape, Result, Work};

/// Whether the card has these kernels, and TMA can write the output.
pub(in crate::ops::gemm) fn fits(call: &Grouped, card: &DeviceInfo) -> bool {
    [&LARGE, &SMALL].iter().all(|kernels| card.can_run(&kernels[0].kernel.info).is_ok())
        && call.problem.output.for_tma().is_some()
}

/// # Safety
///
/// The call must be one that [`fits`], and be declared to `work`. Its `sides` must be aligned, of
/// the output's 16-bit type and not empty, and A must be k-major.
pub(in crate::ops::gemm) unsafe fn launch(
    work: &mut Work<'_>,
    call: &Grouped,
    [a, b]: [Side; 2],
) -> Result<()> {
    let (ends, sms) = (call.ends, work.info().sm_count);
    let c = call.problem.output.for_tma().expect("the call fits");
    let (m, n, format) = (a.rows, b.rows, usize::from(c.float == Float::F16));
    let large = &LARGE[format];
    let mean_rows = m.div_ceil(ends.groups) as usize;
    let large_tiles = f64::from(call.most_tiles([large.tiling.m, large.tiling.n])?);
    let is_small = mean_rows <= Threshold::GroupRows.count()
        || large_tiles <= Threshold::GroupTiles.get() * f64::from(sms);
    let entry = if is_small { &SMALL[format] } else { large };
    let (height, width) = (entry.tiling.m, entry.tiling.n);
    // A pair side by side shares its rows of A. One above the other would pad each group twice as much.
    let is_paired = !is_small && sms >= 2 && n.div_ceil(width).is_multiple_of(2);
    let peers = if is_paired { 2 } else { 1 };
    let clusters = call.most_tiles([height, width * peers])?.min(sms / peers);

    // The maps of a plain kernel in this precision suit these too.
    let plain = MatmulKernel::find("hopper-128x256", call.problem.precision)?.0;
    let rows = Stored::of(a, plain);
    let strides = [rows.strides[0], ROW_BYTES.into(), rows.strides[1]];
    let (dims, slice) = ([a.k.into(), m.into(), 1, 1], [entry.k, height / peers, 1, 1]);
    let a_map = rows.encode(work, &dims, &strides, &slice, ROW_BYTES)?;
    let c_box = output_box(width, c.float, false);

    let spare = (m + height).next_multiple_of(height);
    let gemm = GemmArgs {
        a: a.operand.matrix,
        b: b.operand.matrix.transposed(),
        shape: Shape::new([spare, n, a.k], 1, 1, [spare, width, entry.k]),
        epilogue: Output::plain(c, [m, n]).epilogue(),
    };
    let product = Product {
        operands: [[a_map; 2], maps::whole_and_edge(work, b, width, 1, plain)?],
        c: maps::output(work, c, [1, m, n], c_box)?,
        gemm,
        cluster: Cluster::new([1, peers], 1, 0),
        groups: 0,
        stores_by_tma: 1,
        swapped: 0,
        stores_at_once: 0,
        b_passes: (mean_rows <= Threshold::PassingGroupRows.count()).into(),
    };
    let across = Divisor::new(n.div_ceil(width * peers));
    let params = kernels::Grouped { product, ends, across, unused: [0; 3] };
    let shape =
        LaunchShape::linear(clusters * peers, entry.kernel.info.threads).with_cluster(peers);
    // SAFETY: the caller's. Whatever the ends hold, tiles start inside A, and stores stay in C.
    unsafe { work.launch(&entry.kernel, shape, &params) }
}
