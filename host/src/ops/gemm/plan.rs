//! The ways in which a product can be run.

use std::fmt;

use ferrotile_kernels::dtype::Float;
use ferrotile_kernels::gemm::{Arithmetic, Entry, GemmKernel, Major, Operands};

use super::catalog::{compiled, native_precision};
use super::problem::{Class, SideClass};
use super::{MatmulKernel, Precision, cost};
use crate::{Arch, DeviceInfo};

/// The most workspace that the partial sums of split-k may take.
pub(super) const PARTIALS_LIMIT: u64 = 64 << 20;

/// One way to run a product: a kernel, and how it is launched.
#[derive(Clone, Copy)]
pub struct Plan {
    pub(super) class: Class,
    pub(super) kernel: &'static GemmKernel,
    pub(super) splits: u32,
    /// The tiles that a cluster covers, down and across.
    pub(super) cluster: [u32; 2],
    /// Whether the kernel computes the transpose, with the operands exchanged.
    pub(super) swapped: bool,
    /// Which operands, in the kernel's order, are copied first.
    pub(super) repacks: [bool; 2],
    pub(super) nanoseconds: f32,
}

impl Plan {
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
        f64::from(self.nanoseconds) * 1e-9
    }

    /// Puts a pair of things about A and B in the kernel's order.
    pub(super) fn order<T>(&self, [a, b]: [T; 2]) -> [T; 2] {
        if self.swapped { [b, a] } else { [a, b] }
    }

    /// The tiles of k in each split.
    pub(super) fn steps(&self) -> u32 {
        self.class.k.div_ceil(self.kernel.tile[2]).div_ceil(self.splits)
    }

    /// The clusters' worth of tiles in the whole launch.
    pub(super) fn groups(&self) -> u64 {
        let sides = self.order(self.class.sides);
        let along = |axis: usize| {
            u64::from(sides[axis].lines.div_ceil(self.kernel.tile[axis] * self.cluster[axis]))
        };
        (along(0) * along(1)).saturating_mul(u64::from(self.class.batch) * u64::from(self.splits))
    }

    pub(super) fn cluster_size(&self) -> u32 {
        self.cluster[0] * self.cluster[1]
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

/// The legal plans, the most promising first: those of `only`, or else of every dispatched kernel.
pub(super) fn candidates(
    class: &Class,
    card: &DeviceInfo,
    only: Option<MatmulKernel>,
) -> Vec<Plan> {
    let mut plans = Vec::new();
    for kernel in compiled().filter(|kernel| card.can_run(kernel.info()).is_ok()) {
        let wanted = match only {
            Some(only) => only == MatmulKernel(kernel),
            None => kernel.speed.is_some() && serves(kernel, class.precision, card),
        };
        // Narrower operands have nothing to split, and the fallback could not read them.
        let narrow = class.sides.iter().any(|side| side.float != Float::F32);
        if wanted && !(narrow && kernel.arithmetic == Arithmetic::Split) {
            add_plans(&mut plans, kernel, class, card);
        }
    }
    plans.retain(|plan| plan.groups() <= i32::MAX as u64);
    plans.sort_by(|x, y| x.nanoseconds.total_cmp(&y.nanoseconds));
    plans
}

fn serves(kernel: &GemmKernel, precision: Precision, card: &DeviceInfo) -> bool {
    // Where the card has no tensor cores that we use, f32 kernels run on rounded operands.
    let takes_f32 = precision == Precision::F32Split || !card.supports(Arch::Sm80);
    native_precision(kernel) == precision || kernel.arithmetic == Arithmetic::F32 && takes_f32
}

fn add_plans(plans: &mut Vec<Plan>, kernel: &'static GemmKernel, class: &Class, card: &DeviceInfo) {
    let persistent = matches!(kernel.entry, Entry::Persistent { .. });
    let clusters: &[[u32; 2]] = if persistent { &[[1, 1], [2, 1], [1, 2]] } else { &[[1, 1]] };
    // Exchanging the operands pays only to make an n-major B the one that may be.
    let may_swap = persistent
        && kernel.arithmetic == Arithmetic::Tf32
        && class.sides[1].aligned == Some(Major::Mn);
    for swapped in [false, true].into_iter().filter(|&swapped| may_swap || !swapped) {
        for &cluster in clusters.iter().filter(|c| c[0] * c[1] <= card.sm_count) {
            let mut plan = Plan {
                class: *class,
                kernel,
                splits: 1,
                cluster,
                swapped,
                repacks: [false; 2],
                nanoseconds: 0.0,
            };
            let sides = plan.order(class.sides);
            if (0..2).any(|axis| sides[axis].lines <= kernel.tile[axis] * (cluster[axis] / 2)) {
                continue;
            }
            plan.repacks = [0, 1].map(|i| needs_repacking(kernel, i, &sides[i], class.precision));
            for splits in split_counts(&plan, card) {
                let plan = Plan { splits, ..plan };
                plans.push(Plan { nanoseconds: cost::nanoseconds(&plan, card), ..plan });
            }
        }
    }
}

/// The type that a kernel reads.
pub(super) fn operand_type(kernel: &GemmKernel) -> Float {
    match kernel.arithmetic {
        Arithmetic::F32 | Arithmetic::Tf32 => Float::F32,
        Arithmetic::Bf16 => Float::Bf16,
        Arithmetic::F16 | Arithmetic::Split => Float::F16,
    }
}

/// The contiguous axis that a kernel needs in A (0) or B (1), if it needs one.
pub(super) fn required_axis(kernel: &GemmKernel, operand: usize) -> Option<Major> {
    match kernel.operands {
        Operands::Strided => None,
        Operands::Aligned { a, b } => Some([a, b][operand]),
    }
}

fn needs_repacking(kernel: &GemmKernel, index: usize, side: &SideClass, wanted: Precision) -> bool {
    let laid_out = required_axis(kernel, index).is_none_or(|required| {
        side.aligned.is_some_and(|axis| required == axis || required == Major::Either)
    });
    let rounded = native_precision(kernel) == wanted || wanted == Precision::F32Split;
    let readable = side.float == operand_type(kernel) && kernel.arithmetic != Arithmetic::Split;
    !(laid_out && rounded && readable)
}

/// 1, and the numbers of splits worth trying: those that fill the card, and a few small ones.
fn split_counts(whole: &Plan, card: &DeviceInfo) -> Vec<u32> {
    let class = &whole.class;
    let blocks = whole.groups().saturating_mul(whole.cluster_size().into());
    let slots = u64::from(card.sm_count * whole.kernel.info().min_blocks);
    let mut counts = vec![1];
    if whole.kernel.speed.is_none() || blocks >= 3 * slots {
        return counts;
    }
    let [m, n] = class.sides.map(|side| u64::from(side.lines));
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
