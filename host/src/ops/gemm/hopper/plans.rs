//! The ways in which a persistent kernel can cover the output.

use ferrotile_kernels::gemm::Major;
use ferrotile_tile::Tiling;

use crate::ops::gemm::plan::Plan;
use crate::{DeviceInfo, Precision};

/// The tiles that a cluster may cover, down and across.
const CLUSTERS: [[u32; 2]; 6] = [[1, 1], [2, 1], [1, 2], [2, 2], [4, 1], [1, 4]];
/// The sizes of cluster that waste few SMs.
const CLUSTER_SIZES: [u32; 5] = [1, 2, 3, 4, 8];

/// `plain` with each order of the operands and each cluster that is worth trying. Every one of these
/// finishes its sums in one launch.
pub(super) fn arrangements(plain: Plan, tiling: Tiling, card: &DeviceInfo) -> Vec<Plan> {
    // Exchanging the operands turns the tile round, and in tf32 spares an n-major B its copy.
    let may_swap = tiling.exchanges
        || plain.kernel.precision == Precision::Tf32
            && plain.class.sides[1].aligned == Some(Major::Mn);
    let mut plans = Vec::new();
    for swapped in [false, true].into_iter().filter(|&swapped| may_swap || !swapped) {
        for (cluster, size) in CLUSTERS.into_iter().flat_map(|c| CLUSTER_SIZES.map(|s| (c, s))) {
            let sharers = cluster[0] * cluster[1];
            if size <= card.sm_count && size.is_multiple_of(sharers) {
                let splits = size / sharers;
                plans.push(Plan { swapped, cluster, splits, adds_in_cluster: splits > 1, ..plain });
            }
        }
    }
    plans.retain(|plan| {
        fills_a_cluster(plan) && (plan.splits == 1 || can_split(plan, tiling, card))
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
fn can_split(plan: &Plan, tiling: Tiling, card: &DeviceInfo) -> bool {
    let last_start = (plan.splits - 1) * plan.steps() * plan.kernel.tile[2];
    let fits = plan.groups() <= u64::from(plan.cluster_slots(card) * tiling.blocks);
    tiling.can_add(plan.splits) && last_start < plan.class.k && fits
}
