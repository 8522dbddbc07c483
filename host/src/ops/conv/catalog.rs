//! The implicit kernels that the library has, each with its family.

use std::sync::LazyLock;

use ferrotile_kernels::conv::{
    self as kernels, Implicit, THIN_CORRELATION, THIN_GRADIENT, halo, persistent,
};

use super::halo::Halo;
use super::persistent::Persistent;
use super::plan::{Class, ConvPlan, Kind};
use super::problem::{Correlation, GradientPart};
use super::tiled::Tiled;
use crate::ops::dispatch::{AnyFamily, Constant, Model, Nanoseconds, Operation};
use crate::{DeviceInfo, KernelInfo, Precision, Result, Work};

/// What a part takes beside its kernel, whatever its plan.
const LAUNCH: Constant = Constant::new("conv", "launch", 3000.0);

/// The bytes of a weight gradient's partial sums that are added up in a nanosecond.
const REDUCE_RATE: Constant = Constant::new("conv", "reduce rate", 2500.0);

pub(super) static CORRELATIONS: LazyLock<Catalog<Correlation>> = LazyLock::new(|| {
    let mut all = Catalog(Vec::new());
    all.add([&THIN_CORRELATION], true, Tiled::new);
    all.add(kernels::CORRELATIONS, false, Tiled::new);
    all.add(halo::CORRELATIONS, false, Halo::new);
    all.add(persistent::CORRELATIONS, false, Persistent::new);
    all
});

pub(super) static GRADIENTS: LazyLock<Catalog<GradientPart>> = LazyLock::new(|| {
    let mut all = Catalog(Vec::new());
    all.add([&THIN_GRADIENT], true, Tiled::new);
    all.add(kernels::GRADIENTS, false, Tiled::new);
    all.add(halo::GRADIENTS, false, Halo::new);
    all.add(persistent::GRADIENTS, false, Persistent::new);
    all
});

/// The kernels of one [`Kind`].
pub(super) struct Catalog<O>(Vec<Listed<O>>);

struct Listed<O> {
    info: &'static KernelInfo,
    /// `None` for a thin kernel, which rounds its operands to any precision.
    precision: Option<Precision>,
    family: Box<dyn AnyFamily<O>>,
}

impl<O: Operation<Plan = ConvPlan>> Catalog<O> {
    /// `family` takes a kernel, and the constant for the clocks of one of its steps.
    fn add<A: 'static, F: AnyFamily<O> + 'static>(
        &mut self,
        table: impl IntoIterator<Item = &'static Implicit<A>>,
        thin: bool,
        family: fn(&'static Implicit<A>, Constant) -> F,
    ) {
        self.0.extend(table.into_iter().map(|entry| {
            let (info, precision) = (&entry.kernel.info, Precision::of(entry.arithmetic));
            // The two 16-bit formats are equally fast, so they share their constants.
            let scope = info.name.replace("F16", "Bf16").leak();
            let step = Constant::new(scope, "step clocks", entry.step_clocks as f32);
            let family = Box::new(family(entry, step));
            Listed { info, precision: (!thin).then_some(precision), family }
        }));
    }

    /// The legal plans, the most promising first.
    fn ranked(&self, class: &Class, card: &DeviceInfo) -> Vec<ConvPlan> {
        let (model, mut plans) = (Model::fitted(card), Vec::new());
        for (kernel, listed) in self.0.iter().enumerate().filter(|(_, k)| k.serves(class, card)) {
            let plain = ConvPlan::plain(*class, kernel, listed.info.name);
            let priced = |plan| ConvPlan { nanoseconds: self.cost(&plan, &model), ..plan };
            plans.extend(listed.family.plans(plain, card).into_iter().map(priced));
        }
        plans.sort_by(|x, y| x.nanoseconds.total_cmp(&y.nanoseconds));
        plans
    }

    fn cost(&self, plan: &ConvPlan, model: &Model<'_>) -> Nanoseconds {
        let [m, n, _] = plan.class.size();
        let reducing = match plan.class.kind {
            Kind::Correlation => 0.0,
            Kind::WeightGradient => {
                (plan.splits * m * n * size_of::<f32>()) as f64 / f64::from(model.get(REDUCE_RATE))
            }
        };
        f64::from(model.get(LAUNCH)) + self.0[plan.kernel].family.cost(plan, model) + reducing
    }

    /// Whether the class has any plan. The first kernel to serve one always has.
    pub fn serves(&self, class: &Class, card: &DeviceInfo) -> bool {
        self.0.iter().any(|listed| listed.serves(class, card))
    }

    /// # Safety
    ///
    /// The problem's tensors must be declared to `work`, `plan` must be one for its class, and the
    /// class's reader must read its images.
    pub unsafe fn run(&self, work: &mut Work<'_>, plan: &ConvPlan, problem: &O) -> Result<()> {
        // SAFETY: the caller's.
        unsafe { self.0[plan.kernel].family.run(work, plan, problem) }
    }
}

impl<O> Listed<O> {
    fn serves(&self, class: &Class, card: &DeviceInfo) -> bool {
        let wanted = match class.precision {
            _ if class.reader.thin => None,
            Precision::F32 | Precision::F32Split => Some(Precision::F32),
            Precision::Tf32 | Precision::Bf16 | Precision::F16 => Some(class.precision),
        };
        let splits = self.precision == Some(Precision::F32Split) && class.may_split;
        (self.precision == wanted || splits) && card.can_run(self.info).is_ok()
    }
}

/// The legal plans of `class`, the most promising first.
pub(super) fn ranked(class: &Class, card: &DeviceInfo) -> Vec<ConvPlan> {
    match class.kind {
        Kind::Correlation => CORRELATIONS.ranked(class, card),
        Kind::WeightGradient => GRADIENTS.ranked(class, card),
    }
}

pub(super) fn cost(plan: &ConvPlan, model: &Model<'_>) -> Nanoseconds {
    match plan.class.kind {
        Kind::Correlation => CORRELATIONS.cost(plan, model),
        Kind::WeightGradient => GRADIENTS.cost(plan, model),
    }
}
