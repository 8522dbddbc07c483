//! Stream-K: how the steps of k are shared out, and the workspace through which sums are handed on.

use ferrotile_tile::{self as tile, Divisor, Persistent};

use super::{arguments, cost, plans};
use crate::ops::clear::clear;
use crate::ops::dispatch::{Constant, Family, Model, Nanoseconds};
use crate::ops::gemm::cost::{LAUNCH, Load, repacking};
use crate::ops::gemm::plan::Plan;
use crate::ops::gemm::problem::Problem;
use crate::ops::gemm::product::Product;
use crate::{DeviceInfo, Global, LaunchShape, Result, Work};

/// The launch that clears the flags, and the waits for them.
const HANDING_OVER: Constant = Constant::new("stream-k", "handing over", 2000.0);
/// The bytes a nanosecond at which a block writes or reads unfinished sums.
const PARTIALS_RATE: Constant = Constant::new("stream-k", "partials rate", 60.0);

/// The bytes a nanosecond at which memory serves the loads that [`missed_bytes`] counts.
const MISS_RATE: Constant = Constant::new("stream-k", "miss rate", 15000.0);

pub(in crate::ops::gemm) struct StreamK(pub &'static Persistent<tile::StreamK>);

/// Who takes which stages.
struct Shares {
    clusters: u32,
    /// The groups of tiles that are shared out, and each cluster's run of their stages.
    streamed: u32,
    run: u32,
}

impl Shares {
    fn of(plan: &Plan, card: &DeviceInfo) -> Self {
        let (groups, slots) = (plan.groups(), u64::from(plan.cluster_slots(card)));
        // With the last whole round streamed too, no run is shorter than a tile.
        let streamed = if groups % slots == 0 { 0 } else { groups.min(groups % slots + slots) };
        match i32::try_from(streamed * u64::from(plan.steps())) {
            Ok(0) | Err(_) => Self { clusters: groups.min(slots) as u32, streamed: 0, run: 0 },
            Ok(stages) => {
                let run = (stages as u32).div_ceil(slots as u32);
                let clusters =
                    if groups > slots { slots as u32 } else { (stages as u32).div_ceil(run) };
                Self { clusters, streamed: streamed as u32, run }
            }
        }
    }
}

/// Runs start at different steps of k, so blocks share lines only as far as L2 holds the operands
/// whole. Each half of it keeps its own copy.
fn missed_bytes(plan: &Plan, streamed: u32, card: &DeviceInfo) -> f32 {
    let (k, element) = (plan.class.k, plan.kernel.operand_type().bytes() as f32);
    let operands: f32 = plan.class.sides.iter().map(|side| side.elements(k) * element).sum();
    let lines = plan.kernel.tile[0] * plan.cluster[0] + plan.kernel.tile[1] * plan.cluster[1];
    let missed = (1.0 - card.l2_bytes as f32 / 2.0 / operands).max(0.0);
    missed * streamed as f32 * lines as f32 * k as f32 * element
}

impl Family<Problem> for StreamK {
    type Prepared = Product;

    fn plans(&self, plain: Plan, card: &DeviceInfo) -> Vec<Plan> {
        let arranged = plans::arrangements(plain, self.0.tiling, card).into_iter();
        // Larger clusters leave SMs idle, which is what stream-K is there to avoid.
        let fills_the_card = |plan: &Plan| plan.splits == 1 && plan.cluster_size() <= 2;
        arranged.filter(fills_the_card).map(Plan::with_needed_repacks).collect()
    }

    fn cost(&self, plan: &Plan, model: &Model<'_>) -> Nanoseconds {
        let Some(mut load) = Load::of(plan, model) else { return model.get(LAUNCH).into() };
        let Shares { clusters, streamed, run } = Shares::of(plan, model.card);
        let whole = (plan.groups() - u64::from(streamed)).div_ceil(clusters.into());
        load.tiles = whole as f32 + run as f32 / plan.steps() as f32;
        (load.rounds, load.clusters) = (load.tiles, clusters as f32);

        // A block writes one tile of sums, and reads one for each other run that meets its tile.
        let moved = if run == 0 { 0 } else { 1 + plan.steps().div_ceil(run) };
        let bytes = moved as f32 * (4 * self.0.tiling.m * self.0.tiling.n) as f32;
        let handing_over = model.get(HANDING_OVER) + bytes / model.get(PARTIALS_RATE);
        let product = cost::under(load, plan, self.0.tiling, model);
        let out_of_step = missed_bytes(plan, streamed, model.card) / model.get(MISS_RATE);
        (repacking(plan, model) + product + handing_over + out_of_step).into()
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
        let Shares { clusters, streamed, run } = Shares::of(plan, work.info());
        let (tiling, blocks) = (self.0.tiling, clusters * plan.cluster_size());
        let warps = blocks * tiling.m / 16;
        let args = tile::StreamK {
            product: arguments::of(work, plan, &product)?,
            partials: Global::from_address(work.scratch((warps * 16 * tiling.n * 4) as usize)?),
            flags: Global::from_address(work.scratch(warps as usize * 4)?),
            steps: Divisor::new(plan.steps()),
            run,
            stage_k: self.0.k,
            streamed,
            unused: [0; 2],
        };
        let shape = LaunchShape::linear(blocks, tiling.threads()).with_cluster(plan.cluster_size());
        // SAFETY: the caller's, and the workspace has a slot and a flag for each consumer warp.
        unsafe {
            clear(work, args.flags, warps.into())?;
            work.launch(&self.0.kernel, shape, &args)
        }
    }
}
