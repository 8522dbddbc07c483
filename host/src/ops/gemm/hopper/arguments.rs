//! What a persistent kernel is launched with.

use ferrotile_tile::{self as tile, BAND_ROWS, Cluster, store};

use super::maps;
use crate::ops::dispatch::Threshold;
use crate::ops::gemm::plan::Plan;
use crate::ops::gemm::product::Product;
use crate::{DeviceInfo, LaunchShape, Result, Work};

/// No more blocks than it takes to finish in as few rounds.
pub(super) fn launch_shape(plan: &Plan, card: &DeviceInfo) -> LaunchShape {
    let (info, groups, size) = (plan.kernel.info, plan.groups() as u32, plan.cluster_size());
    let slots = plan.resident_clusters(card);
    let clusters =
        if plan.adds_in_cluster { groups } else { groups.div_ceil(groups.div_ceil(slots)) };
    LaunchShape::linear(clusters * size, info.threads).with_cluster(size)
}

/// How the blocks of a cluster share out tiles and steps of k.
pub(super) fn cluster(plan: &Plan) -> Cluster {
    Cluster::new(plan.cluster, plan.splits / plan.parts(), plan.steps() * plan.kernel.tile[2])
}

pub(super) fn of(work: &Work<'_>, plan: &Plan, product: &Product) -> Result<tile::Product> {
    let (Plan { kernel, cluster, swapped, .. }, [m, n, _]) = (*plan, plan.kernel.tile);
    let Product { sides, output, outputs, .. } = *product;
    let a = maps::whole_and_edge(work, sides[0], m, cluster[1], kernel)?;
    let b = maps::whole_and_edge(work, sides[1], n, cluster[0], kernel)?;

    let by_tma = output.for_tma().map(|c| (c, store::output_box(n, c.float, swapped)));
    let ([rows, cols], sizes) = (output.size, [sides[0].rows, sides[1].rows, sides[0].k]);
    let c_map = by_tma.map(|(c, size)| maps::output(work, c, [outputs, rows, cols], size));
    Ok(tile::Product {
        c: c_map.transpose()?.unwrap_or_default(),
        operands: [a, b],
        gemm: product.args(),
        cluster: self::cluster(plan),
        groups: plan.groups() as u32,
        stores_by_tma: by_tma.is_some().into(),
        swapped: swapped.into(),
        b_passes: b_passes(sizes, sides[0].operand.float.bytes(), work.info()).into(),
        stores_at_once: 0,
    })
}

/// [`of`] for a kernel that writes as a plain product does, and so may store a small tile at once.
pub(super) fn of_plain(work: &Work<'_>, plan: &Plan, product: &Product) -> Result<tile::Product> {
    let args = of(work, plan, product)?;
    let slots = plan.resident_clusters(work.info());
    let is_small = plan.kernel.tile[1] <= store::WIDEST_AT_ONCE && args.groups <= slots;
    let is_16_bit = product.output.c.float.bytes() == 2;
    Ok(match args.stores_by_tma != 0 && is_small && is_16_bit && !plan.swapped {
        true => tile::Product { stores_by_tma: 0, stores_at_once: 1, ..args },
        false => args,
    })
}

/// Whether B is too large to stay in L2, while the band of A that it streams past can. Each half
/// of L2 keeps its own copy of what its SMs read. An output much larger than B would push out B's
/// lines before all the blocks that want them had come.
pub(super) fn b_passes([m, n, k]: [u32; 3], element_bytes: u32, card: &DeviceInfo) -> bool {
    let row_bytes = f64::from(k) * f64::from(element_bytes);
    let share_of_l2 = |rows: u32| f64::from(rows) * row_bytes / card.l2_bytes as f64;
    share_of_l2(n) > Threshold::PassingB.get()
        && share_of_l2(m.min(BAND_ROWS)) < Threshold::StayingBand.get()
        && f64::from(m) < Threshold::PassingRows.get() * f64::from(k)
}
