//! `f32-split` with A split in registers: one launch that splits B, and a persistent kernel.

use ferrotile_kernels::dtype::Float;
use ferrotile_kernels::gemm::split::tf32x3::GROUP;
use ferrotile_kernels::gemm::split::tf32x3::parts::{PARTS, PartsArgs};
use ferrotile_tile::{self as tile, Persistent};

use super::{arguments, cost, plans};
use crate::ops::dispatch::{Constant, Family, Model, Nanoseconds};
use crate::ops::gemm::cost::{Pass, reduction, repacking};
use crate::ops::gemm::plan::Plan;
use crate::ops::gemm::problem::{Problem, Side};
use crate::ops::gemm::product::Product;
use crate::ops::gemm::repack::{allocate, source};
use crate::{DeviceInfo, LaunchShape, Result, Work};

const SPLITTING: Pass = Pass {
    launch: Constant::new("tf32x3", "launch", 2000.0),
    rate: Constant::new("tf32x3", "rate", 20.0),
};
/// Splitting reads an element, and writes two.
const BYTES_MOVED: f32 = 12.0;
/// TMA's coordinates, which count both parts, have 31 bits.
const LONGEST_K: u32 = 1 << 29;

pub(in crate::ops::gemm) struct Tf32x3(pub &'static Persistent<tile::Product>);

/// `plan` as repacking sees it. Its copy of B is the one in parts.
fn without_b(plan: &Plan) -> Plan {
    Plan { repacks: [plan.repacks[0], false], ..*plan }
}

impl Family<Problem> for Tf32x3 {
    type Prepared = Product;

    fn plans(&self, plain: Plan, card: &DeviceInfo) -> Vec<Plan> {
        if plain.class.k > LONGEST_K {
            return Vec::new();
        }
        let copied =
            |plan: Plan| Plan { repacks: [plan.with_needed_repacks().repacks[0], true], ..plan };
        let arranged = plans::arrangements(plain, self.0.tiling, card).into_iter().map(copied);
        arranged.flat_map(|plan| plans::with_second_launches(plan, card)).collect()
    }

    fn cost(&self, plan: &Plan, model: &Model<'_>) -> Nanoseconds {
        let [_, b] = plan.order(plan.class.sides);
        let splitting = SPLITTING.time(b.elements(plan.class.k) * BYTES_MOVED, model);
        let product = cost::product(plan, self.0.tiling, model);
        (repacking(&without_b(plan), model) + splitting + product + reduction(plan, model)).into()
    }

    unsafe fn prepare(
        &self,
        work: &mut Work<'_>,
        plan: &Plan,
        problem: &Problem,
    ) -> Result<Product> {
        // SAFETY: the caller's.
        let product = unsafe { Product::repacked(work, &without_b(plan), problem) }?;
        let [a, b] = product.sides;
        let (from, k) =
            (source(b.operand, [b.matrices, b.rows, b.k])?, 2 * b.k.next_multiple_of(GROUP));
        let operand = allocate(work, Float::F32, [b.matrices, b.rows], k.into())?;
        let shape = LaunchShape::linear(from.patches, PARTS.info.threads);
        // SAFETY: it reads B, and writes the workspace that was sized for it.
        unsafe { work.launch(&PARTS, shape, &PartsArgs { from, to: operand.matrix }) }?;
        Ok(product.of([a, Side { operand, k, ..b }]))
    }

    unsafe fn launch(&self, work: &mut Work<'_>, plan: &Plan, product: Product) -> Result<()> {
        let args = arguments::of(work, plan, &product)?;
        // SAFETY: the caller's.
        unsafe {
            work.launch(&self.0.kernel, arguments::launch_shape(plan, work.info()), &args)?;
            product.finish(work)
        }
    }
}
