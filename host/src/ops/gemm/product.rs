//! A product as the kernel that multiplies sees it.

use ferrotile_kernels::gemm::{GemmArgs, Shape};

use super::partials::Partials;
use super::plan::Plan;
use super::problem::{Output, Problem, Side};
use super::repack::repack;
use crate::{Result, Work};

#[derive(Clone, Copy)]
pub(crate) struct Product {
    /// The operands, in the kernel's order.
    pub(super) sides: [Side; 2],
    pub shape: Shape,
    /// Where the kernel writes: the problem's output, or `partials`.
    pub output: Output,
    /// The matrices that lie there.
    pub(super) outputs: u32,
    partials: Option<Partials>,
}

impl Product {
    /// Takes workspace for the plan's splits, and leaves the operands as they are.
    pub fn new(work: &mut Work<'_>, plan: &Plan, problem: &Problem) -> Result<Self> {
        let partials = match plan.parts() {
            1 => None,
            splits => Some(Partials::new(work, problem.output, problem.batch, splits)?),
        };
        let sides = plan.order(problem.sides());
        let (size, [m, n, k]) = ([sides[0].rows, sides[1].rows, problem.k], plan.kernel.tile);
        let group = [m * plan.cluster[0], n * plan.cluster[1], k];
        Ok(Self {
            sides,
            shape: Shape::new(size, problem.batch, plan.parts(), group),
            output: partials.as_ref().map_or(problem.output, Partials::output),
            outputs: problem.batch * plan.parts(),
            partials,
        })
    }

    /// Like [`Self::new`], with the operands in the type and layout that the kernel declares.
    ///
    /// # Safety
    ///
    /// The problem's matrices must be declared to `work`, and `plan` must be one for its class.
    pub unsafe fn repacked(work: &mut Work<'_>, plan: &Plan, problem: &Problem) -> Result<Self> {
        let product = Self::new(work, plan, problem)?;
        // SAFETY: the caller's.
        Ok(Self { sides: unsafe { repack(work, plan, product.sides) }?, ..product })
    }

    /// The same product for a kernel that cannot write its output: that is left to [`Self::finish`].
    pub(super) fn through_workspace(self, work: &mut Work<'_>) -> Result<Self> {
        let partials = Partials::new(work, self.output, self.outputs, 1)?;
        Ok(Self { output: partials.output(), partials: Some(partials), ..self })
    }

    /// At most `size` rows and columns from `corner` on, in the kernel's order. Its order of tiles
    /// is still that of the whole, and only the whole can be finished.
    pub(super) fn part(mut self, plan: &Plan, corner: [u32; 2], size: [u32; 2]) -> Self {
        for (axis, side) in self.sides.iter_mut().enumerate() {
            side.operand = side.operand.starting_at([corner[axis], 0]);
            side.rows = (side.rows - corner[axis]).min(size[axis]);
        }
        let (output, corner, size) =
            (&mut self.output, plan.order(corner), self.sides.map(|side| side.rows));
        [output.c, output.bias, output.gate] =
            [output.c, output.bias, output.gate].map(|of| of.starting_at(corner));
        (output.size, [self.shape.m, self.shape.n]) = (plan.order(size), size);
        self
    }

    /// The same product of other operands.
    pub(super) fn of(self, sides: [Side; 2]) -> Self {
        Self { sides, ..self }
    }

    pub fn args(&self) -> GemmArgs {
        let [a, b] = self.sides.map(|side| side.operand.matrix);
        GemmArgs { a, b: b.transposed(), shape: self.shape, epilogue: self.output.epilogue() }
    }

    /// Adds up the splits, if there are any.
    ///
    /// # Safety
    ///
    /// The problem's output must be declared to `work`.
    pub unsafe fn finish(&self, work: &mut Work<'_>) -> Result<()> {
        // SAFETY: the caller's.
        self.partials.map_or(Ok(()), |partials| unsafe { partials.reduce(work) })
    }
}
