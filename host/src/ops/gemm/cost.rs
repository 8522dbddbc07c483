//! The cost model: how long a plan will take, from the slowest unit that it keeps busy.
//!
//! Times are in nanoseconds and rates in bytes a nanosecond, as measured on an H100. Only the
//! order of the estimates matters, and that carries over to other cards.

use ferrotile_kernels::gemm::{Arithmetic, Entry};

use super::plan::{Plan, operand_type};
use super::problem::{Class, Store};
use crate::DeviceInfo;

/// From the end of one launch to the first result of the next.
const LAUNCH: f32 = 1500.0;
/// What forming clusters adds to that.
const CLUSTER_LAUNCH: f32 = 400.0;
/// Global memory and L2, for each SM of the card.
const MEMORY_RATE: f32 = 20.0;
const L2_RATE: f32 = 75.0;
/// What one SM can take in.
const SM_RATE: f32 = 130.0;

pub(super) fn nanoseconds(plan: &Plan, card: &DeviceInfo) -> f32 {
    let class = &plan.class;
    preparation(plan, class, card) + product(plan, class, card) + reduction(plan, class, card)
}

/// The time to stream `bytes` through the whole card, from L2 if they fit.
fn streaming(bytes: f32, card: &DeviceInfo) -> f32 {
    let rate = if bytes < card.l2_bytes as f32 / 2.0 { L2_RATE } else { MEMORY_RATE };
    bytes / (rate * card.sm_count as f32)
}

fn preparation(plan: &Plan, class: &Class, card: &DeviceInfo) -> f32 {
    let split = plan.kernel.arithmetic == Arithmetic::Split;
    let mut bytes = 0.0;
    for (side, repacked) in plan.order(class.sides).iter().zip(plan.repacks) {
        let each = match split {
            true => 2 * side.float.bytes() + 4,
            false => side.float.bytes() + operand_type(plan.kernel).bytes(),
        };
        if repacked {
            bytes += side.lines as f32 * class.k as f32 * side.matrices as f32 * each as f32;
        }
    }
    let launches = if split { 5.0 } else { f32::from(plan.repacks != [false; 2]) };
    launches * (LAUNCH + 500.0) + streaming(bytes, card)
}

fn product(plan: &Plan, class: &Class, card: &DeviceInfo) -> f32 {
    let Some(speed) = plan.kernel.speed else { return LAUNCH };
    let [m, n, k] = plan.kernel.tile.map(|size| size as f32);
    let (steps, groups) = (plan.steps() as f32, plan.groups() as f32);
    let slots = (card.sm_count / plan.cluster_size()) as f32;
    let tiles_per_sm = (groups / slots).ceil();
    let busy_sms = groups.min(slots) * plan.cluster_size() as f32;

    let persistent = matches!(plan.kernel.entry, Entry::Persistent(_));
    let resident = plan.kernel.info().min_blocks as f32;
    let rounds = (tiles_per_sm / resident).ceil();
    let arithmetic = (tiles_per_sm * 2.0 * m * n * k / speed.sm_rate).max(rounds * speed.step_ns);

    // Lines past the edge cost nothing to load, and a cluster loads what it shares once.
    let element_bytes = match plan.kernel.arithmetic {
        Arithmetic::Split => 4.0,
        _ => operand_type(plan.kernel).bytes() as f32,
    };
    let [rows, cols] = plan.order(class.sides).map(|side| side.lines as f32);
    let (a, b) = (m.min(rows) * k * element_bytes, n.min(cols) * k * element_bytes);
    let from_l2 = a / plan.cluster[1] as f32 + b / plan.cluster[0] as f32;
    let l2_share = L2_RATE * card.sm_count as f32 / busy_sms;
    let loading = tiles_per_sm * ((a + b) / SM_RATE).max(from_l2 / l2_share);

    let slow_store = persistent && plan.splits == 1 && class.store == Store::Elements;
    let fixed = speed.fixed_ns * if slow_store { 4.0 } else { 1.0 };
    let on_chip = steps * arithmetic.max(loading) + rounds * fixed;

    let traffic =
        (rows + cols) * class.k as f32 * element_bytes + rows * cols * class.c_bytes as f32;
    let floor = streaming(traffic * class.batch as f32, card);
    let launch = LAUNCH + if plan.cluster_size() > 1 { CLUSTER_LAUNCH } else { 0.0 };
    // Where memory sets the pace, the plan with more to spare still comes out ahead.
    launch + on_chip.max(floor) + 0.1 * on_chip.min(floor)
}

fn reduction(plan: &Plan, class: &Class, card: &DeviceInfo) -> f32 {
    if plan.splits == 1 {
        return 0.0;
    }
    let [m, n] = class.sides.map(|side| side.lines as f32);
    LAUNCH + streaming(8.0 * m * n * class.batch as f32 * plan.splits as f32, card)
}
