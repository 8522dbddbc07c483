//! The cost model: how long a plan will take, from the units that it keeps busy.
//!
//! Times are in nanoseconds, and rates in bytes a nanosecond for each SM. They and each kernel's
//! `Speed` are fitted to what `ferrotile bench gemm --candidates` measures on Hopper.
//! Only the order of the estimates matters.

use ferrotile_kernels::gemm::{Arithmetic, Entry, Major};

use super::plan::{Plan, operand_type};
use super::problem::Store;
use crate::DeviceInfo;

const LAUNCH: f32 = 1350.0;
const CLUSTER_LAUNCH: f32 = 175.0;
const MEMORY: Level = Level { rate: 24.0, latency: 1380.0 };
const L2: Level = Level { rate: 120.0, latency: 135.0 };

const REPACK: Pass = Pass { launch: 2400.0, rate: 20.0 };
const SPLIT: Pass = Pass { launch: 8000.0, rate: 30.0 };
const REDUCE: Pass = Pass { launch: 1400.0, rate: 20.0 };

/// TMA's time for each line of a stage, and what a line costs more if it is cut short by k.
const TMA_LINE: f32 = 0.56;
const TMA_SHORT_LINE: f32 = 0.78;
/// How much more a line counts when rows do not start on 128 bytes, so that it meets two of L2's.
const STRADDLING: f32 = 1.67;

/// Writing the output by TMA.
const TMA_STORE_RATE: f32 = 188.0;
/// The elements a nanosecond that a block's threads write: in runs of four, and one at a time.
const STORE_RATES: [f32; 2] = [7.0, 4.5];
/// The same in a persistent kernel, with one warpgroup to a tile and with more.
const PERSISTENT_STORE_RATES: [[f32; 2]; 2] = [[4.8, 3.6], [12.0, 9.0]];

/// Blocks that start while a copy is running crowd onto the SMs that come free first. This is how
/// far that takes the busiest SM from its even share towards being full.
const CROWDING: f32 = 0.2;

/// Where the operands come from.
struct Level {
    rate: f32,
    latency: f32,
}

/// Launches that only stream through memory.
struct Pass {
    launch: f32,
    rate: f32,
}

impl Pass {
    fn time(&self, bytes: f32, card: &DeviceInfo) -> f32 {
        if bytes == 0.0 { 0.0 } else { self.launch + bytes / (self.rate * card.sm_count as f32) }
    }
}

/// The time of things that overlap, though never perfectly: a little over the longest.
fn overlapped<const N: usize>(times: [f32; N]) -> f32 {
    times.iter().map(|&time| f64::from(time).powi(4)).sum::<f64>().sqrt().sqrt() as f32
}

pub(super) fn nanoseconds(plan: &Plan, card: &DeviceInfo) -> f32 {
    let class = &plan.class;
    let split = plan.kernel.arithmetic == Arithmetic::Split;
    let mut copied = 0.0;
    for (side, repacked) in plan.order(class.sides).iter().zip(plan.repacks) {
        // Splitting reads an operand twice, and writes two halves.
        let bytes = if split { 12 } else { side.float.bytes() + operand_type(plan.kernel).bytes() };
        let elements = side.lines as f32 * class.k as f32 * side.matrices as f32;
        copied += f32::from(repacked) * elements * bytes as f32;
    }
    let outputs = class.sides[0].lines as f32 * class.sides[1].lines as f32 * class.batch as f32;
    let reduced = if plan.splits == 1 { 0.0 } else { 4.0 * outputs * (plan.splits + 1) as f32 };
    let preparation = if split { SPLIT } else { REPACK };
    preparation.time(copied, card) + product(plan, card) + REDUCE.time(reduced, card)
}

/// Whether the rows of an operand, taken to be dense, lie across L2's lines. A copy's never do.
fn straddles(plan: &Plan, operand: usize) -> bool {
    let side = plan.order(plan.class.sides)[operand];
    let row = if side.aligned == Some(Major::K) { plan.class.k } else { side.lines };
    !plan.repacks[operand] && !row.is_multiple_of(128 / side.float.bytes())
}

