//! What the host needs to know of a kind of kernel.

use super::model::{Model, Nanoseconds};
use crate::{DeviceInfo, Result, Work};

/// A checked problem that kernels can be chosen for.
pub(crate) trait Operation {
    /// One way to run all problems of a class, which are those that differ only in their data.
    type Plan;
}

/// Kernels that are planned and launched alike. A value is one such kernel.
pub(crate) trait Family<O: Operation>: Send + Sync {
    /// What [`Self::prepare`] hands to [`Self::launch`].
    type Prepared;

    /// The legal variations of `plain`, which has only the class and this kernel filled in.
    fn plans(&self, plain: O::Plan, card: &DeviceInfo) -> Vec<O::Plan>;

    /// Whether dispatch may choose it for the class of `plain`. By name it runs any class.
    fn suits(&self, _plain: &O::Plan) -> bool {
        true
    }

    /// The time of both steps below. Every speed in it must be a constant of `model`.
    fn cost(&self, plan: &O::Plan, model: &Model<'_>) -> Nanoseconds;

    /// Takes workspace, and brings the operands into the form that the kernel reads.
    ///
    /// # Safety
    ///
    /// The problem's tensors must be declared to `work` or lie in its workspace, its output must
    /// overlap nothing, and `plan` must be one of [`Self::plans`] for its class.
    unsafe fn prepare(
        &self,
        work: &mut Work<'_>,
        plan: &O::Plan,
        problem: &O,
    ) -> Result<Self::Prepared>;

    /// Enqueues the kernel, and whatever must follow it.
    ///
    /// # Safety
    ///
    /// `prepared` must come from [`Self::prepare`] with the same `work` and `plan`.
    unsafe fn launch(
        &self,
        work: &mut Work<'_>,
        plan: &O::Plan,
        prepared: Self::Prepared,
    ) -> Result<()>;
}

/// A [`Family`] without its associated type, so that one list can hold them all.
pub(crate) trait AnyFamily<O: Operation>: Send + Sync {
    fn plans(&self, plain: O::Plan, card: &DeviceInfo) -> Vec<O::Plan>;

    fn suits(&self, plain: &O::Plan) -> bool;

    fn cost(&self, plan: &O::Plan, model: &Model<'_>) -> Nanoseconds;

    /// # Safety
    ///
    /// As for [`Family::prepare`].
    unsafe fn run(&self, work: &mut Work<'_>, plan: &O::Plan, problem: &O) -> Result<()>;
}

impl<O: Operation, F: Family<O>> AnyFamily<O> for F {
    fn plans(&self, plain: O::Plan, card: &DeviceInfo) -> Vec<O::Plan> {
        Family::plans(self, plain, card)
    }

    fn suits(&self, plain: &O::Plan) -> bool {
        Family::suits(self, plain)
    }

    fn cost(&self, plan: &O::Plan, model: &Model<'_>) -> Nanoseconds {
        Family::cost(self, plan, model)
    }

    unsafe fn run(&self, work: &mut Work<'_>, plan: &O::Plan, problem: &O) -> Result<()> {
        // SAFETY: the caller's.
        unsafe {
            let prepared = self.prepare(work, plan, problem)?;
            self.launch(work, plan, prepared)
        }
    }
}
