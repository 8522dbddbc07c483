//! The Hopper kernels with a block for each tile, for products of about one wave.

use ferrotile_kernels::dtype::Float;
use ferrotile_kernels::gemm::Major;
use ferrotile_tile::Tiling;
use ferrotile_tile::wave::{self, BoxKind, Tiled};

use super::{arguments, cost, plans};
use crate::ops::dispatch::{Constant, Family, Model, Nanoseconds};
use crate::ops::gemm::cost::{reduction, repacking};
use crate::ops::gemm::maps::Stored;
use crate::ops::gemm::plan::Plan;
use crate::ops::gemm::problem::{Class, Problem, Side, Store};
use crate::ops::gemm::product::Product;
use crate::{DeviceInfo, LaunchShape, Result, TensorMap, Work};

/// With more waves, only the plain plan is listed. The others would not win, and take time to rank.
const MOST_WAVES: u64 = 3;

pub(in crate::ops::gemm) struct Wave(pub &'static wave::Wave);

/// How `plan` cuts up operand 0 or 1, in the kernel's order, if that has so many `rows`.
fn tiled(plan: &Plan, operand: usize, rows: u32, k_major: bool) -> Tiled {
    Tiled {
        rows,
        tile_rows: plan.kernel.tile[operand],
        element_bytes: plan.kernel.operand_type().bytes(),
        k_major,
        blocks_log2: plan.cluster[1 - operand].ilog2(),
    }
}

fn can_share_its_tiles(plan: &Plan) -> bool {
    plan.order(plan.class.sides).into_iter().enumerate().all(|(operand, side)| {
        // A copy may lie either way.
        let may_be_k_major = plan.repacks[operand] || side.aligned != Some(Major::Mn);
        tiled(plan, operand, side.rows, may_be_k_major).can_be_shared()
    })
}

fn maps(work: &Work<'_>, plan: &Plan, operand: usize, side: Side) -> Result<[TensorMap; 3]> {
    let stored = Stored::of(side, plan.kernel);
    let tiled = tiled(plan, operand, side.rows, side.operand.matrix.col_stride == 1);
    let mut maps = [None; 3];
    for (map, kind) in maps.iter_mut().zip(BoxKind::ALL) {
        let encode = |size| super::maps::in_panels(work, &stored, stored.dims[0], size, 1);
        *map = tiled.box_of(kind).map(encode).transpose()?;
    }
    // A block may prefetch a map that it does not use, so that must be valid too.
    let any = maps.into_iter().flatten().next().unwrap_or_default();
    Ok(maps.map(|map| map.unwrap_or(any)))
}

impl Family<Problem> for Wave {
    type Prepared = Product;

    fn plans(&self, plain: Plan, card: &DeviceInfo) -> Vec<Plan> {
        let can_add = |splits| self.0.block.can_add(splits);
        let slots = u64::from(card.sm_count * plain.kernel.info.min_blocks);
        let arranged = match plain.groups() <= MOST_WAVES * slots {
            true => plans::in_clusters(plain, &[false, true], &plans::CLUSTERS, can_add, card),
            false => vec![plain],
        };
        let repacked = arranged.into_iter().map(Plan::with_needed_repacks);
        repacked
            .flat_map(|plan| plans::with_second_launches(plan, card))
            .filter(can_share_its_tiles)
            .collect()
    }

    /// Any other output takes a second launch.
    fn suits(&self, plain: &Plan) -> bool {
        let Class { store, c_bytes, .. } = plain.class;
        store == Store::Tma && c_bytes >= plain.kernel.operand_type().bytes()
    }

    fn cost(&self, plan: &Plan, model: &Model<'_>) -> Nanoseconds {
        // The terms are those of a persistent kernel, with constants of their own.
        let values = |constant: Constant| match constant.scope {
            "gemm" | "hopper" => model.get(Constant { scope: "wave", ..constant }),
            _ => model.get(constant),
        };
        let tiling = Tiling::new(plan.kernel.tile[0], plan.kernel.tile[1]);
        let product = cost::product(plan, tiling, &Model { values: &values, ..*model });
        (repacking(plan, model) + product + reduction(plan, model)).into()
    }

    unsafe fn prepare(
        &self,
        work: &mut Work<'_>,
        plan: &Plan,
        problem: &Problem,
    ) -> Result<Product> {
        // SAFETY: the caller's.
        let product = unsafe { Product::repacked(work, plan, problem) }?;
        let floats = [Float::F32, plan.kernel.operand_type()];
        match product.output.for_tma().is_some_and(|c| floats.contains(&c.float)) {
            true => Ok(product),
            false => product.through_workspace(work),
        }
    }

    unsafe fn launch(&self, work: &mut Work<'_>, plan: &Plan, product: Product) -> Result<()> {
        let (cluster, size) = (arguments::cluster(plan), plan.cluster_size());
        // A grid's y and z are short, so a very long product takes several launches.
        let group = [0, 1].map(|axis| plan.kernel.tile[axis] * plan.cluster[axis]);
        let most = [0, 1].map(|axis| group[axis] * LaunchShape::MAX_GRID[1 + axis]);
        let starts = |axis: usize| (0..product.sides[axis].rows).step_by(most[axis] as usize);
        for corner in starts(0).flat_map(|row| starts(1).map(move |col| [row, col])) {
            let part = product.part(plan, corner, most);
            let [a, b] = part.sides;
            let operands = [maps(work, plan, 0, a)?, maps(work, plan, 1, b)?];
            let args = wave::Params::new(operands, &part.args(), cluster, plan.swapped);
            let grid = [part.outputs * size, a.rows.div_ceil(group[0]), b.rows.div_ceil(group[1])];
            let shape = LaunchShape::new(grid, [self.0.kernel.info.threads, 1, 1]);
            // SAFETY: the caller's, and the kernel can write the output that it was given.
            unsafe { work.launch(&self.0.kernel, shape.with_cluster(size), &args) }?;
        }
        // SAFETY: the caller's.
        unsafe { product.finish(work) }
    }
}
