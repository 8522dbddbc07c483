//! Hopper's tensor-core kernels. All but those of [`wave`] are persistent: they have no more blocks
//! than the card holds, each taking many tiles.

mod arguments;
mod cost;
pub(super) mod extended;
pub(super) mod fp8;
pub(super) mod fused;
pub(super) mod grouped;
mod maps;
mod own;
mod plans;
mod retries;
mod split;
mod stream_k;
mod tf32x3;
mod wave;

use ferrotile_kernels::gemm::Places;
use ferrotile_tile as tile;
pub(super) use own::Own;
pub(super) use split::Split;
pub(super) use stream_k::StreamK;
pub(super) use tf32x3::Tf32x3;
pub(super) use wave::Wave;

use super::cost::{reduction, repacking};
use super::plan::Plan;
use super::problem::Problem;
use super::product::Product;
use crate::ops::dispatch::{Family, Model, Nanoseconds};
use crate::{DeviceInfo, Result, Work};

pub(super) struct Persistent(pub &'static tile::Persistent<tile::Product>);

impl Family<Problem> for Persistent {
    type Prepared = Product;

    fn plans(&self, plain: Plan, card: &DeviceInfo) -> Vec<Plan> {
        let arranged = plans::arrangements(plain, self.0.tiling, card);
        let repacked = arranged.into_iter().map(Plan::with_needed_repacks);
        repacked.flat_map(|plan| plans::with_second_launches(plan, card)).collect()
    }

    fn cost(&self, plan: &Plan, model: &Model<'_>) -> Nanoseconds {
        let product = cost::product(plan, self.0.tiling, model);
        (repacking(plan, model) + product + reduction(plan, model)).into()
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
        if extended::accumulates(plan) {
            // SAFETY: the caller's.
            return unsafe { extended::launch(work, plan, product, Places::IN_ORDER) };
        }
        let args = arguments::of_plain(work, plan, &product)?;
        // SAFETY: the caller's.
        unsafe {
            work.launch(&self.0.kernel, arguments::launch_shape(plan, work.info()), &args)?;
            product.finish(work)
        }
    }
}
