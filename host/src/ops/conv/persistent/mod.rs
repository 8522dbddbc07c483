//! The family of Hopper's persistent kernels, which load their windows in TMA's im2col mode.

mod correlation;
mod gradient;
mod maps;
mod parts;

use ferrotile_kernels::conv::Implicit;
use ferrotile_kernels::gemm::{Arithmetic, GemmArgs, Matrix, Shape, StandardEpilogue};
use ferrotile_tile::shared::ROW_BYTES;
use ferrotile_tile::{Cluster, Product};
pub(super) use maps::im2col_reaches;
pub(super) use parts::bytes as parts_bytes;

use super::plan::{CLOCKS_A_NANOSECOND, Class, ConvPlan, Kind};
use crate::ops::dispatch::{Constant, Model, Nanoseconds, overlapped};
use crate::{DeviceInfo, LaunchShape, TensorMap};

const SCOPE: &str = "conv hopper";
/// The bytes that L2 gives each SM in a clock while all are loading.
const LOAD_RATE: Constant = Constant::new(SCOPE, "load rate", 60.0);
/// How much more a pixel's plane counts when it does not start on 128 bytes.
const STRADDLING: Constant = Constant::new(SCOPE, "straddling", 1.6);
/// The clocks that storing one row of a tile's sums takes, for each 64 columns.
const STORE_CLOCKS: Constant = Constant::new(SCOPE, "store clocks", 5.0);
/// The clocks that filling the pipeline takes, and what a cluster adds to them.
const START_CLOCKS: Constant = Constant::new(SCOPE, "start clocks", 2000.0);
const CLUSTER_CLOCKS: Constant = Constant::new(SCOPE, "cluster clocks", 700.0);

/// The tiles that a cluster may cover, down and across.
const CLUSTERS: [[u32; 2]; 3] = [[1, 1], [2, 1], [1, 2]];

pub(super) struct Persistent<A: 'static> {
    entry: &'static Implicit<A>,
    step_clocks: Constant,
}

impl<A> Persistent<A> {
    pub fn new(entry: &'static Implicit<A>, step_clocks: Constant) -> Self {
        Self { entry, step_clocks }
    }

    /// Whether its B is a copy in two parts.
    fn reads_parts(&self) -> bool {
        self.entry.arithmetic == Arithmetic::Split
    }

    /// The channels of a tap, in whole planes.
    fn channels(&self, class: &Class) -> usize {
        class.channels.next_multiple_of(self.entry.tile[2] as usize)
    }

    /// The m, n and k of the kernel's product.
    fn size(&self, class: &Class) -> [usize; 3] {
        let [m, n, k] = Class { channels: self.channels(class), ..*class }.size();
        match class.kind {
            Kind::Correlation => [m, n, k],
            Kind::WeightGradient => [n, m, k],
        }
    }

    /// The rows, columns and steps of k that a cluster takes at a time.
    fn group(&self, plan: &ConvPlan) -> [u32; 3] {
        let [m, n, k] = self.entry.tile;
        [m * plan.cluster[0], n * plan.cluster[1], k]
    }

    /// The clusters' worth of tiles in one split, and the steps of k over all splits.
    fn groups_and_steps(&self, plan: &ConvPlan) -> (usize, usize) {
        let (size, group) = (self.size(&plan.class), self.group(plan));
        let [down, across, steps] = [0, 1, 2].map(|i| size[i].div_ceil(group[i] as usize));
        (down * across, steps)
    }

    /// `plain` with each cluster that it can fill, if TMA can load its windows.
    fn in_each_cluster(&self, plain: ConvPlan, card: &DeviceInfo) -> Vec<ConvPlan> {
        let (size, tile) = (self.size(&plain.class), self.entry.tile);
        // Padding to planes may take k past what the kernel can count.
        if !plain.class.im2col_reaches || size.iter().any(|&size| size > 1 << 30) {
            return Vec::new();
        }
        if self.reads_parts() && size[1] * parts::width(size[2]) > i32::MAX as usize {
            return Vec::new();
        }
        let fills = |plan: &ConvPlan| {
            (0..2).all(|i| size[i] > (tile[i] * (plan.cluster[i] - 1)) as usize)
                && clusters(plan, card) > 0
        };
        CLUSTERS.map(|cluster| ConvPlan { cluster, ..plain }).into_iter().filter(fills).collect()
    }

