//! Chooses a plan: the tuned one if there is one, or else the cost model's, and remembers it.

use std::sync::Mutex;

use foldhash::HashMap;

use super::plan::{Plan, candidates};
use super::problem::{Class, Problem};
use super::{MatmulKernel, OP, Precision, tuning};
use crate::runtime::lock;
use crate::{DeviceInfo, DeviceKind, Error, Result};

/// How much of the plan the caller has fixed.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Choice<'a> {
    Dispatch,
    Kernel(&'a str),
    Plan(Plan),
}

impl Choice<'_> {
    /// The kernel that was asked for, if it exists.
    pub(super) fn kernel(&self, precision: Precision) -> Result<Option<MatmulKernel>> {
        match self {
            Self::Dispatch => Ok(None),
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

    /// A plan that is legal for `problem`, if it needs one.
    pub(super) fn plan(&self, problem: &Problem, card: &DeviceInfo) -> Result<Option<Plan>> {
        let Some(class) = self.class_to_plan(problem, card)? else { return Ok(None) };
        match self {
            Self::Plan(plan) if plan.class == class => Ok(Some(*plan)),
            Self::Plan(plan) => {
                Err(Error::argument(OP, format!("the plan `{plan}` is for another product")))
            }
            _ => choose(&class, card, self.kernel(class.precision)?).map(Some),
        }
    }
}

/// A program with ever new shapes starts again from here, rather than growing without end.
const REMEMBERED: usize = 4096;

/// The choices made so far for one kind of card.
struct Choices {
    card: DeviceInfo,
    plans: HashMap<(Class, Option<&'static str>), Plan>,
}

static CHOICES: Mutex<Vec<Choices>> = Mutex::new(Vec::new());

fn choose(class: &Class, card: &DeviceInfo, only: Option<MatmulKernel>) -> Result<Plan> {
    let mut all = lock(&CHOICES);
    let index = all.iter().position(|choices| choices.card == *card).unwrap_or_else(|| {
        all.push(Choices { card: card.clone(), plans: HashMap::default() });
        all.len() - 1
    });
    let (plans, key) = (&mut all[index].plans, (*class, only.map(|kernel| kernel.name())));
    if let Some(plan) = plans.get(&key) {
        return Ok(*plan);
    }
    let ranked = legal(class, card, only)?;
    let tuned = only.is_none().then(|| tuning::winner(class, card)).flatten();
    let tuned = tuned.and_then(|text| ranked.iter().find(|plan| plan.to_string() == text));
    let plan = *tuned.unwrap_or(&ranked[0]);
    if plans.len() == REMEMBERED {
        plans.clear();
    }
    plans.insert(key, plan);
    Ok(plan)
}

/// The ranked candidates, or the reason that there are none.
pub(super) fn legal(
    class: &Class,
    card: &DeviceInfo,
    only: Option<MatmulKernel>,
) -> Result<Vec<Plan>> {
    if let Some(kernel) = only {
        let refuse = |reason| Error::Launch { kernel: kernel.name(), reason };
        card.can_run(kernel.info()).map_err(refuse)?;
    }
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

/// Makes later calls choose again.
pub(super) fn forget() {
    lock(&CHOICES).clear();
}
