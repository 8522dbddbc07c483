//! The families that launch a block for each tile.

use ferrotile_kernels::gemm::{GemmArgs, TmaArgs, TmaBox};

use super::cost::{self, LAUNCH, Load};
use super::kernel::Declared;
use super::maps;
use super::plan::Plan;
use super::problem::{Class, Problem, Store};
use super::product::Product;
use crate::ops::dispatch::{Constant, Family, Model, Nanoseconds};
use crate::{DeviceInfo, Kernel, LaunchShape, Result, Work};

/// The elements a nanosecond that a block's threads write: in runs of four, and one at a time.
const RUN_RATE: Constant = Constant::new("tiled", "run rate", 7.0);
const ELEMENT_RATE: Constant = Constant::new("tiled", "element rate", 4.5);
/// Blocks that start while a copy is running crowd onto the SMs that come free first. This is how
/// far that takes the busiest SM from its even share towards being full.
const CROWDING: Constant = Constant::new("tiled", "crowding", 0.2);

/// Loads its operands by address.
pub(super) struct Direct {
    pub kernel: &'static Kernel<GemmArgs>,
    /// Whether all that it gains is the repacking of a misaligned operand.
    pub only_spares_repacking: bool,
}

/// Loads its operands by TMA.
pub(super) struct Streamed {
    pub kernel: &'static Kernel<TmaArgs>,
    /// The boxes of A and of B, when k-major and when not.
    pub boxes: [[TmaBox; 2]; 2],
}

/// All that these families differ in.
trait Tiled: Send + Sync {
    type Args: Copy + Send + Sync + 'static;

    fn call(&self, work: &Work<'_>, plan: &Plan, product: &Product) -> Result<Call<Self::Args>>;

    fn suits(&self, _: &Class) -> bool {
        true
    }
}

type Call<A> = (&'static Kernel<A>, A);

impl Tiled for Direct {
    type Args = GemmArgs;

    fn call(&self, _: &Work<'_>, _: &Plan, product: &Product) -> Result<Call<GemmArgs>> {
        Ok((self.kernel, product.args()))
    }

    fn suits(&self, class: &Class) -> bool {
        !self.only_spares_repacking || class.sides.iter().any(|side| side.aligned.is_none())
    }
}

impl Tiled for Streamed {
    type Args = TmaArgs;

    fn call(&self, work: &Work<'_>, plan: &Plan, product: &Product) -> Result<Call<TmaArgs>> {
        Ok((self.kernel, tma_args(work, product, self.boxes, plan.kernel)?))
    }
}

/// The arguments of a kernel that reads its operands as `kernel` does, in these `boxes`.
pub(super) fn tma_args(
    work: &Work<'_>,
    product: &Product,
    boxes: [[TmaBox; 2]; 2],
    kernel: &Declared,
) -> Result<TmaArgs> {
    let map = |i: usize| maps::operand(work, product.sides[i], boxes[i], kernel);
    Ok(TmaArgs { operands: [map(0)?, map(1)?], gemm: product.args() })
}

impl<T: Tiled> Family<Problem> for T {
    type Prepared = Product;

    fn plans(&self, plain: Plan, card: &DeviceInfo) -> Vec<Plan> {
        plain.with_needed_repacks().in_each_split(card).collect()
    }

    fn suits(&self, plain: &Plan) -> bool {
        Tiled::suits(self, &plain.class)
    }

    fn cost(&self, plan: &Plan, model: &Model<'_>) -> Nanoseconds {
        (cost::repacking(plan, model) + product(plan, model) + cost::reduction(plan, model)).into()
    }

    unsafe fn prepare(
        &self,
        work: &mut Work<'_>,
        plan: &Plan,
        problem: &Problem,
    ) -> Result<Product> {
        // SAFETY: the caller's.
        unsafe { Product::repacked(work, plan, problem) }
    }

    unsafe fn launch(&self, work: &mut Work<'_>, plan: &Plan, product: Product) -> Result<()> {
        let (kernel, args) = self.call(work, plan, &product)?;
        let shape = LaunchShape::linear(plan.groups() as u32, kernel.info.threads);
        // SAFETY: the caller's, and the kernel gets the layouts and the grid that it declares.
        unsafe {
            work.launch(kernel, shape, &args)?;
            product.finish(work)
        }
    }
}

fn product(plan: &Plan, model: &Model<'_>) -> f32 {
    let Some(mut load) = Load::of(plan, model) else { return model.get(LAUNCH) };
    let own = |name, guess| model.get(plan.kernel.constant(name, guess));
    if load.rounds > 1.0 {
        // A later round is not shared out evenly: the first SM to come free fills up.
        load.tiles += own("filling", 1.0) * (load.rounds * load.resident - load.tiles);
    } else if plan.repacks != [false; 2] {
        let full = load.resident.min(plan.groups() as f32);
        load.tiles += model.get(CROWDING) * (full - load.tiles);
    }
    if load.rounds == 1.0 && load.tiles > 1.0 {
        // With no later round to even them out, the blocks of an SM end at different times.
        load.tiles *= own("one round", 1.0);
    }
    // An operand's layout decides how threads read it from shared memory.
    load.speed.sm_rate /= own("k-major", 1.0).powi(plan.class.k_major_operands());
    // The part of a step that no other block on the SM hides.
    let stalls = load.rounds * own("stall", 50.0);
    let main_loops = plan.steps() as f32 * (load.step(load.lines[0] + load.lines[1], 0.0) + stalls);
    let store_rate = model.get(match cost::store(plan).0 {
        Store::Tma | Store::Runs => RUN_RATE,
        Store::Elements => ELEMENT_RATE,
    });
    let on_chip =
        load.with_stores(main_loops, own("storing", 1.0) / store_rate, load.resident > 1.0);
    let later_rounds = (load.rounds - 1.0) * own("round", 1000.0);
    model.get(LAUNCH) + load.with_traffic(on_chip + load.speed.fixed_ns + later_rounds)
}
