//! Batch invariance: the plans that add up each element's terms in one and the same order.

use std::ptr;

use super::catalog::compiled;
use super::dispatch::{self, CHOSEN};
use super::kernel::Declared;
use super::plan::Plan;
use super::problem::Class;
use super::{OP, Precision};
use crate::{Arch, DeviceInfo, Error, Result};

/// The best of [`plans`]. Tuned plans are set aside.
pub(super) fn choose(class: &Class, card: &DeviceInfo) -> Result<Plan> {
    static IDENTITY: u8 = 0;
    CHOSEN.choose(card, class, Some(ptr::from_ref(&IDENTITY).addr()), || plans(class, card))
}

/// The ranked plans. They give the same bits as each other, and as those of any class with this
/// precision and k: tiles, clusters and copies change only who adds.
pub(super) fn plans(class: &Class, card: &DeviceInfo) -> Result<Vec<Plan>> {
    let kernels = compiled().filter(|kernel| {
        keeps_the_order(kernel, class.precision, card)
            && kernel.family.suits(&Plan::plain(*class, kernel))
    });
    let mut plans = dispatch::ranked(kernels, class, card);
    plans.retain(|plan| plan.splits == 1);
    if plans.is_empty() {
        return Err(Error::argument(OP, "the output has more than 2³¹ of the kernels' tiles"));
    }
    Ok(plans)
}

/// One main loop serves each precision on a card, with one depth of tile. Its deeper tiles divide k
/// among a block's warps. `f32-split` counts as `f32`, since its fallback depends on all the rows.
fn keeps_the_order(kernel: &Declared, precision: Precision, card: &DeviceInfo) -> bool {
    let on_tensor_cores = match precision {
        Precision::F32 | Precision::F32Split => false,
        Precision::Tf32 | Precision::Bf16 | Precision::F16 => card.supports(Arch::Sm80),
    };
    let (families, depth_bytes): (&[&str], _) = match (on_tensor_cores, card.supports(Arch::Sm90a))
    {
        (true, true) => (&["hopper-", "wave-"], 128),
        (true, false) => (&["mma-"], 128),
        (false, true) => (&["streamed-"], 128),
        (false, false) => (&["simt-"], 32),
    };
    kernel.precision == if on_tensor_cores { precision } else { Precision::F32 }
        && families.iter().any(|family| kernel.name.starts_with(family))
        && kernel.tile[2] * kernel.operand_type().bytes() == depth_bytes
}
