//! The ways in which a product can be run.

use std::fmt;

use ferrotile_kernels::gemm::Major;

use super::Precision;
use super::kernel::{Declared, MatmulKernel};
use super::problem::{Class, Problem};
use crate::DeviceInfo;
use crate::ops::dispatch::{Constant, Model, Nanoseconds, Operation};

/// The most workspace that the partial sums of split-k may take.
const PARTIALS_LIMIT: u64 = 64 << 20;

/// One way to run a product: a kernel, and how it is launched.
#[derive(Clone, Copy)]
pub struct Plan {
    pub(super) class: Class,
    pub(super) kernel: &'static Declared,
    pub(super) splits: u32,
    /// Whether the splits add up inside a cluster, and not in workspace by a second launch.
    pub(super) adds_in_cluster: bool,
    /// The tiles that a cluster covers, down and across.
    pub(super) cluster: [u32; 2],
    /// Whether the kernel computes the transpose, with the operands exchanged.
    pub(super) swapped: bool,
    /// Which operands, in the kernel's order, are copied first.
    pub(super) repacks: [bool; 2],
    pub(super) nanoseconds: Nanoseconds,
}

impl Operation for Problem {
    type Plan = Plan;
}

impl Plan {
    /// One block a tile, on the operands as they are. It need not be legal.
    pub(super) fn plain(class: Class, kernel: &'static Declared) -> Self {
        let (cluster, repacks) = ([1, 1], [false; 2]);
        Self {
            class,
            kernel,
            splits: 1,
            adds_in_cluster: false,
            cluster,
            swapped: false,
            repacks,
            nanoseconds: 0.0,
        }
    }

    /// The kernel that multiplies.
    pub fn kernel(&self) -> MatmulKernel {
        MatmulKernel(self.kernel)
    }

    /// How many blocks share each sum over k.
    pub fn splits(&self) -> u32 {
        self.splits
    }

    /// The time that the cost model expects.
    pub fn predicted_seconds(&self) -> f64 {
        self.nanoseconds * 1e-9
    }

    /// The time that it would expect with other constants. Only for `ferrotile bench fit`.
    #[doc(hidden)]
    pub fn seconds_with(&self, card: &DeviceInfo, values: &dyn Fn(Constant) -> f32) -> f64 {
        self.kernel.family.cost(self, &Model { card, values }) * 1e-9
    }

    /// Puts a pair of things about A and B in the kernel's order.
    pub(super) fn order<T>(&self, [a, b]: [T; 2]) -> [T; 2] {
        if self.swapped { [b, a] } else { [a, b] }
    }

    /// The tiles of k in each split.
    pub(super) fn steps(&self) -> u32 {
        self.class.k.div_ceil(self.kernel.tile[2]).div_ceil(self.splits)
    }

    /// The clusters' worth of tiles down one matrix (`axis` 0), or across it (1).
    pub(super) fn groups_along(&self, axis: usize) -> u32 {
        self.order(self.class.sides)[axis]
            .rows
            .div_ceil(self.kernel.tile[axis] * self.cluster[axis])
    }

    /// The clusters' worth of tiles in the whole launch.
    pub(super) fn groups(&self) -> u64 {
        let along = |axis: usize| u64::from(self.groups_along(axis));
        (along(0) * along(1)).saturating_mul(u64::from(self.class.batch) * u64::from(self.parts()))
    }

    /// The parts of each sum that the kernel writes.
    pub(super) fn parts(&self) -> u32 {
        if self.adds_in_cluster { 1 } else { self.splits }
    }

    pub(super) fn cluster_size(&self) -> u32 {
        self.cluster[0] * self.cluster[1] * self.splits / self.parts()
    }

    /// The clusters that a card holds, with one block on each SM. A cluster lies within one group
    /// of up to 18 SMs, so those of over two blocks leave some idle: 12 or 15 of an H100's 132.
    pub(super) fn cluster_slots(&self, card: &DeviceInfo) -> u32 {
        let size = self.cluster_size();
        let idle = match size {
            1 | 2 => 0,
            _ => card.sm_count / if size.is_power_of_two() { 11 } else { 9 },
        };
        ((card.sm_count - idle) / size).max(1)
    }

    /// The clusters that a card holds at once, with as many blocks on each SM as the kernel declares.
    pub(super) fn resident_clusters(&self, card: &DeviceInfo) -> u32 {
        self.cluster_slots(card) * self.kernel.info.min_blocks
    }

    /// This plan, with a copy of each operand that the kernel cannot read as it is.
    pub(super) fn with_needed_repacks(self) -> Self {
        let (kernel, wanted) = (self.kernel, self.class.precision);
        let rounded = kernel.precision == wanted || wanted == Precision::F32Split;
        let readable = |index: usize| {
            let side = self.order(self.class.sides)[index];
            let laid_out = kernel.required_axis(index).is_none_or(|required| {
                side.aligned.is_some_and(|axis| required == axis || required == Major::Either)
            });
            laid_out && rounded && side.float == kernel.operand_type()
        };
        Self { repacks: [!readable(0), !readable(1)], ..self }
    }

    /// This plan with each number of splits that is worth trying.
    pub(super) fn in_each_split(self, card: &DeviceInfo) -> impl Iterator<Item = Self> + use<> {
        split_counts(&self, card).into_iter().map(move |splits| Self { splits, ..self })
    }
}

/// Names the plan in full: two plans for one product differ exactly when their texts do.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.kernel.name.to_owned();
        if self.cluster != [1, 1] {
            text += &format!(" cluster {}x{}", self.cluster[0], self.cluster[1]);
        }
        if self.splits > 1 {
            text += &format!(" split-k {}", self.splits);
        }
        text += if self.adds_in_cluster { " in cluster" } else { "" };
        text += if self.class.is_nested() { " both batch axes" } else { "" };
        text += if self.swapped { " swapped" } else { "" };
        text += match self.order(self.repacks) {
            [false, false] => "",
            [true, false] => " repack A",
            [false, true] => " repack B",
            [true, true] => " repack A B",
        };
        f.pad(&text)
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// 1, and the numbers of splits worth trying: those that fill the card, and a few small ones.
fn split_counts(whole: &Plan, card: &DeviceInfo) -> Vec<u32> {
    let class = &whole.class;
    let blocks = whole.groups().saturating_mul(whole.cluster_size().into());
    let slots = u64::from(card.sm_count * whole.kernel.info.min_blocks);
    let mut counts = vec![1];
    if whole.kernel.speed.is_none() || blocks >= 3 * slots {
        return counts;
    }
    let [m, n] = class.sides.map(|side| u64::from(side.rows));
    let most = PARTIALS_LIMIT / (4 * m * n.next_multiple_of(4) * u64::from(class.batch));
    let (steps, filling) = (whole.steps(), slots / blocks);
    for wanted in [2, 3, 4, filling / 4, filling / 2, filling, u64::from(card.sm_count) / blocks] {
        // As many as there are once each has a whole number of steps.
        let count = steps.div_ceil(steps.div_ceil(wanted.min(most).max(1) as u32));
        if !counts.contains(&count) {
            counts.push(count);
        }
    }
    counts
}
