//! The ways in which a Hopper kernel can cover the output.

use ferrotile_kernels::gemm::Major;
use ferrotile_tile::Tiling;

use crate::ops::gemm::plan::Plan;
use crate::{DeviceInfo, Precision};

/// The tiles that a cluster may cover, down and across. Eight pay only in a single wave of blocks.
pub(super) const CLUSTERS: [[u32; 2]; 8] =
    [[1, 1], [2, 1], [1, 2], [2, 2], [4, 1], [1, 4], [4, 2], [2, 4]];
const PERSISTENT_CLUSTERS: &[[u32; 2]] = CLUSTERS.split_at(6).0;
/// The sizes of cluster that waste few SMs.
const CLUSTER_SIZES: [u32; 5] = [1, 2, 3, 4, 8];

/// `plain` with each order of the operands and each cluster that is worth trying. Every one of these
/// finishes its sums in one launch.
pub(super) fn arrangements(plain: Plan, tiling: Tiling, card: &DeviceInfo) -> Vec<Plan> {
    // Exchanging the operands turns the tile round, and in tf32 spares an n-major B its copy.
    let may_swap = tiling.exchanges
        || plain.kernel.precision == Precision::Tf32
            && plain.class.sides[1].aligned == Some(Major::Mn);
    let orders: &[bool] = if may_swap { &[false, true] } else { &[false] };
    in_clusters(plain, orders, PERSISTENT_CLUSTERS, |splits| tiling.can_add(splits), card)
}

/// [`arrangements`] for a kernel that may be `swapped` in these ways, runs in these `clusters`, and
/// `can_add` some splits.
pub(super) fn in_clusters(
    plain: Plan,
    swapped: &[bool],
    clusters: &[[u32; 2]],
    can_add: impl Fn(u32) -> bool,
    card: &DeviceInfo,
) -> Vec<Plan> {
    let mut plans = Vec::new();
    for &swapped in swapped {
        for (cluster, size) in clusters.iter().flat_map(|&c| CLUSTER_SIZES.map(|s| (c, s))) {
            let sharers = cluster[0] * cluster[1];
            if size <= card.sm_count && size.is_multiple_of(sharers) {
                let splits = size / sharers;
                plans.push(Plan { swapped, cluster, splits, adds_in_cluster: splits > 1, ..plain });
            }
        }
    }
    plans.retain(|plan| {
        fills_a_cluster(plan) && (plan.splits == 1 || can_add(plan.splits) && can_split(plan, card))
    });
    plans
}

/// `plan`, and any variations of it that add up their splits in workspace.
pub(super) fn with_second_launches(plan: Plan, card: &DeviceInfo) -> Vec<Plan> {
    if plan.adds_in_cluster || plan.cluster_size() > 2 {
        return vec![plan];
    }
    plan.in_each_split(card).collect()
}

fn fills_a_cluster(plan: &Plan) -> bool {
    let sides = plan.order(plan.class.sides);
    (0..2).all(|axis| sides[axis].rows > plan.kernel.tile[axis] * (plan.cluster[axis] - 1))
}

/// A cluster that splits k takes only one group of tiles, so all should be on the card at once.
fn can_split(plan: &Plan, card: &DeviceInfo) -> bool {
    let last_start = (plan.splits - 1) * plan.steps() * plan.kernel.tile[2];
    let fits = plan.groups() <= u64::from(plan.resident_clusters(card));
    last_start < plan.class.k && fits
}
