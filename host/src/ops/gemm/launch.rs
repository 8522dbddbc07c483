//! Carries out a plan: prepare the operands, multiply, and add up the splits.

use ferrotile_kernels::gemm::split::Findings;
use ferrotile_kernels::gemm::{
    Arithmetic, BAND_ROWS, Entry, GemmArgs, PersistentArgs, Shape, TmaArgs, TmaBox, hopper,
};

use super::partials::Partials;
use super::plan::Plan;
use super::problem::{Output, Problem, Side};
use super::repack::repack;
use super::{maps, split};
use crate::{DeviceInfo, LaunchShape, Result, Work};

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

    fn rounds_to_tf32(&self) -> bool {
        self.plan.kernel.arithmetic == Arithmetic::Tf32
    }

    fn tma_args(
        &self,
        work: &Work<'_>,
        sides: [Side; 2],
        boxes: [[TmaBox; 2]; 2],
    ) -> Result<TmaArgs> {
        let map = |i: usize| maps::operand(work, sides[i], boxes[i], self.rounds_to_tf32());
        Ok(TmaArgs { a: map(0)?, b: map(1)?, gemm: self.args(sides) })
    }

    fn persistent_args(
        &self,
        work: &Work<'_>,
        sides: [Side; 2],
        findings: Findings,
    ) -> Result<PersistentArgs> {
        let (Plan { cluster, swapped, .. }, [m, n, _]) = (*self.plan, self.plan.kernel.tile);
        let rounds = self.rounds_to_tf32();
        let (a, a_edge) = maps::whole_and_edge(work, sides[0], m, cluster[1] == 2, rounds)?;
        let (b, b_edge) = maps::whole_and_edge(work, sides[1], n, cluster[0] == 2, rounds)?;

        let by_tma =
            self.output.for_tma().and_then(|c| Some((c, hopper::output_box(n, c.float, swapped)?)));
        let ([rows, cols], count) = (self.output.size, self.shape.batch * self.shape.splits);
        let c_map = by_tma.map(|(c, size)| maps::output(work, c, [count, rows, cols], size));
        Ok(PersistentArgs {
            c: c_map.transpose()?.unwrap_or_default(),
            edges: [a_edge.unwrap_or(a), b_edge.unwrap_or(b)],
            tma: TmaArgs { a, b, gemm: self.args(sides) },
            findings,
            paired: cluster.map(|tiles| tiles - 1),
            groups: self.groups,
            stores_by_tma: by_tma.is_some().into(),
            swapped: swapped.into(),
            has_edges: u32::from(a_edge.is_some()) | u32::from(b_edge.is_some()) << 1,
            b_passes: b_passes(sides, work.info()).into(),
        })
    }
}

/// Whether B is too large to stay in L2, while the band of A that it streams past can. Each half
/// of L2 keeps its own copy of what its SMs read. An output much larger than B would push out B's
/// lines before all the blocks that want them had come.
fn b_passes([a, b]: [Side; 2], card: &DeviceInfo) -> bool {
    let bytes = |lines| u64::from(lines) * u64::from(a.k) * u64::from(a.operand.float.bytes());
    let l2 = card.l2_bytes as u64;
    bytes(b.lines) > l2 / 2 && bytes(a.lines.min(BAND_ROWS)) < l2 / 3 && a.lines / 2 < a.k
}