/// The time that a block takes to write one element.
fn store_time(plan: &Plan, persistent: bool) -> f32 {
    let (store, bytes) =
        if plan.splits == 1 { (plan.class.store, plan.class.c_bytes) } else { (Store::Tma, 4) };
    let [runs, elements] = match persistent {
        true => PERSISTENT_STORE_RATES[usize::from(plan.kernel.tile[0] > 64)],
        false => STORE_RATES,
    };
    match store {
        Store::Tma if persistent => bytes as f32 / TMA_STORE_RATE,
        Store::Tma | Store::Runs => 1.0 / runs,
        Store::Elements => 1.0 / elements,
    }
}

fn product(plan: &Plan, card: &DeviceInfo) -> f32 {
    let Some(speed) = plan.kernel.speed else { return LAUNCH };
    let (class, info, sms) = (&plan.class, plan.kernel.info(), card.sm_count as f32);
    let persistent = matches!(plan.kernel.entry, Entry::Persistent { .. });
    let [m, n, k] = plan.kernel.tile.map(|size| size as f32);
    let [rows, cols] = plan.order(class.sides).map(|side| side.lines as f32);
    let element = match plan.kernel.arithmetic {
        Arithmetic::Split => 4.0,
        _ => operand_type(plan.kernel).bytes() as f32,
    };

    // The busiest SM sets the time. It takes its tiles in rounds, as many at once as fit.
    let (groups, slots) = (plan.groups() as f32, (card.sm_count / plan.cluster_size()) as f32);
    let tiles = (groups / slots).ceil();
    let resident = info.min_blocks.min(card.shared_bytes_per_sm / info.shared_bytes.max(1)).max(1);
    let rounds = (tiles / resident as f32).ceil();
    // A later round is not shared out evenly: the first SM to come free fills up.
    let tiles = match () {
        () if persistent => tiles,
        () if rounds > 1.0 => rounds * resident as f32,
        () if plan.repacks == [false; 2] => tiles,
        () => tiles + CROWDING * (groups.min(resident as f32) - tiles),
    };

    let each = (rows + cols) * class.k as f32 * element + rows * cols * class.c_bytes as f32;
    let traffic = each * class.batch as f32;
    let level = if traffic < card.l2_bytes as f32 / 6.0 { L2 } else { MEMORY };

    // Lines past the edge cost nothing to load or store, and a cluster loads what it shares once.
    let (a_lines, b_lines) = (m.min(rows), n.min(cols));
    let weight = |operand| if persistent && straddles(plan, operand) { STRADDLING } else { 1.0 };
    let lines =
        a_lines * weight(0) / plan.cluster[1] as f32 + b_lines * weight(1) / plan.cluster[0] as f32;
    let tma_lines = if persistent { tiles * lines } else { 0.0 };
    let busy_share = groups.min(slots) * plan.cluster_size() as f32 / sms;
    let stages = (info.shared_bytes as f32 / ((m + n) * k * element)).floor().max(1.0);
    let step = overlapped([
        tiles * 2.0 * m * n * k / speed.sm_rate,
        tiles * lines * k.min(class.k as f32) * element * busy_share / L2.rate,
        tma_lines * TMA_LINE,
        rounds * speed.step_ns,
        rounds * level.latency / stages,
    ]);
    let last_is_short = !class.k.is_multiple_of(plan.kernel.tile[2]);
    let main_loops =
        plan.steps() as f32 * step + f32::from(last_is_short) * tma_lines * TMA_SHORT_LINE;

    let store = a_lines * b_lines * store_time(plan, persistent);
    let takes_turns = matches!(plan.kernel.entry, Entry::Persistent { teams: 2, .. });
    let on_chip = match takes_turns || resident > 1 {
        true => overlapped([main_loops, (tiles - 1.0) * store]) + store,
        false => main_loops + tiles * store,
    };
    let on_chip = on_chip + speed.fixed_ns * if persistent { 1.0 } else { rounds };

    let launch = LAUNCH + if plan.cluster_size() > 1 { CLUSTER_LAUNCH } else { 0.0 };
    launch + overlapped([on_chip, traffic / (level.rate * sms)])
}
