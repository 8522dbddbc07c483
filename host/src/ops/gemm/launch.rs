//! Carries out a plan: prepare the operands, multiply, and add up the splits.

use ferrotile_kernels::dtype::Float;
use ferrotile_kernels::gemm::split::Findings;
use ferrotile_kernels::gemm::{
    Arithmetic, Entry, GemmArgs, PersistentArgs, Shape, TmaArgs, TmaBox, hopper,
};

use super::partials::Partials;
use super::plan::Plan;
use super::problem::{Operand, Output, Problem, Side};
use super::repack::repack;
use super::split;
use crate::{LaunchShape, Result, TensorMap, TensorMapElement, TensorMapSpec, Work};

/// # Safety
///
/// The problem's matrices must be declared to `work`, and `plan` must be one for its class.
pub(super) unsafe fn run(work: &mut Work<'_>, problem: &Problem, plan: &Plan) -> Result<()> {
    let partials = match plan.splits {
        1 => None,
        splits => Some(Partials::new(work, problem.output, problem.batch, splits)?),
    };
    let sides = plan.order(problem.sides());
    let (size, [m, n, k]) = ([sides[0].lines, sides[1].lines, problem.k], plan.kernel.tile);
    let group = [m * plan.cluster[0], n * plan.cluster[1], k];
    let product = Product {
        plan,
        groups: plan.groups() as u32,
        output: partials.as_ref().map_or(problem.output, Partials::output),
        shape: Shape::new(size, problem.batch, plan.splits, group),
    };
    // SAFETY: every step works on the problem's matrices, or on workspace that a step before it
    // filled, and the plan's kernel gets its operands in the layout that it declares.
    unsafe {
        if plan.kernel.arithmetic == Arithmetic::Split {
            let (parts, findings) = split::prepare(work, sides, problem.batch)?;
            product.launch(work, parts, findings)?;
            split::fall_back(work, product.args(sides), &findings)?;
        } else {
            let sides = repack(work, plan, problem.precision, sides)?;
            product.launch(work, sides, Findings::NONE)?;
        }
        partials.map_or(Ok(()), |partials| partials.reduce(work))
    }
}

/// The launch that multiplies.
struct Product<'a> {
    plan: &'a Plan,
    groups: u32,
    shape: Shape,
    output: Output,
}

impl Product<'_> {
    fn args(&self, [a, b]: [Side; 2]) -> GemmArgs {
        let (a, b) = (a.operand.matrix, b.operand.matrix.transposed());
        GemmArgs { a, b, shape: self.shape, epilogue: self.output.epilogue() }
    }

    unsafe fn launch(
        &self,
        work: &mut Work<'_>,
        sides: [Side; 2],
        findings: Findings,
    ) -> Result<()> {
        let threads = self.plan.kernel.info().threads;
        let by_tile = LaunchShape::linear(self.groups, threads);
        // SAFETY: the caller's, and each kind of entry gets the grid that it declares.
        unsafe {
            match &self.plan.kernel.entry {
                Entry::Direct(kernel) => work.launch(kernel, by_tile, &self.args(sides)),
                Entry::Tma { kernel, a, b } => {
                    work.launch(kernel, by_tile, &self.tma_args(work, sides, [*a, *b])?)
                }
                Entry::Persistent { kernel, .. } => {
                    let size = self.plan.cluster_size();
                    let slots = (work.info().sm_count / size).max(1) * kernel.info.min_blocks;
                    // No more blocks than it takes to finish in as few rounds.
                    let clusters = self.groups.div_ceil(self.groups.div_ceil(slots));
                    let shape = LaunchShape::linear(clusters * size, threads).with_cluster(size);
                    work.launch(kernel, shape, &self.persistent_args(work, sides, findings)?)
                }
            }
        }
    }

    fn tma_args(
        &self,
        work: &Work<'_>,
        sides: [Side; 2],
        boxes: [[TmaBox; 2]; 2],
    ) -> Result<TmaArgs> {
        let rounds = self.plan.kernel.arithmetic == Arithmetic::Tf32;
        let map = |Side { operand, lines, k, matrices }, [k_major, mn_major]: [TmaBox; 2]| {
            if operand.matrix.col_stride == 1 {
                tensor_map(work, operand, [matrices, lines, k], k_major, rounds)
            } else {
                tensor_map(work, operand.transposed(), [matrices, k, lines], mn_major, rounds)
            }
        };
        Ok(TmaArgs {
            a: map(sides[0], boxes[0])?,
            b: map(sides[1], boxes[1])?,
            gemm: self.args(sides),
        })
    }

    fn persistent_args(
        &self,
        work: &Work<'_>,
        sides: [Side; 2],
        findings: Findings,
    ) -> Result<PersistentArgs> {
        let (Plan { cluster, swapped, .. }, [m, n, _]) = (*self.plan, self.plan.kernel.tile);
        let bytes = sides[0].operand.float.bytes();
        let boxes = [
            hopper::boxes(m, bytes, cluster[1]),
            hopper::boxes(hopper::loaded_lines(n), bytes, cluster[0]),
        ];

        let by_tma =
            self.output.for_tma().and_then(|c| Some((c, hopper::output_box(n, c.float, swapped)?)));
        let ([rows, cols], matrices) = (self.output.size, self.shape.batch * self.shape.splits);
        let c_map =
            by_tma.map(|(c, size)| tensor_map(work, c, [matrices, rows, cols], size, false));
        Ok(PersistentArgs {
            c: c_map.transpose()?.unwrap_or_default(),
            tma: self.tma_args(work, sides, boxes)?,
            findings,
            paired: cluster.map(|tiles| tiles - 1),
            groups: self.groups,
            stores_by_tma: by_tma.is_some().into(),
            swapped: swapped.into(),
        })
    }
}

/// Describes matrices with contiguous, aligned rows.
fn tensor_map(
    work: &Work<'_>,
    Operand { matrix, float }: Operand,
    [matrices, rows, cols]: [u32; 3],
    TmaBox { inner, outer, swizzle }: TmaBox,
    rounds_to_tf32: bool,
) -> Result<TensorMap> {
    let element = match float {
        Float::F32 if rounds_to_tf32 => TensorMapElement::Tf32,
        Float::F32 => TensorMapElement::F32,
        Float::Bf16 => TensorMapElement::Bf16,
        Float::F16 => TensorMapElement::F16,
    };
    let batch_stride = if matrices == 1 { matrix.row_stride } else { matrix.batch_stride };
    let strides = [matrix.row_stride, batch_stride].map(|stride| stride * u64::from(float.bytes()));
    let (dims, size) = ([cols, rows, matrices].map(u64::from), [inner, outer, 1]);
    let spec = TensorMapSpec::new(element, matrix.base.address(), &dims, &strides, &size);
    work.tensor_map(&spec.swizzle(swizzle).l2_promotion(128))
}
