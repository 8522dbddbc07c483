//! Chooses a plan: the tuned one if there is one, or else the cost model's, and remembers it.

use super::catalog::compiled;
use super::kernel::Declared;
use super::plan::Plan;
use super::problem::{Class, Problem};
use super::{MatmulKernel, OP, Precision, invariant};
use crate::ops::dispatch::{Model, PlanCache};
use crate::{Arch, DeviceInfo, DeviceKind, Error, Result};

pub(super) static CHOSEN: PlanCache<Class, Plan> = PlanCache::new();

/// How much of the plan the caller has fixed.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Choice<'a> {
    Dispatch,
    /// Dispatch among the batch-invariant plans.
    Invariant,
    Kernel(&'a str),
    Plan(Plan),
}

impl Choice<'_> {
    /// The choice for a problem like the one that this was made for, but aligned in its own way.
    pub(super) fn for_sibling(self, problem: &Problem) -> Self {
        match self {
            Self::Plan(plan) if plan.class != problem.class() => Self::Kernel(plan.kernel.name),
            Self::Dispatch | Self::Invariant | Self::Kernel(_) | Self::Plan(_) => self,
        }
    }

    /// The kernel that was asked for, if it exists.
    pub(super) fn kernel(&self, precision: Precision) -> Result<Option<MatmulKernel>> {
        match self {
            Self::Dispatch | Self::Invariant => Ok(None),
            Self::Kernel(name) => MatmulKernel::find(name, precision).map(Some),
            Self::Plan(plan) => MatmulKernel::find(plan.kernel.name, precision).map(Some),
        }
    }

    /// The problem's class, unless no kernel multiplies: on `cpu`, or with no terms to sum. The
    /// name of a kernel is checked even then, so that a mistake shows on every device.
    pub(super) fn class_to_plan(
        &self,
        problem: &Problem,
        card: &DeviceInfo,
    ) -> Result<Option<Class>> {
        if card.kind == DeviceKind::Cpu || problem.is_empty() || problem.k == 0 {
            return self.kernel(problem.precision).map(|_| None);
        }
        Ok(Some(problem.class()))
    }

    /// The ranked plans that it leaves open for `class`: at least one.
    pub(super) fn plans(&self, class: &Class, card: &DeviceInfo) -> Result<Vec<Plan>> {
        match self {
            Self::Invariant => invariant::plans(class, card),
            Self::Dispatch | Self::Kernel(_) | Self::Plan(_) => {
                legal(class, card, self.kernel(class.precision)?)
            }
        }
    }

    /// A plan that is legal for `problem`, if it needs one.
    pub(super) fn plan(&self, problem: &Problem, card: &DeviceInfo) -> Result<Option<Plan>> {
        let Some(class) = self.class_to_plan(problem, card)? else { return Ok(None) };
        match self {
            Self::Plan(plan) => accept(*plan, &class, card).map(Some),
            Self::Invariant => invariant::choose(&class, card).map(Some),
            _ => choose(&class, card, self.kernel(class.precision)?).map(Some),
        }
    }
}

/// The caller's `plan`, which may have been made for another product or another card.
pub(super) fn accept(plan: Plan, class: &Class, card: &DeviceInfo) -> Result<Plan> {
    match plan.class == *class {
        true => require_runnable(plan.kernel(), card).map(|()| plan),
        false => Err(Error::argument(OP, format!("the plan `{plan}` is for another product"))),
    }
}

pub(super) fn require_runnable(kernel: MatmulKernel, card: &DeviceInfo) -> Result<()> {
    card.can_run(kernel.info()).map_err(|reason| Error::Launch { kernel: kernel.name(), reason })
}

fn choose(class: &Class, card: &DeviceInfo, only: Option<MatmulKernel>) -> Result<Plan> {
    let identity = only.map(|kernel| std::ptr::from_ref(kernel.0).addr());
    CHOSEN.choose(card, class, identity, || legal(class, card, only))
}

/// Makes `plan` the choice for `class` from now on, in every program.
pub(super) fn remember(plan: &Plan, class: &Class, card: &DeviceInfo) -> Result<()> {
    Ok(CHOSEN.remember(card, class, plan)?)
}

/// The ranked candidates, or the reason that there are none.
pub(super) fn legal(
    class: &Class,
    card: &DeviceInfo,
    only: Option<MatmulKernel>,
) -> Result<Vec<Plan>> {
    only.map_or(Ok(()), |kernel| require_runnable(kernel, card))?;
    let ranked = candidates(class, card, only);
    if ranked.is_empty() {
        let problem = match class.precision {
            Precision::F32Split => "the kernel takes f32 operands, and fewer than 2³¹ tiles",
            _ => "the output has more than 2³¹ of the kernel's tiles",
        };
        return Err(Error::argument(OP, problem));
    }
    Ok(ranked)
}

/// The plans of `only`, or else of every dispatched kernel.
fn candidates(class: &Class, card: &DeviceInfo, only: Option<MatmulKernel>) -> Vec<Plan> {
    let wanted = |kernel: &&'static Declared| match only {
        Some(only) => only == MatmulKernel(kernel),
        None => {
            kernel.speed.is_some()
                && serves(kernel, class.precision, card)
                && kernel.family.suits(&Plan::plain(*class, kernel))
        }
    };
    ranked(compiled().filter(wanted), class, card)
}

/// The legal plans of `kernels`, the most promising first.
pub(super) fn ranked(
    kernels: impl Iterator<Item = &'static Declared>,
    class: &Class,
    card: &DeviceInfo,
) -> Vec<Plan> {
    let model = Model::fitted(card);
    let mut plans: Vec<_> = kernels
        .filter(|kernel| card.can_run(kernel.info).is_ok())
        .flat_map(|kernel| kernel.family.plans(Plan::plain(*class, kernel), card))
        .filter(|plan| plan.groups() <= i32::MAX as u64)
        .map(|plan| Plan { nanoseconds: plan.kernel.family.cost(&plan, &model), ..plan })
        .collect();
    plans.sort_by(|x, y| x.nanoseconds.total_cmp(&y.nanoseconds));
    plans
}

fn serves(kernel: &Declared, precision: Precision, card: &DeviceInfo) -> bool {
    // Where the card has no tensor cores that we use, f32 kernels run on rounded operands.
    let takes_f32 = precision == Precision::F32Split || !card.supports(Arch::Sm80);
    kernel.precision == precision || kernel.precision == Precision::F32 && takes_f32
}
