//! The family that gives each thread a tile, for batches of tiny matrices.

use ferrotile_kernels::gemm::GemmArgs;

use super::cost::{self, LAUNCH, Load};
use super::kernel::Speed;
use super::plan::Plan;
use super::problem::Problem;
use super::product::Product;
use crate::ops::dispatch::{Constant, Family, Model, Nanoseconds, Threshold, overlapped};
use crate::{DeviceInfo, Kernel, LaunchShape, Result, Work};

/// An SM's time to find a tile and to store it.
const EACH_TILE: Constant = Constant::new("batched", "tile", 6.0);
/// How much longer it takes for each operand whose aligned rows run along k.
const K_MAJOR: Constant = Constant::new("batched", "k-major", 1.2);

pub(super) struct PerThread(pub &'static Kernel<GemmArgs>);

impl PerThread {
    /// Its loads bind it, in any precision: neighbouring threads share few lines.
    pub const GUESS: Speed = Speed { sm_rate: 14.0, step_ns: 500.0, fixed_ns: 1000.0 };
}

impl Family<Problem> for PerThread {
    type Prepared = Product;

    fn plans(&self, plain: Plan, _: &DeviceInfo) -> Vec<Plan> {
        vec![plain.with_needed_repacks()]
    }

    fn suits(&self, plain: &Plan) -> bool {
        plain.class.k as usize <= Threshold::BatchedK.count()
    }

    fn cost(&self, plan: &Plan, model: &Model<'_>) -> Nanoseconds {
        let Some(load) = Load::of(plan, model) else { return model.get(LAUNCH).into() };
        let (steps, terms) = (plan.steps() as f32, plan.kernel.tile.iter().product::<u32>() as f32);
        let slowing = model.get(K_MAJOR).powi(plan.class.k_major_operands());
        let each = slowing * steps * 2.0 * terms / load.speed.sm_rate + model.get(EACH_TILE);
        let on_chip =
            load.speed.fixed_ns + overlapped([load.tiles * each, steps * load.speed.step_ns]);
        (cost::repacking(plan, model) + model.get(LAUNCH) + load.with_traffic(on_chip)).into()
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
        let threads = self.0.info.threads;
        let shape = LaunchShape::linear((plan.groups() as u32).div_ceil(threads), threads);
        // SAFETY: the caller's, and the threads past the last tile do nothing.
        unsafe { work.launch(self.0, shape, &product.args()) }
    }
}
