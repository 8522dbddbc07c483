//! The persistent kernels for a beta and for two batch axes. Each runs on its plain twin's plans.

use ferrotile_kernels::gemm::Places;
use ferrotile_kernels::gemm::extended::{Extended, KERNELS, WIDEST_DIRECT};
use ferrotile_tile::Persistent;

use super::arguments;
use crate::ops::gemm::plan::Plan;
use crate::ops::gemm::problem::{Output, Store};
use crate::ops::gemm::product::Product;
use crate::{Precision, Result, Work};

/// The kernel that can run `plan`, if one can.
pub(in crate::ops::gemm) fn twin(plan: &Plan) -> Option<&'static Persistent<Extended>> {
    let can_store = stores_by_tma(plan) || plan.kernel.tile[1] <= WIDEST_DIRECT;
    let twin = KERNELS.iter().find(|twin| {
        twin.of == plan.kernel.name && Precision::of(twin.entry.arithmetic) == plan.kernel.precision
    });
    twin.filter(|_| can_store && plan.parts() == 1).map(|twin| &twin.entry)
}

/// Whether `plan` runs on its twin for the sake of a beta.
pub(in crate::ops::gemm) fn accumulates(plan: &Plan) -> bool {
    plan.class.accumulates && stores_by_tma(plan) && twin(plan).is_some()
}

/// How `plan` writes its output, if it runs on its twin.
pub(in crate::ops::gemm) fn store(plan: &Plan) -> Option<Store> {
    let runs_on_twin = accumulates(plan) || plan.class.is_nested() && twin(plan).is_some();
    runs_on_twin.then(|| if stores_by_tma(plan) { Store::Tma } else { Store::Elements })
}

/// Only an old output of f32 can be read transposed.
fn stores_by_tma(Plan { class, swapped, .. }: &Plan) -> bool {
    class.store == Store::Tma || class.accumulates && (!swapped || class.c_bytes == 4)
}

/// # Safety
///
/// `plan` must have a [`twin`] and `product` must have been prepared for it, with matrices at
/// `places` that are declared to `work`. The output must overlap nothing.
pub(in crate::ops::gemm) unsafe fn launch(
    work: &mut Work<'_>,
    plan: &Plan,
    mut product: Product,
    places: Places,
) -> Result<()> {
    let (twin, output) = (twin(plan).expect("the plan has a twin"), product.output);
    product.output = Output { beta: 0.0, ..output };
    let mut params = Extended { product: arguments::of(work, plan, &product)?, places };
    params.product.gemm.epilogue.beta = output.beta;
    params.product.stores_by_tma &= u32::from(stores_by_tma(plan));
    // SAFETY: the caller's, and the kernel is laid out like the plan's.
    unsafe { work.launch(&twin.kernel, arguments::launch_shape(plan, work.info()), &params) }
}