    fn time(&self, plan: &ConvPlan, model: &Model<'_>) -> Nanoseconds {
        let get = |constant| f64::from(model.get(constant));
        let ((groups, steps), slots) = (self.groups_and_steps(plan), clusters(plan, model.card));
        let rounds = (groups * plan.splits).div_ceil(slots) as f64;
        let busy_share = (groups * plan.splits) as f64 / (rounds * slots as f64);
        let ([m, n, _], [down, across]) = (self.entry.tile, plan.cluster);
        let row_bytes = plan.class.channels * (ROW_BYTES / self.entry.tile[2]) as usize;
        let weight =
            if row_bytes.is_multiple_of(ROW_BYTES as usize) { 1.0 } else { get(STRADDLING) };
        let lines = m / across + (n << u32::from(self.reads_parts())) / down;
        let loading = f64::from(lines * ROW_BYTES) * weight * busy_share / get(LOAD_RATE);
        let step = overlapped([model.get(self.step_clocks), loading as f32]);
        let tile = steps.div_ceil(plan.splits) as f64 * f64::from(step)
            + f64::from(m * n / 64) * get(STORE_CLOCKS);
        let start = get(START_CLOCKS) + f64::from(down * across - 1) * get(CLUSTER_CLOCKS);
        let [_, b @ ..] = self.size(&plan.class);
        let splitting = if self.reads_parts() { parts::time(b, model) } else { 0.0 };
        splitting + (start + rounds * tile) / CLOCKS_A_NANOSECOND
    }

    /// The product of operands with these `maps`, which TMA stores through `c` if that is given.
    fn product(
        &self,
        plan: &ConvPlan,
        (maps, k_major): ([TensorMap; 2], [bool; 2]),
        (epilogue, c): (StandardEpilogue, Option<TensorMap>),
    ) -> Product {
        // Of an operand's matrix, the main loop asks only which axis is contiguous.
        let [a, b] = k_major.map(|k_major| Matrix { col_stride: k_major.into(), ..Matrix::NONE });
        let size = self.size(&plan.class).map(|size| size as u32);
        let shape = Shape::new(size, 1, plan.splits as u32, self.group(plan));
        Product {
            operands: maps.map(|map| [map; 2]),
            c: c.unwrap_or_default(),
            gemm: GemmArgs { a, b: b.transposed(), shape, epilogue },
            cluster: Cluster::new(plan.cluster, 1, 0),
            groups: (self.groups_and_steps(plan).0 * plan.splits) as u32,
            stores_by_tma: c.is_some().into(),
            swapped: 0,
            b_passes: 0,
            stores_at_once: 0,
        }
    }

    /// No more blocks than it takes to finish in as few rounds.
    fn launch_shape(&self, plan: &ConvPlan, card: &DeviceInfo) -> LaunchShape {
        let groups = self.groups_and_steps(plan).0 * plan.splits;
        let (size, rounds) =
            (plan.cluster[0] * plan.cluster[1], groups.div_ceil(clusters(plan, card)));
        let blocks = groups.div_ceil(rounds) as u32 * size;
        LaunchShape::linear(blocks, self.entry.kernel.info.threads).with_cluster(size)
    }

    /// The rows of a k-major box of A (`side` 0) or of B (1).
    fn box_rows(&self, plan: &ConvPlan, side: usize) -> u32 {
        self.entry.tile[side] >> is_shared(plan)[side]
    }
}

/// How many clusters the card holds.
fn clusters(plan: &ConvPlan, card: &DeviceInfo) -> usize {
    (card.sm_count / (plan.cluster[0] * plan.cluster[1])) as usize
}

/// For A and for B: 1 if both blocks of a cluster need the same tile.
fn is_shared(plan: &ConvPlan) -> [u32; 2] {
    [plan.cluster[1] - 1, plan.cluster[0] - 1]
}
