//! How long a persistent kernel takes.

use ferrotile_kernels::gemm::Major;
use ferrotile_tile::Tiling;
use ferrotile_tile::shared::{ROW_BYTES, panel_bytes};

use crate::Precision;
use crate::ops::dispatch::{Constant, Model, overlapped};
use crate::ops::gemm::cost::{self, LAUNCH, Load};
use crate::ops::gemm::plan::Plan;
use crate::ops::gemm::problem::{SideClass, Store};

const fn constant(name: &'static str, guess: f32) -> Constant {
    Constant::new("hopper", name, guess)
}

/// What each block adds to the launch, and each round of tiles after the first.
const BLOCK: Constant = constant("block", 3.0);
const ROUND: Constant = constant("round", 400.0);
/// How much longer the tensor cores take when A passes through registers.
const THROUGH_REGISTERS: Constant = constant("through registers", 1.06);

const CLUSTER_LAUNCH: Constant = constant("cluster launch", 175.0);
/// What each further block of a cluster adds to that.
const CLUSTER_BLOCK: Constant = constant("cluster block", 20.0);
/// Adding up the splits of a cluster: the wait for each other, and the bytes a nanosecond.
const ADDING: Constant = constant("cluster adding", 450.0);
const ADDING_RATE: Constant = constant("cluster adding rate", 40.0);
/// What sharing loads adds to a step, where no second consumer can work meanwhile.
const SHARED_STEP: Constant = constant("shared step", 8.0);
/// The time that an SM takes to receive a line, whichever block asked for it.
const INTAKE_LINE: Constant = constant("intake line", 1.1);

/// TMA's time for each line of a stage, and what a line costs more if it is cut short by k.
const TMA_LINE: Constant = constant("TMA line", 0.56);
const TMA_SHORT_LINE: Constant = constant("TMA short line", 0.78);
/// How much more a line counts when rows do not start on 128 bytes, so that it meets two of L2's.
const STRADDLING: Constant = constant("straddling", 1.67);
/// More again when they do not even start on 32 bytes, and so divide L2's sectors.
const SPLIT_SECTORS: Constant = constant("split sectors", 1.6);
/// And when its panels are half as wide, so that it takes twice the requests.
const NARROW: Constant = constant("narrow panels", 1.3);

/// What a step costs for each cluster that reads the same lines, since L2 serves them in turn.
const CROWDED_LINES: Constant = constant("crowded lines", 0.7);
/// The bytes a nanosecond, for each SM, that pass from one half of L2 to the other.
const CROSSING_RATE: Constant = constant("crossing rate", 18.0);

/// The bytes a nanosecond that TMA writes.
const TMA_STORE_RATE: Constant = constant("TMA store rate", 188.0);
/// What each of its short rows adds to that, in nanoseconds, when the tile is transposed.
const TRANSPOSED_ROW: Constant = constant("transposed row", 0.2);
/// How much longer it takes when the output's rows divide L2's sectors, and when narrow boxes do.
const SPLIT_STORES: [Constant; 2] =
    [constant("split stores", 1.2), constant("narrow split stores", 1.5)];
/// The elements a nanosecond that threads write, with one warpgroup to a tile and with more: in
/// runs of four, and one at a time.
const RUN_RATES: [Constant; 2] = [constant("run rate", 4.8), constant("tall run rate", 12.0)];
const ELEMENT_RATES: [Constant; 2] =
    [constant("element rate", 3.6), constant("tall element rate", 9.0)];
/// The same, with no registers to keep several in flight.
const CRAMPED_RATE: Constant = constant("cramped element rate", 1.5);

/// The launch that multiplies.
pub(super) fn product(plan: &Plan, tiling: Tiling, model: &Model<'_>) -> f32 {
    Load::of(plan, model).map_or(model.get(LAUNCH), |load| under(load, plan, tiling, model))
}

