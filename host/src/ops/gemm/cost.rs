//! The parts of a product's cost that every family has.
//!
//! A cost is worked out from the units that a plan keeps busy. Times are in nanoseconds, and rates
//! in bytes a nanosecond for each SM.

use super::hopper::extended;
use super::kernel::Speed;
use super::plan::Plan;
use super::problem::Store;
use crate::ops::dispatch::{Constant, Model, overlapped};

const fn constant(name: &'static str, guess: f32) -> Constant {
    Constant::new("gemm", name, guess)
}

pub(super) const LAUNCH: Constant = constant("launch", 1350.0);
const MEMORY_RATE: Constant = constant("memory rate", 24.0);
const MEMORY_LATENCY: Constant = constant("memory latency", 1380.0);
/// The time that memory takes to reach its rate, and to drain.
const MEMORY_RAMP: Constant = constant("memory ramp", 800.0);
const L2_LATENCY: Constant = constant("L2 latency", 135.0);
/// The share of L2 that a product's matrices take when half of them are still found there.
const L2_SHARE: Constant = constant("L2 share", 0.17);
const L2_RATE: Constant = constant("L2 rate", 120.0);
/// In a last round that leaves SMs idle, the others have more power and more of L2. This share of
/// the idle time comes back.
const LAST_ROUND: Constant = constant("last round", 0.3);
const REPACK: Pass =
    Pass { launch: constant("repack launch", 2400.0), rate: constant("repack rate", 20.0) };
const REDUCE: Pass =
    Pass { launch: constant("reduce launch", 1400.0), rate: constant("reduce rate", 20.0) };

/// Launches that only stream through memory.
pub(super) struct Pass {
    pub launch: Constant,
    pub rate: Constant,
}

impl Pass {
    pub fn time(&self, bytes: f32, model: &Model<'_>) -> f32 {
        if bytes == 0.0 {
            return 0.0;
        }
        model.get(self.launch) + bytes / (model.get(self.rate) * model.card.sm_count as f32)
    }
}

/// Copying the operands that the kernel cannot read.
pub(super) fn repacking(plan: &Plan, model: &Model<'_>) -> f32 {
    let mut copied = 0.0;
    for (side, repacked) in plan.order(plan.class.sides).iter().zip(plan.repacks) {
        let bytes = side.float.bytes() + plan.kernel.operand_type().bytes();
        copied += f32::from(repacked) * side.elements(plan.class.k) * bytes as f32;
    }
    REPACK.time(copied, model)
}

/// Adding up the partial sums of split-k.
pub(super) fn reduction(plan: &Plan, model: &Model<'_>) -> f32 {
    let [rows, cols] = plan.class.sides.map(|side| side.rows as f32);
    let outputs = rows * cols * plan.class.batch as f32;
    let reduced = if plan.parts() == 1 { 0.0 } else { 4.0 * outputs * (plan.splits + 1) as f32 };
    REDUCE.time(reduced, model)
}

/// How the kernel that multiplies writes its sums, and the bytes of each.
pub(super) fn store(plan: &Plan) -> (Store, u32) {
    // Either way of writing has to read the old output, so that is left out of both.
    let store = extended::store(plan).unwrap_or(plan.class.store);
    if plan.parts() == 1 { (store, plan.class.c_bytes) } else { (Store::Tma, 4) }
}

/// The work of the busiest SM, which sets the time.
pub(super) struct Load<'a> {
    plan: &'a Plan,
    model: &'a Model<'a>,
    pub speed: Speed,
    /// Its tiles, if they are shared out evenly.
    pub tiles: f32,
    /// It takes them in `rounds`, `resident` at a time.
    pub rounds: f32,
    pub resident: f32,
    /// The rows and columns of a tile, less those past the edge, which cost nothing.
    pub lines: [f32; 2],
    /// The clusters that work at once.
    pub clusters: f32,
    /// The bytes of all three matrices.
    traffic: f32,
}

impl<'a> Load<'a> {
    /// `None` for a kernel that dispatch never chooses, and so has no constants.
    pub fn of(plan: &'a Plan, model: &'a Model<'a>) -> Option<Self> {
        let (kernel, class, card) = (plan.kernel, &plan.class, model.card);
        let own = |name, guess| model.get(kernel.constant(name, guess));
        let speed = kernel.speed.map(|guess| Speed {
            sm_rate: own("SM rate", guess.sm_rate),
            step_ns: own("step", guess.step_ns),
            fixed_ns: own("fixed", guess.fixed_ns),
        })?;
        let even_share = plan.groups() as f32 / plan.cluster_slots(card) as f32;
        let tiles = even_share.ceil();
        let regained = if tiles > 1.0 { (tiles - even_share) * model.get(LAST_ROUND) } else { 0.0 };
        let fit = card.shared_bytes_per_sm / kernel.info.shared_bytes.max(1);
        let resident = kernel.info.min_blocks.min(fit).max(1) as f32;

        let [rows, cols] = plan.order(class.sides).map(|side| side.rows as f32);
        let element = kernel.operand_type().bytes() as f32;
        let each = (rows + cols) * class.k as f32 * element + rows * cols * class.c_bytes as f32;
        Some(Self {
            plan,
            model,
            speed,
            tiles: tiles - regained,
            rounds: (tiles / resident).ceil(),
            resident,
            lines: [rows.min(kernel.tile[0] as f32), cols.min(kernel.tile[1] as f32)],
            clusters: (plan.groups() as f32).min(plan.cluster_slots(card) as f32),
            traffic: each * class.batch as f32,
        })
    }

    /// Small matrices may still be in L2.
    fn latency(&self) -> f32 {
        let Self { model, traffic, .. } = *self;
        let room = model.get(L2_SHARE) * model.card.l2_bytes as f32;
        let found = 1.0 / (1.0 + (traffic / room).powi(4));
        found * model.get(L2_LATENCY) + (1.0 - found) * model.get(MEMORY_LATENCY)
    }

    /// One step of k in all its tiles. Each loads `lines`, and asking for all takes `issuing`.
    pub fn step(&self, lines: f32, issuing: f32) -> f32 {
        let Self { plan, model, tiles, rounds, clusters, .. } = *self;
        let [m, n, k] = plan.kernel.tile.map(|size| size as f32);
        let (element, sms) = (plan.kernel.operand_type().bytes() as f32, model.card.sm_count);
        let busy_share = clusters * plan.cluster_size() as f32 / sms as f32;
        let stages = plan.kernel.info.shared_bytes as f32 / ((m + n) * k * element);
        overlapped([
            tiles * 2.0 * m * n * k / self.speed.sm_rate,
            tiles * lines * k.min(plan.class.k as f32) * element * busy_share / model.get(L2_RATE),
            issuing,
            rounds * self.speed.step_ns,
            rounds * self.latency() / stages.floor().max(1.0),
        ])
    }

    /// Its `main_loops` with the stores of its tiles, which others' main loops may hide.
    pub fn with_stores(&self, main_loops: f32, each_element: f32, hidden: bool) -> f32 {
        let store = self.lines[0] * self.lines[1] * each_element;
        match hidden {
            true => overlapped([main_loops, (self.tiles - 1.0) * store]) + store,
            false => main_loops + self.tiles * store,
        }
    }

    /// Its time `on_chip`, or the time that the matrices take to come and go.
    pub fn with_traffic(&self, on_chip: f32) -> f32 {
        let rate = self.model.get(MEMORY_RATE) * self.model.card.sm_count as f32;
        overlapped([on_chip, self.model.get(MEMORY_RAMP) + self.traffic / rate])
    }
}
