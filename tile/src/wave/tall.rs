//! The main loop of a tile of 256 rows, where each of two warpgroups has two sets of sums. Four
//! warpgroups would leave too few registers for each.

use ferrotile_device::mma::Operand;

use crate::main_loop::Pipeline;
use crate::shared::ROW_BYTES;
use crate::{Fragment, Sums};

/// From a warp's upper sums to its lower ones.
pub(super) const GAP_ROWS: u32 = 128;

/// Consumes `steps` stages of 16-bit operands, at least one.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
pub(super) fn run<T: Operand, const R: usize>(from: &mut Pipeline, steps: u32) -> [Fragment<R>; 2] {
    match from.k_major {
        [true, true] => in_layout::<T, false, false, R>(from, steps),
        [true, false] => in_layout::<T, false, true, R>(from, steps),
        [false, true] => in_layout::<T, true, false, R>(from, steps),
        [false, false] => in_layout::<T, true, true, R>(from, steps),
    }
}

#[inline(always)]
fn in_layout<T: Operand, const A_MN: bool, const B_MN: bool, const R: usize>(
    from: &mut Pipeline,
    steps: u32,
) -> [Fragment<R>; 2] {
    let (mut upper, mut lower, mut previous) = (Sums::default(), Sums::default(), None);
    for _ in 0..steps.max(1) {
        let stage = from.ring.wait();
        let (a, b) = from.operands::<T, A_MN, B_MN>(&stage, 2 * R);
        upper.start_stage(&a, &b, true);
        // Only this stage's products are still running.
        upper.wait::<1>();
        from.release(previous.take());
        lower.start_stage(&a.byte_add(GAP_ROWS * ROW_BYTES), &b, true);
        previous = Some(stage);
    }
    lower.wait::<0>();
    from.release(previous);
    [upper.fragment(), lower.fragment()]
}