/// That launch, when the busiest SM has this `load`.
pub(super) fn under(mut load: Load<'_>, plan: &Plan, tiling: Tiling, model: &Model<'_>) -> f32 {
    let factor = |applies: bool, constant| if applies { model.get(constant) } else { 1.0 };
    // How this kernel differs from the others of its skeleton.
    let own = |name| model.get(plan.kernel.constant(name, 1.0));
    load.speed.sm_rate /= factor(goes_through_registers(plan), THROUGH_REGISTERS);
    let weights = [0, 1].map(|operand| {
        [1, tiling.b_parts][operand] as f32
            * factor(straddles(plan, operand, 128), STRADDLING)
            * factor(straddles(plan, operand, 32), SPLIT_SECTORS)
            * factor(has_narrow_panels(plan, operand), NARROW)
    });
    // A cluster loads what it shares once.
    let loaded =
        |operand: usize| load.lines[operand] * weights[operand] / plan.cluster[1 - operand] as f32;
    let crowd = |operand: usize| {
        (plan.groups_along(1 - operand) as f32).min(load.clusters) * weights[operand]
    };
    let crowding = load.rounds * (crowd(0) + crowd(1)) * model.get(CROWDED_LINES);
    let lines = loaded(0) + loaded(1);
    let tma_lines = load.tiles * lines;
    let intake = load.tiles * (load.lines[0] + load.lines[1]) * model.get(INTAKE_LINE);
    let loading = own("loading") * overlapped([tma_lines * model.get(TMA_LINE), intake, crowding]);
    let mut main_loops = plan.steps() as f32 * load.step(lines, loading);
    if plan.cluster != [1, 1] && tiling.m == 64 && !tiling.pingpong {
        main_loops += load.rounds * plan.steps() as f32 * model.get(SHARED_STEP);
    }
    if !plan.class.k.is_multiple_of(plan.kernel.tile[2]) {
        main_loops += tma_lines * model.get(TMA_SHORT_LINE);
    }
    let hides_stores = tiling.pingpong || load.resident > 1.0;
    let storing = own("storing") * store_time(plan, tiling, model);
    let on_chip = load.with_stores(main_loops, storing, hides_stores)
        + (load.rounds - 1.0).max(0.0) * own("round") * model.get(ROUND);

    let clusters = (plan.groups() as f32).clamp(load.clusters, load.clusters * load.resident);
    let mut clustering = clusters * plan.cluster_size() as f32 * model.get(BLOCK);
    if plan.cluster != [1, 1] {
        clustering += own("clustering") * model.get(CLUSTER_LAUNCH)
            + model.get(CLUSTER_BLOCK) * plan.cluster_size() as f32;
    }
    if plan.adds_in_cluster {
        // The busiest block receives this many warps' rows from each of the others.
        let warps = (tiling.m / 16).div_ceil(plan.splits) * (plan.splits - 1);
        let bytes = load.tiles * (warps * 16 * tiling.n * 4) as f32;
        clustering += model.get(ADDING) + bytes / model.get(ADDING_RATE);
    }
    let crossing = crossing_bytes(plan) / (model.get(CROSSING_RATE) * model.card.sm_count as f32);
    let on_chip = overlapped([on_chip + load.speed.fixed_ns, crossing]);
    model.get(LAUNCH) + clustering + load.with_traffic(on_chip)
}

/// The bytes of the operands that SMs on both halves of L2 read. A cluster lies on one half, and so do
/// two neighbouring blocks outside one, which share their tile of B.
fn crossing_bytes(plan: &Plan) -> f32 {
    let pairs = if plan.cluster_size() == 1 { 2 } else { 1 };
    let readers = [plan.groups_along(1), plan.groups_along(0).div_ceil(pairs)];
    let crossing = |(side, readers): (SideClass, u32)| {
        let on_both_halves = 1.0 - (1.0 - readers as f32).exp2();
        on_both_halves * side.elements(plan.class.k) * plan.kernel.operand_type().bytes() as f32
    };
    plan.order(plan.class.sides).into_iter().zip(readers).map(crossing).sum()
}

/// Whether the rows of an operand, taken to be dense, start off multiples of `bytes`. A copy's never do.
fn straddles(plan: &Plan, operand: usize, bytes: u32) -> bool {
    let side = plan.order(plan.class.sides)[operand];
    let row = if side.aligned == Some(Major::K) { plan.class.k } else { side.rows };
    !plan.repacks[operand] && !row.is_multiple_of(bytes / side.float.bytes())
}

fn goes_through_registers(plan: &Plan) -> bool {
    let is_m_major = plan.order(plan.class.sides)[0].aligned == Some(Major::Mn);
    plan.kernel.precision == Precision::Tf32 && is_m_major
}

fn has_narrow_panels(plan: &Plan, operand: usize) -> bool {
    let (side, bytes) = (plan.order(plan.class.sides)[operand], plan.kernel.operand_type().bytes());
    side.aligned == Some(Major::Mn) && panel_bytes(plan.kernel.tile[operand], bytes) < ROW_BYTES
}

/// The time that a block takes to write one element.
fn store_time(plan: &Plan, tiling: Tiling, model: &Model<'_>) -> f32 {
    let tall = usize::from(plan.kernel.tile[0] > 64);
    // The blocks that add up their splits also share the writing.
    let writers = (plan.splits / plan.parts()).min(plan.kernel.tile[0] / 16) as f32;
    let alone = match cost::store(plan) {
        (Store::Tma, bytes) => tma_store_time(plan, bytes, model),
        (Store::Runs | Store::Elements, _) if tiling.is_cramped() => 1.0 / model.get(CRAMPED_RATE),
        (Store::Runs, _) => 1.0 / model.get(RUN_RATES[tall]),
        (Store::Elements, _) => 1.0 / model.get(ELEMENT_RATES[tall]),
    };
    alone / writers
}

fn tma_store_time(plan: &Plan, bytes: u32, model: &Model<'_>) -> f32 {
    let mut time = bytes as f32 / model.get(TMA_STORE_RATE);
    if plan.swapped {
        time += model.get(TRANSPOSED_ROW) / 16.0;
    }
    if !plan.class.sides[1].rows.is_multiple_of(32 / bytes) {
        let is_narrow = plan.swapped || panel_bytes(plan.kernel.tile[1], bytes) < ROW_BYTES;
        time *= model.get(SPLIT_STORES[usize::from(is_narrow)]);
    }
    time
}
